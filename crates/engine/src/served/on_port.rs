//! A served run from the moment that its key works until it is sealed or discarded.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use s3diode_gateway::{Admission, Lease, PORT_REGION, Port, Secret, Senders};
use s3diode_types::{Error, Result};
use s3diode_upstream::CancellationToken;

use crate::execute::{Open, Reach, Stopped, client_environment};
use crate::freeze::Frozen;
use crate::outcome::Revocation;
use crate::receipt::Idempotency;
use crate::seal::FileReport;

/// An open run that a port serves to whoever has its key.
#[derive(Debug)]
pub struct OnPort {
    lease: Lease,
    open: Open,
}

/// A run that no request can reach any more, and that has yet to be sealed or discarded.
#[derive(Debug)]
pub struct Revoked {
    open: Open,
    stopped: Stopped,
}

/// Where and by whom a run's key can be used.
#[derive(Debug)]
pub struct KeyTerms<'a> {
    pub port: &'a Arc<Port>,
    /// The port's URL as the sandbox reaches it.
    pub endpoint: &'a str,
    pub senders: Senders,
}

/// The sandbox's environment. It holds the run's secret key, which is never stored.
#[derive(Clone)]
pub struct Credentials(pub BTreeMap<&'static str, String>);

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl OnPort {
    /// Stores the run, and makes a new key work for it.
    pub fn open(
        mut frozen: Frozen,
        terms: KeyTerms<'_>,
        idempotency: Option<Idempotency>,
    ) -> Result<(Self, Credentials)> {
        let key_id = format!("S3DI{}", hex::encode_upper(random_bytes::<8>()?));
        let secret = hex::encode(random_bytes::<20>()?);
        let reach = Reach {
            endpoint: terms.endpoint,
            key_id: &key_id,
            secret: &secret,
            region: PORT_REGION,
        };
        let environment = client_environment(frozen.id(), frozen.plan(), &reach);
        let credentials = Credentials(environment.into_iter().collect());

        frozen.pending.record_mut().idempotency = idempotency;
        let admission = Admission {
            key_id,
            secret: Secret::new(&secret),
            from: terms.senders,
            max_connections: frozen.terms.config.limits.connections,
        };
        let mut lease = None;
        let admit = |gateway| {
            let admitted = lease.insert(terms.port.admit(gateway, admission));
            admitted.gateway().clone()
        };
        let open = frozen
            .open_with(admit, &CancellationToken::new())
            .map_err(|outcome| outcome.into_error())?;
        let Some(lease) = lease else {
            return Err(Error::bug("an open run without a key"));
        };
        Ok((Self { lease, open }, credentials))
    }

    /// The run, for reading its receipt and its outputs so far.
    pub fn run(&self) -> &Open {
        &self.open
    }

    /// Stores the denied requests if there are new ones.
    pub fn checkpoint(&mut self) {
        self.open.checkpoint();
    }

    /// Makes the key stop working at once, and aborts the writes that are under way.
    pub fn revoke(self, revocation: Revocation) -> Revoked {
        Revoked {
            stopped: Stopped::revoke(self.lease, revocation),
            open: self.open,
        }
    }
}

impl Revoked {
    /// Seals and holds the run. If that fails, the next look at the run seals it from the outbox's log.
    pub fn seal(self) -> Result<()> {
        let sealed = self.open.seal(self.stopped, FileReport::default());
        match sealed.failure() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub fn discard(mut self) -> Result<()> {
        self.open.note_what_the_gateway_saw();
        self.open.run.discard()
    }
}

fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::io(format!("no random numbers: {cause}")))?;
    Ok(bytes)
}
