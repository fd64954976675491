//! The table of open runs, and the limit on their number.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use s3diode_engine::served::{Credentials, OnPort};
use s3diode_types::RunId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::control::locked::locked;

/// A run from its creation until its seal or discard is complete.
#[derive(Debug)]
pub struct OpenRun {
    /// The engine's side of the run, or `None` once its seal or discard has begun.
    open: Mutex<Option<OnPort>>,
    pub credentials: Credentials,
    pub expires: Timestamp,
    /// Cancelled when the run has left the table.
    pub ended: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl OpenRun {
    pub fn new(
        open: OnPort,
        credentials: Credentials,
        expires: Timestamp,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            open: Mutex::new(Some(open)),
            credentials,
            expires,
            ended: CancellationToken::new(),
            _permit: permit,
        }
    }

    /// Takes the engine's side of the run, in order to seal or discard it.
    pub fn take(&self) -> Option<OnPort> {
        locked(&self.open).take()
    }
}

/// The open runs by their ids.
#[derive(Debug)]
pub struct OpenRuns {
    table: Mutex<HashMap<RunId, Arc<OpenRun>>>,
    /// Each open run holds one permit, and so does each run whose inputs are being frozen.
    permits: Arc<Semaphore>,
}

impl OpenRuns {
    pub fn new(max_runs: usize) -> Self {
        Self {
            table: Mutex::default(),
            permits: Arc::new(Semaphore::new(max_runs)),
        }
    }

    pub fn count(&self) -> usize {
        locked(&self.table).len()
    }

    /// The permit for one more run, or `None` if the replica is full.
    pub fn reserve(&self) -> Option<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().ok()
    }

    pub fn insert(&self, id: RunId, run: OpenRun) {
        locked(&self.table).insert(id, Arc::new(run));
    }

    pub fn get(&self, id: &RunId) -> Option<Arc<OpenRun>> {
        locked(&self.table).get(id).cloned()
    }

    /// Calls `action` unless the run is unknown, or its seal or discard has begun.
    pub fn while_open<T>(&self, id: &RunId, action: impl FnOnce(&mut OnPort) -> T) -> Option<T> {
        let run = self.get(id)?;
        let mut open = locked(&run.open);
        open.as_mut().map(action)
    }

    /// Removes the run, and wakes whoever waits for its end.
    pub fn remove(&self, id: &RunId) {
        let removed = locked(&self.table).remove(id);
        if let Some(run) = removed {
            run.ended.cancel();
        }
    }
}
