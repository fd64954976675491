//! A sandbox that takes many commands, and outlives each of them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::channel::{self, Request, Signal};
use crate::open_files::OpenFiles;
use crate::supervise::{SAMPLE_EVERY, pause_after};
use crate::{Dead, Edit, Editor, Ending, FileId, Sandbox, streams};

/// Init answers at once, unless the code has found a way to starve it.
const ANSWER_DUE: Duration = Duration::from_secs(60);

/// A running sandbox. After an error from any of its methods, it can no longer be used.
#[derive(Debug)]
pub struct Session(Arc<Mutex<Watched>>);

#[derive(Debug)]
struct Watched {
    sandbox: Sandbox,
    /// The limit that the code last passed, for which every process was killed.
    excess: Option<Ending>,
}

/// A command of a session. Its descriptor becomes readable when the command has ended.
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
        for channel in [&sandbox.channel, sandbox.commands()] {
            channel.set_read_timeout(Some(ANSWER_DUE))?;
            channel.set_write_timeout(Some(ANSWER_DUE))?;
        }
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

    /// Starts a command. The outer error means that the sandbox is broken, and the inner error says
    /// why only this command did not start.
    pub fn spawn(
        &self,
        command: Vec<OsString>,
        streams: [BorrowedFd<'_>; 3],
    ) -> io::Result<io::Result<Process>> {
        for stream in streams {
            streams::hand_over(stream);
        }
        let watched = self.lock();
        let channel = watched.sandbox.commands();
        let request = Request::Spawn(command);
        // The process's handle is a pidfd that init sends, or a socket that the guest's init closes.
        let mut descriptors = Vec::new();
        if watched.sandbox.guest.is_some() {
            let (ours, theirs) = UnixStream::pair()?;
            let [stdin, stdout, stderr] = streams;
            channel::send(channel, &request, &[stdin, stdout, stderr, theirs.as_fd()])?;
            descriptors.push(ours.into());
        } else {
            channel::send(channel, &request, &streams)?;
        }
        let (answer, received) = channel::receive_any::<Result<i32, i32>>(channel)?;
        descriptors.extend(received);
        match answer {
            Ok(pid) => {
                let [handle] = channel::exactly(descriptors)?;
                Ok(Ok(Process { pid, handle }))
            }
            Err(errno) => Ok(Err(io::Error::from_raw_os_error(errno))),
        }
    }

    /// Sends a signal to a command and to the other processes of its group.
    pub fn signal(&self, process: &Process, signal: Signal) -> io::Result<()> {
        let request = Request::Signal(process.pid, signal);
        channel::send(self.lock().sandbox.commands(), &request, &[])
    }

    /// Blocks until the command has ended, for at most a minute.
    pub fn wait(&self, process: &Process) -> io::Result<ExitStatus> {
        channel::is_readable(process, Some(ANSWER_DUE))?;
        let watched = self.lock();
        let channel = watched.sandbox.commands();
        channel::send(channel, &Request::Wait(process.pid), &[])?;
        let (status, []) = channel::receive::<Option<i32>, 0>(channel)?;
        match status {
            Some(raw) => Ok(ExitStatus::from_raw(raw)),
            None => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    pub fn files_open_for_writing(&self) -> BTreeSet<FileId> {
        let sandbox = &self.lock().sandbox;
        let Some(guest) = &sandbox.guest else {
            return sandbox.meter.files_open_for_writing();
        };
        let answer = channel::send(&guest.channel, &Request::OpenFiles, &[])
            .and_then(|()| channel::receive::<OpenFiles, 0>(&guest.channel));
        match answer {
            Ok((files, [])) => sandbox.identify(files),
            Err(_) => {
                // The conversation must not end as if no file were open, so its sandbox dies first.
                sandbox.stopper().stop();
                let _ = channel::is_readable(&sandbox.channel, Some(ANSWER_DUE));
                BTreeSet::new()
            }
        }
    }

    /// The limit for which every process was killed since the last call, if there is one.
    pub fn take_excess(&self) -> Option<Ending> {
        self.lock().excess.take()
    }

    pub fn has_ended(&self) -> bool {
        // Init sends nothing unless it is asked, so a readable channel is a closed one.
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

impl Watched {
    /// Kills every process but init if the code is past a limit.
    fn enforce_limits(&mut self) -> io::Result<()> {
        if let Some(excess) = self.sandbox.excess(0)? {
            self.excess = Some(excess);
            channel::send(self.sandbox.commands(), &Request::KillAll, &[])?;
        }
        Ok(())
    }
}

/// Enforces the limits until the session is dropped, also between commands.
fn watch(session: &Weak<Mutex<Watched>>) {
    let mut pause = SAMPLE_EVERY;
    loop {
        thread::sleep(pause);
        let Some(session) = session.upgrade().map(Session) else {
            return;
        };
        let mut watched = session.lock();
        let began = Instant::now();
        if watched.enforce_limits().is_err() {
            // A sandbox that cannot be measured must not go on running.
            watched.sandbox.stopper().stop();
            return;
        }
        pause = pause_after(began);
    }
}
