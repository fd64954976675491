//! Noticing a write through a memory mapping to a file that the host has removed from an area.
//!
//! No event and no time shows that write, so the host keeps the file open and compares its hash.
//! It lets go of the file as soon as the kernel says that no process can write to the file any more.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use s3diode_config::Limits;

use super::sparse::SparseHash;

/// Each file takes one of the host's descriptors.
const MAX_FILES: usize = 2000;
/// Requests and the end of the run wait while the files are hashed.
const MAX_DATA_BYTES: u64 = 1 << 30;

/// How much all the lingering files of an area may take together.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    files: usize,
    data_bytes: u64,
}

impl Budget {
    pub fn whole(limits: &Limits) -> Self {
        Self {
            files: MAX_FILES,
            data_bytes: limits.work_bytes.min(MAX_DATA_BYTES),
        }
    }

    /// Without leases the host never lets go of a file, which goes on taking room in the code's folder.
    pub fn without_leases(limits: &Limits) -> Self {
        let whole = Self::whole(limits);
        Self {
            files: whole.files / 16,
            data_bytes: whole.data_bytes / 16,
        }
    }
}

/// The removed files that may have had a writer at the last look.
#[derive(Debug, Default)]
pub struct LingeringFiles {
    files: Vec<Lingering>,
    /// The sum of the files' `data_bytes`.
    data_bytes: u64,
}

#[derive(Debug)]
struct Lingering {
    name: String,
    file: File,
    size: u64,
    /// The hash of the contents that the file had when it was removed, or when it was last checked.
    hash: SparseHash,
}

impl LingeringFiles {
    /// Call it before removing the file. It fails if the file does not fit into the budget.
    pub fn keep(&mut self, name: &str, file: &File, budget: Budget) -> io::Result<()> {
        if self.files.len() >= budget.files {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let file = file.try_clone()?;
        let size = file.metadata()?.len();
        let bytes_left = budget.data_bytes.saturating_sub(self.data_bytes);
        let hash = SparseHash::of(&file, size, bytes_left)?;
        self.data_bytes += hash.data_bytes;
        self.files.push(Lingering {
            name: name.to_owned(),
            file,
            size,
            hash,
        });
        Ok(())
    }

    /// Adds to `written` the names of the files that have changed, and lets go of the files that have
    /// no writer. A file that may still have a writer is read only if `is_asked_for` is true for its name.
    pub fn check(&mut self, is_asked_for: impl Fn(&str) -> bool, written: &mut BTreeSet<String>) {
        self.files.retain_mut(|lingering| {
            // This is asked first, so the contents of a file without a writer are final.
            let is_open = may_have_writer(&lingering.file);
            if is_open && !is_asked_for(&lingering.name) {
                return true;
            }
            // The code may have filled the file's holes since the last look.
            self.data_bytes -= lingering.hash.data_bytes;
            let bytes_left = MAX_DATA_BYTES.saturating_sub(self.data_bytes);
            match SparseHash::of(&lingering.file, lingering.size, bytes_left) {
                Ok(hash) => {
                    if hash.digest != lingering.hash.digest {
                        written.insert(lingering.name.clone());
                    }
                    lingering.hash = hash;
                }
                Err(_) => {
                    written.insert(lingering.name.clone());
                }
            }
            if is_open {
                self.data_bytes += lingering.hash.data_bytes;
            }
            is_open
        });
    }
}

/// It is true also where the kernel does not answer.
pub fn may_have_writer(file: &File) -> bool {
    s3diode_sandbox::has_writer(file).unwrap_or(true)
}
