//! Keeping the cache within its cap.
//!
//! A file counts all that has been fetched, before it is fetched. The count is never too low, and each
//! eviction sets it right. It leaves out the trees of live runs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use s3diode_types::{Context, Error, Result, Size};

use super::evict::is_locked;
use super::{BLOCK_BYTES, Cache, Freezing};
use crate::Input;
use crate::files::{self, Temporary};
use crate::manifest::write_pins;

/// An object's last block is partly empty, and its note in `seen` takes another.
pub(super) const BYTES_PER_OBJECT: u64 = 2 * BLOCK_BYTES;
const SHARDS: usize = 256;
const COUNT_HEADER: &str = "s3diode usage 1 ";

/// A cap that the user has not set is not worth a longer wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// Under a cap that the user has set, the cache with no other freeze under way.
#[derive(Debug)]
pub struct Room<'a> {
    freezing: &'a Freezing,
    /// Pins what this freeze has found in the cache.
    found: Temporary,
}

impl Freezing {
    /// Counts objects of these sizes. It is false, and counts nothing, if they do not fit.
    pub fn reserve(&self, sizes: impl Iterator<Item = u64>) -> Result<bool> {
        match cost(sizes) {
            0 if self.cache.cap.is_none() => Ok(true),
            more => self
                .cache
                .count(more, self.cache.cap()?)
                .context(|| self.cache.cannot("write to")),
        }
    }

    /// Waits for the other freezes, and evicts all but the latest ones that leave room for these sizes.
    ///
    /// `on_wait` is called again and again until they end, and its error ends the wait.
    pub fn make_room<'a>(
        &self,
        found: impl Iterator<Item = Input<'a>>,
        sizes: impl Iterator<Item = u64>,
        mut on_wait: impl FnMut() -> Result<()>,
    ) -> Result<Room<'_>> {
        let (Self { cache, lock }, more, began) = (self, cost(sizes), Instant::now());
        // Nothing is evicted for a freeze that an empty cache could not hold.
        if let Some(most) = cache.cap.filter(|most| more > *most) {
            return Err(over_the_cap(more, most));
        }
        let used = cache
            .count_file()
            .map(|mut file| cache.known(&mut file))
            .ok()
            .flatten();
        if more.saturating_sub(used.map_or_else(|| cache.disk_in_use(), Ok)?)
            > cache.free_bytes()?
        {
            self.check_room(0, more)?;
        }
        let pin = || {
            let pins = Temporary::create(&cache.root.join("manifests"))?;
            pins.file.lock_shared()?;
            add_pins(&pins, found)?;
            lock.unlock().map(|()| pins)
        };
        let room = Room {
            freezing: self,
            found: pin().context(|| cache.cannot("clean"))?,
        };
        while is_locked(lock).context(|| cache.cannot("lock"))? {
            if cache.cap.is_none() && began.elapsed() > PATIENCE {
                return lock
                    .lock_shared()
                    .map(|()| room)
                    .context(|| cache.cannot("lock"));
            }
            on_wait()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        // With some to spare, so that not every freeze has to evict.
        let keep = (cache.cap()? / 10 * 9).saturating_sub(more);
        cache
            .evict_alone(keep, BYTES_PER_OBJECT)
            .map(|_| room)
            .context(|| cache.cannot("clean"))
    }
}

impl Room<'_> {
    /// It may evict again, so it needs what was `found` since. Only a cap that the user has set refuses a freeze.
    pub fn reserve<'a>(
        self,
        found: impl Iterator<Item = Input<'a>>,
        sizes: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let (Freezing { cache, lock }, more) = (self.freezing, cost(sizes));
        let most = cache.cap.unwrap_or(u64::MAX);
        let count = || {
            add_pins(&self.found, found)?;
            let fits = more == 0
                || cache.count(more, most)?
                || cache.cap.is_none()
                || (cache.evict_alone(0, 0).is_ok() && cache.count(more, most)?);
            lock.lock_shared().map(|()| fits)
        };
        if count().context(|| cache.cannot("write to"))? {
            Ok(())
        } else {
            Err(over_the_cap(more, most))
        }
    }
}

fn add_pins<'a>(pins: &Temporary, inputs: impl Iterator<Item = Input<'a>>) -> io::Result<()> {
    let mut out = BufWriter::new(&pins.file);
    write_pins(&mut out, inputs).and_then(|()| out.flush())
}

fn over_the_cap(more: u64, most: u64) -> Error {
    let (more, most) = (Size(more), Size(most));
    Error::new(format!(
        "the inputs need {more} more, and beside those in use the cache's {most} cannot hold that"
    ))
    .help("raise S3DIODE_CACHE_SIZE, narrow the inputs with --include, or end other runs")
}

impl Cache {
    fn cap(&self) -> Result<u64> {
        self.cap
            .map_or_else(|| Ok(self.disk_bytes(|disk| disk.f_blocks)? / 4), Ok)
    }

    fn disk_in_use(&self) -> Result<u64> {
        self.disk_bytes(|disk| disk.f_blocks.saturating_sub(disk.f_bfree))
    }

    /// Adds to the count, unless that is not known or would go over `most`.
    pub(super) fn count(&self, more: u64, most: u64) -> io::Result<bool> {
        let mut file = self.count_file()?;
        let total = self
            .known(&mut file)
            .map(|used| used.saturating_add(more))
            .filter(|total| *total <= most);
        total.map_or(Ok(false), |total| {
            self.write_count(&file, total).map(|()| true)
        })
    }

    /// The disk may have lost the latest count in a power cut.
    fn known(&self, file: &mut File) -> Option<u64> {
        let mut text = String::new();
        let _ = file.read_to_string(&mut text);
        let is_new = text.is_empty() && fs::metadata(self.root.join("objects")).is_err();
        let known = text
            .strip_prefix(&self.count_header())
            .and_then(|bytes| bytes.trim().parse().ok());
        known.or(is_new.then_some(0))
    }

    pub(super) fn set_count(&self, bytes: u64) -> io::Result<()> {
        self.write_count(&self.count_file()?, bytes)
    }

    fn count_file(&self) -> io::Result<File> {
        let file = files::private()
            .create(true)
            .truncate(false)
            .open(self.root.join("usage"))?;
        file.lock().map(|()| file)
    }

    fn count_header(&self) -> String {
        format!("{COUNT_HEADER}{:010} ", self.stamp)
    }

    /// It has one length, so it needs no new block on a full disk.
    fn write_count(&self, file: &File, bytes: u64) -> io::Result<()> {
        file.write_all_at(
            format!("{}{bytes:020}\n", self.count_header()).as_bytes(),
            0,
        )
    }
}

fn cost(sizes: impl Iterator<Item = u64>) -> u64 {
    // An object and its note may each be the first in their folder.
    let folders = std::iter::repeat_n(2 * BLOCK_BYTES, SHARDS).chain(std::iter::repeat(0));
    sizes.zip(folders).fold(0, |sum, (size, folders)| {
        sum.saturating_add(size)
            .saturating_add(BYTES_PER_OBJECT + folders)
    })
}
