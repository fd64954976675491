//! A conversation that outlives its connections. Between them it is a held run.

use std::fs::File;
use std::time::Duration;

use s3diode_store::{Name, Names, Pin};
use s3diode_types::{Error, Result, RunId};
use s3diode_upstream::{CancellationToken, interrupted};

use super::Terms;
use crate::explain::Explanation;
use crate::live::INPUTS_LOCK;
use crate::plan::{Destination, Plan};
use crate::{Config, Engine, Lock, Observer, Reason, Record, Run, State, guarded};

const TRY_EVERY: Duration = Duration::from_millis(20);
const LAST: &str = "last";

impl Engine {
    /// A run by its id, by the name of its conversation, or as `last`.
    pub fn find(&self, text: &str) -> Result<RunId> {
        let id = text.parse::<RunId>();
        if id
            .as_ref()
            .is_ok_and(|id| self.runs.get(id).record().exists())
        {
            return id;
        }
        if let Ok(name) = text.parse()
            && let Some(named) = Names::of(&self.home).get(&name)?
        {
            return Ok(named.run);
        }
        if text.eq_ignore_ascii_case(LAST) {
            self.last()
        } else {
            id
        }
    }

    /// An id starts with the second in which its run did, so only the latest second's records are read.
    fn last(&self) -> Result<RunId> {
        let mut ids = self.runs.ids()?;
        ids.retain(|id| self.runs.get(id).record().exists());
        let second = |id: &RunId| {
            id.as_str()
                .rsplit_once('-')
                .map(|(second, _)| second.to_owned())
        };
        let latest = ids.last().and_then(second);
        let records = ids
            .iter()
            .filter(|id| second(id) == latest)
            .map(|id| self.stored(id));
        let last = records
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .max_by_key(|record| record.started);
        last.map(|record| record.run)
            .ok_or_else(|| Error::new("there are no runs").help("start one with `s3diode run`"))
    }

    /// For a conversation that is open, it goes by the kept freeze if an input is no longer there.
    pub fn explain_terms(
        &self,
        Terms {
            config, lock, name, ..
        }: &Terms,
    ) -> Result<Explanation> {
        self.outline(config, lock.clone()).or_else(|error| {
            let run = name
                .as_ref()
                .and_then(|name| Names::of(&self.home).get(name).ok()?)
                .map(|named| named.run);
            let run = run.filter(|id| self.record(id).is_ok_and(|record| is_open(&record)));
            let kept = run
                .and_then(|id| Lock::read_own(&self.runs.get(&id).path().join(INPUTS_LOCK)).ok());
            kept.and_then(|lock| self.outline(config, Some(lock)).ok())
                .ok_or(error)
        })
    }

    /// Waits for its turn. Gives the name's lock, and the run if the conversation is still open.
    pub(super) async fn take_name(
        &self,
        name: &Name,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<(File, Option<Run>)> {
        let (names, mut tries) = (Names::of(&self.home), 0);
        loop {
            if let Some(turn) = names.try_lock(name)? {
                let id = names
                    .get(name)?
                    .map(|named| named.run)
                    .filter(|id| self.runs.get(id).record().exists());
                let Some(id) = id else {
                    return Ok((turn, None));
                };
                // The operator may be releasing it.
                if let Some(run) = self.try_take(&id)? {
                    let record = &run.receipt.record;
                    if !is_open(record) {
                        return Ok((turn, None));
                    }
                    return if has_tried_to_leave(record) {
                        Err(no_more_code(name))
                    } else {
                        Ok((turn, Some(run)))
                    };
                }
            }
            tries += 1;
            if tries == 100 {
                observer.notice(&format!(
                    "waiting for the other process that has the conversation {name}"
                ));
            }
            stop.run_until_cancelled(tokio::time::sleep(TRY_EVERY))
                .await
                .ok_or_else(interrupted)?;
        }
    }

    /// The plan of a run that is taken up again. Its places and rules cannot change.
    pub(super) fn plan_again(
        &self,
        run: &Run,
        config: &Config,
        given: Option<&Lock>,
    ) -> Result<Plan> {
        let record = &run.receipt.record;
        let kept = Lock::read_own(&run.lock.dir().path().join(INPUTS_LOCK))?;
        let has_inputs = given.is_some() || !config.inputs.is_empty() || !config.updates.is_empty();
        let is_same_lock = match given {
            Some(given) => given.verify()? == kept.verify()?,
            None => true,
        };
        let is_same_freeze = is_same_lock && has_inputs != kept.inputs.is_empty();
        let changed = |what: &str| {
            let name = record.conversation.as_deref().unwrap_or_default();
            Error::new(format!("the conversation {name} began with other {what}"))
                .help(format!("give the same ones, use another name, or end it with `s3diode runs release {name}` or `discard`"))
        };
        // This fails if the places are wrong in themselves, and the next if they are only not the same.
        let guarded = guarded::on_this_host(&self.home);
        Plan::new(
            &Config {
                inputs: Vec::new(),
                ..config.clone()
            },
            None,
            &record.run,
            &guarded,
        )?;
        let plan = Plan::new(config, Some(kept), &record.run, &guarded)
            .ok()
            .filter(|_| is_same_freeze);
        let plan = plan.ok_or_else(|| changed("inputs"))?;
        // Without inputs of its own, a plan takes all of the lock's.
        if given.is_none() && plan.sources.len() != config.inputs.len() + config.updates.len() {
            return Err(changed("inputs"));
        }
        let fixed = |all: &[Destination]| {
            let fixed = |to: &Destination| Destination {
                endpoint: None,
                content_encodings: false,
                ..to.clone()
            };
            serde_json::to_value(Vec::from_iter(all.iter().map(fixed))).ok()
        };
        let capacity = config
            .limits
            .capacity(&record.destinations, !record.counts_exact_times);
        let is_same = fixed(&plan.destinations) == fixed(&record.destinations)
            && record.capacity_bits >= Some(capacity.bits);
        if is_same {
            Ok(plan)
        } else {
            Err(changed("outputs, rules or limits"))
        }
    }

    /// The inputs of open conversations. Fetching one again would let S3 decide whether it goes on.
    pub(crate) fn pin_conversations(&self) -> Result<Vec<Pin>> {
        let names = Names::of(&self.home);
        let named = names
            .all()?
            .into_iter()
            .filter_map(|name| names.get(&name).ok()?);
        let open =
            named.filter(|named| self.record(&named.run).is_ok_and(|record| is_open(&record)));
        Ok(open
            .filter_map(|named| self.cache.pin_again(named.manifest))
            .collect())
    }
}

/// A release that fails has still shown the destination names and times. More code would get a second message out.
fn has_tried_to_leave(record: &Record) -> bool {
    // Format version 1 says so only by its reason.
    record.release_attempted || record.reason == Some(Reason::ReleaseFailed)
}

fn no_more_code(name: &Name) -> Error {
    Error::new(format!("the conversation {name} runs no more code, since its release has been tried"))
        .help(format!("finish it with `s3diode runs release {name}` or `s3diode runs discard {name}`, or use another name"))
}

/// Once anything has left, the name stands for a new conversation.
fn is_open(record: &Record) -> bool {
    matches!(record.state, State::Held | State::Running)
        && record.outbox.released == 0
        && record.outbox.deleted == 0
}
