//! Makes the changes to one run happen one after another.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_types::RunId;

use super::locked::locked;

/// A queue for each run that is being changed. Other runs have no entry.
#[derive(Debug, Default)]
pub struct Turns {
    queues: Mutex<HashMap<RunId, Arc<tokio::sync::Mutex<()>>>>,
}

impl Turns {
    /// Runs `change` once every earlier change to this run has ended.
    pub async fn in_turn<T>(&self, id: &RunId, change: impl Future<Output = T>) -> T {
        let queue = locked(&self.queues).entry(id.clone()).or_default().clone();
        let turn = queue.lock().await;
        let result = change.await;
        drop(turn);

        // References to a queue are made and dropped only under the table's lock. So if the table
        // has the last reference, nobody is waiting.
        let mut queues = locked(&self.queues);
        drop(queue);
        if let Some(queue) = queues.get(id)
            && Arc::strong_count(queue) == 1
        {
            queues.remove(id);
        }
        result
    }
}
