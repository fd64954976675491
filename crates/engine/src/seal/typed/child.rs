//! The checking process itself. Its standard input is a socket, and is all that it can reach.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read, Write};
use std::process::ExitCode;

use s3diode_rules::{Allowance, Fault, Rewriter};

use super::protocol::{Answer, CHUNK_BYTES, Finding, PROCESS_NAME, Request, VERSION};
use crate::confined::frames::{self, Frame};
use crate::confined::{self, Confine};

/// Call this first in `main`. In a checking process, it does that job and returns the exit code. In
/// any other process it returns `None`.
pub fn become_checking_process_if_asked(confine: Confine) -> Option<ExitCode> {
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

fn serve(confine: Confine) -> io::Result<()> {
    let socket = confined::own_socket()?;
    if let Err(error) = confined::confine_self(&socket, confine) {
        return frames::send_message(&socket, &Answer::NotConfined(error.message));
    }
    frames::send_message(&socket, &Answer::Ready { version: VERSION })?;

    let mut rewriters = Vec::new();
    loop {
        match frames::receive(&socket, usize::MAX)? {
            Frame::Message(Request::Rule(rule)) => {
                let rewriter = Rewriter::new(&rule).map_err(|_| frames::unexpected())?;
                rewriters.push(rewriter);
            }
            Frame::Message(Request::Check { rule, pixels }) => {
                let rewriter = rewriters.get(rule).ok_or_else(frames::unexpected)?;
                let finding = check(&socket, rewriter, pixels)?;
                frames::send_message(&socket, &Answer::Done(finding))?;
            }
            Frame::Bytes(_) => return Err(frames::unexpected()),
        }
    }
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
            frames::send_message(self.socket, &Answer::Read)?;
            let Frame::Bytes(bytes) = frames::receive::<Request>(self.socket, CHUNK_BYTES)? else {
                return Err(frames::unexpected());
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
        frames::send_bytes(self.socket, &bytes[..length])?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
