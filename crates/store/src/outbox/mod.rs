//! What a run's code has written.
//!
//! ```text
//! blobs/ID       the bytes of one Put or one part, never named after a key
//! log.jsonl      every commit, delete and question, so that the outbox outlives its process
//! sealed.json    what the log came to, with the SHA-256 of each object
//! baseline.json  the frozen objects of the places that the run updates
//! ```

mod blob;
mod extent;
mod log;
mod question;
mod quota;
mod seal;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

pub(crate) use blob::folder as blobs_folder;
pub use blob::{Blob, Staged};
pub use extent::{Extent, ExtentReader};
pub use question::{Listing, Question};
pub use quota::{Charge, OutboxLimits, Refusal};
use s3diode_types::{Attributes, Context, Result};
pub use seal::{SealedObject, SealedOutbox};
use serde::{Deserialize, Serialize};

use self::blob::Blobs;
use self::log::{Line, Log};
use self::question::Asked;
use crate::files;

/// Objects by `bucket/key`.
pub type Objects = BTreeMap<String, Arc<Object>>;

#[derive(Debug)]
pub struct Outbox {
    blobs: Arc<Blobs>,
    state: RwLock<State>,
}

/// How the code's view differs from the freeze. No path is in both parts.
#[derive(Debug, Default)]
pub struct Changes {
    pub objects: Objects,
    /// The frozen objects that the code has deleted.
    pub deleted: BTreeSet<String>,
}

#[derive(Debug, Default)]
struct State {
    changes: Changes,
    asked: Asked,
    /// How many of the objects are not directory markers.
    files: u64,
    /// `None` once the outbox is closed.
    log: Option<Log>,
}

/// How an object came into the outbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Version 1 of the outbox does not say.
    #[default]
    Unknown,
    /// An S3 request.
    Request,
    File {
        /// In the sandbox.
        path: String,
        /// Its folder began with the frozen objects of an updated place, so the code could see them there.
        saw_frozen: bool,
        /// Its writer was killed, or ran out of space.
        is_cut_short: bool,
    },
}

/// One object. Its ETag, time and checksum are for the code's own reads, and never reach the disk.
#[derive(Debug)]
pub struct Object {
    pub parts: Vec<Arc<Blob>>,
    pub etag: String,
    pub modified: i64,
    pub attributes: Attributes,
    /// The headers that report its checksum.
    pub checksum: Attributes,
    pub origin: Origin,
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
        let mut state = State::default();
        let log = files::create_dirs(&blob::folder(dir)).and_then(|()| Log::create(dir, &state));
        state.log = Some(log.context(|| format!("cannot create {}", dir.display()))?);
        Ok(Self {
            blobs,
            state: RwLock::new(state),
        })
    }

    /// Starts a write, which is refused at once if its announced size cannot fit.
    pub fn stage(&self, announced: Option<u64>) -> Result<Staged, Refusal> {
        Staged::new(&self.blobs, announced)
    }

    /// Accounts for the memory that a name and its attributes take, until the result is dropped.
    pub fn charge(&self, path: &str, attributes: &Attributes) -> Result<Charge, Refusal> {
        self.blobs.quota.names(path, attributes)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Changes) -> T) -> T {
        look(
            &self
                .state
                .read()
                .unwrap_or_else(PoisonError::into_inner)
                .changes,
        )
    }

    /// Excludes every other reader and writer, so that a condition still holds at its commit.
    pub fn write(&self) -> Writer<'_> {
        let state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        Writer {
            state,
            limits: self.blobs.quota.limits,
        }
    }

    /// Refuses every later commit, including those of writes that are under way.
    pub fn close(&self) {
        self.write().state.log = None;
    }
}

#[derive(Debug)]
pub struct Writer<'a> {
    state: RwLockWriteGuard<'a, State>,
    limits: OutboxLimits,
}

