//! A run that may be released without an operator.

use std::sync::Arc;

use s3diode_types::{Error, LabelledDigest, Result, RunId};
use s3diode_upstream::CancellationToken;

use super::approved::{Attempt, approve};
use super::review::Review;
use crate::engine::Engine;
use crate::observer::Observer;
use crate::outcome::{Ending, Outcome, ReleaseStatus};
use crate::receipt::{Receipt, State};
use crate::runs::Runs;
use crate::storage::Run;

/// A sealed run that nothing holds. Only [`crate::Sealed::decide`] makes one. If it is dropped, the
/// run stays held.
#[derive(Debug)]
pub struct Due {
    run: Run,
    ending: Ending,
}

/// A run that is due, and that another process is to release.
#[derive(Debug)]
pub struct Handover {
    engine: Engine,
    pub run: RunId,
    /// The other process has to insist on this digest, so that it releases just what was due.
    pub digest: LabelledDigest,
    ending: Ending,
}

impl Due {
    pub(crate) fn new(run: Run, ending: Ending) -> Self {
        Self { run, ending }
    }

    pub fn receipt(&self) -> &Receipt {
        &self.run.receipt
    }

    /// Releases the whole run, with none of the choices that an operator has.
    pub fn release(self, observer: &Arc<dyn Observer>, stop: &CancellationToken) -> Outcome {
        let attempt: Attempt = match approve(self.run, Review::default()) {
            Ok(approved) => approved.upload(observer, stop),
            Err(refused) => Err(refused),
        };
        match attempt {
            Ok(released) => Outcome {
                receipt: released.receipt,
                ending: self.ending,
                release: ReleaseStatus::Done,
            },
            Err(failed) => Outcome {
                receipt: failed.receipt.with_error(failed.error),
                ending: self.ending,
                release: ReleaseStatus::Failed,
            },
        }
    }

    /// Lets go of the run, for a caller that may be killed before a release could finish.
    pub fn hand_over(self) -> Handover {
        Handover {
            engine: self.run.engine.clone(),
            run: self.run.id().clone(),
            digest: self.run.receipt.digest(),
            ending: self.ending,
        }
    }
}

impl Handover {
    /// Reads what has become of the run. `failure` is what the caller knows of why the other process failed.
    pub fn outcome(self, failure: Option<Error>) -> Result<Outcome> {
        let mut receipt = Runs::of(&self.engine).receipt(&self.run)?;
        if receipt.record.error().is_none()
            && let Some(error) = failure
        {
            receipt = receipt.with_error(error);
        }
        let release = match receipt.record.state() {
            State::Released => ReleaseStatus::Done,
            _ => ReleaseStatus::Failed,
        };
        Ok(Outcome {
            receipt,
            ending: self.ending,
            release,
        })
    }
}
