//! Keeping the code from sending a message through the times of a release's requests.
//!
//! The code chooses when it ends, and how much work it leaves for the host. A paced release hides
//! both, except for the whole second in which it starts, and `capacity_bits` counts that second.
//! Its later times depend only on the listings and on how many changes the run has.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use s3diode_types::Result;
use s3diode_upstream::{CancellationToken, interrupted};

use crate::receipt::Record;

/// The time for judging the code's questions is this, plus [`TIME_FOR_AN_OBJECT`] for each object.
const TIME_TO_JUDGE: Duration = Duration::from_millis(200);
const TIME_FOR_AN_OBJECT: Duration = Duration::from_micros(20);
/// The pause lasts this much longer than its deadline, for the checks that follow the questions.
const MARGIN: Duration = Duration::from_millis(50);

const TIME_TO_CLOSE: Duration = Duration::from_millis(10);

/// A release is not paced if the run has no bound on its capacity, as a served run without a
/// budget has none, or if that bound already counts the exact times.
pub fn is_needed(record: &Record) -> bool {
    record.capacity_bits.is_some() && !record.counts_exact_times
}

/// Waits for the next whole second of the wall clock. Call it after all work whose length the code
/// could choose, and before the first request.
pub async fn wait_for_a_whole_second(stop: &CancellationToken) -> Result<()> {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let next_second = Duration::from_secs(now.as_secs() + 1);
    let left = next_second - now;
    wait_until(Instant::now() + left, stop).await
}

/// Gives the runtime's other tasks the time to close the connections that were just dropped.
/// Otherwise the closing could wait behind work whose length the code could choose.
pub async fn wait_for_connections_to_close() {
    tokio::time::sleep(TIME_TO_CLOSE).await;
}

/// The time between the listings and the next request, in which the code's questions are judged.
/// Its length is fixed beforehand, so that it does not show how much the code asked.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// A question that has not been judged by this time could have been about anything.
    pub deadline: Instant,
}

impl Pause {
    /// `objects` is the number of listed objects plus the number of the run's changes.
    pub fn begin(objects: usize) -> Self {
        let objects = u32::try_from(objects).unwrap_or(u32::MAX);
        let time_for_objects = TIME_FOR_AN_OBJECT.saturating_mul(objects);
        Self {
            deadline: Instant::now() + TIME_TO_JUDGE + time_for_objects,
        }
    }

    /// Waits for the end of the pause.
    pub async fn end(self, stop: &CancellationToken) -> Result<()> {
        wait_until(self.deadline + MARGIN, stop).await
    }
}

/// Sleeps on a thread. The runtime's timer would round the moment to its own ticks of a millisecond,
/// which count from the start of this process and not from a whole second.
async fn wait_until(moment: Instant, stop: &CancellationToken) -> Result<()> {
    let sleep = move || std::thread::sleep(moment.saturating_duration_since(Instant::now()));
    let sleeping = tokio::task::spawn_blocking(sleep);
    match stop.run_until_cancelled(sleeping).await {
        Some(_) => Ok(()),
        None => Err(interrupted()),
    }
}
