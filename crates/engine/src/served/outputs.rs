//! Reading the outputs of held runs one request at a time, without reading a run's lists each time.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use s3diode_store::SealedOutbox;
use s3diode_types::{LabelledDigest, Result, RunId, S3Url};

use crate::engine::Engine;
use crate::receipt::{Receipt, Record, State};
use crate::runs::Runs;
use crate::storage::{HeldOutputs, format, read};

/// The limit on the stored size of the runs in memory. The run that was read last is always kept.
const MAX_BYTES: u64 = 128 << 20;
const MAX_RUNS: usize = 2048;

/// A run's receipt, and the way from an output's URL to its bytes.
#[derive(Debug)]
pub struct IndexedRun {
    receipt: Receipt,
    /// The index of each output in the receipt.
    indices: HashMap<S3Url, usize>,
    /// The error says why the run's outputs cannot be read.
    contents: Result<HeldOutputs>,
}

/// The contents of one output.
#[allow(missing_debug_implementations, reason = "a reader has nothing to show")]
pub struct OutputContents {
    pub bytes: u64,
    pub reader: Box<dyn Read + Send>,
}

impl IndexedRun {
    fn load(engine: &Engine, record: Record) -> Result<Self> {
        let receipt = read::receipt(engine, record)?;
        let mut indices = HashMap::new();
        for (index, output) in receipt.outputs.iter().enumerate() {
            indices.insert(output.url.clone(), index);
        }
        Ok(Self {
            contents: Runs::of(engine).outputs(&receipt),
            receipt,
            indices,
        })
    }

    /// Opens the output at this URL, if the run has one.
    ///
    /// The digest and the hash against which the bytes are checked come from one reading of the
    /// lists. So `expected` covers the bytes, whatever has happened on the disk since.
    pub fn open(
        &self,
        url: &S3Url,
        expected: Option<LabelledDigest>,
    ) -> Result<Option<OutputContents>> {
        self.receipt.expect(expected)?;
        let Some(&index) = self.indices.get(url) else {
            return Ok(None);
        };
        let contents = self.contents.as_ref().map_err(Clone::clone)?;
        let output = &self.receipt.outputs[index];
        Ok(Some(OutputContents {
            bytes: output.bytes,
            reader: Box::new(contents.read(index, output)?),
        }))
    }
}

/// The held runs whose outputs were read most recently.
#[derive(Debug, Default)]
pub(super) struct RecentRuns {
    /// The run that was read last is at the front.
    kept: Mutex<VecDeque<Kept>>,
    /// Held while lists are read, so that requests that come together read a run's lists only once.
    loading: Mutex<()>,
}

#[derive(Debug)]
struct Kept {
    run: Arc<IndexedRun>,
    /// The digest that the stored record had. It changes whenever the run is sealed with other outputs.
    sealed_as: Option<LabelledDigest>,
    stored_bytes: u64,
}

impl RecentRuns {
    /// `record` has just been read from the disk, because another process may have ended the run.
    pub fn get(&self, engine: &Engine, record: Record) -> Result<Arc<IndexedRun>> {
        if !matches!(record.state(), State::Held | State::Releasing) {
            self.forget(&record.run);
            return Ok(Arc::new(IndexedRun::load(engine, record)?));
        }
        if let Some(run) = self.find(&record) {
            return Ok(run);
        }
        let _loading = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(run) = self.find(&record) {
            return Ok(run);
        }
        let sealed_as = record.outbox.digest;
        let stored_bytes = stored_bytes(engine, &record.run);
        let run = Arc::new(IndexedRun::load(engine, record)?);
        if run.contents.is_ok() {
            self.keep(Kept {
                run: run.clone(),
                sealed_as,
                stored_bytes,
            });
        }
        Ok(run)
    }

    pub fn forget(&self, id: &RunId) {
        self.kept().retain(|entry| entry.id() != id);
    }

    fn find(&self, record: &Record) -> Option<Arc<IndexedRun>> {
        let mut kept = self.kept();
        let position = kept.iter().position(|entry| *entry.id() == record.run)?;
        let entry = kept.remove(position)?;
        if entry.sealed_as != record.outbox.digest {
            return None;
        }
        let run = entry.run.clone();
        kept.push_front(entry);
        Some(run)
    }

    fn keep(&self, entry: Kept) {
        let mut kept = self.kept();
        kept.push_front(entry);
        let fitting = count_fitting(kept.iter().map(|entry| entry.stored_bytes));
        kept.truncate(fitting);
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<Kept>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Kept {
    fn id(&self) -> &RunId {
        &self.run.receipt.record.run
    }
}

/// How many of the first runs with these sizes may stay in memory.
fn count_fitting(sizes: impl Iterator<Item = u64>) -> usize {
    let mut runs = 0;
    let mut bytes: u64 = 0;
    for size in sizes.take(MAX_RUNS) {
        bytes = bytes.saturating_add(size);
        if runs > 0 && bytes > MAX_BYTES {
            break;
        }
        runs += 1;
    }
    runs
}

/// The size of the files that an [`IndexedRun`] is read from, to which its memory is proportional.
fn stored_bytes(engine: &Engine, id: &RunId) -> u64 {
    let dir = engine.folders.get(id);
    let paths = [
        dir.record(),
        format::lists_path(&dir),
        SealedOutbox::index_path(&dir.outbox()),
    ];
    let mut bytes = 0;
    for path in paths {
        if let Ok(file) = fs::metadata(path) {
            bytes += file.len();
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_in_memory_are_bounded_but_include_the_latest() {
        assert_eq!(count_fitting([MAX_BYTES / 2; 3].into_iter()), 2);
        assert_eq!(count_fitting([MAX_BYTES + 1, 1].into_iter()), 1);
        assert_eq!(count_fitting(std::iter::repeat(0)), MAX_RUNS);
    }
}
