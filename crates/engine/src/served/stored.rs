//! Reading the served runs that are on the disk, including those that cannot be sealed.

use std::sync::Arc;

use s3diode_types::{Error, Result, RunId};

use super::host::Host;
use super::outputs::IndexedRun;
use crate::receipt::{Event, Hold, Reason, Receipt, Record, State};
use crate::runs::{Patience, Records};
use crate::storage::read;

impl Host {
    /// The record of a served run as it was last stored. The runs of other commands count as absent,
    /// since they may have places that no request could have named.
    pub fn stored_record(&self, id: &RunId) -> Result<Option<Record>> {
        if !self.runs().exists(id) {
            return Ok(None);
        }
        let record = read::record(&self.engine, id)?;
        if !record.is_served() && !record.is_hosted() {
            return Ok(None);
        }
        Ok(Some(record))
    }

    /// The state of a served run as it was last stored.
    pub fn stored_state(&self, id: &RunId) -> Result<Option<State>> {
        Ok(self.stored_record(id)?.map(|record| record.state()))
    }

    /// The receipt of a served run, for a caller that relies on its outputs. It fails if the run is
    /// no longer open and cannot be sealed, or if another reader's recovery outlasts `patience`.
    pub fn receipt(&self, id: &RunId, patience: Patience) -> Result<Option<Receipt>> {
        if self.stored_record(id)?.is_none() {
            return Ok(None);
        }
        let record = self.runs().current_record(id, patience)?;
        Ok(Some(read::receipt(&self.engine, record)?))
    }

    /// A served run, for reading its outputs. Only the first call for a held run reads its lists.
    pub fn indexed_run(&self, id: &RunId) -> Result<Option<Arc<IndexedRun>>> {
        let Some(mut record) = self.stored_record(id)? else {
            return Ok(None);
        };
        if record.state().is_live() {
            record = self.runs().current_record(id, Patience::to_read())?;
        }
        Ok(Some(self.recent_runs.get(&self.engine, record)?))
    }

    /// Frees the memory that reading the run's outputs has taken.
    pub fn forget_outputs(&self, id: &RunId) {
        self.recent_runs.forget(id);
    }

    /// The receipt of a served run, for showing it. A run that cannot be sealed is shown as held,
    /// with the cause as its error, and with no outputs and no digest.
    pub fn receipt_to_show(&self, id: &RunId) -> Result<Option<Receipt>> {
        let Some(stored) = self.stored_record(id)? else {
            return Ok(None);
        };
        if !stored.state().is_live() {
            return Ok(Some(read::receipt(&self.engine, stored)?));
        }
        let cause = match self.runs().record(id) {
            Ok(record) => return Ok(Some(read::receipt(&self.engine, record)?)),
            Err(cause) => cause,
        };
        // The lists are added first, since only a run that counts as running gets no digest.
        let mut receipt = read::receipt(&self.engine, stored)?;
        show_as_held(&mut receipt.record, cause)?;
        Ok(Some(receipt))
    }

    /// The records of all served runs. A run that cannot be sealed is among the readable ones.
    pub fn records(&self) -> Result<Records> {
        let mut records = Records::default();
        let mut patience = Patience::to_read();
        for id in self.engine.folders.ids()? {
            match self.record_to_show(&id, &mut patience) {
                Ok(Some(record)) => records.readable.push(record),
                Ok(None) => {}
                Err(error) => records.unreadable.push(error),
            }
        }
        records.readable.sort_by_key(|record| record.started);
        Ok(records)
    }

    fn record_to_show(&self, id: &RunId, patience: &mut Patience) -> Result<Option<Record>> {
        let Some(mut stored) = self.stored_record(id)? else {
            return Ok(None);
        };
        if !stored.state().is_live() {
            return Ok(Some(stored));
        }
        match self.runs().record_within(id, patience) {
            Ok(record) => Ok(Some(record)),
            Err(cause) => {
                show_as_held(&mut stored, cause)?;
                Ok(Some(stored))
            }
        }
    }
}

/// Describes a run whose recovery has failed. Nothing is stored, so the next read tries again.
fn show_as_held(record: &mut Record, cause: Error) -> Result<()> {
    record.never_sealed = record.state() == State::Running;
    let hold = Hold::new(Reason::Crashed, cause);
    record.status.advance(Event::Failed(hold))
}
