//! The supervisor's side of a sandbox: set it up, run the command, and see every process dead.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal};
use s3diode_types::{Context, Error, Result};

use crate::arguments::USER;
use crate::channel::{self, Confined, Ended, Request, Setup, is_readable};
use crate::diagnose::{self, Kernel};
use crate::launch::{Launch, Shown};
use crate::streams::Pump;
use crate::usage::Meter;
use crate::view::{HOME, TMP, WORK};
use crate::{Edit, Editor, FileId, Folder, Fuse, Limits, Spec, Streams, edit};

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// A sandbox that is set up and confined. Dropping it ends it.
#[derive(Debug)]
pub struct Sandbox {
    pub(crate) channel: UnixStream,
    shown: Shown,
    out: Option<Folder>,
    work: Folder,
    init: Stopper,
    pub(crate) meter: Meter,
    limits: Limits,
    /// The thread that started bubblewrap, and waits for it.
    keeper: Option<JoinHandle<Result<ExitStatus>>>,
    /// The pipe stays open so that a late write to standard error by bubblewrap or init succeeds.
    _complaints: PipeReader,
}

/// Ends a sandbox from any thread. It holds a pidfd, so it can never hit another process.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<OwnedFd>);

impl Stopper {
    pub fn stop(&self) {
        // The one possible failure is that init has already ended.
        let _ = rustix::process::pidfd_send_signal(&self.0, Signal::KILL);
    }
}

/// Why a command is no longer running.
#[derive(Debug)]
pub enum Ending {
    Exited(ExitStatus),
    NotStarted(io::Error),
    /// A [`Stopper`] or a process outside has killed the sandbox.
    Stopped,
    TooManyProcesses,
    TooMuchMemory,
}

/// Proof that no process of a sandbox is left. Only the wait for init's end makes this value.
#[derive(Debug)]
pub struct Dead(());

/// A sandbox whose command has ended.
#[derive(Debug)]
pub struct Finished {
    pub dead: Dead,
    pub ending: Ending,
    pub work_folder_was_full: bool,
    /// The files that background processes had open for writing when they were killed. It is empty
    /// unless the command ended by itself.
    pub orphaned_files: BTreeSet<FileId>,
    pumps: Vec<Pump>,
}

impl Finished {
    /// Blocks until the caller has taken all that the command printed.
    pub fn drain(self) -> Result<()> {
        let mut first_failure = None;
        for pump in self.pumps {
            if let Ok(Err(cause)) = pump.join() {
                first_failure.get_or_insert(cause);
            }
        }
        match first_failure {
            None => Ok(()),
            Some(cause) => Err(
                Error::io(format!("cannot pass on the command's output: {cause}"))
                    .help("check where it is redirected to"),
            ),
        }
    }
}

impl Sandbox {
    /// Sets everything up but does not start the command. The listener is the only way in or out.
    ///
    /// `serve_inputs` has to start a server for `/in`, if that is a FUSE mount.
    pub fn new(
        spec: Spec,
        serve_inputs: impl FnOnce(Fuse) -> io::Result<()>,
    ) -> Result<(Self, TcpListener)> {
        let bubblewrap = diagnose::bubblewrap()?;
        let kernel = Kernel::probe();
        raise_descriptor_limit();

        let environment = environment(spec.view.search_path(), spec.environment);
        // The kernel's limit leaves room for init's two threads and for one process too many, so that
        // the meter can see that the code has passed its own limit.
        let max_tasks = if kernel.counts_processes_by_namespace {
            Some(spec.limits.processes.saturating_add(3))
        } else {
            None
        };
        let layout = spec
            .view
            .into_layout(spec.limits.work_bytes, kernel.guards_fifos())?;
        let has_out = layout.has_out;

        let (channel, channel_of_init) = UnixStream::pair()?;
        let (mut complaints, complaints_writer) = io::pipe()?;
        let launch = Launch {
            layout,
            work_bytes: spec.limits.work_bytes,
            host_names: spec.host_names,
            channel: channel_of_init,
            complaints: complaints_writer,
        };
        let (report, reported) = mpsc::channel();
        let program = bubblewrap.clone();
        let keeper = thread::Builder::new()
            .name("sandbox".into())
            .spawn(move || Ok(launch.spawn(&program, report)?.wait()?))?;

        let confine = || -> io::Result<_> {
            let (shown, fuse) = reported.recv().map_err(io::Error::other)?;
            // The server starts from this thread, because a thread that the keeper started would be
            // in the sandbox's mount namespace.
            if let Some(fuse) = fuse {
                serve_inputs(fuse)?;
            }
            let setup = Setup {
                has_out,
                command: spec.command,
                environment,
                port: spec.port,
                max_tasks,
                landlock_abi: kernel.landlock_abi,
            };
            channel::send(&channel, &setup, &[])?;
            // The listener, init's pidfd and `/proc` come first, and the writable folders follow.
            let (Confined, mut descriptors) = channel::receive_any(&channel)?;
            let folders = descriptors.split_off(descriptors.len().min(3));
            Ok((shown, channel::exactly(descriptors)?, folders))
        };
        let Ok((shown, [listener, init, proc], folders)) = confine() else {
            drop(channel);
            let mut said = Vec::new();
            complaints.by_ref().take(4096).read_to_end(&mut said)?;
            drop(complaints);
            let status = keeper
                .join()
                .map_err(|_| Error::bug("the sandbox's thread panicked"))??;
            let said = String::from_utf8_lossy(&said);
            return Err(diagnose::explain(&bubblewrap, said.trim(), status));
        };
        let out = match folders.last() {
            Some(out) if has_out => Some(Folder::new(out.try_clone()?)),
            _ => None,
        };
        let Some(tmp) = folders.first() else {
            return Err(Error::bug("a sandbox without /tmp"));
        };
        let work_in_tmp = WORK.trim_start_matches(TMP).trim_start_matches('/');
        let work = Folder::new(tmp.try_clone()?).below(work_in_tmp);
        let sandbox = Self {
            channel,
            shown,
            out,
            work,
            init: Stopper(Arc::new(init)),
            meter: Meter { proc, folders },
            limits: spec.limits,
            keeper: Some(keeper),
            _complaints: complaints,
        };
        Ok((sandbox, listener.into()))
    }

