//! Messages that are names alone: a listing shows the objects that others have put below its
//! prefix.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::messages::{Messages, WRITES_IN_A_SECOND};
use crate::limits;
use crate::log::{Event, EventIndex, Listing, Log, Origin, Symbol};
use crate::moment::Moment;
use crate::operation::{Operation, Slot};
use crate::parties::{Parties, PartyId};

/// Giving a write to a prefix costs memory, unlike the other steps, so it counts as this many
/// pairs.
const COST_OF_ASSIGNING: usize = 10;
/// Clients look for a folder by listing one or two keys, so only that many first names are tracked.
const FIRST_NAMES: usize = 2;

/// A prefix that was listed.
struct Prefix<'a> {
    bucket: Symbol,
    text: &'a str,
    /// The index of the longest other listed prefix that this one starts with.
    parent: Option<usize>,
    listings: Vec<EventIndex>,
    writes: Vec<WriteBelow>,
    /// The lowest names written below the prefix so far that are never deleted, in sorted order.
    first_names: Vec<&'a str>,
}

/// A write below a listed prefix.
#[derive(Clone, Copy)]
struct WriteBelow {
    write: EventIndex,
    /// Whether a listing by folder shows something new for it: the name itself, or a new folder.
    shows_by_folder: bool,
    /// How many names are known to sort before it, up to [`FIRST_NAMES`].
    names_before: u8,
}

impl WriteBelow {
    /// A listing that asks for only the first keys does not show a later name.
    fn shows_in(self, listing: Listing) -> bool {
        if listing.by_folder && !self.shows_by_folder {
            return false;
        }
        // The names before this one may all be in one folder, which is a single entry.
        let entries_before = if listing.by_folder {
            self.names_before.min(1)
        } else {
            self.names_before
        };
        listing.first_keys.is_none_or(|keys| entries_before < keys)
    }
}

/// How many more pairs of a write and a listing may be compared.
struct Budget(usize);

struct OverBudget;

impl Budget {
    fn spend(&mut self, pairs: usize) -> Result<(), OverBudget> {
        self.0 = self.0.checked_sub(pairs).ok_or(OverBudget)?;
        Ok(())
    }
}

/// Adds the messages that listings of objects and of unfinished uploads carried.
pub fn add_messages(messages: &mut Messages<'_>) {
    let log = messages.log;
    let mut last_seen = vec![Moment::default(); messages.parties.id_count];
    for event in &log.events {
        last_seen[messages.parties.by(event).id as usize] = event.time;
    }
    let mut budget = Budget(limits::pairs(log.events.len()));
    for slot in [Slot::Contents, Slot::Parts] {
        let mut prefixes = listed_prefixes(log, candidates(messages, Operation::List(slot)));
        if prefixes.is_empty() {
            continue;
        }
        let writes = candidates(messages, Operation::Write(slot));
        if assign_writes(messages, &mut prefixes, writes, &mut budget).is_err() {
            messages.is_incomplete = true;
        }
        for prefix in prefixes.iter().filter(|prefix| !prefix.writes.is_empty()) {
            if match_listings(messages, prefix, &last_seen, &mut budget).is_err() {
                messages.is_incomplete = true;
                return;
            }
        }
    }
}

/// The successful events of an operation, by parties that are active enough for a loop.
fn candidates(messages: &Messages<'_>, operation: Operation) -> Vec<EventIndex> {
    messages.log.find(|event| {
        event.operation == operation
            && event.succeeded()
            && event.origin != Origin::NetworkActivity
            && messages.is_by_active_group(event)
    })
}

/// Groups listings by their prefix. The result is sorted by bucket and text.
fn listed_prefixes(log: &Log, listings: Vec<EventIndex>) -> Vec<Prefix<'_>> {
    let mut by_prefix: HashMap<(Symbol, Symbol), Vec<EventIndex>> = HashMap::default();
    for index in listings {
        let event = log.event(index);
        by_prefix
            .entry((event.bucket, event.key))
            .or_default()
            .push(index);
    }
    let mut prefixes = Vec::with_capacity(by_prefix.len());
    for ((bucket, key), listings) in by_prefix {
        prefixes.push(Prefix {
            bucket,
            text: log.keys.get(key),
            parent: None,
            listings,
            writes: Vec::new(),
            first_names: Vec::new(),
        });
    }
    prefixes.par_sort_unstable_by_key(|prefix| (prefix.bucket, prefix.text));
    for index in 1..prefixes.len() {
        let Prefix { bucket, text, .. } = prefixes[index];
        prefixes[index].parent = longest_prefix(&prefixes[..index], bucket, text);
    }
    prefixes
}

