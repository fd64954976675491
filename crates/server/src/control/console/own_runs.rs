//! The console's back end in `s3diode review`: all the runs of the user who started it.

use std::sync::{Arc, Mutex};

use s3diode_engine::served::OutputContents;
use s3diode_engine::{
    Attempt, Engine, Observer, Receipt, Record, Records, Review, Revision, Runs, Selection,
    StoredCode, WorkFile,
};
use s3diode_types::{Error, ErrorKind, Result, RunId};
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, Choice, Reviewer};
use super::secret::Secret;
use crate::control::locked::locked;

pub struct OwnBackend {
    /// The secret of the printed link, until a browser has signed in with it.
    unused_secret: Mutex<Option<Secret>>,
    runs: Arc<OwnRuns>,
}

impl OwnBackend {
    /// `stop` interrupts a release that is under way.
    pub fn new(engine: Engine, secret: Secret, stop: CancellationToken) -> Self {
        Self {
            unused_secret: Mutex::new(Some(secret)),
            runs: Arc::new(OwnRuns { engine, stop }),
        }
    }
}

impl Backend for OwnBackend {
    fn sign_in(&self, offered: &str) -> Result<Arc<dyn Reviewer>> {
        let used = locked(&self.unused_secret).take_if(|secret| secret.is(offered));
        if used.is_none() {
            let message = "the link is wrong, or has been used";
            let error = Error::of_kind(ErrorKind::Unauthenticated, message);
            return Err(error.help("stop `s3diode review`, and start it again for a new link"));
        }
        Ok(self.runs.clone())
    }

    fn resume(&self, _used_secret: &str) -> Option<Arc<dyn Reviewer>> {
        Some(self.runs.clone())
    }
}

struct OwnRuns {
    engine: Engine,
    stop: CancellationToken,
}

impl OwnRuns {
    fn runs(&self) -> Runs<'_> {
        Runs::of(&self.engine)
    }
}

impl Reviewer for OwnRuns {
    fn tenant(&self) -> Option<&str> {
        None
    }

    fn may_release(&self) -> bool {
        true
    }

    fn may_discard(&self) -> bool {
        true
    }

    fn records(&self) -> Result<Records> {
        self.runs().records()
    }

    fn receipt(&self, id: &RunId) -> Result<Receipt> {
        self.runs().receipt(id)
    }

    fn count_warnings(&self, record: &Record) -> Result<usize> {
        let receipt = self.receipt(&record.run)?;
        let outputs = receipt.outputs.iter();
        Ok(outputs.map(|output| output.warnings.len()).sum())
    }

    fn code(&self, id: &RunId) -> Result<Option<StoredCode>> {
        self.engine.stored_code(id)
    }

    fn work_file(&self, id: &RunId, file: &WorkFile) -> Result<OutputContents> {
        Ok(OutputContents {
            bytes: file.bytes,
            reader: Box::new(self.runs().work_file(id, file)?),
        })
    }

    fn output(&self, receipt: &Receipt, index: usize) -> Result<OutputContents> {
        let output = &receipt.outputs[index];
        let held = self.runs().outputs(receipt)?;
        Ok(OutputContents {
            bytes: output.bytes,
            reader: Box::new(held.read(index, output)?),
        })
    }

    fn release(&self, id: &RunId, choice: Choice) -> Result<Attempt> {
        #[expect(
            clippy::disallowed_methods,
            reason = "the user who started `s3diode review` has confirmed this release"
        )]
        let taken = self.runs().take(id)?;
        let mut review = Review {
            overwrite: choice.overwrite,
            add: choice.add,
            expect: Some(choice.expect),
            ..Review::default()
        };
        if let Some(part) = &choice.exactly {
            review.only = Some(Selection::exactly(taken.receipt(), part)?);
        }
        let silent: Arc<dyn Observer> = Arc::new(());
        Ok(taken.release(review, &silent, &self.stop))
    }

    fn discard(&self, id: &RunId, seen: Revision) -> Result<()> {
        self.runs().discard_revision(id, seen)?;
        Ok(())
    }
}
