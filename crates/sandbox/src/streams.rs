//! The command's standard streams: fresh pipes, so that it never holds the caller's terminal or
//! files.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use s3diode_types::stdio;

use crate::{FileId, sys};

/// A thread that copies one output stream of the command to the caller.
pub(crate) type Pump = JoinHandle<io::Result<()>>;

/// Where the command's input comes from, and where its output goes.
pub struct Streams {
    pub stdin: Box<dyn Read + Send>,
    pub stdout: Box<dyn Write + Send>,
    /// With `None`, errors go to `stdout` through the same pipe, and so keep their order.
    pub stderr: Option<Box<dyn Write + Send>>,
}

impl Streams {
    /// This process's own streams. Bytes pass unchanged, except to a terminal, where they stay
    /// text.
    pub fn inherited() -> Self {
        let is_one_file = file_id(rustix::stdio::stdout()) == file_id(rustix::stdio::stderr());
        let stderr = if is_one_file {
            None
        } else {
            Some(stdio::command_error())
        };
        Self {
            stdin: stdio::standard_input(),
            stdout: stdio::command_output(),
            stderr,
        }
    }

    /// Returns the command's ends of the pipes, and the threads that carry its output.
    pub(crate) fn connect(self, unused_id: Option<u32>) -> io::Result<([OwnedFd; 3], Vec<Pump>)> {
        let (stdin, feed) = io::pipe()?;
        // This thread is never joined, because it may wait for input that does not come.
        thread::Builder::new().name("stdin".into()).spawn(move || {
            sys::never_stop_for_input();
            pump(self.stdin, feed)
        })?;
        let mut pumps = Vec::new();
        let stdout = start_output(self.stdout, &mut pumps)?;
        let stderr = match self.stderr {
            Some(to) => start_output(to, &mut pumps)?,
            None => stdout.try_clone()?,
        };
        let ends = [stdin.into(), stdout, stderr];
        for end in &ends {
            hand_over(end, unused_id);
        }
        Ok((ends, pumps))
    }
}

fn file_id(stream: BorrowedFd<'_>) -> Option<FileId> {
    let stat = rustix::fs::fstat(stream).ok()?;
    Some(FileId::of(&stat))
}

/// Starts a thread that copies a new pipe to `to`, and returns the pipe's writing end.
fn start_output(to: Box<dyn Write + Send>, pumps: &mut Vec<Pump>) -> io::Result<OwnedFd> {
    let (from, end) = io::pipe()?;
    let thread = thread::Builder::new()
        .name("output".into())
        .spawn(move || pump(from, to))?;
    pumps.push(thread);
    Ok(end.into())
}

/// Gives a pipe to the unused id as which root's sandbox runs, because only a pipe's owner can open
/// it again as `/dev/stdout`. Without CAP_CHOWN this fails, and the pipe still works otherwise.
pub(crate) fn hand_over(end: impl AsFd, unused_id: Option<u32>) {
    if let Some(id) = unused_id {
        let _ = std::os::unix::fs::fchown(end, Some(id), Some(id));
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Streams")
    }
}

/// Copies until either side ends, and then closes both, as a shell's pipeline would.
///
/// `io::copy` is not used because it would splice, which blocks the pipe's other end while it waits
/// for input.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = match from.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) => length,
        };
        match to.write_all(&buffer[..length]) {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Err(cause) => return Err(cause),
        }
    }
}
