//! Runs work that may block, with a separate limit for each kind of work.

use s3diode_types::{Error, Result};

use tokio::sync::Semaphore;

/// A kind of work. No kind waits for another, so slow freezes or releases hold up nothing else.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    /// Short work on the host's disk, such as reading a receipt.
    Quick,
    Freeze,
    /// Seals and discards.
    Seal,
    Release,
    /// Reading a run that may have crashed. That seals the run, or waits for the reader that does.
    Recovery,
    /// Reading all runs, which also seals those that have crashed.
    Listing,
}

/// The permits of each lane. A piece of work holds one permit while it has a thread.
#[derive(Debug)]
pub struct Lanes {
    quick: Semaphore,
    freeze: Semaphore,
    seal: Semaphore,
    release: Semaphore,
    recovery: Semaphore,
    listing: Semaphore,
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            quick: Semaphore::new(32),
            freeze: Semaphore::new(8),
            seal: Semaphore::new(16),
            release: Semaphore::new(12),
            recovery: Semaphore::new(16),
            listing: Semaphore::new(16),
        }
    }

    /// Waits for a permit, and then runs `work` on a thread that may block. Work that has started
    /// runs to its end, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permits = match lane {
            Lane::Quick => &self.quick,
            Lane::Freeze => &self.freeze,
            Lane::Seal => &self.seal,
            Lane::Release => &self.release,
            Lane::Recovery => &self.recovery,
            Lane::Listing => &self.listing,
        };
        let _permit = permits.acquire().await.map_err(Error::bug)?;
        tokio::task::spawn_blocking(work)
            .await
            .map_err(Error::bug)?
    }
}
