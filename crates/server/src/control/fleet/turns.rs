//! Queues in which work waits without a thread, one queue for each thing that it needs.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use s3diode_types::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::control::locked::locked;

/// A queue for each key that is in use. Other keys have no entry.
#[derive(Debug)]
pub struct Turns<K> {
    queues: Mutex<HashMap<K, Arc<Semaphore>>>,
}

/// A turn at one key, which lasts until this is dropped.
#[derive(Debug)]
pub struct Turn<'a, K: Eq + Hash> {
    turns: &'a Turns<K>,
    key: K,
    /// It is `None` while the turn is still being waited for.
    permit: Option<OwnedSemaphorePermit>,
}

impl<K: Clone + Eq + Hash> Turns<K> {
    pub fn new() -> Self {
        Self {
            queues: Mutex::default(),
        }
    }

    /// Waits behind everyone who has asked for this key earlier.
    pub async fn take(&self, key: &K) -> Result<Turn<'_, K>> {
        let mut turn = Turn {
            turns: self,
            key: key.clone(),
            permit: None,
        };
        let permit = self.queue(key).acquire_owned().await;
        turn.permit = Some(permit.map_err(Error::bug)?);
        Ok(turn)
    }

    /// Runs `change` during a turn at this key.
    pub async fn in_turn<T>(&self, key: &K, change: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.take(key).await?;
        change.await
    }

    fn queue(&self, key: &K) -> Arc<Semaphore> {
        let new_queue = || Arc::new(Semaphore::new(1));
        let mut queues = locked(&self.queues);
        queues.entry(key.clone()).or_insert_with(new_queue).clone()
    }
}

impl<K: Eq + Hash> Drop for Turn<'_, K> {
    fn drop(&mut self) {
        drop(self.permit.take());
        // References to a queue are made only under the table's lock. So if the table has the last
        // reference, nobody has a turn and nobody is waiting.
        let mut queues = locked(&self.turns.queues);
        if let Some(queue) = queues.get(&self.key)
            && Arc::strong_count(queue) == 1
        {
            queues.remove(&self.key);
        }
    }
}
