//! Executing: one command in a sandbox, with the gateway as the only thing that it can reach.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use s3diode_gateway::Gateway;
use s3diode_sandbox::{Finished, Guarded, Lookup, Sandbox, Spec, Streams, View};
use s3diode_types::{Context, Error, Result, RunId, Size, Span};
use s3diode_upstream::CancellationToken;

use crate::files::InputFolder;
use crate::plan::Plan;
use crate::receipt::Reason;
use crate::{Config, Limits, Observer, Run, clients, exposure};

/// How often denied requests are saved.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// How the command ended, or why it did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With 128 plus the signal's number if one ended it.
    Exited(u8),
    NotFound(Error),
    NotExecutable(Error),
    TimedOut(Error),
    OverLimit(Error),
    Interrupted,
    /// s3diode's own failure.
    Failed(Error),
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Ending {
    /// As a shell, and timeout(1), would report it.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Exited(code) => *code,
            Self::TimedOut(_) => 124,
            Self::Failed(_) => 125,
            Self::NotExecutable(_) => 126,
            Self::NotFound(_) => 127,
            Self::Interrupted => 130,
            Self::OverLimit(_) => 137,
        }
    }

    pub fn error(&self) -> Option<Error> {
        match self {
            Self::Exited(_) | Self::Interrupted => None,
            Self::NotFound(error)
            | Self::NotExecutable(error)
            | Self::TimedOut(error)
            | Self::OverLimit(error)
            | Self::Failed(error) => Some(error.clone()),
        }
    }

    /// Why a run that ended so has to be held.
    pub(crate) fn reason(&self) -> Option<Reason> {
        Some(match self {
            Self::Exited(0) => return None,
            Self::Exited(_) => Reason::CommandFailed,
            Self::NotFound(_) | Self::NotExecutable(_) => Reason::NotStarted,
            Self::TimedOut(_) => Reason::Timeout,
            Self::OverLimit(_) => Reason::Limit,
            Self::Interrupted => Reason::Interrupted,
            Self::Failed(_) => Reason::Crashed,
        })
    }
}

/// A confined sandbox whose command has not started.
#[derive(Debug)]
pub(crate) struct Prepared {
    pub sandbox: Sandbox,
    pub listener: TcpListener,
    /// As it is run inside.
    pub command: Vec<OsString>,
    /// Those of `/in` and `/out` that the host's paths need.
    pub taken: Vec<&'static str>,
    pub mounts: Vec<PathBuf>,
    /// The paths in those that show as empty.
    pub masked: Vec<PathBuf>,
    program: String,
    limits: Limits,
    /// What may explain a failure of the command, and is not worth saying otherwise.
    pub hints: Vec<String>,
}

impl Prepared {
    pub fn new(
        config: &Config,
        words: &[OsString],
        run: &RunId,
        plan: &Plan,
        mut guarded: Vec<Guarded>,
        inputs: Option<&InputFolder>,
        observer: &dyn Observer,
    ) -> Result<Self, Ending> {
        let mut environment = clients::local_environment(run, plan);
        for text in &config.variables {
            environment.push(clients::variable(text)?);
        }
        guarded.extend(plan.guarded());
        let mut view = View::new(
            guarded,
            std::env::current_dir().context(|| "cannot find the current folder")?,
        )?;
        config.mounts.iter().try_for_each(|path| view.mount(path))?;

        let program = words
            .first()
            .map(|word| word.display().to_string())
            .unwrap_or_default();
        let search_path =
            std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let command = match view.command(words, &search_path, true)? {
            Lookup::Found(command) => command,
            Lookup::NotFound => {
                let error = Error::new(format!("cannot run {program}: command not found"));
                return Err(Ending::NotFound(
                    error.help("check the name and PATH, or give the full path"),
                ));
            }
            Lookup::NotExecutable => {
                return Err(not_started(
                    &program,
                    &io::ErrorKind::PermissionDenied.into(),
                ));
            }
        };
        let mut hints = Vec::from_iter(clients::provide_duckdb_httpfs(&mut view)?);
        hints.extend(words.iter().skip(1).filter(|word| view.hides(word.as_ref())).take(3).map(|word| {
            format!(
                "{} is not in the sandbox: run from a folder above it, or --mount its full path",
                word.display()
            )
        }));
        exposure::refuse_outputs_around_programs(&view, &plan.destinations)?;
        let masks = view.mask_secrets()?;
        if let Some(notice) = exposure::notice_of_masks(masks.iter().filter(|mask| !mask.is_stock))
        {
            observer.notice(&notice);
        }
        let masked = masks.into_iter().map(|mask| mask.path).collect();
        let mounts = view.mounts();
        let taken = view.add_folders(
            inputs.map(|folder| folder.copies.path()),
            !plan.destinations.is_empty(),
        );
        view.notices()
            .iter()
            .for_each(|notice| observer.notice(notice));

        let host_names = plan
            .scope()
            .buckets()
            .map(|bucket| format!("{bucket}.localhost"))
            .collect();
        let limits = config.limits;
        let spec = Spec {
            view,
            command: command.clone(),
            environment,
            port: clients::PORT,
            host_names,
            limits: limits.of_sandbox(),
        };
        let serve_inputs = |mount| inputs.map_or(Ok(()), |folder| folder.serve(mount));
        let (sandbox, listener) = Sandbox::new(spec, serve_inputs)
            .context(|| "cannot set up the sandbox, so nothing was run")?;
        Ok(Self {
            sandbox,
            listener,
            command,
            taken,
            mounts,
            masked,
            program,
            limits,
            hints,
        })
    }

