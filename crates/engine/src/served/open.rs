//! A served run from its key's first use to its seal.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use s3diode_gateway::{Admission, Gateway, Lease, Opened, PORT_REGION, Port, Secret};
use s3diode_store::OutboxLimits;
use s3diode_types::{Error, Result, S3Url};

use super::{Freeze, Host, Planned};
use crate::Run;
use crate::clients::{self, Reach};
use crate::receipt::{Idempotency, Isolation, Reason, Receipt};
use crate::run::damaged_input;

/// The memory for a run's names, metadata and open uploads: so much, and so much for each object that it may have.
const MEMORY_BYTES: (u64, u64) = (8 << 20, 2 << 10);

#[derive(Debug)]
pub struct Open {
    lease: Lease,
    run: Run,
    _freeze: Arc<Freeze>,
}

/// The sandbox's environment. It holds the run's secret key, which is never stored.
#[derive(Clone)]
pub struct Credentials(pub BTreeMap<String, String>);

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl Host {
    /// `endpoint` is the port as the sandbox reaches it, and `from` the addresses that may use the key.
    pub async fn open(
        &self,
        Planned {
            receipt: Receipt { mut record, .. },
            mut plan,
            config,
        }: Planned,
        freeze: Arc<Freeze>,
        (port, endpoint): (&Arc<Port>, &str),
        from: Option<IpNet>,
        idempotency: Option<Idempotency>,
    ) -> Result<(Open, Credentials)> {
        let mut random = [0; 28];
        getrandom::fill(&mut random)
            .map_err(|cause| Error::new(format!("no random numbers: {cause}")))?;
        let (key_id, secret) = (
            format!("S3DI{}", hex::encode_upper(&random[..8])),
            hex::encode(&random[8..]),
        );
        let reach = Reach {
            endpoint,
            key_id: &key_id,
            secret: &secret,
            region: PORT_REGION,
        };
        let environment = clients::environment(&record.run, &plan, &reach).into_iter();
        let environment = environment
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));

        for destination in &mut plan.destinations {
            destination.endpoint = self.engine.endpoint_for(destination).await;
        }
        let (scope, limits) = (plan.scope(), config.limits.of_outbox());
        (record.isolation, record.idempotency) = (Isolation::External, idempotency);
        (record.inputs, record.destinations) = (freeze.summary.clone(), plan.destinations);
        record.hold = config.hold;
        let mut run = self.engine.begin(record)?;
        let memory = limits.memory.min(
            limits
                .objects
                .saturating_mul(MEMORY_BYTES.1)
                .saturating_add(MEMORY_BYTES.0),
        );
        let outbox = run.create_outbox(&freeze.manifest, OutboxLimits { memory, ..limits });
        let outbox = outbox.inspect_err(|_| _ = run.discard())?;
        let cache = self.engine.cache.clone();
        let gateway = Gateway::new(
            scope,
            freeze.manifest.clone(),
            cache,
            freeze.checked_at,
            outbox,
        );
        let terms = Admission {
            key_id,
            secret: Secret::new(&secret),
            from,
            max_connections: config.limits.connections,
        };
        Ok((
            Open {
                lease: port.admit(gateway, terms),
                run,
                _freeze: freeze,
            },
            Credentials(environment.collect()),
        ))
    }
}

impl Open {
    pub fn receipt(&self) -> Receipt {
        let mut receipt = self.run.receipt.clone();
        receipt.record.denied_requests = self.lease.gateway().denials();
        receipt
    }

    pub fn written(&self) -> Vec<(S3Url, u64)> {
        self.lease.gateway().written()
    }

    pub fn deleted(&self) -> Vec<S3Url> {
        self.lease.gateway().deleted()
    }

    pub fn read(&self, url: &S3Url) -> Option<Opened> {
        self.lease.gateway().open(url, 0..u64::MAX)
    }

    pub fn note_denials(&mut self) {
        self.run.note_denials(self.lease.gateway());
    }

    /// Revokes the key, and aborts the writes that are under way.
    pub fn close(self) -> Closed {
        let Self {
            lease,
            run,
            _freeze,
        } = self;
        Closed {
            gateway: lease.gateway().clone(),
            run,
            _freeze,
        }
    }
}

/// A run that no request can reach any more.
#[derive(Debug)]
pub struct Closed {
    gateway: Arc<Gateway>,
    run: Run,
    _freeze: Arc<Freeze>,
}

impl Closed {
    /// If it fails, the outbox's log is still there, and the next look at the run seals from it.
    pub fn seal(mut self, reason: Reason, error: Option<Error>) -> Result<()> {
        self.run.receipt.record.denied_requests = self.gateway.denials();
        self.run.note_damage(&self.gateway);
        let error = damaged_input(&self.run.receipt.record).or(error);
        let sealed = self.gateway.outbox().seal()?;
        self.run
            .hold(&sealed, Some(self.gateway.manifest()), Some(reason), error)
    }

    pub fn discard(mut self) -> Result<()> {
        self.run.receipt.record.denied_requests = self.gateway.denials();
        self.run.discard()
    }
}
