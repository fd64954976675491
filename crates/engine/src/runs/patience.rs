//! How long a command waits for a reader that has a run.
//!
//! Most readers let go at once. A reader that recovers a crashed run can take minutes, and one that
//! is suspended never ends, so every wait has a limit.

use std::time::{Duration, Instant};

use s3diode_store::{Claim, RunFlock};
use s3diode_types::{Error, Result, RunId};
use s3diode_upstream::CancellationToken;

use crate::observer::Observer;
use crate::wait;

const TO_READ: Duration = Duration::from_secs(1);
const TO_CHANGE: Duration = Duration::from_secs(30);

/// The time that is left for waiting. A listing has one for all its runs together.
#[derive(Debug)]
pub struct Patience {
    left: Duration,
}

impl Patience {
    /// For a caller that only reads.
    pub fn to_read() -> Self {
        Self { left: TO_READ }
    }

    /// For a caller that seals, releases or discards, which a short read must not make fail.
    pub fn to_change() -> Self {
        Self { left: TO_CHANGE }
    }

    /// Repeats `attempt` while a reader has the run, until the time is used up.
    pub(super) fn claim(
        &mut self,
        id: &RunId,
        observer: &dyn Observer,
        attempt: impl Fn() -> Result<Claim<RunFlock>>,
    ) -> Result<Claim<RunFlock>> {
        // The commands that wait here have no signal handler yet, so a signal simply ends them.
        let never = CancellationToken::new();
        let began = Instant::now();
        let mut has_told = false;
        loop {
            let claim = attempt()?;
            let waited = began.elapsed();
            if !matches!(claim, Claim::BeingRead) {
                self.left = self.left.saturating_sub(waited);
                return Ok(claim);
            }
            if waited >= self.left {
                self.left = Duration::ZERO;
                return Ok(claim);
            }
            if waited > wait::NOTICE_AFTER && !has_told {
                observer.notice(&format!(
                    "waiting for the other process that is recovering run {id}"
                ));
                has_told = true;
            }
            wait::before_next_try(&never)?;
        }
    }
}

/// The error of a caller that has run out of patience.
pub(super) fn being_recovered(id: &RunId) -> Error {
    Error::conflict(format!(
        "run {id} is in use by another command or request, which is recovering it"
    ))
    .help("try again when that has ended, and resume or stop it if it is suspended")
}
