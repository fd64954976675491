//! Finding stored runs again: to read, release or discard them, or to clean up after them.

mod gc;
mod hosted;
mod names;
mod patience;
mod recovery;
mod revision;

use std::fmt;
use std::io::Read;

use s3diode_store::{Claim, RunFlock};
use s3diode_types::{Context, Error, ErrorKind, LabelledDigest, Result, RunId};

pub use self::gc::Collected;
pub use self::hosted::Suspended;
pub(crate) use self::hosted::close_name;
pub(crate) use self::names::NameFlock;
pub use self::names::TakenName;
pub use self::patience::Patience;
use self::patience::being_recovered;
use self::recovery::{last_activity, note_crash, recover};
pub use self::revision::Revision;
use crate::engine::Engine;
use crate::observer::Observer;
use crate::receipt::{Isolation, Reason, Receipt, Record, State, Status, WorkFile};
use crate::release::Taken;
use crate::storage::{HeldOutputs, Run, read};

/// The runs in one user's state folder.
///
/// If a process died with a run open, the first look at that run seals it and marks it held. So no
/// method here reports a run as running or releasing unless a live process has it. Only the methods
/// that discard never seal a run.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    engine: &'a Engine,
    /// Hears of the waits for other processes.
    observer: &'a dyn Observer,
}

impl fmt::Debug for Runs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runs").finish_non_exhaustive()
    }
}

/// The records of all runs. A run that cannot be read does not hide the others.
#[derive(Debug, Default)]
pub struct Records {
    /// Oldest first.
    pub readable: Vec<Record>,
    /// One error for each of the other runs.
    pub unreadable: Vec<Error>,
}

impl<'a> Runs<'a> {
    pub fn of(engine: &'a Engine) -> Self {
        Self {
            engine,
            observer: &(),
        }
    }

    /// The same runs, with a notice for each long wait.
    pub fn observed_by(self, observer: &'a dyn Observer) -> Self {
        Self { observer, ..self }
    }

    pub fn exists(self, id: &RunId) -> bool {
        read::exists(self.engine, id)
    }

    /// While another reader is recovering the run, this is the record as it was last stored.
    pub fn record(self, id: &RunId) -> Result<Record> {
        self.record_within(id, &mut Patience::to_read())
    }

    pub(crate) fn record_within(self, id: &RunId, patience: &mut Patience) -> Result<Record> {
        if let Some(record) = self.recovered_record(id, patience)? {
            return Ok(record);
        }
        let stored = read::record(self.engine, id)?;
        if stored.state().is_live() {
            self.observer.notice(&format!(
                "another process is recovering run {id}, so its state and its outputs may be out of date"
            ));
        }
        Ok(stored)
    }

    /// The record for a caller that relies on the run's outputs. It fails while another reader is
    /// recovering the run, since the stored record then lists none.
    pub(crate) fn current_record(self, id: &RunId, mut patience: Patience) -> Result<Record> {
        let record = self.recovered_record(id, &mut patience)?;
        record.ok_or_else(|| being_recovered(id))
    }

    /// Recovers the run if its process has died. `None` if another reader has the run for too long.
    fn recovered_record(self, id: &RunId, patience: &mut Patience) -> Result<Option<Record>> {
        let stored = read::record(self.engine, id)?;
        if !stored.state().is_live() {
            return Ok(Some(stored));
        }
        let dir = self.engine.folders.get(id);
        match patience.claim(id, self.observer, || dir.try_flock_as_reader())? {
            Claim::Taken(flock) => {
                let run = Run::load(self.engine, id, flock)?;
                Ok(Some(recovered(run)?.receipt.record))
            }
            Claim::InUse => Ok(Some(stored)),
            Claim::BeingRead => Ok(None),
        }
    }

    pub fn receipt(self, id: &RunId) -> Result<Receipt> {
        read::receipt(self.engine, self.record(id)?)
    }

    pub fn records(self) -> Result<Records> {
        let mut records = Records::default();
        let mut patience = Patience::to_read();
        for id in self.engine.folders.ids()? {
            if !self.exists(&id) {
                continue;
            }
            match self.record_within(&id, &mut patience) {
                Ok(record) => records.readable.push(record),
                Err(error) => records.unreadable.push(error),
            }
        }
        records.readable.sort_by_key(|record| record.started);
        Ok(records)
    }

    /// Takes a run for an operator. Clippy allows this call only where an operator's command or request
    /// arrives. It fails while another process is working on the run, and it ends a suspended conversation.
    pub fn take(self, id: &RunId) -> Result<Taken> {
        let mut run = recovered(self.claim(id)?)?;
        self.end_before_release(&mut run)?;
        Ok(Taken::of(run))
    }

    /// Deletes a run's outbox and work files, and reads none of them. Its receipt stays, unless it
    /// is damaged.
    pub fn discard(self, id: &RunId, expected: Option<LabelledDigest>) -> Result<Receipt> {
        let run = match self.claim(id) {
            Ok(run) => run,
            // A damaged run has no digest, so it cannot be the run that the caller expects.
            Err(error) if error.kind == ErrorKind::Damaged && expected.is_none() => {
                return self.remove_damaged(id, error);
            }
            Err(error) => return Err(error),
        };
        run.receipt.expect(expected)?;
        self.discard_claimed(run)
    }

