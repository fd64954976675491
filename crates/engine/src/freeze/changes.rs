//! The record of what has changed in the inputs during one freeze.

use std::collections::{BTreeMap, BTreeSet};

use crate::observer::Observer;

/// This many objects are named for each kind of change. The rest are only counted.
const MAX_NOTICES: usize = 5;

/// The sets have indices into the current listings.
#[derive(Default)]
pub struct Changes {
    /// How often the inputs have been listed again.
    pub repeats: usize,
    /// The objects that have changed since the current listings. The freeze cannot end with any.
    pub unsettled: BTreeSet<usize>,
    /// The real paths of the local files and folders that moved or vanished while the current listings
    /// were made. The listings may lack files, so the freeze cannot end with any of these either.
    pub missed: BTreeSet<String>,
    /// The objects that are in the manifest at a version other than the listed one.
    pub off_listing: BTreeSet<usize>,
    /// The objects that a download has left unfilled.
    pub unfetched: BTreeSet<usize>,
    /// The objects that an earlier listing had at another version, and that are to be fetched again.
    pub refetched: BTreeSet<usize>,
    /// Set if the cache could not spare room for the `refetched` objects to grow.
    pub is_short_of_room: bool,
    pub history: History,
}

impl Changes {
    pub fn note_later(&mut self, index: usize, real_path: String) {
        self.unsettled.insert(index);
        self.off_listing.insert(index);
        self.history.note(real_path, Change::Rewritten);
    }

    pub fn note_unfetched(&mut self, index: usize) {
        self.unsettled.insert(index);
        self.unfetched.insert(index);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Rewritten,
    Removed,
    Added,
}

/// The latest change of each object since the first listing, by the object's real URL or path.
#[derive(Default)]
pub struct History(BTreeMap<String, Change>);

impl History {
    pub fn note(&mut self, real_path: String, mut change: Change) {
        // An object that was removed and has come back is one that gets rewritten.
        if change == Change::Added && self.0.get(&real_path) == Some(&Change::Removed) {
            change = Change::Rewritten;
        }
        self.0.insert(real_path, change);
    }

    pub fn was_rewritten(&self, real_path: &str) -> bool {
        self.0.get(real_path) == Some(&Change::Rewritten)
    }

    pub fn tell(&self, observer: &dyn Observer) {
        self.tell_of(
            Change::Rewritten,
            "changed during the freeze, which took a later version",
            observer,
        );
        self.tell_of(
            Change::Removed,
            "vanished during the freeze, and so from the inputs",
            observer,
        );
        self.tell_of(
            Change::Added,
            "appeared during the freeze, and so in the inputs",
            observer,
        );
    }

    fn tell_of(&self, wanted: Change, what_happened: &str, observer: &dyn Observer) {
        let mut found = 0;
        for (real_path, change) in &self.0 {
            if *change != wanted {
                continue;
            }
            found += 1;
            if found <= MAX_NOTICES {
                observer.notice(&format!("{real_path} {what_happened}"));
            }
        }
        if found > MAX_NOTICES {
            let more = found - MAX_NOTICES;
            observer.notice(&format!("{more} more {what_happened}"));
        }
    }
}
