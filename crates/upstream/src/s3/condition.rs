//! The condition on a write, and whether an earlier try of the write may have taken effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use aws_sdk_s3::config::http::HttpRequest;
use aws_sdk_s3::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::{BoxError, ProvideErrorMetadata, SdkError};

use crate::object::{Expected, Written};

/// How often a write is sent while S3 answers that it has lost a race.
pub(super) const TRIES_IN_A_RACE: u32 = 6;

#[derive(Debug, Default)]
pub(super) struct Condition {
    pub if_none_match: Option<String>,
    pub if_match: Option<String>,
    /// How many tries have been sent, apart from those that have certainly had no effect. A try that
    /// was throttled counts, since a 503 can come from a proxy that has passed the write on.
    tries: Arc<AtomicU32>,
    /// How many of those tries S3 itself has answered with SlowDown.
    slow_downs: Arc<AtomicU32>,
}

/// Counts the tries of a request that are answered with SlowDown.
#[derive(Debug)]
pub(super) struct CountSlowDowns(Arc<AtomicU32>);

impl Condition {
    pub fn new(expected: &Expected) -> Self {
        match expected {
            Expected::Anything => Self::default(),
            Expected::Nothing => Self {
                if_none_match: Some("*".to_owned()),
                ..Self::default()
            },
            Expected::Frozen(frozen) => Self {
                if_match: Some(format!("\"{}\"", frozen.etag)),
                ..Self::default()
            },
        }
    }

    /// The SDK calls this before each try.
    pub fn counter(&self) -> impl Fn(&mut HttpRequest) + Send + Sync + use<> {
        let tries = self.tries.clone();
        move |_| {
            tries.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Takes note that the latest try has certainly had no effect.
    pub fn forget_latest_try(&self) {
        self.tries.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn slow_down_counter(&self) -> CountSlowDowns {
        CountSlowDowns(self.slow_downs.clone())
    }

    /// The result of a write whose latest try has found that the condition does not hold.
    pub fn failed(&self) -> Written {
        let earlier_tries = self.tries.load(Ordering::Relaxed).saturating_sub(1);
        let was_retried = earlier_tries > 0;
        if was_retried && earlier_tries == self.slow_downs.load(Ordering::Relaxed) {
            return Written::UnexpectedAfterSlowDown;
        }
        Written::Unexpected { was_retried }
    }
}

impl Intercept for CountSlowDowns {
    fn name(&self) -> &'static str {
        "CountSlowDowns"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(answer) = context.response()
            && let Some(body) = answer.body().bytes()
            && String::from_utf8_lossy(body).contains("<Code>SlowDown</Code>")
        {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Whether S3 refused a write because another write to the key was under way. The refused write has
/// had no effect, and the answer does not say whether its condition holds.
pub(super) fn lost_a_race<T, E: ProvideErrorMetadata>(answer: &Result<T, SdkError<E>>) -> bool {
    match answer {
        Ok(_) => false,
        Err(error) => error.code() == Some("ConditionalRequestConflict"),
    }
}
