//! A sandbox that takes many commands, and outlives each of them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::channel::{self, Request, Signal};
use crate::supervise::{SAMPLE_EVERY, pause_after};
use crate::{Dead, Edit, Editor, Ending, FileId, Sandbox, streams};

/// Init answers at once, unless the code has found a way to starve it.
const ANSWER_DUE: Duration = Duration::from_secs(60);

/// Any error means that the sandbox can no longer be used.
#[derive(Debug)]
pub struct Session(Arc<Mutex<Watched>>);

#[derive(Debug)]
struct Watched {
    sandbox: Sandbox,
    /// The limit for which every process was last killed.
    excess: Option<Ending>,
}

/// Its descriptor is readable once it has ended.
#[derive(Debug)]
pub struct Process {
    pid: i32,
    handle: OwnedFd,
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Process {
    pub fn has_ended(&self) -> io::Result<bool> {
        channel::is_readable(self, Some(Duration::ZERO))
    }
}

impl Session {
    pub fn new(sandbox: Sandbox) -> io::Result<Self> {
        sandbox.channel.set_read_timeout(Some(ANSWER_DUE))?;
        sandbox.channel.set_write_timeout(Some(ANSWER_DUE))?;
        let session = Self(Arc::new(Mutex::new(Watched {
            sandbox,
            excess: None,
        })));
        let watched = Arc::downgrade(&session.0);
        thread::Builder::new()
            .name("limits".into())
            .spawn(move || watch(&watched))?;
        Ok(session)
    }

    /// The inner error says why this command did not start.
    pub fn spawn(
        &self,
        command: Vec<OsString>,
        streams: [BorrowedFd<'_>; 3],
    ) -> io::Result<io::Result<Process>> {
        streams.into_iter().for_each(streams::hand_over);
        let channel = &self.lock().sandbox.channel;
        channel::send(channel, &Request::Spawn(command), &streams)?;
        Ok(match channel::receive_any(channel)? {
            (Ok(pid), descriptors) => {
                Ok(channel::exactly(descriptors).map(|[handle]| Process { pid, handle })?)
            }
            (Err(errno), _) => Err(io::Error::from_raw_os_error(errno)),
        })
    }

    /// To it and to the processes that it has started.
    pub fn signal(&self, process: &Process, signal: Signal) -> io::Result<()> {
        channel::send(
            &self.lock().sandbox.channel,
            &Request::Signal(process.pid, signal),
            &[],
        )
    }

    /// Blocks until it has ended.
    pub fn wait(&self, process: &Process) -> io::Result<ExitStatus> {
        channel::is_readable(process, Some(ANSWER_DUE))?;
        let channel = &self.lock().sandbox.channel;
        channel::send(channel, &Request::Wait(process.pid), &[])?;
        let (status, []) = channel::receive::<Option<i32>, 0>(channel)?;
        status
            .map(ExitStatus::from_raw)
            .ok_or(io::ErrorKind::TimedOut.into())
    }

    pub fn files_open_for_writing(&self) -> BTreeSet<FileId> {
        self.lock().sandbox.meter.files_open_for_writing()
    }

    /// Says once that every process was killed for a limit.
    pub fn take_excess(&self) -> Option<Ending> {
        self.lock().excess.take()
    }

    pub fn has_ended(&self) -> bool {
        // Init says nothing unasked, so this is the end of the stream.
        channel::is_readable(&self.lock().sandbox.channel, Some(Duration::ZERO)).unwrap_or(true)
    }

    /// Blocks until every process is dead.
    pub fn end(&self) -> io::Result<Dead> {
        self.lock().sandbox.end()
    }

    fn lock(&self) -> MutexGuard<'_, Watched> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Editor for Session {
    fn edit(&self, edit: Edit) -> io::Result<Option<File>> {
        self.lock().sandbox.edit(edit)
    }
}

/// The limits hold between commands too.
fn watch(session: &Weak<Mutex<Watched>>) {
    let mut pause = SAMPLE_EVERY;
    loop {
        thread::sleep(pause);
        let Some(session) = session.upgrade().map(Session) else {
            return;
        };
        let (mut watched, began) = (session.lock(), Instant::now());
        let checked = watched.sandbox.excess(0).and_then(|excess| {
            let Some(excess) = excess else { return Ok(()) };
            watched.excess = Some(excess);
            channel::send(&watched.sandbox.channel, &Request::KillAll, &[])
        });
        if checked.is_err() {
            return watched.sandbox.stopper().stop();
        }
        pause = pause_after(began);
    }
}
