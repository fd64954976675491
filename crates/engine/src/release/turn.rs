//! Making the releases on this host take turns at an updated place.
//!
//! Conditional requests keep each object safe. Turns also keep two releases from each changing half
//! of a place, and they stand in for the conditional write that a folder lacks. Only releases to
//! the very same place take turns: a place and another inside it rely on the conditions alone.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use s3diode_store::{Home, files};
use s3diode_types::{Context, Digest, Error, Location, Result, Span};
use s3diode_upstream::CancellationToken;

use super::target::Target;
use crate::observer::Observer;
use crate::wait;

/// Any program can hold a flock on a folder, even the program that is waiting for this run.
const MAX_WAIT_FOR_A_FOLDER: Duration = Duration::from_secs(60);

/// Waits for the turn at every updated place. The turns last as long as the returned files are open.
pub fn take(
    home: &Home,
    targets: &[Target],
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Result<Vec<File>> {
    // Every release takes its flocks in sorted order, so no two wait for each other.
    let mut in_state_folder = BTreeSet::new();
    let mut updated_folders = BTreeSet::new();
    for Target { to, .. } in targets {
        if !to.update {
            continue;
        }
        // All places share 256 folders to flock, so that none ever has to be removed.
        let [first_byte, ..] = Digest::of(to.location.to_string().as_bytes()).0;
        in_state_folder.insert(home.state.join("turns").join(format!("{first_byte:02x}")));
        // A flock on the updated folder itself also keeps out the releases of other users.
        if let Location::Folder(root) = &to.location
            && root.is_dir()
        {
            updated_folders.insert(root);
        }
    }
    let mut turns = Vec::new();
    for path in in_state_folder {
        files::create_dirs(&path).context(|| format!("cannot create {}", path.display()))?;
        turns.push(flock(&path, Duration::MAX, observer, stop)?);
    }
    for root in updated_folders {
        turns.push(flock(root, MAX_WAIT_FOR_A_FOLDER, observer, stop)?);
    }
    Ok(turns)
}

fn flock(
    path: &Path,
    max_wait: Duration,
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Result<File> {
    let cannot = || format!("cannot lock {}", path.display());
    let folder = File::open(path).context(cannot)?;
    let began = Instant::now();
    let mut has_told = false;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(cause).context(cannot),
        }
        if began.elapsed() > max_wait {
            let cause = format!("another process has had it locked for {}", Span(max_wait));
            let error = Error::conflict(cause).help("release the run once that process has ended");
            return Err(error.within(cannot()));
        }
        if began.elapsed() > wait::NOTICE_AFTER && !has_told {
            observer.notice("waiting for another process that is changing an updated place");
            has_told = true;
        }
        wait::before_next_try(stop)?;
    }
}
