//! The parts of uploads that are in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use s3diode_types::{Error, Md5, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Contents, blocking};

pub(super) const PART_BYTES: u64 = 8 << 20;
/// How many bytes of uploads may be in memory at once.
const UPLOAD_MEMORY: u32 = 64 << 20;

#[derive(Debug)]
pub(super) struct Memory {
    room: Arc<Semaphore>,
    /// Of [`PART_BYTES`] each. New ones would cost a page fault for every 4 KiB, and pile up in the allocator.
    spare: Mutex<Vec<Vec<u8>>>,
    /// Held while an object in parts is read, so that objects end one after another and not all together.
    pub reading: tokio::sync::Mutex<()>,
}

/// Its share of the memory is free again once the last request has let go of it.
struct Buffer {
    bytes: Vec<u8>,
    memory: Arc<Memory>,
    _share: OwnedSemaphorePermit,
}

pub(super) struct Piece(pub Bytes);

impl Default for Memory {
    fn default() -> Self {
        let room = Arc::new(Semaphore::new(UPLOAD_MEMORY as usize));
        Self {
            room,
            spare: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
        }
    }
}

impl Memory {
    pub async fn next_piece(
        self: &Arc<Self>,
        mut contents: Contents,
        most: u64,
    ) -> Result<(Piece, Contents)> {
        let size = most.min(contents.left());
        let share = u32::try_from(size).map_or(UPLOAD_MEMORY, |bytes| bytes.min(UPLOAD_MEMORY));
        let (share, memory) = (
            self.room
                .clone()
                .acquire_many_owned(share)
                .await
                .map_err(Error::bug)?,
            self.clone(),
        );
        let spare = {
            let mut spare = self.spare();
            let taken = (size == PART_BYTES).then(|| spare.pop()).flatten();
            // Spare buffers count against the memory too.
            spare.truncate(
                self.room.available_permits() / PART_BYTES as usize + usize::from(taken.is_some()),
            );
            taken
        };
        blocking(move || {
            let bytes = contents.next(most, spare.unwrap_or_default())?;
            Ok((
                Piece(Bytes::from_owner(Buffer {
                    bytes,
                    memory,
                    _share: share,
                })),
                contents,
            ))
        })
        .await
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.len() as u64 == PART_BYTES {
            self.memory.spare().push(std::mem::take(&mut self.bytes));
        }
    }
}

impl Piece {
    /// It is slower than reading, so the next piece does not wait for it.
    pub async fn md5(&self) -> Result<String> {
        let bytes = self.0.clone();
        let is_small = bytes.len() <= 64 << 10;
        let md5 = move || Ok(BASE64_STANDARD.encode(Md5::of(&bytes)));
        if is_small { md5() } else { blocking(md5).await }
    }
}
