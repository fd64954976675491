//! What is known about a run. All of it is public interface, and [`Record`] is also a stored format.

use std::time::Duration;

use jiff::Timestamp;
use s3diode_gateway::Denials;
use s3diode_store::{Origin, SealedObject};
use s3diode_types::{Digest, Error, LabelledDigest, Result, RunId, S3Url};
use serde::{Deserialize, Serialize};

use crate::plan::Destination;

#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    #[serde(flatten)]
    pub record: Record,
    /// Sorted by URL.
    pub outputs: Vec<Output>,
    /// Sorted by URL. Where outputs and deletes share one numbering, the deletes come last.
    pub deletes: Vec<Delete>,
    /// Sorted by path.
    pub work_files: Vec<WorkFile>,
}

/// A receipt without its lists, which can be long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub run: RunId,
    pub isolation: Isolation,
    pub state: State,
    /// Why the run is, or was last, held or discarded.
    pub reason: Option<Reason>,
    pub error: Option<Error>,
    /// As a shell would report it. Null until the command has ended, and if nobody saw it end.
    pub exit_code: Option<u8>,
    pub command: Vec<String>,
    /// The name that a conversation has across connections.
    pub conversation: Option<String>,
    /// The host paths that the code could read, beside the system's folders.
    pub mounts: Vec<String>,
    /// The paths in those that the code saw as empty, since they may hold secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked: Vec<String>,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The first 1,000 reasons why the whole run may not leave.
    pub violations: Vec<Violation>,
    pub inputs: Inputs,
    pub destinations: Vec<Destination>,
    pub outbox: Totals,
    pub denied_requests: Denials,
    pub capacity_bits: Option<u64>,
    /// `capacity_bits` counts the time of each request, so a release need not wait for a whole second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_exact_times: bool,
    /// A release has begun, so the destinations may have seen the run's names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_attempted: bool,
    /// The request for a served run asked for a review, so its release has to name the outbox's digest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    /// The work folder held more than `work_files` names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unnamed_work_files: bool,
    /// The first files that the code had changed, and that a crash kept from being stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_files: Vec<String>,
    /// An input whose copy in the cache was found to have changed while the code could read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub damaged_input: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Idempotency>,
}

/// Hashes of the request that made a served run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idempotency {
    pub key: Digest,
    pub body: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Bubblewrap,
    /// A platform's, which s3diode cannot vouch for.
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Held,
    Releasing,
    Released,
    Discarded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NotStarted,
    Hold,
    CommandFailed,
    Timeout,
    Interrupted,
    Limit,
    Crashed,
    Refused,
    ReleaseFailed,
    /// The destination would have answered the code otherwise.
    FalseView,
    /// An updated place has changed since the freeze.
    Conflict,
    /// A file's writer was killed, or ran out of space.
    CutShort,
    /// A conversation's client went away, which is no decision to release to S3.
    Closed,
    /// A rule holds the run on a warning.
    Warning,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// `sha256:` and a hash of all that the code can see of them. Null until the freeze is done.
    pub digest: Option<String>,
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub objects: u64,
    pub bytes: u64,
    /// How many of the objects are known to be at their destination.
    pub released: u64,
    /// How many stand in the way of a release.
    pub refused: u64,
    /// Writes that a power cut damaged before the seal, and that are left out.
    pub damaged: u64,
    /// The frozen objects that the code deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes: u64,
    /// How many of those are known to be gone from their destination.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: u64,
    /// Of all that a release would do. Null until the run is sealed.
    #[serde(default)]
    pub digest: Option<LabelledDigest>,
}

/// The code chose the end of `url` and `destination`, so both are hostile text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// As the code wrote it.
    pub url: S3Url,
    /// The URL or path that a release gives it.
    pub destination: Option<String>,
    /// Like `sha256`, of the bytes that leave.
    pub bytes: u64,
    pub sha256: Digest,
    pub released: bool,
    /// Set if it has been validated and written again in that format's canonical form.
    pub format: Option<String>,
    /// What its first bytes say that it is.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Why it may not leave, whatever else does.
    pub violation: Option<String>,
    pub warnings: Vec<Warning>,
    /// Set in an updated place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub content_encoding: Option<String>,
    /// The names of the headers that the code set, and that the release leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<String>,
    /// It was changing when its writer was killed or ran out of space.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_short: bool,
    /// It was on its way when a release ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maybe_released: bool,
    /// A release of a part of the run chose it, so the destination may have seen its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempted: bool,
}

/// How an object differs from the frozen one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Added,
    Replaced,
    Unchanged,
}

/// A frozen object of an updated place that the code deleted. The fields mean what they do in an [`Output`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delete {
    pub url: S3Url,
    pub destination: String,
    pub bytes: u64,
    pub released: bool,
    pub violation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub maybe_released: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempted: bool,
}

/// A file that the code made or changed in the work folder. No release sends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFile {
    /// Relative to the work folder. It is hostile text.
    pub path: String,
    pub bytes: u64,
    /// Whether it can still be read.
    pub kept: bool,
}

