//! The seal: close the outbox, judge it by the rules, and decide whether the run is due for release.
//!
//! Nothing here sends a request.

mod check;
pub(crate) mod decision;
mod describe;
mod examine;
mod files;
mod likeness;
mod metadata;
mod preview;
mod typed;
mod warnings;

use std::time::Instant;

use s3diode_types::{Error, Result};

pub(crate) use self::check::Checker;
use self::decision::{Grounds, Verdict};
pub(crate) use self::examine::{hold_after_crash, hold_as_before};
pub use self::files::{FileReport, MovedObject, MovedObjects};
pub use self::likeness::Likeness;
pub(crate) use self::preview::Previewed;
pub use self::typed::become_checking_process_if_asked;
use crate::execute::{Open, Stopped};
use crate::outcome::{Ending, Outcome, ReleaseStatus};
use crate::plan::Terms;
use crate::receipt::{Event, Hold, Reason};
use crate::release::Due;
use crate::storage::Run;

/// A run whose outbox is closed and stored. It has yet to be told whether it may leave.
#[derive(Debug)]
pub struct Sealed {
    run: Run,
    terms: Terms,
    ending: Ending,
    stopped_at: Instant,
    /// Set if the seal, or work that goes with it, has failed.
    failure: Option<Error>,
}

/// What becomes of a sealed run.
#[derive(Debug)]
#[must_use]
pub enum Decision {
    /// The run may be released without an operator.
    Due(Box<Due>),
    /// Only an operator can release the run. If it never started, or has nothing in it to review, it
    /// has been discarded instead. The outcome's receipt says which.
    Held(Box<Outcome>),
}

impl Open {
    /// Seals the outbox. `files` is what the sandbox's folders held at the end.
    pub fn seal(self, stopped: Stopped, files: FileReport) -> Sealed {
        self.seal_as(stopped.ending, stopped.at, files)
    }

    /// Seals a run whose sandbox has failed, and is not known to be dead. Such a run is never due.
    pub fn seal_after_failure(self, error: Error, files: FileReport) -> Box<Outcome> {
        let sealed = self.seal_as(Ending::Failed(error), Instant::now(), files);
        sealed.into_outcome(ReleaseStatus::NotDue)
    }

    fn seal_as(mut self, mut ending: Ending, stopped_at: Instant, files: FileReport) -> Sealed {
        self.gateway.close_stage();
        self.note_what_the_gateway_saw();
        let Self {
            mut run,
            terms,
            gateway,
            snapshot,
            ..
        } = self;
        // Nothing reads the inputs' bytes any more, so the cache may evict them.
        drop(snapshot);

        let exit_code = ending.exit_code();
        if let Some(error) = run.record().damaged_input_error() {
            ending = Ending::Failed(error);
        }
        // Nobody has seen how the code of a served run ended, so it never has an exit code.
        if exit_code.is_some() {
            run.receipt.record.exit_code = ending.exit_code();
        }

        let stored = store(&mut run, &gateway, &terms, &ending, files);
        // The run keeps its flock until its release has ended, and other runs freeze meanwhile.
        run.dir().footprint().measure();
        let mut sealed = Sealed {
            run,
            terms,
            ending,
            stopped_at,
            failure: None,
        };
        if let Err(error) = stored {
            // The outbox's log is still on disk, and the next command that reads the run seals from it.
            sealed.note_failure(error);
        }
        sealed
    }
}

/// Closes the outbox, examines it, and stores the run as held.
fn store(
    run: &mut Run,
    gateway: &s3diode_gateway::Gateway,
    terms: &Terms,
    ending: &Ending,
    files: FileReport,
) -> Result<()> {
    run.receipt.work_files = files.work_files;
    run.receipt.record.unnamed_work_files = files.has_unnamed_work_files;
    if files.left_out > 0 {
        run.save_left_out(files.left_out as u64)?;
    }
    let outbox = gateway.outbox().seal()?;
    // The seal has put an index in the log's place, and the checks that follow can take minutes.
    run.dir().footprint().measure();
    examine::examine(run, &outbox, Some(gateway.manifest()))?;
    let left_out = run.record().left_out_error();
    let moved = files.moved.loss(&outbox);
    let refused_write = run.receipt.refused_write_error();
    let grounds = Grounds {
        ending: ending.hold().or(decision::earlier_ending(&run.receipt)),
        loss: left_out.or(moved).or(refused_write),
        objection: decision::objection(&run.receipt)?,
        asked: decision::asked_hold(terms, &run.receipt),
    };
    examine::store_sealed(run, grounds.hold())
}

impl Sealed {
    /// Holds the run because work that goes with the seal has failed, such as passing on what the
    /// code has printed.
    pub fn fail(&mut self, error: Error) {
        if self.failure.is_some() {
            return;
        }
        self.note_failure(error);
        // If this cannot be stored, the run is still held on disk, only for another reason.
        let _ = self.run.save_record();
    }

    fn note_failure(&mut self, error: Error) {
        self.hold(Hold::new(Reason::Crashed, error.clone()));
        self.ending = Ending::Failed(error.clone());
        self.failure = Some(error);
    }

    fn hold(&mut self, hold: Hold) {
        // A run that is being sealed is running or held, and this event is allowed in both states.
        let _ = self.run.advance(Event::Failed(hold));
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Decides whether the run is due. Call it after all work whose length the code could choose.
    pub fn decide(mut self) -> Decision {
        let reason = self.run.record().reason();
        let taken = self.stopped_at.elapsed();
        let allowed = self.terms.config.limits.check_time();
        let release = match decision::verdict(reason, taken, allowed) {
            Verdict::Due => return Decision::Due(Box::new(Due::new(self.run, self.ending))),
            Verdict::Held => ReleaseStatus::NotDue,
            Verdict::Refused => ReleaseStatus::Failed,
            Verdict::TooSlow => {
                self.hold(decision::too_slow());
                // If this cannot be stored, the run is still held on disk, only without a reason.
                let _ = self.run.save_record();
                ReleaseStatus::Failed
            }
        };
        Decision::Held(self.into_outcome(release))
    }

    fn into_outcome(mut self, release: ReleaseStatus) -> Box<Outcome> {
        // A run that cannot be discarded now is only held for longer.
        if self.run.record().reason() == Some(Reason::NotStarted) {
            self.run.receipt.record.exit_code = None;
            let _ = self.run.discard();
        } else {
            let _ = self.run.discard_if_empty();
        }
        Box::new(Outcome {
            receipt: self.run.receipt,
            ending: self.ending,
            release,
        })
    }
}
