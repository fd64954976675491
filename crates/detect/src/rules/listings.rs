//! Messages that are names alone: a listing shows the objects that others have put below its prefix.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use rayon::prelude::*;

use super::messages::{IN_A_SECOND, Messages};
use crate::limits;
use crate::log::{Listing, Log, Origin, Word};
use crate::moment::Moment;
use crate::operation::{Operation, Outcome, Slot};

/// A prefix that was listed.
struct Prefix<'a> {
    bucket: Word,
    text: &'a str,
    /// The longest other one that it starts with.
    parent: Option<usize>,
    listings: Vec<u32>,
    writes: Vec<Placed>,
    /// The two first names below it that are never deleted, so far.
    first_names: Vec<&'a str>,
}

#[derive(Clone, Copy)]
struct Placed {
    write: u32,
    /// A listing by folder has something new for it.
    is_new_folder: bool,
    /// So many names are known to come before it, up to two.
    behind: u8,
}

impl Placed {
    /// Clients look for a folder by listing one or two keys, and see no later ones.
    fn shows_in(self, listing: Listing) -> bool {
        let behind = if listing.by_folder {
            self.behind.min(1)
        } else {
            self.behind
        };
        (self.is_new_folder || !listing.by_folder)
            && listing.first_keys.is_none_or(|keys| behind < keys)
    }
}

pub fn follow(messages: &mut Messages<'_>) {
    let (log, parties) = (messages.log, messages.parties);
    let mut last_seen = vec![Moment::default(); parties.count];
    log.events
        .iter()
        .for_each(|event| last_seen[parties.by(event).id as usize] = event.time);
    let mut pairs = limits::PAIRS.0.max(limits::PAIRS.1 * log.events.len());
    for slot in [Slot::Contents, Slot::Parts] {
        let all = |operation| {
            log.find(|event| {
                event.operation == operation
                    && event.outcome == Outcome::Done
                    && event.origin != Origin::NetworkActivity
                    && messages.talks(event)
            })
        };
        let mut prefixes = prefixes(log, all(Operation::List(slot)));
        if !prefixes.is_empty()
            && place(
                messages,
                &mut prefixes,
                all(Operation::Write(slot)),
                &mut pairs,
            )
            .is_none()
        {
            messages.is_incomplete = true;
        }
        for prefix in prefixes.iter().filter(|prefix| !prefix.writes.is_empty()) {
            if deliver(messages, prefix, &last_seen, &mut pairs).is_none() {
                messages.is_incomplete = true;
                return;
            }
        }
    }
}

fn prefixes(log: &Log, listings: Vec<u32>) -> Vec<Prefix<'_>> {
    let mut by_prefix = HashMap::<_, Vec<u32>>::new();
    for at in listings {
        by_prefix
            .entry((log.event(at).bucket, log.event(at).key))
            .or_default()
            .push(at);
    }
    let mut all = Vec::from_iter(
        by_prefix
            .into_iter()
            .map(|((bucket, key), listings)| Prefix {
                bucket,
                text: log.keys.get(key),
                parent: None,
                listings,
                writes: Vec::new(),
                first_names: Vec::new(),
            }),
    );
    all.par_sort_unstable_by_key(|prefix| (prefix.bucket, prefix.text));
    for at in 1..all.len() {
        all[at].parent = longest(&all, Some(at - 1), all[at].bucket, all[at].text);
    }
    all
}