    pub fn shown(&self) -> Shown {
        self.shown
    }

    pub fn out_folder(&self) -> Option<Folder> {
        self.out.clone()
    }

    pub fn work_folder(&self) -> Folder {
        self.work.clone()
    }

    pub fn stopper(&self) -> Stopper {
        self.init.clone()
    }

    /// Runs the command, and blocks until every process is dead.
    pub fn run(mut self, streams: Streams) -> Result<Finished> {
        let (ends, pumps) = streams
            .connect()
            .context(|| "cannot make the command's streams")?;
        let started = channel::send(
            &self.channel,
            &Request::Run,
            &ends.each_ref().map(AsFd::as_fd),
        );
        drop(ends);
        let (ending, orphaned_files) = match started {
            Ok(()) => self.watch().context(|| "cannot watch the sandbox")?,
            // Init has gone, so something has stopped the sandbox already.
            Err(_) => (Ending::Stopped, BTreeSet::new()),
        };
        let work_folder_was_full = self.meter.is_full();
        let dead = self.end().context(|| "cannot end the sandbox")?;
        Ok(Finished {
            dead,
            ending,
            work_folder_was_full,
            orphaned_files,
            pumps,
        })
    }

    /// Waits until the command ends or passes a limit. Also returns [`Finished::orphaned_files`].
    fn watch(&self) -> io::Result<(Ending, BTreeSet<FileId>)> {
        let mut pause = SAMPLE_EVERY;
        while !is_readable(&self.channel, Some(pause))? {
            let began = Instant::now();
            if let Some(excess) = self.excess(0)? {
                return Ok((excess, BTreeSet::new()));
            }
            pause = pause_after(began);
        }
        let Ok((ended, [])) = channel::receive(&self.channel) else {
            return Ok((Ending::Stopped, BTreeSet::new()));
        };
        match ended {
            Ended::Exited { status, open_files } => Ok((self.ending_of(status)?, open_files)),
            Ended::NotStarted { errno } => {
                let cause = io::Error::from_raw_os_error(errno);
                Ok((Ending::NotStarted(cause), BTreeSet::new()))
            }
        }
    }

    fn ending_of(&self, raw_status: i32) -> io::Result<Ending> {
        let status = ExitStatus::from_raw(raw_status);
        // A command that could not fork may have given up before the next sample.
        if !status.success()
            && let Some(excess) = self.excess(1)?
        {
            return Ok(excess);
        }
        Ok(Ending::Exited(status))
    }

    /// The limit that the code is past, if there is one. `just_ended` is the number of processes
    /// that still count although they have gone.
    pub(crate) fn excess(&self, just_ended: u64) -> io::Result<Option<Ending>> {
        let usage = self.meter.sample(self.limits.memory_bytes)?;
        if usage.tasks + just_ended > self.limits.processes {
            return Ok(Some(Ending::TooManyProcesses));
        }
        if usage.memory_bytes > self.limits.memory_bytes {
            return Ok(Some(Ending::TooMuchMemory));
        }
        Ok(None)
    }

    /// Kills init and waits for its end, which the kernel reports only once every other process in
    /// its namespace is gone.
    pub(crate) fn end(&mut self) -> io::Result<Dead> {
        self.init.stop();
        is_readable(&self.init.0, None)?;
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.join();
        }
        Ok(Dead(()))
    }
}

impl Editor for Sandbox {
    fn edit(&self, edit: Edit) -> io::Result<Option<File>> {
        edit::ask(&self.channel, edit)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Every connection and every file that is copied in takes one of this process's descriptors.
fn raise_descriptor_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = maximum.map(|most| most.min(65_536));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// The command's whole environment. A variable in `extra` comes last, and so overrides a basic one.
fn environment(
    search_path: OsString,
    extra: Vec<(OsString, OsString)>,
) -> Vec<(OsString, OsString)> {
    let mut environment = vec![
        ("PATH".into(), search_path),
        ("HOME".into(), HOME.into()),
        ("PWD".into(), WORK.into()),
        ("TMPDIR".into(), TMP.into()),
        ("USER".into(), USER.into()),
        ("LANG".into(), "C.UTF-8".into()),
    ];
    environment.extend(extra);
    environment
}

/// How long to wait before the next sample. Many large processes are slow to measure, and measuring
/// must not take a whole core.
pub(crate) fn pause_after(sample_began: Instant) -> Duration {
    (sample_began.elapsed() * 4).clamp(SAMPLE_EVERY, SAMPLE_EVERY * 10)
}
