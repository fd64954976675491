//! The supervisor's side of a sandbox: set it up, run the command, and see every process dead.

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

use crate::channel::{self, Confined, Ended, Request, Setup, is_readable};
use crate::diagnose::{self, Kernel};
use crate::launch::{Launch, Shown, USER};
use crate::streams::Pump;
use crate::usage::Meter;
use crate::view::{HOME, TMP, WORK};
use crate::{Edit, Editor, Folder, Fuse, Limits, Spec, Streams, edit};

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
    /// Kept open so that a late complaint does not fail.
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

#[derive(Debug)]
pub enum Ending {
    Exited(ExitStatus),
    NotStarted(io::Error),
    /// By a [`Stopper`], or by something outside.
    Stopped,
    TooManyProcesses,
    TooMuchMemory,
}

/// Proof that no process of a sandbox is left. Only the wait for the end of its init makes one.
#[derive(Debug)]
pub struct Dead(());

/// A sandbox whose command has ended.
#[derive(Debug)]
pub struct Finished {
    pub dead: Dead,
    pub ending: Ending,
    pub work_folder_was_full: bool,
    pumps: Vec<Pump>,
}

impl Finished {
    /// Blocks until the caller has taken all that the command printed.
    pub fn drain(self) -> Result<()> {
        let ends = Vec::from_iter(self.pumps.into_iter().flat_map(JoinHandle::join));
        ends.into_iter()
            .collect::<io::Result<()>>()
            .map_err(|cause| {
                Error::new(format!("cannot pass on the command's output: {cause}"))
                    .help("check where it is redirected to")
            })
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
        let (bubblewrap, kernel) = (diagnose::bubblewrap()?, Kernel::probe());
        // Every connection and every file that is copied in takes a descriptor.
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit {
                current: most.map(|n| n.min(65_536)),
                maximum: most,
            },
        );

        let basics = [
            ("HOME", HOME),
            ("PWD", WORK),
            ("TMPDIR", TMP),
            ("USER", USER),
            ("LANG", "C.UTF-8"),
        ];
        let mut environment = vec![(OsString::from("PATH"), spec.view.search_path())];
        environment.extend(
            basics
                .map(|(name, value)| (name.into(), value.into()))
                .into_iter()
                .chain(spec.environment),
        );
        // Room for init and for one too many, which is how the meter learns of it.
        let max_tasks = kernel
            .counts_processes_by_namespace
            .then_some(spec.limits.processes.saturating_add(2));
        let layout = spec.view.into_layout(spec.limits.work_bytes, &kernel)?;
        let has_out = layout.has_out;

        let ((channel, theirs), (mut complaints, complain)) = (UnixStream::pair()?, io::pipe()?);
        let (work_bytes, host_names) = (spec.limits.work_bytes, spec.host_names);
        let launch = Launch {
            layout,
            work_bytes,
            host_names,
            channel: theirs,
            complaints: complain,
        };
        let (report, reported) = mpsc::channel();
        let keeper = thread::Builder::new()
            .name("sandbox".into())
            .spawn(move || Ok(launch.spawn(&bubblewrap, report)?.wait()?))?;

        let confine = || -> io::Result<_> {
            let (shown, fuse) = reported.recv().map_err(io::Error::other)?;
            // From this thread, since a thread of the keeper's would be in the sandbox's mount namespace.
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
            let (Confined, mut own) = channel::receive_any(&channel)?;
            let folders = own.split_off(own.len().min(3));
            Ok((shown, channel::exactly(own)?, folders))
        };
        let Ok((shown, [listener, init, proc], folders)) = confine() else {
            drop(channel);
            let mut said = Vec::new();
            complaints.by_ref().take(4096).read_to_end(&mut said)?;
            drop(complaints);
            let status = keeper
                .join()
                .map_err(|_| Error::bug("the sandbox's thread panicked"))??;
            return Err(diagnose::explain(
                String::from_utf8_lossy(&said).trim(),
                status,
            ));
        };
        let out = folders
            .last()
            .filter(|_| has_out)
            .map(OwnedFd::try_clone)
            .transpose()?
            .map(Folder::new);
        let tmp = folders
            .first()
            .ok_or_else(|| Error::bug("a sandbox without /tmp"))?;
        let work = Folder::new(tmp.try_clone()?)
            .below(WORK.trim_start_matches(TMP).trim_start_matches('/'));
        let (init, meter, keeper) = (
            Stopper(Arc::new(init)),
            Meter { proc, folders },
            Some(keeper),
        );
        Ok((
            Self {
                channel,
                shown,
                out,
                work,
                init,
                meter,
                limits: spec.limits,
                keeper,
                _complaints: complaints,
            },
            listener.into(),
        ))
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
        let ending = started
            .map_or(Ok(Ending::Stopped), |()| self.watch())
            .context(|| "cannot watch the sandbox")?;
        let work_folder_was_full = self.meter.is_full();
        let dead = self.end().context(|| "cannot end the sandbox")?;
        Ok(Finished {
            dead,
            ending,
            work_folder_was_full,
            pumps,
        })
    }

    fn watch(&self) -> io::Result<Ending> {
        let mut pause = SAMPLE_EVERY;
        while !is_readable(&self.channel, Some(pause))? {
            let began = Instant::now();
            if let Some(excess) = self.excess(0)? {
                return Ok(excess);
            }
            pause = pause_after(began);
        }
        Ok(match channel::receive(&self.channel) {
            Ok((Ended::Status(0), [])) => Ending::Exited(ExitStatus::default()),
            // A command that could not fork may have given up before the next sample.
            Ok((Ended::Status(raw), [])) => self
                .excess(1)?
                .unwrap_or(Ending::Exited(ExitStatus::from_raw(raw))),
            Ok((Ended::NotStarted { errno }, [])) => {
                Ending::NotStarted(io::Error::from_raw_os_error(errno))
            }
            Err(_) => Ending::Stopped,
        })
    }

    pub(crate) fn excess(&self, just_ended: u64) -> io::Result<Option<Ending>> {
        let usage = self.meter.sample(self.limits.memory_bytes)?;
        let processes =
            (usage.tasks + just_ended > self.limits.processes).then_some(Ending::TooManyProcesses);
        Ok(processes
            .or((usage.memory_bytes > self.limits.memory_bytes).then_some(Ending::TooMuchMemory)))
    }

    /// The kernel reports init's end only once every other process in its namespace is gone.
    pub(crate) fn end(&mut self) -> io::Result<Dead> {
        self.init.stop();
        is_readable(&self.init.0, None)?;
        self.keeper
            .take()
            .into_iter()
            .for_each(|keeper| _ = keeper.join());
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

/// Many large processes are slow to measure, and that must not take a whole core.
pub(crate) fn pause_after(sample_began: Instant) -> Duration {
    (sample_began.elapsed() * 4).clamp(SAMPLE_EVERY, SAMPLE_EVERY * 10)
}
