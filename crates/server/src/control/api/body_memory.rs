//! The memory that requests' bodies take on all three fronts, and who is charged for it.
//!
//! A body is charged from its arrival until its work is done, because what is parsed from it stays in
//! memory while it waits for its turn. Each bound is at most half of the next, so one conversation
//! cannot keep out its tenant's other conversations, and one tenant cannot keep out the other tenants.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_types::{Error, ErrorKind, Result, RunId, Size};

use crate::control::locked::locked;

/// The largest body of any front. It is enough for AgentCore's largest file, of 100,000,000 bytes, in base64.
pub const LARGEST_BODY_BYTES: usize = 128 << 20;
/// This much of each body is not charged, so small requests never fail because of large ones.
const FREE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Payer {
    Unauthenticated,
    Conversation(RunId),
    Tenant(String),
    AllTenants,
}

/// The bytes that each payer is charged now. A payer without a charge has no entry.
#[derive(Debug, Default)]
pub struct BodyMemory(Mutex<HashMap<Payer, usize>>);

/// What one body is charged, until this is dropped.
#[derive(Debug)]
pub struct Charge {
    memory: Arc<BodyMemory>,
    payers: Vec<Payer>,
    bytes: usize,
}

impl BodyMemory {
    /// An empty charge for a body whose sender is not known yet.
    pub fn for_unauthenticated(self: &Arc<Self>) -> Charge {
        self.charge(vec![Payer::Unauthenticated])
    }

    /// An empty charge for a body of this tenant.
    pub fn for_tenant(self: &Arc<Self>, tenant: &str) -> Charge {
        self.charge(payers_of(tenant))
    }

    fn charge(self: &Arc<Self>, payers: Vec<Payer>) -> Charge {
        Charge {
            memory: self.clone(),
            payers,
            bytes: 0,
        }
    }
}

/// Each method fails with the kind `Busy`, and changes nothing, if a payer has no room.
impl Charge {
    /// Makes the charge cover a body of this length.
    pub fn grow_to(&mut self, length: usize) -> Result<()> {
        let bytes = length.saturating_sub(FREE_BYTES);
        if bytes <= self.bytes {
            return Ok(());
        }
        self.replace(self.payers.clone(), bytes)
    }

    /// Charges the tenant that turns out to have sent the body, in place of the payers so far.
    pub fn move_to_tenant(&mut self, tenant: &str) -> Result<()> {
        self.replace(payers_of(tenant), self.bytes)
    }

    /// Charges the conversation too. The caller has to know that the tenant may use the conversation.
    pub fn add_conversation(&mut self, run: &RunId) -> Result<()> {
        let conversation = Payer::Conversation(run.clone());
        if self.payers.contains(&conversation) {
            return Ok(());
        }
        let mut payers = vec![conversation];
        payers.extend_from_slice(&self.payers);
        self.replace(payers, self.bytes)
    }

    fn replace(&mut self, payers: Vec<Payer>, bytes: usize) -> Result<()> {
        let mut charged = locked(&self.memory.0);
        for payer in &payers {
            let mut of_other_bodies = charged.get(payer).copied().unwrap_or(0);
            if self.payers.contains(payer) {
                of_other_bodies -= self.bytes;
            }
            if of_other_bodies + bytes > payer.max_bytes() {
                return Err(payer.has_no_room());
            }
        }
        self.refund(&mut charged);
        if bytes > 0 {
            for payer in &payers {
                *charged.entry(payer.clone()).or_default() += bytes;
            }
        }
        self.payers = payers;
        self.bytes = bytes;
        Ok(())
    }

    fn refund(&self, charged: &mut HashMap<Payer, usize>) {
        for payer in &self.payers {
            let Some(bytes) = charged.get_mut(payer) else {
                continue;
            };
            *bytes -= self.bytes;
            if *bytes == 0 {
                charged.remove(payer);
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.refund(&mut locked(&self.memory.0));
    }
}

impl Payer {
    fn max_bytes(&self) -> usize {
        match self {
            Self::Unauthenticated | Self::Conversation(_) => LARGEST_BODY_BYTES,
            Self::Tenant(_) => 2 * LARGEST_BODY_BYTES,
            Self::AllTenants => 8 * LARGEST_BODY_BYTES,
        }
    }

    fn has_no_room(&self) -> Error {
        let payer = match self {
            Self::Unauthenticated => "unauthenticated connections".to_owned(),
            Self::Conversation(run) => format!("run {run}"),
            Self::Tenant(name) => format!("the tenant {name}"),
            Self::AllTenants => "all tenants".to_owned(),
        };
        let max = Size(self.max_bytes() as u64);
        let message = format!("the requests of {payer} would take over {max} of memory");
        Error::of_kind(ErrorKind::Busy, message)
            .help("send it again once earlier requests have ended")
    }
}

fn payers_of(tenant: &str) -> Vec<Payer> {
    vec![Payer::Tenant(tenant.to_owned()), Payer::AllTenants]
}
