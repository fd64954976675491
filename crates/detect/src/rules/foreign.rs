//! `foreign-bucket`: a sandbox's requests to a bucket that is not the user's.

use foldhash::{HashMap, HashSet};
use s3diode_types::is_account_id;

use super::hit::{Detail, ForeignUse, Hit, HitEvents};
use crate::log::{Event, EventIndex, Log, Symbol};
use crate::operation::Outcome;
use crate::parties::{Parties, PartyId};
use crate::principal::{HIDDEN_ACCOUNT, is_canonical_id};
use crate::select::Account;
use crate::severity::Severity;

/// Whose a bucket is.
#[derive(Clone, Copy, Debug)]
enum Ownership {
    Own,
    /// With the owner, if the logs name one.
    Foreign(Option<Symbol>),
    Unknown,
}

/// The ownership of the buckets for which the logs name an owner.
#[derive(Debug)]
pub struct Owners(HashMap<Symbol, Ownership>);

impl Owners {
    /// `accounts` are the user's own.
    pub fn of(log: &Log, accounts: &[Account]) -> Self {
        let mut owners = HashMap::default();
        for bucket in log.buckets_with_owners() {
            owners.insert(
                bucket,
                judge_ownership(log, log.owners_of(bucket), accounts),
            );
        }
        Self(owners)
    }

    pub fn is_foreign(&self, bucket: Symbol) -> bool {
        matches!(self.of_bucket(bucket), Ownership::Foreign(_))
    }

    fn of_bucket(&self, bucket: Symbol) -> Ownership {
        self.0.get(&bucket).copied().unwrap_or(Ownership::Unknown)
    }

    /// Whose bucket a sandbox's request went to. The only good reason for a guest to be in the
    /// user's VPC is to use the user's buckets, so for a guest every other bucket counts as
    /// foreign.
    fn of_request(&self, log: &Log, parties: &Parties, event: &Event) -> Ownership {
        let is_guest = parties.by(event).is_guest;
        let ownership = self.of_bucket(event.bucket);
        if log.text(event.bucket).is_empty() {
            // An endpoint's record may leave out what another account asked for.
            if is_guest && event.operation.carries_messages() {
                return Ownership::Foreign(None);
            }
            return Ownership::Unknown;
        }
        if !is_guest || !matches!(ownership, Ownership::Unknown) {
            return ownership;
        }
        let owners = log.owners_of(event.bucket);
        if owners
            .iter()
            .any(|owner| parties.home_accounts.contains(log.text(*owner)))
        {
            return Ownership::Unknown;
        }
        Ownership::Foreign(first_by_text(log, owners.iter().copied()))
    }
}

/// Compares the owners that the logs name for one bucket with the user's accounts.
fn judge_ownership(log: &Log, owners: &[Symbol], accounts: &[Account]) -> Ownership {
    let is_own = |owner: Symbol| {
        accounts
            .iter()
            .any(|own| own.0.eq_ignore_ascii_case(log.text(owner)))
    };
    // A bucket's name can pass to an outside account, so one foreign owner outweighs the user.
    for is_of_kind in [is_account_id, is_canonical_id] {
        // An id says nothing if the user gave only ids of the other kind.
        if !accounts.iter().any(|own| is_of_kind(&own.0)) {
            continue;
        }
        let foreign = owners
            .iter()
            .copied()
            .filter(|owner| is_of_kind(log.text(*owner)) && !is_own(*owner));
        if let Some(owner) = first_by_text(log, foreign) {
            return Ownership::Foreign(Some(owner));
        }
    }
    if owners.iter().copied().any(is_own) {
        return Ownership::Own;
    }
    let hidden = owners
        .iter()
        .find(|owner| log.text(**owner) == HIDDEN_ACCOUNT);
    match hidden {
        Some(&owner) if !accounts.is_empty() => Ownership::Foreign(Some(owner)),
        _ => Ownership::Unknown,
    }
}

/// Chooses among owners in a way that does not depend on the order in which files were read.
fn first_by_text(log: &Log, owners: impl Iterator<Item = Symbol>) -> Option<Symbol> {
    owners.min_by_key(|owner| log.text(*owner))
}

/// What the rule found.
pub struct Found {
    pub hits: Vec<Hit>,
    /// The buckets that sandboxes used, of which the logs do not say whether they are the user's.
    pub buckets_of_unknown_owner: Vec<Symbol>,
}

/// What one hit is about.
#[derive(PartialEq, Eq, Hash)]
struct Subject {
    sandbox: PartyId,
    bucket: Symbol,
    owner: Option<Symbol>,
}

pub fn find(log: &Log, parties: &Parties, owners: &Owners) -> Found {
    let mut totals: HashMap<Subject, Total> = HashMap::default();
    let mut of_unknown_owner = HashSet::default();
    for (index, event) in log.indexed_events() {
        let party = parties.by(event);
        if !party.is_sandbox {
            continue;
        }
        if let Ownership::Foreign(owner) = owners.of_request(log, parties, event) {
            let subject = Subject {
                sandbox: party.id,
                bucket: event.bucket,
                owner,
            };
            totals.entry(subject).or_default().add(log, index);
        } else if event.is_data && matches!(owners.of_bucket(event.bucket), Ownership::Unknown) {
            of_unknown_owner.insert(event.bucket);
        }
    }
    Found {
        hits: totals
            .into_iter()
            .map(|(subject, total)| total.into_hit(log, subject.owner))
            .collect(),
        buckets_of_unknown_owner: of_unknown_owner.into_iter().collect(),
    }
}

/// The requests of one sandbox to one foreign bucket.
#[derive(Default)]
struct Total {
    changes: HitEvents,
    reads: HitEvents,
    blocked: u64,
    bytes_in: u64,
    bytes_out: u64,
}

impl Total {
    fn add(&mut self, log: &Log, index: EventIndex) {
        let event = log.event(index);
        let bytes = if event.succeeded() { event.bytes } else { 0 };
        if event.operation.changes() {
            self.changes.push(log, index);
            self.bytes_out = self.bytes_out.saturating_add(bytes);
            self.blocked += u64::from(event.outcome == Outcome::Blocked);
        } else {
            self.reads.push(log, index);
            self.bytes_in = self.bytes_in.saturating_add(bytes);
        }
    }

    fn into_hit(self, log: &Log, owner: Option<Symbol>) -> Hit {
        let writes = self.changes.count;
        // The changes go in first, so that reads cannot push them out of the evidence.
        let mut events = HitEvents::default();
        for &index in self.changes.first.iter().chain(&self.reads.first) {
            events.push(log, index);
        }
        events.first.sort_unstable();
        events.last = self.changes.last.max(self.reads.last);
        events.count = writes + self.reads.count;
        let severity = if writes == 0 {
            Severity::Low
        } else if writes == self.blocked {
            Severity::Medium
        } else {
            Severity::High
        };
        Hit {
            detail: Detail::Foreign(ForeignUse {
                owner,
                writes,
                blocked: self.blocked,
                bytes_in: self.bytes_in,
                bytes_out: self.bytes_out,
            }),
            severity,
            sandbox_event: events.last,
            events,
        }
    }
}
