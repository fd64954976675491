//! Checking that the cache still holds the bytes that the freeze saw.
//!
//! The freeze hashes every input. No program can change a file and keep its change time, so only a
//! file whose change time is later than the start of the run has to be hashed again. A small
//! input may share its file with others, and is hashed whenever it is read from the disk.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use s3diode_store::{Extent, ExtentReader, Input};
use s3diode_types::{Digest, S3Url};
use s3diode_wire::Code;

use crate::read::Found;
use crate::response::{Failure, Outcome};
use crate::small::MAX_SMALL_BYTES;
use crate::{Gateway, locked};

/// A file system that counts whole seconds can be this far behind.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// Whether a file still has its hash. The first request that needs the answer computes it.
type HashCheck = Arc<OnceLock<bool>>;

/// What is known of the cache's copies of one run's inputs.
#[derive(Debug)]
pub(crate) struct Integrity {
    /// When the cache was last known to hold the manifest's bytes.
    checked_at: SystemTime,
    /// The files that have changed since `checked_at`.
    touched: Mutex<HashMap<Digest, Touched>>,
    /// The path of the first input that failed its check.
    damaged: OnceLock<String>,
}

/// A file as it was last seen, with the check of that state.
#[derive(Debug)]
struct Touched {
    state: FileState,
    check: HashCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileState {
    /// The latest time at which the last change can have happened.
    changed: SystemTime,
    inode: u64,
}

impl FileState {
    /// Reads the state from a file's metadata.
    fn of(file: &Metadata) -> Self {
        let tick = if file.ctime_nsec() == 0 {
            COARSE_CLOCK_TICK
        } else {
            Duration::ZERO
        };
        let changed = Duration::from_secs(file.ctime().unsigned_abs())
            + Duration::from_nanos(file.ctime_nsec().unsigned_abs());
        Self {
            changed: UNIX_EPOCH + changed + tick,
            inode: file.ino(),
        }
    }
}

impl Integrity {
    pub fn new(checked_at: SystemTime) -> Self {
        Self {
            checked_at,
            touched: Mutex::default(),
            damaged: OnceLock::new(),
        }
    }

    /// The check that `file` has to pass, or `None` if the file has not been touched. Requests for
    /// one state of a file share one check, so the file is hashed once.
    fn check_for(&self, file: &Path, sha256: Digest) -> Option<HashCheck> {
        let Ok(metadata) = fs::metadata(file) else {
            return Some(HashCheck::default());
        };
        let state = FileState::of(&metadata);
        if state.changed <= self.checked_at {
            return None;
        }
        let unchecked = || Touched {
            state,
            check: HashCheck::default(),
        };
        let mut touched = locked(&self.touched);
        let known = touched.entry(sha256).or_insert_with(unchecked);
        if known.state != state {
            *known = unchecked();
        }
        Some(known.check.clone())
    }
}

impl Gateway {
    /// Fails if the cache's copy of an input has changed. Call it before an object's bytes are
    /// served.
    pub(crate) async fn check_cached(&self, found: &Found<'_>) -> Outcome<()> {
        let Found::Input(input) = found else {
            return Ok(());
        };
        // Each read from a stage has a check of its own.
        if self.is_staged(input) {
            return Ok(());
        }
        if input.size <= MAX_SMALL_BYTES {
            return match self.small.get_or_read(&self.cache, input)? {
                Some(_) => Ok(()),
                None => Err(self.refuse_damaged(input)),
            };
        }
        let sha256 = input.sha256;
        let file = self.cache.object_path(sha256);
        let Some(check) = self.integrity.check_for(&file, sha256) else {
            return Ok(());
        };
        let is_whole = match check.get() {
            Some(known) => *known,
            None => {
                let hashing = tokio::task::spawn_blocking(move || {
                    *check.get_or_init(|| has_hash(&file, sha256))
                });
                hashing.await.unwrap_or(false)
            }
        };
        if is_whole {
            return Ok(());
        }
        Err(self.refuse_damaged(input))
    }

