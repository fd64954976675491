//! An interpreter: the operator's file, under a name that callers can pick.

use std::time::Duration;

use s3diode_config::Config;
use s3diode_config::explain::Explanation;
use s3diode_engine::{Engine, Hosting};
use s3diode_runner::conversation::SharedTasks;
use s3diode_runner::conversation::hosted::Template;
use s3diode_types::Result;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::freezes::SharedFreeze;
use super::report::Report;

/// Setting a sandbox up keeps a core busy, so an interpreter sets up only this many for each core at once.
const STARTS_PER_CORE: usize = 2;

#[derive(Debug)]
pub struct Interpreter {
    pub name: String,
    /// Its timeout is the lifetime, since a run's timeout is for the whole run.
    pub(super) config: Config,
    /// The longest that one command may run.
    pub command_timeout: Duration,
    pub lifetime: Duration,
    pub idle_timeout: Duration,
    pub(super) template: Template,
    pub(super) freeze: SharedFreeze,
    pub(super) starts: Semaphore,
    pub(super) report: Report,
}

impl Interpreter {
    /// Fails unless a sandbox with this configuration works. It blocks.
    pub(super) fn try_out(
        engine: &Engine,
        mut config: Config,
        report: Report,
        tasks: SharedTasks,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let command_timeout = config.limits.timeout;
        config.limits.timeout = config.conversations.lifetime;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            name: report.interpreter.clone(),
            command_timeout,
            lifetime: config.conversations.lifetime,
            idle_timeout: config.conversations.idle_timeout,
            template: Template::try_out(engine, &config, tasks, stop)?,
            config,
            freeze: SharedFreeze::default(),
            starts: Semaphore::new(cores * STARTS_PER_CORE),
            report,
        })
    }

    /// The configuration of one conversation, which keeps the lifetime that it was started with.
    pub(super) fn config_for(&self, hosting: &Hosting) -> Config {
        let mut config = self.config.clone();
        config.limits.timeout = Duration::from_secs(hosting.lifetime_seconds);
        config
    }

    /// What a conversation can read and write. It blocks.
    pub fn explain(&self, engine: &Engine) -> Result<Explanation> {
        Explanation::outline(engine.home(), &self.config, None)
    }
}
