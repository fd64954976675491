//! Reading one range of a staged input from its start to its end.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{StagedInputs, StagedObject};

/// How far a read to an object's end is fetched ahead of at first. The distance grows with what has
/// been read, so a client that asks for a whole object and takes only its start causes little traffic.
const FIRST_AHEAD_BYTES: u64 = 12 << 20;

#[derive(Debug)]
pub(crate) struct StagedReader {
    inputs: Arc<StagedInputs>,
    object: StagedObject,
    range: Range<u64>,
    /// The next byte to read.
    offset: u64,
    /// The offset at which the reader next looks ahead.
    next_look: u64,
    _counted: Option<Arc<()>>,
}

impl StagedReader {
    pub fn new(inputs: Arc<StagedInputs>, object: StagedObject, range: Range<u64>) -> Self {
        let end = range.end.min(object.size);
        let start = range.start.min(end);
        let mut counted = None;
        if end - start > inputs.max_request_bytes() {
            counted = Some(inputs.count_long_reader());
        }
        Self {
            _counted: counted,
            inputs,
            object,
            range: start..end,
            offset: start,
            next_look: start,
        }
    }

    pub fn left(&self) -> u64 {
        self.range.end - self.offset
    }

    /// The next bytes, which are at most `most`. They are empty at the end of the range.
    ///
    /// The error says nothing of the stage, because it may reach the code.
    pub async fn next_chunk(&mut self, most: usize) -> io::Result<Bytes> {
        if self.left() == 0 || most == 0 {
            return Ok(Bytes::new());
        }
        if self.offset >= self.next_look {
            self.look_ahead();
        }
        let read = self.inputs.read(self.object, self.offset..self.range.end);
        let Ok(mut bytes) = read.await else {
            return Err(io::Error::other("the host cannot read this input"));
        };
        bytes.truncate(most);
        self.offset += bytes.len() as u64;
        Ok(bytes)
    }

    /// The same for a caller that is no asynchronous task.
    pub fn blocking_next_chunk(&mut self, most: usize) -> io::Result<Bytes> {
        let inputs = self.inputs.clone();
        inputs.block_on(self.next_chunk(most))
    }

    /// All that is left of the range.
    pub async fn rest(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.left() as usize);
        while self.left() > 0 {
            bytes.extend_from_slice(&self.next_chunk(usize::MAX).await?);
        }
        Ok(bytes)
    }

    fn look_ahead(&mut self) {
        let mut distance = self.inputs.max_ahead_bytes();
        // A client that has chosen where its range ends wants all of that range.
        if self.range.end == self.object.size {
            let read_bytes = self.offset - self.range.start;
            distance = distance.min(FIRST_AHEAD_BYTES + read_bytes);
        }
        // Ending where a request ends anyway keeps the requests few.
        let request_bytes = self.inputs.max_request_bytes();
        let end = (self.offset + distance) / request_bytes * request_bytes;
        let end = self.range.end.min(end.max(self.offset + distance / 2));
        self.inputs.prefetch(self.object, self.offset..end);
        if end < self.range.end {
            self.next_look = self.offset + request_bytes / 2;
            return;
        }
        // The whole range is on its way, so it is time for what the code may ask for next.
        self.next_look = u64::MAX;
        if let Some(next) = self.inputs.predict(self.object, &self.range) {
            self.inputs.prefetch(self.object, next);
        }
    }
}
