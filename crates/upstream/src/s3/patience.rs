//! How long to wait for a server: between the tries of a request, and before giving up.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// How long a server may go without making progress. `S3DIODE_PATIENCE` sets it in seconds.
pub(super) fn patience() -> Duration {
    let text = std::env::var("S3DIODE_PATIENCE").unwrap_or_default();
    match text.parse::<u32>() {
        Ok(seconds) if seconds > 0 => Duration::from_secs(seconds.into()),
        _ => DEFAULT_PATIENCE,
    }
}

/// The pauses between the tries of one request, which double up to [`LONGEST_PAUSE`].
pub(super) struct Backoff {
    next: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { next: FIRST_PAUSE }
    }
}

impl Backoff {
    /// Sleeps for a random share of the pause, so that requests which were refused together do not
    /// come back together. The share is independent of the request, and so tells S3 nothing.
    pub async fn pause(&mut self) {
        // Each `RandomState` has new random keys.
        let percent = RandomState::new().hash_one(()) % 100 + 1;
        tokio::time::sleep(self.next * percent as u32 / 100).await;
        self.next = LONGEST_PAUSE.min(self.next * 2);
    }
}
