//! Collecting the small objects of one freeze in memory, and writing them out as packs.

use std::fs;
use std::io;
use std::mem;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use s3diode_types::Digest;

use super::folder::{Cache, create_download};
use super::growing::GrowingPin;
use super::pack::{MAX_PACKED_BYTES, NewPack, Section};

/// A pack is written after this long even if it is not full. Other freezes then see that this
/// freeze has not stalled, and a kill loses little.
const WRITE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Packing {
    is_on: AtomicBool,
    filling: Mutex<Filling>,
    /// The packs that were finished during an eviction, and are still in the folder of downloads.
    postponed: Mutex<Vec<Unpublished>>,
    /// Why the first pack that could not be written was lost.
    loss: Mutex<Option<io::Error>>,
}

#[derive(Debug, Default)]
struct Filling {
    pack: NewPack,
    since: Option<Instant>,
}

#[derive(Debug)]
struct Unpublished {
    path: PathBuf,
    name: String,
}

impl Unpublished {
    fn publish(mut self, cache: &Cache) -> io::Result<()> {
        cache.create_packs_folder()?;
        fs::rename(&self.path, cache.packs_folder().join(&self.name))?;
        self.path.clear();
        Ok(())
    }
}

impl Drop for Unpublished {
    fn drop(&mut self) {
        if !self.path.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Packing {
    pub fn turn(&self, is_on: bool) {
        self.is_on.store(is_on, Ordering::Relaxed);
    }

    /// Whether an object of this size, and its note, go into a pack.
    pub fn takes(&self, size: u64) -> bool {
        size <= MAX_PACKED_BYTES && self.is_on.load(Ordering::Relaxed)
    }

    /// Returns the pack if it is now due to be written. Other threads fill the next pack meanwhile.
    pub fn add(&self, section: Section, key: Digest, value: &[u8]) -> Option<NewPack> {
        let mut filling = locked(&self.filling);
        filling.pack.add(section, key, value);
        let since = *filling.since.get_or_insert_with(Instant::now);
        if filling.pack.is_full() || since.elapsed() > WRITE_AFTER {
            return Some(mem::take(&mut *filling).pack);
        }
        None
    }

    /// Returns whatever has been added and not yet written.
    pub fn take_rest(&self) -> NewPack {
        mem::take(&mut *locked(&self.filling)).pack
    }

    /// Puts a pack into the cache, and pins it as a whole. It never waits for an eviction.
    pub fn write(&self, pack: &NewPack, cache: &Cache, growing: &GrowingPin) -> io::Result<()> {
        let written = self.try_write(pack, cache, growing);
        if let Err(cause) = &written {
            locked(&self.loss).get_or_insert_with(|| copy_of(cause));
        }
        written
    }

    /// Fails if any pack could not be written. Only one download gets the error of that write, and may
    /// succeed on a second try, but the pack also held the objects of downloads that had ended.
    pub fn check_none_lost(&self) -> io::Result<()> {
        match &*locked(&self.loss) {
            Some(cause) => Err(copy_of(cause)),
            None => Ok(()),
        }
    }

    fn try_write(&self, pack: &NewPack, cache: &Cache, growing: &GrowingPin) -> io::Result<()> {
        if pack.is_empty() {
            return Ok(());
        }
        let temporary = create_download(growing.download_path())?;
        pack.write(&temporary.file)?;
        let unpublished = Unpublished {
            path: temporary.path.clone(),
            name: new_name(),
        };
        temporary.renamed();
        growing.add_pack(&unpublished.name, pack.file_bytes())?;
        // The eviction may not have seen the pack's pin, and would then remove the pack.
        if growing.is_eviction_under_way()? {
            locked(&self.postponed).push(unpublished);
            return Ok(());
        }
        unpublished.publish(cache)
    }

    /// The caller must be holding off eviction.
    pub fn publish_postponed(&self, cache: &Cache) -> io::Result<()> {
        for unpublished in locked(&self.postponed).drain(..) {
            unpublished.publish(cache)?;
        }
        Ok(())
    }
}

/// The names of packs sort by their age.
fn new_name() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let nanoseconds = now.unwrap_or_default().as_nanos();
    format!("{nanoseconds:020}-{}-{number}", std::process::id())
}

fn copy_of(cause: &io::Error) -> io::Error {
    match cause.raw_os_error() {
        Some(number) => io::Error::from_raw_os_error(number),
        None => io::Error::new(cause.kind(), cause.to_string()),
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
