//! Waiting for a flock that another process holds.

use std::time::Duration;

use s3diode_types::Result;
use s3diode_upstream::{CancellationToken, interrupted};

/// The kernel's own wait for a flock could not be interrupted, so it is tried this often instead.
const TRY_EVERY: Duration = Duration::from_millis(20);

/// After this long, the user is told what s3diode is waiting for.
pub const NOTICE_AFTER: Duration = Duration::from_secs(2);

/// Sleeps until the next try. It fails if the work has been stopped meanwhile.
pub fn before_next_try(stop: &CancellationToken) -> Result<()> {
    std::thread::sleep(TRY_EVERY);
    if stop.is_cancelled() {
        return Err(interrupted());
    }
    Ok(())
}
