//! The runs as one tenant may see and change them. Each operation checks the tenant's rights, and
//! writes the audit log, so a front that goes through [`Fleet::runs_of`] needs no check of its own.

mod console;

use s3diode_engine::served::{OutputContents, ReleaseRequest};
use s3diode_engine::{Attempt, Receipt, Record};
use s3diode_types::{Error, LabelledDigest, Result, RunId, S3Url};

use super::Fleet;
use super::changes::Changes;
use super::lanes::Lane;
use super::runs::no_such_run;
use crate::control::audit::Entry;
use crate::control::tenants::{Right, Tenant, owner_of};

/// One tenant's way to the runs. A run that the tenant does not see is answered as an unknown run is.
#[derive(Clone, Copy, Debug)]
pub struct RunsOf<'a> {
    fleet: &'a Fleet,
    tenant: &'a Tenant,
}

/// A run that the tenant sees, found for one action.
struct Seen<'a> {
    action: &'static str,
    tenant: &'a Tenant,
    /// The owner and the destinations never change. The state may have changed since.
    record: Record,
    is_open: bool,
}

impl Fleet {
    pub fn runs_of<'a>(&'a self, tenant: &'a Tenant) -> RunsOf<'a> {
        RunsOf {
            fleet: self,
            tenant,
        }
    }
}

impl<'a> RunsOf<'a> {
    /// The records of the runs that the tenant sees, oldest first.
    pub async fn records(self) -> Result<Vec<Record>> {
        let listed = self.fleet.runs.records().await;
        Entry::new("list", &self.tenant.name).log(&listed);
        let mut records = listed?;
        records.retain(|record| self.tenant.sees(record));
        Ok(records)
    }

    /// The run's record, as [`Self::find`] gets it. This logs nothing, so a model's call can use it.
    pub async fn record(self, id: &RunId) -> Result<Record> {
        let record = self.unchecked_record(id).await?;
        if !self.tenant.sees(&record) {
            return Err(no_such_run(id.as_str()));
        }
        Ok(record)
    }

    pub async fn receipt(self, id: &RunId) -> Result<Receipt> {
        let run = self.find("read-receipt", id).await?;
        run.logged(self.fleet.runs.receipt(id).await)
    }

    pub async fn changes(self, id: &RunId) -> Result<Changes> {
        let run = self.find("list-outputs", id).await?;
        run.logged(self.fleet.runs.changes(id).await)
    }

    /// The right to run is enough while the run is open, since the run's key reads the outputs then.
    pub async fn read(
        self,
        id: &RunId,
        url: S3Url,
        expect: Option<LabelledDigest>,
    ) -> Result<OutputContents> {
        let run = self.find("read-output", id).await?;
        let read = async {
            if !(run.is_open && self.tenant.has(Right::Run)) {
                self.tenant.require(Right::Review)?;
            }
            self.fleet.runs.read(id, url, expect).await
        };
        run.logged(read.await)
    }

    pub async fn seal(self, id: &RunId) -> Result<Receipt> {
        let run = self.find("seal", id).await?;
        let seal = async {
            self.tenant.require(Right::Run)?;
            self.fleet.runs.seal(id).await
        };
        run.logged(seal.await)
    }

    /// Seals a hosted conversation whose caller has failed. The audit log has it as a seal.
    #[cfg(target_os = "linux")]
    pub async fn abandon(self, id: &RunId) -> Result<Receipt> {
        let run = self.find("seal", id).await?;
        let abandon = async {
            self.tenant.require(Right::Run)?;
            if !run.record.is_hosted() {
                return Err(no_such_run(id.as_str()));
            }
            self.fleet.runs.abandon(id).await
        };
        run.logged(abandon.await)
    }

    pub async fn discard(self, id: &RunId, expect: Option<LabelledDigest>) -> Result<Receipt> {
        let run = self.find("discard", id).await?;
        let discard = async {
            self.tenant.require_right_to_discard()?;
            run.check_may_end()?;
            let receipt = self.fleet.runs.discard(id, expect).await?;
            self.fleet.accounts.of(run.owner()).forget(id);
            Ok(receipt)
        };
        run.logged(discard.await)
    }

    pub async fn release(self, id: &RunId, request: ReleaseRequest) -> Result<Attempt> {
        let run = self.find("release", id).await?;
        let entry = run.entry().with_options(&request);
        let release = async {
            self.check_release(&run, &request).await?;
            entry.log_begun();
            self.fleet.runs.release(id, request).await
        };
        let result = release.await;
        match &result {
            Ok(Err(failed)) => entry.log::<()>(&Err(failed.error.clone())),
            _ => entry.log(&result),
        }
        if let Ok(Ok(_)) = &result {
            self.fleet.accounts.of(run.owner()).forget(id);
        }
        result
    }

