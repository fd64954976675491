//! The proof that a run's code can no longer write, without which a run cannot be sealed.

use std::time::Instant;

use s3diode_gateway::Lease;

use crate::outcome::{Ending, Revocation};

/// Proof that nothing can write to the outbox any more: the sandbox is dead, or the key is revoked.
#[derive(Debug)]
pub struct Stopped {
    pub(crate) ending: Ending,
    /// The code can prolong the work from this moment to the release, so that time is limited.
    pub(crate) at: Instant,
}

impl Stopped {
    /// For `runner`, once it has the sandbox's proof that every process is dead. This crate knows no
    /// sandbox and cannot ask for that proof, so clippy refuses this call everywhere else.
    pub fn sandbox_is_dead(ending: Ending) -> Self {
        Self {
            ending,
            at: Instant::now(),
        }
    }

    /// Revokes a served run's key. Dropping the lease does that, and aborts the writes under way.
    pub(crate) fn revoke(lease: Lease, revocation: Revocation) -> Self {
        drop(lease);
        Self {
            ending: Ending::Revoked(revocation),
            at: Instant::now(),
        }
    }
}
