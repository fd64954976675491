//! The conversations of a server: trying out an interpreter, and starting, resuming and ending them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use s3diode_config::Config;
use s3diode_engine::{
    CancellationToken, Ending, Engine, FreezesInUse, HostedCharge, HostedEnd, HostedFreeze, Name,
    NewRun, Observer, Planned, Revocation, Runs, Suspended, interrupted,
};
use s3diode_sandbox::Session;
pub use s3diode_sandbox::Stopper;
use s3diode_types::{Context, Result};

use super::notebook::Notebook;
use super::running::Conversation;
use super::start::start_planned;
use super::tasks::SharedTasks;
use crate::confine::confine;
use crate::image::{self, Image};

/// The sandbox of an interpreter, which has been seen to work.
#[derive(Debug)]
pub struct Template {
    engine: Engine,
    python: OsString,
    /// Every new conversation gets the image that was tried, so no start asks a registry. Keeping the
    /// image here also keeps `gc` from removing it.
    image: Option<(s3diode_engine::Image, Image)>,
    freezes_in_use: FreezesInUse,
    shared_tasks: SharedTasks,
    pub charge: HostedCharge,
    /// The host paths from which the code gets programs and files: the mounts, Python's installation
    /// and a local image. They may lead through links.
    pub host_paths: Vec<PathBuf>,
}

impl Template {
    /// Plans the places, gets the image, and starts Python in a sandbox. It freezes and stores nothing.
    pub fn try_out(
        engine: &Engine,
        config: &Config,
        shared_tasks: SharedTasks,
        stop: &CancellationToken,
    ) -> Result<Self> {
        s3diode_sandbox::map_large_buffers_afresh();
        let python = OsString::from(&config.conversations.python);
        let new = new_run(config)?;
        let mut planned = Planned::trial(engine, new, config.clone(), stop)
            .map_err(|outcome| outcome.into_error())?;
        let image = image::prepare(engine, &mut planned, &(), stop)?;
        let words = [python.clone()];
        let (confined, _folders) = confine(engine, &mut planned, image.as_ref(), &words, &())
            .map_err(|ending| ending.error().unwrap_or_else(interrupted))?;

        let cannot = || "cannot start the sandbox";
        let session = Session::new(confined.sandbox).context(cannot)?;
        let mut notebook = Notebook::new(session, confined.command, confined.shell, config.limits)
            .context(cannot)?;
        notebook.start(stop).map_err(|error| {
            error.help("name a Python 3.9 or later as python in [conversations]")
        })?;
        notebook
            .session
            .end()
            .context(|| "cannot end the sandbox")?;
        let mut host_paths: Vec<PathBuf> = planned.mounts().iter().map(PathBuf::from).collect();
        if let Some(typed) = &config.sandbox.image {
            host_paths.extend(image::local_path(typed)?);
        }
        Ok(Self {
            engine: engine.clone(),
            python,
            image: planned.earlier_image().cloned().zip(image),
            freezes_in_use: FreezesInUse::default(),
            shared_tasks,
            charge: planned.hosted_charge(),
            host_paths,
        })
    }

    /// Starts the conversation `new`, which has been given this name. A start that fails leaves only
    /// a discarded run.
    pub fn start(
        &self,
        new: NewRun,
        name: &Name,
        config: Config,
        freeze: &HostedFreeze,
        stop: &CancellationToken,
    ) -> Result<Conversation> {
        let runs = Runs::of(&self.engine);
        let id = new.id().clone();
        let started = self.start_new(new, name, config, freeze, stop);
        if started.is_err() {
            // A name that stays is removed by the server's next look at the stored conversations.
            let _ = runs.forget_unstarted(&id);
        }
        started
    }

    fn start_new(
        &self,
        new: NewRun,
        name: &Name,
        config: Config,
        freeze: &HostedFreeze,
        stop: &CancellationToken,
    ) -> Result<Conversation> {
        let taken = Runs::of(&self.engine).take_hosted_name(name)?;
        let planned = Planned::named(&self.engine, new, taken, config, None, stop)
            .map_err(|outcome| outcome.into_error())?;
        let prepare = |planned: &mut Planned| {
            planned.note_image(self.image.as_ref().map(|(noted, _)| noted.clone()))?;
            planned.use_freeze(freeze)
        };
        self.start_after(planned, prepare, stop)
    }

