//! The command's standard streams: fresh pipes, so that it never holds the caller's terminal or files.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use s3diode_types::stdio;

use crate::{stranger, sys};

pub(crate) type Pump = JoinHandle<io::Result<()>>;

pub struct Streams {
    pub stdin: Box<dyn Read + Send>,
    pub stdout: Box<dyn Write + Send>,
    /// Without one, errors go to `stdout` through the same pipe, and so keep their order.
    pub stderr: Option<Box<dyn Write + Send>>,
}

impl Streams {
    /// This process's own streams. Bytes pass unchanged, except to a terminal, where they stay text.
    pub fn inherited() -> Self {
        let identity = |stream: BorrowedFd<'_>| {
            rustix::fs::fstat(stream)
                .map(|file| (file.st_dev, file.st_ino))
                .ok()
        };
        let (stdout, stderr) = (rustix::stdio::stdout(), rustix::stdio::stderr());
        let stderr = (identity(stdout) != identity(stderr)).then(stdio::standard_error);
        Self {
            stdin: stdio::standard_input(),
            stdout: stdio::standard_output(),
            stderr,
        }
    }

    /// Gives the command's ends of the pipes, and the threads that carry its output.
    pub(crate) fn connect(self) -> io::Result<([OwnedFd; 3], Vec<Pump>)> {
        let (stdin, feed) = io::pipe()?;
        // Never joined: it may wait for input that does not come.
        thread::Builder::new().name("stdin".into()).spawn(move || {
            sys::never_stop_for_input();
            pump(self.stdin, feed)
        })?;
        let mut pumps = Vec::new();
        let mut output = |to| -> io::Result<OwnedFd> {
            let (from, end) = io::pipe()?;
            pumps.push(
                thread::Builder::new()
                    .name("output".into())
                    .spawn(move || pump(from, to))?,
            );
            Ok(end.into())
        };
        let stdout = output(self.stdout)?;
        let stderr = self.stderr.map_or_else(|| stdout.try_clone(), output)?;
        let ends = [stdin.into(), stdout, stderr];
        ends.iter().for_each(hand_over);
        Ok((ends, pumps))
    }
}

/// Opening /dev/stdout checks who owns the pipe. Without CAP_CHOWN only that is lost.
pub(crate) fn hand_over(end: impl AsFd) {
    stranger::id().inspect(|id| _ = std::os::unix::fs::fchown(end, Some(*id), Some(*id)));
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Streams")
    }
}

/// Copies until either side ends, and then closes both, as a shell's pipeline would.
///
/// `io::copy` would splice, which holds the pipe's lock while it waits for input.
fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Ok(length @ 1..) => match to.write_all(&buffer[..length]) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            },
            _ => return Ok(()),
        }
    }
}
