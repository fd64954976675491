//! A run's record on disk: starting it, finding it again, and putting it right after a crash.
//!
//! ```text
//! run.json       the record; writing it is what changes the state
//! outputs.json   the sealed objects, the deletes and the work files; it outlives the outbox
//! released.bin   how far each object and delete has come, while a release is under way
//! unsaved.json   the files that a crash would lose, while the code may run
//! inputs.lock    the freeze of a named conversation
//! ```

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_store::files::{self, Document, Durability};
use s3diode_store::{Baseline, Manifest, Outbox, OutboxLimits, Question, RunDir, RunFlock, SealedOutbox};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, LabelledDigest, Result, RunId};
use serde::{Deserialize, Serialize};

use crate::check::Checker;
use crate::files::unsaved;
use crate::held::canonical_path;
use crate::receipt::{Delete, Output, Reason, Receipt, Record, State, Totals, WorkFile};
use crate::{Engine, Held, marks, metadata, review};

const RECORD: &str = "run";
/// The record is read for every listing of runs, so it stays small.
const MAX_VIOLATIONS: usize = 1000;
const OUTPUTS: &str = "run-outputs";

/// A run that this process alone may change.
#[derive(Debug)]
pub struct Run {
    pub(crate) lock: RunFlock,
    pub(crate) receipt: Receipt,
}

/// `outputs.json`, as it is written.
#[derive(Serialize)]
struct Lists<'a> {
    outputs: &'a [Output],
    deletes: &'a [Delete],
    work_files: &'a [WorkFile],
}

/// The same, as it is read.
#[derive(Default, Deserialize)]
struct StoredLists {
    outputs: Vec<Output>,
    #[serde(default)]
    deletes: Vec<Delete>,
    #[serde(default)]
    work_files: Vec<WorkFile>,
}

