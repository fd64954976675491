//! Finding the replica that has a run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http::request::Parts;
use s3diode_types::{Error, ErrorKind, Result, RunId};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::{self, Peer, Permit};
use super::forward::{Owner, unavailable, was_forwarded};
use super::question;
use super::settings::PeerSettings;
use crate::control::fleet::Fleet;
use crate::control::locked::locked;
use crate::control::tenants::Tenant;

const MAX_REMEMBERED_OWNERS: usize = 20_000;
const MAX_FORWARDS_PER_TENANT: usize = 512;
const TELLING_TIME: Duration = Duration::from_secs(10);

/// The other replicas behind the same URL. The list may also have this replica, which then answers
/// its own question with a no.
pub struct Peers {
    fleet: Arc<Fleet>,
    all: Vec<Peer>,
    /// A run never moves. The key has the tenant's name, so no tenant learns of another's runs.
    owners: Mutex<HashMap<(String, RunId), Peer>>,
    permits: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Peers {
    pub fn new(settings: &PeerSettings, fleet: Arc<Fleet>) -> Result<Arc<Self>> {
        settings.check()?;
        if let Some(ca_file) = &settings.ca_file {
            connection::connector(ca_file)?;
        }
        let peer_at = |url| Peer {
            url,
            ca_file: settings.ca_file.clone(),
        };
        Ok(Arc::new(Self {
            fleet,
            all: settings.urls.iter().cloned().map(peer_at).collect(),
            owners: Mutex::default(),
            permits: Mutex::default(),
        }))
    }

    fn may_forward(&self, head: &Parts) -> bool {
        !self.all.is_empty() && !was_forwarded(head)
    }

    /// The peer to which an authenticated tenant's request about `run` belongs. `None` leaves the
    /// request to this replica, which either has the run or knows that no replica has it.
    pub async fn owner(&self, tenant: &Tenant, head: &Parts, run: &RunId) -> Result<Option<Owner>> {
        if !self.may_forward(head) || self.is_here(tenant, run).await {
            return Ok(None);
        }
        let permit = self.permit(tenant)?;
        let key = (tenant.name.clone(), run.clone());
        let remembered = locked(&self.owners).get(&key).cloned();
        if let Some(peer) = remembered {
            return Ok(Some(Owner { peer, permit }));
        }
        let Some(peer) = self.ask_all(tenant, run, &permit).await? else {
            return Ok(None);
        };
        let mut owners = locked(&self.owners);
        if owners.len() >= MAX_REMEMBERED_OWNERS {
            owners.clear();
        }
        owners.insert(key, peer.clone());
        Ok(Some(Owner { peer, permit }))
    }

    /// Sends a message that names no run to every peer. It has to be harmless where it does not
    /// apply. A peer that does not answer in time goes without it.
    pub async fn tell_all(&self, tenant: &Tenant, head: &Parts, message: &[u8]) -> Result<()> {
        if !self.may_forward(head) {
            return Ok(());
        }
        let permit = self.permit(tenant)?;
        let mut sending = Vec::new();
        for peer in &self.all {
            let owner = Owner {
                peer: peer.clone(),
                permit: permit.clone(),
            };
            let forward = owner.forward(head.clone(), message.to_vec().into());
            sending.push(timeout(TELLING_TIME, forward));
        }
        join_all(sending).await;
        Ok(())
    }

    /// Whether a request is on its way to a peer, or its answer on the way back.
    pub fn is_forwarding(&self) -> bool {
        let permits = locked(&self.permits);
        let mut of_tenants = permits.values();
        of_tenants.any(|of_tenant| of_tenant.available_permits() < MAX_FORWARDS_PER_TENANT)
    }

    /// A tenant's own run that cannot be read counts as here, so that its caller gets the true error.
    pub(super) async fn is_here(&self, tenant: &Tenant, run: &RunId) -> bool {
        match self.fleet.runs_of(tenant).record(run).await {
            Ok(_) => true,
            Err(error) => error.kind != ErrorKind::NotFound,
        }
    }

    /// The first yes decides, so a peer that is down delays no other peer's runs. A run is absent
    /// only if every peer has said no.
    async fn ask_all(&self, tenant: &Tenant, run: &RunId, permit: &Permit) -> Result<Option<Peer>> {
        let mut answers = FuturesUnordered::new();
        for peer in &self.all {
            let answer = question::ask(peer, tenant, run, permit.clone());
            answers.push(async move { (peer, answer.await) });
        }
        let mut failure = None;
        while let Some((peer, answer)) = answers.next().await {
            match answer {
                Ok(true) => return Ok(Some(peer.clone())),
                Ok(false) => {}
                Err(cause) => failure = Some((peer, cause)),
            }
        }
        match failure {
            Some((peer, cause)) => Err(unavailable(peer, &cause)),
            None => Ok(None),
        }
    }

    fn permit(&self, tenant: &Tenant) -> Result<Permit> {
        let mut permits = locked(&self.permits);
        let of_tenant = permits
            .entry(tenant.name.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(MAX_FORWARDS_PER_TENANT)));
        let Ok(permit) = of_tenant.clone().try_acquire_owned() else {
            let message = format!(
                "this replica is already forwarding {MAX_FORWARDS_PER_TENANT} of the tenant's requests"
            );
            return Err(Error::of_kind(ErrorKind::Busy, message).help("send it again later"));
        };
        Ok(Arc::new(permit))
    }
}