    /// Gives a conversation a new sandbox, with its freeze, its outbox and its files. After a failure,
    /// the conversation is stored as it was.
    pub fn resume(
        &self,
        suspended: Suspended,
        config: Config,
        stop: &CancellationToken,
    ) -> Result<Conversation> {
        let unused = new_run(&config)?;
        let taken = suspended.into_name();
        let planned = Planned::named(&self.engine, unused, taken, config, None, stop)
            .map_err(|outcome| outcome.into_error())?;
        let prepare = |planned: &mut Planned| planned.use_kept_freeze(&self.freezes_in_use, stop);
        self.start_after(planned, prepare, stop)
    }

    fn start_after(
        &self,
        mut planned: Planned,
        prepare: impl FnOnce(&mut Planned) -> Result<()>,
        stop: &CancellationToken,
    ) -> Result<Conversation> {
        if let Err(error) = prepare(&mut planned) {
            return Err(planned.abandon(error.into(), stop).into_error());
        }
        // A notice can quote a name that the code chose, so none goes to the server's log.
        let silent: Arc<dyn Observer> = Arc::new(());
        let python = self.python.clone();
        let mut conversation = start_planned(&self.engine, planned, python, true, &silent, stop)
            .map_err(|outcome| outcome.into_error())?;
        conversation.tasks.shared = Some(self.shared_tasks.clone());
        Ok(conversation)
    }
}

/// A conversation with the Python and the isolation of an interpreter.
pub fn new_run(config: &Config) -> Result<NewRun> {
    let python = config.conversations.python.display().to_string();
    NewRun::conversation(python, None, config.sandbox.backend)
}

impl Conversation {
    /// Tells any thread, without waiting for a command, whether the sandbox has died.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Stores the work folder, so that a crash of the server does not lose it.
    pub fn checkpoint_files(&self) -> Result<()> {
        self.live.checkpoint_files()
    }

    /// The same, if the last command or upload has changed a folder that is quick to store.
    pub fn checkpoint_small_change(&self) -> Result<()> {
        if !self.live.watched.files().work.has_small_change() {
            return Ok(());
        }
        self.checkpoint_files()
    }

    /// Seals and holds the run, and leaves the conversation open for the next server.
    pub fn suspend(self) -> Result<()> {
        let ending = if self.has_unfinished_command || self.stopper.has_ended() {
            Ending::Revoked(Revocation::ServerStopped)
        } else {
            Ending::Exited(0)
        };
        self.hold(ending)
    }

    /// Seals and holds the run. The conversation never runs code again, even if this fails.
    pub fn seal(mut self, end: HostedEnd) -> Result<()> {
        let closed = self.live.open.end_for_good(end);
        self.has_unfinished_command |= end == HostedEnd::Abandoned;
        let hosting = self.live.open.hosting();
        let ending = match hosting.and_then(|hosting| hosting.error_of(end)) {
            Some(error) if end == HostedEnd::SandboxDied => Ending::Failed(error),
            Some(error) => Ending::TimedOut(error),
            None if self.has_unfinished_command => Ending::Interrupted,
            None => Ending::Exited(0),
        };
        self.hold(ending)?;
        closed
    }

    fn hold(mut self, ending: Ending) -> Result<()> {
        // A Python that has survived the interrupt of its last cell can still flush its files.
        let mut activity = self.wind_down(!self.stopper.has_ended());
        activity.was_cut |= self.has_unfinished_command;
        match self.kill() {
            Ok(dead) => self.live.seal(&dead, ending, activity).leave_held(),
            Err(error) => Err(self.live.seal_after_failure(error, activity).into_error()),
        }
    }

    /// Kills the sandbox, and deletes what it has made without collecting or checking any of it.
    pub fn discard(mut self) -> Result<()> {
        let closed = self.live.open.end_for_good(HostedEnd::Asked);
        let killed = self.kill();
        self.live.discard()?;
        killed?;
        closed
    }
}