impl Engine {
    pub(crate) fn begin(&self, record: Record) -> Result<Run> {
        let run = Run {
            lock: self.runs.create(&record.run)?,
            receipt: Receipt::of(record),
        };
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

    /// Deletes a held run's objects and work files. Its receipt stays.
    pub fn discard(&self, id: &RunId, expected: Option<LabelledDigest>) -> Result<Run> {
        let run = self.claim(id)?;
        run.receipt.expect(expected)?;
        self.discard_claimed(run)
    }

    /// The same for a run that is held and that `is_chosen`. `None` for any other, and for one that is in use.
    pub fn discard_if(
        &self,
        id: &RunId,
        is_chosen: impl Fn(&Record) -> bool,
    ) -> Result<Option<Run>> {
        let run = self.try_claim(id)?;
        let run = run.filter(|run| {
            run.receipt.record.state == State::Held && is_chosen(&run.receipt.record)
        });
        run.map(|run| self.discard_claimed(run)).transpose()
    }

    fn discard_claimed(&self, mut run: Run) -> Result<Run> {
        // A run that cannot be sealed, as on a full disk, is the one that most needs discarding.
        if run.recover().is_err() {
            run.lock.remove_outbox()?;
        }
        run.discard()?;
        self.work.remove(&run.receipt.record.run)?;
        for file in &mut run.receipt.work_files {
            file.kept = false;
        }
        Ok(run)
    }

    fn claim(&self, id: &RunId) -> Result<Run> {
        let state = self.stored(id)?.state;
        self.try_claim(id)?.ok_or_else(|| {
            let doing = if state.is_live() {
                state.as_str()
            } else {
                "in use"
            };
            Error::new(format!("run {id} is {doing} in another process"))
                .help("wait for that to end, or stop it")
        })
    }

    fn try_claim(&self, id: &RunId) -> Result<Option<Run>> {
        let Some(lock) = self.runs.get(id).try_lock()? else {
            return Ok(None);
        };
        Ok(Some(Run {
            receipt: self.with_lists(self.stored(id)?)?,
            lock,
        }))
    }

    /// Never says that a run is live if its process has died.
    pub fn record(&self, id: &RunId) -> Result<Record> {
        let record = self.stored(id)?;
        let recovered = if record.state.is_live() {
            self.try_take(id)?
        } else {
            None
        };
        Ok(recovered.map_or(record, |run| run.receipt.record))
    }

    pub fn receipt(&self, id: &RunId) -> Result<Receipt> {
        self.with_lists(self.record(id)?)
    }

    fn with_lists(&self, record: Record) -> Result<Receipt> {
        let dir = self.runs.get(&record.run);
        let path = outputs_path(&dir);
        let has_changes = record.outbox.objects > 0 || record.outbox.deletes > 0;
        let lists: Option<StoredLists> = files::load(&path, OUTPUTS)?;
        if has_changes && lists.is_none() {
            return Err(Error::new(format!("{} is missing", path.display()))
                .help("restore it from a backup"));
        }
        let lists = lists.unwrap_or_default();
        let mut receipt = Receipt::of(record);
        // Otherwise they are those of a conversation's earlier connection.
        if has_changes {
            receipt.outputs = lists.outputs;
            receipt.deletes = lists.deletes;
            review::note_unexamined(&mut receipt.outputs);
        }
        receipt.work_files = lists.work_files;
        let has_work_files = self.work.has(&receipt.record.run);
        for file in &mut receipt.work_files {
            file.kept &= has_work_files;
        }
        marks::apply(&dir, &mut receipt)?;
        // From the lists as they were just read, so that it is the digest of what a reviewer gets to see.
        if receipt.record.state != State::Running && receipt.record.inputs.digest.is_some() {
            receipt.record.outbox.digest = Some(receipt.digest());
        }
        Ok(receipt)
    }

    /// Oldest first. A run that cannot be read does not hide the others.
    pub fn records(&self) -> Result<(Vec<Record>, Vec<Error>)> {
        let (mut records, mut errors) = (Vec::new(), Vec::new());
        for id in self
            .runs
            .ids()?
            .iter()
            .filter(|id| self.runs.get(id).record().exists())
        {
            self.record(id)
                .map_or_else(|error| errors.push(error), |record| records.push(record));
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
    Error::new(format!(
        "the rules refuse {}, so nothing was sent",
        count(objects, "object")
    ))
    .help("change the code and run it again, or release the rest with --only")
}

fn closed(receipt: &Receipt) -> Error {
    let command = format!(
        "s3diode runs release {} --expect {}",
        receipt.record.run,
        receipt.digest()
    );
    Error::new("the end of a connection does not release to S3, so nothing was sent").help(format!(
        "release the run with `{command}`, or start the server with --release-on-close"
    ))
}

pub(crate) fn damaged_input(record: &Record) -> Option<Error> {
    let url = record.damaged_input.as_ref()?;
    let cause = format!(
        "the cache's copy of {url} changed during the run, so the code may have read wrong bytes"
    );
    Some(
        Error::new(cause)
            .help("discard this run and run the command again, which fetches the input again"),
    )
}

/// Why files that were cut short keep a run from being released whole, if there are any.
pub(crate) fn cut_short(outputs: &[Output]) -> Option<Error> {
    let mut files = outputs
        .iter()
        .filter(|output| output.cut_short && !output.released);
    let first = files.next()?;
    let message = format!(
        "{} may be cut short by a killed command or a full folder, so nothing was sent; the first is {}",
        count(files.count() + 1, "file"),
        first.url
    );
    let help =
        "write it again or remove it; or review the run, and release what is whole with --only";
    Some(Error::new(message).help(help))
}

fn outputs_path(dir: &RunDir) -> PathBuf {
    dir.path().join("outputs.json")
}

impl Run {
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub(crate) fn discard(&mut self) -> Result<()> {
        let record = &mut self.receipt.record;
        if record.state == State::Released {
            return Err(
                Error::new(format!("run {} is released already", record.run))
                    .help("remove its outputs at their destination"),
            );
        }
        record.enter(State::Discarded, record.reason, record.error.clone());
        if self.save_record().is_err() {
            // On a full disk, the outbox has to make room for the record.
            self.lock.remove_outbox()?;
            return self.save_record();
        }
        self.lock.remove_outbox()
    }

    /// For a held run. A named conversation still has its freeze, and a served run's caller may yet release it.
    pub(crate) fn discard_if_empty(&mut self) -> Result<()> {
        let Receipt {
            record, work_files, ..
        } = &self.receipt;
        let has_losses = !record.lost_files.is_empty() || record.outbox.damaged > 0;
        let has_contents = self.receipt.changes() > 0 || !work_files.is_empty() || has_losses;
        if record.state != State::Held
            || has_contents
            || record.conversation.is_some()
            || record.is_served()
        {
            return Ok(());
        }
        // Without a digest the seal has failed, and the log may hold anything.
        if record.outbox.digest.is_none() {
            return Ok(());
        }
        // Whether a delete in an output was to no effect is for the release to judge.
        let sealed = SealedOutbox::open(&self.lock.dir().outbox())?;
        let mut asked = sealed.iter().flat_map(|sealed| sealed.asked());
        if asked.any(|question| matches!(question, Question::Delete(_) | Question::Everything)) {
            return Ok(());
        }
        let record = &mut self.receipt.record;
        record
            .error
            .take_if(|_| record.reason == Some(Reason::Closed));
        self.discard()
    }

    pub(crate) fn create_outbox(
        &self,
        manifest: &Manifest,
        limits: OutboxLimits,
    ) -> Result<Outbox> {
        let dir = self.lock.dir().outbox();
        let outbox = Outbox::create(&dir, limits)?;
        if self.has_updates() {
            let updated = self
                .receipt
                .record
                .destinations
                .iter()
                .filter(|to| to.update);
            Baseline::of(manifest, updated.map(|to| &to.url))?.save(&dir)?;
        }
        Ok(outbox)
    }

    pub(crate) fn baseline(&self) -> Result<Baseline> {
        if self.has_updates() {
            Baseline::load(&self.lock.dir().outbox())
        } else {
            Ok(Baseline::default())
        }
    }

    fn has_updates(&self) -> bool {
        self.receipt.record.destinations.iter().any(|to| to.update)
    }

    /// Takes in the sealed outbox, judges it by the rules, and holds the run.
    pub(crate) fn hold(
        &mut self,
        sealed: &SealedOutbox,
        manifest: Option<&Manifest>,
        reason: Option<Reason>,
        error: Option<Error>,
    ) -> Result<()> {
        let is_empty = sealed.objects().is_empty() && sealed.deleted().is_empty();
        let baseline = if is_empty {
            Baseline::default()
        } else {
            self.baseline()?
        };
        let Receipt {
            record,
            outputs,
            deletes,
            ..
        } = &mut self.receipt;
        let checker = Checker::new(&record.destinations)?;
        *outputs = checker.outputs(sealed, &baseline, &self.lock.dir().outbox())?;
        *deletes = checker.deletes(sealed, &baseline)?;
        if let Some(manifest) = manifest {
            metadata::describe_moves(outputs, sealed, manifest, &checker);
        }
        review::names_and_copies(outputs, sealed, &checker, manifest);
        let mut violations =
            checker.violations(&Vec::from_iter(&*outputs), &Vec::from_iter(&*deletes));
        let refused = violations.len() as u64;
        record.outbox = Totals {
            objects: outputs.len() as u64,
            bytes: outputs.iter().map(|output| output.bytes).sum(),
            released: 0,
            refused,
            damaged: sealed.damaged(),
            deletes: deletes.len() as u64,
            deleted: 0,
            digest: None,
        };
        violations.truncate(MAX_VIOLATIONS);
        record.violations = violations;
        if !outputs.is_empty() {
            let held = Held::open(self.lock.dir(), outputs)?;
            review::contents(outputs, &held)?;
        }
        self.receipt.record.outbox.digest = Some(self.receipt.digest());

        let has_ended_well = matches!(reason, None | Some(Reason::Hold | Reason::Closed));
        let objection = if has_ended_well {
            self.objection()?
        } else {
            None
        };
        let record = &mut self.receipt.record;
        match objection {
            Some((reason, error)) => record.enter(State::Held, Some(reason), Some(error)),
            None => record.enter(State::Held, reason, error),
        }
        if record.reason == Some(Reason::Closed) {
            self.receipt.record.error = Some(closed(&self.receipt));
        }
        self.save()?;
        unsaved::remove(self.lock.dir())?;
        if self.receipt.changes() == 0 {
            Ok(())
        } else {
            self.lock.sync()
        }
    }

    /// Why a sealed run may not simply leave, although its command ended well.
    fn objection(&self) -> Result<Option<(Reason, Error)>> {
        let refused = self.receipt.record.outbox.refused;
        if let Some(error) = cut_short(&self.receipt.outputs) {
            return Ok(Some((Reason::CutShort, error)));
        }
        if refused > 0 {
            return Ok(Some((Reason::Refused, refusal(refused))));
        }
        Ok(self
            .receipt
            .holding_warning()?
            .map(|error| (Reason::Warning, error)))
    }

    /// Takes a held run up again.
    pub(crate) fn reopen(&mut self, limits: OutboxLimits) -> Result<Outbox> {
        // From here a failure or a crash leaves a run that the next command seals again.
        let Receipt {
            record,
            outputs,
            deletes,
            ..
        } = &mut self.receipt;
        record.enter(State::Running, None, None);
        deletes.clear();
        (record.outbox, record.violations, record.exit_code) = Default::default();
        Document::new(RECORD, &*record).save(&self.lock.dir().record(), Durability::Synced)?;
        let dir = self.lock.dir().outbox();
        for (index, _) in outputs
            .drain(..)
            .enumerate()
            .filter(|(_, output)| output.format.is_some())
        {
            files::if_present(fs::remove_file(canonical_path(&dir, index)))?;
        }
        marks::remove(self.lock.dir())?;
        Outbox::reopen(&dir, limits, Timestamp::now().as_second())
    }

    /// Saves the lists and then the record that counts them.
    pub(crate) fn save(&mut self) -> Result<()> {
        let Receipt {
            record,
            outputs,
            deletes,
            work_files,
        } = &mut self.receipt;
        record.outbox.released = outputs.iter().filter(|output| output.released).count() as u64;
        record.outbox.deleted = deletes.iter().filter(|delete| delete.released).count() as u64;
        let path = outputs_path(self.lock.dir());
        if outputs.is_empty() && deletes.is_empty() && work_files.is_empty() {
            files::if_present(fs::remove_file(path))?;
        } else {
            Document::new(
                OUTPUTS,
                Lists {
                    outputs,
                    deletes,
                    work_files,
                },
            )
            .save(&path, Durability::Synced)?;
        }
        marks::remove(self.lock.dir())?;
        self.save_record()
    }

    /// A run without outputs has nothing that is worth waiting for the disk.
    pub(crate) fn save_record(&self) -> Result<()> {
        let durability = if self.receipt.changes() == 0 {
            Durability::Lazy
        } else {
            Durability::Synced
        };
        Document::new(RECORD, &self.receipt.record).save(&self.lock.dir().record(), durability)
    }

    fn recovered(mut self) -> Result<Self> {
        self.recover()
            .context(|| format!("cannot recover run {}", self.receipt.record.run))
            .map(|()| self)
    }

    /// The lock was free, so a live state is one that a dead process left.
    fn recover(&mut self) -> Result<()> {
        let record = &mut self.receipt.record;
        let died = |when: &str| Some(Error::new(format!("s3diode died {when}")));
        match record.state {
            State::Running if record.inputs.digest.is_none() => {
                record.enter(
                    State::Discarded,
                    Some(Reason::NotStarted),
                    died("before the command started"),
                );
                self.save_record()
            }
            State::Running => {
                unsaved::add_to(&mut record.lost_files, self.lock.dir());
                let sealed = SealedOutbox::recover(&self.lock.dir().outbox())?;
                self.hold(
                    &sealed,
                    None,
                    Some(Reason::Crashed),
                    died("before the run was sealed"),
                )?;
                self.discard_if_empty()
            }
            State::Releasing => {
                let when =
                    "during the release, so objects that were on their way may have arrived too";
                record.enter(State::Held, Some(Reason::Crashed), died(when));
                self.save()
            }
            State::Held | State::Released | State::Discarded => Ok(()),
        }
    }
}