/// In sorted order, every prefix of a name is the one just before the name, or an ancestor of that.
fn longest(all: &[Prefix<'_>], before: Option<usize>, bucket: Word, name: &str) -> Option<usize> {
    std::iter::successors(before, |at| all[*at].parent)
        .find(|at| all[*at].bucket == bucket && name.starts_with(all[*at].text))
}

/// Gives each prefix the writes below it. None if there are too many.
fn place<'a>(
    messages: &Messages<'a>,
    all: &mut [Prefix<'a>],
    writes: Vec<u32>,
    pairs: &mut usize,
) -> Option<()> {
    // Each costs memory, unlike the other steps.
    const WEIGHT: usize = 10;
    let (log, mut folders) = (messages.log, HashSet::new());
    for write in writes {
        let (bucket, key) = (log.event(write).bucket, log.keys.get(log.event(write).key));
        let before = all
            .partition_point(|prefix| (prefix.bucket, prefix.text) <= (bucket, key))
            .checked_sub(1);
        let mut next = longest(all, before, bucket, key);
        while let Some(at) = next {
            *pairs = pairs.checked_sub(WEIGHT)?;
            let folder = key[all[at].text.len()..].split_once('/');
            let Prefix {
                writes,
                first_names,
                ..
            } = &mut all[at];
            let (is_new_folder, found) = (
                folder.is_none_or(|(folder, _)| folders.insert((at, folder))),
                first_names.binary_search(&key),
            );
            writes.push(Placed {
                write,
                is_new_folder,
                behind: found.unwrap_or_else(|behind| behind) as u8,
            });
            if let (Err(behind), None) = (found, messages.deleted(write)) {
                first_names.insert(behind, key);
                first_names.truncate(2);
            }
            next = all[at].parent;
        }
    }
    Some(())
}

/// A listing gives one message for each writer: its latest write, with the length of all its new names.
fn deliver(
    messages: &mut Messages<'_>,
    prefix: &Prefix<'_>,
    last_seen: &[Moment],
    pairs: &mut usize,
) -> Option<()> {
    let (log, parties) = (messages.log, messages.parties);
    let time = |at: u32| log.event(at).time;
    let view = |listing: Listing| usize::from(listing.by_folder);
    // For each view, the latest write of each writer so far. A newcomer sees those, and not every write before them.
    let (mut latest, mut passed) = ([HashMap::new(), HashMap::new()], 0);
    // Of each lister and view: where its listings of this second start, that second, and what they surely show.
    let mut cursors = HashMap::<_, (usize, Moment, usize)>::new();
    let mut new = HashMap::<u32, (u32, u64)>::new();
    for &at in &prefix.listings {
        let listing = log.event(at);
        while let Some(&placed) = prefix
            .writes
            .get(passed)
            .filter(|one| time(one.write) < listing.time)
        {
            for writers in &mut latest[..=usize::from(placed.is_new_folder)] {
                writers.insert(parties.by(log.event(placed.write)).seat, placed);
            }
            passed += 1;
        }
        let end = prefix
            .writes
            .partition_point(|one| time(one.write) <= listing.time);
        let mut earlier = Vec::new();
        let cursor = cursors
            .entry((parties.by(listing).seat, view(listing.listing)))
            .or_insert_with(|| {
                let writers = &mut latest[view(listing.listing)];
                // A session of the lister's own role that has ended cannot answer. Any other peer may take a new one.
                writers.retain(|_, placed| {
                    let writer = parties.by(log.event(placed.write));
                    writer.group != parties.by(listing).group
                        || last_seen[writer.id as usize] >= listing.time
                });
                earlier.extend(writers.values().copied());
                (passed, listing.time, passed)
            });
        if cursor.1 != listing.time {
            *cursor = (cursor.2, listing.time, passed);
        }
        let since = &prefix.writes[cursor.0..end];
        *pairs = pairs.checked_sub(earlier.len() + since.len())?;
        let mut of_this_second = Vec::new();
        for &Placed { write, .. } in earlier
            .iter()
            .chain(since)
            .filter(|one| one.shows_in(listing.listing))
        {
            if listing.listing.has_versions
                || messages
                    .deleted(write)
                    .is_none_or(|deleted| deleted >= listing.time)
            {
                let bytes = (log.keys.get(log.event(write).key).len() - prefix.text.len()) as u64;
                if time(write) == listing.time && of_this_second.len() < IN_A_SECOND {
                    of_this_second.push((write, bytes));
                } else {
                    let entry = new.entry(parties.by(log.event(write)).seat).or_default();
                    *entry = (entry.0.max(write), entry.1 + bytes);
                }
            }
        }
        for (write, bytes) in new.drain().map(|(_, entry)| entry).chain(of_this_second) {
            messages.add(write, at, bytes);
        }
    }
    Some(())
}
