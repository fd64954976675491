//! Freeing disk space without touching a held or live run.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use s3diode_config::Lock;
use s3diode_store::{Claim, Footprints, Freed, Names, RunDir};
use s3diode_types::{Context, Result, RunId, S3Url};
use serde::Serialize;

use super::{Patience, Runs};
use crate::observer::Observer;
use crate::receipt::State;
use crate::storage::{inputs_lock_path, read};

/// A run's folder lacks its record only for an instant, unless its process died just then.
const MAX_TIME_WITHOUT_RECORD: Duration = Duration::from_secs(3600);

/// The work files of released and discarded runs are kept for this long, and up to this size in all.
const WORK_FILES_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const WORK_FILES_BYTES: u64 = 2 << 30;

/// What a clean-up has removed and kept.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Collected {
    pub cache: Freed,
    pub receipts_removed: u64,
    pub held_runs: u64,
    pub held_bytes: u64,
    pub live_runs: u64,
    /// These runs are left as they are.
    pub unreadable_runs: u64,
}

impl Runs<'_> {
    /// Keeps the latest freezes that fit in `cache_bytes`, and the receipts younger than `receipt_age`.
    pub fn collect(
        self,
        cache_bytes: u64,
        receipt_age: Duration,
        observer: &dyn Observer,
    ) -> Result<Collected> {
        let mut collected = self.collect_receipts(receipt_age, observer)?;
        let kept = || self.freezes_of_conversations();
        let while_waiting =
            || observer.notice("waiting for another process that is using the cache");
        collected.cache = self.engine.cache.evict(cache_bytes, &kept, while_waiting)?;
        // The footprints only steer eviction, and a full disk may have no room for a new one.
        let footprints = Footprints::of(&self.engine.home);
        let _ = footprints.recount(&self.engine.folders.ids()?);
        Ok(collected)
    }

    /// The sizes of the objects that open conversations read from this stage.
    ///
    /// A copy's name depends on the endpoint that its conversation was started with, which is not
    /// stored. Its size does not, so keeping every copy of these sizes can only keep too much.
    pub(crate) fn staged_sizes_of_conversations(self, stage: &S3Url) -> Result<HashSet<u64>> {
        let names = Names::of(&self.engine.home);
        let mut sizes = HashSet::new();
        for name in names.all()? {
            let cannot = || format!("cannot tell which copies the conversation {name} needs");
            if let Some(named) = names.get(&name).context(cannot)?
                && self.exists(&named.run)
            {
                self.add_staged_sizes(&named.run, stage, &mut sizes)
                    .context(cannot)?;
            }
        }
        Ok(sizes)
    }

    fn add_staged_sizes(self, id: &RunId, stage: &S3Url, sizes: &mut HashSet<u64>) -> Result<()> {
        let record = read::record(self.engine, id)?;
        let may_go_on = matches!(record.state(), State::Held | State::Running);
        let uses_stage = record.inputs.stage.is_some_and(|used| used.url == *stage);
        if !may_go_on || !uses_stage {
            return Ok(());
        }
        let lock = Lock::read_own(&inputs_lock_path(&self.engine.folders.get(id)))?;
        for input in &lock.inputs {
            input.objects.try_for_each(|object| {
                if object.sha256.is_none() {
                    sizes.insert(object.size);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Evicts old freezes if the disk is too full for a run to begin.
    pub(crate) fn evict_if_disk_is_full(self) {
        let kept = || self.freezes_of_conversations();
        // If this fails, the run's next write reports the full disk.
        let _ = self.engine.cache.evict_if_disk_is_full(&kept);
    }

    /// Removes old receipts and work files, and leaves the cache alone.
    pub fn collect_receipts(
        self,
        receipt_age: Duration,
        observer: &dyn Observer,
    ) -> Result<Collected> {
        let mut collected = Collected::default();
        let mut patience = Patience::to_read();
        for id in self.engine.folders.ids()? {
            if let Err(error) = self.collect_run(&id, receipt_age, &mut patience, &mut collected) {
                observer.notice(&error.to_string());
                collected.unreadable_runs += 1;
            }
        }
        self.collect_work_files()?;
        Ok(collected)
    }

    /// Removes the work files of ended runs, except the latest that fit.
    ///
    /// Code has chosen how many archives there are and how large they are, and so how long this takes.
    /// A run therefore calls it only after its last request to S3.
    pub fn collect_work_files(self) -> Result<()> {
        let engine = self.engine;
        let mut bytes = 0;
        for archive in engine.work_files.all()? {
            bytes += archive.bytes;
            if !is_older_than(archive.saved, WORK_FILES_AGE) && bytes <= WORK_FILES_BYTES {
                continue;
            }
            let record = read::record(engine, &archive.run);
            let has_ended = record.is_ok_and(|record| record.state().is_final());
            if has_ended || !engine.folders.get(&archive.run).path().exists() {
                engine.work_files.remove(&archive.run)?;
                Footprints::of(&engine.home).get(&archive.run).measure();
            }
        }
        Ok(())
    }

    fn collect_run(
        self,
        id: &RunId,
        receipt_age: Duration,
        patience: &mut Patience,
        collected: &mut Collected,
    ) -> Result<()> {
        let dir = self.engine.folders.get(id);
        if !self.exists(id) {
            return remove_if_abandoned(&dir);
        }
        let record = self.record_within(id, patience)?;
        match record.state() {
            State::Running | State::Releasing => collected.live_runs += 1,
            State::Held => {
                collected.held_runs += 1;
                collected.held_bytes += record.outbox.bytes;
            }
            // No run ever leaves these states, so the record need not be read again under the flock.
            State::Released | State::Discarded => {
                let Claim::Taken(flock) = dir.try_flock()? else {
                    return Ok(());
                };
                flock.remove_outbox()?;
                if record.age() >= receipt_age {
                    self.engine.work_files.remove(id)?;
                    flock.remove_run()?;
                    collected.receipts_removed += 1;
                }
            }
        }
        Ok(())
    }
}

/// Removes the folder of a run whose process died before it had stored anything.
fn remove_if_abandoned(dir: &RunDir) -> Result<()> {
    let modified = dir.path().metadata()?.modified()?;
    if is_older_than(modified, MAX_TIME_WITHOUT_RECORD)
        && let Claim::Taken(flock) = dir.try_flock()?
    {
        flock.remove_run()?;
    }
    Ok(())
}

fn is_older_than(time: SystemTime, age: Duration) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > age)
}
