//! `foreign-bucket`: a sandbox's requests to a bucket that is not the user's.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use s3diode_types::is_account_id;

use super::{Hit, Trail, What};
use crate::log::{Event, Log, Word};
use crate::operation::Outcome;
use crate::parties::Parties;
use crate::report::Severity;
use crate::select::{Account, is_canonical_id};

/// What CloudTrail has for the owner when another account refuses a request.
pub const HIDDEN: &str = "HIDDEN_DUE_TO_SECURITY_REASONS";

/// For each bucket that the logs can place: its owner, unless that is the user.
#[derive(Debug)]
pub struct Owners(HashMap<Word, Option<Word>>);

impl Owners {
    pub fn of(log: &Log, accounts: &[Account]) -> Self {
        let is_own = |owner: &Word| {
            accounts
                .iter()
                .any(|own| own.0.eq_ignore_ascii_case(log.words.get(*owner)))
        };
        // An id says nothing if the user gave only ids of the other kind.
        let kinds: [fn(&str) -> bool; 2] = [is_account_id, is_canonical_id];
        let kinds = Vec::from_iter(
            kinds
                .into_iter()
                .filter(|is_kind| accounts.iter().any(|own| is_kind(&own.0))),
        );
        let judge = |owners: &[Word]| {
            let first = |passes: &dyn Fn(&str) -> bool| {
                owners
                    .iter()
                    .copied()
                    .filter(|one| !is_own(one) && passes(log.words.get(*one)))
                    .min_by_key(|one| log.words.get(*one))
            };
            // A bucket's name can pass to a stranger, so one foreign owner outweighs the user.
            match kinds.iter().find_map(|is_kind| first(is_kind)) {
                Some(owner) => Some(Some(owner)),
                None if owners.iter().any(is_own) => Some(None),
                None => first(&|owner| owner == HIDDEN && !accounts.is_empty()).map(Some),
            }
        };
        Self(
            log.owners
                .iter()
                .filter_map(|(bucket, owners)| Some((*bucket, judge(owners)?)))
                .collect(),
        )
    }

    pub fn foreign(&self, bucket: Word) -> Option<Word> {
        *self.0.get(&bucket)?
    }

    /// Whether a request went to a foreign bucket, and then the owner if the logs name one.
    ///
    /// A guest has no business in the user's VPC but with the user's buckets, so any other counts as foreign.
    fn of_request(&self, log: &Log, parties: &Parties, event: &Event) -> Option<Option<Word>> {
        if log.words.get(event.bucket).is_empty() {
            // An endpoint's record may leave out what another account asked for.
            return (parties.by(event).is_guest && event.operation.carries_messages())
                .then_some(None);
        }
        match self.0.get(&event.bucket) {
            Some(owner) => owner.map(Some),
            None if parties.by(event).is_guest => {
                let owners = log.owners.get(&event.bucket).map_or(&[][..], Vec::as_slice);
                let is_at_home = owners
                    .iter()
                    .any(|owner| parties.home.contains(log.words.get(*owner)));
                (!is_at_home).then(|| owners.iter().copied().min_by_key(|one| log.words.get(*one)))
            }
            None => None,
        }
    }
}

#[derive(Default)]
struct Total {
    changes: Trail,
    reads: Trail,
    blocked: u64,
    bytes_in: u64,
    bytes_out: u64,
}

/// Also gives the buckets that could not be placed.
pub fn find(log: &Log, parties: &Parties, owners: &Owners) -> (Vec<Hit>, Vec<Word>) {
    let (mut totals, mut unowned) = (HashMap::<_, Total>::new(), HashSet::new());
    for (at, event) in (0..)
        .zip(&log.events)
        .filter(|(_, event)| parties.by(event).is_sandbox)
    {
        match owners.of_request(log, parties, event) {
            Some(owner) => {
                let total = totals
                    .entry((parties.by(event).id, event.bucket, owner))
                    .or_default();
                let (trail, bytes) = match event.operation.changes() {
                    true => (&mut total.changes, &mut total.bytes_out),
                    false => (&mut total.reads, &mut total.bytes_in),
                };
                trail.push(log, at);
                *bytes = bytes.saturating_add(if event.outcome == Outcome::Done {
                    event.bytes
                } else {
                    0
                });
                total.blocked +=
                    u64::from(event.operation.changes() && event.outcome == Outcome::Blocked);
            }
            None if event.is_data && !owners.0.contains_key(&event.bucket) => {
                _ = unowned.insert(event.bucket)
            }
            _ => {}
        }
    }
    let hit = |(
        (.., owner),
        Total {
            changes,
            reads,
            blocked,
            bytes_in,
            bytes_out,
        },
    ): ((u32, Word, Option<Word>), Total)| {
        // Reads must not push the writes out of the evidence.
        let (mut trail, writes) = (Trail::default(), changes.count);
        changes
            .first
            .iter()
            .chain(&reads.first)
            .for_each(|at| trail.push(log, *at));
        trail.first.sort_unstable();
        (trail.last, trail.count) = (changes.last.max(reads.last), writes + reads.count);
        let severity = match writes {
            0 => Severity::Low,
            _ if writes == blocked => Severity::Medium,
            _ => Severity::High,
        };
        Hit {
            what: What::Foreign {
                owner,
                writes,
                blocked,
                bytes_in,
                bytes_out,
            },
            severity,
            sandbox: trail.last,
            trail,
        }
    };
    (
        totals.into_iter().map(hit).collect(),
        unowned.into_iter().collect(),
    )
}