    async fn check_release(self, run: &Seen<'_>, request: &ReleaseRequest) -> Result<()> {
        let Some(grants) = self.tenant.grants() else {
            return Ok(());
        };
        self.tenant.require(Right::Release)?;
        // Anyone who sees a run can copy its digest, and the engine takes `expect` for a review.
        if request.expect.is_some() {
            self.tenant.require(Right::Review).map_err(|error| {
                error.help("expect says that the run was reviewed, so let a reviewer release it")
            })?;
        }
        grants.check_options(request.overwrite, request.add)?;
        run.check_may_end()?;
        if run.record.state().is_final() {
            return Ok(());
        }
        self.check_owner_still_may(run, request).await
    }

    /// A run leaves on the terms that its owner has now, whoever asks for the release.
    async fn check_owner_still_may(self, run: &Seen<'_>, request: &ReleaseRequest) -> Result<()> {
        const NEXT_STEP: &str = "discard the run, or let the operator release it";
        let Some(owner) = self.fleet.tenants.named(run.owner()) else {
            let error = Error::forbidden(format!("{} is no longer a tenant", run.owner()));
            return Err(error.help(NEXT_STEP));
        };
        if owner.holds() && !run.record.hold && request.expect.is_none() {
            let message = format!("every run of {} now needs a review", owner.name);
            return Err(Error::conflict(message)
                .help("seal and review the run, and release it with its digest as expect"));
        }
        if let Some(hosting) = &run.record.interpreter {
            if owner.may_use(&hosting.name) {
                return Ok(());
            }
            let message = format!(
                "{} no longer has the interpreter {}",
                owner.name, hosting.name
            );
            return Err(Error::forbidden(message).help(NEXT_STEP));
        }
        let record = run.record.clone();
        let check = move || match owner.grants() {
            Some(grants) => grants.check_stored(&record),
            None => Ok(()),
        };
        let checked = self.fleet.lanes.run(Lane::Quick, check).await;
        checked.map_err(|error| error.help(NEXT_STEP))
    }

    /// Finds a run without changing it, and without waiting for its turn. So a request for another
    /// tenant's run neither recovers that run nor shows by its delay that the run is busy.
    async fn find(self, action: &'static str, id: &RunId) -> Result<Seen<'a>> {
        let record = self.unchecked_record(id).await?;
        let run = Seen {
            action,
            tenant: self.tenant,
            record,
            is_open: self.fleet.is_open(id),
        };
        if !self.tenant.sees(&run.record) {
            return run.logged(Err(no_such_run(id.as_str())));
        }
        Ok(run)
    }

    /// The record of an open or a stored run. The caller has to check that the tenant sees that run.
    async fn unchecked_record(self, id: &RunId) -> Result<Record> {
        match self.fleet.runs.view(id) {
            Some(view) => Ok(view.receipt().record),
            None => self.stored_record(id).await,
        }
    }

    async fn stored_record(self, id: &RunId) -> Result<Record> {
        let host = self.fleet.host.clone();
        let run = id.clone();
        let read = move || host.stored_record(&run);
        match self.fleet.lanes.run(Lane::Quick, read).await {
            Ok(Some(record)) => Ok(record),
            // A record that cannot be read names no owner, and its error would show that it exists.
            Err(error) if self.is_known_to_be_own(id) => Err(error),
            Ok(None) | Err(_) => Err(no_such_run(id.as_str())),
        }
    }

    fn is_known_to_be_own(self, id: &RunId) -> bool {
        self.tenant.is_default() || self.fleet.accounts.of(&self.tenant.name).counts(id)
    }
}

impl Seen<'_> {
    fn owner(&self) -> &str {
        owner_of(&self.record)
    }

    fn entry(&self) -> Entry<'_> {
        Entry::new(self.action, &self.tenant.name).of_run(&self.record.run, self.owner())
    }

    fn logged<T>(&self, result: Result<T>) -> Result<T> {
        self.entry().log(&result);
        result
    }

    /// A reviewer decides on finished work, and cannot take a run from under its owner's code.
    fn check_may_end(&self) -> Result<()> {
        if self.is_open && !self.tenant.acts_as(self.owner()) {
            let error = Error::conflict(format!("run {} is still open", self.record.run));
            return Err(error.help("wait until its owner has sealed it"));
        }
        Ok(())
    }
}
