//! Collecting early: passing on only the files that one request will look at, while a command runs.
//!
//! Nothing is reported here. A file that cannot be imported is left to the collection after the command.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::ops::{Bound, Range};

use s3diode_config::Limits;
use s3diode_gateway::{Gateway, past};
use s3diode_sandbox::{Entry, Stamp};
use s3diode_types::S3Url;

use super::area::{Area, is_plain_name};

/// The files of one area that a request will look at.
#[derive(Default)]
pub struct Findings {
    pub present: Vec<(String, Stamp)>,
    /// The known files that the code has removed.
    pub removed: Vec<String>,
}

impl Area {
    /// Looks at the one file that stands for `url`.
    pub fn find_url(&self, url: &S3Url) -> Findings {
        let mut findings = Findings::default();
        if let Some(name) = self.name_for(url) {
            self.find_name(name, &mut findings);
        }
        findings
    }

    /// Does the same, but leaves out a file that is not quiet if `range` of it is as in the object.
    /// Otherwise, reading a large object in pieces would compare the whole file for each piece.
    pub fn find_range(&self, gateway: &Gateway, url: &S3Url, range: &Range<u64>) -> Findings {
        let mut findings = self.find_url(url);
        if let Some((name, stamp)) = findings.present.first()
            && let Some(known) = self.known.get(name)
            && known.spell.is_none()
            && known.stamp == Some(*stamp)
            && known.is_counted_on
            && self.matches_range(gateway, name, url, range)
        {
            findings.present.clear();
        }
        findings
    }

    /// Whether the file for `url` is missing, or is known to be unchanged without reading it.
    pub fn has_nothing_to_read(&mut self, url: &S3Url) -> bool {
        for (name, stamp) in self.find_url(url).present {
            let spell = self.quiet.spell_of(&self.folder, &name, stamp);
            let Some(known) = self.known.get(&name) else {
                return false;
            };
            if spell.is_none() || known.spell != spell || known.stamp != Some(stamp) {
                return false;
            }
        }
        true
    }

    fn find_name(&self, name: String, findings: &mut Findings) {
        match self.folder.open(&name).and_then(|file| Stamp::of(&file)) {
            Ok(stamp) => findings.present.push((name, stamp)),
            Err(cause) => {
                let is_missing = cause.kind() == io::ErrorKind::NotFound;
                if is_missing && self.known.contains_key(&name) {
                    findings.removed.push(name);
                }
            }
        }
    }

    /// Looks at the files whose URLs start with `prefix`. With `is_shallow`, it does not enter a
    /// subfolder that the listing will name in any case.
    pub fn find_prefix(
        &self,
        gateway: &Gateway,
        prefix: &S3Url,
        is_shallow: bool,
        limits: &Limits,
    ) -> Findings {
        let mut findings = Findings::default();
        for start in self.starts_of_names(prefix) {
            self.find_start(gateway, &start, is_shallow, limits, &mut findings);
        }
        findings
    }

    /// For each destination that `prefix` overlaps, how the names of the files in the overlap start.
    fn starts_of_names(&self, prefix: &S3Url) -> Vec<String> {
        let mut starts = Vec::new();
        for (index, destination) in self.destinations.iter().enumerate() {
            let place = &destination.url;
            let overlap = if place.contains(prefix) {
                prefix
            } else if place.path().starts_with(&prefix.path()) {
                place
            } else {
                continue;
            };
            if index > 0 {
                starts.push(overlap.path());
            } else if let Some(start) = self.first_folder().relative(overlap) {
                starts.push(start.to_owned());
            }
        }
        starts
    }

    /// Looks at the files whose names begin with `start`.
    fn find_start(
        &self,
        gateway: &Gateway,
        start: &str,
        is_shallow: bool,
        limits: &Limits,
        findings: &mut Findings,
    ) {
        let (folder, base) = match start.rsplit_once('/') {
            Some((parent, _)) if is_plain_name(parent) => {
                (self.folder.below(parent), format!("{parent}/"))
            }
            Some(_) => return,
            None => (self.folder.clone(), String::new()),
        };
        let not_entered = RefCell::new(BTreeSet::new());
        let skips = |subfolder: &str| {
            let subfolder = format!("{base}{subfolder}/");
            if !subfolder.starts_with(start) {
                return true;
            }
            let is_named_anyway = is_shallow && self.has_object_in(gateway, &subfolder);
            if is_named_anyway {
                not_entered.borrow_mut().insert(subfolder);
            }
            is_named_anyway
        };
        let mut listed = BTreeSet::new();
        for (name, entry) in folder.list(self.max_entries(limits), skips) {
            let name = format!("{base}{name}");
            if let Entry::File(stamp) = entry
                && name.starts_with(start)
            {
                listed.insert(name.clone());
                findings.present.push((name, stamp));
            }
        }

        let not_entered = not_entered.into_inner();
        let mut from = Bound::Included(start.to_owned());
        while let Some((name, _)) = self.known.range((from, Bound::Unbounded)).next() {
            if !name.starts_with(start) {
                break;
            }
            let up_to_name = (Bound::Unbounded, Bound::Included(name.as_str()));
            if let Some(subfolder) = not_entered.range::<str, _>(up_to_name).next_back()
                && name.starts_with(subfolder)
            {
                from = Bound::Included(past(subfolder));
                continue;
            }
            // The listing may be incomplete, so only a look at the name itself shows that a file is gone.
            if !listed.contains(name) {
                self.find_name(name.clone(), findings);
            }
            from = Bound::Excluded(name.clone());
        }
    }

    /// Whether the first known file below `subfolder` is still there, and so is its object.
    fn has_object_in(&self, gateway: &Gateway, subfolder: &str) -> bool {
        let Some((name, known)) = self.first_known_in(subfolder) else {
            return false;
        };
        self.folder.has(name) && gateway.open(&known.url, 0..0).is_some()
    }

    pub fn remove_early(&mut self, gateway: &Gateway, name: &str) {
        if !self.is_in_bucket_removed_whole(name) {
            // After a failure the file stays known, so the next collection tries again.
            let _ = self.remove_object(gateway, name);
        }
    }
}
