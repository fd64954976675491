//! The approval of a release by the rules, and the upload that only an approval can start.

use std::sync::Arc;

use s3diode_config::Destination;

use s3diode_types::{Error, ErrorKind, Result};
use s3diode_upstream::{CancellationToken, UploadMemory};

use super::changes::Changes;
use super::charge::charge;
use super::review::Review;
use super::stamps::Changing;
use super::stop::Stop;
use super::target::Target;
use super::transfer::Transfer;
use super::{pace, turn};
use crate::budget::show_what_is_left;
use crate::engine::Engine;
use crate::observer::Observer;
use crate::receipt::{Event, Hold, Reason, Receipt};
use crate::storage::marks::Marks;
use crate::storage::{Run, room};

/// A run, or a part of one, that the rules let leave.
#[allow(
    missing_debug_implementations,
    reason = "it lists every change of the run"
)]
pub struct Approved {
    run: Run,
    changes: Changes,
    review: Review,
}

/// How a release ended. It is safe to repeat one that has failed.
pub type Attempt = Result<Released, Box<NotReleased>>;

/// All that was approved has reached its destination. If that was only a part, the rest is still held.
#[derive(Debug)]
pub struct Released {
    pub receipt: Receipt,
}

/// A release that was refused, or that failed on its way.
#[derive(Debug)]
pub struct NotReleased {
    pub receipt: Receipt,
    /// The cause for this attempt. The receipt's own error may be an older one.
    pub error: Error,
}

impl NotReleased {
    pub(crate) fn new(receipt: Receipt, error: Error) -> Box<Self> {
        Box::new(Self { receipt, error })
    }
}

/// Judges the chosen changes by the rules again, since a held run is a folder that could have changed.
pub(super) fn approve(run: Run, review: Review) -> Result<Approved, Box<NotReleased>> {
    let changes = review
        .check(&run.receipt)
        .and_then(|()| Changes::of(&run, &review));
    match changes {
        Ok(changes) => Ok(Approved {
            run,
            changes,
            review,
        }),
        Err(error) => Err(NotReleased::new(run.receipt, error)),
    }
}

impl Approved {
    /// Changes the destinations. The run stays held until all of it has left.
    pub fn upload(self, observer: &Arc<dyn Observer>, stop: &CancellationToken) -> Attempt {
        let mut run = self.run;
        let held_for = run.record().reason();
        let mut sent = send(&mut run, self.changes, &self.review, observer, stop);
        if let Err(ended) = &mut sent
            && stop.is_cancelled()
        {
            ended.reason = Reason::Interrupted;
        }
        match store_result(&mut run, sent, held_for) {
            Ok(()) => Ok(Released {
                receipt: run.receipt,
            }),
            Err(error) => Err(NotReleased::new(run.receipt, error)),
        }
    }
}

fn send(
    run: &mut Run,
    changes: Changes,
    review: &Review,
    observer: &Arc<dyn Observer>,
    stop: &CancellationToken,
) -> Result<(), Stop> {
    if run.record().destinations.is_empty() {
        return Ok(run.advance(Event::ReleaseBegan)?);
    }
    let engine = run.engine.clone();
    let memory = UploadMemory::default();
    let mut targets = Vec::new();
    for destination in &mut run.receipt.record.destinations {
        check_endpoint(&engine, destination, review.new_endpoint)?;
        targets.push(open_target(&engine, destination, review, &memory));
    }
    let take_turns = || turn::take(&engine.home, &targets, &**observer, stop);
    let _turns = match take_turns() {
        // The disk may have no room for the folders at which releases take turns.
        Err(error) if error.kind == ErrorKind::Io => {
            let _ = room::free_for_turn(run.dir());
            take_turns()?
        }
        taken => taken?,
    };
    // The charge follows the wait for the turns, so that its date is that of the first request.
    charge(run, review, &**observer, stop)?;
    store_beginning(run, review)?;

    let transfer = Transfer {
        run: run.id().clone(),
        changes,
        targets,
        is_paced: pace::is_needed(run.record()),
        upstream: &engine.upstream,
        observer,
        stop,
    };
    let mut marks = Marks::create(run.flock.dir(), &mut run.receipt)?;
    let _changing = Changing::begin(&engine.home, &transfer);
    engine.block_on(transfer.carry_out(&mut marks))
}

