//! Whether a connection of the control port has sent a request with a good signature.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use s3diode_engine::served::Unauthenticated;

/// The listener can check a bearer token itself, but a signature also covers the body. So the
/// listener gives each request this handle, through which the front reports a good signature.
#[derive(Clone)]
pub struct Connection {
    unauthenticated: Arc<Unauthenticated>,
    peer_ip: IpAddr,
    id: u64,
    has_signed: Arc<AtomicBool>,
}

impl Connection {
    pub fn new(unauthenticated: &Arc<Unauthenticated>, peer_ip: IpAddr, id: u64) -> Self {
        Self {
            unauthenticated: unauthenticated.clone(),
            peer_ip,
            id,
            has_signed: Arc::default(),
        }
    }

    /// Stops counting the connection against the limit on unauthenticated connections.
    pub(super) fn note_good_signature(&self) {
        self.has_signed.store(true, Ordering::Relaxed);
        self.unauthenticated.remove(self.peer_ip, self.id);
    }

    /// This authenticates no request, since a proxy sends many callers' requests over one connection.
    pub(super) fn has_signed(&self) -> bool {
        self.has_signed.load(Ordering::Relaxed)
    }
}
