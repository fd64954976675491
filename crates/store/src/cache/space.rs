//! How much of the disk's free space the cache leaves to outboxes and to other programs.

use s3diode_types::Result;

use super::folder::Cache;

/// A disk counts as full when less than a fiftieth of it is free, and less than this.
const FULL_BELOW_BYTES: u64 = 64 << 20;

impl Cache {
    /// Whether `needed` more bytes in the cache would leave too little free space.
    pub(super) fn would_crowd_disk(&self, needed: u64) -> Result<bool> {
        let free = self.free_bytes()?;
        Ok(needed.saturating_add(self.bytes_to_leave_free(free)?) > free)
    }

    /// The most that the cache may hold as the disk is now.
    pub(super) fn share_of_disk(&self) -> Result<u64> {
        let free = self.free_bytes()?;
        let available = self.available_bytes(free);
        Ok(available.saturating_sub(self.bytes_to_leave_free(free)?))
    }

    /// Whether the disk may be too full for a run to store even its record and its pins.
    pub(super) fn is_disk_full(&self) -> Result<bool> {
        let least = FULL_BELOW_BYTES.min(self.disk_bytes()? / 50);
        Ok(self.free_bytes()? < least)
    }

    /// A tenth of the disk. Where other files take most of the disk, the cache and the free space
    /// get half of the rest each, so that such a machine still has a cache.
    fn bytes_to_leave_free(&self, free: u64) -> Result<u64> {
        let tenth_of_disk = self.disk_bytes()? / 10;
        Ok(tenth_of_disk.min(self.available_bytes(free) / 2))
    }

    /// What would be free if the cache were empty.
    fn available_bytes(&self, free: u64) -> u64 {
        free.saturating_add(self.usage().unwrap_or(0))
    }
}
