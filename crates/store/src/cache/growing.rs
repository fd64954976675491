//! The pin of a freeze that is under way. It gains a line for each object that the freeze comes to use,
//! and for each pack that the freeze writes.
//!
//! The pin is a temporary file in `manifests`, which an earlier s3diode respects like any other pin.
//! A freeze first adds an object's line, then makes sure that no eviction is under way, and only then
//! relies on the object. An eviction that read the pin before the line was added has thus ended, and
//! every later eviction sees the line.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use s3diode_types::Digest;

use super::folder::Cache;
use super::pins::Line;
use crate::files::{self, Temporary};

/// About this many bytes of lines are written at once.
const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct GrowingPin {
    pin: Temporary,
    /// Where the last whole line ends. The next line is written there, so it overwrites a line that
    /// a full disk tore.
    end: Mutex<u64>,
    /// The cache's folder. Its flock is taken only to see whether an eviction is under way.
    root: File,
    /// The path with which the names of this freeze's downloads start.
    download_prefix: PathBuf,
    next_download: AtomicU64,
    /// The sum of the lines of reserved room.
    reserved: AtomicU64,
}

impl GrowingPin {
    /// Waits for an eviction that is under way.
    pub fn create(cache: &Cache) -> io::Result<Self> {
        // An eviction would remove the file if it found the file before its flock.
        let root = cache.hold_off_eviction()?;
        let pin = Temporary::create(&cache.root.join("manifests"))?;
        pin.file.lock_shared()?;
        root.unlock()?;
        let name = pin.path.file_name().unwrap_or_default();
        Ok(Self {
            download_prefix: cache.downloads_folder().join(name),
            next_download: AtomicU64::new(0),
            reserved: AtomicU64::new(0),
            pin,
            end: Mutex::new(0),
            root,
        })
    }

    /// Pins objects that the freeze has found in the cache, each given by its hash and size.
    pub fn add_found(&self, objects: impl Iterator<Item = (Digest, u64)>) -> io::Result<()> {
        let mut text = Vec::new();
        for (sha256, size) in objects {
            let line = Line::Object {
                sha256,
                size,
                is_fetched: false,
            };
            files::write_line(&mut text, &line)?;
            if text.len() >= WRITE_BYTES {
                self.append(&text)?;
                text.clear();
            }
        }
        self.append(&text)
    }

    /// Pins all of a pack for which the freeze has reserved room.
    pub fn add_pack(&self, name: &str, size: u64) -> io::Result<()> {
        let pack = name.to_owned();
        self.add(&Line::Pack { pack, size })
    }

    /// Tells other freezes not to wait for this pin's room.
    pub fn add_lasting(&self) -> io::Result<()> {
        self.add(&Line::Lasting { is_lasting: true })
    }

    /// Pins an object for which the freeze has reserved room.
    pub fn add_fetched(&self, sha256: Digest, size: u64) -> io::Result<()> {
        self.add(&Line::Object {
            sha256,
            size,
            is_fetched: true,
        })
    }

    /// Tells evictions of room that the freeze has reserved. The caller must hold the cache's flock.
    pub fn add_reserved(&self, reserved: u64) -> io::Result<()> {
        self.add(&Line::Reserved { reserved })?;
        self.reserved.fetch_add(reserved, Ordering::Relaxed);
        Ok(())
    }

    /// The room that this pin has in the cache's usage.
    pub fn reserved(&self) -> u64 {
        self.reserved.load(Ordering::Relaxed)
    }

    /// Replaces all lines with the pins of these objects. The caller must hold the cache's flock, so
    /// that no eviction reads the file meanwhile, and no other thread may be adding a line.
    pub fn replace(&self, objects: impl Iterator<Item = (Digest, u64)>) -> io::Result<()> {
        // The old lines are overwritten and not cut off first, since a full disk has no new blocks.
        *self.end() = 0;
        self.reserved.store(0, Ordering::Relaxed);
        self.add_found(objects)?;
        self.pin.file.set_len(*self.end())
    }

    pub fn path(&self) -> &Path {
        &self.pin.path
    }

    fn end(&self) -> MutexGuard<'_, u64> {
        self.end.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, line: &Line) -> io::Result<()> {
        let mut text = Vec::with_capacity(128);
        files::write_line(&mut text, line)?;
        self.append(&text)
    }

    fn append(&self, text: &[u8]) -> io::Result<()> {
        let mut end = self.end();
        self.pin.file.write_all_at(text, *end)?;
        *end += text.len() as u64;
        Ok(())
    }

    /// Returns once there has been an instant without an eviction.
    ///
    /// Threads share the descriptor, and may give up each other's flock. That does no harm, since
    /// only that instant counts.
    pub fn wait_for_eviction(&self) -> io::Result<()> {
        self.root.lock_shared()?;
        self.root.unlock()
    }

    /// Like [`Self::wait_for_eviction`], but returns true in place of waiting.
    pub fn is_eviction_under_way(&self) -> io::Result<bool> {
        match self.root.try_lock_shared() {
            Ok(()) => {
                self.root.unlock()?;
                Ok(false)
            }
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    /// A new path for a download. Evictions leave it alone for as long as this pin lives.
    pub fn download_path(&self) -> PathBuf {
        let number = self.next_download.fetch_add(1, Ordering::Relaxed);
        let mut path = self.download_prefix.clone().into_os_string();
        path.push(format!(".{number}"));
        path.into()
    }
}

impl Cache {
    /// Whether this download belongs to the freeze that has the growing pin at `pin`.
    pub(super) fn is_download_of(download: &Path, pin: &Path) -> bool {
        download.file_stem() == pin.file_name()
    }

    /// When the freeze with the growing pin at `pin` last stored any bytes. `None` if it has ended.
    pub(super) fn last_progress(&self, pin: &Path) -> io::Result<Option<SystemTime>> {
        let Some(file) = files::if_present(File::open(pin))? else {
            return Ok(None);
        };
        if files::try_flock(&file)? {
            return Ok(None);
        }
        let mut latest = file.metadata()?.modified()?;
        for download in files::children(&self.downloads_folder())? {
            if Self::is_download_of(&download, pin)
                && let Ok(metadata) = fs::metadata(&download)
            {
                latest = latest.max(metadata.modified()?);
            }
        }
        Ok(Some(latest))
    }
}
