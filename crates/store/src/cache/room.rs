//! Making room for a freeze within the cache's cap and the disk's free space.

use std::time::Duration;

use s3diode_types::{Context, Error, Result, Size};

use super::cost::Missing;
use super::evict::KeptFreezes;
use super::flock::OnWait;
use super::freezing::Freezing;
use super::shortage::Shortage;

/// How long a freeze waits for the cache's flock if it fits without an eviction. It then goes on
/// without evicting.
const PATIENCE: Duration = Duration::from_secs(2);

/// What has come of making room.
#[derive(Debug)]
#[must_use]
pub enum Room {
    Reserved,
    Lacking(Box<Shortage>),
}

impl Freezing {
    /// Counts objects of these sizes as part of the cache. It returns false, and counts nothing, if
    /// an eviction has to come first.
    pub fn reserve(&self, sizes: impl Iterator<Item = u64>) -> Result<bool> {
        let cache = &self.cache;
        let needed = Missing::of(sizes).cost();
        if needed == 0 && cache.user_cap.is_none() {
            return Ok(true);
        }
        let _flock = cache.hold_off_eviction().context(|| cache.cannot("lock"))?;
        if cache.is_eviction_futile(needed) && !cache.would_fill_disk(needed)? {
            return self.count_within_user_cap(needed);
        }
        if needed > 0 && cache.would_crowd_disk(needed)? {
            return Ok(false);
        }
        self.count(needed, cache.cap()?)
    }

    /// Evicts the oldest freezes until objects of these sizes fit, and counts those objects as part of
    /// the cache. Only a cap that the user has set, or a full disk, leaves a freeze without room.
    pub fn make_room(
        &self,
        sizes: impl Iterator<Item = u64>,
        kept: KeptFreezes<'_>,
        on_wait: OnWait<'_>,
    ) -> Result<Room> {
        let cache = &self.cache;
        let missing = Missing::of(sizes);
        let needed = missing.cost();
        self.check_could_fit(needed)?;
        if self.fits_without_eviction(needed)? {
            if let Some(_flock) = cache.flock_alone(PATIENCE, on_wait)? {
                return self.evict_and_count(missing, kept);
            }
            let _flock = cache.hold_off_eviction().context(|| cache.cannot("lock"))?;
            if self.count_within_user_cap(needed)? {
                return Ok(Room::Reserved);
            }
        }
        // Only another eviction, or a freeze of an earlier s3diode, keeps the flock for long.
        let _flock = cache.flock_alone(Duration::MAX, on_wait)?;
        self.evict_and_count(missing, kept)
    }

    /// The caller must hold the cache's exclusive flock.
    fn evict_and_count(&self, missing: Missing, kept: KeptFreezes<'_>) -> Result<Room> {
        let cache = &self.cache;
        let cannot = || cache.cannot("clean");
        let mut evicted = cache.evict_for(missing.cost(), kept).context(cannot)?;
        loop {
            let Some(error) = self.count_or_refuse(missing)? else {
                return Ok(Room::Reserved);
            };
            if evicted.is_all_pinned {
                let mut other_freezes = evicted.reserving_freezes;
                other_freezes.retain(|pin| pin != self.growing.path());
                return Ok(Room::Lacking(Box::new(Shortage {
                    error,
                    cache: cache.clone(),
                    other_freezes,
                })));
            }
            // The last resort is to evict everything that is not pinned.
            evicted = cache.evict_alone(0, 0, kept).context(cannot)?;
        }
    }

    /// Returns the reason if the objects do not fit.
    fn count_or_refuse(&self, missing: Missing) -> Result<Option<Error>> {
        if let Err(error) = self.check_disk(missing.file_bytes()) {
            return Ok(Some(error));
        }
        if self.count_within_user_cap(missing.cost())? {
            return Ok(None);
        }
        let message = format!(
            "the inputs need {} more in the cache, but runs in progress use too much of its {}",
            Size(missing.cost()),
            Size(self.cache.cap()?)
        );
        let help = "raise S3DIODE_CACHE_SIZE, narrow the inputs with --include, end other runs, \
            or keep the inputs on S3 with --stage s3://private/prefix/";
        Ok(Some(Error::limit(message).help(help)))
    }

    /// Returns whether the freeze may go on. Without a cap of the user's, it may go on uncounted.
    fn count_within_user_cap(&self, needed: u64) -> Result<bool> {
        if needed == 0 {
            return Ok(true);
        }
        let user_cap = self.cache.user_cap;
        let is_counted = self.count(needed, user_cap.unwrap_or(u64::MAX))?;
        Ok(is_counted || user_cap.is_none())
    }

    /// Adds `needed` to the cache's usage, unless the usage is not known or would go over `most`.
    ///
    /// The caller must hold the cache's flock. An eviction works out the usage anew, and would lose
    /// the reservation if it came between the two writes.
    fn count(&self, needed: u64, most: u64) -> Result<bool> {
        let cannot = || self.cache.cannot("write to");
        let is_counted = self.cache.add_usage(needed, most).context(cannot)?;
        if is_counted && needed > 0 {
            self.growing.add_reserved(needed).context(cannot)?;
        }
        Ok(is_counted)
    }

    fn fits_without_eviction(&self, needed: u64) -> Result<bool> {
        let cache = &self.cache;
        let is_within_user_cap = match (cache.user_cap, cache.usage()) {
            (None, _) => true,
            (Some(cap), Some(used)) => used.saturating_add(needed) <= cap,
            (Some(_), None) => false,
        };
        Ok(is_within_user_cap && needed <= cache.free_bytes()?)
    }

    /// Refuses a freeze that even an empty cache could not hold, so that nothing is evicted for it.
    fn check_could_fit(&self, needed: u64) -> Result<()> {
        let cache = &self.cache;
        if let Some(cap) = cache.user_cap
            && needed > cap
        {
            let message = format!(
                "the inputs need {} in the cache, whose cap is {}",
                Size(needed),
                Size(cap)
            );
            let help = "raise S3DIODE_CACHE_SIZE, narrow the inputs with --include, \
                or keep them on S3 with --stage s3://private/prefix/";
            return Err(Error::limit(message).help(help));
        }
        let evictable = match cache.usage() {
            Some(used) => used,
            None => cache.disk_in_use()?,
        };
        if needed.saturating_sub(evictable) > cache.free_bytes()? {
            self.check_disk(needed)?;
        }
        Ok(())
    }
}
