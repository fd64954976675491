//! The part of a receipt that stays small, whatever the code writes.

use std::time::Duration;

use jiff::Timestamp;
use s3diode_config::Destination;
use s3diode_gateway::Denials;
use s3diode_types::text::count;
use s3diode_types::{Digest, Error, LabelledDigest, Result, RunId};
use serde::{Deserialize, Serialize};

use super::budget::BudgetUse;
use super::changes::{Violation, is_default};
use super::hosting::Hosting;
use super::sandbox::{Image, Isolation, Project, Upload};
use super::stage::StageUse;
use super::status::{Event, Reason, State, Status};
use super::table::FrozenTable;

/// A receipt without its lists of outputs, deletes and work files, which can be long.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    pub run: RunId,
    pub isolation: Isolation,
    #[serde(flatten)]
    pub(crate) status: Status,
    /// As a shell would report it. Null until the command has ended, and if nobody saw it end.
    pub exit_code: Option<u8>,
    pub command: Vec<String>,
    /// The name that a conversation has across connections.
    pub conversation: Option<String>,
    /// The host paths that the code could read, beside the system's folders.
    pub mounts: Vec<String>,
    /// The paths that were hidden from the code, since they may hold secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub masked: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Image>,
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<Project>,
    #[serde(skip_serializing_if = "is_default")]
    pub uploads: Vec<Upload>,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The first 1,000 reasons why the whole run may not leave.
    pub violations: Vec<Violation>,
    pub inputs: Inputs,
    pub destinations: Vec<Destination>,
    pub outbox: Totals,
    pub denied_requests: Denials,
    /// The most that the release could tell someone who watches S3. A served run has such a bound
    /// only under a budget.
    pub capacity_bits: Option<u64>,
    /// `capacity_bits` counts the time of each request, so a release need not wait for a whole second.
    #[serde(skip_serializing_if = "is_default")]
    pub counts_exact_times: bool,
    /// Set if each release is charged `capacity_bits` to a budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetUse>,
    /// A release has begun, so the destinations may have seen the run's names.
    #[serde(skip_serializing_if = "is_default")]
    pub release_attempted: bool,
    /// The request for a served run asked for a review, so its release has to name the outbox's digest.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
    /// The work folder held more files than the receipt names.
    #[serde(skip_serializing_if = "is_default")]
    pub unnamed_work_files: bool,
    /// The first files that the code had changed, and that a crash kept from being stored.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_files: Vec<String>,
    /// How many files were in an output's folder when the code ended, and could not join the outbox.
    #[serde(skip_serializing_if = "is_default")]
    pub left_out_files: u64,
    /// Nobody has looked at what the outbox held. The run was discarded after a crash, or it is a
    /// served run whose seal keeps failing.
    #[serde(skip_serializing_if = "is_default")]
    pub never_sealed: bool,
    /// An input whose copy, in the cache or on the stage, failed while the code could read it.
    #[serde(skip_serializing_if = "is_default")]
    pub damaged_input: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotency: Option<Idempotency>,
    /// The tenant of `serve` that created the run.
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
    /// Set for a conversation that `serve` hosts.
    #[serde(skip_serializing_if = "is_default")]
    pub interpreter: Option<Hosting>,
    /// Why the outputs of a hosted conversation may be half written. A resume or a release replaces
    /// the run's reason and leaves this, which only a command that runs to its end clears.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: Option<Reason>,
}

/// The hashes of the idempotency key and the body of the request that made a served run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idempotency {
    pub key: Digest,
    pub body: Digest,
}

/// A summary of the freeze.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// `sha256:` and a hash of all that the code can see of the inputs. Null until the freeze is done.
    pub digest: Option<String>,
    pub objects: u64,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<StageUse>,
    /// The snapshot of each table. A freeze from a lock takes them from the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<FrozenTable>,
}

/// A summary of the sealed outbox.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub objects: u64,
    pub bytes: u64,
    /// How many of the objects are known to be at their destination.
    pub released: u64,
    /// How many objects and deletes the rules refuse.
    pub refused: u64,
    /// Writes that a power cut damaged before the seal, and that are left out.
    pub damaged: u64,
    /// The frozen objects that the code deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes: u64,
    /// How many of the deleted objects are known to be gone from their destination.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: u64,
    /// A hash of every output and delete. Null until the run is sealed.
    #[serde(default)]
    pub digest: Option<LabelledDigest>,
}

