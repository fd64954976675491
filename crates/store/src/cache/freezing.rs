//! The cache as a freeze uses it.

use std::fs::{self, File};
use std::io::Write;

use s3diode_types::{Context, Digest, Error, Result, Size};

use super::folder::{BYTES_PER_OBJECT, Cache, in_shard};
use super::pins::Pin;
use crate::files::{self, Temporary};
use crate::manifest::{Cached, Manifest};

/// Holds off eviction until it is dropped.
#[derive(Debug)]
pub struct Freezing {
    pub(super) cache: Cache,
    /// The cache's folder, with a shared flock.
    pub(super) flock: File,
}

impl Cache {
    /// Waits for an eviction that is under way.
    pub fn begin_freeze(&self) -> Result<Freezing> {
        let flock = File::open(&self.root).context(|| self.cannot("lock"))?;
        flock.lock_shared().context(|| self.cannot("lock"))?;
        Ok(Freezing {
            cache: self.clone(),
            flock,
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

    /// Whether these contents are here and whole. It hashes them, since a file can change and keep
    /// its size and time. That is also why the cache needs no `fsync`.
    pub fn holds(&self, sha256: Digest, size: u64) -> bool {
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
        let temporary = Temporary::create(&self.cache.root.join("incoming")).context(cannot)?;
        temporary.file.try_clone().context(cannot)
    }

    /// Records the manifest as the latest freeze, and pins its objects.
    pub fn pin(&self, name: Digest, manifest: &Manifest) -> Result<Pin> {
        self.cache
            .pin(name, manifest)
            .context(|| self.cache.cannot("write to"))
    }
}
