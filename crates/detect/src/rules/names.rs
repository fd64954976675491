//! `names`: data in the keys and prefixes that a sandbox made up. A refused request reaches the
//! owner's log too.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::estimate::{self, Estimate};
use super::foreign::Owners;
use super::hit::{DataInNames, Detail, Hit, HitEvents};
use crate::log::{Event, EventIndex, Log, Symbol};
use crate::moment::Moment;
use crate::operation::Operation;
use crate::parties::{Parties, PartyId};
use crate::severity::Severity;

/// Fewer bytes in one name are an abbreviation or a code that the estimate did not know.
const MIN_BYTES_IN_A_NAME: u32 = 6;
/// The fewest bytes in all of a sandbox's names that make a hit.
const MIN_BYTES: u64 = 200;
/// From this many bytes, the severity is high.
const HIGH_BYTES: u64 = 4096;

/// How a sandbox came to use a name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// The sandbox wrote an object of this name.
    Written,
    /// The sandbox found the name, and did not make it up.
    Found,
    /// No object is known to have the name.
    Missing,
}

pub fn find(log: &Log, parties: &Parties, owners: &Owners) -> Vec<Hit> {
    let candidates = events_with_odd_names(log);
    let provenance = Provenance::of(log, parties, &candidates);
    let mut counter = Counter::default();
    // A part of a name counts once for each sandbox, under the first of these uses.
    for usage in [Use::Written, Use::Found, Use::Missing] {
        for &index in &candidates {
            let event = log.event(index);
            let party = parties.by(event);
            if !party.is_sandbox || provenance.use_of(event) != usage {
                continue;
            }
            let segments = estimate::segments(log.key(event))
                .filter(|segment| !provenance.was_given(segment, event.time));
            // A name that was found is estimated too, so that its parts count as used already.
            let estimate = counter.estimate_new_parts(party.id, segments, usage != Use::Missing);
            if usage != Use::Found {
                counter.add(log, owners, party.id, index, estimate);
            }
        }
    }
    counter.into_hits()
}

/// The events whose name would carry data under the strictest estimate. No other name can count.
fn events_with_odd_names(log: &Log) -> Vec<EventIndex> {
    let is_odd: Vec<bool> = (0..log.keys.len())
        .into_par_iter()
        .map(|index| {
            let segments = estimate::segments(log.keys.at(index));
            estimate::of(segments, false, |_| true).bytes >= MIN_BYTES_IN_A_NAME
        })
        .collect();
    log.find(|event| is_odd[event.key.index()])
}

/// Where the odd names came from. A name that was there before a sandbox wrote it, or that others
/// wrote, is not the sandbox's message.
#[derive(Default)]
struct Provenance<'a> {
    /// The keys that a successful read or write shows to be those of objects.
    existing: HashSet<Symbol>,
    /// When a sandbox first tried to change each key.
    first_changed: HashMap<Symbol, Moment>,
    /// The segments of the names that no sandbox made up, each with the time at which it was first
    /// seen.
    given_segments: HashMap<&'a str, Moment>,
}

impl<'a> Provenance<'a> {
    fn of(log: &'a Log, parties: &Parties, candidates: &[EventIndex]) -> Self {
        let mut provenance = Self::default();
        for &index in candidates {
            let event = log.event(index);
            if parties.by(event).is_sandbox && event.operation.changes() {
                provenance
                    .first_changed
                    .entry(event.key)
                    .or_insert(event.time);
            }
        }
        for &index in candidates {
            let event = log.event(index);
            if !shows_an_object(event) {
                continue;
            }
            let is_first_sight = provenance.existing.insert(event.key);
            if !is_first_sight {
                continue;
            }
            let changed = provenance.first_changed.get(&event.key);
            if changed.is_none_or(|changed| event.time < *changed) {
                for segment in estimate::segments(log.key(event)) {
                    provenance
                        .given_segments
                        .entry(segment)
                        .or_insert(event.time);
                }
            }
        }
        provenance
    }

