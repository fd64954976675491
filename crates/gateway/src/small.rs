//! Small inputs that have been read, kept in this process alone. The cache on disk learns nothing of it.

use std::collections::HashMap;
use std::io;
use std::sync::{PoisonError, RwLock};

use bytes::Bytes;
use s3diode_store::Input;
use s3diode_types::Digest;

pub(crate) const MAX_SMALL_BYTES: u64 = 32 << 10;
const MAX_KEPT_BYTES: usize = 16 << 20;
/// Its hash, its handle and the map's spare room.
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
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .objects
            .contains_key(&input.sha256)
    }

    pub fn get(
        &self,
        input: &Input<'_>,
        read: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<Bytes> {
        if let Some(known) = self
            .0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .objects
            .get(&input.sha256)
        {
            return Ok(known.clone());
        }
        let (bytes, mut all) = (
            Bytes::from(read()?),
            self.0.write().unwrap_or_else(PoisonError::into_inner),
        );
        if all.bytes > MAX_KEPT_BYTES {
            *all = Kept::default();
        }
        all.bytes += bytes.len() + BYTES_PER_OBJECT;
        all.objects.insert(input.sha256, bytes.clone());
        Ok(bytes)
    }
}
