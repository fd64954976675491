//! The supervisor's side of a sandbox: set it up, run the command, and see every process dead.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal};
use s3diode_types::{Backend, Context, Error, Result};

use crate::arguments::USER;
use crate::channel::{self, Confined, Ended, Lingering, Request, Setup, is_readable};
use crate::diagnose::{self, Kernel};
use crate::gvisor::{self, Guest};
use crate::launch::{Launch, Shown};
use crate::open_files::OpenFiles;
use crate::scratch::{Quota, ScratchExcess};
use crate::streams::Pump;
use crate::usage::Meter;
use crate::view::{HOME, TMP, WORK};
use crate::{Edit, Editor, FileId, Folder, Fuse, Limits, Listeners, Spec, Streams, edit};

pub(crate) const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// A sandbox that is set up and confined. Dropping it ends it.
#[derive(Debug)]
pub struct Sandbox {
    pub(crate) channel: UnixStream,
    /// Set under gVisor.
    pub(crate) guest: Option<Guest>,
    shown: Shown,
    out: Option<Folder>,
    tmp: Folder,
    init: Stopper,
    pub(crate) meter: Meter,
    /// Set if `/tmp` and `/out` are on disk.
    quota: Option<Quota>,
    limits: Limits,
    /// The thread that started bubblewrap, and waits for it.
    keeper: Option<JoinHandle<Result<ExitStatus>>>,
    /// The pipe stays open so that a late write to standard error by bubblewrap or init succeeds.
    complaints: PipeReader,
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
    Scratch(ScratchExcess),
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
    /// The command ended by itself, and background processes had to be killed.
    pub had_lingering_processes: bool,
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
    /// Sets everything up but does not start the command. The listeners are the only ways in or out.
    ///
    /// `serve_inputs` has to start a server for `/in`, if that is a FUSE mount.
    pub fn new(
        spec: Spec,
        serve_inputs: impl FnOnce(Fuse) -> io::Result<()>,
    ) -> Result<(Self, Listeners)> {
        let bubblewrap = diagnose::bubblewrap()?;
        let kernel = Kernel::probe();
        raise_descriptor_limit();

        let environment = environment(spec.view.search_path(), spec.environment);
        let mut layout = spec.view.into_layout(
            spec.limits.work_bytes,
            spec.backend == Backend::Gvisor || kernel.guards_fifos(),
        )?;
        if spec.backend == Backend::Gvisor {
            gvisor::add_to_layout(&mut layout)?;
        }
        let has_out = layout.has_out;
        let setup = Setup {
            has_out,
            command: spec.command,
            environment,
            port: spec.port,
            backend: spec.backend,
            processes: spec.limits.processes,
            max_tasks: max_tasks(kernel, spec.backend, spec.limits.processes),
            max_file_bytes: max_file_bytes(spec.backend, spec.on_disk.is_some(), spec.limits),
            memory_bytes: spec.limits.memory_bytes,
            landlock_abi: kernel.landlock_abi,
        };

        let (channel, channel_of_init) = UnixStream::pair()?;
        let (mut complaints, complaints_writer) = io::pipe()?;
        let launch = Launch {
            backend: spec.backend,
            layout,
            work_bytes: spec.limits.work_bytes,
            disk: spec.on_disk.as_ref().map(|disk| disk.mounts.clone()),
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
            channel::send(&channel, &setup, &[])?;
            // The listener, init's pidfd and `/proc` come first, and the writable folders follow.
            let (Confined, mut descriptors) = channel::receive_any(&channel)?;
            let folders = descriptors.split_off(descriptors.len().min(3));
            Ok((shown, channel::exactly(descriptors)?, folders))
        };
        let Ok((shown, [listener, init, proc], mut folders)) = confine() else {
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
        let tmp = Folder::new(tmp.try_clone()?);
        let quota = match spec.on_disk {
            Some(disk) => Some(disk.watch(&proc, &mut folders, spec.limits.work_bytes)?),
            None => None,
        };
        let mut sandbox = Self {
            channel,
            guest: None,
            shown,
            out,
            tmp,
            init: Stopper(Arc::new(init)),
            meter: Meter { proc, folders },
            quota,
            limits: spec.limits,
            keeper: Some(keeper),
            complaints,
        };
        let listeners = Listeners::receive(listener, &sandbox.channel)?;
        if spec.backend == Backend::Gvisor {
            sandbox.start_guest(&setup)?;
        }
        Ok((sandbox, listeners))
    }

    /// A sandbox whose guest does not start is ended, so no code ever runs without gVisor.
    fn start_guest(&mut self, setup: &Setup) -> Result<()> {
        let cause = match Guest::start(&self.channel, setup, &self.meter) {
            Ok(guest) => {
                self.guest = Some(guest);
                return Ok(());
            }
            Err(cause) => cause,
        };
        self.end()?;
        let mut said = Vec::new();
        (&self.complaints).take(4096).read_to_end(&mut said)?;
        if said.is_empty() {
            return Err(gvisor::explain(&cause.to_string()));
        }
        Err(gvisor::explain(String::from_utf8_lossy(&said).trim()))
    }

    /// The channel to the init that starts the commands.
    pub(crate) fn commands(&self) -> &UnixStream {
        match &self.guest {
            Some(guest) => &guest.channel,
            None => &self.channel,
        }
    }

    pub(crate) fn identify(&self, files: OpenFiles) -> BTreeSet<FileId> {
        files.identify(&self.tmp, self.out.as_ref())
    }

    pub fn shown(&self) -> Shown {
        self.shown
    }

    pub fn out_folder(&self) -> Option<Folder> {
        self.out.clone()
    }

    pub fn work_folder(&self) -> Folder {
        let work_in_tmp = WORK.trim_start_matches(TMP).trim_start_matches('/');
        self.tmp.below(work_in_tmp)
    }

    pub fn stopper(&self) -> Stopper {
        self.init.clone()
    }

    /// Runs the command, and blocks until every process is dead. The caller stops the sandbox after
    /// `time_allowed`. `before_kill` is called while background processes are paused and still alive.
    pub fn run(
        mut self,
        streams: Streams,
        time_allowed: Duration,
        before_kill: impl FnOnce(),
    ) -> Result<Finished> {
        let has_one_output = streams.stderr.is_none();
        let (ends, pumps) = streams
            .connect()
            .context(|| "cannot make the command's streams")?;
        let started = channel::send(
            self.commands(),
            &Request::Run {
                has_one_output,
                time_allowed,
            },
            &ends.each_ref().map(AsFd::as_fd),
        );
        drop(ends);
        let (ending, lingering) = match started {
            Ok(()) => self.watch().context(|| "cannot watch the sandbox")?,
            // Init has gone, so something has stopped the sandbox already.
            Err(_) => (Ending::Stopped, None),
        };
        let mut orphaned_files = BTreeSet::new();
        let mut had_lingering_processes = false;
        if let Some(lingering) = lingering {
            orphaned_files = self.identify(lingering.open_files);
            had_lingering_processes = lingering.has_processes;
        }
        before_kill();

        let is_disk_full = self.quota.as_ref().is_some_and(Quota::is_disk_full);
        let work_folder_was_full = is_disk_full || self.meter.is_full();
        let dead = self.end().context(|| "cannot end the sandbox")?;
        Ok(Finished {
            dead,
            ending,
            work_folder_was_full,
            orphaned_files,
            had_lingering_processes,
            pumps,
        })
    }

    /// Waits until the command ends or passes a limit. Only a command that has exited leaves a [`Lingering`].
    fn watch(&self) -> io::Result<(Ending, Option<Lingering>)> {
        let mut pause = SAMPLE_EVERY;
        while !is_readable(self.commands(), Some(pause))? {
            let began = Instant::now();
            if let Some(excess) = self.excess(0)? {
                return Ok((excess, None));
            }
            pause = pause_after(began);
        }
        let Ok((ended, [])) = channel::receive(self.commands()) else {
            return Ok((Ending::Stopped, None));
        };
        match ended {
            Ended::Exited { status, lingering } => Ok((self.ending_of(status)?, Some(lingering))),
            Ended::NotStarted { errno } => {
                let cause = io::Error::from_raw_os_error(errno);
                Ok((Ending::NotStarted(cause), None))
            }
        }
    }

    fn ending_of(&self, raw_status: i32) -> io::Result<Ending> {
        let status = ExitStatus::from_raw(raw_status);
        if let Some(excess) = self.quota.as_ref().and_then(Quota::excess_now) {
            return Ok(Ending::Scratch(excess));
        }
        if self.quota.is_some() && status.signal() == Some(libc::SIGXFSZ) {
            return Ok(Ending::Scratch(ScratchExcess::OverQuota));
        }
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
        let (has_too_many_tasks, memory_bytes) = match &self.guest {
            Some(guest) => (guest.take_alarm()?, guest.memory_bytes(&self.meter)?),
            None => {
                let usage = self.meter.sample(self.limits.memory_bytes)?;
                (
                    usage.tasks + just_ended > self.limits.processes,
                    usage.memory_bytes,
                )
            }
        };
        if has_too_many_tasks {
            return Ok(Some(Ending::TooManyProcesses));
        }
        if memory_bytes > self.limits.memory_bytes {
            return Ok(Some(Ending::TooMuchMemory));
        }
        if let Some(quota) = &self.quota {
            return Ok(quota.take_excess()?.map(Ending::Scratch));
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
        edit::ask(&self.channel, edit, &[])
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// The limit on the length of each file that the host's kernel is to enforce.
fn max_file_bytes(backend: Backend, is_on_disk: bool, limits: Limits) -> Option<u64> {
    // gVisor keeps the guest's memory in one long file, to which the limit would apply too.
    if !is_on_disk || backend == Backend::Gvisor {
        return None;
    }
    // One byte is added so that a file which this limit has cut short is over the quota.
    Some(limits.work_bytes.saturating_add(1))
}

/// The limit on processes and threads that the host's kernel is to enforce.
fn max_tasks(kernel: Kernel, backend: Backend, processes: u64) -> Option<u64> {
    if !kernel.counts_processes_by_namespace {
        return None;
    }
    match backend {
        // This leaves room for init's two threads and for one process too many, so that the meter can
        // see that the code has passed its own limit.
        Backend::Bubblewrap => Some(processes.saturating_add(3)),
        Backend::Gvisor => Some(gvisor::host_tasks(processes)),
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
