//! Limits on the work that the console does at a time, of which no tenant can take all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use s3diode_types::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::control::locked::locked;

/// How long a request waits for a permit.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The permits for one kind of work.
pub struct Permits {
    of_all: Arc<Semaphore>,
    /// Only a tenant that has signed in gets an entry. `s3diode review` has the one key `None`.
    of_tenants: Mutex<HashMap<Option<String>, Arc<Semaphore>>>,
    per_tenant: usize,
}

/// A piece of work holds this while it has a thread.
pub struct Permit {
    _of_tenant: OwnedSemaphorePermit,
    _of_all: OwnedSemaphorePermit,
}

impl Permits {
    pub fn new(in_all: usize, per_tenant: usize) -> Self {
        Self {
            of_all: Arc::new(Semaphore::new(in_all)),
            of_tenants: Mutex::default(),
            per_tenant,
        }
    }

    pub async fn take(&self, tenant: Option<&str>) -> Result<Permit> {
        let Ok(taken) = tokio::time::timeout(MAX_WAIT, self.wait(tenant)).await else {
            let error = Error::of_kind(ErrorKind::Busy, "the console is busy with other requests");
            return Err(error.help("try again in a moment"));
        };
        taken
    }

    /// The tenant's own permit comes first, so its further requests do not queue ahead of other tenants'.
    async fn wait(&self, tenant: Option<&str>) -> Result<Permit> {
        let of_tenant = self.share_of(tenant).acquire_owned().await;
        let of_all = self.of_all.clone().acquire_owned().await;
        Ok(Permit {
            _of_tenant: of_tenant.map_err(Error::bug)?,
            _of_all: of_all.map_err(Error::bug)?,
        })
    }

    fn share_of(&self, tenant: Option<&str>) -> Arc<Semaphore> {
        let mut shares = locked(&self.of_tenants);
        let entry = shares.entry(tenant.map(str::to_owned));
        let share = entry.or_insert_with(|| Arc::new(Semaphore::new(self.per_tenant)));
        share.clone()
    }
}
