//! The requests that were denied: all counted, the first few kept.

use std::sync::{Mutex, PoisonError};

use s3diode_wire::{S3Error, Target};
use serde::{Deserialize, Serialize};

const MAX_KEPT: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denials {
    pub count: u64,
    /// The first 100 different ones.
    pub requests: Vec<Denial>,
}

/// The code chose `operation` and `url`, so both are hostile text.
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
        let Denials { count, requests } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *count += 1;
        let same = |known: &&mut Denial| {
            known.url == url && known.operation == operation && known.reason == error.message
        };
        if let Some(known) = requests.iter_mut().find(same) {
            known.count += 1;
        } else if requests.len() < MAX_KEPT {
            let (code, reason) = (error.code.as_str().into(), error.message.to_string());
            requests.push(Denial {
                operation: operation.into(),
                url,
                code,
                reason,
                count: 1,
            });
        }
    }

    pub fn snapshot(&self) -> Denials {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
