//! Finishing a range whose body broke off after some of it had been written.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use s3diode_types::Result;

use crate::errors::changed;

/// Passes the bytes of one range on to a sink, which cannot take them back.
pub(super) struct Streamed<W> {
    sink: W,
    written: usize,
    /// The SDK reports a body that fails the server's checksum only at its end, as a body that broke
    /// off. So what has been written counts only if the next answer starts with the same bytes.
    crc: Digest,
}

impl<W> Streamed<W> {
    pub fn new(sink: W) -> Self {
        Self {
            sink,
            written: 0,
            crc: Digest::new(CrcAlgorithm::Crc64Nvme),
        }
    }

    /// Takes a second answer for the whole range, and returns what has not been written yet. Other
    /// bytes count as a change of the object, after which a freeze fetches the whole object again.
    pub fn rest_of(self, mut pieces: Vec<Bytes>) -> Result<Vec<Bytes>> {
        let mut crc = Digest::new(CrcAlgorithm::Crc64Nvme);
        let mut to_skip = self.written;
        for piece in &mut pieces {
            let length = to_skip.min(piece.len());
            crc.update(&piece[..length]);
            piece.advance(length);
            to_skip -= length;
        }
        if crc.finalize() != self.crc.finalize() {
            return Err(changed());
        }
        Ok(pieces)
    }
}

impl<W: Write> Write for Streamed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.sink.write(bytes)?;
        self.crc.update(&bytes[..length]);
        self.written += length;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
