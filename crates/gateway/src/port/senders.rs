//! The addresses from which a run's key may be used.

use std::net::IpAddr;
use std::sync::OnceLock;

use ipnet::IpNet;
use s3diode_wire::{Code, S3Error};

/// Who may use a key. Two senders that share a key can talk to each other through the run's outbox.
#[derive(Debug)]
pub enum Senders {
    /// Only the first address that signs a request with the key. The cell is empty until then.
    First(OnceLock<IpAddr>),
    Range(IpNet),
    Any,
}

impl Senders {
    /// Call this only for a request whose signature is valid. A key's id is no secret, so anyone
    /// could otherwise bind the key to their own address and lock the sandbox out.
    pub(super) fn admit(&self, peer: IpAddr) -> Result<(), S3Error> {
        let reason = match self {
            Self::First(first) if *first.get_or_init(|| peer) != peer => format!(
                "The run's key may not be used from {peer}, since another address used it first."
            ),
            Self::Range(range) if !range.contains(&peer) => {
                format!("The run's key may not be used from {peer}.")
            }
            Self::First(_) | Self::Range(_) | Self::Any => return Ok(()),
        };
        Err(Code::AccessDenied.because(reason))
    }
}
