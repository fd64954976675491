//! Making room for a freeze within the cache's cap and the disk's free space.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use s3diode_types::{Context, Error, Result, Size};

use super::evict::KeptFreezes;
use super::folder::{BLOCK_BYTES, BYTES_PER_OBJECT};
use super::freezing::Freezing;
use super::pins::write_pins;
use crate::files::{self, Temporary};
use crate::manifest::Input;

/// How many folders `objects` and `seen` can each have.
const SHARDS: usize = 256;
/// How long a freeze waits for other freezes to end, if the user has set no cap. It then goes on
/// without evicting.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same for a freeze that the disk cannot hold without an eviction.
const PATIENCE_WITHOUT_SPACE: Duration = Duration::from_secs(60);

/// A freeze that has made room and has yet to reserve it. If the user has set a cap, no other freeze
/// is under way meanwhile.
#[derive(Debug)]
pub struct Room<'a> {
    freezing: &'a Freezing,
    /// Pins the objects that this freeze has found in the cache.
    pins: Temporary,
}

impl Freezing {
    /// Counts objects of these sizes as part of the cache. It returns false, and counts nothing, if
    /// they do not fit.
    pub fn reserve(&self, sizes: impl Iterator<Item = u64>) -> Result<bool> {
        let cache = &self.cache;
        let needed = cost(sizes);
        if needed == 0 && cache.user_cap.is_none() {
            return Ok(true);
        }
        if needed > 0 && cache.would_crowd_disk(needed)? {
            return Ok(false);
        }
        cache
            .add_usage(needed, cache.cap()?)
            .context(|| cache.cannot("write to"))
    }

    /// Waits for the other freezes to end, and evicts the oldest freezes until objects of these sizes
    /// fit. `found` are the objects that this freeze has found in the cache, which stay.
    ///
    /// `on_wait` is called again and again during the wait, and its error ends the wait.
    pub fn make_room<'a>(
        &self,
        found: impl Iterator<Item = Input<'a>>,
        sizes: impl Iterator<Item = u64>,
        kept: KeptFreezes<'_>,
        mut on_wait: impl FnMut() -> Result<()>,
    ) -> Result<Room<'_>> {
        let cache = &self.cache;
        let needed = cost(sizes);
        let began = Instant::now();
        self.check_could_fit(needed)?;
        let room = self
            .pin_and_unlock(found)
            .context(|| cache.cannot("clean"))?;
        let patience = if needed > cache.free_bytes()? {
            PATIENCE_WITHOUT_SPACE
        } else {
            PATIENCE
        };
        // Only a cap that the user has set is worth waiting for without a limit.
        let is_within_user_cap = match (cache.user_cap, cache.usage()) {
            (None, _) => true,
            (Some(cap), Some(used)) => used.saturating_add(needed) <= cap,
            (Some(_), None) => false,
        };
        while !files::try_flock(&self.flock).context(|| cache.cannot("lock"))? {
            if is_within_user_cap && began.elapsed() > patience {
                self.flock.lock_shared().context(|| cache.cannot("lock"))?;
                return Ok(room);
            }
            on_wait()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        cache
            .evict_for(needed, kept)
            .context(|| cache.cannot("clean"))?;
        Ok(room)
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
            return Err(Error::limit(message)
                .help("raise S3DIODE_CACHE_SIZE, or narrow the inputs with --include"));
        }
        let evictable = match cache.usage() {
            Some(used) => used,
            None => cache.disk_in_use()?,
        };
        if needed.saturating_sub(evictable) > cache.free_bytes()? {
            self.check_room(0, needed)?;
        }
        Ok(())
    }

    /// Gives up the shared flock on the cache, since two freezes that both kept theirs would wait
    /// for each other. The objects are pinned first, because another process may evict from then on.
    fn pin_and_unlock<'a>(&self, found: impl Iterator<Item = Input<'a>>) -> io::Result<Room<'_>> {
        let pins = Temporary::create(&self.cache.root.join("manifests"))?;
        pins.file.lock_shared()?;
        let room = Room {
            freezing: self,
            pins,
        };
        room.pin(found)?;
        self.flock.unlock()?;
        Ok(room)
    }
}

impl Room<'_> {
    /// Counts objects of these sizes as part of the cache, and lets other freezes begin again. Only a
    /// cap that the user has set refuses a freeze.
    ///
    /// This may evict once more, so `found` must have the objects found since the room was made.
    pub fn reserve<'a>(
        self,
        found: impl Iterator<Item = Input<'a>>,
        sizes: impl Iterator<Item = u64>,
        kept: KeptFreezes<'_>,
    ) -> Result<()> {
        let cache = &self.freezing.cache;
        let cannot = || cache.cannot("write to");
        let needed = cost(sizes);
        let cap = cache.user_cap.unwrap_or(u64::MAX);
        self.pin(found).context(cannot)?;
        let fits = self.count_or_evict(needed, cap, kept).context(cannot)?;
        self.freezing.flock.lock_shared().context(cannot)?;
        if fits {
            return Ok(());
        }
        let message = format!(
            "the inputs need {} more in the cache, but runs in progress use too much of its {}",
            Size(needed),
            Size(cap)
        );
        let help = "raise S3DIODE_CACHE_SIZE, narrow the inputs with --include, or end other runs";
        Err(Error::limit(message).help(help))
    }

    /// Returns whether the freeze may go on.
    fn count_or_evict(&self, needed: u64, cap: u64, kept: KeptFreezes<'_>) -> io::Result<bool> {
        let cache = &self.freezing.cache;
        if needed == 0 {
            return Ok(true);
        }
        let is_counted = cache.add_usage(needed, cap)?;
        if is_counted || cache.user_cap.is_none() {
            return Ok(true);
        }
        // The last resort is to evict everything that is not pinned.
        if cache.evict_alone(0, 0, kept).is_err() {
            return Ok(false);
        }
        cache.add_usage(needed, cap)
    }

    fn pin<'a>(&self, inputs: impl Iterator<Item = Input<'a>>) -> io::Result<()> {
        let mut out = BufWriter::new(&self.pins.file);
        write_pins(&mut out, inputs)?;
        out.flush()
    }
}

/// The most that objects of these sizes can add to the cache.
fn cost(sizes: impl Iterator<Item = u64>) -> u64 {
    let mut total: u64 = 0;
    for (index, size) in sizes.enumerate() {
        total = total.saturating_add(size).saturating_add(BYTES_PER_OBJECT);
        if index < SHARDS {
            // The object and its note may each be the first file in their folder.
            total = total.saturating_add(2 * BLOCK_BYTES);
        }
    }
    total
}