/// The index of the longest listed prefix of a name. `earlier` holds the prefixes that sort before
/// the name, and every prefix of the name is the last of those or an ancestor of the last.
fn longest_prefix(earlier: &[Prefix<'_>], bucket: Symbol, name: &str) -> Option<usize> {
    let mut index = earlier.len().checked_sub(1)?;
    loop {
        let prefix = &earlier[index];
        if prefix.bucket == bucket && name.starts_with(prefix.text) {
            return Some(index);
        }
        index = prefix.parent?;
    }
}

/// Gives each prefix the writes below it.
fn assign_writes<'a>(
    messages: &Messages<'a>,
    prefixes: &mut [Prefix<'a>],
    writes: Vec<EventIndex>,
    budget: &mut Budget,
) -> Result<(), OverBudget> {
    let log = messages.log;
    // Each entry is a prefix's index, and the name of a folder directly below that prefix.
    let mut known_folders = HashSet::default();
    for write in writes {
        let bucket = log.event(write).bucket;
        let key = log.key(log.event(write));
        let end = prefixes.partition_point(|prefix| (prefix.bucket, prefix.text) <= (bucket, key));
        let mut next = longest_prefix(&prefixes[..end], bucket, key);
        while let Some(index) = next {
            budget.spend(COST_OF_ASSIGNING)?;
            let prefix = &mut prefixes[index];
            let shows_by_folder = match key[prefix.text.len()..].split_once('/') {
                Some((folder, _)) => known_folders.insert((index, folder)),
                None => true,
            };
            let found = prefix.first_names.binary_search(&key);
            let (Ok(names_before) | Err(names_before)) = found;
            prefix.writes.push(WriteBelow {
                write,
                shows_by_folder,
                names_before: names_before as u8,
            });
            if found.is_err() && messages.deleted_at(write).is_none() {
                prefix.first_names.insert(names_before, key);
                prefix.first_names.truncate(FIRST_NAMES);
            }
            next = prefix.parent;
        }
    }
    Ok(())
}

/// Adds the messages of one prefix. A listing gives one message for each writer: that writer's
/// latest write, with the length of all of its new names. Writes in the listing's own second are
/// messages of their own, because their order is not logged.
fn match_listings(
    messages: &mut Messages<'_>,
    prefix: &Prefix<'_>,
    last_seen: &[Moment],
    budget: &mut Budget,
) -> Result<(), OverBudget> {
    let log = messages.log;
    let parties = messages.parties;
    let mut history = History::new(log, parties, &prefix.writes, last_seen);
    let mut by_writer: HashMap<PartyId, NewNames> = HashMap::default();
    for &index in &prefix.listings {
        let listing = log.event(index);
        let unseen = history.unseen_by(listing);
        let recent = &prefix.writes[unseen.recent];
        budget.spend(unseen.earlier.len() + recent.len())?;

        let mut of_this_second = Vec::new();
        for &below in unseen.earlier.iter().chain(recent) {
            if !is_shown(messages, below, listing) {
                continue;
            }
            let write = log.event(below.write);
            let bytes = (log.key(write).len() - prefix.text.len()) as u64;
            if write.time == listing.time && of_this_second.len() < WRITES_IN_A_SECOND {
                of_this_second.push(NewNames {
                    latest_write: below.write,
                    bytes,
                });
            } else {
                let names = by_writer.entry(parties.by(write).source).or_default();
                names.latest_write = names.latest_write.max(below.write);
                names.bytes += bytes;
            }
        }
        for (_, names) in by_writer.drain() {
            messages.add(names.latest_write, index, names.bytes);
        }
        for names in of_this_second {
            messages.add(names.latest_write, index, names.bytes);
        }
    }
    Ok(())
}

/// Whether a listing shows a write. A deleted object is only in a listing of versions.
fn is_shown(messages: &Messages<'_>, below: WriteBelow, event: &Event) -> bool {
    if !below.shows_in(event.listing) {
        return false;
    }
    event.listing.has_versions
        || messages
            .deleted_at(below.write)
            .is_none_or(|deleted| deleted >= event.time)
}

/// The names of one writer that are new in a listing.
#[derive(Default)]
struct NewNames {
    latest_write: EventIndex,
    bytes: u64,
}

/// Goes through the writes below one prefix in step with its listings, and keeps track of what each
/// lister has seen.
struct History<'a> {
    log: &'a Log,
    parties: &'a Parties,
    writes: &'a [WriteBelow],
    /// The time of each principal's last event, by `Party::id`.
    last_seen: &'a [Moment],
    /// How many of the writes came before the second of the current listing.
    passed: usize,
    /// The latest of the passed writes of each `Party::source`.
    latest: HashMap<PartyId, WriteBelow>,
    /// Like `latest`, for the writes that a listing by folder shows.
    latest_by_folder: HashMap<PartyId, WriteBelow>,
    /// By the lister's `Party::source`, and by whether it lists by folder.
    cursors: HashMap<(PartyId, bool), Cursor>,
}

