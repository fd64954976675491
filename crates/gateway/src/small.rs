//! Small inputs that have been read, kept in this process alone. The cache on disk learns nothing of it.

use std::collections::HashMap;
use std::io;
use std::sync::{PoisonError, RwLock};

use bytes::Bytes;
use s3diode_store::Input;
use s3diode_types::Digest;

pub(crate) const MAX_SMALL_BYTES: u64 = 32 << 10;
const MAX_OBJECTS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct SmallInputs(RwLock<HashMap<Digest, Bytes>>);

impl SmallInputs {
    pub fn get(&self, input: &Input<'_>, read: impl FnOnce() -> io::Result<Vec<u8>>) -> io::Result<Bytes> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&input.sha256) {
            return Ok(known.clone());
        }
        let (bytes, mut all) = (Bytes::from(read()?), self.0.write().unwrap_or_else(PoisonError::into_inner));
        if all.len() == MAX_OBJECTS {
            all.clear();
        }
        all.insert(input.sha256, bytes.clone());
        Ok(bytes)
    }
}
