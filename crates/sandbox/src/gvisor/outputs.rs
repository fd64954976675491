//! Carrying a command's output from the guest to the host.
//!
//! When a pipe of the host is full, gVisor ends a write to it early where Linux would wait. Many
//! programs, Python among them, then drop the rest without an error. So a command writes to a pipe
//! of the guest, and a thread of init copies from there.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;

use rustix::event::{PollFd, PollFlags};

const BUFFER_BYTES: usize = 64 << 10;

/// The number of threads that copy, which do not count as the code's.
pub static THREADS: AtomicU64 = AtomicU64::new(0);

/// The streams that are still open.
#[derive(Debug, Default)]
pub struct Outputs(Vec<Weak<Stream>>);

#[derive(Debug)]
struct Stream {
    from: PipeReader,
    /// Whoever has read bytes holds this mutex until they are written.
    to: Mutex<File>,
}

impl Outputs {
    /// Returns the writing end of a new pipe, whose bytes go on to `host_pipe`.
    pub fn add(&mut self, host_pipe: OwnedFd) -> io::Result<OwnedFd> {
        // The host's pipe may have been set not to block, when an earlier command got it.
        rustix::io::ioctl_fionbio(&host_pipe, false)?;
        let (from, writer) = io::pipe()?;
        // The code can open this end again and take bytes from it, which must not make init wait.
        rustix::io::ioctl_fionbio(&from, true)?;
        let stream = Arc::new(Stream {
            from,
            to: Mutex::new(host_pipe.into()),
        });
        self.0.retain(|stream| stream.strong_count() > 0);
        self.0.push(Arc::downgrade(&stream));
        THREADS.fetch_add(1, Ordering::SeqCst);
        thread::Builder::new().spawn(move || {
            // A failure closes both pipes, as in a shell's pipeline.
            let _ = stream.copy_to_the_end();
            THREADS.fetch_sub(1, Ordering::SeqCst);
        })?;
        Ok(writer.into())
    }

    /// Returns once all that has been written so far has reached the host.
    pub fn flush(&self) {
        for stream in self.0.iter().filter_map(Weak::upgrade) {
            // A failure means that the host no longer reads the stream.
            let _ = stream.copy_waiting_bytes();
        }
    }
}

impl Stream {
    fn copy_to_the_end(&self) -> io::Result<()> {
        loop {
            let has_ended = self.wait()?;
            self.copy_waiting_bytes()?;
            if has_ended {
                return Ok(());
            }
        }
    }

    /// Waits for bytes, and returns whether the last writer has closed the pipe.
    fn wait(&self) -> io::Result<bool> {
        let mut polled = [PollFd::new(&self.from, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None))?;
        Ok(polled[0].revents().contains(PollFlags::HUP))
    }

    /// Copies the bytes that are in the pipe now, and does not wait for more.
    fn copy_waiting_bytes(&self) -> io::Result<()> {
        let mut to = self.to.lock().unwrap_or_else(PoisonError::into_inner);
        let mut waiting = (&self.from).take(rustix::io::ioctl_fionread(&self.from)?);
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = waiting.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..length])?;
        }
    }
}
