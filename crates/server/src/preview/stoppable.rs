//! A reader that fails once nobody waits for its preview any more.

use std::io::{self, Read};

use s3diode_engine::CancellationToken;

pub struct Stoppable<R> {
    pub inner: R,
    pub stop: CancellationToken,
}

impl<R: Read> Read for Stoppable<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.stop.is_cancelled() {
            // The standard library would repeat a read that fails with the kind `Interrupted`.
            return Err(io::Error::other("the preview was stopped"));
        }
        self.inner.read(buffer)
    }
}
