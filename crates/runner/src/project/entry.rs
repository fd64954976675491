//! One file, folder or link of a project, and the totals that a receipt gives for all of them.

use std::io::{self, Read};
use std::time::SystemTime;

use s3diode_engine::Project;
use s3diode_types::{LabelledDigest, Result, Sha256};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The path relative to the project's folder. A folder's entry comes before those in it.
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        bytes: u64,
        modified: SystemTime,
    },
    Link {
        target: String,
    },
}

/// Takes each entry of a project with its contents, which it has to read to their end.
pub type Visit<'a> = dyn FnMut(&Entry, &mut dyn Read) -> Result<()> + 'a;

impl Entry {
    /// The length of the contents. Only a file has any.
    pub fn bytes(&self) -> u64 {
        match self.kind {
            Kind::File { bytes, .. } => bytes,
            Kind::Folder { .. } | Kind::Link { .. } => 0,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder { .. })
    }
}

/// Counts and hashes the entries that pass through it.
#[derive(Default)]
pub struct Tally {
    files: u64,
    bytes: u64,
    hash: Sha256,
}

impl Tally {
    /// Passes an entry on to `visit`. Times are not hashed, so two checkouts have the same digest.
    pub fn pass(
        &mut self,
        entry: &Entry,
        contents: &mut dyn Read,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        self.hash.field(&entry.name);
        match &entry.kind {
            Kind::Folder { mode } => self.hash.field(format!("folder {mode:o}")),
            Kind::Link { target } => self.hash.field(format!("link {target}")),
            Kind::File { mode, bytes, .. } => {
                self.hash.field(format!("file {mode:o} {bytes}"));
                self.files += 1;
                self.bytes += bytes;
            }
        }
        let mut hashed = Hashed {
            contents,
            bytes_left: entry.bytes(),
            hash: &mut self.hash,
        };
        visit(entry, &mut hashed)
    }

    pub fn finish(self, path: String) -> Project {
        Project {
            path,
            files: self.files,
            bytes: self.bytes,
            digest: LabelledDigest(self.hash.finish()),
        }
    }
}

/// Reads exactly `bytes_left` bytes and hashes them. It fails if the contents end sooner.
struct Hashed<'a> {
    contents: &'a mut dyn Read,
    bytes_left: u64,
    hash: &'a mut Sha256,
}

impl Read for Hashed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let count = self.contents.take(self.bytes_left).read(buffer)?;
        if count == 0 {
            return Err(io::Error::other("it became shorter while it was read"));
        }
        self.bytes_left -= count as u64;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
