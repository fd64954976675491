//! One connection to a [`Port`], and the run whose limit it counts against.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::request::Parts;
use http::{Request, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use s3diode_wire::sigv4::Authentic;
use s3diode_wire::{Code, S3Error, Target};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Admission, CountedConnection, OpenRun, PORT_REGION, Port, no_run};
use crate::locked;
use crate::response::{self, Response};
use crate::server::{serve_stream, serve_tcp, too_many_connections};

/// A run can always have this many connections, however many other runs hold.
const GUARANTEED_CONNECTIONS: usize = 2;
/// How long a connection has to send its first signed request.
const AUTHENTICATION_TIME: Duration = Duration::from_secs(30);
/// How much of a refused request's body is read and dropped, and for how long.
const REFUSED_BODY_BYTES: usize = 16 << 20;
const REFUSED_BODY_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    port: Arc<Port>,
    id: u64,
    peer: IpAddr,
    /// Closes the connection when it is cancelled.
    end: CancellationToken,
    /// The run that the connection last signed for, or `None` while it is unauthenticated.
    run: Mutex<Option<Arc<OpenRun>>>,
}

impl Connection {
    /// Counts a new connection as open and unauthenticated.
    pub fn new(port: Arc<Port>, id: u64, peer: IpAddr) -> Self {
        let end = CancellationToken::new();
        port.counts.connections.fetch_add(1, Ordering::Relaxed);
        port.unauthenticated.add(peer, id, end.clone());
        Self {
            port,
            id,
            peer,
            end,
            run: Mutex::default(),
        }
    }

    /// Answers requests until the client leaves, the connection is cancelled, or the time to
    /// authenticate runs out.
    pub async fn serve(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let answer_requests = async {
            let answer = |request| self.answer(request);
            match tls {
                None => serve_tcp(stream, answer).await,
                // The boxes keep the large state of TLS out of every connection that has none.
                Some(tls) => {
                    if let Ok(stream) = Box::pin(tls.accept(stream)).await {
                        Box::pin(serve_stream(stream, answer)).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = self.end.cancelled() => {}
            () = answer_requests => {}
            () = self.authentication_timeout() => {}
        }
    }

    /// Completes only if the connection has not authenticated in time.
    async fn authentication_timeout(&self) {
        tokio::time::sleep(AUTHENTICATION_TIME).await;
        if locked(&self.run).is_some() {
            std::future::pending::<()>().await;
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (mut request, body) = request.into_parts();
        let response = match self.authorize(&request) {
            Ok((run, proof)) => {
                if let Some(host) = self.port.local_host_for(&request) {
                    request.headers.insert(header::HOST, host);
                }
                run.gateway.answer_signed(request, body, proof.chain).await
            }
            Err(error) => refuse(&request, body, &error).await,
        };
        self.port.counts.add_answer(response.status());
        response
    }

    /// Checks the request's signature, and that the run which signed it takes this connection.
    fn authorize(&self, request: &Parts) -> Result<(Arc<OpenRun>, Authentic), S3Error> {
        match self.port.authenticate(request) {
            Ok((run, proof)) => {
                self.join(&run)?;
                Ok((run, proof))
            }
            Err(error) => {
                let counts = &self.port.counts;
                counts.not_authenticated.fetch_add(1, Ordering::Relaxed);
                Err(error)
            }
        }
    }

    /// Counts this connection against `run`, and no longer against what it counted before.
    fn join(&self, run: &Arc<OpenRun>) -> Result<(), S3Error> {
        let mut current = locked(&self.run);
        if current
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, run))
        {
            return Ok(());
        }
        let mut guard = locked(&run.connections);
        let Some(connections) = guard.as_mut() else {
            return Err(no_run());
        };
        let admitted = self.add_to(connections, &run.admission);
        // `leave` locks another run's connections, so this run's must be unlocked first.
        drop(guard);
        if let Err(error) = admitted {
            run.gateway
                .journal
                .record("Connect", &Target::default(), &error);
            return Err(error);
        }
        let previous = current.replace(run.clone());
        self.leave(previous);
        Ok(())
    }

    /// Adds this connection to a run's `connections`, if the run's and the port's limits allow.
    fn add_to(
        &self,
        connections: &mut HashMap<u64, CountedConnection>,
        admission: &Admission,
    ) -> Result<(), S3Error> {
        admission.from.admit(self.peer)?;
        if connections.len() >= admission.max_connections {
            return Err(too_many_connections(admission.max_connections));
        }
        let guaranteed = connections
            .values()
            .filter(|connection| connection.spare_permit.is_none())
            .count();
        let spare_permit = if guaranteed < GUARANTEED_CONNECTIONS {
            None
        } else {
            Some(self.take_spare_permit()?)
        };
        let end = self.end.clone();
        connections.insert(self.id, CountedConnection { end, spare_permit });
        Ok(())
    }

    fn take_spare_permit(&self) -> Result<OwnedSemaphorePermit, S3Error> {
        let spare = self.port.spare_connections.clone();
        spare.try_acquire_owned().map_err(|_| {
            Code::SlowDown
                .because("The gateway has no connection to spare; use those that are open.")
        })
    }

    /// Stops counting this connection against `run` or, without a run, as unauthenticated.
    fn leave(&self, run: Option<Arc<OpenRun>>) {
        let Some(run) = run else {
            self.port.unauthenticated.remove(self.peer, self.id);
            return;
        };
        if let Some(connections) = locked(&run.connections).as_mut() {
            connections.remove(&self.id);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let run = locked(&self.run).take();
        self.leave(run);
        self.port.counts.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The response to a request that no run takes. It closes the connection.
async fn refuse(request: &Parts, body: Incoming, error: &S3Error) -> Response {
    // Clients read a refusal only once they have sent their body, unless they await "100 Continue".
    if !request.headers.contains_key(header::EXPECT) {
        let _ = tokio::time::timeout(REFUSED_BODY_TIME, discard(body)).await;
    }
    // pyarrow asks for a bucket's region without signing.
    let headers = [
        ("connection", "close"),
        ("x-amz-bucket-region", PORT_REGION),
    ];
    response::with(response::error(error, &Target::default()), headers)
}

async fn discard(body: Incoming) {
    let mut body = Limited::new(body, REFUSED_BODY_BYTES);
    while let Some(Ok(_)) = body.frame().await {}
}
