//! The requests that were denied: all counted, the first few kept.

use std::sync::Mutex;

use s3diode_wire::{S3Error, Target};
use serde::{Deserialize, Serialize};

use crate::locked;

const MAX_KEPT: usize = 100;
/// The operations that make an object. `Connect` stands for the unknown request of a connection
/// beyond the limit.
const WRITES: [&str; 7] = [
    "PutObject",
    "CopyObject",
    "CreateMultipartUpload",
    "UploadPart",
    "UploadPartCopy",
    "CompleteMultipartUpload",
    "Connect",
];

/// The requests of one run that the gateway denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denials {
    pub count: u64,
    /// Whether any of the denials, listed or not, may have been a write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_writes: bool,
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
        // A directory marker has no contents.
        let is_marker = !target.key().is_empty() && url.ends_with('/');
        denials.has_writes |= WRITES.contains(&operation) && !is_marker;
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
