//! The release of a served run. The caller of the control API is its operator.

use std::sync::Arc;

use s3diode_types::{Error, LabelledDigest, Result};
use s3diode_upstream::CancellationToken;
use serde::Deserialize;

use super::host::Host;
use crate::observer::Observer;
use crate::receipt::{Receipt, State};
use crate::release::{Attempt, ExactPart, NotReleased, Review, Selection, Taken};
use crate::runs::in_another_process;
use crate::seal::decision::awaited_review;

/// The body of a request to release. The fields mean what they do in a [`Review`].
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseRequest {
    #[serde(default)]
    pub overwrite: bool,
    #[serde(default)]
    pub add: bool,
    pub only: Option<Vec<String>>,
    /// The console's form of `only`: indices of the receipt that has the digest `expect`.
    #[serde(skip)]
    pub exactly: Option<ExactPart>,
    pub expect: Option<LabelledDigest>,
}

/// Whether a request may go on to release a run.
#[derive(Debug)]
pub enum Clearance {
    Cleared(Box<Cleared>),
    AlreadyReleased(Box<Receipt>),
    /// The run needs a review, and the request names no digest.
    AwaitsReview(Box<NotReleased>),
}

/// A served run that a request has taken, in order to release it.
#[derive(Debug)]
pub struct Cleared {
    taken: Taken,
    review: Review,
}

impl Host {
    /// Checks a request to release the sealed run that has this receipt. It sends nothing.
    pub fn clear_release(&self, receipt: Receipt, request: &ReleaseRequest) -> Result<Clearance> {
        receipt.expect(request.expect)?;
        let id = &receipt.record.run;
        match receipt.record.state() {
            State::Released => return Ok(Clearance::AlreadyReleased(Box::new(receipt))),
            State::Discarded => {
                let error = Error::conflict(format!("run {id} is discarded"));
                return Err(error.help("create another run"));
            }
            // The receipt has no outputs yet, so it cannot show whether the run needs a review.
            State::Running => return Err(in_another_process(id, State::Running.as_str())),
            State::Held | State::Releasing => {}
        }
        // The run may have been created by a server that allowed other places. A hosted conversation
        // has the places of the operator's own file.
        if receipt.record.is_served() {
            for destination in &receipt.record.destinations {
                self.outputs.check(&destination.location, id)?;
            }
        }
        if request.expect.is_none()
            && let Some(error) = awaited_review(&receipt)?
        {
            return Ok(Clearance::AwaitsReview(NotReleased::new(receipt, error)));
        }

        let only = match (&request.only, &request.exactly) {
            (_, Some(part)) => Some(Selection::exactly(&receipt, part)?),
            (Some(globs), None) => Some(Selection::matching(&receipt, globs)?),
            (None, None) => None,
        };
        let review = Review {
            overwrite: request.overwrite,
            add: request.add,
            only,
            expect: request.expect,
            new_endpoint: false,
            over_budget: false,
        };
        #[expect(
            clippy::disallowed_methods,
            reason = "a caller of the control API has asked for this release"
        )]
        let taken = self.runs().take(id)?;
        Ok(Clearance::Cleared(Box::new(Cleared { taken, review })))
    }
}

impl Cleared {
    /// Releases the run. Not even the server's stop interrupts that.
    pub fn release(self) -> Attempt {
        let silent: Arc<dyn Observer> = Arc::new(());
        let never = CancellationToken::new();
        self.taken.release(self.review, &silent, &never)
    }
}
