//! A stream with a buffer that can be looked into, and that knows its line.

use std::io::{self, Read};

/// This much is read ahead, which nearly always holds a whole record.
pub const AHEAD_BYTES: usize = 64 << 10;

pub struct Lookahead<R> {
    stream: R,
    buffer: Vec<u8>,
    /// The offset in `buffer` of the first byte that has not been consumed.
    offset: usize,
    /// How many bytes of the stream came before `buffer`.
    bytes_before: u64,
    has_ended: bool,
    /// The error that ended the stream. The bytes before it can still be read.
    failure: Option<io::Error>,
    /// The offset in `buffer` up to which lines have been counted.
    counted_to: usize,
    /// The number of the line at `counted_to`.
    line: u64,
}

impl<R: Read> Lookahead<R> {
    pub fn new(stream: R) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            offset: 0,
            bytes_before: 0,
            has_ended: false,
            failure: None,
            counted_to: 0,
            line: 1,
        }
    }

    /// The bytes that have been read ahead and not consumed.
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.offset..]
    }

    /// `length` is at most the length of [`Self::rest`].
    pub fn consume(&mut self, length: usize) {
        self.offset += length;
    }

    /// How many bytes have been consumed and dropped from the buffer.
    pub fn bytes_before(&self) -> u64 {
        self.bytes_before
    }

    /// The number of the line on which [`Self::rest`] starts.
    pub fn line(&mut self) -> u64 {
        let uncounted = &self.buffer[self.counted_to..self.offset];
        self.line += memchr::memchr_iter(b'\n', uncounted).count() as u64;
        self.counted_to = self.offset;
        self.line
    }

    pub fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    /// Reads until at least `wanted` bytes lie ahead, or the stream ends. Returns whether any bytes
    /// were added.
    pub fn fill(&mut self, wanted: usize) -> bool {
        let had = self.rest().len();
        if had >= wanted || self.has_ended {
            return false;
        }
        self.drop_consumed();
        // Reading more than is wanted keeps the next calls from moving the buffer again.
        let more = wanted + 3 * AHEAD_BYTES - had;
        let mut next_part = self.stream.by_ref().take(more as u64);
        match next_part.read_to_end(&mut self.buffer) {
            Ok(read) => self.has_ended = read < more,
            Err(cause) => {
                self.has_ended = true;
                self.failure = Some(cause);
            }
        }
        self.rest().len() > had
    }

    /// Doubles what lies ahead, for a line or a value that goes on past it. Returns false at the
    /// end of the stream, and once more than `limit` bytes lie ahead.
    pub fn grow(&mut self, limit: usize) -> bool {
        let had = self.rest().len();
        if had > limit {
            return false;
        }
        self.fill((2 * had).min(limit + 1))
    }

    fn drop_consumed(&mut self) {
        // The lines in the consumed bytes have to be counted before the bytes go.
        self.line();
        self.buffer.drain(..self.offset);
        self.bytes_before += self.offset as u64;
        self.offset = 0;
        self.counted_to = 0;
    }
}

/// The CSV library reads a table through this, with a buffer of its own.
impl<R: Read> Read for Lookahead<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.rest().is_empty() && !self.fill(AHEAD_BYTES) {
            return match self.take_failure() {
                Some(cause) => Err(cause),
                None => Ok(0),
            };
        }
        let length = self.rest().read(into)?;
        self.consume(length);
        Ok(length)
    }
}
