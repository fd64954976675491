//! Looking for many objects or notes in the packs, with one visit to each pack.
//!
//! A pack that cannot be read counts as empty here, so its objects are fetched again.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use s3diode_types::Digest;

use super::folder::Cache;
use super::note;
use super::pack::{Pack, Row, Section, key_start};
use crate::manifest::Cached;

/// A binary search in a pack's file takes about as long as going through this many of its rows.
const ROWS_PER_SEARCH: u64 = 256;
/// A list of fewer keys is not worth starting the threads.
const SORT_IN_PARALLEL_FROM: usize = 10_000;

/// Gives the hash and the size of the object at a position of the caller's list.
pub type ObjectAt<'a> = &'a (dyn Fn(usize) -> (Digest, u64) + Sync);
/// Says whether the caller has been interrupted. The search then ends early, and finds less.
pub type IsStopped<'a> = &'a (dyn Fn() -> bool + Sync);
/// Keeps these objects from every later eviction, and waits for an eviction that is under way.
pub(super) type PinFound<'a> = &'a (dyn Fn(&[Row]) + Sync);

/// The keys of a search. Only their first bytes are copied, since there can be millions.
struct Wanted<F> {
    key_at: F,
    /// Sorted by the whole key.
    slots: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    key_start: u64,
    /// The key's position in the caller's list.
    position: usize,
}

/// The rows of one pack that are wanted. Each row has the slots of all that want it.
#[derive(Default)]
struct Hits<'a> {
    rows: Vec<Row>,
    slots: Vec<&'a [Slot]>,
}

impl<F: Fn(usize) -> Digest + Sync> Wanted<F> {
    fn new(count: usize, key_at: F) -> Self {
        let mut slots = Vec::with_capacity(count);
        for position in 0..count {
            slots.push(Slot {
                key_start: key_start(&key_at(position)),
                position,
            });
        }
        if count < SORT_IN_PARALLEL_FROM {
            slots.sort_unstable_by_key(|slot| slot.key_start);
        } else {
            slots.par_sort_unstable_by_key(|slot| slot.key_start);
        }
        for alike in slots.chunk_by_mut(|a, b| a.key_start == b.key_start) {
            alike.sort_unstable_by_key(|slot| key_at(slot.position));
        }
        Self { key_at, slots }
    }

    fn slots_of(&self, key: Digest) -> &[Slot] {
        let start = key_start(&key);
        let first = self.slots.partition_point(|slot| slot.key_start < start);
        let rest = &self.slots[first..];
        let count = match rest {
            [only, next, ..] if next.key_start != start => usize::from(only.key_start == start),
            _ => rest.partition_point(|slot| slot.key_start == start),
        };
        let alike = &rest[..count];
        let first = alike.partition_point(|slot| (self.key_at)(slot.position) < key);
        let end = alike.partition_point(|slot| (self.key_at)(slot.position) <= key);
        &alike[first..end]
    }

    /// Leaves out the keys for whose first position `is_settled` is true.
    fn hits_in(
        &self,
        pack: &Pack,
        section: Section,
        is_settled: impl Fn(usize) -> bool,
    ) -> io::Result<Hits<'_>> {
        let mut rows = Vec::new();
        if self.slots.len() as u64 * ROWS_PER_SEARCH < pack.count(section) {
            for slot in &self.slots {
                if !is_settled(slot.position) {
                    rows.extend(pack.search(section, (self.key_at)(slot.position))?);
                }
            }
        } else {
            rows = pack.rows(section)?;
        }
        let mut hits = Hits::default();
        for row in rows {
            let slots = self.slots_of(row.key);
            if slots.first().is_some_and(|slot| !is_settled(slot.position)) {
                hits.rows.push(row);
                hits.slots.push(slots);
            }
        }
        Ok(hits)
    }
}

impl Cache {
    /// Gives `visit` the position of each origin that a pack has a note on, with the latest such note.
    pub(super) fn for_each_note(
        &self,
        origins: &[Digest],
        is_stopped: IsStopped<'_>,
        mut visit: impl FnMut(usize, Cached),
    ) {
        let wanted = Wanted::new(origins.len(), |position| origins[position]);
        let mut is_found = vec![false; origins.len()];
        for path in self.packs().unwrap_or_default() {
            if is_stopped() {
                return;
            }
            let Ok(Some(pack)) = Pack::open(&path) else {
                continue;
            };
            let Ok(hits) = wanted.hits_in(&pack, Section::Notes, |at| is_found[at]) else {
                continue;
            };
            let _ = pack.for_each_value(Section::Notes, &hits.rows, |hit, value| {
                for slot in hits.slots[hit] {
                    if !is_found[slot.position]
                        && let Some(cached) = note::decode(hits.rows[hit].key, value)
                    {
                        is_found[slot.position] = true;
                        visit(slot.position, cached);
                    }
                }
            });
        }
    }

    /// Says of each of `count` objects whether a pack has it whole. Every object is hashed.
    ///
    /// Without `pin`, the caller must have pinned the objects already.
    pub(super) fn find_packed(
        &self,
        count: usize,
        object_at: ObjectAt<'_>,
        pin: Option<PinFound<'_>>,
        is_stopped: IsStopped<'_>,
    ) -> Vec<bool> {
        let packs = self.packs().unwrap_or_default();
        if packs.is_empty() || count == 0 {
            return vec![false; count];
        }
        let wanted = Wanted::new(count, |position| object_at(position).0);
        let is_found: Vec<AtomicBool> = (0..count).map(|_| AtomicBool::new(false)).collect();
        packs.par_iter().for_each(|path| {
            if is_stopped() {
                return;
            }
            let is_settled = |position: usize| is_found[position].load(Ordering::Relaxed);
            let Ok(whole) = whole_objects(path, &wanted, is_settled, pin) else {
                return;
            };
            for (row, slots) in whole.rows.iter().zip(whole.slots) {
                for slot in slots {
                    // A lock can state any size for a hash.
                    let (_, size) = object_at(slot.position);
                    if size == u64::from(row.length) {
                        is_found[slot.position].store(true, Ordering::Relaxed);
                    }
                }
            }
        });
        is_found.into_iter().map(AtomicBool::into_inner).collect()
    }
}

/// The wanted objects that the pack at `path` has whole, and that no eviction will take from the cache.
fn whole_objects<'a>(
    path: &Path,
    wanted: &'a Wanted<impl Fn(usize) -> Digest + Sync>,
    is_settled: impl Fn(usize) -> bool,
    pin: Option<PinFound<'_>>,
) -> io::Result<Hits<'a>> {
    while let Some(pack) = Pack::open(path)? {
        let hits = wanted.hits_in(&pack, Section::Objects, &is_settled)?;
        let mut whole = Hits::default();
        pack.for_each_value(Section::Objects, &hits.rows, |hit, bytes| {
            if Digest::of(bytes) == hits.rows[hit].key {
                whole.rows.push(hits.rows[hit]);
                whole.slots.push(hits.slots[hit]);
            }
        })?;
        let Some(pin) = pin else {
            return Ok(whole);
        };
        if whole.rows.is_empty() {
            return Ok(whole);
        }
        pin(&whole.rows);
        // An eviction that began before the pin may have rewritten the pack without these objects.
        if pack.is_still_at(path) {
            return Ok(whole);
        }
    }
    Ok(Hits::default())
}