impl Writer<'_> {
    pub fn changes(&self) -> &Changes {
        &self.state.changes
    }

    /// Puts an object at `path`. With `None` it undoes what the code did there, so that a frozen object shows again.
    pub fn set(&mut self, path: &str, object: Option<Arc<Object>>) -> Result<(), Refusal> {
        let is_new_file =
            object.is_some() && !is_marker(path) && !self.changes().objects.contains_key(path);
        if is_new_file && self.state.files >= self.limits.objects {
            return Err(Refusal::Objects(self.limits.objects));
        }
        let line = match &object {
            Some(object) if !is_marker(path) => Line::put(path, object),
            _ => Line::undo(path),
        };
        let is_logged = !is_marker(path) || self.changes().deleted.contains(path);
        self.state.append(is_logged.then_some(line))?;
        self.state.changes.deleted.remove(path);
        self.state.replace(path, object);
        Ok(())
    }

    /// Deletes the frozen object at `path`, and what the code has written over it.
    pub fn delete_frozen(&mut self, path: &str) -> Result<(), Refusal> {
        let deleted = &self.changes().deleted;
        if deleted.contains(path) {
            return Ok(());
        }
        if deleted.len() as u64 >= self.limits.objects {
            return Err(Refusal::Objects(self.limits.objects));
        }
        self.state.append(Some(Line::delete(path)))?;
        self.state.changes.deleted.insert(path.to_owned());
        self.state.replace(path, None);
        Ok(())
    }

    /// The code may have its answer only once this has succeeded.
    pub fn ask(&mut self, question: Question) -> Result<(), Refusal> {
        let Some(question) = self.state.asked.news(question, self.limits.memory / 8) else {
            return Ok(());
        };
        self.state.append(Some(Line::Asked {
            asked: question.clone(),
        }))?;
        self.state.asked.insert(question);
        Ok(())
    }

    /// The code asked whether a folder exists, and is about to be told that it does not.
    pub fn ask_for_folder(&mut self, prefix: &str) -> Result<(), Refusal> {
        let number = self.state.asked.count_for_folder(prefix) + 1;
        self.ask(Question::Folder(prefix.to_owned(), number))
    }

    /// The code made a folder's marker. A library that asks only in order to make a missing folder ends with the
    /// same objects whatever the answer, so one question about that folder no longer counts.
    pub fn note_folder_made(&mut self, prefix: &str) -> Result<(), Refusal> {
        let number = self.state.asked.count_for_folder(prefix);
        if number > 0 {
            let settled = Question::Folder(prefix.to_owned(), number);
            self.state.append(Some(Line::Settled {
                settled: settled.clone(),
            }))?;
            self.state.asked.remove(&settled);
        }
        Ok(())
    }
}

impl State {
    /// Fails once the outbox is closed, also where there is no line to write.
    fn append(&mut self, line: Option<Line>) -> Result<(), Refusal> {
        let log = self.log.as_ref().ok_or(Refusal::Closed)?;
        let Some(line) = line else { return Ok(()) };
        if let Some(compacted) = log.compacted(self)? {
            self.log = Some(compacted);
        }
        Ok(self.log.as_mut().ok_or(Refusal::Closed)?.append(&line)?)
    }

    fn replace(&mut self, path: &str, object: Option<Arc<Object>>) {
        let has_new = object.is_some();
        let old = match object {
            Some(object) => {
                object
                    .parts
                    .iter()
                    .for_each(|part| part.set_committed(true));
                self.changes.objects.insert(path.to_owned(), object)
            }
            None => self.changes.objects.remove(path),
        };
        if !is_marker(path) {
            self.files = self.files + u64::from(has_new) - u64::from(old.is_some());
        }
        if let Some(old) = old {
            old.parts.iter().for_each(|part| part.set_committed(false));
        }
    }
}

/// A directory marker that the code makes is for its own listings, and is never logged, sealed or released.
fn is_marker(path: &str) -> bool {
    path.ends_with('/')
}

#[cfg(test)]
mod tests;
