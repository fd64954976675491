//! Listing the inputs again after objects have changed during the freeze.
//!
//! A later version of an object, such as a table's pointer, can refer to objects that the first
//! listing lacks. So no object stays in the manifest at a version newer than the last listing.

use std::collections::{BTreeSet, HashMap};
use std::mem;

use s3diode_store::{Cached, staged_identity};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::CancellationToken;

use super::changes::Change;
use super::work::Work;
use crate::observer::{Activity, During, Observer};
use crate::table_formats::{Phase, is_of_a_data_set};

/// How often one freeze may list its inputs, the first time included.
const MAX_LISTINGS: usize = 5;

/// How an object of the new listing relates to the earlier one. An index is into the earlier listing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Same(usize),
    /// The object has changed before, and the version that was fetched may be outdated again.
    Restless(usize),
    /// The object has changed for the first time, or could not be fetched.
    Replaced,
    Added,
}

struct Difference {
    /// The fate of each object of the new listing.
    fates: Vec<Fate>,
    /// The indices of the earlier objects that the new listing lacks.
    removed: Vec<usize>,
}

impl Work<'_> {
    /// Returns `None` once the manifest is settled. Otherwise it replaces the listings with new ones,
    /// and returns the objects to fetch, in ascending order. The caller then calls it again.
    pub(super) async fn list_again(
        &mut self,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<Option<Vec<usize>>> {
        if self.changes.unsettled.is_empty() && self.changes.missed.is_empty() {
            self.changes.history.tell(observer);
            // Only now is it certain that no later listing will choose another snapshot.
            for table in &self.tables {
                observer.notice(&table.notice);
            }
            return Ok(None);
        }
        let repeats = self.changes.repeats + 1;
        if repeats == MAX_LISTINGS {
            return Err(self.never_settled());
        }

        let _during = During::new(observer, Activity::Listing, 0, 0);
        let mut next = Work::default();
        // One table can be spread over several inputs, so all are listed. The observer is the silent
        // one, because the first listing has already given the notices.
        for listing in &self.listings {
            let source = listing.source;
            let added = next.add(source, listing.remote.clone(), &(), stop).await;
            added.context(|| format!("cannot freeze {}", source.location))?;
        }
        next.check_excluded_is_absent()?;
        let difference = self.compare(&next);
        next.changes.repeats = repeats;
        next.changes.history = mem::take(&mut self.changes.history);
        let missing = next.take_over(self, &difference)?;
        *self = next;
        Ok(Some(missing))
    }

    fn never_settled(&self) -> Error {
        if let Some(path) = self.changes.missed.first() {
            let message = format!(
                "cannot freeze the inputs: they were listed {MAX_LISTINGS} times, and {path:?} was moved or removed, or kept changing, during the last time"
            );
            return Error::conflict(message)
                .help("try again once less is being moved, or choose inputs that do not hold it");
        }
        let unsettled = Vec::from_iter(self.changes.unsettled.iter().copied());
        let objects = count(unsettled.len(), "object");
        let names = self.name_some(&unsettled);
        let message = format!(
            "cannot freeze the inputs: they were listed {MAX_LISTINGS} times, and {objects} changed or vanished again after the last time ({names})"
        );
        Error::conflict(message)
            .help("try again once less is being written, or leave out what changes with --exclude")
    }

    fn compare(&self, next: &Self) -> Difference {
        let mut fates = Vec::new();
        let mut is_still_listed = vec![false; self.builder.count()];
        let path_of = |index: &usize| self.builder.listed(*index).path;
        for (earlier, later) in self.listings.iter().zip(&next.listings) {
            let mut by_path = Vec::from_iter(earlier.indices.clone());
            by_path.sort_unstable_by_key(path_of);
            for index in later.indices.clone() {
                let path = next.builder.listed(index).path;
                let Ok(position) = by_path.binary_search_by_key(&path, path_of) else {
                    fates.push(Fate::Added);
                    continue;
                };
                let old = by_path[position];
                is_still_listed[old] = true;
                let is_listed_alike = self.stamps.get(old) == next.stamps.get(index);
                fates.push(self.fate(old, is_listed_alike));
            }
        }
        let mut removed = Vec::from_iter(0..self.builder.count());
        removed.retain(|old| !is_still_listed[*old]);
        Difference { fates, removed }
    }

    fn fate(&self, old: usize, is_listed_alike: bool) -> Fate {
        let changes = &self.changes;
        if changes.unfetched.contains(&old) {
            Fate::Replaced
        } else if changes.off_listing.contains(&old) {
            Fate::Restless(old)
        } else if is_listed_alike {
            Fate::Same(old)
        } else if changes.history.was_rewritten(&self.describe(old)) {
            Fate::Restless(old)
        } else {
            Fate::Replaced
        }
    }

    /// Whether the restless objects may stay at the versions that were read before the new listing.
    fn may_keep_restless(&self, next: &Self, difference: &Difference) -> bool {
        // The difference does not show what happened to the files that either listing has missed.
        if !self.changes.missed.is_empty() || !next.changes.missed.is_empty() {
            return false;
        }
        // An old version may refer to what has been removed or replaced.
        if !difference.removed.is_empty() || difference.fates.contains(&Fate::Replaced) {
            return false;
        }
        let mut restless = BTreeSet::new();
        for fate in &difference.fates {
            if let Fate::Restless(old) = fate {
                // A snapshot was chosen by the metadata of the new listing, so no other version may stay.
                if self.listing_of(*old).source.table.is_some() {
                    return false;
                }
                restless.insert(self.describe(*old));
            }
        }
        // With nothing else different, the manifest shows the moment at which the one object was read.
        if restless.len() == 1 && !difference.fates.contains(&Fate::Added) {
            return true;
        }
        // The manifest would mix several moments, which the files of a table must not do.
        !restless.iter().any(|real_path| is_of_a_table(real_path))
    }

    /// Fills in what `earlier` has fetched and is still good, and returns the indices of the rest.
    fn take_over(&mut self, earlier: &Self, difference: &Difference) -> Result<Vec<usize>> {
        for &old in &difference.removed {
            self.changes
                .history
                .note(earlier.describe(old), Change::Removed);
        }
        let keeps_restless = earlier.may_keep_restless(self, difference);
        // Two inputs can hold the same object, and have to agree on its version.
        let mut kept_by_address = HashMap::new();
        let mut missing = Vec::new();
        for (index, fate) in difference.fates.iter().enumerate() {
            match *fate {
                Fate::Same(old) => self.copy_object(index, earlier, old)?,
                Fate::Restless(old) if keeps_restless => {
                    let address = self
                        .listing_of(index)
                        .remote
                        .address(&self.object(index).name);
                    let kept = *kept_by_address.entry(address).or_insert(old);
                    self.copy_object(index, earlier, kept)?;
                    self.changes.off_listing.insert(index);
                }
                Fate::Restless(old) if self.lists_later_version(index, earlier, old) => {
                    self.copy_object(index, earlier, old)?;
                }
                Fate::Restless(_) | Fate::Replaced => {
                    self.changes
                        .history
                        .note(self.describe(index), Change::Rewritten);
                    self.changes.refetched.insert(index);
                    missing.push(index);
                }
                Fate::Added => {
                    self.changes
                        .history
                        .note(self.describe(index), Change::Added);
                    missing.push(index);
                }
            }
        }
        Ok(missing)
    }

    /// Whether the new listing shows the very version that `earlier` read in place of the listed one.
    ///
    /// The object's fate is not `Same` then, because the object did change between the listings, and
    /// an old version of another object may refer to what it held before.
    fn lists_later_version(&self, index: usize, earlier: &Self, old: usize) -> bool {
        let listed = self.builder.listed(index);
        let fetched = earlier.builder.listed(old);
        earlier.changes.off_listing.contains(&old)
            && listed.etag == fetched.etag
            && listed.size == fetched.size
            && listed.modified == fetched.modified
    }

    /// Copies every field, so that the size, time and ETag belong to the bytes.
    fn copy_object(&mut self, index: usize, earlier: &Self, old: usize) -> Result<()> {
        let input = earlier.builder.listed(old);
        let mut cached = Cached {
            sha256: input.sha256,
            etag: input.etag.to_owned(),
            attributes: input.attributes.to_vec(),
            version_id: earlier.version_id(old),
        };
        if let Some(copy) = earlier.builder.staged_copy(old) {
            // Another input may show the object under another path, and so with another identity.
            let path = self.builder.listed(index).path;
            cached.sha256 = staged_identity(path, input.size, input.etag);
            self.builder.note_staged(cached.sha256, copy.clone());
        }
        self.builder.restate(index, input.size, input.modified);
        self.fill(index, cached)
    }
}

/// Whether the name is that of a table's log or pointer, or of a file of a data set.
fn is_of_a_table(real_path: &str) -> bool {
    Phase::of(real_path, false) != Phase::Data || is_of_a_data_set(real_path)
}
