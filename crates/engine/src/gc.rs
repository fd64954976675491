//! Freeing disk space without touching a held or live run.

use std::time::Duration;

use s3diode_store::Freed;
use s3diode_types::{Result, RunId};
use serde::Serialize;

use crate::{Engine, Observer, State};

/// A run's folder is without its record only for an instant, unless its process died just then.
const RECORD_DUE: Duration = Duration::from_secs(3600);

/// For the work files of runs that are neither held nor live.
const WORK_FILES_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const WORK_FILES_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collected {
    pub cache: Freed,
    pub receipts_removed: u64,
    pub held_runs: u64,
    pub held_bytes: u64,
    pub live_runs: u64,
    /// They are left as they are.
    pub unreadable_runs: u64,
}

impl Engine {
    /// Keeps the latest freezes that fit in `cache_bytes`, and the receipts younger than `receipt_age`.
    pub fn collect(
        &self,
        cache_bytes: u64,
        receipt_age: Duration,
        observer: &dyn Observer,
    ) -> Result<Collected> {
        let mut collected = self.collect_runs(receipt_age, observer)?;
        let _of_conversations = self.pin_conversations()?;
        collected.cache = self.cache.evict(cache_bytes, || {
            observer.notice("waiting for a freeze to finish")
        })?;
        Ok(collected)
    }

    /// The same, without touching the cache.
    pub fn collect_runs(
        &self,
        receipt_age: Duration,
        observer: &dyn Observer,
    ) -> Result<Collected> {
        let mut collected = Collected::default();
        for id in self.runs.ids()? {
            if let Err(error) = self.collect_run(&id, receipt_age, &mut collected) {
                observer.notice(&error.to_string());
                collected.unreadable_runs += 1;
            }
        }
        self.collect_work_files()?;
        Ok(collected)
    }

    /// Keeps the latest that fit.
    pub(crate) fn collect_work_files(&self) -> Result<()> {
        let mut bytes = 0;
        for archive in self.work.all()? {
            bytes += archive.bytes;
            let is_old = archive
                .saved
                .elapsed()
                .is_ok_and(|age| age > WORK_FILES_AGE);
            if !is_old && bytes <= WORK_FILES_BYTES {
                continue;
            }
            let has_ended = self
                .stored(&archive.run)
                .is_ok_and(|record| matches!(record.state, State::Released | State::Discarded));
            if has_ended || !self.runs.get(&archive.run).path().exists() {
                self.work.remove(&archive.run)?;
            }
        }
        Ok(())
    }

    fn collect_run(
        &self,
        id: &RunId,
        receipt_age: Duration,
        collected: &mut Collected,
    ) -> Result<()> {
        let dir = self.runs.get(id);
        if !dir.record().exists() && !dir.outbox().exists() {
            let is_overdue = dir
                .path()
                .metadata()?
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > RECORD_DUE);
            return dir
                .try_lock()?
                .filter(|_| is_overdue)
                .map_or(Ok(()), |lock| lock.remove_run());
        }
        let record = self.record(id)?;
        match record.state {
            State::Running | State::Releasing => collected.live_runs += 1,
            State::Held => {
                collected.held_runs += 1;
                collected.held_bytes += record.outbox.bytes;
            }
            // Neither state is ever left again, so it still holds once the lock is had.
            State::Released | State::Discarded => {
                let Some(lock) = dir.try_lock()? else {
                    return Ok(());
                };
                lock.remove_outbox()?;
                if record.age() >= receipt_age {
                    self.work.remove(id)?;
                    lock.remove_run()?;
                    collected.receipts_removed += 1;
                }
            }
        }
        Ok(())
    }
}
