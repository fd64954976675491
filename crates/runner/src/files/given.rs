//! A file that the host put into an area, and that becomes an object only if the code changes it.

use std::io::Read;

use s3diode_sandbox::{Folder, Stamp};
use s3diode_types::Digest;

use super::quiet::Spell;

#[derive(Debug)]
pub struct Given {
    stamp: Stamp,
    /// A write through a memory mapping can leave the stamp as it was, and there is no object to
    /// compare the file with. This is `None` once the file counts as changed.
    hash: Option<Digest>,
    /// The quiet spell in which the file last had that hash.
    spell: Option<Spell>,
}

impl Given {
    pub fn new(folder: &Folder, name: &str, stamp: Stamp) -> Self {
        Self {
            stamp,
            hash: hash_of(folder, name, stamp),
            spell: None,
        }
    }

    /// Whether the file is unchanged as far as its stamp and the last [`Given::check`] show.
    pub fn looks_unchanged(&self, stamp: Stamp) -> bool {
        self.stamp == stamp && self.hash.is_some()
    }

    /// Reads the file, unless its stamp or its spell already shows whether it has changed.
    pub fn check(&mut self, folder: &Folder, name: &str, stamp: Stamp, spell: Option<Spell>) {
        let has_been_quiet = spell.is_some() && spell == self.spell;
        if has_been_quiet || !self.looks_unchanged(stamp) {
            return;
        }
        self.spell = spell;
        if hash_of(folder, name, stamp) != self.hash {
            self.hash = None;
        }
    }
}

fn hash_of(folder: &Folder, name: &str, stamp: Stamp) -> Option<Digest> {
    let file = folder.open(name).ok()?;
    // The code could lengthen the file without end during the read.
    Digest::of_reader(file.take(stamp.size)).ok()
}
