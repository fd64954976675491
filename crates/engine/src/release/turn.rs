//! Making the releases on this host take turns at an updated place.
//!
//! Conditional requests keep each object safe. Turns also keep two releases from each changing half
//! of a place, and they stand in for the conditional write that a folder lacks. Only releases to
//! the very same place take turns: a place and another inside it rely on the conditions alone.
//!
//! A turn is a flock on the file `turns/XX/HASH` in the state folder, where `HASH` is the hash of
//! the place and `XX` is its first byte. The release also has a shared flock on the folder `XX`. A
//! release with too many places for a descriptor each takes those folders exclusively instead.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use s3diode_store::{Home, files};
use s3diode_types::{Context, Digest, Error, Location, Result, Span};
use s3diode_upstream::CancellationToken;

use super::target::Target;
use crate::observer::Observer;
use crate::wait;

/// Any program can hold a flock on a folder, even the program that is waiting for this run.
const MAX_WAIT_FOR_A_FOLDER: Duration = Duration::from_secs(60);

/// A release with more updated places than this takes whole folders, of which there are only 256.
const MAX_PLACES_WITH_A_FILE_EACH: usize = 32;

/// The turns of one release. They last until this is dropped.
#[derive(Debug, Default)]
pub struct Turns {
    place_files: Vec<(PathBuf, File)>,
    folders: Vec<File>,
}

impl Drop for Turns {
    fn drop(&mut self) {
        // Each file is removed while its flock is still held. A file that stays is used again.
        for (path, _) in &self.place_files {
            let _ = fs::remove_file(path);
        }
    }
}

/// Waits for the turn at every updated place.
pub fn take(
    home: &Home,
    targets: &[Target],
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Result<Turns> {
    // Every release takes its flocks in the same order, so no two wait for each other.
    let mut hash_folders = BTreeSet::new();
    let mut place_files = BTreeSet::new();
    let mut updated_folders = BTreeSet::new();
    for Target { to, .. } in targets {
        if !to.update {
            continue;
        }
        let (folder, name) = place_file(home, &to.location);
        place_files.insert(folder.join(name));
        hash_folders.insert(folder);
        // A flock on the updated folder itself also keeps out the releases of other users.
        if let Location::Folder(root) = &to.location
            && root.is_dir()
        {
            updated_folders.insert(root);
        }
    }
    let mut hash_folder_flock: TryFlock = File::try_lock_shared;
    if place_files.len() > MAX_PLACES_WITH_A_FILE_EACH {
        hash_folder_flock = File::try_lock;
        place_files.clear();
    }

    let mut waiter = Waiter {
        observer,
        stop,
        has_told: false,
    };
    let mut turns = Turns::default();
    for path in hash_folders {
        files::create_dirs(&path).context(|| format!("cannot create {}", path.display()))?;
        let folder = waiter.flock_folder(&path, hash_folder_flock, Duration::MAX)?;
        turns.folders.push(folder);
    }
    for path in place_files {
        let file = waiter.flock_place_file(&path)?;
        turns.place_files.push((path, file));
    }
    for root in updated_folders {
        let folder = waiter.flock_folder(root, File::try_lock, MAX_WAIT_FOR_A_FOLDER)?;
        turns.folders.push(folder);
    }
    Ok(turns)
}

/// The folder and the name of the file whose flock is the turn at a place.
fn place_file(home: &Home, place: &Location) -> (PathBuf, String) {
    let hash = Digest::of(place.to_string().as_bytes());
    let [first_byte, ..] = hash.0;
    let folder = home.state.join("turns").join(format!("{first_byte:02x}"));
    (folder, hex::encode(hash.0))
}

/// Takes a shared or an exclusive flock, if that needs no waiting.
type TryFlock = fn(&File) -> Result<(), TryLockError>;

/// Waits for flocks until the release is stopped, and tells the user once that it is waiting.
struct Waiter<'a> {
    observer: &'a dyn Observer,
    stop: &'a CancellationToken,
    has_told: bool,
}

impl Waiter<'_> {
    fn flock_folder(
        &mut self,
        path: &Path,
        try_flock: TryFlock,
        max_wait: Duration,
    ) -> Result<File> {
        let folder = File::open(path).context(|| cannot_lock(path))?;
        self.flock(&folder, path, try_flock, max_wait)?;
        Ok(folder)
    }

    fn flock_place_file(&mut self, path: &Path) -> Result<File> {
        loop {
            let opened = File::options().create(true).append(true).open(path);
            let file = opened.context(|| cannot_lock(path))?;
            self.flock(&file, path, File::try_lock, Duration::MAX)?;
            // The release before has removed its file, and a flock on that file keeps nobody out.
            if is_still_at(&file, path).context(|| cannot_lock(path))? {
                return Ok(file);
            }
        }
    }

    fn flock(
        &mut self,
        file: &File,
        path: &Path,
        try_flock: TryFlock,
        max_wait: Duration,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            match try_flock(file) {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => return Err(cause).context(|| cannot_lock(path)),
            }
            if began.elapsed() > max_wait {
                let cause = format!("another process has had it locked for {}", Span(max_wait));
                let error =
                    Error::conflict(cause).help("release the run once that process has ended");
                return Err(error.within(cannot_lock(path)));
            }
            if began.elapsed() > wait::NOTICE_AFTER && !self.has_told {
                self.observer
                    .notice("waiting for another process that is changing an updated place");
                self.has_told = true;
            }
            wait::before_next_try(self.stop)?;
        }
    }
}

fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    match files::if_present(fs::metadata(path))? {
        Some(named) => Ok(named.ino() == file.metadata()?.ino()),
        None => Ok(false),
    }
}

fn cannot_lock(path: &Path) -> String {
    format!("cannot lock {}", path.display())
}