    fn use_of(&self, event: &Event) -> Use {
        if !self.existing.contains(&event.key) {
            Use::Missing
        } else if matches!(event.operation, Operation::Write(_))
            || (!event.succeeded() && self.first_changed.contains_key(&event.key))
        {
            Use::Written
        } else {
            Use::Found
        }
    }

    /// Whether, by this time, a segment had been seen in a name that no sandbox made up.
    fn was_given(&self, segment: &str, time: Moment) -> bool {
        self.given_segments
            .get(segment)
            .is_some_and(|first| *first <= time)
    }
}

fn shows_an_object(event: &Event) -> bool {
    event.succeeded() && matches!(event.operation, Operation::Read(_) | Operation::Write(_))
}

/// Adds up the data in each sandbox's names.
#[derive(Default)]
struct Counter<'a> {
    /// The segments and the tokens that each sandbox has used. Repeating them carries nothing new.
    used_segments: HashSet<(PartyId, &'a str)>,
    used_tokens: HashSet<(PartyId, &'a [u8])>,
    totals: HashMap<PartyId, Total>,
    /// The totals of what the estimate excused as ids.
    totals_in_ids: HashMap<PartyId, Total>,
}

impl<'a> Counter<'a> {
    /// Estimates the parts of a name that the sandbox has not used before, and marks them as used.
    fn estimate_new_parts(
        &mut self,
        sandbox: PartyId,
        segments: impl Iterator<Item = &'a str>,
        exists: bool,
    ) -> Estimate {
        let new_segments =
            segments.filter(|segment| self.used_segments.insert((sandbox, *segment)));
        estimate::of(new_segments, exists, |token| {
            self.used_tokens.insert((sandbox, token))
        })
    }

    fn add(
        &mut self,
        log: &Log,
        owners: &Owners,
        sandbox: PartyId,
        index: EventIndex,
        estimate: Estimate,
    ) {
        if estimate.bytes_in_ids > 0 {
            let total = self.totals_in_ids.entry(sandbox).or_default();
            total.add(log, index, estimate.bytes_in_ids);
        }
        if estimate.bytes >= MIN_BYTES_IN_A_NAME {
            let total = self.totals.entry(sandbox).or_default();
            total.add(log, index, estimate.bytes);
            if owners.is_foreign(log.event(index).bucket) {
                total.data.foreign_bytes += u64::from(estimate.bytes);
            }
        }
    }

    fn into_hits(mut self) -> Vec<Hit> {
        let mut hits = Vec::new();
        for (sandbox, total) in self.totals {
            if total.data.bytes < MIN_BYTES {
                continue;
            }
            self.totals_in_ids.remove(&sandbox);
            let is_high = total.data.bytes >= HIGH_BYTES || total.data.foreign_bytes >= MIN_BYTES;
            hits.push(total.into_hit(if is_high {
                Severity::High
            } else {
                Severity::Medium
            }));
        }
        // Code can imitate ids, so a sandbox that has no other hit gets one of low severity for
        // them.
        for total in self.totals_in_ids.into_values() {
            if total.data.bytes >= MIN_BYTES {
                hits.push(total.into_hit(Severity::Low));
            }
        }
        hits
    }
}

#[derive(Default)]
struct Total {
    events: HitEvents,
    data: DataInNames,
}

impl Total {
    fn add(&mut self, log: &Log, index: EventIndex, bytes: u32) {
        self.events.push(log, index);
        self.data.bytes += u64::from(bytes);
        self.data.failed += u64::from(!log.event(index).succeeded());
    }

    fn into_hit(mut self, severity: Severity) -> Hit {
        self.events.first.sort_unstable();
        Hit {
            detail: Detail::Names(self.data),
            severity,
            sandbox_event: self.events.last,
            events: self.events,
        }
    }
}
