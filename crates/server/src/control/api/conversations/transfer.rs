//! An upload or a download that is under way, and the limit on how many a conversation has.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use s3diode_types::{Error, ErrorKind, Result, RunId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::control::hosted::{Busy, Hosted};
use crate::control::locked::locked;

/// Each transfer holds a file and a few pieces. The limit is well below a conversation's limit on
/// requests, so stalled transfers leave room for commands.
const MAX_TRANSFERS: usize = 16;

/// The permits of each conversation that has a transfer under way.
#[derive(Debug, Default)]
pub struct Transfers(Mutex<HashMap<RunId, Weak<Semaphore>>>);

pub struct Transfer {
    pub hosted: Arc<Hosted>,
    /// The conversation is not idle between the turns of a transfer.
    _busy: Busy,
    _permit: OwnedSemaphorePermit,
}

impl Transfers {
    pub fn admit(&self, hosted: Arc<Hosted>) -> Result<Transfer> {
        let Ok(permit) = self.permits_of(&hosted.id).try_acquire_owned() else {
            let message = format!("run {} has {MAX_TRANSFERS} transfers under way", hosted.id);
            return Err(Error::of_kind(ErrorKind::Busy, message).help("wait for some to end"));
        };
        Ok(Transfer {
            _busy: hosted.keep_busy()?,
            _permit: permit,
            hosted,
        })
    }

    fn permits_of(&self, run: &RunId) -> Arc<Semaphore> {
        let mut table = locked(&self.0);
        if let Some(permits) = table.get(run).and_then(Weak::upgrade) {
            return permits;
        }
        table.retain(|_, permits| permits.strong_count() > 0);
        let permits = Arc::new(Semaphore::new(MAX_TRANSFERS));
        table.insert(run.clone(), Arc::downgrade(&permits));
        permits
    }
}

impl Transfer {
    /// Waits for a step that depends on the caller. The conversation's end cuts the wait short, so
    /// that a stalled transfer does not keep the sandbox's memory in use.
    pub async fn unless_ended<T>(&self, step: impl Future<Output = T>) -> Result<T> {
        let Some(outcome) = self.hosted.ending.run_until_cancelled(step).await else {
            let message = format!("run {} has ended during the transfer", self.hosted.id);
            return Err(Error::of_kind(ErrorKind::Gone, message).help("start another conversation"));
        };
        Ok(outcome)
    }
}
