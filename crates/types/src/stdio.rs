//! This process's standard streams, for bytes that go into a sandbox or came out of one.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::text::{Colour, InertWriter};

/// Standard input, without a buffer.
pub fn standard_input() -> Box<dyn Read + Send> {
    Box::new(Unbuffered(rustix::stdio::stdin()))
}

/// Standard output, for a stored file. Bytes pass unchanged, but for a terminal all escape sequences
/// are spelled out, so that a reviewer sees every byte.
pub fn standard_output() -> Box<dyn Write + Send> {
    writer(rustix::stdio::stdout(), Colour::SpelledOut)
}

/// Standard output, for what a command prints. Bytes pass unchanged, but for a terminal the escape
/// sequences other than colours are spelled out.
pub fn command_output() -> Box<dyn Write + Send> {
    writer(rustix::stdio::stdout(), Colour::Shown)
}

/// Like [`command_output`], for standard error.
pub fn command_error() -> Box<dyn Write + Send> {
    writer(rustix::stdio::stderr(), Colour::Shown)
}

fn writer(stream: BorrowedFd<'static>, colour: Colour) -> Box<dyn Write + Send> {
    if stream.is_terminal() {
        Box::new(InertWriter::new(Unbuffered(stream), colour))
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