/// How far the release of one output or delete has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Waiting,
    /// It was sent, or was about to be, and there has been no answer.
    Maybe,
    Released,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Change {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Replaced => "replaced",
            Self::Unchanged => "unchanged",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: String,
    pub message: String,
}

impl Output {
    pub(crate) fn new(object: &SealedObject, destination: Option<String>) -> Self {
        Self {
            url: object.url.clone(),
            destination,
            bytes: object.size,
            sha256: object.sha256,
            released: false,
            format: None,
            kind: None,
            violation: None,
            warnings: Vec::new(),
            change: None,
            content_encoding: None,
            dropped: Vec::new(),
            cut_short: matches!(
                object.origin,
                Origin::File {
                    is_cut_short: true,
                    ..
                }
            ),
            maybe_released: false,
            attempted: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub url: S3Url,
    pub message: String,
}

impl Receipt {
    /// For a run with a new id.
    pub fn new(command: Vec<String>) -> Result<Self> {
        Ok(Self::of(Record::new(RunId::generate()?, command)))
    }

    pub(crate) fn of(record: Record) -> Self {
        Self {
            record,
            outputs: Vec::new(),
            deletes: Vec::new(),
            work_files: Vec::new(),
        }
    }

    /// How many outputs and deletes there are.
    pub fn changes(&self) -> usize {
        self.outputs.len() + self.deletes.len()
    }

    /// Those of the outputs, and then those of the deletes.
    pub(crate) fn urls(&self) -> impl Iterator<Item = &S3Url> {
        let outputs = self.outputs.iter().map(|output| &output.url);
        outputs.chain(self.deletes.iter().map(|delete| &delete.url))
    }

    pub(crate) fn progress(&self, index: usize) -> Progress {
        let flags = match index.checked_sub(self.outputs.len()) {
            None => self
                .outputs
                .get(index)
                .map(|output| (output.released, output.maybe_released)),
            Some(index) => self
                .deletes
                .get(index)
                .map(|delete| (delete.released, delete.maybe_released)),
        };
        match flags {
            Some((true, _)) => Progress::Released,
            Some((false, true)) => Progress::Maybe,
            Some((false, false)) | None => Progress::Waiting,
        }
    }

    pub(crate) fn set_progress(&mut self, index: usize, progress: Progress) {
        if let Some(output) = self.outputs.get_mut(index) {
            output.released = progress == Progress::Released;
            output.maybe_released = progress == Progress::Maybe;
        } else if let Some(delete) = self.deletes.get_mut(index - self.outputs.len()) {
            delete.released = progress == Progress::Released;
            delete.maybe_released = progress == Progress::Maybe;
        }
    }

    pub(crate) fn set_attempted(&mut self, index: usize) {
        if let Some(output) = self.outputs.get_mut(index) {
            output.attempted = true;
        } else if let Some(delete) = self.deletes.get_mut(index - self.outputs.len()) {
            delete.attempted = true;
        }
    }

    pub fn never_started(&mut self, error: Error) {
        self.record
            .enter(State::Discarded, Some(Reason::NotStarted), Some(error));
    }
}

impl Record {
    fn new(run: RunId, command: Vec<String>) -> Self {
        Self {
            run,
            isolation: Isolation::Bubblewrap,
            state: State::Running,
            reason: None,
            error: None,
            exit_code: None,
            command,
            conversation: None,
            mounts: Vec::new(),
            masked: Vec::new(),
            started: now(),
            updated: now(),
            violations: Vec::new(),
            inputs: Inputs::default(),
            destinations: Vec::new(),
            outbox: Totals::default(),
            denied_requests: Denials::default(),
            capacity_bits: None,
            counts_exact_times: false,
            release_attempted: false,
            hold: false,
            unnamed_work_files: false,
            lost_files: Vec::new(),
            damaged_input: None,
            idempotency: None,
        }
    }

    /// The time since it last changed.
    pub fn age(&self) -> Duration {
        Duration::try_from(Timestamp::now().duration_since(self.updated)).unwrap_or_default()
    }

    /// Whether it was discarded after its command had started, and had nothing to release.
    pub fn was_empty(&self) -> bool {
        let has_started = self.inputs.digest.is_some() && self.reason != Some(Reason::NotStarted);
        self.state == State::Discarded
            && has_started
            && self.outbox.objects == 0
            && self.outbox.deletes == 0
    }

    pub(crate) fn enter(&mut self, state: State, reason: Option<Reason>, error: Option<Error>) {
        (self.state, self.reason, self.error, self.updated) = (state, reason, error, now());
    }
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Held => "held",
            Self::Releasing => "releasing",
            Self::Released => "released",
            Self::Discarded => "discarded",
        }
    }

    /// Whether the state lasts only as long as a process is working on the run.
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Releasing)
    }
}

fn now() -> Timestamp {
    let exact = Timestamp::now();
    Timestamp::from_millisecond(exact.as_millisecond()).unwrap_or(exact)
}
