//! What is known about a run. All of it is public interface, and [`Record`] is also a stored format.

use jiff::Timestamp;
use s3diode_gateway::Denials;
use s3diode_store::SealedObject;
use s3diode_types::{Digest, Error, Result, RunId, S3Url};
use serde::{Deserialize, Serialize};

use crate::plan::Destination;

#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    #[serde(flatten)]
    pub record: Record,
    /// Sorted by URL.
    pub outputs: Vec<Output>,
}

/// A receipt without its list of outputs, which can be long.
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
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The first 1,000 reasons why the whole run may not leave.
    pub violations: Vec<Violation>,
    pub inputs: Inputs,
    pub destinations: Vec<Destination>,
    pub outbox: Totals,
    pub denied_requests: Denials,
    pub capacity_bits: Option<u64>,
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// `sha256:` and a hash of the names and contents. Null until the freeze is done.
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
    /// What its first bytes say that it is. Only a run that is held is examined.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Why it may not leave, whatever else does.
    pub violation: Option<String>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: String,
    pub message: String,
}

impl Output {
    pub(crate) fn new(object: &SealedObject, destination: Option<String>) -> Self {
        let (format, kind, violation, warnings) = Default::default();
        let (url, bytes, sha256) = (object.url.clone(), object.size, object.sha256);
        Self { url, destination, bytes, sha256, released: false, format, kind, violation, warnings }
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
        Ok(Self { record: Record::new(RunId::generate()?, command), outputs: Vec::new() })
    }

    pub fn never_started(&mut self, error: Error) {
        self.record.enter(State::Discarded, Some(Reason::NotStarted), Some(error));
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
            started: now(),
            updated: now(),
            violations: Vec::new(),
            inputs: Inputs::default(),
            destinations: Vec::new(),
            outbox: Totals::default(),
            denied_requests: Denials::default(),
            capacity_bits: None,
            idempotency: None,
        }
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
