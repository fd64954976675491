//! A stored run that an operator has taken, in order to release it.

use std::sync::Arc;

use s3diode_types::{Error, Result};
use s3diode_upstream::CancellationToken;

use super::approved::{Approved, Attempt, NotReleased, Released, approve};
use super::review::Review;
use crate::observer::Observer;
use crate::receipt::{Receipt, State};
use crate::storage::Run;

/// A stored run that no other process can change while this lives.
#[derive(Debug)]
pub enum Taken {
    Held(Held),
    Ended(Ended),
}

/// A sealed run that waits for an operator.
#[derive(Debug)]
pub struct Held(Run);

/// A run that has been released or discarded.
#[derive(Debug)]
pub struct Ended(Run);

impl Taken {
    /// `run` has been recovered, so it is neither running nor releasing.
    pub(crate) fn of(run: Run) -> Self {
        match run.record().state() {
            State::Held => Self::Held(Held(run)),
            _ => Self::Ended(Ended(run)),
        }
    }

    pub fn receipt(&self) -> &Receipt {
        match self {
            Self::Held(Held(run)) | Self::Ended(Ended(run)) => &run.receipt,
        }
    }

    /// Releases the run on an operator's word. Repeating a finished release succeeds, and sends nothing.
    pub fn release(
        self,
        review: Review,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Attempt {
        match self {
            Self::Held(held) => held.approve(review)?.upload(observer, stop),
            Self::Ended(ended) => match ended.confirm_release(&review, &**observer) {
                Ok(()) => Ok(Released {
                    receipt: ended.0.receipt,
                }),
                Err(error) => Err(NotReleased::new(ended.0.receipt, error)),
            },
        }
    }
}

impl Held {
    /// Approves what the operator has chosen, if the rules allow it.
    pub fn approve(self, review: Review) -> Result<Approved, Box<NotReleased>> {
        approve(self.0, review)
    }
}

impl Ended {
    /// Fails unless the run has nothing that a release would still have to send.
    fn confirm_release(&self, review: &Review, observer: &dyn Observer) -> Result<()> {
        let run = &self.0;
        run.receipt.expect(review.expect)?;
        let id = run.id();
        let state = run.record().state();
        if state == State::Released {
            // The release may have died just before this last step.
            return run.flock.remove_outbox();
        }
        if run.record().was_empty() {
            if let Some(error) = run.record().left_out_error() {
                return Err(error.help("run the command again"));
            }
            observer.notice(&format!("run {id} has nothing to release"));
            return Ok(());
        }
        let error = Error::conflict(format!(
            "run {id} is {}, and only a held run can be released",
            state.as_str()
        ));
        Err(error.help("run the command again"))
    }
}
