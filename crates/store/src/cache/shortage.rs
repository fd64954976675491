//! A freeze that does not fit although all that could be evicted has gone.

use std::path::PathBuf;
use std::time::Duration;

use s3diode_types::{Context, Error, Result};

use super::flock::OnWait;
use super::folder::Cache;

/// A freeze that has stored nothing for this long is not waited for.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// How often a freeze that lacks room waits for other freezes. More than once is needed when the
/// freeze that it waited for has failed, and a third freeze has taken over the same downloads.
pub const MAX_WAITS_FOR_ROOM: usize = 3;
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Shortage {
    /// Why the freeze does not fit.
    pub error: Error,
    pub(super) cache: Cache,
    /// The growing pins of the other freezes that have reserved room.
    pub(super) other_freezes: Vec<PathBuf>,
}

impl Shortage {
    /// Waits until each freeze that had reserved room has ended or stalled, and returns whether any
    /// has ended. Those freezes may be fetching the same objects, or may leave theirs unpinned.
    ///
    /// Freezes that begin meanwhile are not waited for. A freeze that waits has reserved nothing, or
    /// has given its room back with `Freezing::keep_only`, so no two freezes wait for each other.
    pub fn wait_for_other_freezes(&self, on_wait: OnWait<'_>) -> Result<bool> {
        let cannot = || self.cache.cannot("read");
        let mut has_any_ended = false;
        for pin in &self.other_freezes {
            loop {
                let Some(progress) = self.cache.last_progress(pin).context(cannot)? else {
                    has_any_ended = true;
                    break;
                };
                if progress.elapsed().is_ok_and(|idle| idle > STALLED_AFTER) {
                    break;
                }
                on_wait()?;
                std::thread::sleep(LOOK_EVERY);
            }
        }
        Ok(has_any_ended)
    }
}
