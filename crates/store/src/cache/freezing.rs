//! The cache as a freeze uses it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use s3diode_types::{Context, Digest, Error, Result, Size};

use super::folder::{BYTES_PER_OBJECT, Cache, create_download, in_shard};
use super::growing::GrowingPin;
use super::pins::Pin;
use crate::files;
use crate::manifest::{Cached, Manifest};

/// Keeps each object that it has found or stored from eviction, until it is dropped.
#[derive(Debug)]
pub struct Freezing {
    pub(super) cache: Cache,
    pub(super) growing: GrowingPin,
    /// The downloads that ended during an eviction. They join the cache at the end of the freeze.
    pub(super) postponed: Mutex<Vec<Postponed>>,
    /// Set if a full disk has kept an object out of the growing pin.
    has_unpinned: AtomicBool,
}

/// A whole object that is still in the folder of downloads.
#[derive(Debug)]
pub(super) struct Postponed {
    pub path: PathBuf,
    pub sha256: Digest,
    pub size: u64,
}

impl Drop for Postponed {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Cache {
    /// Waits for an eviction that is under way.
    pub fn begin_freeze(&self) -> Result<Freezing> {
        let growing = GrowingPin::create(self).context(|| self.cannot("write to"))?;
        Ok(Freezing {
            cache: self.clone(),
            growing,
            postponed: Mutex::default(),
            has_unpinned: AtomicBool::new(false),
        })
    }
}

impl Freezing {
    /// What an earlier freeze found for this `origin`, if the contents are still here and whole.
    pub fn recall(&self, origin: Digest, size: u64) -> Option<Cached> {
        let note = fs::read(self.cache.seen_path(origin)).ok()?;
        let cached: Cached = serde_json::from_slice(&note).ok()?;
        if self.holds(cached.sha256, size) {
            Some(cached)
        } else {
            None
        }
    }

    /// Whether these contents are here and whole. If so, they stay until the freeze ends.
    ///
    /// It waits for an eviction that is under way.
    pub fn holds(&self, sha256: Digest, size: u64) -> bool {
        // The pin of an absent object would make an eviction count bytes that are not there.
        if !self.has_file(sha256, size) {
            return false;
        }
        let pinned = self.growing.add_found(sha256, size);
        if pinned.is_err() || self.growing.wait_for_eviction().is_err() {
            // A conversation has to find its inputs on a full disk too. `pin` checks that they stayed.
            self.has_unpinned.store(true, Ordering::Relaxed);
        }
        self.is_whole(sha256, size)
    }

    fn has_file(&self, sha256: Digest, size: u64) -> bool {
        fs::metadata(self.cache.object_path(sha256)).is_ok_and(|found| found.len() == size)
    }

    /// Hashes the object, since a file can change and keep its size and time. That is also why the
    /// cache needs no `fsync`.
    pub(super) fn is_whole(&self, sha256: Digest, size: u64) -> bool {
        let Ok(file) = File::open(self.cache.object_path(sha256)) else {
            return false;
        };
        file.metadata().is_ok_and(|found| found.len() == size)
            && Digest::of_reader(&file).is_ok_and(|actual| actual == sha256)
    }

    /// Whether a freeze of this name has been completed here, and has not been evicted.
    pub fn has_freeze(&self, name: Digest) -> bool {
        self.cache.manifest_path(name).exists()
    }

    /// Notes what a fetch found, for [`Self::recall`].
    pub fn remember(&self, origin: Digest, cached: &Cached) -> Result<()> {
        let path = self.cache.seen_path(origin);
        let write = || {
            let mut file = files::private().create(true).truncate(true).open(&path)?;
            file.write_all(&serde_json::to_vec(cached)?)
        };
        in_shard(&path, write).context(|| self.cache.cannot("write to"))
    }

    /// Refuses a fetch that the disk cannot hold.
    pub fn check_room(&self, objects: u64, bytes: u64) -> Result<()> {
        let needed = bytes.saturating_add(objects.saturating_mul(BYTES_PER_OBJECT));
        let free = self.cache.free_bytes()?;
        if needed <= free {
            return Ok(());
        }
        let message = format!(
            "the inputs need {} of disk space, and {} has {} free",
            Size(needed),
            self.cache.root.display(),
            Size(free)
        );
        let help = "narrow the inputs with --include, run `s3diode gc`, or set S3DIODE_HOME to a larger disk";
        Err(Error::limit(message).help(help))
    }

    /// A file without a name, on the cache's disk.
    pub fn scratch(&self) -> Result<File> {
        let cannot = || self.cache.cannot("write to");
        // The name is removed when `temporary` is dropped, and the copy of its descriptor lives on.
        let temporary = create_download(self.growing.download_path()).context(cannot)?;
        temporary.file.try_clone().context(cannot)
    }

    /// Gives back all reserved room, and unpins every object but these, each given by its hash and
    /// size. No download of this freeze may be under way.
    ///
    /// The cache's usage stays too high until an eviction, which comes before any freeze is refused.
    pub fn keep_only(&self, objects: impl Iterator<Item = (Digest, u64)>) -> Result<()> {
        let cannot = || self.cache.cannot("write to");
        let _flock = self.cache.hold_off_eviction().context(cannot)?;
        // Only the reserved room accounts for the objects that are still in the folder of downloads.
        self.store_postponed().context(cannot)?;
        self.growing.replace(objects).context(cannot)
    }

    /// Records the manifest as the latest freeze, and pins its objects.
    pub fn pin(&self, name: Digest, manifest: &Manifest) -> Result<Pin> {
        let cannot = || self.cache.cannot("write to");
        let _flock = self.cache.hold_off_eviction().context(cannot)?;
        self.store_postponed().context(cannot)?;
        if self.has_unpinned.load(Ordering::Relaxed) {
            self.check_none_evicted(manifest)?;
        }
        self.cache.pin(name, manifest).context(cannot)
    }

    fn store_postponed(&self) -> io::Result<()> {
        let mut postponed = self
            .postponed
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for object in postponed.drain(..) {
            if !self.is_whole(object.sha256, object.size) {
                let path = self.cache.object_path(object.sha256);
                in_shard(&path, || fs::rename(&object.path, &path))?;
            }
        }
        Ok(())
    }

    fn check_none_evicted(&self, manifest: &Manifest) -> Result<()> {
        for input in manifest.cached() {
            if !self.has_file(input.sha256, input.size) {
                let message = format!(
                    "{} was evicted during the freeze, because the cache's disk had no space to pin it",
                    input.path
                );
                return Err(Error::limit(message).help("free some disk space, and try again"));
            }
        }
        Ok(())
    }
}
