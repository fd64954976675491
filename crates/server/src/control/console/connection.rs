//! Tells a listener that one of its connections belongs to a browser that is signed in.

use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use s3diode_engine::served::Unauthenticated;

/// Only the console can check a session's cookie, so the listener gives each request this handle.
#[derive(Clone)]
pub struct Connection {
    unauthenticated: Arc<Unauthenticated>,
    peer_ip: IpAddr,
    id: u64,
}

impl Connection {
    pub fn new(unauthenticated: &Arc<Unauthenticated>, peer_ip: IpAddr, id: u64) -> Self {
        Self {
            unauthenticated: unauthenticated.clone(),
            peer_ip,
            id,
        }
    }
}

/// Spares the request's connection from eviction. The console still checks every later request.
pub fn note_signed_in(head: &Parts) {
    if let Some(connection) = head.extensions.get::<Connection>() {
        connection
            .unauthenticated
            .remove(connection.peer_ip, connection.id);
    }
}
