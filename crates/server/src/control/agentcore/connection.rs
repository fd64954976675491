//! The tenants that have sent a request with a good signature over a connection of the control port.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use s3diode_engine::served::Unauthenticated;

use crate::control::locked::locked;

/// The listener can check a bearer token itself, but a signature also covers the body. So the
/// listener gives each request this handle, through which the front reports a good signature.
#[derive(Clone)]
pub struct Connection {
    unauthenticated: Arc<Unauthenticated>,
    peer_ip: IpAddr,
    id: u64,
    signers: Arc<Mutex<HashSet<String>>>,
}

impl Connection {
    pub fn new(unauthenticated: &Arc<Unauthenticated>, peer_ip: IpAddr, id: u64) -> Self {
        Self {
            unauthenticated: unauthenticated.clone(),
            peer_ip,
            id,
            signers: Arc::default(),
        }
    }

    /// Stops counting the connection against the limit on unauthenticated connections.
    pub(super) fn note_good_signature(&self, tenant: &str) {
        locked(&self.signers).insert(tenant.to_owned());
        self.unauthenticated.remove(self.peer_ip, self.id);
    }

    /// This authenticates no request, since a proxy sends many callers' requests over one connection.
    pub(super) fn has_signed(&self, tenant: &str) -> bool {
        locked(&self.signers).contains(tenant)
    }
}
