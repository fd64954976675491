//! Hashing a file in a time that depends on its data, and not on its length.
//!
//! The code can make a file of any length from holes at no cost, so the holes are never read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use s3diode_types::{Digest, Sha256};

const BLOCK_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 32 * BLOCK_BYTES;
const ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

#[derive(Debug)]
pub struct SparseHash {
    /// It depends only on the contents, wherever the holes are.
    pub digest: Digest,
    /// How many bytes had to be read.
    pub data_bytes: u64,
}

impl SparseHash {
    /// Hashes the first `size` bytes. If they have over `max_data_bytes` of data, it fails without
    /// reading any.
    pub fn of(file: &File, size: u64, max_data_bytes: u64) -> io::Result<Self> {
        let mut hash = Sha256::default();
        let mut data_bytes = 0;
        let mut buffer = vec![0; BUFFER_BYTES];
        for extent in data_extents(file, size, max_data_bytes)? {
            data_bytes += extent.end - extent.start;
            for start in extent.clone().step_by(BUFFER_BYTES) {
                let length = (extent.end - start).min(BUFFER_BYTES as u64);
                let bytes = &mut buffer[..length as usize];
                file.read_exact_at(bytes, start)?;
                add_blocks(&mut hash, start, bytes);
            }
        }
        Ok(Self {
            digest: hash.finish(),
            data_bytes,
        })
    }
}

/// Adds each block with its offset. A block of zeros counts as a hole, because on tmpfs a mere read
/// through a mapping turns a hole into data.
fn add_blocks(hash: &mut Sha256, start: u64, bytes: &[u8]) {
    let mut offset = start;
    for block in bytes.chunks(BLOCK_BYTES) {
        if block != &ZEROS[..block.len()] {
            hash.update(&offset.to_be_bytes());
            hash.field(block);
        }
        offset += BLOCK_BYTES as u64;
    }
}

/// The ranges below `size` that are not holes, widened to whole blocks. A file system that does not
/// track holes reports the whole file as data (lseek(2)).
fn data_extents(file: &File, size: u64, max_data_bytes: u64) -> io::Result<Vec<Range<u64>>> {
    let block_bytes = BLOCK_BYTES as u64;
    let mut extents = Vec::new();
    let mut data_bytes = 0;
    let mut position = 0;
    while position < size {
        let data = match seek(file, SeekFrom::Data(position)) {
            Ok(data) if data < size => data,
            Ok(_) | Err(Errno::NXIO) => break,
            Err(cause) => return Err(cause.into()),
        };
        // The code may punch a hole at `data` in the meantime, and the loop must still advance.
        let hole = seek(file, SeekFrom::Hole(data))?.max(data + 1);
        let start = data - data % block_bytes;
        let end = hole.next_multiple_of(block_bytes).min(size);
        data_bytes += end - start;
        if data_bytes > max_data_bytes {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        extents.push(start..end);
        position = end;
    }
    Ok(extents)
}
