//! One port for many runs. A request's signature says whose it is, and nothing else gets an answer.

mod strangers;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use ipnet::IpNet;
use s3diode_wire::sigv4::{Authentic, Claim, Secret};
use s3diode_wire::{Code, S3Error, Target};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::strangers::Strangers;
use crate::response::{self, Response};
use crate::server::{accept, converse, converse_over};
use crate::small::SmallInputs;
use crate::{Gateway, now};

/// In the older regions boto3 presigns with SigV2.
pub const PORT_REGION: &str = "us-east-2";
/// A run can always have so many, whatever others hold.
const OWN_CONNECTIONS: usize = 2;
/// How long a connection has to send its first signed request.
const STRANGER_TIME: Duration = Duration::from_secs(30);
/// Clients read a refusal only once they have sent their body, so this much of one is taken and dropped.
const REFUSED_BODY: (usize, Duration) = (16 << 20, Duration::from_secs(2));

#[derive(Debug)]
pub struct Port {
    /// By key id.
    tenants: RwLock<HashMap<String, Arc<Tenant>>>,
    strangers: Strangers,
    /// For the connections that a run has beyond its own.
    spare: Arc<Semaphore>,
    small: Arc<SmallInputs>,
    /// The port's own name, below which a bucket can be a host.
    domain: Option<String>,
    pub counts: Counts,
}

#[derive(Debug, Default)]
pub struct Counts {
    /// By the first digit of the status.
    pub answers: [AtomicU64; 6],
    pub not_authenticated: AtomicU64,
    pub connections: AtomicU64,
}

/// Who may use a run, and how much.
#[derive(Debug)]
pub struct Admission {
    pub key_id: String,
    pub secret: Secret,
    pub from: Option<IpNet>,
    pub max_connections: usize,
}

#[derive(Debug)]
struct Tenant {
    gateway: Arc<Gateway>,
    terms: Admission,
    /// `None` once the key is revoked.
    connections: Mutex<Option<HashMap<u64, Seat>>>,
}

#[derive(Debug)]
struct Seat {
    end: CancellationToken,
    spare: Option<OwnedSemaphorePermit>,
}

/// A run's place on the port. Dropping it revokes the key, and cuts the run's connections with their writes.
#[derive(Debug)]
pub struct Lease {
    port: Arc<Port>,
    tenant: Arc<Tenant>,
}

struct Connection {
    port: Arc<Port>,
    id: u64,
    from: IpAddr,
    end: CancellationToken,
    /// The run that it counts against: the last one that it signed for.
    tenant: Mutex<Option<Arc<Tenant>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Port {
    /// `max_strangers` is for the connections that have not signed a request yet.
    pub fn new(
        domain: Option<String>,
        max_strangers: usize,
        spare_connections: usize,
    ) -> Arc<Self> {
        let (tenants, small, counts) = Default::default();
        Arc::new(Self {
            tenants,
            strangers: Strangers::new(max_strangers),
            spare: Arc::new(Semaphore::new(spare_connections)),
            small,
            domain,
            counts,
        })
    }

    pub fn admit(self: &Arc<Self>, gateway: Gateway, terms: Admission) -> Lease {
        let gateway = Arc::new(Gateway {
            region: PORT_REGION,
            small: self.small.clone(),
            ..gateway
        });
        let tenant = Arc::new(Tenant {
            gateway,
            terms,
            connections: Mutex::new(Some(HashMap::new())),
        });
        self.tenants
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(tenant.terms.key_id.clone(), tenant.clone());
        Lease {
            port: self.clone(),
            tenant,
        }
    }

    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
    ) -> Infallible {
        let mut id = 0;
        loop {
            let (stream, from) = accept(&listener).await;
            id += 1;
            let (from, end) = (from.ip().to_canonical(), CancellationToken::new());
            self.counts.connections.fetch_add(1, Ordering::Relaxed);
            self.strangers.add(from, id, end.clone());
            tokio::spawn(
                Connection {
                    port: self.clone(),
                    id,
                    from,
                    end,
                    tenant: Mutex::default(),
                }
                .run(stream, tls.clone()),
            );
            // So that a stranger who was pushed out gives its descriptor back.
            tokio::task::yield_now().await;
        }
    }

    fn identify(&self, request: &Parts) -> Result<(Arc<Tenant>, Authentic), S3Error> {
        let claim = Claim::of(request)?;
        let tenant = self
            .tenants
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(claim.key_id())
            .cloned();
        let tenant = tenant.ok_or_else(no_run)?;
        claim
            .verify(&tenant.terms.secret, now())
            .map(|proof| (tenant, proof))
    }

