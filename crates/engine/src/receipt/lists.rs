//! A whole receipt: the record and its lists.

use s3diode_types::text::count;
use s3diode_types::{Error, LabelledDigest, Result, S3Url, Sha256};
use serde::Serialize;

use super::changes::{Delete, Output, Progress, WorkFile};
use super::record::Record;

/// All that is known about a run.
///
/// A *change* is an output or a delete. Changes are numbered by one index: first the outputs, and then
/// the deletes.
#[derive(Clone, Debug, Serialize)]
pub struct Receipt {
    #[serde(flatten)]
    pub record: Record,
    /// Sorted by URL.
    pub outputs: Vec<Output>,
    /// Sorted by URL.
    pub deletes: Vec<Delete>,
    /// Sorted by path.
    pub work_files: Vec<WorkFile>,
}

impl Receipt {
    pub(crate) fn of(record: Record) -> Self {
        Self {
            record,
            outputs: Vec::new(),
            deletes: Vec::new(),
            work_files: Vec::new(),
        }
    }

    /// This receipt with another error, to show to a caller. What is stored does not change.
    #[must_use]
    pub fn with_error(mut self, error: Error) -> Self {
        self.record.status.explain(Some(error));
        self
    }

    /// How many outputs and deletes there are.
    pub fn changes(&self) -> usize {
        self.outputs.len() + self.deletes.len()
    }

    /// The URL of each change, in the order of their indices.
    pub(crate) fn urls(&self) -> impl Iterator<Item = &S3Url> {
        let outputs = self.outputs.iter().map(|output| &output.url);
        let deletes = self.deletes.iter().map(|delete| &delete.url);
        outputs.chain(deletes)
    }

    pub(crate) fn progress(&self, index: usize) -> Progress {
        if let Some(output) = self.outputs.get(index) {
            Progress::of(output.released, output.maybe_released)
        } else if let Some(delete) = self.deletes.get(index - self.outputs.len()) {
            Progress::of(delete.released, delete.maybe_released)
        } else {
            Progress::Waiting
        }
    }

    pub(crate) fn set_progress(&mut self, index: usize, progress: Progress) {
        if let Some(output) = self.outputs.get_mut(index) {
            output.released = progress == Progress::Released;
            output.maybe_released = progress == Progress::Maybe;
        } else if let Some(delete) = self.deletes.get_mut(index - self.outputs.len()) {
            delete.released = progress == Progress::Released;
            delete.maybe_released = progress == Progress::Maybe;
        }
    }

    pub(crate) fn set_attempted(&mut self, index: usize) {
        if let Some(output) = self.outputs.get_mut(index) {
            output.attempted = true;
        } else if let Some(delete) = self.deletes.get_mut(index - self.outputs.len()) {
            delete.attempted = true;
        }
    }

    /// Whether every change is known to have reached its destination.
    pub(crate) fn is_all_released(&self) -> bool {
        (0..self.changes()).all(|index| self.progress(index) == Progress::Released)
    }

    /// A hash of every change: its name, its destination and its contents. It binds a release to a
    /// review. It does not cover the reviewer's own choices, such as `--overwrite`.
    pub(crate) fn digest(&self) -> LabelledDigest {
        let mut hash = Sha256::default();
        for output in &self.outputs {
            if output.cut_short {
                hash.field("write, cut short");
            } else {
                hash.field("write");
            }
            hash.field(output.url.path());
            hash.field(output.destination.as_deref().unwrap_or_default());
            hash.field(output.sha256.0);
            hash.field(output.content_encoding.as_deref().unwrap_or_default());
        }
        for delete in &self.deletes {
            hash.field("delete");
            hash.field(delete.url.path());
            hash.field(&delete.destination);
        }
        LabelledDigest(hash.finish())
    }

    /// Refuses a run whose outbox is not the one that was reviewed.
    pub fn expect(&self, expected: Option<LabelledDigest>) -> Result<()> {
        let Some(expected) = expected else {
            return Ok(());
        };
        let run = &self.record.run;
        let Some(digest) = self.record.outbox.digest else {
            let error = Error::conflict(format!(
                "run {run} is not sealed, so its outbox has no digest and can still change"
            ));
            return Err(error.help("let it end or seal it, and then review it"));
        };
        if digest != expected {
            // The message leaves out the new digest, so that nobody copies it without a new review.
            let error = Error::conflict(format!(
                "the outbox of run {run} is not the one with the digest {expected}"
            ));
            return Err(error.help(
                "review the run as it is now, and give the digest that comes with that review",
            ));
        }
        Ok(())
    }

    /// The error for files that may be cut short and have not left, if there are any.
    pub(crate) fn cut_short_error(&self) -> Option<Error> {
        let mut files = self
            .outputs
            .iter()
            .filter(|output| output.cut_short && !output.released);
        let first = files.next()?;
        let error = Error::refused(format!(
            "{} may be cut short by a killed command or a full folder, so nothing was sent; \
             the first is {}",
            count(files.count() + 1, "file"),
            first.url
        ));
        Some(error.help(
            "write it again or remove it; or review the run, and release what is whole with --only",
        ))
    }
}
