//! Keeping the cache within its cap.
//!
//! A file counts all that has been fetched, before it is fetched. The count is never too low, and each
//! eviction sets it right.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use s3diode_types::{Context, Error, Result, Size};

use super::{Cache, Freezing};
use crate::Input;
use crate::files::{self, Temporary};
use crate::manifest::write_pins;

/// An object's last block is partly empty, and its note in `seen` takes another.
pub(super) const BYTES_PER_OBJECT: u64 = 8192;
const COUNT_HEADER: &str = "s3diode usage 1 ";

/// The cache with no other freeze under way.
#[derive(Debug)]
pub struct Room<'a> {
    freezing: &'a Freezing,
    /// Pins what this freeze has found in the cache.
    _found: Temporary,
}

impl Freezing {
    /// Counts objects of these sizes. It is false, and counts nothing, if they do not fit.
    pub fn reserve(&self, sizes: impl Iterator<Item = u64>) -> Result<bool> {
        match cost(sizes) {
            0 => Ok(true),
            more => self.cache.count(more, self.cache.cap()?).context(|| self.cache.cannot("write to")),
        }
    }

    /// Waits for the other freezes, and evicts all but the latest ones that leave room for these sizes.
    pub fn make_room<'a>(
        &self,
        found: impl Iterator<Item = Input<'a>>,
        sizes: impl Iterator<Item = u64>,
        on_wait: impl FnOnce(),
    ) -> Result<Room<'_>> {
        // With some to spare, so that not every freeze has to evict.
        let keep = (self.cache.cap()? / 10 * 9).saturating_sub(cost(sizes));
        let evict = || {
            let pins = Temporary::create(&self.cache.root.join("manifests"))?;
            pins.file.lock_shared()?;
            let mut out = BufWriter::new(&pins.file);
            write_pins(&mut out, found).and_then(|()| out.flush())?;
            drop(out);
            self.lock.unlock()?;
            self.cache.evict_alone(&self.lock, keep, BYTES_PER_OBJECT, on_wait).map(|_| pins)
        };
        Ok(Room { freezing: self, _found: evict().context(|| self.cache.cannot("clean"))? })
    }
}

impl Room<'_> {
    /// Only a cap that the user has set refuses a freeze.
    pub fn reserve(self, sizes: impl Iterator<Item = u64>) -> Result<()> {
        let (Freezing { cache, lock }, more) = (self.freezing, cost(sizes));
        let most = cache.cap.unwrap_or(u64::MAX);
        let count = || {
            let fits = more == 0
                || cache.count(more, most)?
                || (cache.evict_alone(lock, 0, 0, || ()).is_ok() && cache.count(more, most)?);
            lock.lock_shared().map(|()| fits)
        };
        if count().context(|| cache.cannot("write to"))? {
            return Ok(());
        }
        Err(Error::new(format!(
            "the inputs need {} more, and beside those in use the cache's {} cannot hold that",
            Size(more),
            Size(most)
        ))
        .help("raise S3DIODE_CACHE_SIZE, narrow the inputs with --include, or end other runs"))
    }
}

impl Cache {
    fn cap(&self) -> Result<u64> {
        let of_the_disk =
            || rustix::fs::statvfs(&self.root).map(|disk| disk.f_blocks.saturating_mul(disk.f_frsize) / 4);
        self.cap.map_or_else(of_the_disk, Ok).context(|| self.cannot("measure"))
    }

    /// Adds to the count, unless that is not known or would go over `most`.
    pub(super) fn count(&self, more: u64, most: u64) -> io::Result<bool> {
        let (mut file, mut text) = (self.count_file()?, String::new());
        let _ = file.read_to_string(&mut text);
        let is_new = text.is_empty() && fs::metadata(self.root.join("objects")).is_err();
        // The disk may have lost the latest count in a power cut.
        let known =
            text.strip_prefix(&self.count_header()).and_then(|bytes| bytes.trim().parse::<u64>().ok());
        let total = known
            .or(is_new.then_some(0))
            .map(|used| used.saturating_add(more))
            .filter(|total| *total <= most);
        total.map_or(Ok(false), |total| self.write_count(&file, total).map(|()| true))
    }

    pub(super) fn set_count(&self, bytes: u64) -> io::Result<()> {
        self.write_count(&self.count_file()?, bytes)
    }

    fn count_file(&self) -> io::Result<File> {
        let file = files::private().create(true).truncate(false).open(self.root.join("usage"))?;
        file.lock().map(|()| file)
    }

    fn count_header(&self) -> String {
        format!("{COUNT_HEADER}{:010} ", self.stamp_seconds())
    }

    /// It has one length, so it needs no new block on a full disk.
    fn write_count(&self, file: &File, bytes: u64) -> io::Result<()> {
        file.write_all_at(format!("{}{bytes:020}\n", self.count_header()).as_bytes(), 0)
    }
}

fn cost(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, |sum, size| sum.saturating_add(size).saturating_add(BYTES_PER_OBJECT))
}
