//! A file of a fixed size that keeps the bytes that were appended last.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::cache::ReservedFile;

/// A position counts all bytes that have ever been appended, so it is never used twice.
#[derive(Debug)]
pub struct Ring {
    file: ReservedFile,
    capacity: u64,
    /// The position after the last byte. It moves before those bytes are written.
    end: AtomicU64,
    /// A slow write must not land on the bytes of a later one, so writes take turns.
    writing: Mutex<()>,
}

impl Ring {
    pub fn new(file: ReservedFile, capacity: u64) -> Self {
        Self {
            file,
            capacity,
            end: AtomicU64::new(0),
            writing: Mutex::default(),
        }
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Overwrites the oldest bytes with these pieces, and returns the position of the first.
    pub fn append(&self, pieces: &[impl AsRef<[u8]>]) -> io::Result<u64> {
        let length: u64 = pieces.iter().map(|piece| piece.as_ref().len() as u64).sum();
        if length > self.capacity {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut start = self.end.load(Ordering::SeqCst);
        // The bytes of one append never wrap around the file's end.
        if start % self.capacity + length > self.capacity {
            start = start.next_multiple_of(self.capacity);
        }
        self.end.store(start + length, Ordering::SeqCst);
        let mut offset = start % self.capacity;
        for piece in pieces {
            let piece = piece.as_ref();
            self.file.file().write_all_at(piece, offset)?;
            offset += piece.len() as u64;
        }
        Ok(start)
    }

    /// Whether the bytes from this position on have yet to be overwritten.
    pub fn has(&self, position: u64) -> bool {
        self.end.load(Ordering::SeqCst) <= position + self.capacity
    }

    /// Reads bytes of one append. Returns `None` if they have been overwritten, or cannot be read.
    pub fn read(&self, position: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let offset = position % self.capacity;
        self.file.file().read_exact_at(&mut bytes, offset).ok()?;
        // The check comes after the read, so that it covers an append during the read.
        if self.has(position) {
            Some(bytes)
        } else {
            None
        }
    }
}
