//! Making the times of a release independent of the code, but for the whole second that `capacity_bits` counts.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use s3diode_types::Result;
use s3diode_upstream::{CancellationToken, interrupted};

use crate::receipt::Record;

const TIME_TO_JUDGE: Duration = Duration::from_millis(200);
const TIME_FOR_AN_OBJECT: Duration = Duration::from_micros(20);
/// For the work after the last question.
const MARGIN: Duration = Duration::from_millis(50);

const TIME_TO_CLOSE: Duration = Duration::from_millis(10);

/// A served run has no bound to keep.
pub fn is_needed(record: &Record) -> bool {
    record.capacity_bits.is_some() && !record.counts_exact_times
}

/// Call it after all work whose length the code could choose, and before the first request.
pub async fn wait_for_a_whole_second(stop: &CancellationToken) -> Result<()> {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let left = Duration::from_secs(now.as_secs() + 1) - now;
    wait_until(Instant::now() + left, stop).await
}

/// Other tasks close them, and must not have to wait for work whose length the code could choose.
pub async fn wait_for_connections_to_close() {
    tokio::time::sleep(TIME_TO_CLOSE).await;
}

/// The time between the listings and the next request. How much the code asked must not show in it.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// Questions that have not been judged by then count as too many.
    pub deadline: Instant,
}

impl Pause {
    /// `objects` are those that were listed, and those that are to leave.
    pub fn begin(objects: usize) -> Self {
        let for_objects = TIME_FOR_AN_OBJECT.saturating_mul(objects.try_into().unwrap_or(u32::MAX));
        Self {
            deadline: Instant::now() + TIME_TO_JUDGE + for_objects,
        }
    }

    pub async fn end(self, stop: &CancellationToken) -> Result<()> {
        wait_until(self.deadline + MARGIN, stop).await
    }
}

/// The runtime's timer would round to a millisecond that counts from the start of this process.
async fn wait_until(moment: Instant, stop: &CancellationToken) -> Result<()> {
    let sleep = move || std::thread::sleep(moment.saturating_duration_since(Instant::now()));
    stop.run_until_cancelled(tokio::task::spawn_blocking(sleep))
        .await
        .map(drop)
        .ok_or_else(interrupted)
}
