//! Changing the destinations, phase by phase and each object on a condition.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result, RunId};
use s3diode_upstream::{
    CancellationToken, Contents, Existing, Expected, Frozen, Upload, Upstream, Written, interrupted,
};

use super::changes::{Changes, Item};
use super::inspect::{Pass, occupied};
use super::pace;
use super::stop::Stop;
use super::target::Target;
use crate::observer::{During, Metered, Observer, Stage};
use crate::receipt::{Output, Progress, Reason};
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

pub const REQUESTS_AT_ONCE: usize = 128;
/// Up to this many objects of a phase appear one after another, in the order of their names.
pub const ONE_BY_ONE_UP_TO: usize = 16;
/// Of those, so many may be sending their parts.
const EARLY_AT_ONCE: usize = 3;

pub struct Transfer<'a> {
    pub run: RunId,
    pub changes: Changes,
    pub targets: Vec<Target>,
    /// The times of the requests must not depend on the code.
    pub is_paced: bool,
    pub upstream: &'a Upstream,
    pub observer: &'a Arc<dyn Observer>,
    pub stop: &'a CancellationToken,
}

/// How an item came to be at its destination.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    Sent,
    /// Its contents were there, perhaps from another writer.
    Found,
}

/// An item that is not known to have arrived.
struct Failed {
    /// [`Progress::Waiting`] if it is known not to have.
    progress: Progress,
    stop: Stop,
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self {
            progress: Progress::Maybe,
            stop: error.into(),
        }
    }
}

/// Notes that these items may leave, and only then lets them.
fn give_turns(turns: &[(usize, CancellationToken)], marks: &mut Marks<'_>) -> Result<()> {
    if turns.is_empty() {
        return Ok(());
    }
    for (index, _) in turns {
        marks.set(*index, Progress::Maybe)?;
    }
    marks.sync()?;
    for (_, turn) in turns {
        turn.cancel();
    }
    Ok(())
}

