//! The principals and the buckets that the logs have data events for. A pass is a claim about these
//! alone.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use crate::coverage::Coverage;
use crate::limits;
use crate::log::{Event, Log, Origin, Symbol};
use crate::operation::{Operation, Outcome, Slot};
use crate::parties::{Parties, PartyId};
use crate::principal::group_of;

/// What the logs have data events for. In each list, the sandboxes and their buckets come first.
#[derive(Debug, Serialize)]
pub struct Seen {
    pub principals: Vec<SeenPrincipal>,
    pub principals_left_out: usize,
    pub buckets: Vec<SeenBucket>,
    pub buckets_left_out: usize,
}

/// A role with all of its sessions, or any other principal.
#[derive(Debug, Serialize)]
pub struct SeenPrincipal {
    pub principal: String,
    pub is_sandbox: bool,
    pub sessions: usize,
    #[serde(flatten)]
    pub requests: Requests,
    pub buckets: Vec<String>,
    pub buckets_left_out: usize,
}

#[derive(Debug, Serialize)]
pub struct SeenBucket {
    pub bucket: String,
    pub is_used_by_a_sandbox: bool,
    #[serde(flatten)]
    pub requests: Requests,
    #[serde(skip)]
    pub(super) symbol: Symbol,
}

/// Counts of requests. A failed request counts too, since it shows that requests of its kind are
/// logged.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Requests {
    /// The reads of an object's contents. A trail can log listings or deletes and still leave these
    /// out.
    pub reads: u64,
    pub writes: u64,
    pub others: u64,
}

impl Requests {
    fn count(&mut self, event: &Event) {
        match event.operation {
            Operation::Read(Slot::Contents) if !event.is_implied => self.reads += 1,
            Operation::Write(Slot::Contents) => self.writes += 1,
            _ => self.others += 1,
        }
    }
}

/// The data events of a role's sessions, or of any other principal.
struct Group {
    /// The principal of one of the sessions.
    principal: Symbol,
    is_sandbox: bool,
    sessions: HashSet<PartyId>,
    requests: Requests,
    buckets: HashSet<Symbol>,
}

#[derive(Default)]
struct BucketUse {
    is_by_a_sandbox: bool,
    requests: Requests,
}

impl Seen {
    /// Also fills in the coverage's counts of data events. Nothing is left out until
    /// [`Self::trim`].
    pub(super) fn of(log: &Log, parties: &Parties, coverage: &mut Coverage) -> Self {
        let mut groups = HashMap::<PartyId, Group>::default();
        let mut buckets = HashMap::<Symbol, BucketUse>::default();
        let mut sandboxes = HashSet::default();
        for event in log.data_events() {
            let party = parties.by(event);
            coverage.data_events += 1;
            coverage.first.get_or_insert(event.time);
            coverage.last = Some(event.time);
            // A guest's requests do not show that requests with the sandbox's own credentials are
            // logged.
            if party.is_sandbox && !party.is_guest {
                sandboxes.insert(party.id);
                coverage.sandbox_data_events += 1;
            }
            let bucket = buckets.entry(event.bucket).or_default();
            bucket.is_by_a_sandbox |= party.is_sandbox;
            bucket.requests.count(event);
            let group = groups
                .entry(party.group)
                .or_insert_with(|| Group::new(log.actor(event).principal));
            group.is_sandbox |= party.is_sandbox;
            group.sessions.insert(party.id);
            group.requests.count(event);
            group.buckets.insert(event.bucket);
        }
        coverage.sandboxes = sandboxes.len() as u64;
        coverage.buckets = buckets.len() as u64;
        for event in &log.events {
            if reached_objects_through_an_endpoint(log, event) && parties.by(event).is_sandbox {
                buckets.entry(event.bucket).or_default().is_by_a_sandbox = true;
            }
        }
        Self {
            principals: describe_groups(log, groups),
            principals_left_out: 0,
            buckets: describe_buckets(log, buckets),
            buckets_left_out: 0,
        }
    }

    /// Leaves out what is past the most that a report lists.
    pub(super) fn trim(&mut self) {
        self.principals_left_out = self.principals.len().saturating_sub(limits::NAMED);
        self.principals.truncate(limits::NAMED);
        self.buckets_left_out = self.buckets.len().saturating_sub(limits::NAMED);
        self.buckets.truncate(limits::NAMED);
    }
}

fn describe_groups(log: &Log, groups: HashMap<PartyId, Group>) -> Vec<SeenPrincipal> {
    let mut principals: Vec<_> = groups
        .into_values()
        .map(|group| group.describe(log))
        .collect();
    principals.sort_by(|a, b| a.principal.cmp(&b.principal));
    principals.sort_by_key(|principal| !principal.is_sandbox);
    principals
}

fn describe_buckets(log: &Log, uses: HashMap<Symbol, BucketUse>) -> Vec<SeenBucket> {
    let mut buckets = Vec::new();
    for (symbol, usage) in uses {
        buckets.push(SeenBucket {
            bucket: log.text(symbol).to_owned(),
            is_used_by_a_sandbox: usage.is_by_a_sandbox,
            requests: usage.requests,
            symbol,
        });
    }
    buckets.sort_by(|a, b| a.bucket.cmp(&b.bucket));
    buckets.sort_by_key(|bucket| !bucket.is_used_by_a_sandbox);
    buckets
}

/// An endpoint's own record shows that a bucket was used, but not that anyone else's requests to it
/// are logged.
fn reached_objects_through_an_endpoint(log: &Log, event: &Event) -> bool {
    if event.origin != Origin::NetworkActivity || event.outcome == Outcome::Blocked {
        return false;
    }
    let is_on_objects = match event.operation {
        Operation::Read(Slot::Labels) | Operation::Write(Slot::Labels) => {
            !log.key(event).is_empty()
        }
        other => other.carries_messages(),
    };
    is_on_objects && !log.text(event.bucket).is_empty()
}

impl Group {
    fn new(principal: Symbol) -> Self {
        Self {
            principal,
            is_sandbox: false,
            sessions: HashSet::default(),
            requests: Requests::default(),
            buckets: HashSet::default(),
        }
    }

    fn describe(self, log: &Log) -> SeenPrincipal {
        let buckets: BTreeSet<&str> = self
            .buckets
            .iter()
            .map(|bucket| log.text(*bucket))
            .collect();
        SeenPrincipal {
            principal: group_of(log.text(self.principal)),
            is_sandbox: self.is_sandbox,
            sessions: self.sessions.len(),
            requests: self.requests,
            buckets_left_out: buckets.len().saturating_sub(limits::BUCKETS_OF_A_PRINCIPAL),
            buckets: buckets
                .into_iter()
                .take(limits::BUCKETS_OF_A_PRINCIPAL)
                .map(str::to_owned)
                .collect(),
        }
    }
}
