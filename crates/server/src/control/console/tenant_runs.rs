//! The console's back end on the control port. It reaches runs only through `Fleet::runs_of`, which
//! checks the tenant's rights and writes the audit log.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;

use s3diode_engine::served::{OutputContents, ReleaseRequest};
use s3diode_engine::{Attempt, Receipt, Record, Records, Revision, StoredCode, WorkFile};
use s3diode_types::{Error, ErrorKind, Result, RunId};
use tracing::info;

use super::backend::{Backend, Choice, Proof, Reviewer};
use super::gate::{Console, Site};
use crate::control::address::Origin;
use crate::control::fleet::Fleet;
use crate::control::tenants::{Right, Tenant, Tenants};

const SESSION_TIME: Duration = Duration::from_secs(8 * 60 * 60);

/// The routes under `/console`.
pub fn for_tenants(fleet: Arc<Fleet>, tenants: Arc<Tenants>, origin: &Origin) -> Router {
    let site = Site {
        base: "/console".to_owned(),
        proof: Proof::Token,
        port: origin.address.first.port(),
        has_tls: origin.has_tls,
        session_time: SESSION_TIME,
    };
    let engine = fleet.host.engine().clone();
    let tasks = fleet.tasks.clone();
    let stop = fleet.runs.drain_ended.clone();
    let backend = Box::new(TenantBackend { fleet, tenants });
    Console::new(site, backend, engine, tasks, stop).router()
}

struct TenantBackend {
    fleet: Arc<Fleet>,
    tenants: Arc<Tenants>,
}

impl TenantBackend {
    fn runs_of(&self, token: &str) -> Result<TenantRuns> {
        let Some(tenant) = self.tenants.of_token(token) else {
            let error = Error::of_kind(ErrorKind::Unauthenticated, "the token is wrong");
            return Err(error
                .help("check that you have pasted the whole token, and that it is still in use"));
        };
        tenant.require(Right::Review)?;
        Ok(TenantRuns {
            fleet: self.fleet.clone(),
            tenant,
        })
    }
}

impl Backend for TenantBackend {
    fn sign_in(&self, token: &str) -> Result<Arc<dyn Reviewer>> {
        let runs = self.runs_of(token)?;
        info!(tenant = runs.tenant.name, "signed in to the console");
        Ok(Arc::new(runs))
    }

    fn resume(&self, token: &str) -> Option<Arc<dyn Reviewer>> {
        let runs = self.runs_of(token).ok()?;
        Some(Arc::new(runs))
    }
}

/// The runs of a tenant that has the right to review. It lasts for one request.
struct TenantRuns {
    fleet: Arc<Fleet>,
    tenant: Arc<Tenant>,
}

impl TenantRuns {
    fn wait_for<T>(&self, call: impl Future<Output = T>) -> T {
        self.fleet.host.engine().block_on(call)
    }
}

impl Reviewer for TenantRuns {
    fn tenant(&self) -> Option<&str> {
        Some(&self.tenant.name)
    }

    fn may_release(&self) -> bool {
        self.tenant.has(Right::Release)
    }

    fn may_discard(&self) -> bool {
        self.tenant.require_right_to_discard().is_ok()
    }

    fn records(&self) -> Result<Records> {
        let readable = self.wait_for(self.fleet.runs_of(&self.tenant).records())?;
        // Nothing says whose an unreadable run is, so no tenant is told of it.
        Ok(Records {
            readable,
            unreadable: Vec::new(),
        })
    }

    fn receipt(&self, id: &RunId) -> Result<Receipt> {
        self.wait_for(self.fleet.runs_of(&self.tenant).receipt(id))
    }

    fn count_warnings(&self, record: &Record) -> Result<usize> {
        self.wait_for(self.fleet.runs_of(&self.tenant).count_warnings(record))
    }

    fn code(&self, id: &RunId) -> Result<Option<StoredCode>> {
        self.wait_for(self.fleet.runs_of(&self.tenant).code(id))
    }

    fn work_file(&self, id: &RunId, file: &WorkFile) -> Result<OutputContents> {
        self.wait_for(self.fleet.runs_of(&self.tenant).work_file(id, file))
    }

    fn output(&self, receipt: &Receipt, index: usize) -> Result<OutputContents> {
        let record = &receipt.record;
        let url = receipt.outputs[index].url.clone();
        self.wait_for(
            self.fleet
                .runs_of(&self.tenant)
                .read(&record.run, url, record.outbox.digest),
        )
    }

    fn release(&self, id: &RunId, choice: Choice) -> Result<Attempt> {
        let request = ReleaseRequest {
            overwrite: choice.overwrite,
            add: choice.add,
            only: None,
            exactly: choice.exactly,
            expect: Some(choice.expect),
        };
        self.wait_for(self.fleet.runs_of(&self.tenant).release(id, request))
    }

    fn discard(&self, id: &RunId, seen: Revision) -> Result<()> {
        self.wait_for(self.fleet.runs_of(&self.tenant).discard_revision(id, seen))
    }
}
