//! Releasing: check a sealed outbox locally, then against its destinations, and only then change them.
//!
//! Which requests are sent depends on the places and on the approved names alone. What the code asked about a
//! place only decides whether the release goes on.

mod above;
mod approved;
mod formats;
mod inspect;
mod misled;
mod pace;
mod survey;
mod tables;
mod transfer;
mod turn;

use std::sync::Arc;

use s3diode_types::{Error, LabelledDigest, Result};
use s3diode_upstream::{CancellationToken, Remote};

use self::approved::Approved;
pub use self::tables::misplaced_table;
use self::transfer::Transfer;
use crate::marks::Marks;
use crate::observer::Observer;
use crate::plan::Destination;
use crate::receipt::{Progress, Reason, State};
use crate::{Engine, Run};

/// What a reviewer can choose about a release. No choice gets past the rules.
#[derive(Clone, Debug, Default)]
pub struct Release {
    pub overwrite: bool,
    pub add: bool,
    /// The indices in the receipt of the part to release, from [`crate::Receipt::matching`].
    pub only: Option<Vec<usize>>,
    /// The digest of the outbox that was reviewed.
    pub expect: Option<LabelledDigest>,
    /// The destinations may now be on another server than they were when the run started.
    pub new_endpoint: bool,
}

/// A destination with the reviewer's choices, and the way to it.
struct Target {
    to: Destination,
    remote: Remote,
}

/// Why a release ended early.
#[derive(Debug)]
struct Stop {
    reason: Reason,
    error: Error,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self {
            reason: Reason::ReleaseFailed,
            error,
        }
    }
}

impl Stop {
    /// `what` has changed in an updated place.
    fn conflict(what: &str, how: &str) -> Self {
        let error = Error::new(format!("another writer has {how} {what} since the freeze"))
            .help("run the command again on the data as it is now, and discard this run");
        Self {
            reason: Reason::Conflict,
            error,
        }
    }
}

impl Engine {
    /// Releases a held run, or a part. It stays held until all of it has left, and it is safe to repeat.
    pub async fn release(
        &self,
        run: &mut Run,
        release: &Release,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        run.receipt.expect(release.expect)?;
        let id = &run.receipt.record.run;
        let reason = run.receipt.record.reason;
        match run.receipt.record.state {
            State::Released => return run.lock.remove_outbox(),
            State::Held => {}
            State::Discarded if run.receipt.record.was_empty() => {
                observer.notice(&format!("run {id} has nothing to release"));
                return Ok(());
            }
            other => {
                let cause = format!(
                    "run {id} is {}, and only a held run can be released",
                    other.as_str()
                );
                return Err(Error::new(cause).help("run the command again"));
            }
        }
        let approved = Approved::new(run, release.only.as_deref())?;
        let sent = self.send(run, approved, release, observer, stop).await;
        let receipt = &mut run.receipt;
        let is_all_out =
            (0..receipt.changes()).all(|index| receipt.progress(index) == Progress::Released);
        let is_complete = sent.is_ok() && is_all_out;
        match &sent {
            Ok(()) if is_complete => receipt.record.enter(State::Released, None, None),
            Ok(()) => receipt.record.enter(State::Held, reason, None),
            Err(Stop { reason, error }) => {
                let reason = if stop.is_cancelled() {
                    Reason::Interrupted
                } else {
                    *reason
                };
                receipt
                    .record
                    .enter(State::Held, Some(reason), Some(error.clone()));
            }
        }
        let saved = run.save();
        sent.map_err(|stop| stop.error).and(saved)?;
        if is_complete {
            run.lock.remove_outbox()
        } else {
            Ok(())
        }
    }

    async fn send(
        &self,
        run: &mut Run,
        approved: Approved,
        release: &Release,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(), Stop> {
        let record = &mut run.receipt.record;
        if record.destinations.is_empty() {
            return Ok(());
        }
        let mut targets = Vec::new();
        for to in &mut record.destinations {
            self.check_endpoint(to, release.new_endpoint).await?;
            let remote = self.upstream.open(&to.location, &to.access).await;
            let overwrite = (release.overwrite || to.overwrite) && !to.update;
            let add = release.add || to.add;
            targets.push(Target {
                to: Destination {
                    overwrite,
                    add,
                    ..to.clone()
                },
                remote,
            });
        }
        let _turns = turn::take(&self.home, &targets, &**observer, stop).await?;
        record.enter(State::Releasing, None, None);
        record.release_attempted = true;
        let transfer = Transfer {
            run: record.run.clone(),
            approved,
            targets,
            is_paced: pace::is_needed(record),
            upstream: &self.upstream,
            observer,
            stop,
        };
        // A whole run keeps to the rules, so only the parts of one have to be added up.
        if let Some(only) = &release.only {
            for index in only {
                run.receipt.set_attempted(*index);
            }
            run.save()?;
        } else {
            run.save_record()?;
        }
        let mut marks = Marks::create(run.lock.dir(), &mut run.receipt)?;
        if transfer.is_paced {
            pace::wait_for_a_whole_second(stop).await?;
        }
        let outcome = transfer.carry_out(&mut marks).await;
        // This closes the connections, which S3 sees. Freeing the rest takes as long as the code has chosen.
        drop(transfer.targets);
        if transfer.is_paced {
            pace::wait_for_connections_to_close().await;
        }
        outcome
    }

    async fn check_endpoint(&self, to: &mut Destination, may_be_new: bool) -> Result<()> {
        let now = self.endpoint_for(to).await;
        if now == to.endpoint || may_be_new {
            to.endpoint = now;
            return Ok(());
        }
        let remedy = match &to.endpoint {
            Some(then) => format!("set AWS_ENDPOINT_URL={then}"),
            None => "unset AWS_ENDPOINT_URL".to_owned(),
        };
        let then = to.endpoint.as_deref().unwrap_or("AWS");
        let now = now.as_deref().unwrap_or("AWS");
        Err(Error::new(format!(
            "{} was on {then}, and would now be on {now}",
            to.location
        ))
        .help(format!("{remedy}, or release there with --new-endpoint")))
    }

    pub(crate) async fn endpoint_for(&self, to: &Destination) -> Option<String> {
        if to.is_folder() {
            None
        } else {
            self.upstream.endpoint(&to.access).await
        }
    }
}