    /// `bucket.DOMAIN` becomes `bucket.localhost`, which the gateway knows.
    fn rename_host(&self, request: &mut Parts) -> Option<()> {
        let (domain, host) = (
            self.domain.as_ref()?,
            request.headers.get(header::HOST)?.to_str().ok()?,
        );
        let bucket = host
            .split(':')
            .next()?
            .strip_suffix(domain.as_str())?
            .strip_suffix('.')?;
        let host = HeaderValue::try_from(format!("{bucket}.localhost"))
            .ok()
            .filter(|_| !bucket.contains('@'))?;
        request.headers.insert(header::HOST, host).map(drop)
    }
}

fn no_run() -> S3Error {
    Code::AccessDenied.because(
        "The key is not that of a run that is open on this gateway. The run may have ended.",
    )
}

impl Lease {
    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.tenant.gateway
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.tenant.gateway.outbox().close();
        self.port
            .tenants
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.tenant.terms.key_id);
        locked(&self.tenant.connections)
            .take()
            .iter()
            .flatten()
            .for_each(|(_, seat)| seat.end.cancel());
    }
}

impl Connection {
    async fn run(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let talk = async {
            let answer = |request| self.answer(request);
            match tls {
                None => converse(stream, answer).await,
                Some(tls) => {
                    if let Ok(stream) = Box::pin(tls.accept(stream)).await {
                        Box::pin(converse_over(stream, None, answer)).await;
                    }
                }
            }
        };
        let stays_a_stranger = async {
            tokio::time::sleep(STRANGER_TIME).await;
            if locked(&self.tenant).is_some() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = self.end.cancelled() => {}
            () = talk => {}
            () = stays_a_stranger => {}
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (mut request, body) = request.into_parts();
        let identified = self.port.identify(&request).inspect_err(|_| {
            self.port
                .counts
                .not_authenticated
                .fetch_add(1, Ordering::Relaxed);
        });
        let response = match identified
            .and_then(|(tenant, proof)| self.join(&tenant).map(|()| (tenant, proof)))
        {
            Ok((tenant, proof)) => {
                self.port.rename_host(&mut request);
                tenant
                    .gateway
                    .answer_signed(request, body, proof.chain)
                    .await
            }
            Err(error) => {
                if !request.headers.contains_key(header::EXPECT) {
                    let mut body = Limited::new(body, REFUSED_BODY.0);
                    let _ = tokio::time::timeout(REFUSED_BODY.1, async {
                        while let Some(Ok(_)) = body.frame().await {}
                    })
                    .await;
                }
                // pyarrow asks for a bucket's region without signing.
                let headers = [
                    ("connection", "close"),
                    ("x-amz-bucket-region", PORT_REGION),
                ];
                response::with(response::error(&error, &Target::default()), headers)
            }
        };
        self.port.counts.answers[usize::from(response.status().as_u16() / 100).min(5)]
            .fetch_add(1, Ordering::Relaxed);
        response
    }

    fn join(&self, tenant: &Arc<Tenant>) -> Result<(), S3Error> {
        let mut current = locked(&self.tenant);
        if current
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, tenant))
        {
            return Ok(());
        }
        let Admission {
            from,
            max_connections,
            ..
        } = tenant.terms;
        let refusal = match &mut *locked(&tenant.connections) {
            None => return Err(no_run()),
            Some(_) if from.is_some_and(|range| !range.contains(&self.from)) => Some(
                Code::AccessDenied
                    .because(format!("The run's key may not be used from {}.", self.from)),
            ),
            Some(all) if all.len() >= max_connections => {
                Some(crate::server::too_many(max_connections))
            }
            Some(all) => {
                let own = all.values().filter(|seat| seat.spare.is_none()).count();
                match (own >= OWN_CONNECTIONS)
                    .then(|| self.port.spare.clone().try_acquire_owned())
                    .transpose()
                {
                    Ok(spare) => all
                        .insert(
                            self.id,
                            Seat {
                                end: self.end.clone(),
                                spare,
                            },
                        )
                        .and(None),
                    Err(_) => Some(Code::SlowDown.because(
                        "The gateway has no connection to spare; use those that are open.",
                    )),
                }
            }
        };
        if let Some(error) = refusal {
            tenant
                .gateway
                .journal
                .record("Connect", &Target::default(), &error);
            return Err(error);
        }
        self.leave(current.replace(tenant.clone()));
        Ok(())
    }

    fn leave(&self, tenant: Option<Arc<Tenant>>) {
        match tenant {
            Some(tenant) => locked(&tenant.connections)
                .iter_mut()
                .for_each(|all| _ = all.remove(&self.id)),
            None => self.port.strangers.remove(self.from, self.id),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.leave(locked(&self.tenant).take());
        self.port.counts.connections.fetch_sub(1, Ordering::Relaxed);
    }
}
