//! How often the SDK tries a request by itself, and how long each try may take.

use std::time::Duration;

use aws_sdk_s3::config::interceptors::FinalizerInterceptorContextRef;
use aws_sdk_s3::config::retry::{RetryConfig, RetryPartition, TokenBucket};
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    Builder, Config, ConfigBag, Intercept, RuntimeComponents, StalledStreamProtectionConfig,
};
use aws_sdk_s3::error::BoxError;

use super::throttle::has_throttling_status;

/// A single 503 is ordinary, and the SDK's next try deals with it. A second 503 is left to the
/// `Throttle`, since the SDK would go on trying without lowering the number of requests under way.
const TRIES_WHEN_THROTTLED: u32 = 2;
/// How many times the patience S3 may take to join the parts of an upload.
const PATIENCE_FOR_JOINING: u32 = 3;

/// The settings for every request of a client.
pub(super) fn for_client(config: &Config, patience: Duration) -> Builder {
    // The SDK's own budget of retries is shared by the whole process, and one failure of each request
    // under way would use it up.
    let no_budget = RetryPartition::custom("s3diode")
        .token_bucket(TokenBucket::unlimited())
        .build();
    // This deadline also ends a listing or an error whose body trickles. It does not cover the body
    // of an object, which the SDK hands over unread.
    let mut timeouts = TimeoutConfig::builder()
        .operation_attempt_timeout(patience)
        .build();
    if let Some(earlier) = config.timeout_config() {
        timeouts.take_defaults_from(earlier);
    }
    let mut builder = config
        .to_builder()
        .retry_partition(no_budget)
        .timeout_config(timeouts);
    if let Some(retries) = config.retry_config() {
        let usual_tries = retries.max_attempts();
        builder = builder.interceptor(StopWhenThrottled { usual_tries });
    }
    builder
}

/// How often a request is tried while it fails for a reason that may pass.
pub(super) fn usual(config: &Config) -> u32 {
    config.retry_config().map_or(1, RetryConfig::max_attempts)
}

/// Keeps the SDK from repeating one request. A request's interceptors run after the client's.
pub(super) fn only_one() -> impl Intercept {
    StopWhenThrottled { usual_tries: 1 }
}

/// The wait for an answer runs from a request's start, so it has to cover a part on a slow line.
pub(super) fn for_upload(patience: Duration) -> Builder {
    let timeouts = TimeoutConfig::builder().read_timeout(patience).build();
    Config::builder().timeout_config(timeouts)
}

/// While S3 joins the parts of an upload it sends only a space now and then, which the SDK would
/// take for a stalled connection. So only a deadline ends a try of CompleteMultipartUpload.
pub(super) fn for_joining(patience: Duration) -> Builder {
    let deadline = patience * PATIENCE_FOR_JOINING;
    let timeouts = TimeoutConfig::builder()
        .read_timeout(deadline)
        .operation_attempt_timeout(deadline)
        .build();
    Config::builder()
        .timeout_config(timeouts)
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
}

/// Lowers a request's number of tries while its latest answer is throttling.
#[derive(Debug)]
struct StopWhenThrottled {
    usual_tries: u32,
}

impl Intercept for StopWhenThrottled {
    fn name(&self) -> &'static str {
        "StopWhenThrottled"
    }

    fn read_after_attempt(
        &self,
        context: &FinalizerInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        request_state: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let mut tries = self.usual_tries;
        if context.response().is_some_and(has_throttling_status) {
            tries = tries.min(TRIES_WHEN_THROTTLED);
        }
        if let Some(retries) = request_state.load::<RetryConfig>() {
            let retries = retries.clone().with_max_attempts(tries);
            request_state.interceptor_state().store_put(retries);
        }
        Ok(())
    }
}
