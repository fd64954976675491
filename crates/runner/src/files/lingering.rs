//! Noticing a write through a memory mapping to a file that the host has removed from an area.
//!
//! No event and no time shows that write, so the host keeps the file open and compares its hash.
//! It lets go of the file as soon as no process can write to the file any more.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek};

use s3diode_sandbox::has_writer;
use s3diode_types::Digest;

/// Each file takes one of the host's descriptors.
const MAX_FILES: usize = 2000;

/// The removed files that had a writer at the last look.
#[derive(Debug, Default)]
pub struct LingeringFiles(Vec<Lingering>);

#[derive(Debug)]
struct Lingering {
    name: String,
    file: File,
    size: u64,
    /// The hash of the contents that the file had when it was removed, or when it was last checked.
    hash: Digest,
}

impl LingeringFiles {
    /// Call it before removing the file. After an error, the file has to stay.
    pub fn keep_if_open(&mut self, name: &str, file: &File, max_bytes: u64) -> io::Result<()> {
        // Where the kernel does not answer, the host would never learn when to let go of the file.
        if !has_writer(file).unwrap_or(false) {
            return Ok(());
        }
        // A file of holes could take any time to hash.
        let size = file.metadata()?.len();
        if self.0.len() >= MAX_FILES || size > max_bytes {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.0.push(Lingering {
            name: name.to_owned(),
            file: file.try_clone()?,
            size,
            hash: hash_of(file, size)?,
        });
        Ok(())
    }

    /// Adds to `written` the names of the files that have changed, and lets go of the files that have
    /// no writer. A file that still has a writer is read only if `is_asked_for` is true for its name.
    pub fn check(&mut self, is_asked_for: impl Fn(&str) -> bool, written: &mut BTreeSet<String>) {
        self.0.retain_mut(|lingering| {
            // This is asked first, so the contents of a file without a writer are final.
            let is_open = has_writer(&lingering.file).unwrap_or(false);
            if is_open && !is_asked_for(&lingering.name) {
                return true;
            }
            match hash_of(&lingering.file, lingering.size) {
                Ok(hash) if hash == lingering.hash => {}
                Ok(hash) => {
                    lingering.hash = hash;
                    written.insert(lingering.name.clone());
                }
                Err(_) => {
                    written.insert(lingering.name.clone());
                }
            }
            is_open
        });
    }
}

fn hash_of(mut file: &File, size: u64) -> io::Result<Digest> {
    file.rewind()?;
    Digest::of_reader(file.take(size))
}
