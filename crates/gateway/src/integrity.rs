//! Checking that the cache still holds the bytes that the freeze saw.
//!
//! The freeze hashes every input. No program can change a file and keep its change time, so only a file whose
//! change time is later than the start of the run has to be hashed again.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use s3diode_store::Input;
use s3diode_types::{Digest, S3Url};
use s3diode_wire::Code;

use crate::Gateway;
use crate::read::Found;
use crate::response::{Failure, Outcome};

/// A file system that counts whole seconds can be this far behind.
const COARSE_CLOCK_TICK: Duration = Duration::from_secs(2);

/// Whether a file is whole, once it has been hashed.
type Verdict = Arc<OnceLock<bool>>;

#[derive(Debug)]
pub(crate) struct Integrity {
    checked_at: SystemTime,
    /// The files that have been touched since then, each as it was last seen.
    touched: Mutex<HashMap<Digest, (State, Verdict)>>,
    /// The first input that was not whole.
    damaged: OnceLock<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    changed: SystemTime,
    inode: u64,
}

impl State {
    /// `changed` is the latest that the change can have been.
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

    /// `None` if the file has not been touched. Requests for one state of a file share one hashing.
    fn verdict_on(&self, file: &Path, sha256: Digest) -> Option<Verdict> {
        let Ok(found) = fs::metadata(file) else {
            return Some(Verdict::default());
        };
        let now = State::of(&found);
        if now.changed <= self.checked_at {
            return None;
        }
        let mut touched = self.touched.lock().unwrap_or_else(PoisonError::into_inner);
        let (then, verdict) = touched
            .entry(sha256)
            .or_insert_with(|| (now, Verdict::default()));
        if now != *then {
            *verdict = Verdict::default();
        }
        *then = now;
        Some(verdict.clone())
    }
}

impl Gateway {
    /// Call it before the bytes of an object are served.
    pub(crate) async fn check_cached(&self, found: &Found<'_>) -> Outcome<()> {
        let Found::Input(input) = found else {
            return Ok(());
        };
        // What is in memory was checked when it was read.
        if self.small.has(input) {
            return Ok(());
        }
        let sha256 = input.sha256;
        let file = self.cache.object_path(sha256);
        let Some(verdict) = self.integrity.verdict_on(&file, sha256) else {
            return Ok(());
        };
        let is_whole = match verdict.get() {
            Some(known) => *known,
            None => {
                let hashing = tokio::task::spawn_blocking(move || {
                    *verdict.get_or_init(|| has_hash(&file, sha256))
                });
                hashing.await.unwrap_or(false)
            }
        };
        if is_whole {
            return Ok(());
        }
        self.note_damage(input);
        let error = Code::InternalError
            .because("The host's copy of this input has changed since the freeze.");
        Err(Failure {
            error,
            denied: true,
        })
    }

    /// For a frozen object that the host has read through [`Gateway::open`]. It blocks.
    pub fn check_opened(&self, url: &S3Url) {
        if let Some(input) = self.manifest.get(&url.path()) {
            // The run is held for it, so the caller has nothing to add.
            let _ = self.check_input(&input);
        }
    }

    /// Up to `most` bytes of an input, for the code to read as a file. It blocks.
    pub fn read_input(&self, input: &Input<'_>, offset: u64, most: u32) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; input.size.saturating_sub(offset).min(most.into()) as usize];
        let file = File::open(self.cache.object_path(input.sha256));
        let read = file.and_then(|file| file.read_exact_at(&mut bytes, offset));
        // After the read, so that it covers a change during the read.
        self.check_input(input).and(read).map(|()| bytes)
    }

    /// Fails if the cache's copy of an input is no longer whole. It blocks.
    pub fn check_input(&self, input: &Input<'_>) -> io::Result<()> {
        let file = self.cache.object_path(input.sha256);
        let Some(verdict) = self.integrity.verdict_on(&file, input.sha256) else {
            return Ok(());
        };
        if *verdict.get_or_init(|| has_hash(&file, input.sha256)) {
            return Ok(());
        }
        self.note_damage(input);
        Err(io::Error::other(
            "the cache's copy has changed since the freeze",
        ))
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