#[expect(
    clippy::disallowed_methods,
    reason = "this is the one place that opens a writer, and only an approved run gets here"
)]
fn open_target(
    engine: &Engine,
    destination: &Destination,
    review: &Review,
    memory: &UploadMemory,
) -> Target {
    let mut to = destination.clone();
    to.overwrite = (review.overwrite || to.overwrite) && !to.update;
    to.add = review.add || to.add;
    let remote = engine.remote(&to.location, &to.access);
    let writer = remote.open_writer(memory);
    Target { to, remote, writer }
}

/// Refuses a destination that would now be on another server than when the run started.
fn check_endpoint(engine: &Engine, destination: &mut Destination, may_be_new: bool) -> Result<()> {
    let now = engine.endpoint_of(destination);
    if now == destination.endpoint || may_be_new {
        destination.endpoint = now;
        return Ok(());
    }
    let remedy = match &destination.endpoint {
        Some(then) => format!("set AWS_ENDPOINT_URL={then}"),
        None => "unset AWS_ENDPOINT_URL".to_owned(),
    };
    let location = &destination.location;
    let then = destination.endpoint.as_deref().unwrap_or("AWS");
    let now = now.as_deref().unwrap_or("AWS");
    let error = Error::conflict(format!(
        "{location} was on {then}, and would now be on {now}"
    ));
    Err(error.help(format!("{remedy}, or release there with --new-endpoint")))
}

/// Stores that the release has begun, before any request shows that to a destination.
fn store_beginning(run: &mut Run, review: &Review) -> Result<()> {
    run.advance(Event::ReleaseBegan)?;
    run.receipt.record.release_attempted = true;
    let Some(selection) = &review.only else {
        return run.save_record();
    };
    // The parts of a run have to keep to the rules together, so later releases need to know this one.
    for index in selection.indices() {
        run.receipt.set_attempted(*index);
    }
    run.save()
}

/// Stores how the release ended. `held_for` is the reason that the run had before it.
fn store_result(run: &mut Run, sent: Result<(), Stop>, held_for: Option<Reason>) -> Result<()> {
    if let Err(ended) = sent {
        let error = ended.error.clone().with_kind(kind_of(&ended));
        run.advance(Event::Failed(Hold::new(ended.reason, error.clone())))?;
        show_what_is_left(&run.engine.home, &mut run.receipt.record);
        // If this fails too, the marks on disk still say how far the release came.
        let _ = run.save_progress();
        return Err(error);
    }
    if !run.receipt.is_all_released() {
        run.advance(Event::PartReleased(held_for))?;
        show_what_is_left(&run.engine.home, &mut run.receipt.record);
        return run.save_progress();
    }
    run.advance(Event::AllReleased)?;
    run.save_progress()?;
    run.flock.remove_outbox()
}

/// Who is at fault for a release that has ended early.
fn kind_of(ended: &Stop) -> ErrorKind {
    match ended.reason {
        Reason::FalseView | Reason::Conflict => ErrorKind::Conflict,
        Reason::Refused => ErrorKind::Refused,
        Reason::Interrupted => ErrorKind::Interrupted,
        Reason::Budget => ended.error.kind,
        _ => match ended.error.kind {
            kind @ (ErrorKind::Conflict | ErrorKind::Io | ErrorKind::Damaged | ErrorKind::Bug) => {
                kind
            }
            // The rest are failures of the destination. A bucket that does not exist, for example,
            // must not read as if the caller had named a run that does not exist.
            _ => ErrorKind::Upstream,
        },
    }
}
