//! Finding the files that were moved while a folder was being listed.
//!
//! A file that moves from an unread folder to a folder that has been read causes no error, and it can
//! escape a second read in the same way. So changed folders are read again until the reads show one
//! moment: either no folder has changed since its last read, or just one has, and that folder was read
//! last and in a single step. Every file that was in the tree at that moment has been seen.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use s3diode_types::{Context, RESERVED_PREFIX, Result};

use super::Folder;
use super::at_once::entries_at_once;
use super::read::{Found, version};
use crate::object::Visitor;

/// How often the changed folders of one listing are read again.
const MAX_ROUNDS: usize = 8;
/// A folder can change twice within one tick of its file system's clock, and then keeps its version.
/// Of the clocks that count whole seconds, FAT's has the longest tick. The others tick at least every 10 ms.
const COARSE_TICK: Duration = Duration::from_secs(2);
const FINE_TICK: Duration = Duration::from_millis(20);

/// What a listing has seen of one folder.
struct Seen {
    /// The name ends in a slash, but for the root's, which is empty.
    folder: String,
    /// The folder's version before its last read, if any later change is sure to give another version.
    version: Option<String>,
    /// The sorted hashes of the names that the listing has. They take less memory than the names.
    names: Vec<u64>,
}

/// A folder's version at one time.
pub(super) struct State {
    /// Empty if the folder is absent.
    version: String,
    /// For this long the folder could still change without getting another version.
    unsure_for: Duration,
}

impl State {
    pub fn of(root: &Folder, folder: &str) -> Self {
        let Ok(metadata) = fs::metadata(root.root.join(folder)) else {
            return Self {
                version: String::new(),
                unsure_for: Duration::ZERO,
            };
        };
        let tick = match metadata.ctime_nsec() {
            0 => COARSE_TICK,
            _ => FINE_TICK,
        };
        let age = time_since_change(&metadata).unwrap_or_default();
        Self {
            version: version(&metadata),
            unsure_for: tick.saturating_sub(age),
        }
    }

    fn into_sure_version(self) -> Option<String> {
        if self.unsure_for.is_zero() {
            Some(self.version)
        } else {
            None
        }
    }
}

/// The folders that one listing has read.
pub(super) struct Moves<'a> {
    root: &'a Folder,
    began: SystemTime,
    all_seen: Vec<Seen>,
    /// The folders that have appeared since their parents were listed.
    new_folders: HashSet<String>,
}

impl<'a> Moves<'a> {
    /// Call it before the listing reads its first folder.
    pub fn begin(root: &'a Folder) -> Self {
        Self {
            root,
            began: SystemTime::now(),
            all_seen: Vec::new(),
            new_folders: HashSet::new(),
        }
    }

    /// Records a folder that has been listed. `names` has the [`hash_of_name`] of each entry.
    pub fn note_listed(&mut self, folder: String, before: State, mut names: Vec<u64>) {
        names.sort_unstable();
        self.all_seen.push(Seen {
            folder,
            version: before.into_sure_version(),
            names,
        });
    }

    /// Tells the visitor of each older file under a name that the listing lacks. If the folders never
    /// keep still, it reports the folders themselves as missed.
    ///
    /// Files that were created after the listing began are not reported. A writer that only adds
    /// files would otherwise keep every listing from being whole.
    pub fn report(mut self, visitor: &mut impl Visitor) -> Result<()> {
        let mut changed = self.changed();
        for _ in 0..MAX_ROUNDS {
            if changed.is_empty() {
                return Ok(());
            }
            if let [only] = changed[..]
                && self.read_at_once(only, visitor)?
                && self.changed().iter().all(|index| *index == only)
            {
                return Ok(());
            }
            self.read_changed(visitor)?;
            changed = self.changed();
        }
        for index in changed {
            match self.all_seen[index].folder.as_str() {
                "" => visitor.missed("./"),
                folder => visitor.missed(folder),
            }
        }
        Ok(())
    }

    /// The indices of the folders that may have changed since their last read.
    fn changed(&self) -> Vec<usize> {
        let mut changed = Vec::new();
        for (index, seen) in self.all_seen.iter().enumerate() {
            let now = State::of(self.root, &seen.folder);
            if seen.version != Some(now.version) {
                changed.push(index);
            }
        }
        changed
    }

