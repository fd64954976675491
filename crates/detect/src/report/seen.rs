//! The principals and the buckets that the logs have data events for. A pass is a claim about these alone.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use crate::coverage::Coverage;
use crate::limits;
use crate::log::{Event, Log, Origin, Word};
use crate::operation::{Operation, Outcome, Slot};
use crate::parties::{Parties, group_of};

/// The sandboxes and their buckets come first.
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
    pub(super) word: Word,
}

/// A failed request counts too, since it shows that such requests are logged.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Requests {
    /// Of an object's contents. A trail can log listings or deletes and still leave these out.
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

struct Group {
    /// Of one of its sessions.
    principal: Word,
    is_sandbox: bool,
    sessions: HashSet<u32>,
    requests: Requests,
    buckets: HashSet<Word>,
}

impl Seen {
    /// Also fills in the coverage's counts of data events. Nothing is left out until [`Self::trim`].
    pub(super) fn of(log: &Log, parties: &Parties, coverage: &mut Coverage) -> Self {
        let mut groups = HashMap::<u32, Group>::default();
        let mut buckets = HashMap::<Word, (bool, Requests)>::default();
        let mut sandboxes = HashSet::default();
        for event in log.events.iter().filter(|event| event.is_data) {
            let party = parties.by(event);
            // A guest's requests do not show that those with the sandbox's own credentials are logged.
            let is_sandbox = party.is_sandbox && !party.is_guest;
            coverage.data_events += 1;
            coverage.first.get_or_insert(event.time);
            coverage.last = Some(event.time);
            if is_sandbox {
                sandboxes.insert(party.id);
                coverage.sandbox_data_events += 1;
            }
            let (is_used, requests) = buckets.entry(event.bucket).or_default();
            *is_used |= party.is_sandbox;
            requests.count(event);
            let group = groups.entry(party.group).or_insert_with(|| Group {
                principal: log.actor(event).principal,
                is_sandbox: false,
                sessions: HashSet::default(),
                requests: Requests::default(),
                buckets: HashSet::default(),
            });
            group.is_sandbox |= party.is_sandbox;
            group.sessions.insert(party.id);
            group.requests.count(event);
            group.buckets.insert(event.bucket);
        }
        coverage.sandboxes = sandboxes.len() as u64;
        coverage.buckets = buckets.len() as u64;
        for event in log
            .events
            .iter()
            .filter(|event| reached_objects_through_an_endpoint(log, event))
        {
            if parties.by(event).is_sandbox {
                let (is_used, _) = buckets.entry(event.bucket).or_default();
                *is_used = true;
            }
        }

        let mut principals = Vec::from_iter(groups.into_values().map(|group| group.describe(log)));
        principals
            .sort_by(|a, b| (!a.is_sandbox, &a.principal).cmp(&(!b.is_sandbox, &b.principal)));
        let mut buckets = Vec::from_iter(buckets.into_iter().map(
            |(word, (is_used_by_a_sandbox, requests))| SeenBucket {
                bucket: log.words.get(word).to_owned(),
                is_used_by_a_sandbox,
                requests,
                word,
            },
        ));
        buckets.sort_by(|a, b| {
            (!a.is_used_by_a_sandbox, &a.bucket).cmp(&(!b.is_used_by_a_sandbox, &b.bucket))
        });
        Self {
            principals,
            principals_left_out: 0,
            buckets,
            buckets_left_out: 0,
        }
    }

    pub(super) fn trim(&mut self) {
        self.principals_left_out = self.principals.len().saturating_sub(limits::NAMED);
        self.principals.truncate(limits::NAMED);
        self.buckets_left_out = self.buckets.len().saturating_sub(limits::NAMED);
        self.buckets.truncate(limits::NAMED);
    }
}

/// An endpoint's own record shows that a bucket was used, but not that anyone else's requests to it are logged.
fn reached_objects_through_an_endpoint(log: &Log, event: &Event) -> bool {
    if event.origin != Origin::NetworkActivity || event.outcome == Outcome::Blocked {
        return false;
    }
    let is_on_objects = match event.operation {
        Operation::Read(Slot::Labels) | Operation::Write(Slot::Labels) => {
            !log.keys.get(event.key).is_empty()
        }
        other => other.carries_messages(),
    };
    is_on_objects && !log.words.get(event.bucket).is_empty()
}

impl Group {
    fn describe(self, log: &Log) -> SeenPrincipal {
        let buckets = BTreeSet::from_iter(self.buckets.iter().map(|bucket| log.words.get(*bucket)));
        SeenPrincipal {
            principal: group_of(log.words.get(self.principal)),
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
