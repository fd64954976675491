//! The requests that were denied: all counted, the first few kept.

use std::sync::Mutex;

use s3diode_wire::{S3Error, Target};
use serde::{Deserialize, Serialize};

use crate::locked;

const MAX_KEPT: usize = 100;

/// The requests of one run that the gateway denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denials {
    pub count: u64,
    /// The first 100 different denials.
    pub requests: Vec<Denial>,
}

/// One denied request, and how often it was made. The code chose `operation` and `url`, so both are
/// hostile text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub operation: String,
    pub url: String,
    pub code: String,
    pub reason: String,
    pub count: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Journal(Mutex<Denials>);

impl Journal {
    pub fn new(earlier: Denials) -> Self {
        Self(Mutex::new(earlier))
    }

    pub fn record(&self, operation: &str, target: &Target, error: &S3Error) {
        let url = if target.bucket().is_empty() {
            "s3://".to_owned()
        } else {
            format!("s3://{}", target.path())
        };
        let mut denials = locked(&self.0);
        denials.count += 1;
        let earlier = denials.requests.iter_mut().find(|known| {
            known.url == url && known.operation == operation && known.reason == error.message
        });
        if let Some(earlier) = earlier {
            earlier.count += 1;
        } else if denials.requests.len() < MAX_KEPT {
            denials.requests.push(Denial {
                operation: operation.into(),
                url,
                code: error.code.as_str().into(),
                reason: error.message.to_string(),
                count: 1,
            });
        }
    }

    pub fn snapshot(&self) -> Denials {
        locked(&self.0).clone()
    }
}
