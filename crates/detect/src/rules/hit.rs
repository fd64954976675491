//! What a rule finds, before the report puts it into words.

use std::collections::BTreeSet;

use crate::limits;
use crate::log::{EventIndex, Log, Symbol};
use crate::severity::Severity;

/// A round of a loop is the peer's write, the sandbox's read, the sandbox's write and the peer's
/// read.
pub const EVENTS_IN_A_ROUND: usize = 4;

/// One match of a rule, which points into the log.
#[derive(Debug)]
pub struct Hit {
    pub detail: Detail,
    pub severity: Severity,
    /// An event that the sandbox made, which says who the sandbox is.
    pub sandbox_event: EventIndex,
    pub events: HitEvents,
}

/// Which rule matched, and what it measured. `bytes_in` went to the sandbox, and `bytes_out` came
/// from it.
#[derive(Debug)]
pub enum Detail {
    /// The hit's events come in rounds of [`EVENTS_IN_A_ROUND`].
    Loop(Loop),
    /// The hit's first event is a request from inside the VPC. The others are from outside.
    Credentials(CredentialUse),
    /// The hit's events are each write, followed by the first read of it.
    OneWay {
        bytes: u64,
    },
    Names(DataInNames),
    Poll {
        /// How many keys and prefixes the sandbox kept asking for.
        names: u64,
        /// Whether the sandbox also has a loop of high severity.
        has_loop: bool,
    },
    Foreign(ForeignUse),
}

/// An exchange of messages between a sandbox and a peer.
#[derive(Debug)]
pub struct Loop {
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Whether `--peer` declares the peer.
    pub is_declared: bool,
    /// Whether it looks like one program that keeps its state in S3 and runs from several
    /// addresses.
    pub is_checkpoint: bool,
}

/// What was done with a sandbox's credentials outside its VPC.
#[derive(Debug, Default)]
pub struct CredentialUse {
    pub addresses: BTreeSet<Symbol>,
    pub failed: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// False if only other sessions of the role were seen inside.
    pub is_same_session: bool,
}

/// The data that a sandbox put into keys and prefixes.
#[derive(Debug, Default)]
pub struct DataInNames {
    pub bytes: u64,
    /// How many of the requests failed.
    pub failed: u64,
    /// How many of the bytes went to foreign buckets.
    pub foreign_bytes: u64,
}

/// What a sandbox did with one foreign bucket.
#[derive(Debug)]
pub struct ForeignUse {
    /// `None` if the logs do not name the owner.
    pub owner: Option<Symbol>,
    pub writes: u64,
    /// How many of the writes a VPC endpoint stopped.
    pub blocked: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Hit {
    pub fn is_declared_loop(&self) -> bool {
        matches!(&self.detail, Detail::Loop(found) if found.is_declared)
    }
}

/// The events behind a hit. Only the first of them are kept, and the rest are counted.
#[derive(Debug, Default)]
pub struct HitEvents {
    pub first: Vec<EventIndex>,
    pub last: EventIndex,
    pub count: u64,
    /// The buckets of all the events, also of those that are not kept.
    pub buckets: BTreeSet<Symbol>,
}

impl HitEvents {
    pub(super) fn push(&mut self, log: &Log, index: EventIndex) {
        self.buckets.insert(log.event(index).bucket);
        if self.first.len() < limits::EVIDENCE {
            self.first.push(index);
        }
        self.last = self.last.max(index);
        self.count += 1;
    }
}
