//! What a run's code has written.
//!
//! ```text
//! blobs/ID       the bytes of one Put or one part, never named after a key
//! log.jsonl      every commit and delete, so that the outbox outlives its process
//! sealed.json    what the log came to, with the SHA-256 of each object
//! ```

mod blob;
mod extent;
mod log;
mod quota;
mod seal;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

pub(crate) use blob::folder as blobs_folder;
pub use blob::{Blob, Staged};
pub use extent::{Extent, ExtentReader};
pub use quota::{Charge, OutboxLimits, Refusal};
use s3diode_types::{Attributes, Context, Result};
pub use seal::{Sealed, SealedObject};

use self::blob::Blobs;
use self::log::Log;
use crate::files;

/// Objects by `bucket/key`.
pub type Objects = BTreeMap<String, Arc<Object>>;

#[derive(Debug)]
pub struct Outbox {
    blobs: Arc<Blobs>,
    state: RwLock<State>,
}

#[derive(Debug)]
struct State {
    objects: Objects,
    /// How many of them are not directory markers.
    files: u64,
    /// `None` once the outbox is closed.
    log: Option<Log>,
}

/// One object. Only its name and its bytes reach the disk: the rest is for the code's own reads.
#[derive(Debug)]
pub struct Object {
    pub parts: Vec<Arc<Blob>>,
    pub etag: String,
    pub modified: i64,
    pub attributes: Attributes,
    /// The headers that report its checksum.
    pub checksum: Attributes,
    /// From [`Outbox::charge`].
    pub charge: Charge,
}

impl Object {
    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size()).sum()
    }
}

impl Outbox {
    pub fn create(dir: &Path, limits: OutboxLimits) -> Result<Self> {
        let blobs = Arc::new(Blobs::new(dir, limits));
        let log = files::create_dirs(&blob::folder(dir)).and_then(|()| Log::create(dir, &Objects::new()));
        let log = log.context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self { blobs, state: RwLock::new(State { objects: Objects::new(), files: 0, log: Some(log) }) })
    }

    /// Starts a write, which is refused at once if its announced size cannot fit.
    pub fn stage(&self, announced: Option<u64>) -> Result<Staged, Refusal> {
        Staged::new(&self.blobs, announced)
    }

    /// Accounts for the memory that a name and its attributes take, until the result is dropped.
    pub fn charge(&self, path: &str, attributes: &Attributes) -> Result<Charge, Refusal> {
        let text: usize = attributes.iter().map(|(name, value)| name.len() + value.len() + 64).sum();
        self.blobs.quota.memory(path.len() + text)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Objects) -> T) -> T {
        look(&self.state.read().unwrap_or_else(PoisonError::into_inner).objects)
    }

    /// Excludes every other reader and writer, so that a condition still holds at its commit.
    pub fn write(&self) -> Writer<'_> {
        let state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        Writer { state, max_files: self.blobs.quota.limits.objects }
    }

    /// Refuses every later commit, including those of writes that are under way.
    pub fn close(&self) {
        self.write().state.log = None;
    }
}

#[derive(Debug)]
pub struct Writer<'a> {
    state: RwLockWriteGuard<'a, State>,
    max_files: u64,
}

impl Writer<'_> {
    pub fn objects(&self) -> &Objects {
        &self.state.objects
    }

    /// Puts an object at `path`, or with `None` deletes what is there.
    pub fn set(&mut self, path: &str, object: Option<Arc<Object>>) -> Result<(), Refusal> {
        let State { objects, files, log } = &mut *self.state;
        let log = log.as_mut().ok_or(Refusal::Closed)?;
        let existed = objects.contains_key(path);
        if !is_marker(path) && (existed || object.is_some()) {
            let after = *files + u64::from(object.is_some()) - u64::from(existed);
            if after > self.max_files {
                return Err(Refusal::Objects(self.max_files));
            }
            log.append(path, object.as_deref(), objects)?;
            *files = after;
        }
        object.iter().flat_map(|object| &object.parts).for_each(|part| part.set_committed(true));
        let old = match object {
            Some(object) => objects.insert(path.to_owned(), object),
            None => objects.remove(path),
        };
        old.iter().flat_map(|old| &old.parts).for_each(|part| part.set_committed(false));
        Ok(())
    }
}

/// A directory marker exists for the code's own listings, and is never logged, sealed or released.
fn is_marker(path: &str) -> bool {
    path.ends_with('/')
}

#[cfg(test)]
mod tests;
