//! One port for many runs. A request's signature says which run it belongs to, and a request
//! without a valid signature is refused.

mod connection;
mod senders;
mod unauthenticated;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard};

use http::request::Parts;
use http::{HeaderValue, header};
use s3diode_wire::sigv4::{Authentic, Claim, Secret};
use s3diode_wire::{Code, S3Error};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
pub use self::senders::Senders;
pub use self::unauthenticated::Unauthenticated;
use crate::server::accept;
use crate::small::SmallInputs;
use crate::{Gateway, locked, now};

/// The region that every bucket on a [`Port`] claims to be in. In older regions, such as us-east-1,
/// boto3 presigns with SigV2, which the port does not accept.
pub const PORT_REGION: &str = "us-east-2";

/// A listener's shared state: the runs that are open on it, and its limits on connections.
#[derive(Debug)]
pub struct Port {
    /// The open runs, by key id.
    runs: RwLock<HashMap<String, Arc<OpenRun>>>,
    unauthenticated: Unauthenticated,
    /// One permit for each connection that a run has beyond its guaranteed ones.
    spare_connections: Arc<Semaphore>,
    small: Arc<SmallInputs>,
    /// The port's own DNS name. With it, clients can address a bucket as `bucket.DOMAIN`.
    domain: Option<String>,
    pub counts: Counts,
}

/// What a [`Port`] counts for the metrics.
#[derive(Debug, Default)]
pub struct Counts {
    /// Responses, by the first digit of the status.
    pub answers: [AtomicU64; 6],
    /// Requests without a valid signature of an open run.
    pub not_authenticated: AtomicU64,
    /// Connections that are open now.
    pub connections: AtomicU64,
}

/// Who may use a run, and with how many connections.
#[derive(Debug)]
pub struct Admission {
    pub key_id: String,
    pub secret: Secret,
    pub from: Senders,
    pub max_connections: usize,
}

#[derive(Debug)]
struct OpenRun {
    gateway: Arc<Gateway>,
    admission: Admission,
    /// The connections that count against the run, by id. `None` once the key is revoked.
    connections: Mutex<Option<HashMap<u64, CountedConnection>>>,
}

#[derive(Debug)]
struct CountedConnection {
    /// Closes the connection when it is cancelled.
    end: CancellationToken,
    /// `None` for one of the run's guaranteed connections.
    spare_permit: Option<OwnedSemaphorePermit>,
}

/// Keeps a run open on the port. Dropping it closes the outbox, revokes the key, and cuts the run's
/// connections along with any write in progress.
#[derive(Debug)]
pub struct Lease {
    port: Arc<Port>,
    run: Arc<OpenRun>,
}

impl Port {
    /// `max_unauthenticated` limits the connections that have not signed a request yet. All runs
    /// share `spare_connections`, beyond the few that each run is guaranteed.
    pub fn new(
        domain: Option<String>,
        max_unauthenticated: usize,
        spare_connections: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            runs: RwLock::default(),
            unauthenticated: Unauthenticated::new(max_unauthenticated),
            spare_connections: Arc::new(Semaphore::new(spare_connections)),
            small: Arc::default(),
            domain,
            counts: Counts::default(),
        })
    }

    /// Opens a run on the port, until the returned lease is dropped.
    pub fn admit(self: &Arc<Self>, gateway: Gateway, admission: Admission) -> Lease {
        let gateway = Arc::new(Gateway {
            region: PORT_REGION,
            small: self.small.clone(),
            ..gateway
        });
        let key_id = admission.key_id.clone();
        let run = Arc::new(OpenRun {
            gateway,
            admission,
            connections: Mutex::new(Some(HashMap::new())),
        });
        self.runs_mut().insert(key_id, run.clone());
        Lease {
            port: self.clone(),
            run,
        }
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
    ) -> Infallible {
        let mut id = 0;
        loop {
            let (stream, peer) = accept(&listener).await;
            id += 1;
            let connection = Connection::new(self.clone(), id, peer.ip().to_canonical());
            tokio::spawn(connection.serve(stream, tls.clone()));
            // If the new connection evicted an unauthenticated one, this lets that task close its
            // descriptor before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    /// The run whose key signed the request, and the proof that it did.
    fn authenticate(&self, request: &Parts) -> Result<(Arc<OpenRun>, Authentic), S3Error> {
        let claim = Claim::of(request)?;
        let run = self.run_with_key(claim.key_id()).ok_or_else(no_run)?;
        let proof = claim.verify(&run.admission.secret, now())?;
        Ok((run, proof))
    }

    fn run_with_key(&self, key_id: &str) -> Option<Arc<OpenRun>> {
        let runs = self.runs.read().unwrap_or_else(PoisonError::into_inner);
        runs.get(key_id).cloned()
    }

    fn runs_mut(&self) -> RwLockWriteGuard<'_, HashMap<String, Arc<OpenRun>>> {
        self.runs.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a request to `bucket.DOMAIN`, the host `bucket.localhost`, which the gateway knows.
    fn local_host_for(&self, request: &Parts) -> Option<HeaderValue> {
        let domain = self.domain.as_deref()?;
        let host = request.headers.get(header::HOST)?.to_str().ok()?;
        let name = host.split(':').next()?;
        let bucket = name.strip_suffix(domain)?.strip_suffix('.')?;
        // The gateway reads a host only up to an `@`, so it would see another bucket.
        if bucket.contains('@') {
            return None;
        }
        HeaderValue::try_from(format!("{bucket}.localhost")).ok()
    }
}

impl Counts {
    fn add_answer(&self, status: http::StatusCode) {
        let first_digit = usize::from(status.as_u16() / 100).min(5);
        self.answers[first_digit].fetch_add(1, Ordering::Relaxed);
    }
}

fn no_run() -> S3Error {
    Code::AccessDenied.because(
        "The key is not that of a run that is open on this gateway. The run may have ended.",
    )
}

impl Lease {
    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.run.gateway
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.run.gateway.outbox().close();
        self.port.runs_mut().remove(&self.run.admission.key_id);
        let mut connections = locked(&self.run.connections);
        for connection in connections.take().unwrap_or_default().values() {
            connection.end.cancel();
        }
    }
}
