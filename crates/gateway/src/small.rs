//! Small inputs that have been read, kept in this process's memory. Nothing about those reads is
//! written to the cache on disk.

use std::collections::HashMap;
use std::io;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use bytes::Bytes;
use s3diode_store::Input;
use s3diode_types::Digest;

/// The largest input that is kept in memory.
pub(crate) const MAX_SMALL_BYTES: u64 = 32 << 10;
/// Once more than this is kept, everything is dropped.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// What a kept object costs beyond its contents: its hash, its handle and the map's spare room.
const BYTES_PER_OBJECT: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct SmallInputs(RwLock<Kept>);

#[derive(Debug, Default)]
struct Kept {
    objects: HashMap<Digest, Bytes>,
    bytes: usize,
}

impl SmallInputs {
    pub fn has(&self, input: &Input<'_>) -> bool {
        self.kept().objects.contains_key(&input.sha256)
    }

    /// The input's bytes from memory, or else from `read`, whose result is then kept.
    pub fn get_or_read(
        &self,
        input: &Input<'_>,
        read: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Bytes> {
        if let Some(known) = self.kept().objects.get(&input.sha256) {
            return Ok(known.clone());
        }
        let bytes = Bytes::from(read()?);
        let mut kept = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if kept.bytes > MAX_KEPT_BYTES {
            *kept = Kept::default();
        }
        kept.bytes += bytes.len() + BYTES_PER_OBJECT;
        kept.objects.insert(input.sha256, bytes.clone());
        Ok(bytes)
    }

    fn kept(&self) -> RwLockReadGuard<'_, Kept> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
