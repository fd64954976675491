//! The six rules. Each gives hits that point into the log, and the report puts them into words.
//!
//! The code in a sandbox chooses its user agent and its names, so neither ever excuses a request.

mod checkpoint;
mod credentials;
mod estimate;
mod foreign;
mod listings;
mod loops;
mod messages;
mod names;
mod one_way;
mod poll;

use std::collections::BTreeSet;

use foldhash::HashSet;
pub use foreign::{HIDDEN, Owners};

use crate::log::{Log, Word};
use crate::parties::Parties;
use crate::report::Severity;
use crate::{Question, limits};

#[derive(Debug)]
pub struct Hit {
    pub what: What,
    pub severity: Severity,
    /// One of the sandbox's events.
    pub sandbox: u32,
    pub trail: Trail,
}

#[derive(Debug)]
pub enum What {
    /// The trail has four events for each round.
    Loop {
        bytes_in: u64,
        bytes_out: u64,
        is_declared: bool,
        /// It looks like one program that keeps its state in S3 and runs from several addresses.
        is_checkpoint: bool,
    },
    /// The trail starts with a request from inside. The others are from outside.
    Credentials {
        addresses: BTreeSet<Word>,
        refused: u64,
        bytes_read: u64,
        bytes_written: u64,
        /// False if only other sessions of the role were seen inside.
        is_same_session: bool,
    },
    /// The trail has each write, and then the first read of it.
    OneWay {
        bytes: u64,
    },
    Names {
        bytes: u64,
        failed: u64,
        foreign_bytes: u64,
    },
    Poll {
        names: u64,
        has_loop: bool,
    },
    Foreign {
        owner: Option<Word>,
        writes: u64,
        blocked: u64,
        bytes_in: u64,
        bytes_out: u64,
    },
}

/// The first events of a hit, its last, and how many there are.
#[derive(Debug, Default)]
pub struct Trail {
    pub first: Vec<u32>,
    pub last: u32,
    pub count: u64,
    /// Of all its events.
    pub buckets: BTreeSet<Word>,
}

impl Trail {
    fn push(&mut self, log: &Log, at: u32) {
        self.buckets.insert(log.event(at).bucket);
        if self.first.len() < limits::EVIDENCE {
            self.first.push(at);
        }
        self.last = self.last.max(at);
        self.count += 1;
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub hits: Vec<Hit>,
    /// The search for loops gave up.
    pub is_incomplete: bool,
    /// The buckets that sandboxes used, of which the logs do not say whether they are the user's.
    pub unowned: Vec<Word>,
    pub owners: Owners,
}

pub fn apply(log: &Log, parties: &Parties, question: &Question) -> Outcome {
    let owners = foreign::Owners::of(log, &question.accounts);
    let ((mut hits, is_incomplete), names) = rayon::join(
        || loops::find(log, parties),
        || names::find(log, parties, &owners),
    );
    checkpoint::lower(log, parties, &mut hits);
    let open_loops = hits.iter().filter(|hit| hit.severity == Severity::High);
    let looping = HashSet::from_iter(open_loops.map(|hit| parties.by(log.event(hit.sandbox)).id));
    let (polls, (foreign, unowned)) = rayon::join(
        || poll::find(log, parties, &looping),
        || foreign::find(log, parties, &owners),
    );
    let (one_way, credentials) = rayon::join(
        || one_way::find(log, parties, question, &hits),
        || credentials::find(log, parties, question),
    );
    for more in [names, polls, foreign, one_way, credentials] {
        hits.extend(more);
    }
    Outcome {
        hits,
        is_incomplete,
        unowned,
        owners,
    }
}
