//! The parts of uploads that are in memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use s3diode_types::{Error, Md5, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::blocking::blocking;
use crate::contents::Contents;

pub(super) const PART_BYTES: u64 = 8 << 20;
/// How many bytes of uploads may be in memory at once.
const UPLOAD_MEMORY: u32 = 64 << 20;

/// The memory of the uploads of one release. Releases share none, since a stalled upload keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct UploadMemory(pub(super) Arc<Memory>);

#[derive(Debug)]
pub(super) struct Memory {
    /// Has one permit for each byte.
    room: Arc<Semaphore>,
    /// Used buffers of [`PART_BYTES`] each.
    /// New buffers would cost a page fault for every 4 KiB, and pile up in the allocator.
    spare: Mutex<Vec<Vec<u8>>>,
    /// Held while an object in parts is read, so that objects end one after another and not all together.
    pub reading: tokio::sync::Mutex<()>,
}

/// The bytes of a piece. Their permits are free again once the last request has dropped them.
struct Buffer {
    bytes: Vec<u8>,
    memory: Arc<Memory>,
    _permits: OwnedSemaphorePermit,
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
    /// Waits for memory, and reads up to `most` bytes. Returns them with the rest of the contents.
    pub async fn next_piece(
        self: &Arc<Self>,
        mut contents: Contents,
        most: u64,
    ) -> Result<(Piece, Contents)> {
        let size = most.min(contents.left());
        // A piece that is larger than all the memory takes all of it.
        let count = u32::try_from(size).unwrap_or(u32::MAX).min(UPLOAD_MEMORY);
        let permits = self
            .room
            .clone()
            .acquire_many_owned(count)
            .await
            .map_err(Error::bug)?;
        let empty = self.take_buffer(size);
        let memory = self.clone();
        blocking(move || {
            let buffer = Buffer {
                bytes: contents.next(most, empty)?,
                memory,
                _permits: permits,
            };
            Ok((Piece(Bytes::from_owner(buffer)), contents))
        })
        .await
    }

    /// A spare buffer if `size` is a whole part and there is a spare buffer, or else a new buffer.
    fn take_buffer(&self, size: u64) -> Vec<u8> {
        let mut spare = self.spare();
        let taken = if size == PART_BYTES {
            spare.pop()
        } else {
            None
        };
        // Spare buffers count against the memory too.
        let free_parts = self.room.available_permits() / PART_BYTES as usize;
        spare.truncate(free_parts + usize::from(taken.is_some()));
        taken.unwrap_or_default()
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
    /// The value of `Content-MD5`. Hashing is slower than reading, so it is a step of its own, and the
    /// next piece is read meanwhile.
    pub async fn md5(&self) -> Result<String> {
        let bytes = self.0.clone();
        let is_small = bytes.len() <= 64 << 10;
        let md5 = move || Ok(BASE64_STANDARD.encode(Md5::of(&bytes)));
        if is_small { md5() } else { blocking(md5).await }
    }
}
