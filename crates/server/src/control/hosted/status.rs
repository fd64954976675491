//! What is known of one conversation without waiting for its command: its timers, and how it ends.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use s3diode_engine::{HostedEnd, Hosting, Receipt, Record, View};
use s3diode_runner::conversation::hosted::Stopper;
use s3diode_types::{Error, ErrorKind, RunId};

/// The work folder is stored this long after a request, and also this often for background processes.
const CHECKPOINT_AFTER_REQUEST: Duration = Duration::from_secs(2);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// The pause after a checkpoint is at least this many times as long as the checkpoint.
const CHECKPOINT_PAUSE_FACTOR: u32 = 10;

/// How a conversation leaves this server's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Seal(HostedEnd),
    Discard,
    /// The conversation stays open on the disk, for a server to go on with.
    Suspend,
}

#[derive(Debug)]
pub enum Shown {
    Live { view: View, sandbox: Stopper },
    Suspended(Arc<Receipt>),
}

/// One mutex guards all of this, so a conversation cannot both admit a request and time out.
#[derive(Debug)]
pub struct Status {
    pub shown: Shown,
    /// The requests that are running or waiting. A conversation that has any is not idle.
    pub requests: usize,
    pub last_used: Timestamp,
    /// It is set once, by whatever first ends the conversation.
    pub end: Option<End>,
    pub checkpoints: Checkpoints,
    /// The tenants that have run code or moved files since this server has had the conversation.
    pub users: HashSet<String>,
}

impl Status {
    pub fn new(shown: Shown, last_used: Timestamp) -> Self {
        Self {
            shown,
            requests: 0,
            last_used,
            end: None,
            checkpoints: Checkpoints::new(),
            users: HashSet::new(),
        }
    }

    pub fn record(&self) -> &Record {
        match &self.shown {
            Shown::Live { view, .. } => view.record(),
            Shown::Suspended(receipt) => &receipt.record,
        }
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.shown, Shown::Suspended(_))
    }

    pub fn has_dead_sandbox(&self) -> bool {
        match &self.shown {
            Shown::Live { sandbox, .. } => sandbox.has_ended(),
            Shown::Suspended(_) => false,
        }
    }

    /// Decides that the conversation ends, if a timer has run out.
    pub fn check_timers(&mut self, hosting: &Hosting) {
        let now = Timestamp::now();
        if self.requests > 0 {
            self.last_used = now;
        }
        let (deadline, timer) = hosting.deadline(self.last_used);
        if now >= deadline {
            self.end.get_or_insert(End::Seal(timer));
        }
    }
}

/// When the work folder is next stored.
#[derive(Debug)]
pub struct Checkpoints {
    due: Instant,
    earliest: Instant,
    is_under_way: bool,
}

impl Checkpoints {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            due: now + CHECKPOINT_EVERY,
            earliest: now,
            is_under_way: false,
        }
    }

    pub fn note_request(&mut self) {
        self.due = self.due.min(Instant::now() + CHECKPOINT_AFTER_REQUEST);
    }

    /// After `true`, the caller has to make a checkpoint and then call [`Checkpoints::finish`].
    pub fn begin_if_due(&mut self) -> bool {
        if self.is_under_way || Instant::now() < self.due.max(self.earliest) {
            return false;
        }
        self.is_under_way = true;
        self.due = Instant::now() + CHECKPOINT_EVERY;
        true
    }

    pub fn finish(&mut self, time_taken: Duration) {
        self.is_under_way = false;
        self.earliest = Instant::now() + time_taken * CHECKPOINT_PAUSE_FACTOR;
    }
}

impl End {
    /// The answer to a request that comes too late.
    pub fn error(self, id: &RunId, hosting: &Hosting) -> Error {
        match self {
            Self::Seal(end) => has_ended(id, hosting.error_of(end)),
            Self::Discard => has_ended(id, None),
            Self::Suspend => is_being_stored(id),
        }
    }
}

pub fn has_ended(id: &RunId, cause: Option<Error>) -> Error {
    let what = format!("run {id} runs no more code");
    match cause {
        Some(cause) => cause.with_kind(ErrorKind::Gone).within(what),
        None => Error::of_kind(ErrorKind::Gone, what).help("start another conversation"),
    }
}

pub fn is_being_stored(id: &RunId) -> Error {
    let message = format!("run {id} is being stored, for the next server to go on with");
    Error::of_kind(ErrorKind::Unavailable, message).help("try again")
}
