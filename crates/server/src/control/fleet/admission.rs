//! Holds a tenant to its quotas and terms when it asks for a run, a conversation or a freeze.

use std::sync::Arc;

use s3diode_config::tenants::DEFAULT_TENANT;
use s3diode_engine::Record;
use s3diode_types::{Error, Result, RunId};

use super::Fleet;
use super::lanes::Lane;
use super::quotas::{Account, Kind, Reservation};
use crate::control::audit;
use crate::control::hosted::NewConversation;
use crate::control::tenants::{Tenant, owner_of};

impl Fleet {
    /// Starts a conversation within the tenant's quotas, with its `hold` and its `ttl`, and logs that.
    pub(super) async fn start_conversation(
        &self,
        tenant: &Tenant,
        mut new: NewConversation,
    ) -> Result<RunId> {
        new.hold |= tenant.holds();
        new.budget = tenant.budget();
        if let Some(ttl) = tenant.ttl() {
            new.lifetime = Some(new.lifetime.unwrap_or(ttl).min(ttl));
        }
        let reservation = self.reserve(tenant, Kind::Conversation).await;
        let conversations = self.conversations.clone();
        let tenant = tenant.clone();
        // A task of its own counts and logs the conversation even if the front drops this future.
        let starting = self.tasks.spawn(async move {
            let start = async {
                let reservation = reservation?;
                let run = conversations.create(&tenant, new).await?;
                reservation.hand_to(&run);
                Ok(run)
            };
            let created = start.await;
            audit::log_creation(&tenant.name, &created);
            created
        });
        starting.await.map_err(Error::bug)?
    }

    /// Takes one unit of the tenant's quota, or fails with the kind `Busy`.
    pub(super) async fn reserve(&self, tenant: &Tenant, kind: Kind) -> Result<Reservation> {
        let Some(quotas) = tenant.quotas() else {
            return Ok(Reservation::unlimited(kind));
        };
        let account = self.accounts.of(&tenant.name);
        if kind != Kind::Freeze && account.is_full(&quotas) {
            let _turn = account.recount.lock().await;
            // The request that had the turn before this one may have made room.
            if account.is_full(&quotas) {
                self.forget_finished_runs(account.clone()).await?;
            }
        }
        account.reserve(tenant, &quotas, kind, |run| self.is_open(run))
    }

    /// Whether the run is a served run or a hosted conversation that has not ended.
    pub(super) fn is_open(&self, run: &RunId) -> bool {
        self.open_runs.get(run).is_some() || self.conversations.is_open(run)
    }

    /// Finds the runs that were released or discarded without a request to this server.
    async fn forget_finished_runs(&self, account: Arc<Account>) -> Result<()> {
        let host = self.host.clone();
        let recount = move || {
            for run in account.unfinished() {
                match host.stored_state(&run) {
                    Ok(Some(state)) if state.is_final() => account.forget(&run),
                    Ok(None) => account.forget(&run),
                    // A run that cannot be read still takes its space on the disk.
                    Ok(Some(_)) | Err(_) => {}
                }
            }
            Ok(())
        };
        self.lanes.run(Lane::Listing, recount).await
    }

    /// Counts a stored run against its owner's quotas, even if that tenant is not in the file now.
    pub(super) fn count_stored(&self, record: &Record) {
        let owner = owner_of(record);
        if record.state().is_final() || owner == DEFAULT_TENANT {
            return;
        }
        let kind = if record.is_hosted() {
            Kind::Conversation
        } else {
            Kind::Run
        };
        self.accounts.of(owner).restore(record.run.clone(), kind);
    }
}
