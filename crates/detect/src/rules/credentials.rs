//! `credentials-outside`: the credentials of a sandbox that sits in a VPC, used from somewhere else.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{Hit, Trail, What};
use crate::Question;
use crate::log::{Log, Word};
use crate::operation::Outcome;
use crate::parties::{Parties, Party, Place};
use crate::report::Severity;

#[derive(Default)]
struct Total {
    trail: Trail,
    addresses: BTreeSet<Word>,
    refused: u64,
    bytes_read: u64,
    bytes_written: u64,
    is_same_session: bool,
}

/// Where the sandboxes are. Each entry is the first request that shows it.
#[derive(Default)]
struct Inside {
    /// By `Party::id`.
    sessions: HashMap<u32, u32>,
    /// The same, for the requests that name an endpoint of the user's.
    sessions_at_own_endpoint: HashMap<u32, u32>,
    /// By `Party::group`.
    roles: HashMap<u32, u32>,
    /// A VPC can have public addresses, and an access log does not name its endpoint.
    addresses: HashSet<Word>,
}

impl Inside {
    fn of(log: &Log, parties: &Parties) -> Self {
        let mut inside = Self::default();
        let mut is_done = vec![false; log.actors.len()];
        for (at, event) in (0..).zip(&log.events) {
            let party = parties.by(event);
            let is_in_a_vpc = matches!(party.place, Place::Vpc | Place::ForeignVpc);
            if std::mem::replace(&mut is_done[event.actor as usize], true) || !is_in_a_vpc {
                continue;
            }
            inside.addresses.insert(log.actor(event).address);
            // Without a name, a principal stands for a whole account or for all unsigned requests.
            let has_a_name = log.words.get(log.actor(event).principal).contains('/');
            if party.is_sandbox && !party.is_guest && has_a_name {
                inside.sessions.entry(party.id).or_insert(at);
                inside.roles.entry(party.group).or_insert(at);
                if party.place == Place::Vpc && party.has_endpoint {
                    inside
                        .sessions_at_own_endpoint
                        .entry(party.id)
                        .or_insert(at);
                }
            }
        }
        inside
    }

    /// The request from inside that makes this party's place the wrong one.
    fn contrast(&self, party: Party, address: Word) -> Option<u32> {
        match party.place {
            Place::Internet if !self.addresses.contains(&address) => {
                let of_role = self.roles.get(&party.group).filter(|_| party.is_sandbox);
                self.sessions.get(&party.id).or(of_role).copied()
            }
            Place::ForeignVpc => self.sessions_at_own_endpoint.get(&party.id).copied(),
            _ => None,
        }
    }
}

pub fn find(log: &Log, parties: &Parties, question: &Question) -> Vec<Hit> {
    if parties
        .all()
        .iter()
        .all(|party| matches!(party.place, Place::Vpc | Place::Unknown))
    {
        return Vec::new();
    }
    let inside = Inside::of(log, parties);
    let mut totals = HashMap::<u32, Total>::default();
    for (at, event) in (0..).zip(&log.events) {
        let party = parties.by(event);
        let address = log.actor(event).address;
        let Some(first_inside) = inside.contrast(party, address) else {
            continue;
        };
        let sandbox = parties.by(log.event(first_inside));
        if party.is_declared_to(sandbox) {
            continue;
        }
        let total = totals.entry(party.id).or_default();
        if total.trail.count == 0 {
            total.trail.push(log, first_inside);
            // The finding is about the buckets that were reached from outside.
            total.trail.buckets.clear();
            total.is_same_session = sandbox.id == party.id;
        }
        total.trail.push(log, at);
        total.addresses.insert(address);
        if event.outcome != Outcome::Done {
            total.refused += 1;
        } else if event.operation.changes() {
            total.bytes_written = total.bytes_written.saturating_add(event.bytes);
        } else {
            total.bytes_read = total.bytes_read.saturating_add(event.bytes);
        }
    }
    totals
        .into_values()
        .map(|total| hit(total, question))
        .collect()
}

fn hit(total: Total, question: &Question) -> Hit {
    let Total {
        trail,
        addresses,
        refused,
        bytes_read,
        bytes_written,
        is_same_session,
    } = total;
    let all_were_refused = refused + 1 == trail.count;
    let severity = if is_same_session && !all_were_refused {
        Severity::High
    } else if is_same_session || question.names_sandboxes() {
        Severity::Medium
    } else {
        // Many ordinary roles are used both in a VPC and outside one.
        Severity::Low
    };
    Hit {
        what: What::Credentials {
            addresses,
            refused,
            bytes_read,
            bytes_written,
            is_same_session,
        },
        severity,
        sandbox: trail.first[0],
        trail,
    }
}
