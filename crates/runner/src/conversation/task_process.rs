//! The process of one task, and the thread that keeps the task's pipes from filling up.
//!
//! Unlike the thread of a `Capture`, this thread ends when the host drops the task. So the code
//! cannot pile up threads on the host by keeping the pipes of old tasks open.

use std::io::{self, PipeReader, Read};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_sandbox::Process;

use super::capture::{Clipped, PIPE_BYTES};

/// How often the thread looks whether its task has been dropped.
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};

#[derive(Debug)]
pub struct TaskProcess {
    pub process: Process,
    pub stdout: Pipe,
    pub stderr: Pipe,
    began: Instant,
    /// When the thread saw that the process had ended.
    ended: OnceLock<Instant>,
}

/// One stream of a task. Only the start and the end of a long text are kept.
#[derive(Debug)]
pub struct Pipe {
    /// Reading it never blocks.
    reader: PipeReader,
    text: Mutex<Clipped>,
}

impl TaskProcess {
    pub fn watch(process: Process, stdout: Pipe, stderr: Pipe) -> io::Result<Arc<Self>> {
        let task = Arc::new(Self {
            process,
            stdout,
            stderr,
            began: Instant::now(),
            ended: OnceLock::new(),
        });
        let for_thread = Arc::downgrade(&task);
        std::thread::Builder::new()
            .name("task".into())
            .spawn(move || read_until_dropped(&for_thread))?;
        Ok(task)
    }

    /// For how long the process has run.
    pub fn time(&self) -> Duration {
        match self.ended.get() {
            Some(ended) => ended.duration_since(self.began),
            None => self.began.elapsed(),
        }
    }
}

fn read_until_dropped(task: &Weak<TaskProcess>) {
    while let Some(task) = task.upgrade() {
        let mut polled = Vec::new();
        for pipe in [&task.stdout, &task.stderr] {
            if pipe.read_available() {
                polled.push(PollFd::new(&pipe.reader, PollFlags::IN));
            }
        }
        if task.process.has_ended().unwrap_or(true) {
            task.ended.get_or_init(Instant::now);
        } else {
            polled.push(PollFd::new(&task.process, PollFlags::IN));
        }
        if polled.is_empty() {
            return;
        }
        let wait = || rustix::event::poll(&mut polled, Some(&LOOK_EVERY));
        if rustix::io::retry_on_intr(wait).is_err() {
            return;
        }
    }
}

impl Pipe {
    /// Returns the host's end and the task's end of a new pipe.
    pub fn new() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let pipe = Self {
            reader,
            text: Mutex::default(),
        };
        Ok((pipe, writer))
    }

    /// What the task has printed so far.
    pub fn text(&self) -> String {
        // The thread may not have read the task's last words yet.
        self.read_available();
        String::from_utf8_lossy(&self.lock().joined()).into_owned()
    }

    /// Adds what the pipe holds to the text, and returns whether more can come. The mutex is held
    /// while reading, so that the bytes stay in order when two threads read.
    fn read_available(&self) -> bool {
        let mut text = self.lock();
        let mut buffer = [0; 16 << 10];
        let mut bytes_read = 0;
        while bytes_read < PIPE_BYTES {
            match (&self.reader).read(&mut buffer) {
                Ok(0) => return false,
                Ok(length) => {
                    text.push(&buffer[..length]);
                    bytes_read += length as u64;
                }
                Err(cause) => return cause.kind() == io::ErrorKind::WouldBlock,
            }
        }
        true
    }

    fn lock(&self) -> MutexGuard<'_, Clipped> {
        self.text.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
