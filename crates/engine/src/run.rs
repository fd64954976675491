//! A run's record on disk: starting it, finding it again, and putting it right after a crash.
//!
//! ```text
//! run.json       the record; writing it is what changes the state
//! outputs.json   the sealed objects, which outlives the outbox
//! released.bin   a byte for each of them, set as it arrives, while a release is under way
//! inputs.lock    the freeze of a named conversation
//! ```

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_store::files::{self, Document, Durability};
use s3diode_store::{Manifest, Outbox, OutboxLimits, RunDir, RunLock, Sealed};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result, RunId};
use serde::{Deserialize, Serialize};

use crate::check::Checker;
use crate::held::canonical_path;
use crate::receipt::{Output, Reason, Receipt, Record, State, Totals};
use crate::{Engine, Held, review};

const RECORD: &str = "run";
/// The record is read for every listing of runs, so it stays small.
const MAX_VIOLATIONS: usize = 1000;
const OUTPUTS: &str = "run-outputs";
/// Starts `released.bin`, and carries its version.
const MARKS_HEADER: &[u8] = b"s3diode released 1\n";

/// A run that this process alone may change.
#[derive(Debug)]
pub struct Run {
    pub(crate) lock: RunLock,
    pub(crate) receipt: Receipt,
}

#[derive(Serialize, Deserialize)]
struct Outputs<T> {
    outputs: T,
}

impl Engine {
    pub(crate) fn begin(&self, record: Record) -> Result<Run> {
        let run =
            Run { lock: self.runs.create(&record.run)?, receipt: Receipt { record, outputs: Vec::new() } };
        run.save_record().map(|()| run)
    }

    /// Takes a run that no process is working on.
    pub fn take(&self, id: &RunId) -> Result<Run> {
        self.claim(id)?.recovered()
    }

    /// `None` while another process is working on it.
    pub(crate) fn try_take(&self, id: &RunId) -> Result<Option<Run>> {
        self.try_claim(id)?.map(Run::recovered).transpose()
    }

    /// Deletes a held run's objects. Its receipt stays.
    pub fn discard(&self, id: &RunId) -> Result<Run> {
        let mut run = self.claim(id)?;
        // A run that cannot be sealed, as on a full disk, is the one that most needs discarding.
        if run.recover().is_err() {
            run.lock.remove_outbox()?;
        }
        run.discard().map(|()| run)
    }

    fn claim(&self, id: &RunId) -> Result<Run> {
        let state = self.stored(id)?.state;
        self.try_claim(id)?.ok_or_else(|| {
            let doing = if state.is_live() { state.as_str() } else { "in use" };
            Error::new(format!("run {id} is {doing} in another process"))
                .help("wait for that to end, or stop it")
        })
    }

    fn try_claim(&self, id: &RunId) -> Result<Option<Run>> {
        let Some(lock) = self.runs.get(id).try_lock()? else { return Ok(None) };
        Ok(Some(Run { receipt: with_outputs(lock.dir(), self.stored(id)?)?, lock }))
    }

    /// Never says that a run is live if its process has died.
    pub fn record(&self, id: &RunId) -> Result<Record> {
        let record = self.stored(id)?;
        let recovered = if record.state.is_live() { self.try_take(id)? } else { None };
        Ok(recovered.map_or(record, |run| run.receipt.record))
    }

    pub fn receipt(&self, id: &RunId) -> Result<Receipt> {
        with_outputs(&self.runs.get(id), self.record(id)?)
    }

    /// Oldest first. A run that cannot be read does not hide the others.
    pub fn records(&self) -> Result<(Vec<Record>, Vec<Error>)> {
        let (mut records, mut errors) = (Vec::new(), Vec::new());
        for id in self.runs.ids()?.iter().filter(|id| self.runs.get(id).record().exists()) {
            self.record(id).map_or_else(|error| errors.push(error), |record| records.push(record));
        }
        records.sort_by_key(|record| record.started);
        Ok((records, errors))
    }

    pub(crate) fn stored(&self, id: &RunId) -> Result<Record> {
        files::load(&self.runs.get(id).record(), RECORD)?.ok_or_else(|| {
            Error::new(format!("there is no run {id}")).help("`s3diode runs list` shows the ids")
        })
    }
}

fn refusal(objects: u64) -> Error {
    Error::new(format!("the rules refuse {}, so nothing was sent", count(objects, "object")))
        .help("change the code and run it again, or release the rest with `s3diode runs release` and --only")
}

fn with_outputs(dir: &RunDir, record: Record) -> Result<Receipt> {
    let mut outputs: Vec<Output> = Vec::new();
    if record.outbox.objects > 0 {
        let path = outputs_path(dir);
        let lost = || Error::new(format!("{} is missing", path.display())).help("restore it from a backup");
        outputs = files::load::<Outputs<_>>(&path, OUTPUTS)?.ok_or_else(lost)?.outputs;
    }
    let marks = files::if_present(fs::read(marks_path(dir)))?.unwrap_or_default();
    for (output, mark) in outputs.iter_mut().zip(marks.strip_prefix(MARKS_HEADER).unwrap_or_default()) {
        output.released |= *mark == 1;
    }
    Ok(Receipt { record, outputs })
}

fn outputs_path(dir: &RunDir) -> PathBuf {
    dir.path().join("outputs.json")
}

fn marks_path(dir: &RunDir) -> PathBuf {
    dir.path().join("released.bin")
}

