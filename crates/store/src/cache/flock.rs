//! The flock on the cache's folder, which keeps evictions and the steps of freezes apart.
//!
//! An eviction holds the flock exclusively. A freeze shares it only for steps that send no request,
//! so S3 cannot hold up an eviction. An earlier s3diode shares it for the whole of each freeze.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use s3diode_types::{Context, Result};

use super::folder::Cache;
use crate::files;

/// The steps of other freezes usually end within this time, so a shorter wait is not announced.
pub(super) const MOMENT: Duration = Duration::from_millis(200);
/// The kernel's own wait for a flock could not be interrupted, so it is tried this often instead.
const TRY_EVERY: Duration = Duration::from_millis(5);

/// Is called again and again during a wait. Its error ends the wait.
pub type OnWait<'a> = &'a mut dyn FnMut() -> Result<()>;

impl Cache {
    /// Waits for an eviction that is under way. No other can begin until the file is closed.
    pub(super) fn hold_off_eviction(&self) -> io::Result<File> {
        let flock = File::open(&self.root)?;
        flock.lock_shared()?;
        Ok(flock)
    }

    /// Takes the exclusive flock, which lasts until the file is closed. Returns `None` if the flock
    /// was not free within `patience`.
    pub(super) fn flock_alone(
        &self,
        patience: Duration,
        on_wait: OnWait<'_>,
    ) -> Result<Option<File>> {
        let cannot = || self.cannot("lock");
        let flock = File::open(&self.root).context(cannot)?;
        let began = Instant::now();
        while !files::try_flock(&flock).context(cannot)? {
            if began.elapsed() > patience {
                return Ok(None);
            }
            if began.elapsed() > MOMENT {
                on_wait()?;
            }
            std::thread::sleep(TRY_EVERY);
        }
        Ok(Some(flock))
    }
}
