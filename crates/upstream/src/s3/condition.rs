//! The condition on a write, and whether an earlier try of the write may have taken effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use aws_sdk_s3::config::http::HttpRequest;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::object::Expected;

/// How often a write is sent while S3 answers that it has lost a race.
pub(super) const TRIES_IN_A_RACE: u32 = 6;

#[derive(Debug, Default)]
pub(super) struct Condition {
    pub if_none_match: Option<String>,
    pub if_match: Option<String>,
    /// How many tries have been sent, apart from those that have certainly had no effect. A try that
    /// was throttled counts, since a 503 can come from a proxy that has passed the write on.
    tries: Arc<AtomicU32>,
}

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

    /// Whether a try before the latest may have taken effect.
    pub fn was_retried(&self) -> bool {
        self.tries.load(Ordering::Relaxed) > 1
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
