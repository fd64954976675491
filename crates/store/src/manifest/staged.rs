//! The inputs whose bytes are on a stage, and not in the cache.

use s3diode_types::{Digest, Sha256};

use super::{Input, Manifest, ManifestBuilder};

/// One object on a stage. Every read of the object is conditional on this ETag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedCopy {
    /// The name below the stage's prefix.
    pub name: Box<str>,
    pub etag: Box<str>,
}

/// What stands for the SHA-256 of a staged input, whose bytes the host has not read.
///
/// The bits are inverted, so that nobody can make contents that have this value as their SHA-256.
pub fn staged_identity(path: &str, size: u64, etag: &str) -> Digest {
    let mut hash = Sha256::default();
    hash.field(path);
    hash.field(size.to_be_bytes());
    hash.field(etag);
    Digest(hash.finish().0.map(|byte| !byte))
}

impl Manifest {
    /// Where the input's bytes are, unless they are in the cache.
    pub fn staged_copy(&self, input: &Input<'_>) -> Option<&StagedCopy> {
        self.staged.get(&input.sha256)
    }

    /// The input at a position in the order of the paths.
    pub fn at(&self, position: usize) -> Option<Input<'_>> {
        Some(self.input(self.entries.get(position)?))
    }

    /// The position of one of this manifest's inputs.
    pub fn position_of(&self, input: &Input<'_>) -> usize {
        self.position(input.path)
    }

    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// The inputs whose bytes are in the cache.
    pub fn cached(&self) -> impl Iterator<Item = Input<'_>> {
        self.from("")
            .filter(|input| self.staged_copy(input).is_none())
    }
}

impl ManifestBuilder {
    /// Says where the bytes are of the object that has this [`staged_identity`].
    pub fn note_staged(&mut self, identity: Digest, copy: StagedCopy) {
        self.manifest.staged.insert(identity, copy);
    }

    pub fn staged_copy(&self, index: usize) -> Option<&StagedCopy> {
        self.manifest.staged_copy(&self.listed(index))
    }
}
