//! A run whose folder this process holds the flock on. Every state of the life cycle wraps one.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_store::files::{self, Durability};
use s3diode_store::{
    Manifest, Originals, Outbox, OutboxLimits, Question, RunDir, RunFlock, SealedOutbox,
};
use s3diode_types::{Result, RunId};

use super::outputs::canonical_path;
use super::{format, marks, read, room};
use crate::engine::Engine;
use crate::receipt::{Event, Reason, Receipt, Record, State, Totals};

/// A run that this process alone may change. Other crates only ever see the states that wrap it.
#[derive(Debug)]
pub struct Run {
    pub engine: Engine,
    pub flock: RunFlock,
    pub receipt: Receipt,
}

/// The lock that keeps the freeze of a named conversation.
pub fn inputs_lock_path(dir: &RunDir) -> PathBuf {
    dir.path().join("inputs.lock")
}

impl Run {
    /// Makes the folder of a new run, and stores its record.
    pub fn create(engine: &Engine, record: Record) -> Result<Self> {
        let run = Self {
            engine: engine.clone(),
            flock: engine.folders.create(&record.run)?,
            receipt: Receipt::of(record),
        };
        if let Err(error) = run.save_record() {
            // Each request that a full disk refuses would otherwise leave a folder behind.
            let _ = run.flock.remove_run();
            return Err(error);
        }
        Ok(run)
    }

    /// Reads a stored run as it is, which may be as a crash has left it.
    pub fn load(engine: &Engine, id: &RunId, flock: RunFlock) -> Result<Self> {
        let record = read::record(engine, id)?;
        Ok(Self {
            engine: engine.clone(),
            flock,
            receipt: read::receipt(engine, record)?,
        })
    }

    pub fn id(&self) -> &RunId {
        &self.receipt.record.run
    }

    pub fn dir(&self) -> &RunDir {
        self.flock.dir()
    }

    pub fn record(&self) -> &Record {
        &self.receipt.record
    }

    /// Moves the run to its next state. The disk has that state only after a save.
    pub fn advance(&mut self, event: Event) -> Result<()> {
        self.receipt.record.advance(event)
    }

    /// Saves the lists, and then the record that counts them.
    pub fn save(&mut self) -> Result<()> {
        self.count_released();
        self.save_lists()?;
        self.save_record()
    }

    /// Saves the end of a release. If the lists cannot be written, the marks stay in their place and
    /// say how far the release came.
    pub fn save_progress(&mut self) -> Result<()> {
        self.count_released();
        let _ = self.save_lists();
        self.save_record()
    }

    /// Brings the record's totals into step with the lists.
    pub fn count_released(&mut self) {
        let receipt = &mut self.receipt;
        let released = receipt.outputs.iter().filter(|output| output.released);
        receipt.record.outbox.released = released.count() as u64;
        let deleted = receipt.deletes.iter().filter(|delete| delete.released);
        receipt.record.outbox.deleted = deleted.count() as u64;
    }

    fn save_lists(&self) -> Result<()> {
        format::save_lists(self.dir(), &self.receipt)?;
        // The lists now say all that the marks did.
        marks::remove(self.dir())
    }

    pub fn save_record(&self) -> Result<()> {
        let durability = if self.may_have_results() {
            Durability::Synced
        } else {
            Durability::Lazy
        };
        room::save_record_to_fit(self.dir(), self.record(), durability)?;
        // The record is saved, so a failure to keep or free the spare files is no failure of the save.
        if self.record().state().is_final() {
            let _ = room::give_up(self.dir());
            crate::code::keep_within_share(&self.engine, self.record());
            return Ok(());
        }
        let _ = room::keep_for_record(self.dir());
        if self.receipt.changes() > 0 {
            let _ = room::keep_for_release(self.dir(), self.receipt.changes());
        }
        Ok(())
    }

    /// Makes the run's folder survive a power cut, if the run has anything to lose.
    pub fn sync_folder(&self) -> Result<()> {
        if self.may_have_results() {
            self.flock.sync()?;
        }
        Ok(())
    }

    /// Whether the run has results, or may be getting them. A power cut can leave a lazily saved record
    /// empty, and the results cannot be released without the record. Other runs never wait for the disk.
    fn may_have_results(&self) -> bool {
        let record = self.record();
        // The receipt of a running run does not list what its outbox holds.
        let may_be_writing = record.state() == State::Running && !record.destinations.is_empty();
        may_be_writing
            || record.conversation.is_some()
            || self.receipt.changes() > 0
            || !self.receipt.work_files.is_empty()
    }

    /// Stores that more files could not join the outbox. The cause may be a full disk, on which the
    /// rest of the seal can fail. A later seal from the outbox's log would know nothing of these files.
    pub fn save_left_out(&mut self, files: u64) -> Result<()> {
        self.receipt.record.left_out_files += files;
        self.save_record()
    }

