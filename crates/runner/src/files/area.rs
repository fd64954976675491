//! What the host knows about one area, and which object each file in the area stands for.
//!
//! A file's *name* is relative to its area, as in `a/b.csv`. Its *path* is what the code would use,
//! as in `/out/a/b.csv`. Its [`Stamp`] is the metadata that shows most changes to the file.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use s3diode_config::Destination;
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Entry, Folder, Stamp};
use s3diode_types::{OUT, S3Url};

use super::given::Given;
use super::outdated::OutdatedFiles;
use super::quiet::{QuietFiles, Spell};
use super::replaced::ReplacedFiles;
use super::room::Room;

#[derive(Debug)]
pub struct Area {
    pub folder: Folder,
    /// `/out`, or a path relative to the work folder.
    pub path: String,
    /// There is at least one destination. Only `/out` can have more.
    pub destinations: Vec<Destination>,
    /// The updated places whose frozen objects were copied into the area before the code started.
    pub shown: BTreeSet<S3Url>,
    /// The files that stand for objects, by name.
    pub known: BTreeMap<String, Known>,
    /// The files that the host copied in because the command line names them, by name. Such a file
    /// becomes an object only if the code changes it.
    pub given: BTreeMap<String, Given>,
    /// The objects that the code has written, and whose files here are missing or out of date.
    pub unshown: BTreeSet<S3Url>,
    /// The files that stay out of the outbox until the code writes them again, by name.
    pub clashes: BTreeMap<String, Clash>,
    /// What is left for the copies that requests make before the next collection.
    pub room: Room,
    /// How many folders have been made for those copies.
    pub made_folders: u64,
    /// The files that requests have replaced or removed.
    pub replaced: ReplacedFiles,
    /// The known files that have stayed while their objects changed.
    pub outdated: OutdatedFiles,
    /// The files that need not be read to know that they are unchanged.
    pub quiet: QuietFiles,
    /// The objects that went with their files since the last reply, and that the code may count on.
    pub gone_with_files: BTreeSet<S3Url>,
}

/// A file and its object, as they were when they last had the same contents.
#[derive(Debug)]
pub struct Known {
    pub url: S3Url,
    pub etag: String,
    /// `None` once the file is known to differ from the object.
    pub stamp: Option<Stamp>,
    /// The quiet spell that the file was in. Outside that spell, only reading the file shows whether
    /// it has changed.
    pub spell: Option<Spell>,
    pub is_cut_short: bool,
    /// The host made the file from the object, so the file counts against the room for copies.
    pub is_copy: bool,
    /// A request has seen or written the object, or the file began as a copy of a written object.
    /// The code may then expect the object to outlast the file.
    pub is_counted_on: bool,
    pub midway: Midway,
}

/// What requests have done with a file since the last collection.
#[derive(Debug, Default)]
pub struct Midway {
    /// The file has changed during this command, although it may now be in step with its object.
    pub was_imported: bool,
    /// The code has uploaded its own file to the file's URL. If the code now removes the file, it is
    /// tidying up, and does not mean to delete the object.
    pub was_uploaded: bool,
}

/// A file that was refused because importing it would undo another change to its object.
#[derive(Debug)]
pub struct Clash {
    /// The file's stamp when it was refused.
    pub stamp: Stamp,
    /// The object's ETag when the file was refused.
    pub etag: Option<String>,
    pub why: &'static str,
}

impl Area {
    /// Call it before the code starts, so that every file in the folder comes from the host.
    pub fn new(folder: Folder, path: String, destinations: Vec<Destination>) -> Self {
        let mut given = BTreeMap::new();
        for (name, entry) in folder.list(u64::MAX, |_| false) {
            if let Entry::File(stamp) = entry {
                let file = Given::new(&folder, &name, stamp);
                given.insert(name, file);
            }
        }
        Self {
            folder,
            path,
            destinations,
            shown: BTreeSet::new(),
            known: BTreeMap::new(),
            given,
            unshown: BTreeSet::new(),
            clashes: BTreeMap::new(),
            room: Room::default(),
            made_folders: 0,
            replaced: ReplacedFiles::default(),
            outdated: OutdatedFiles::default(),
            quiet: QuietFiles::default(),
            gone_with_files: BTreeSet::new(),
        }
    }

