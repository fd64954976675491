//! An interpreter: the operator's file, under a name that callers can pick.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use s3diode_config::Config;
use s3diode_config::explain::Explanation;
use s3diode_engine::Engine;
use s3diode_types::Result;

#[derive(Debug)]
pub struct Interpreter {
    pub name: String,
    pub(super) config: Config,
    pub(super) python: OsString,
    /// The longest that one command may run.
    pub command_timeout: Duration,
    pub lifetime: Duration,
    pub idle_timeout: Duration,
}

impl Interpreter {
    pub(super) fn load(name: &str, file: &Path) -> Result<Self> {
        let config = Config::load(file)?;
        Ok(Self {
            name: name.to_owned(),
            command_timeout: config.limits.timeout,
            config,
            python: "python3".into(),
            lifetime: Duration::from_secs(8 * 60 * 60),
            idle_timeout: Duration::from_secs(15 * 60),
        })
    }

    /// What a conversation can read and write. It blocks.
    pub fn explain(&self, engine: &Engine) -> Result<Explanation> {
        Explanation::outline(engine.home(), &self.config, None)
    }
}
