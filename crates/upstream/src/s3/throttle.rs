//! Adapting the number of requests under way to a server that asks to slow down.
//!
//! The limit is halved when the server throttles, and grows by one for each round of requests that
//! the server accepts. It follows from the server's answers alone. Each opened place has limits of
//! its own, so nothing carries over from one run to another.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use tokio::sync::Notify;

/// The codes that mean throttling whatever the status is. S3 can put an error into a 200, and it
/// passes on the throttling of KMS as a 400.
const THROTTLING_CODES: [&str; 3] = ["SlowDown", "ThrottlingException", "KMS.ThrottlingException"];

#[derive(Debug)]
pub(super) struct Throttle {
    /// How long the server may throttle every request before a request gives up.
    patience: Duration,
    state: Mutex<State>,
    /// Held by the request that is next. Tokio's mutex is fair, so requests start in their order.
    queue: tokio::sync::Mutex<()>,
    /// Wakes the request that is next when a permit is returned.
    returned: Notify,
}

#[derive(Debug)]
struct State {
    limit: usize,
    under_way: usize,
    /// How many requests the server has accepted since the limit last changed.
    accepted: usize,
    /// How often the limit has been halved.
    halvings: u64,
    /// Since when every answer has been throttling.
    throttled_since: Option<Instant>,
}

/// The right to have one request under way.
pub(super) struct Permit<'t> {
    throttle: &'t Throttle,
    /// How often the limit had been halved when the request started.
    halvings: u64,
}

/// What to do with an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum Next {
    /// The answer stands. If it is throttling, the patience has run out.
    Return,
    PauseAndRepeat,
}

impl Throttle {
    /// There is no limit until the server first throttles.
    pub fn new(patience: Duration) -> Self {
        let state = State {
            limit: usize::MAX,
            under_way: 0,
            accepted: 0,
            halvings: 0,
            throttled_since: None,
        };
        Self {
            patience,
            state: Mutex::new(state),
            queue: tokio::sync::Mutex::default(),
            returned: Notify::new(),
        }
    }

    /// Waits until fewer requests are under way than the limit allows.
    pub async fn permit(&self) -> Permit<'_> {
        let _next_in_queue = self.queue.lock().await;
        loop {
            if let Some(permit) = self.try_permit() {
                return permit;
            }
            self.returned.notified().await;
        }
    }

    fn try_permit(&self) -> Option<Permit<'_>> {
        let mut state = self.state();
        if state.under_way >= state.limit {
            return None;
        }
        state.under_way += 1;
        Some(Permit {
            throttle: self,
            halvings: state.halvings,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Permit<'_> {
    /// Adapts the limit to the request's answer, and returns the permit.
    pub fn finish<T, E: ProvideErrorMetadata>(self, answer: &Result<T, SdkError<E>>) -> Next {
        match answer {
            Err(error) if is_throttling(error) => self.throttled(),
            _ => self.accepted(),
        }
    }

    fn accepted(self) -> Next {
        let mut state = self.throttle.state();
        state.throttled_since = None;
        state.accepted += 1;
        if state.accepted >= state.limit {
            state.limit += 1;
            state.accepted = 0;
        }
        Next::Return
    }

    fn throttled(self) -> Next {
        let mut state = self.throttle.state();
        // A request that started before the last halving says nothing about the present limit.
        if self.halvings == state.halvings {
            state.limit = state.limit.min(state.under_way).div_ceil(2);
            state.accepted = 0;
            state.halvings += 1;
        }
        let since = state.throttled_since.get_or_insert_with(Instant::now);
        if since.elapsed() < self.throttle.patience {
            Next::PauseAndRepeat
        } else {
            Next::Return
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.throttle.state().under_way -= 1;
        self.throttle.returned.notify_one();
    }
}

pub(super) fn is_throttling<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    let code = error.code().unwrap_or_default();
    THROTTLING_CODES.contains(&code) || error.raw_response().is_some_and(has_throttling_status)
}

/// Every 503 counts, because the answer to a HEAD has no body with a code.
pub(super) fn has_throttling_status(answer: &HttpResponse) -> bool {
    matches!(answer.status().as_u16(), 429 | 503)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    fn take(throttle: &Throttle, most: usize) -> Vec<Permit<'_>> {
        std::iter::from_fn(|| throttle.try_permit())
            .take(most)
            .collect()
    }

    #[test]
    fn each_throttled_round_halves_the_limit_down_to_one() {
        let throttle = Throttle::new(LONG);
        for expected in [128, 64, 32, 16, 8, 4, 2, 1, 1] {
            let round = take(&throttle, 128);
            assert_eq!(round.len(), expected);
            for permit in round {
                assert_eq!(permit.throttled(), Next::PauseAndRepeat);
            }
        }
    }

    #[test]
    fn each_accepted_round_raises_the_limit_by_one() {
        let throttle = Throttle::new(LONG);
        let _ = throttle.try_permit().unwrap().throttled();
        for expected in 1..=128 {
            let round = take(&throttle, 128);
            assert_eq!(round.len(), expected);
            for permit in round {
                assert_eq!(permit.accepted(), Next::Return);
            }
        }
    }

    #[test]
    fn an_accepted_request_renews_the_patience() {
        let throttle = Throttle::new(Duration::from_secs(1));
        let permit = || throttle.try_permit().unwrap();
        throttle.state().throttled_since = Some(Instant::now() - Duration::from_secs(2));
        assert_eq!(permit().throttled(), Next::Return);
        let _ = permit().accepted();
        assert_eq!(permit().throttled(), Next::PauseAndRepeat);
    }
}
