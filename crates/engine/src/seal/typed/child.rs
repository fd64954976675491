//! The checking process itself. Its standard input is a socket, and is all that it can reach.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use s3diode_rules::{Allowance, Fault, Rewriter};
use s3diode_types::{Context, Error, Result};

use super::limits::Limits;
use super::protocol::{self, Answer, CHUNK_BYTES, Finding, Frame, PROCESS_NAME, Request, VERSION};

/// Call this first in `main`. In a checking process, it does that job and returns the exit code. In
/// any other process it returns `None`.
///
/// `confine` takes from the process whatever the system can take. It is given the socket, which the
/// process has to keep.
pub fn become_checking_process_if_asked(confine: fn(&File) -> Result<()>) -> Option<ExitCode> {
    if std::env::args_os().next()? != PROCESS_NAME {
        return None;
    }
    // The host ends the process by killing it, so every return is a failure.
    if let Err(cause) = serve(confine)
        && cause.kind() == io::ErrorKind::OutOfMemory
    {
        // Every other allocation that fails aborts too, and the host takes that signal for the cause.
        std::process::abort();
    }
    Some(ExitCode::FAILURE)
}

fn serve(confine: fn(&File) -> Result<()>) -> io::Result<()> {
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let confined = impose_limits().and_then(|()| confine(&socket));
    if let Err(error) = confined {
        return protocol::send_message(&socket, &Answer::NotConfined(error.message));
    }
    protocol::send_message(&socket, &Answer::Ready { version: VERSION })?;

    let mut rewriters = Vec::new();
    loop {
        match protocol::receive(&socket, usize::MAX)? {
            Frame::Message(Request::Rule(rule)) => {
                let rewriter = Rewriter::new(&rule).map_err(|_| protocol::unexpected())?;
                rewriters.push(rewriter);
            }
            Frame::Message(Request::Check { rule, pixels }) => {
                let rewriter = rewriters.get(rule).ok_or_else(protocol::unexpected)?;
                let finding = check(&socket, rewriter, pixels)?;
                protocol::send_message(&socket, &Answer::Done(finding))?;
            }
            Frame::Bytes(_) => return Err(protocol::unexpected()),
        }
    }
}

fn impose_limits() -> Result<()> {
    let limits = Limits {
        memory_bytes: number_argument(1)?,
        processor_seconds: number_argument(2)?,
    };
    limits.impose().context(|| "cannot set its limits")
}

fn number_argument(position: usize) -> Result<u64> {
    let text = std::env::args_os().nth(position).unwrap_or_default();
    text.to_string_lossy().parse().map_err(Error::bug)
}

fn check(socket: &File, rewriter: &Rewriter, pixels: u64) -> io::Result<Finding> {
    let from = Object {
        socket,
        chunk: Cursor::default(),
    };
    let to = BufWriter::with_capacity(CHUNK_BYTES, CanonicalForm { socket });
    let mut allowance = Allowance { pixels };
    let violation = match rewriter.rewrite(from, to, &mut allowance) {
        Ok(()) => None,
        Err(Fault::Invalid(why)) => Some(why),
        Err(Fault::Io(cause)) => return Err(cause),
    };
    Ok(Finding {
        violation,
        pixels: pixels - allowance.pixels,
    })
}

/// Reads the object that is being checked, by asking the host for one chunk after another.
struct Object<'a> {
    socket: &'a File,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Object<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_used_up = self.chunk.position() == self.chunk.get_ref().len() as u64;
        if is_used_up {
            protocol::send_message(self.socket, &Answer::Read)?;
            let Frame::Bytes(bytes) = protocol::receive::<Request>(self.socket, CHUNK_BYTES)?
            else {
                return Err(protocol::unexpected());
            };
            self.chunk = Cursor::new(bytes);
        }
        self.chunk.read(buffer)
    }
}

/// Sends the canonical form to the host.
struct CanonicalForm<'a> {
    socket: &'a File,
}

impl Write for CanonicalForm<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK_BYTES);
        protocol::send_bytes(self.socket, &bytes[..length])?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
