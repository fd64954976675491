//! The cache as a freeze uses it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::iter;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use s3diode_types::{Context, Digest, Error, Result, Size};

use super::cost::Missing;
use super::folder::{Cache, create_download, in_shard};
use super::growing::GrowingPin;
use super::note;
use super::pack::{Row, Section};
use super::packing::Packing;
use super::pins::Pin;
use super::search::{IsStopped, ObjectAt};
use crate::files;
use crate::manifest::{Cached, Manifest};

/// Keeps each object that it has found or stored from eviction, until it is dropped.
#[derive(Debug)]
pub struct Freezing {
    pub(super) cache: Cache,
    pub(super) growing: GrowingPin,
    /// The downloads that ended during an eviction. They join the cache at the end of the freeze.
    pub(super) postponed: Mutex<Vec<Postponed>>,
    packing: Packing,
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
            packing: Packing::default(),
            has_unpinned: AtomicBool::new(false),
        })
    }
}

impl Freezing {
    /// What an earlier freeze found for this `origin`, if the contents are still here as a whole file.
    pub fn recall(&self, origin: Digest, size: u64) -> Option<Cached> {
        let note = fs::read(self.cache.seen_path(origin)).ok()?;
        let cached: Cached = serde_json::from_slice(&note).ok()?;
        if self.holds(cached.sha256, size) {
            Some(cached)
        } else {
            None
        }
    }

    /// Whether these contents are here as a whole file. If so, they stay until the freeze ends.
    ///
    /// It waits for an eviction that is under way.
    pub fn holds(&self, sha256: Digest, size: u64) -> bool {
        // The pin of an absent object would make an eviction count bytes that are not there.
        if !self.has_file(sha256, size) {
            return false;
        }
        self.pin_found(iter::once((sha256, size)));
        self.is_whole(sha256, size)
    }

    fn pin_found(&self, objects: impl Iterator<Item = (Digest, u64)>) {
        let pinned = self.growing.add_found(objects);
        if pinned.is_err() || self.growing.wait_for_eviction().is_err() {
            // A conversation has to find its inputs on a full disk too. `pin` checks that they stayed.
            self.has_unpinned.store(true, Ordering::Relaxed);
        }
    }

    /// False if no pack has ever been written to this cache.
    pub fn may_have_packs(&self) -> bool {
        self.cache.packs_folder().exists()
    }

    /// Gives `visit` the position of each origin that a pack has a note on, and the latest such
    /// note. The contents that a note names need not be here any more.
    pub fn recall_packed(
        &self,
        origins: &[Digest],
        is_stopped: IsStopped<'_>,
        visit: impl FnMut(usize, Cached),
    ) {
        self.cache.for_each_note(origins, is_stopped, visit);
    }

    /// Says of each of `count` objects whether a pack has it whole. Those objects stay until the
    /// freeze ends. It waits for an eviction that is under way.
    pub fn holds_packed(
        &self,
        count: usize,
        object_at: ObjectAt<'_>,
        is_stopped: IsStopped<'_>,
    ) -> Vec<bool> {
        let pin =
            |rows: &[Row]| self.pin_found(rows.iter().map(|row| (row.key, row.length.into())));
        self.cache
            .find_packed(count, object_at, Some(&pin), is_stopped)
    }

    /// Whether every object of a manifest is here and whole. The caller must have pinned the manifest.
    pub fn holds_all(&self, manifest: &Manifest, is_stopped: IsStopped<'_>) -> bool {
        let is_packed = self.packed_of(manifest, is_stopped);
        is_packed.par_iter().enumerate().all(|(index, is_packed)| {
            let (sha256, size) = manifest.hash_and_size(index);
            *is_packed || (!is_stopped() && self.is_whole(sha256, size))
        })
    }

    fn packed_of(&self, manifest: &Manifest, is_stopped: IsStopped<'_>) -> Vec<bool> {
        let object_at = |index| manifest.hash_and_size(index);
        self.cache
            .find_packed(manifest.len(), &object_at, None, is_stopped)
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

    /// Decides whether the small ones among the next downloads go into packs. The sizes are those
    /// for which room was reserved.
    pub fn begin_downloads(&self, sizes: impl Iterator<Item = u64>) {
        self.packing.turn(Missing::of(sizes).are_packed());
    }

    /// Whether a download of this size goes into a pack.
    pub fn is_packed(&self, size: u64) -> bool {
        self.packing.takes(size)
    }

    pub(super) fn add_to_pack(
        &self,
        section: Section,
        key: Digest,
        value: &[u8],
    ) -> io::Result<()> {
        match self.packing.add(section, key, value) {
            Some(pack) => self.packing.write(&pack, &self.cache, &self.growing),
            None => Ok(()),
        }
    }

    /// Writes the downloads that are still in memory. It fails if any earlier download has been lost.
    pub fn end_downloads(&self) -> Result<()> {
        let cannot = || self.cache.cannot("write to");
        let rest = self.packing.take_rest();
        let written = self.packing.write(&rest, &self.cache, &self.growing);
        written.context(cannot)?;
        self.packing.check_none_lost().context(cannot)
    }

    /// Notes what the fetch of an object of this size found, for [`Self::recall`] or
    /// [`Self::recall_packed`].
    pub fn remember(&self, origin: Digest, size: u64, cached: &Cached) -> Result<()> {
        if self.is_packed(size) {
            let note = note::encode(origin, cached).map_err(Error::bug)?;
            let added = self.add_to_pack(Section::Notes, origin, &note);
            return added.context(|| self.cache.cannot("write to"));
        }
        let path = self.cache.seen_path(origin);
        let write = || {
            let mut file = files::private().create(true).truncate(true).open(&path)?;
            file.write_all(&serde_json::to_vec(cached)?)
        };
        in_shard(&path, write).context(|| self.cache.cannot("write to"))
    }

    /// Refuses a fetch of objects of these sizes if the disk cannot hold them.
    pub fn check_room(&self, sizes: impl Iterator<Item = u64>) -> Result<()> {
        self.check_disk(Missing::of(sizes).file_bytes())
    }

    pub(super) fn check_disk(&self, needed: u64) -> Result<()> {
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
        let help = "narrow the inputs with --include, run `s3diode gc`, set S3DIODE_HOME to a larger disk, \
            or keep the inputs on S3 with --stage s3://private/prefix/";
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
        self.packing.publish_postponed(&self.cache)?;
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
        let is_packed = self.packed_of(manifest, &|| false);
        for (input, is_packed) in manifest.from("").zip(is_packed) {
            let is_staged = manifest.staged_copy(&input).is_some();
            if !is_packed && !is_staged && !self.has_file(input.sha256, input.size) {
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
