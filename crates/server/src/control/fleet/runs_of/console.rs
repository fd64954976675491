//! The operations on a tenant's runs that only the console has.

use s3diode_engine::served::OutputContents;
use s3diode_engine::{Record, Revision, StoredCode, WorkFile};
use s3diode_types::{Result, RunId};

use super::RunsOf;
use crate::control::fleet::lanes::Lane;
use crate::control::fleet::runs::no_such_run;
use crate::control::metrics::RunEvent;
use crate::control::tenants::Right;

impl RunsOf<'_> {
    /// The audit log's line for the listing that gave `record` covers this, so it writes no line.
    pub async fn count_warnings(self, record: &Record) -> Result<usize> {
        if !self.tenant.sees(record) {
            return Err(no_such_run(record.run.as_str()));
        }
        let receipt = self.fleet.runs.receipt(&record.run).await?;
        let outputs = receipt.outputs.iter();
        Ok(outputs.map(|output| output.warnings.len()).sum())
    }

    pub async fn code(self, id: &RunId) -> Result<Option<StoredCode>> {
        let run = self.find("read-code", id).await?;
        let host = self.fleet.host.clone();
        let id = id.clone();
        let read = async {
            self.tenant.require(Right::Review)?;
            let work = move || host.engine().stored_code(&id);
            self.fleet.lanes.run(Lane::Quick, work).await
        };
        run.logged(read.await)
    }

    pub async fn work_file(self, id: &RunId, file: &WorkFile) -> Result<OutputContents> {
        let run = self.find("read-work-file", id).await?;
        let host = self.fleet.host.clone();
        let id = id.clone();
        let file = file.clone();
        let open = move || {
            Ok(OutputContents {
                bytes: file.bytes,
                reader: Box::new(host.runs().work_file(&id, &file)?),
            })
        };
        let read = async {
            self.tenant.require(Right::Review)?;
            self.fleet.lanes.run(Lane::Quick, open).await
        };
        run.logged(read.await)
    }

    /// Discards a held run that still has the revision `seen`. It never ends an open run.
    pub async fn discard_revision(self, id: &RunId, seen: Revision) -> Result<()> {
        let run = self.find("discard", id).await?;
        let discard = async {
            self.tenant.require_right_to_discard()?;
            let change = self.discard_in_turn(id, seen);
            self.fleet.runs.turns.in_turn(id, change).await?;
            self.fleet.accounts.of(run.owner()).forget(id);
            Ok(())
        };
        run.logged(discard.await)
    }

    async fn discard_in_turn(self, id: &RunId, seen: Revision) -> Result<()> {
        if self.fleet.is_open(id) {
            return Err(Revision::outdated(id));
        }
        let host = self.fleet.host.clone();
        let run = id.clone();
        let discard = move || host.runs().discard_revision(&run, seen);
        self.fleet.lanes.run(Lane::Seal, discard).await?;
        self.fleet.host.forget_outputs(id);
        self.fleet.runs.report(RunEvent::Discarded, id);
        Ok(())
    }
}