    /// Returns once every process is dead and every connection is being dropped.
    pub async fn execute(
        self,
        gateway: &Arc<Gateway>,
        run: &mut Run,
        streams: Streams,
        stop: &CancellationToken,
    ) -> Result<(Ending, Finished, Vec<String>)> {
        let Self {
            sandbox,
            listener,
            program,
            limits,
            mut hints,
            ..
        } = self;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let server = tokio::spawn(gateway.clone().serve(listener, limits.connections));
        let stopper = sandbox.stopper();
        // The clock has a task of its own, so that a slow disk cannot hold it up.
        let (timeout, stop_clock) = (limits.timeout, stop.clone());
        let (tell, mut told) = tokio::sync::oneshot::channel();
        let clock = tokio::spawn(async move {
            let _ = tell.send(
                tokio::time::timeout(timeout, stop_clock.cancelled())
                    .await
                    .is_err(),
            );
            stopper.stop();
        });

        let mut running = tokio::task::spawn_blocking(move || sandbox.run(streams));
        let finished = loop {
            if let Ok(finished) = tokio::time::timeout(CHECKPOINT_EVERY, &mut running).await {
                break finished;
            }
            run.note_denials(gateway);
        };
        clock.abort();
        server.abort();
        let _ = server.await;
        let finished = finished.map_err(Error::bug)??;

        if finished.work_folder_was_full {
            let size = Size(limits.work_bytes);
            hints.push(format!(
                "the work folder was full at {size}, or /out was; raise --max-work-size"
            ));
        }
        let timed_out = told.try_recv() == Ok(true);
        let ending = if stop.is_cancelled() {
            Ending::Interrupted
        } else {
            explain(&finished, timed_out, &program, &limits)
        };
        Ok((ending, finished, hints))
    }
}

fn explain(finished: &Finished, timed_out: bool, program: &str, limits: &Limits) -> Ending {
    use s3diode_sandbox::Ending::{Exited, NotStarted, Stopped, TooManyProcesses, TooMuchMemory};
    let stopped = |cause: String, flag: &str| {
        Error::new(format!("the command was stopped: {cause}"))
            .help(format!("raise {flag} if it needs more"))
    };
    match &finished.ending {
        Exited(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            Ending::Exited(
                code.and_then(|code| code.try_into().ok())
                    .unwrap_or(u8::MAX),
            )
        }
        NotStarted(cause) => not_started(program, cause),
        Stopped if timed_out => Ending::TimedOut(stopped(
            format!("it ran for {}", Span(limits.timeout)),
            "--timeout",
        )),
        Stopped => Ending::Failed(Error::new("the sandbox was killed from outside").help(
            "if the kernel's log shows that memory ran out, lower --max-memory or free some",
        )),
        TooManyProcesses => {
            let cause = format!(
                "it had more than {} processes and threads",
                limits.processes
            );
            Ending::OverLimit(stopped(cause, "--max-processes"))
        }
        TooMuchMemory => {
            let cause = format!("it used more than {} of memory", Size(limits.memory_bytes));
            Ending::OverLimit(stopped(cause, "--max-memory"))
        }
    }
}

fn not_started(program: &str, cause: &io::Error) -> Ending {
    let error = Error::new(format!("cannot run {program}: {cause}"));
    match cause.kind() {
        io::ErrorKind::NotFound => Ending::NotFound(error.help(
            "its interpreter or loader is not in the sandbox; check a script's #! line and line endings, or add --mount",
        )),
        _ => Ending::NotExecutable(error.help("make it executable, or name its interpreter first")),
    }
}
