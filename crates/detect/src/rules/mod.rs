//! The four rules. Each gives hits that point into the log, and the report puts them into words.
//!
//! The code in a sandbox chooses its user agent and its names, so neither ever excuses a request.

mod estimate;
mod foreign;
mod listings;
mod loops;
mod messages;
mod names;
mod poll;

use foldhash::HashSet;
pub use foreign::HIDDEN;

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
        owner: Word,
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
}

impl Trail {
    fn push(&mut self, at: u32) {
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
}

pub fn apply(log: &Log, parties: &Parties, question: &Question) -> Outcome {
    let owners = foreign::Owners::of(log, &question.accounts);
    let ((mut hits, is_incomplete), names) =
        rayon::join(|| loops::find(log, parties), || names::find(log, parties, &owners));
    let looping = HashSet::from_iter(
        (hits.iter().filter(|hit| matches!(hit.what, What::Loop { is_declared: false, .. })))
            .map(|hit| parties.by(log.event(hit.sandbox)).id),
    );
    let (polls, (foreign, unowned)) =
        rayon::join(|| poll::find(log, parties, &looping), || foreign::find(log, parties, &owners));
    hits.extend(names.into_iter().chain(polls).chain(foreign));
    Outcome { hits, is_incomplete, unowned }
}