impl Run {
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub(crate) fn discard(&mut self) -> Result<()> {
        let record = &mut self.receipt.record;
        if record.state == State::Released {
            return Err(Error::new(format!("run {} is released already", record.run))
                .help("remove its outputs at their destination"));
        }
        record.enter(State::Discarded, record.reason, record.error.clone());
        self.save_record()?;
        self.lock.remove_outbox()
    }

    /// Takes in the sealed outbox, judges it by the rules, and holds the run.
    pub(crate) fn hold(
        &mut self,
        sealed: &Sealed,
        manifest: Option<&Manifest>,
        reason: Option<Reason>,
        error: Option<Error>,
    ) -> Result<()> {
        let Receipt { record, outputs } = &mut self.receipt;
        let checker = Checker::new(&record.destinations)?;
        *outputs = checker.outputs(sealed, &self.lock.dir().outbox())?;
        review::names_and_copies(outputs, sealed, &checker, manifest);
        let mut violations = checker.violations(outputs.iter());
        let (objects, refused) = (outputs.len() as u64, violations.len() as u64);
        let bytes = outputs.iter().map(|output| output.bytes).sum();
        record.outbox = Totals { objects, bytes, released: 0, refused, damaged: sealed.damaged() };
        violations.truncate(MAX_VIOLATIONS);
        record.violations = violations;
        match reason {
            None | Some(Reason::Hold) if refused > 0 => {
                record.enter(State::Held, Some(Reason::Refused), Some(refusal(refused)))
            }
            _ => record.enter(State::Held, reason, error),
        }
        if record.reason.is_some() {
            self.examine()?;
        }
        self.save()?;
        if self.receipt.outputs.is_empty() { Ok(()) } else { self.lock.sync() }
    }

    /// Takes a held run up again.
    pub(crate) fn reopen(&mut self, limits: OutboxLimits) -> Result<Outbox> {
        // From here a failure or a crash leaves a run that the next command seals again.
        let Receipt { record, outputs } = &mut self.receipt;
        record.enter(State::Running, None, None);
        (record.outbox, record.violations, record.exit_code) = Default::default();
        Document::new(RECORD, &*record).save(&self.lock.dir().record(), Durability::Synced)?;
        let dir = self.lock.dir().outbox();
        for (index, _) in outputs.drain(..).enumerate().filter(|(_, output)| output.format.is_some()) {
            files::if_present(fs::remove_file(canonical_path(&dir, index)))?;
        }
        files::if_present(fs::remove_file(marks_path(self.lock.dir())))?;
        Outbox::reopen(&dir, limits, Timestamp::now().as_second())
    }

    pub(crate) fn examine(&mut self) -> Result<()> {
        let held = Held::open(self.lock.dir(), &self.receipt.outputs)?;
        review::contents(&mut self.receipt, &held)
    }

    /// Saves the outputs and then the record that counts them.
    pub(crate) fn save(&mut self) -> Result<()> {
        let Receipt { record, outputs } = &mut self.receipt;
        record.outbox.released = outputs.iter().filter(|output| output.released).count() as u64;
        if !outputs.is_empty() {
            Document::new(OUTPUTS, Outputs { outputs })
                .save(&outputs_path(self.lock.dir()), Durability::Synced)?;
            files::if_present(fs::remove_file(marks_path(self.lock.dir())))?;
        }
        self.save_record()
    }

    /// A run without outputs has nothing that is worth waiting for the disk.
    pub(crate) fn save_record(&self) -> Result<()> {
        let durability = if self.receipt.outputs.is_empty() { Durability::Lazy } else { Durability::Synced };
        Document::new(RECORD, &self.receipt.record).save(&self.lock.dir().record(), durability)
    }

    /// Gives the function that notes an output's arrival in a way that survives `kill -9`.
    pub(crate) fn marker(&self) -> Result<impl Fn(usize) -> Result<()> + use<>> {
        let path = marks_path(self.lock.dir());
        let create = || {
            files::replace(&path, Durability::Lazy, |out| std::io::Write::write_all(out, MARKS_HEADER))?;
            File::options().write(true).open(&path)
        };
        let file = create().context(|| format!("cannot write {}", path.display()))?;
        Ok(move |index: usize| {
            let marked = file.write_all_at(&[1], (MARKS_HEADER.len() + index) as u64);
            marked.context(|| format!("cannot write {}", path.display()))
        })
    }

    fn recovered(mut self) -> Result<Self> {
        self.recover().context(|| format!("cannot recover run {}", self.receipt.record.run)).map(|()| self)
    }

    /// The lock was free, so a live state is one that a dead process left.
    fn recover(&mut self) -> Result<()> {
        let record = &mut self.receipt.record;
        let died = |when: &str| Some(Error::new(format!("s3diode died {when}")));
        match record.state {
            State::Running if record.inputs.digest.is_none() => {
                record.enter(State::Discarded, Some(Reason::NotStarted), died("before the command started"));
                self.save_record()
            }
            State::Running => {
                let sealed = Sealed::recover(&self.lock.dir().outbox())?;
                self.hold(&sealed, None, Some(Reason::Crashed), died("before the run was sealed"))
            }
            State::Releasing => {
                let when = "during the release, so objects that were on their way may have arrived too";
                record.enter(State::Held, Some(Reason::Crashed), died(when));
                self.save()
            }
            State::Held | State::Released | State::Discarded => Ok(()),
        }
    }
}
