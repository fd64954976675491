//! Binds the two ports, and accepts the connections of the control port.
//!
//! `axum::serve` is not used, because it has no TLS, no time limit on a request's head, and no
//! limit on unauthenticated connections.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::select_all;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use s3diode_engine::served::{Unauthenticated, accept};
use s3diode_types::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::address::{Address, LocalIp, Origin};
use super::settings::PortSettings;
use super::tenants::Tenants;
use super::tls::Certificate;
use super::watch;

/// The time limit for a TLS handshake, and for the head of each request.
const HEAD_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
const BACKLOG: u32 = 4096;

/// A port that is bound, and that nothing accepts from yet.
pub struct Listener {
    pub socket: TcpListener,
    /// The same port on the further addresses, which only the control port can have.
    other_sockets: Vec<TcpListener>,
    pub tls: Option<TlsAcceptor>,
    pub origin: Origin,
}

impl Listener {
    /// `flag` is the option that gave the address, which an error names. The task that keeps the
    /// port's certificate current is added to `reloads`.
    pub fn bind(settings: &PortSettings, flag: &str, reloads: &mut JoinSet<()>) -> Result<Self> {
        let mut tls = None;
        if let Some(files) = &settings.tls {
            let certificate = Certificate::read(files)?;
            tls = Some(certificate.acceptor()?);
            reloads.spawn(watch::poll_forever(certificate, Certificate::reload));
        }
        let socket = bind(settings.listen.first, flag)?;
        let mut bound = Address {
            first: socket.local_addr()?,
            others: Vec::new(),
        };
        let mut other_sockets = Vec::new();
        for mut address in settings.listen.others.iter().copied() {
            // If the port was given as 0, the kernel has just chosen it.
            address.set_port(bound.first.port());
            other_sockets.push(bind(address, flag)?);
            bound.others.push(address);
        }
        let origin = Origin {
            address: bound,
            advertised: settings.advertise.clone(),
            has_tls: tls.is_some(),
        };
        Ok(Self {
            socket,
            other_sockets,
            tls,
            origin,
        })
    }

    /// Answers requests with `router`. A connection is unauthenticated until one of its requests
    /// has the token. Past `max_unauthenticated`, the peer with the most such connections loses
    /// its oldest.
    pub async fn serve(
        self,
        router: Router,
        tenants: Arc<Tenants>,
        max_unauthenticated: usize,
    ) -> Infallible {
        let unauthenticated = Arc::new(Unauthenticated::new(max_unauthenticated));
        let mut sockets = self.other_sockets;
        sockets.push(self.socket);
        let mut id = 0;
        loop {
            // The first socket that has a connection wins, so a flood must not keep one in front.
            sockets.rotate_left(1);
            let accepting = sockets.iter().map(|socket| Box::pin(accept(socket)));
            let ((stream, peer), _, _) = select_all(accepting).await;
            id += 1;
            let local = stream.local_addr().unwrap_or(self.origin.address.first);
            let connection = Connection {
                id,
                peer_ip: peer.ip(),
                local_ip: LocalIp(local.ip().to_canonical()),
                router: router.clone(),
                tenants: tenants.clone(),
                unauthenticated: unauthenticated.clone(),
            };
            let evicted = CancellationToken::new();
            unauthenticated.add(peer.ip(), id, evicted.clone());
            let tls = self.tls.clone();
            tokio::spawn(async move {
                evicted
                    .run_until_cancelled(connection.serve(stream, tls))
                    .await;
                connection.leave_unauthenticated();
            });
            // During a flood, this lets evicted connections close before more are accepted.
            tokio::task::yield_now().await;
        }
    }
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen_on(address).map_err(|cause| {
        Error::from(cause)
            .within(format!("cannot use {flag} {address}"))
            .help("give an address of this host, and a port that is free")
    })
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// One accepted connection of the control port.
struct Connection {
    id: u64,
    peer_ip: IpAddr,
    local_ip: LocalIp,
    router: Router,
    tenants: Arc<Tenants>,
    unauthenticated: Arc<Unauthenticated>,
}

impl Connection {
    async fn serve(&self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let Some(tls) = tls else {
            return self.serve_http(stream).await;
        };
        if let Ok(Ok(stream)) = timeout(HEAD_TIME, tls.accept(stream)).await {
            self.serve_http(stream).await;
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        #[cfg(target_os = "linux")]
        let signing =
            super::agentcore::Connection::new(&self.unauthenticated, self.peer_ip, self.id);
        let browser = super::console::Connection::new(&self.unauthenticated, self.peer_ip, self.id);
        let service = service_fn(|mut request: http::Request<Incoming>| {
            // This only spares the connection from eviction. The router checks every request.
            if self.tenants.of_request(request.headers()).is_some() {
                self.leave_unauthenticated();
            }
            request.extensions_mut().insert(self.local_ip);
            request.extensions_mut().insert(browser.clone());
            #[cfg(target_os = "linux")]
            request.extensions_mut().insert(signing.clone());
            self.router.clone().oneshot(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(MAX_HEAD_BYTES);
        // A broken connection is the caller's to notice, and a log of them could be flooded.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    /// Stops counting this connection against the limit on unauthenticated connections.
    fn leave_unauthenticated(&self) {
        self.unauthenticated.remove(self.peer_ip, self.id);
    }
}
