//! Idempotency keys: a repeated request to create a run gets the run of the first request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_engine::Idempotency;
use s3diode_types::{Digest, Error, Result, RunId};

use crate::control::locked::locked;

/// The answer to a request to create a run.
#[derive(Debug)]
pub struct Created {
    pub run: RunId,
    /// Whether an earlier request with the same key created the run.
    pub is_replay: bool,
}

/// The request that used up a key.
#[derive(Debug)]
struct FirstUse {
    run: RunId,
    body: Digest,
}

/// A request holds its key's slot locked while it creates a run, so that repeats wait for it.
type Slot = Arc<tokio::sync::Mutex<Option<FirstUse>>>;

/// The keys that this replica knows, by their tenants' names and their hashes.
#[derive(Debug, Default)]
pub struct IdempotencyKeys {
    slots: Mutex<HashMap<(String, Digest), Slot>>,
}

impl IdempotencyKeys {
    /// Runs `create` unless the key has already made a run. A failure does not use up the key.
    pub async fn create_once(
        &self,
        tenant: &str,
        request: Idempotency,
        create: impl Future<Output = Result<RunId>>,
    ) -> Result<Created> {
        let key = (tenant.to_owned(), request.key);
        let slot = locked(&self.slots).entry(key).or_default().clone();
        let mut first_use = slot.lock().await;
        if let Some(FirstUse { run, body }) = &*first_use {
            if *body != request.body {
                let message = format!("this Idempotency-Key made run {run} from another request");
                return Err(Error::conflict(message).help("use a new key for each run"));
            }
            return Ok(Created {
                run: run.clone(),
                is_replay: true,
            });
        }
        let run = create.await?;
        *first_use = Some(FirstUse {
            run: run.clone(),
            body: request.body,
        });
        Ok(Created {
            run,
            is_replay: false,
        })
    }

    /// Learns the key of a run that an earlier server created.
    pub fn restore(&self, tenant: &str, request: Idempotency, run: RunId) {
        let first_use = FirstUse {
            run,
            body: request.body,
        };
        let slot = Arc::new(tokio::sync::Mutex::new(Some(first_use)));
        let key = (tenant.to_owned(), request.key);
        locked(&self.slots).insert(key, slot);
    }

    /// Forgets each key that has no run for which `keeps_key` is true, unless a request is using it.
    pub fn retain(&self, keeps_key: impl Fn(&RunId) -> bool) {
        locked(&self.slots).retain(|_, slot| {
            let Some(unshared) = Arc::get_mut(slot) else {
                return true;
            };
            match unshared.get_mut() {
                Some(first_use) => keeps_key(&first_use.run),
                None => false,
            }
        });
    }
}
