//! Making the releases on this host take turns at an updated place.
//!
//! Conditional requests keep each object safe. Turns also keep two releases from each changing half of a place,
//! and stand in for the conditional write that a folder lacks.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use s3diode_store::{Home, files};
use s3diode_types::{Context, Digest, Error, Location, Result, Span};
use s3diode_upstream::{CancellationToken, interrupted};

use super::Target;
use crate::Observer;

const TRY_EVERY: Duration = Duration::from_millis(20);
const NOTICE_AFTER: Duration = Duration::from_secs(2);
/// Any program can lock a folder, also the one that is waiting for this run.
const MAX_WAIT_FOR_A_FOLDER: Duration = Duration::from_secs(60);

/// The turn lasts as long as the files are open.
pub async fn take(
    home: &Home,
    targets: &[Target],
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Result<Vec<File>> {
    // Sorted, so that no two releases wait for each other.
    let mut own = BTreeSet::new();
    let mut folders = BTreeSet::new();
    for Target { to, .. } in targets.iter().filter(|target| target.to.update) {
        // All places share 256 locks, so that none ever has to be removed.
        let [first_byte, ..] = Digest::of(to.location.to_string().as_bytes()).0;
        own.insert(home.state.join("turns").join(format!("{first_byte:02x}")));
        // This one also holds between users.
        if let Location::Folder(root) = &to.location
            && root.is_dir()
        {
            folders.insert(root);
        }
    }
    let mut turns = Vec::new();
    for path in own {
        files::create_dirs(&path).context(|| format!("cannot create {}", path.display()))?;
        turns.push(lock(&path, Duration::MAX, observer, stop).await?);
    }
    for root in folders {
        turns.push(lock(root, MAX_WAIT_FOR_A_FOLDER, observer, stop).await?);
    }
    Ok(turns)
}

async fn lock(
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
            let error = Error::new(format!(
                "another process has had it locked for {}",
                Span(max_wait)
            ));
            return Err(error
                .help("release the run once that process has ended")
                .within(cannot()));
        }
        if began.elapsed() > NOTICE_AFTER && !has_told {
            observer.notice("waiting for another process that is changing an updated place");
            has_told = true;
        }
        stop.run_until_cancelled(tokio::time::sleep(TRY_EVERY))
            .await
            .ok_or_else(interrupted)?;
    }
}