    pub fn is_out(&self) -> bool {
        self.path == OUT
    }

    /// Whether this is a given file in which no change has been found.
    pub fn looks_as_given(&self, name: &str, stamp: Stamp) -> bool {
        let given = self.given.get(name);
        given.is_some_and(|given| given.looks_unchanged(stamp))
    }

    /// The same, after reading the file if a write to it may have left its stamp as it was.
    pub fn is_as_given(&mut self, name: &str, stamp: Stamp, spell: Option<Spell>) -> bool {
        if let Some(given) = self.given.get_mut(name) {
            given.check(&self.folder, name, stamp, spell);
        }
        self.looks_as_given(name, stamp)
    }

    /// If the file's object has changed, records the file's hash, so that a later write to the file shows.
    pub fn note_if_outdated(&mut self, gateway: &Gateway, name: &str) {
        let Some(known) = self.known.get(name) else {
            return;
        };
        let object = gateway.open(&known.url, 0..0);
        let is_in_step = object.is_some_and(|object| object.etag == known.etag);
        if !is_in_step && let Some(stamp) = known.stamp {
            self.outdated.record(&self.folder, name, stamp);
        }
    }

    /// The files that may be cut short, with their names.
    pub fn cut_short(&self) -> impl Iterator<Item = (&String, &Known)> {
        self.known.iter().filter(|(_, known)| known.is_cut_short)
    }

    /// Whether `url` is in an updated place whose frozen objects the code could see in this area.
    pub fn shows(&self, url: &S3Url) -> bool {
        self.shown.iter().any(|place| place.contains(url))
    }

    /// The first known file whose name begins with `start`.
    pub fn first_known_in(&self, start: &str) -> Option<(&String, &Known)> {
        let from_start = (Bound::Included(start), Bound::Unbounded);
        let first = self.known.range::<str, _>(from_start).next();
        first.filter(|(name, _)| name.starts_with(start))
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    /// `None` if the path is not in this area.
    pub fn name_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.path)?.strip_prefix('/')
    }

    /// The object that a file stands for. A name of the form `BUCKET/KEY` means that object, if the
    /// object is in one of the later destinations. Any other name is relative to the first destination.
    pub fn url_of(&self, name: &str) -> S3Url {
        if let Ok(url) = S3Url::from_path(name)
            && url.path() == name
            && self.later_places().any(|place| place.contains(&url))
        {
            return url;
        }
        self.first_folder().join(name)
    }

    /// The inverse of [`Area::url_of`]. It is `None` for a key that no file can stand for.
    pub fn name_for(&self, url: &S3Url) -> Option<String> {
        let name = if self.destinations[0].url.contains(url) {
            self.first_folder().relative(url)?.to_owned()
        } else {
            url.path()
        };
        if !is_plain_name(&name) || self.url_of(&name) != *url {
            return None;
        }
        Some(name)
    }

    /// The URLs of the destinations after the first, whose files are at `BUCKET/KEY` in the area.
    pub fn later_places(&self) -> impl Iterator<Item = &S3Url> {
        let later = self.destinations.iter().skip(1);
        later.map(|destination| &destination.url)
    }

    /// The first destination if that is a prefix, or the folder around it if it is a single key.
    pub fn first_folder(&self) -> S3Url {
        let S3Url { bucket, key } = &self.destinations[0].url;
        let folder = key.trim_end_matches(|character| character != '/');
        S3Url {
            bucket: bucket.clone(),
            key: folder.to_owned(),
        }
    }
}

/// Whether no part of the name is empty, `.` or `..`.
pub fn is_plain_name(name: &str) -> bool {
    !name.split('/').any(|part| matches!(part, "" | "." | ".."))
}