    /// Removes all of a run whose receipt cannot be read. The returned receipt is not stored, and has
    /// only the run's id and the damage.
    fn remove_damaged(self, id: &RunId, mut damage: Error) -> Result<Receipt> {
        let Some(flock) = self.flock_to_change(id)? else {
            return Err(in_another_process(id, "in use"));
        };
        // If only the lists are damaged, the record is all that shows that results have left.
        if let Ok(record) = read::record(self.engine, id) {
            record.refuse_discard_if_released()?;
        }
        self.engine.work_files.remove(id)?;
        flock.remove_run()?;
        damage.help = Some("the run has been removed, with its receipt".to_owned());
        let mut record = Record::new(id.clone(), Isolation::External, Vec::new());
        record.status = Status::restore(State::Discarded, Some(Reason::Crashed), Some(damage));
        Ok(Receipt::of(record))
    }

    /// Discards every held or crashed run that `is_chosen` picks, and reads none of their outputs.
    /// Returns the records of the discarded runs, and an error for each run that could not be discarded.
    pub fn discard_all(self, is_chosen: impl Fn(&Record) -> bool) -> Result<Records> {
        let mut discarded = Records::default();
        for id in self.engine.folders.ids()? {
            if !self.exists(&id) {
                continue;
            }
            match self.discard_if(&id, &is_chosen) {
                Ok(Some(receipt)) => discarded.readable.push(receipt.record),
                Ok(None) => {}
                Err(error) => discarded.unreadable.push(error),
            }
        }
        discarded.readable.sort_by_key(|record| record.started);
        Ok(discarded)
    }

    fn discard_if(
        self,
        id: &RunId,
        is_chosen: impl Fn(&Record) -> bool,
    ) -> Result<Option<Receipt>> {
        let is_held_and_chosen =
            |record: &Record| record.state() == State::Held && is_chosen(record);
        let stored = read::record(self.engine, id)?;
        if !stored.state().is_live() && !is_held_and_chosen(&stored) {
            return Ok(None);
        }
        // The run is judged again under its flock, since its conversation may have gone on meanwhile.
        let Some(flock) = self.flock_to_change(id)? else {
            return Ok(None);
        };
        let mut run = Run::load(self.engine, id, flock)?;
        // The crash is noted only in memory, so a run that is not chosen is left for its next reader.
        if run.record().state().is_live() {
            let crashed_at = last_activity(&run);
            note_crash(&mut run)?;
            run.receipt.record.updated = crashed_at;
        }
        if !is_held_and_chosen(run.record()) {
            return Ok(None);
        }
        Ok(Some(self.discard_claimed(run)?))
    }

    /// The contents of a held run's outputs. Reading takes no flock, so it never holds up a release.
    pub fn outputs(self, receipt: &Receipt) -> Result<HeldOutputs> {
        let id = &receipt.record.run;
        let state = receipt.record.state();
        if matches!(state, State::Held | State::Releasing) {
            return HeldOutputs::open(&self.engine.folders.get(id), &receipt.outputs);
        }
        let kind = if state.is_final() {
            ErrorKind::Gone
        } else {
            ErrorKind::Conflict
        };
        let cause = format!(
            "run {id} is {}, and only a held run can be read",
            state.as_str()
        );
        Err(Error::of_kind(kind, cause).help(format!(
            "`s3diode runs show {id}` lists its outputs and where they go"
        )))
    }

    pub fn work_file(self, id: &RunId, file: &WorkFile) -> Result<impl Read + use<>> {
        let path = &file.path;
        if file.kept
            && let Some(archive) = self.engine.work_files.open(id)?
            && let Some(index) = archive.files.iter().position(|kept| kept.path == *path)
        {
            return archive
                .read(index)
                .context(|| format!("cannot read {path}"));
        }
        let cause =
            format!("the work file {path} was too large to keep, or has been removed since");
        Err(Error::of_kind(ErrorKind::Gone, cause)
            .help("run the command again, and have it write the file to an output"))
    }

    /// Takes and recovers a run. `None` while another process is working on it.
    fn try_take(self, id: &RunId) -> Result<Option<Run>> {
        let Claim::Taken(flock) = self.engine.folders.get(id).try_flock()? else {
            return Ok(None);
        };
        let run = Run::load(self.engine, id, flock)?;
        Ok(Some(recovered(run)?))
    }

    /// Waits for a reader, and fails if that takes too long. `None` while any other process has the run.
    fn flock_to_change(self, id: &RunId) -> Result<Option<RunFlock>> {
        let dir = self.engine.folders.get(id);
        match Patience::to_change().claim(id, self.observer, || dir.try_flock())? {
            Claim::Taken(flock) => Ok(Some(flock)),
            Claim::InUse => Ok(None),
            Claim::BeingRead => Err(being_recovered(id)),
        }
    }

    /// Takes a run as it is stored, which may be as a crash has left it.
    fn claim(self, id: &RunId) -> Result<Run> {
        let state = read::record(self.engine, id)?.state();
        if let Some(flock) = self.flock_to_change(id)? {
            return Run::load(self.engine, id, flock);
        }
        let doing = if state.is_live() {
            state.as_str()
        } else {
            "in use"
        };
        Err(in_another_process(id, doing))
    }

    fn discard_claimed(self, mut run: Run) -> Result<Receipt> {
        note_crash(&mut run)?;
        run.discard()?;
        self.engine.work_files.remove(run.id())?;
        for file in &mut run.receipt.work_files {
            file.kept = false;
        }
        Ok(run.receipt)
    }
}

pub(crate) fn in_another_process(id: &RunId, doing: &str) -> Error {
    Error::conflict(format!("run {id} is {doing} in another process"))
        .help("wait for that to end, or stop it")
}

fn recovered(mut run: Run) -> Result<Run> {
    recover(&mut run).context(|| format!("cannot recover run {}", run.id()))?;
    Ok(run)
}
