//! Recognising the contents of an input in a file or an object that the code has written.

use std::collections::HashMap;

use s3diode_store::{Input, Manifest};
use s3diode_types::Digest;

/// What the host knows of an input's contents. Use it as the key of a map of inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Likeness {
    /// Whatever has this hash is a copy of the input.
    Hash(Digest),
    /// The host has not hashed a staged input, and its ETag need not be a hash. So whatever has this
    /// size may be a copy of it, and of every other staged input of the size.
    Size(u64),
}

impl Likeness {
    pub fn of(input: &Input<'_>, manifest: &Manifest) -> Self {
        match manifest.staged_copy(input) {
            Some(_) => Self::Size(input.size),
            None => Self::Hash(input.sha256),
        }
    }

    /// The keys of the inputs that these contents may be a copy of. The certain key comes first.
    /// Empty contents have no key, since they are all alike and hold nothing to lose or to leak.
    pub fn keys(hash: Digest, size: u64) -> Vec<Self> {
        if size == 0 {
            return Vec::new();
        }
        vec![Self::Hash(hash), Self::Size(size)]
    }

    /// The entry of `inputs` that matches these contents best.
    pub fn find<T>(inputs: &HashMap<Self, T>, hash: Digest, size: u64) -> Option<(Self, &T)> {
        for key in Self::keys(hash, size) {
            if let Some(value) = inputs.get(&key) {
                return Some((key, value));
            }
        }
        None
    }

    pub fn is_certain(self) -> bool {
        matches!(self, Self::Hash(_))
    }
}
