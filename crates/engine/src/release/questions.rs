//! Answering the code's questions again, from the listing of the real destination.
//!
//! The gateway has recorded the lookups, deletes and listings whose answers could depend on objects
//! that the code did not see. Those questions hold strings that the code chose, so they never go to S3.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Instant;

use s3diode_gateway::{common_prefix, past};
use s3diode_store::{Listing, Question};

use super::changes::Changes;
use crate::table_formats::split;

/// The deadline does not apply to the first so many questions. They take no noticeable time, and an
/// ordinary run must not be held because the machine is busy.
const ALWAYS_JUDGED: usize = 1000;

/// What the code has asked about one destination. Every path is a `bucket/key`, as the code sees it.
pub struct Questions<'a> {
    pub changes: &'a Changes,
    /// The path of the destination.
    pub root: &'a str,
    /// The paths that the code has written there.
    pub written: &'a BTreeSet<&'a str>,
    /// When the time for judging ends, in a paced release.
    pub deadline: Option<Instant>,
}

/// The objects at a destination that the code could not see.
pub struct Unseen<'s> {
    pub all: BTreeSet<&'s str>,
    /// The part of `all` whose absence from a listing counts as a false answer.
    pub in_listings: BTreeSet<&'s str>,
}

/// An object that would have changed an answer to the code.
pub struct Missed<'s> {
    pub path: &'s str,
    pub how: How,
}

/// The kind of question that has missed an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum How {
    Lookup,
    Delete,
    Listing,
    /// There were too many questions to keep or to judge.
    Unknown,
}

impl How {
    /// Completes the sentence "The object exists, and the code …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Lookup => "looked for it in vain",
            Self::Delete => "deleted it to no effect",
            Self::Listing => "did not get it in a listing",
            Self::Unknown => "may have missed it among more requests than can be checked",
        }
    }
}

impl<'a> Questions<'a> {
    /// Whether the code has asked nothing about this destination.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// The object that contradicts the first falsely answered question, if there is such a question.
    pub fn first_missed<'s>(&self, unseen: &Unseen<'s>) -> Option<Missed<'s>> {
        if unseen.all.is_empty() {
            return None;
        }
        self.iter()
            .find_map(|question| self.missed_by(question, unseen))
    }

    fn missed_by<'s>(&self, question: &Question, unseen: &Unseen<'s>) -> Option<Missed<'s>> {
        let (path, how) = match question {
            Question::Lookup(path) => (unseen.get(path)?, How::Lookup),
            // The code has written the name again, so the delete makes no difference to the result.
            Question::Delete(path) if self.written.contains(path.as_str()) => return None,
            Question::Delete(path) => (unseen.get(path)?, How::Delete),
            Question::List(listing) => return unseen.missing_from(listing),
            Question::Folder(prefix, _) => (unseen.first_listed(prefix, prefix)?, How::Listing),
            Question::Everything => (*unseen.all.first()?, How::Unknown),
        };
        Some(Missed { path, how })
    }

    /// The questions about this destination. The clock is read as each question is taken.
    fn iter(&self) -> impl Iterator<Item = &'a Question> {
        let asked = self.changes.asked().enumerate();
        asked
            .map(|(position, question)| self.unless_late(position, question))
            .filter(|question| self.is_about_destination(question))
    }

    /// Past the deadline, a question is not examined, and could have been about anything.
    fn unless_late(&self, position: usize, question: &'a Question) -> &'a Question {
        if position >= ALWAYS_JUDGED
            && let Some(deadline) = self.deadline
            && Instant::now() > deadline
        {
            return &Question::Everything;
        }
        question
    }

    fn is_about_destination(&self, question: &Question) -> bool {
        match question {
            Question::Lookup(path) | Question::Delete(path) => self.is_inside(path),
            Question::List(listing) => self.looks_inside(&listing.prefix, &listing.delimiter),
            Question::Folder(prefix, _) => self.looks_inside(prefix, "/"),
            Question::Everything => true,
        }
    }

    /// Whether the path is the destination, or lies below it.
    fn is_inside(&self, path: &str) -> bool {
        let is_prefix = self.root.ends_with('/');
        path == self.root || (is_prefix && path.starts_with(self.root))
    }

    /// Whether a listing with this prefix and delimiter counts as a look into the destination.
    fn looks_inside(&self, prefix: &str, delimiter: &str) -> bool {
        if self.is_inside(prefix) {
            return true;
        }
        if !self.root.starts_with(prefix) {
            return false;
        }
        // A prefix that reaches into the destination's own name asks about the destination.
        let (parent, _) = split(self.root.trim_end_matches('/'));
        if prefix.len() > parent.len() {
            return true;
        }
        // This lists a folder above. It does not count if the delimiter folds the whole destination
        // into one entry, because clients send those listings on their way to an ordinary write.
        common_prefix(self.root, prefix, delimiter).is_none()
    }
}

impl<'s> Unseen<'s> {
    fn get(&self, path: &str) -> Option<&'s str> {
        self.all.get(path).copied()
    }

    /// The first path of `in_listings` that does not sort before `from`, if it starts with `prefix`.
    fn first_listed(&self, from: &str, prefix: &str) -> Option<&'s str> {
        let onwards = (Bound::Included(from), Bound::Unbounded);
        let path = *self.in_listings.range::<str, _>(onwards).next()?;
        if !path.starts_with(prefix) {
            return None;
        }
        Some(path)
    }

    /// The first object that would have added an entry to this page of a listing.
    fn missing_from(&self, listing: &Listing) -> Option<Missed<'s>> {
        let after = listing.after.as_str();
        // Some clients look for one object by listing with its whole key as the prefix.
        if let Some(path) = self.get(&listing.prefix)
            && path > after
        {
            let how = How::Lookup;
            return Some(Missed { path, how });
        }
        let mut from = listing.prefix.as_str().max(after).to_owned();
        loop {
            let path = self.first_listed(&from, &listing.prefix)?;
            // The page would show the object itself, or the folder into which the delimiter folds it.
            let folder = common_prefix(path, &listing.prefix, &listing.delimiter);
            let entry = folder.unwrap_or(path);
            let is_beyond_page = listing.until.as_deref().is_some_and(|until| entry > until);
            if is_beyond_page {
                return None;
            }
            if entry > after && !shows_folder(listing, entry) {
                let how = How::Listing;
                return Some(Missed { path, how });
            }
            // This entry would not have changed the page, so go on with the least path after it.
            from = match folder {
                Some(folder) => past(folder),
                None => format!("{path}\0"),
            };
        }
    }
}

fn shows_folder(listing: &Listing, folder: &str) -> bool {
    let shown = &listing.folders;
    let position = shown.binary_search_by(|shown| shown.as_str().cmp(folder));
    position.is_ok()
}
