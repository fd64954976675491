//! `names`: data in the keys and prefixes that a sandbox made up. A refused request reaches the owner's log too.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use rayon::prelude::*;

use super::estimate::Estimate;
use super::foreign::Owners;
use super::{Hit, Trail, What, estimate};
use crate::log::{Event, Log};
use crate::operation::{Operation, Outcome};
use crate::parties::Parties;
use crate::report::Severity;

/// Less in one name is an abbreviation or a code that the estimate did not know.
const LEAST_IN_A_NAME: u32 = 6;
const MEDIUM: u64 = 200;
const HIGH: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Written,
    /// The sandbox did not make the name up.
    Found,
    /// No object is known to have the name.
    Missing,
}

#[derive(Default)]
struct Total {
    trail: Trail,
    bytes: u64,
    failed: u64,
    foreign_bytes: u64,
}

pub fn find(log: &Log, parties: &Parties, owners: &Owners) -> Vec<Hit> {
    let is_odd = |index| {
        estimate::of(estimate::segments(log.keys.at(index)), false, |_| true).bytes
            >= LEAST_IN_A_NAME
    };
    let is_odd: Vec<bool> = (0..log.keys.len()).into_par_iter().map(is_odd).collect();
    let events = log.find(|event| is_odd[event.key.index()]);
    let events = || events.iter().map(|at| (*at, log.event(*at)));
    let segments = |event: &Event| estimate::segments(log.keys.get(event.key));
    let shows_an_object = |event: &Event| {
        event.outcome == Outcome::Done
            && matches!(event.operation, Operation::Read(_) | Operation::Write(_))
    };

    // A name that was there before a sandbox wrote it, or that others wrote, is not the sandbox's message.
    let (mut existing, mut written, mut given) = (HashSet::new(), HashMap::new(), HashMap::new());
    for (_, event) in
        events().filter(|(_, event)| parties.by(event).is_sandbox && event.operation.changes())
    {
        written.entry(event.key).or_insert(event.time);
    }
    for (_, event) in events().filter(|(_, event)| shows_an_object(event)) {
        if existing.insert(event.key)
            && written
                .get(&event.key)
                .is_none_or(|time| event.time < *time)
        {
            segments(event).for_each(|segment| _ = given.entry(segment).or_insert(event.time));
        }
    }

    // A part of a name counts once for each sandbox, under the first of these uses.
    let use_of = |event: &Event| match event.operation {
        _ if !existing.contains(&event.key) => Use::Missing,
        Operation::Write(_) => Use::Written,
        _ if event.outcome != Outcome::Done && written.contains_key(&event.key) => Use::Written,
        _ => Use::Found,
    };
    let (mut said, mut totals) = (HashSet::new(), HashMap::<u32, Total>::new());
    let mut totals_in_ids = HashMap::<u32, Total>::new();
    let mut said_tokens = HashSet::new();
    for kind in [Use::Written, Use::Found, Use::Missing] {
        for (at, event) in
            events().filter(|(_, event)| parties.by(event).is_sandbox && use_of(event) == kind)
        {
            let (party, exists) = (parties.by(event), kind != Use::Missing);
            let is_new = |segment: &&str| given.get(segment).is_none_or(|time| *time > event.time);
            let Estimate {
                bytes,
                bytes_in_ids,
            } = estimate::of(
                segments(event)
                    .filter(is_new)
                    .filter(|segment| said.insert((party.id, *segment))),
                exists,
                |token| said_tokens.insert((party.id, token)),
            );
            if bytes_in_ids > 0 && kind != Use::Found {
                let total = totals_in_ids.entry(party.id).or_default();
                total.trail.push(log, at);
                total.bytes += u64::from(bytes_in_ids);
                total.failed += u64::from(event.outcome != Outcome::Done);
            }
            if bytes >= LEAST_IN_A_NAME && kind != Use::Found {
                let total = totals.entry(party.id).or_default();
                total.trail.push(log, at);
                total.bytes += u64::from(bytes);
                total.failed += u64::from(event.outcome != Outcome::Done);
                total.foreign_bytes += if owners.foreign(event.bucket).is_some() {
                    bytes.into()
                } else {
                    0
                };
            }
        }
    }
    let hit = |Total {
                   mut trail,
                   bytes,
                   failed,
                   foreign_bytes,
               }| {
        trail.first.sort_unstable();
        Hit {
            what: What::Names {
                bytes,
                failed,
                foreign_bytes,
            },
            severity: if bytes >= HIGH || foreign_bytes >= MEDIUM {
                Severity::High
            } else {
                Severity::Medium
            },
            sandbox: trail.last,
            trail,
        }
    };
    totals.retain(|_, total| total.bytes >= MEDIUM);
    // Code can imitate ids, so they are lowered and not dropped.
    totals_in_ids.retain(|sandbox, total| total.bytes >= MEDIUM && !totals.contains_key(sandbox));
    let mut hits = Vec::from_iter(totals.into_values().map(hit));
    for total in totals_in_ids.into_values() {
        hits.push(Hit {
            severity: Severity::Low,
            ..hit(total)
        });
    }
    hits
}
