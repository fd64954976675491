//! This process's standard streams, for bytes that go into a sandbox or came out of one.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::text::InertWriter;

/// Standard input, without a buffer.
pub fn standard_input() -> Box<dyn Read + Send> {
    Box::new(Unbuffered(rustix::stdio::stdin()))
}

/// Standard output. Bytes pass unchanged, but for a terminal escape sequences are spelled out.
pub fn standard_output() -> Box<dyn Write + Send> {
    writer(rustix::stdio::stdout())
}

/// Standard error. Bytes pass unchanged, but for a terminal escape sequences are spelled out.
pub fn standard_error() -> Box<dyn Write + Send> {
    writer(rustix::stdio::stderr())
}

fn writer(stream: BorrowedFd<'static>) -> Box<dyn Write + Send> {
    if stream.is_terminal() {
        Box::new(InertWriter::new(Unbuffered(stream)))
    } else {
        Box::new(Unbuffered(stream))
    }
}

/// A standard stream that blocks, even if the caller left it non-blocking.
struct Unbuffered(BorrowedFd<'static>);

impl Unbuffered {
    fn wait_for(&self, event: PollFlags) -> io::Result<()> {
        rustix::event::poll(&mut [PollFd::new(&self.0, event)], None)?;
        Ok(())
    }
}

impl Read for Unbuffered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match rustix::io::read(self.0, &mut *buffer) {
                Err(Errno::AGAIN) => self.wait_for(PollFlags::IN)?,
                other => return Ok(other?),
            }
        }
    }
}

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => self.wait_for(PollFlags::OUT)?,
                other => return Ok(other?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
