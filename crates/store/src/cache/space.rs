//! How much of the disk's free space the cache leaves to outboxes and to other programs.
//!
//! S3 can see an eviction, because a later freeze downloads the object again. The code chooses the
//! size of its outbox, so the space that runs take counts as free here until the disk is really full.

use std::os::unix::fs::MetadataExt;

use s3diode_types::{Context, Result};
use walkdir::WalkDir;

use super::folder::Cache;

/// A disk counts as full when less than a fiftieth of it is free, and less than this.
const FULL_BELOW_BYTES: u64 = 64 << 20;
/// The unit in which `stat` counts the blocks of a file.
const STAT_BLOCK_BYTES: u64 = 512;

impl Cache {
    /// Whether `needed` more bytes in the cache would leave too little free space.
    pub(super) fn would_crowd_disk(&self, needed: u64) -> Result<bool> {
        let wanted = self.usage().unwrap_or(0).saturating_add(needed);
        // Measuring the runs is slow, and can only raise the share.
        if wanted <= self.share_beside(0)? {
            return Ok(false);
        }
        Ok(wanted > self.share_of_disk()?)
    }

    /// The most that the cache may hold as the disk is now.
    pub(super) fn share_of_disk(&self) -> Result<u64> {
        self.share_beside(self.bytes_of_runs()?)
    }

    /// Whether the disk may be too full for a run to store even its record and its pins.
    pub(super) fn is_disk_full(&self) -> Result<bool> {
        Ok(self.free_bytes()? < self.least_free_bytes()?)
    }

    /// The cache leaves a tenth of the disk free. Where other files take most of the disk, the cache
    /// and the free space get half of the rest each, so that such a machine still has a cache.
    fn share_beside(&self, bytes_of_runs: u64) -> Result<u64> {
        let without_cache = self.free_bytes()?.saturating_add(self.usage().unwrap_or(0));
        let without_runs = without_cache.saturating_add(bytes_of_runs);
        let to_leave_free = (self.disk_bytes()? / 10).min(without_runs / 2);
        let share = without_runs - to_leave_free;
        let until_full = without_cache.saturating_sub(self.least_free_bytes()?);
        Ok(share.min(until_full))
    }

    fn least_free_bytes(&self) -> Result<u64> {
        Ok(FULL_BELOW_BYTES.min(self.disk_bytes()? / 50))
    }

    /// What the state folder takes on the cache's disk. A file that vanishes meanwhile takes nothing.
    fn bytes_of_runs(&self) -> Result<u64> {
        let cache = self.root.metadata().context(|| self.cannot("measure"))?;
        let entries = WalkDir::new(&self.state).into_iter();
        let mut bytes: u64 = 0;
        // The user may have put the cache inside the state folder.
        for entry in entries
            .filter_entry(|entry| entry.path() != self.root)
            .flatten()
        {
            if let Ok(file) = entry.metadata()
                && file.dev() == cache.dev()
            {
                bytes = bytes.saturating_add(file.blocks().saturating_mul(STAT_BLOCK_BYTES));
            }
        }
        Ok(bytes)
    }
}