/// How far one lister has got through the writes.
struct Cursor {
    /// The second of its latest listing.
    second: Moment,
    /// How many writes it had surely seen before that second.
    seen_before: usize,
    /// How many writes its listings of that second surely showed.
    seen_by_now: usize,
}

/// The writes that may be new to a listing.
struct Unseen {
    /// For a lister's first listing, the latest write of each writer. These stand for all earlier
    /// writes.
    earlier: Vec<WriteBelow>,
    /// The indexes of the writes since the lister last looked, to the end of this listing's second.
    recent: Range<usize>,
}

impl<'a> History<'a> {
    fn new(
        log: &'a Log,
        parties: &'a Parties,
        writes: &'a [WriteBelow],
        last_seen: &'a [Moment],
    ) -> Self {
        Self {
            log,
            parties,
            writes,
            last_seen,
            passed: 0,
            latest: HashMap::default(),
            latest_by_folder: HashMap::default(),
            cursors: HashMap::default(),
        }
    }

    fn pass_writes_before(&mut self, time: Moment) {
        while let Some(&below) = self.writes.get(self.passed) {
            let write = self.log.event(below.write);
            if write.time >= time {
                return;
            }
            let writer = self.parties.by(write).source;
            self.latest.insert(writer, below);
            if below.shows_by_folder {
                self.latest_by_folder.insert(writer, below);
            }
            self.passed += 1;
        }
    }

    /// The listings have to be given in the order of their times.
    fn unseen_by(&mut self, listing: &Event) -> Unseen {
        self.pass_writes_before(listing.time);
        let lister = self.parties.by(listing);
        let by_folder = listing.listing.by_folder;
        let mut earlier = Vec::new();
        let cursor = self
            .cursors
            .entry((lister.source, by_folder))
            .or_insert_with(|| {
                let latest = if by_folder {
                    &mut self.latest_by_folder
                } else {
                    &mut self.latest
                };
                // A session of the lister's own role that has ended cannot answer. Any other peer
                // may answer from a new session.
                latest.retain(|_, below| {
                    let writer = self.parties.by(self.log.event(below.write));
                    writer.group != lister.group
                        || self.last_seen[writer.id as usize] >= listing.time
                });
                earlier.extend(latest.values().copied());
                Cursor {
                    second: listing.time,
                    seen_before: self.passed,
                    seen_by_now: self.passed,
                }
            });
        if cursor.second != listing.time {
            cursor.second = listing.time;
            cursor.seen_before = cursor.seen_by_now;
            cursor.seen_by_now = self.passed;
        }
        let end = self
            .writes
            .partition_point(|below| self.log.event(below.write).time <= listing.time);
        Unseen {
            earlier,
            recent: cursor.seen_before..end,
        }
    }
}