    /// Reads each changed folder, and every new folder below those.
    fn read_changed(&mut self, visitor: &mut impl Visitor) -> Result<()> {
        let changed = self.changed();
        let mut pause = Duration::ZERO;
        for &index in &changed {
            let seen = &mut self.all_seen[index];
            let state = State::of(self.root, &seen.folder);
            pause = pause.max(state.unsure_for);
            seen.version = Some(state.version);
        }
        // After the pause, any change gives a folder another version than the one just taken.
        std::thread::sleep(pause);
        let mut next_new = self.all_seen.len();
        for index in changed {
            self.read_again(index, visitor)?;
        }
        while let Some(seen) = self.all_seen.get_mut(next_new) {
            seen.version = State::of(self.root, &seen.folder).into_sure_version();
            self.read_again(next_new, visitor)?;
            next_new += 1;
        }
        Ok(())
    }

    /// Accounts for every entry that a folder has at one moment. Returns false if the system cannot
    /// give the entries in a single step.
    fn read_at_once(&mut self, index: usize, visitor: &mut impl Visitor) -> Result<bool> {
        let seen = &self.all_seen[index];
        let path = self.root.root.join(&seen.folder);
        let Some(entries) = entries_at_once(&path, seen.names.len()) else {
            return Ok(false);
        };
        let examined = self.read_again(index, visitor)?;
        let seen = &self.all_seen[index];
        for entry in entries {
            let hash = hash_of_name(&entry.name);
            if seen.names.binary_search(&hash).is_ok() || examined.contains(&hash) {
                continue;
            }
            // The entry has gone before it could be examined, so it may have been an older file.
            let file_name = entry.name.to_string_lossy();
            if !file_name.starts_with(RESERVED_PREFIX) {
                let slash = if entry.is_file { "" } else { "/" };
                visitor.missed(&format!("{}{file_name}{slash}", seen.folder));
            }
        }
        Ok(true)
    }

    /// Examines the entries of a folder that the listing lacks, and returns the hashes of their names.
    fn read_again(&mut self, index: usize, visitor: &mut impl Visitor) -> Result<HashSet<u64>> {
        let root = self.root;
        let folder = self.all_seen[index].folder.clone();
        let mut examined = HashSet::new();
        let Some(entries) = root.entries(&folder, visitor)? else {
            return Ok(examined);
        };
        for entry in entries {
            let entry = entry.context(|| root.cannot_list(&folder))?;
            let hash = hash_of_name(&entry.file_name());
            if self.all_seen[index].names.binary_search(&hash).is_ok() {
                continue;
            }
            examined.insert(hash);
            let name = format!("{folder}{}", entry.file_name().display());
            let found = root.examine(&entry, &name, visitor);
            match found.context(|| root.cannot_list(&folder))? {
                Found::File(metadata) if existed_at(&metadata, self.began) => visitor.missed(&name),
                Found::Folder => self.note_new_folder(name + "/"),
                Found::File(_) | Found::Skipped(_) | Found::LeftOut | Found::Gone => {}
            }
        }
        Ok(examined)
    }

    fn note_new_folder(&mut self, folder: String) {
        if self.new_folders.insert(folder.clone()) {
            self.all_seen.push(Seen {
                folder,
                version: None,
                names: Vec::new(),
            });
        }
    }
}

pub(super) fn hash_of_name(name: &OsStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

/// Returns `None` if the change time lies in the future, as it can on a file server.
fn time_since_change(metadata: &Metadata) -> Option<Duration> {
    let seconds = u64::try_from(metadata.ctime()).ok()?;
    let nanoseconds = u32::try_from(metadata.ctime_nsec()).ok()?;
    let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanoseconds))?;
    changed.elapsed().ok()
}

/// A rename keeps both of these times. Not every file system records when a file was created.
fn existed_at(file: &Metadata, time: SystemTime) -> bool {
    match file.created().or_else(|_| file.modified()) {
        Ok(created) => created <= time,
        Err(_) => true,
    }
}
