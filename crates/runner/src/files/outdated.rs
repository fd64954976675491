//! Noticing a write through a memory mapping to a file that has stayed while its object changed.
//!
//! The object no longer has the contents that the file had, so only a hash can show that write.

use std::collections::BTreeMap;

use s3diode_sandbox::{Folder, Stamp};
use s3diode_types::Digest;

use super::sparse::SparseHash;

/// The hashes of the files that are out of step with their objects, by name.
#[derive(Debug, Default)]
pub struct OutdatedFiles(BTreeMap<String, Outdated>);

#[derive(Debug)]
struct Outdated {
    /// The stamp that the file had when it was last in step. The hash is of no use for another stamp.
    stamp: Stamp,
    /// `None` if the file could not be read, and so counts as changed.
    hash: Option<Digest>,
}

impl OutdatedFiles {
    /// Keeps the first hash of the file, since a later hash could hide a write.
    pub fn record(&mut self, folder: &Folder, name: &str, stamp: Stamp) {
        if self.0.get(name).is_some_and(|file| file.stamp == stamp) {
            return;
        }
        let hash = hash_of(folder, name, stamp);
        self.0.insert(name.to_owned(), Outdated { stamp, hash });
    }

    /// Whether a hash has been recorded for the file, and the file no longer has that hash.
    pub fn has_changed(&self, folder: &Folder, name: &str, stamp: Stamp) -> bool {
        match self.0.get(name) {
            Some(file) if file.stamp == stamp => {
                file.hash.is_none() || file.hash != hash_of(folder, name, stamp)
            }
            _ => false,
        }
    }

    /// Call it when the file is in step with its object again.
    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_wanted(name));
    }
}

fn hash_of(folder: &Folder, name: &str, stamp: Stamp) -> Option<Digest> {
    let file = folder.open(name).ok()?;
    // An object has had this size, so this reads no more than a comparison with that object did.
    let hash = SparseHash::of(&file, stamp.size, stamp.size).ok()?;
    Some(hash.digest)
}
