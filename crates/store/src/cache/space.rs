//! How much of the disk's free space the cache leaves to outboxes and to other programs.
//!
//! S3 can see an eviction, because a later freeze downloads the object again. The code chooses the
//! size of its outbox, so the space that runs take counts as free here until the disk is really full.

use std::os::unix::fs::MetadataExt;

use s3diode_types::{Context, Result};

use super::folder::Cache;

/// A disk counts as full when less than a fiftieth of it is free, and less than this.
const FULL_BELOW_BYTES: u64 = 64 << 20;

impl Cache {
    /// Whether `needed` more bytes in the cache would leave too little free space.
    pub(super) fn would_crowd_disk(&self, needed: u64) -> Result<bool> {
        let wanted = self.usage().unwrap_or(0).saturating_add(needed);
        Ok(wanted > self.share_of_disk()?)
    }

    /// Whether the disk may be too full for a run to store even its record and its pins.
    pub(super) fn is_disk_full(&self) -> Result<bool> {
        self.would_fill_disk(0)
    }

    /// Whether the disk would count as full with `needed` more bytes on it.
    pub(super) fn would_fill_disk(&self, needed: u64) -> Result<bool> {
        Ok(self.free_bytes()?.saturating_sub(needed) < self.least_free_bytes()?)
    }

    /// The most that the cache may hold as the disk is now.
    ///
    /// The cache leaves a tenth of the disk free. Where other files take most of the disk, the cache
    /// and the free space get half of the rest each, so that such a machine still has a cache.
    pub(super) fn share_of_disk(&self) -> Result<u64> {
        let without_cache = self.free_bytes()?.saturating_add(self.usage().unwrap_or(0));
        let without_runs = without_cache.saturating_add(self.bytes_of_runs()?);
        let to_leave_free = (self.disk_bytes()? / 10).min(without_runs / 2);
        let share = without_runs - to_leave_free;
        let until_full = without_cache.saturating_sub(self.least_free_bytes()?);
        Ok(share.min(until_full))
    }

    fn least_free_bytes(&self) -> Result<u64> {
        Ok(FULL_BELOW_BYTES.min(self.disk_bytes()? / 50))
    }

    /// What the runs take on the cache's disk.
    ///
    /// This comes between a freeze's requests, so its cost must not depend on what any code has stored.
    fn bytes_of_runs(&self) -> Result<u64> {
        if !self.shares_disk_with_runs()? {
            return Ok(0);
        }
        Ok(self.footprints.total_bytes())
    }

    pub(super) fn shares_disk_with_runs(&self) -> Result<bool> {
        let cache = self.root.metadata().context(|| self.cannot("measure"))?;
        let state = self.state.metadata();
        Ok(state.is_ok_and(|state| state.dev() == cache.dev()))
    }
}
