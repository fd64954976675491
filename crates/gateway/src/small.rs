//! Small inputs that have been read, kept in this process's memory. Nothing about those reads is
//! written to the cache on disk.

use std::collections::HashMap;
use std::io;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use bytes::Bytes;
use s3diode_store::{Cache, Input, MAX_PACKED_BYTES, SmallReader};
use s3diode_types::Digest;

/// The largest input that is kept in memory. Every input that may be in a pack is this small.
pub(crate) const MAX_SMALL_BYTES: u64 = MAX_PACKED_BYTES;
/// Once more than this is kept, everything is dropped.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// What a kept object costs beyond its contents: its hash, its handle and the map's spare room.
const BYTES_PER_OBJECT: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct SmallInputs {
    kept: RwLock<Kept>,
    reader: SmallReader,
}

#[derive(Debug, Default)]
struct Kept {
    objects: HashMap<Digest, Bytes>,
    bytes: usize,
}

impl SmallInputs {
    /// The input's checked bytes, or `None` if the cache has no whole copy. They are not kept.
    pub fn read(&self, cache: &Cache, input: &Input<'_>) -> io::Result<Option<Bytes>> {
        Ok(self.reader.read(cache, input)?.map(Bytes::from))
    }

    /// The input's bytes from memory, or else from [`Self::read`], whose result is then kept.
    pub fn get_or_read(&self, cache: &Cache, input: &Input<'_>) -> io::Result<Option<Bytes>> {
        if let Some(known) = self.kept().objects.get(&input.sha256) {
            return Ok(Some(known.clone()));
        }
        let Some(bytes) = self.read(cache, input)? else {
            return Ok(None);
        };
        let mut kept = self.kept.write().unwrap_or_else(PoisonError::into_inner);
        if kept.bytes > MAX_KEPT_BYTES {
            *kept = Kept::default();
        }
        kept.bytes += bytes.len() + BYTES_PER_OBJECT;
        kept.objects.insert(input.sha256, bytes.clone());
        Ok(Some(bytes))
    }

    fn kept(&self) -> RwLockReadGuard<'_, Kept> {
        self.kept.read().unwrap_or_else(PoisonError::into_inner)
    }
}
