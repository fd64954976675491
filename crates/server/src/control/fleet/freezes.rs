//! The table of freezes that many runs can share. They are only in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use s3diode_engine::served::SharedInputs;
use s3diode_types::{Error, Result, RunId};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::expiry::expiry;
use super::quotas::Reservation;
use crate::control::audit::Entry;
use crate::control::locked::locked;
use crate::control::tenants::Tenant;

/// A freeze that requests can name by its id.
#[derive(Clone, Debug)]
pub struct SharedFreeze {
    pub id: String,
    /// The name of the tenant that made the freeze.
    owner: String,
    pub freeze: Arc<SharedInputs>,
    pub expires: Timestamp,
    /// Ends the freeze's timer early.
    deleted: CancellationToken,
}

/// The shared freezes by their ids. A run keeps its freeze after the freeze has left this table.
#[derive(Debug, Default)]
pub struct Freezes {
    /// A freeze counts against its owner's quota for as long as it is in the table.
    table: Mutex<HashMap<String, (SharedFreeze, Reservation)>>,
}

impl Freezes {
    pub fn count(&self) -> usize {
        locked(&self.table).len()
    }

    /// Gives a freeze an id, which works until `ttl` has passed or the freeze is deleted.
    pub fn share(
        self: &Arc<Self>,
        owner: &Tenant,
        reservation: Reservation,
        freeze: Arc<SharedInputs>,
        ttl: Duration,
    ) -> Result<SharedFreeze> {
        let id = format!("freeze-{}", RunId::generate()?);
        let deleted = CancellationToken::new();
        let shared = SharedFreeze {
            id: id.clone(),
            owner: owner.name.clone(),
            freeze,
            expires: expiry(ttl),
            deleted: deleted.clone(),
        };
        locked(&self.table).insert(id.clone(), (shared.clone(), reservation));
        let inputs = json!(shared.freeze.summary());
        info!(freeze = id, inputs.json = %inputs, "freeze created");

        let freezes = self.clone();
        tokio::spawn(async move {
            deleted.run_until_cancelled(tokio::time::sleep(ttl)).await;
            locked(&freezes.table).remove(&id);
        });
        Ok(shared)
    }

    /// Another tenant's freeze gets the same answer as an unknown id.
    pub fn get(&self, tenant: &Tenant, id: &str) -> Result<SharedFreeze> {
        match locked(&self.table).get(id) {
            Some((shared, _)) if tenant.acts_as(&shared.owner) => Ok(shared.clone()),
            _ => Err(no_such_freeze(id)),
        }
    }

    pub fn delete(&self, tenant: &Tenant, id: &str) -> Result<SharedFreeze> {
        let shared = self.get(tenant, id)?;
        if locked(&self.table).remove(id).is_none() {
            return Err(no_such_freeze(id));
        }
        shared.deleted.cancel();
        let entry = Entry::new("delete-freeze", &tenant.name).of_freeze(id, &shared.owner);
        entry.log(&Ok(()));
        Ok(shared)
    }
}

fn no_such_freeze(id: &str) -> Error {
    Error::not_found(format!("this replica has no freeze {id:.80}")).help(
        "a freeze is on one replica, until its time is up or that replica restarts; make another",
    )
}