    /// Fails unless the run has the disk space to store how it ends. Call it before the code starts.
    pub fn keep_room(&self) -> Result<()> {
        room::keep_for_record(self.dir())?;
        if self.record().destinations.is_empty() {
            return Ok(());
        }
        if self.has_updates() {
            room::keep_for_turn(self.dir())?;
        }
        room::keep_for_seal(self.dir())
    }

    /// Makes the empty outbox. For updated places it also stores the originals: the hashes and ETags
    /// of the frozen objects, with which the release will compare the destination.
    pub fn create_outbox(&self, manifest: &Manifest, limits: OutboxLimits) -> Result<Outbox> {
        let folder = self.dir().outbox();
        let outbox = Outbox::create(&folder, limits)?.counted_in(self.dir().footprint());
        if self.has_updates() {
            let destinations = self.record().destinations.iter();
            let updated = destinations.filter(|destination| destination.update);
            Originals::of(manifest, updated.map(|place| &place.url))?.save(&folder)?;
        }
        Ok(outbox)
    }

    /// Fails unless the outbox of a held conversation can be opened again. It changes no part of the
    /// receipt, and returns the record as it is stored.
    pub fn prepare_to_reopen(&self, limits: OutboxLimits) -> Result<Record> {
        Outbox::check_limits(&self.dir().outbox(), limits)?;
        self.keep_room()?;
        read::record(&self.engine, self.id())
    }

    /// Opens the outbox of a held conversation for writing again.
    pub fn reopen_outbox(&mut self, limits: OutboxLimits) -> Result<Outbox> {
        // From here on, a crash leaves a running run, which its next reader seals again.
        self.advance(Event::Reopened)?;
        let record = &mut self.receipt.record;
        record.outbox = Totals::default();
        record.violations.clear();
        record.exit_code = None;
        self.receipt.deletes.clear();
        format::save_record(self.dir(), self.record(), Durability::Synced)?;

        let folder = self.dir().outbox();
        let outputs = std::mem::take(&mut self.receipt.outputs);
        for (index, output) in outputs.iter().enumerate() {
            if output.format.is_some() {
                files::if_present(fs::remove_file(canonical_path(&folder, index)))?;
            }
        }
        marks::remove(self.dir())?;
        let outbox = Outbox::reopen(&folder, limits, Timestamp::now().as_second())?;
        // The canonical forms and the index are gone, and must no longer count as the run's space.
        self.dir().footprint().measure();
        Ok(outbox.counted_in(self.dir().footprint()))
    }

    pub fn originals(&self) -> Result<Originals> {
        if !self.has_updates() {
            return Ok(Originals::default());
        }
        Originals::load(&self.dir().outbox())
    }

    fn has_updates(&self) -> bool {
        let destinations = &self.record().destinations;
        destinations.iter().any(|destination| destination.update)
    }

    /// Deletes the outbox. The receipt stays.
    pub fn discard(&mut self) -> Result<()> {
        self.record().refuse_discard_if_released()?;
        self.advance(Event::Discarded)?;
        crate::code::remove(self.dir())?;
        if self.save_record().is_err() {
            // The disk is full and the run has no spare file, so its results have to make room.
            self.flock.remove_outbox()?;
            self.engine.work_files.remove(self.id())?;
            return self.save_record();
        }
        self.flock.remove_outbox()
    }

    /// Discards a held run in which an operator would find nothing to review or to release.
    pub fn discard_if_empty(&mut self) -> Result<()> {
        if !self.is_held_and_empty()? {
            return Ok(());
        }
        if self.record().reason() == Some(Reason::Closed) {
            // That error tells the operator to release the run.
            self.receipt.record.status.explain(None);
        }
        self.discard()
    }

    fn is_held_and_empty(&self) -> Result<bool> {
        let record = self.record();
        if record.state() != State::Held {
            return Ok(false);
        }
        // A named conversation still has its freeze, and a served run's caller may yet release it.
        if record.conversation.is_some() || record.is_served() {
            return Ok(false);
        }
        let has_contents = self.receipt.changes() > 0 || !self.receipt.work_files.is_empty();
        let has_losses = !record.lost_files.is_empty() || record.outbox.damaged > 0;
        if has_contents || has_losses {
            return Ok(false);
        }
        // Without a digest the seal has failed, and the outbox's log may hold anything.
        if record.outbox.digest.is_none() {
            return Ok(false);
        }
        let Some(sealed) = SealedOutbox::open(&self.dir().outbox())? else {
            return Ok(true);
        };
        // A delete in a plain output removes nothing. Only a release can tell whether the code meant it to.
        let may_have_deleted = sealed
            .asked()
            .iter()
            .any(|question| matches!(question, Question::Delete(_) | Question::Everything));
        Ok(!may_have_deleted)
    }
}