impl Transfer<'_> {
    /// Sends the chosen changes. In a paced release, the first request waits for a whole second.
    pub async fn carry_out(mut self, marks: &mut Marks<'_>) -> Result<(), Stop> {
        if self.is_paced {
            pace::wait_for_a_whole_second(self.stop).await?;
        }
        let outcome = self.apply_or_withdraw(marks).await;
        // This closes the connections, which S3 sees. It comes before the rest is freed, since the
        // code has chosen how long that takes.
        self.targets.clear();
        if self.is_paced {
            pace::wait_for_connections_to_close().await;
        }
        outcome
    }

    async fn apply_or_withdraw(&self, marks: &mut Marks<'_>) -> Result<(), Stop> {
        let mut sent = Vec::new();
        let applied = self.apply(marks, &mut sent).await;
        if applied
            .as_ref()
            .is_err_and(|stop| stop.reason == Reason::Conflict)
            && let Err(error) = self.withdraw(&sent, marks).await
        {
            self.observer.notice(&format!(
                "some objects that this run added are still there: {error}"
            ));
        }
        applied
    }

    /// `sent` gets the items that are known to have arrived by this release.
    async fn apply<'s>(
        &'s self,
        marks: &mut Marks<'_>,
        sent: &mut Vec<&'s Item>,
    ) -> Result<(), Stop> {
        let due = self.inspect(marks, Pass::First).await?;
        if due.is_empty() && self.changes.chosen().next().is_some() {
            self.observer
                .notice("the destination has all of these results already, so nothing is sent");
        }
        self.check_above(&due).await?;
        let (data, rest) = due.split_at(due.partition_point(|item| item.phase == Phase::Data));
        self.send_all(data, marks, sent).await?;
        // The data may have taken long, and what follows cannot be taken back.
        if !data.is_empty()
            && rest
                .iter()
                .any(|item| self.targets[item.destination].to.update)
        {
            self.inspect(marks, Pass::Second).await?;
        }
        self.send_all(rest, marks, sent).await
    }

    async fn send_all<'s>(
        &self,
        items: &[&'s Item],
        marks: &mut Marks<'_>,
        sent: &mut Vec<&'s Item>,
    ) -> Result<(), Stop> {
        if items.is_empty() {
            return Ok(());
        }
        let bytes = items
            .iter()
            .flat_map(|item| &item.output)
            .map(|output| output.bytes)
            .sum();
        let _during = During::new(
            &**self.observer,
            Stage::Releasing,
            items.len() as u64,
            bytes,
        );
        for phase in items.chunk_by(|one, other| one.phase == other.phase) {
            self.send_phase(phase, marks, sent).await?;
        }
        Ok(())
    }

    /// After a failure nothing more starts, and what is under way is cut. That may still arrive, which a repeat finds.
    async fn send_phase<'s>(
        &self,
        items: &[&'s Item],
        marks: &mut Marks<'_>,
        sent: &mut Vec<&'s Item>,
    ) -> Result<(), Stop> {
        if items.iter().all(|item| item.phase == Phase::Unchanged) {
            return Ok(items
                .iter()
                .try_for_each(|item| marks.set(item.index, Progress::Released))?);
        }
        let needs_order = |item: &&Item| {
            matches!(
                item.phase,
                Phase::Commits | Phase::RestOfLog | Phase::Success
            )
        };
        let is_in_order = items.len() <= ONE_BY_ONE_UP_TO || items.iter().any(needs_order);
        let at_once = if is_in_order {
            EARLY_AT_ONCE
        } else {
            REQUESTS_AT_ONCE
        };
        let cut = &self.stop.child_token();
        let mut unstarted = items.iter().copied();
        let mut turns = VecDeque::new();
        let mut sending = FuturesUnordered::new();
        let mut outcome = Ok(());
        loop {
            // Many at a time, since each start waits for the disk once.
            if outcome.is_ok() && (is_in_order || sending.len() <= at_once * 3 / 4) {
                for item in unstarted.by_ref().take(at_once - sending.len()) {
                    let turn = CancellationToken::new();
                    turns.push_back((item.index, turn.clone()));
                    sending.push(async move { (item, self.send(item, turn, cut).await) });
                }
                let next = if is_in_order {
                    turns.len().min(1)
                } else {
                    turns.len()
                };
                outcome =
                    give_turns(&Vec::from_iter(turns.drain(..next)), marks).map_err(Stop::from);
                if outcome.is_err() {
                    cut.cancel();
                }
            }
            let Some((item, arrival)) = sending.next().await else {
                return outcome;
            };
            if matches!(arrival, Ok(Arrival::Sent)) {
                sent.push(item);
            }
            let progress = arrival
                .as_ref()
                .map_or_else(|failed| failed.progress, |_| Progress::Released);
            let marked = marks.set(item.index, progress).map_err(Stop::from);
            outcome = outcome
                .and(arrival.map_err(|failed| failed.stop))
                .and(marked);
            match &outcome {
                Ok(()) => self.observer.advance(1, 0),
                // What is under way has to get its answer, or it could not be withdrawn.
                Err(Stop {
                    reason: Reason::Conflict,
                    ..
                }) if !is_in_order => {}
                Err(_) => cut.cancel(),
            }
        }
    }

    /// The item takes effect only once `turn` is cancelled.
    async fn send(
        &self,
        item: &Item,
        turn: CancellationToken,
        cut: &CancellationToken,
    ) -> Result<Arrival, Failed> {
        let written = match &item.output {
            Some(output) => self.upload(item, output, turn.clone(), cut).await,
            None => self.delete(item, &turn, cut).await,
        };
        match written.context(|| item.cannot()) {
            Ok(Written::Done) => Ok(Arrival::Sent),
            Ok(Written::Unexpected { was_retried }) => {
                self.explain_unexpected(item, was_retried).await
            }
            Err(error) if turn.is_cancelled() => Err(error.into()),
            Err(error) => Err(Failed {
                progress: Progress::Waiting,
                stop: error.into(),
            }),
        }
    }

    async fn upload(
        &self,
        item: &Item,
        output: &Output,
        turn: CancellationToken,
        cut: &CancellationToken,
    ) -> Result<Written> {
        let target = &self.targets[item.destination];
        let reader = Metered {
            inner: self.changes.held.read_unverified(item.index, output)?,
            observer: self.observer.clone(),
        };
        let expected = match &item.frozen {
            Some(frozen) => Expected::Frozen(frozen.clone()),
            None if target.may_overwrite(item) => Expected::Anything,
            None => Expected::Nothing,
        };
        let upload = Upload {
            run: self.run.clone(),
            name: item.name.clone(),
            // This checks the hash on the way, before the last bytes are sent.
            contents: Contents::new(reader, output.bytes, output.sha256),
            content_encoding: output.content_encoding.clone(),
            expected,
            turn,
        };
        target.writer.upload(upload, cut).await
    }

    async fn delete(
        &self,
        item: &Item,
        turn: &CancellationToken,
        cut: &CancellationToken,
    ) -> Result<Written> {
        let frozen = item
            .frozen
            .as_ref()
            .ok_or_else(|| Error::bug("a delete of an object that was not frozen"))?;
        let delete = async {
            turn.cancelled().await;
            self.targets[item.destination]
                .writer
                .delete(&item.name, frozen)
                .await
        };
        cut.run_until_cancelled(delete)
            .await
            .ok_or_else(interrupted)?
    }

    /// Another writer was first, or our own earlier attempt whose answer was lost.
    async fn explain_unexpected(&self, item: &Item, was_retried: bool) -> Result<Arrival, Failed> {
        let target = &self.targets[item.destination];
        let progress = if was_retried {
            Progress::Maybe
        } else {
            Progress::Waiting
        };
        if target.to.update {
            if was_retried && self.compare(item).await? == Existing::Same {
                return Ok(Arrival::Found);
            }
            let how = if item.frozen.is_some() {
                "changed"
            } else {
                "added"
            };
            return Err(Failed {
                progress,
                stop: Stop::conflict(&item.real, how),
            });
        }
        let error = match self.compare(item).await? {
            Existing::Same => return Ok(Arrival::Found),
            Existing::Different => {
                return Err(Failed {
                    progress: Progress::Waiting,
                    stop: occupied(target, item),
                });
            }
            Existing::Absent => {
                Error::conflict("another writer is changing it").help("release the run again")
            }
            Existing::Unknown => {
                Error::conflict("it exists already, and the host may not read it to compare")
                    .help("grant s3:GetObject on it, or replace it with --overwrite")
            }
        };
        Err(Failed {
            progress,
            stop: error.within(item.cannot()).into(),
        })
    }

    /// After a conflict, deletes what this release has just added to the updated places, so that they are as before.
    ///
    /// It all stays once anything may have left that a reader could follow to those objects. So does what an earlier
    /// release of the run added, since other runs may have built on that.
    async fn withdraw(&self, sent: &[&Item], marks: &mut Marks<'_>) -> Result<()> {
        let has_left = |item: &&Item| marks.receipt.progress(item.index) != Progress::Waiting;
        let is_unreferenced = |item: &Item| {
            item.phase == Phase::Data || item.commit().is_some_and(|commit| commit.is_unique)
        };
        if !self
            .changes
            .all()
            .iter()
            .filter(has_left)
            .all(is_unreferenced)
        {
            return Ok(());
        }
        for (destination, target) in self.targets.iter().enumerate() {
            let added = Vec::from_iter(
                sent.iter()
                    .rev()
                    .filter(|item| item.destination == destination),
            );
            if !target.to.update || added.is_empty() {
                continue;
            }
            let survey = target.survey(self.stop).await?;
            for item in &added {
                marks.set(item.index, Progress::Maybe)?;
            }
            marks.sync()?;
            let delete = async |item: &&&Item| {
                if let Some(found) = survey.get(&item.path)
                    && let Some(contents) = item.contents()
                    && self.compare(item).await? == Existing::Same
                {
                    let ours = Frozen {
                        etag: found.version.clone(),
                        contents,
                    };
                    // If it has changed meanwhile, it is another writer's.
                    let _ = target
                        .writer
                        .delete(&item.name, &ours)
                        .await
                        .context(|| format!("cannot delete {}", item.real))?;
                }
                Ok::<_, Error>(item.index)
            };
            let mut deleting = stream::iter(&added)
                .map(delete)
                .buffer_unordered(ONE_BY_ONE_UP_TO);
            while let Some(index) = self
                .stop
                .run_until_cancelled(deleting.next())
                .await
                .ok_or_else(interrupted)?
            {
                marks.set(index?, Progress::Waiting)?;
            }
        }
        Ok(())
    }
}