    fn refuse_damaged(&self, input: &Input<'_>) -> Failure {
        self.note_damage(input);
        let error = Code::InternalError
            .because("The host's copy of this input has changed since the freeze.");
        Failure {
            error,
            denied: true,
        }
    }

    /// All of a small input, which then stays in memory for a while.
    pub(crate) fn small_input(&self, input: &Input<'_>) -> io::Result<Bytes> {
        let bytes = self.small.get_or_read(&self.cache, input)?;
        bytes.ok_or_else(|| self.damage_error(input))
    }

    /// A reader of one range of an input that is in the cache.
    pub(crate) fn cached_reader(&self, input: &Input<'_>, range: Range<u64>) -> ExtentReader {
        let mut extent = Extent {
            path: PathBuf::new(),
            range: 0..input.size,
        };
        if input.size > MAX_SMALL_BYTES {
            extent.path = self.cache.object_path(input.sha256);
            return ExtentReader::new([extent], range);
        }
        let Ok(bytes) = self.small_input(input) else {
            // No file has the empty path, so the first read fails.
            return ExtentReader::new([extent], range);
        };
        let end = range.end.min(input.size);
        let start = range.start.min(end);
        ExtentReader::of_bytes(bytes[start as usize..end as usize].to_vec())
    }

    /// Checks a frozen object that the host has read through [`Gateway::open`], and records any
    /// damage. It blocks.
    pub fn check_opened(&self, url: &S3Url) {
        if let Some(input) = self.manifest.get(&url.path()) {
            // The recorded damage holds the run, so the caller needs no error.
            let _ = self.check_input(&input);
        }
    }

    /// Reads up to `max_bytes` of an input, for the code's view of it as a file. It blocks.
    pub fn read_input(
        &self,
        input: &Input<'_>,
        offset: u64,
        max_bytes: u32,
    ) -> io::Result<Vec<u8>> {
        let length = input.size.saturating_sub(offset).min(max_bytes.into());
        if let Some(read) = self.read_staged(input, offset..offset + length) {
            return read;
        }
        if input.size <= MAX_SMALL_BYTES {
            let start = offset.min(input.size) as usize;
            let whole = self.read_small(input)?;
            return Ok(whole[start..][..length as usize].to_vec());
        }
        let mut bytes = vec![0; length as usize];
        let file = File::open(self.cache.object_path(input.sha256));
        let read = file.and_then(|file| file.read_exact_at(&mut bytes, offset));
        // The check comes after the read, so that it covers a change during the read. It runs even
        // if the read failed, since damage may be the cause.
        self.check_input(input)?;
        read?;
        Ok(bytes)
    }

    /// Fails if the cache's copy of an input is no longer whole. It blocks.
    pub fn check_input(&self, input: &Input<'_>) -> io::Result<()> {
        if self.is_staged(input) {
            return Ok(());
        }
        if input.size <= MAX_SMALL_BYTES {
            self.read_small(input)?;
            return Ok(());
        }
        let file = self.cache.object_path(input.sha256);
        let Some(check) = self.integrity.check_for(&file, input.sha256) else {
            return Ok(());
        };
        if *check.get_or_init(|| has_hash(&file, input.sha256)) {
            return Ok(());
        }
        Err(self.damage_error(input))
    }

    /// The kernel keeps what the code has read as a file, so these bytes do not stay in memory.
    fn read_small(&self, input: &Input<'_>) -> io::Result<Bytes> {
        let bytes = self.small.read(&self.cache, input)?;
        bytes.ok_or_else(|| self.damage_error(input))
    }

    fn damage_error(&self, input: &Input<'_>) -> io::Error {
        self.note_damage(input);
        io::Error::other("the cache's copy has changed since the freeze")
    }

    /// The `bucket/key` of an input whose copy was found to have changed.
    pub fn damaged_input(&self) -> Option<&str> {
        self.integrity.damaged.get().map(String::as_str)
    }

    fn note_damage(&self, input: &Input<'_>) {
        self.integrity.damaged.get_or_init(|| input.path.to_owned());
    }
}

fn has_hash(file: &Path, sha256: Digest) -> bool {
    File::open(file)
        .and_then(Digest::of_reader)
        .is_ok_and(|actual| actual == sha256)
}
