//! An outbox that the code is still writing to. Every change reaches the log before it takes effect.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use s3diode_types::{Attributes, Context, Result};

use super::blob::{self, Blobs, NewBlob};
use super::log::{Line, Log};
use super::object::{Changes, Object, is_marker};
use super::question::{Asked, Question};
use super::quota::{Charge, OutboxLimits, Refusal};
use crate::files::{self, Durability};
use crate::footprint::{Footprint, Growth};

#[derive(Debug)]
pub struct Outbox {
    pub(super) blobs: Arc<Blobs>,
    pub(super) state: RwLock<State>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub changes: Changes,
    pub asked: Asked,
    /// How many of the objects are not directory markers.
    files: u64,
    /// `None` once the outbox is closed.
    pub log: Option<Log>,
}

impl Outbox {
    pub fn create(dir: &Path, limits: OutboxLimits) -> Result<Self> {
        let blobs = Arc::new(Blobs::new(dir, limits));
        let mut state = State::default();
        let cannot = || format!("cannot create {}", dir.display());
        files::create_dirs(&blob::folder(dir)).context(cannot)?;
        let log =
            Log::create(dir, &state.changes, &state.asked, Durability::Lazy).context(cannot)?;
        state.log = Some(log);
        Ok(Self {
            blobs,
            state: RwLock::new(state),
        })
    }

    /// Has the outbox add to the run's footprint as it grows.
    pub fn counted_in(self, footprint: Footprint) -> Self {
        self.blobs.growth.report_to(footprint);
        self
    }

    /// Starts a write, which is refused at once if its announced size cannot fit.
    pub fn begin_blob(&self, announced: Option<u64>) -> Result<NewBlob, Refusal> {
        NewBlob::new(&self.blobs, announced)
    }

    /// Accounts for the memory that a name and its attributes take, until the result is dropped.
    pub fn charge(&self, path: &str, attributes: &Attributes) -> Result<Charge, Refusal> {
        self.blobs.quota.names(path, attributes)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Changes) -> T) -> T {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        look(&state.changes)
    }

    /// Excludes every other reader and writer, so that a condition still holds at its commit.
    pub fn write(&self) -> Writer<'_> {
        let state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        Writer {
            log_bytes: state.log.as_ref().map_or(0, Log::bytes),
            growth: &self.blobs.growth,
            state,
            limits: self.blobs.quota.limits,
        }
    }

    /// Refuses every later commit, including the commits of writes that are under way.
    pub fn close(&self) {
        self.write().state.log = None;
    }
}

#[derive(Debug)]
pub struct Writer<'a> {
    state: RwLockWriteGuard<'a, State>,
    limits: OutboxLimits,
    /// The size of the log before this writer.
    log_bytes: u64,
    growth: &'a Growth,
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if let Some(log) = &self.state.log {
            self.growth.resize(self.log_bytes, log.bytes());
        }
    }
}

impl Writer<'_> {
    pub fn changes(&self) -> &Changes {
        &self.state.changes
    }

    /// Puts an object at `path`. With `None` it undoes what the code did there, so that a frozen
    /// object shows again.
    pub fn set(&mut self, path: &str, object: Option<Arc<Object>>) -> Result<(), Refusal> {
        let is_new_file =
            object.is_some() && !is_marker(path) && !self.changes().objects.contains_key(path);
        if is_new_file && self.state.files >= self.limits.objects {
            return Err(Refusal::Objects(self.limits.objects));
        }
        if !is_marker(path) {
            let line = match &object {
                Some(object) => Line::put(path, object),
                None => Line::undo(path),
            };
            self.state.append(&line)?;
        } else if self.changes().deleted.contains(path) {
            // A marker is never logged, but the delete of the frozen marker was, and no longer holds.
            self.state.append(&Line::undo(path))?;
        } else if self.state.log.is_none() {
            return Err(Refusal::Closed);
        }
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
        self.state.append(&Line::delete(path))?;
        self.state.changes.deleted.insert(path.to_owned());
        self.state.replace(path, None);
        Ok(())
    }

    /// Records a question. The code may have its answer only once this has succeeded.
    pub fn ask(&mut self, question: Question) -> Result<(), Refusal> {
        let max_bytes = self.limits.memory / 8;
        let Some(question) = self.state.asked.to_record(question, max_bytes) else {
            return Ok(());
        };
        self.state.append(&Line::Asked {
            asked: question.clone(),
        })?;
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
            self.state.append(&Line::Settled {
                settled: settled.clone(),
            })?;
            self.state.asked.remove(&settled);
        }
        Ok(())
    }
}

impl State {
    /// Fails once the outbox is closed.
    fn append(&mut self, line: &Line) -> Result<(), Refusal> {
        let log = self.log.as_mut().ok_or(Refusal::Closed)?;
        if let Some(compacted) = log.compacted(&self.changes, &self.asked)? {
            *log = compacted;
        }
        log.append(line)?;
        Ok(())
    }

    /// Changes what is in memory, which the caller has already logged. The file of a blob that is no
    /// longer committed is removed once nothing reads it.
    pub fn replace(&mut self, path: &str, object: Option<Arc<Object>>) {
        let has_new = object.is_some();
        let old = match object {
            Some(object) => {
                for part in &object.parts {
                    part.set_committed(true);
                }
                self.changes.objects.insert(path.to_owned(), object)
            }
            None => self.changes.objects.remove(path),
        };
        if !is_marker(path) {
            self.files += u64::from(has_new);
            self.files -= u64::from(old.is_some());
        }
        if let Some(old) = old {
            for part in &old.parts {
                part.set_committed(false);
            }
        }
    }
}