impl Record {
    pub(crate) fn new(run: RunId, isolation: Isolation, command: Vec<String>) -> Self {
        Self {
            run,
            isolation,
            status: Status::running(),
            exit_code: None,
            command,
            conversation: None,
            mounts: Vec::new(),
            masked: Vec::new(),
            image: None,
            project: None,
            uploads: Vec::new(),
            started: now(),
            updated: now(),
            violations: Vec::new(),
            inputs: Inputs::default(),
            destinations: Vec::new(),
            outbox: Totals::default(),
            denied_requests: Denials::default(),
            capacity_bits: None,
            counts_exact_times: false,
            budget: None,
            release_attempted: false,
            hold: false,
            unnamed_work_files: false,
            lost_files: Vec::new(),
            left_out_files: 0,
            never_sealed: false,
            damaged_input: None,
            idempotency: None,
            tenant: None,
            interpreter: None,
            unfinished: None,
        }
    }

    pub fn state(&self) -> State {
        self.status.state()
    }

    /// Why the run is, or was last, held or discarded.
    pub fn reason(&self) -> Option<Reason> {
        self.status.reason()
    }

    pub fn error(&self) -> Option<&Error> {
        self.status.error()
    }

    /// The time since the state last changed.
    pub fn age(&self) -> Duration {
        Duration::try_from(Timestamp::now().duration_since(self.updated)).unwrap_or_default()
    }

    /// Whether `s3diode serve` ran the code in a sandbox of its own.
    pub fn is_hosted(&self) -> bool {
        self.interpreter.is_some()
    }

    /// Whether `s3diode serve` made the run for a sandbox that a platform isolates.
    pub fn is_served(&self) -> bool {
        self.isolation == Isolation::External
    }

    /// Whether the run was discarded after its command had started, and had nothing to release.
    pub fn was_empty(&self) -> bool {
        let has_started = self.inputs.digest.is_some() && self.reason() != Some(Reason::NotStarted);
        let has_changes = self.outbox.objects > 0 || self.outbox.deletes > 0;
        self.state() == State::Discarded && has_started && !has_changes && !self.never_sealed
    }

    pub(crate) fn refuse_discard_if_released(&self) -> Result<()> {
        if self.state() == State::Released {
            let error = Error::conflict(format!("run {} is released already", self.run));
            return Err(error.help("remove its outputs at their destination"));
        }
        Ok(())
    }

    /// Moves the run to its next state, in memory.
    pub(crate) fn advance(&mut self, event: Event) -> Result<()> {
        // A release that is interrupted says nothing about how the code ended.
        let was_releasing = self.state() == State::Releasing;
        self.status.advance(event)?;
        if self.is_hosted() && !was_releasing && self.reason().is_some_and(Reason::is_disorderly) {
            self.unfinished = self.reason();
        }
        self.updated = now();
        Ok(())
    }

    /// Adds paths that were hidden from the code. A named conversation keeps those of its earlier
    /// connections.
    pub(crate) fn add_masked(&mut self, paths: impl IntoIterator<Item = String>) {
        self.masked.extend(paths);
        self.masked.sort();
        self.masked.dedup();
    }

    /// The error for files that could not join the outbox, if there are any.
    pub(crate) fn left_out_error(&self) -> Option<Error> {
        if self.left_out_files == 0 {
            return None;
        }
        let files = count(self.left_out_files, "file");
        let error = Error::refused(format!(
            "{files} could not join the outbox, so nothing was sent"
        ));
        Some(error.help(
            "mend the cause that the denied requests give, and run the command again; \
             or review the run, and release its other results with --only '**'",
        ))
    }

    /// The error for an input whose copy changed or could not be read during the run, if there is one.
    pub(crate) fn damaged_input_error(&self) -> Option<Error> {
        let url = self.damaged_input.as_ref()?;
        if let Some(stage) = &self.inputs.stage
            && let Some(cause) = &stage.failure
        {
            let error = Error::upstream(format!(
                "the code could not read all of {url} from the stage: {cause}"
            ));
            return Some(error.help(
                "run the command again, which copies what the stage lacks; \
                 or review the run, and release what is right with --only GLOB",
            ));
        }
        let error = Error::damaged(format!(
            "the cache's copy of {url} changed during the run, so the code may have read wrong bytes"
        ));
        Some(
            error.help("discard this run and run the command again, which fetches the input again"),
        )
    }
}

/// The time, to the millisecond.
fn now() -> Timestamp {
    let exact = Timestamp::now();
    Timestamp::from_millisecond(exact.as_millisecond()).unwrap_or(exact)
}
