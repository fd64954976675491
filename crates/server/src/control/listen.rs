//! The two listening sockets, and the URLs under which they are reached.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use s3diode_engine::CancellationToken;
use s3diode_engine::served::{Strangers, accept};
use s3diode_types::text::read_file;
use s3diode_types::{Context, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::Side;
use super::routes::Api;

/// For a handshake, and for the head of each request.
const HEAD_TIME: Duration = Duration::from_secs(30);
const BACKLOG: u32 = 4096;

/// `HOST:PORT`, or `:PORT` for every IPv4 address.
#[derive(Clone, Copy, Debug)]
pub struct Address(SocketAddr);

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = match text.trim().to_ascii_lowercase().split_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => bracketed(text.trim()),
        };
        text.parse().map(Self).map_err(|_| {
            Error::new("it is not an IP address and a port")
                .help("write it like 10.0.0.5:7733 or [::]:7733")
        })
    }
}

/// Kubernetes gives a pod's IPv6 address without brackets.
fn bracketed(text: &str) -> String {
    match text.rsplit_once(':') {
        Some((host, port)) if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        _ => text.to_owned(),
    }
}

/// A scheme, a host and perhaps a port.
#[derive(Clone, Debug)]
pub struct Url(http::Uri);

impl Url {
    pub fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let is_bare = |url: &http::Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.path() == "/"
                && !text.contains(['@', '?', '#'])
        };
        let url = text.parse().ok().filter(is_bare);
        url.map(Self).ok_or_else(|| {
            Error::new("it is not the URL of a server").help("write it like http://10.0.0.5:7733")
        })
    }
}

/// How a port is reached.
#[derive(Clone, Debug)]
pub struct Origin {
    pub address: SocketAddr,
    advertised: Option<Url>,
    has_tls: bool,
}

impl Origin {
    /// `seen` is this host's address as the caller reached it.
    pub fn url(&self, seen: IpAddr) -> String {
        let address = if self.address.ip().is_unspecified() {
            SocketAddr::new(seen, self.address.port())
        } else {
            self.address
        };
        match &self.advertised {
            Some(Url(url)) => url.to_string().trim_end_matches('/').to_owned(),
            None => format!(
                "{}://{address}",
                if self.has_tls { "https" } else { "http" }
            ),
        }
    }
}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub origin: Origin,
}

impl Listener {
    pub async fn bind(
        Side {
            listen: Address(address),
            advertise,
            tls,
        }: &Side,
        flag: &str,
    ) -> Result<Self> {
        let tls = tls
            .as_ref()
            .map(|(chain, key)| acceptor(chain, key))
            .transpose()?;
        let listen = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket
                .set_reuseaddr(true)
                .and_then(|()| socket.set_keepalive(true))?;
            socket.bind(*address).and_then(|()| socket.listen(BACKLOG))
        };
        let socket = listen().map_err(|cause| {
            Error::from(cause).help("give an address of this host, and a port that is free")
        });
        let socket = socket.context(|| format!("cannot use {flag} {address}"))?;
        let origin = Origin {
            address: socket.local_addr()?,
            advertised: advertise.clone(),
            has_tls: tls.is_some(),
        };
        Ok(Self {
            socket,
            tls,
            origin,
        })
    }

    /// `max_strangers` is for the connections that have not shown the token.
    pub async fn serve(self, api: Arc<Api>, max_strangers: usize) -> Infallible {
        let (strangers, mut id) = (Arc::new(Strangers::new(max_strangers)), 0);
        loop {
            let (stream, from) = accept(&self.socket).await;
            let seen = stream
                .local_addr()
                .unwrap_or(self.origin.address)
                .ip()
                .to_canonical();
            let (api, tls, strangers, end) = (
                api.clone(),
                self.tls.clone(),
                strangers.clone(),
                CancellationToken::new(),
            );
            id += 1;
            strangers.add(from.ip(), id, end.clone());
            tokio::spawn(async move {
                let leave = || strangers.remove(from.ip(), id);
                let talk = async {
                    match tls {
                        None => converse(stream, &api, seen, &leave).await,
                        Some(tls) => {
                            if let Ok(Ok(stream)) =
                                tokio::time::timeout(HEAD_TIME, tls.accept(stream)).await
                            {
                                converse(stream, &api, seen, &leave).await;
                            }
                        }
                    }
                };
                end.run_until_cancelled(talk).await;
                leave();
            });
            tokio::task::yield_now().await;
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    api: &Arc<Api>,
    seen: IpAddr,
    on_token: impl Fn(),
) {
    let service = service_fn(|request: http::Request<_>| {
        let (request, body) = request.into_parts();
        if api.is_authorised(&request) {
            on_token();
        }
        async move { Ok::<_, Infallible>(api.answer(request, body, seen).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(64 << 10);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

fn acceptor(chain_path: &Path, key_path: &Path) -> Result<TlsAcceptor> {
    let read = |path: &Path| {
        read_file(path, 1 << 20).context(|| format!("cannot read {}", path.display()))
    };
    let lacks = |path: &Path, what: &str| {
        Error::new(format!("{} holds no {what}", path.display()))
            .help("give it as PEM, without a password")
    };
    let chain =
        CertificateDer::pem_slice_iter(read(chain_path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| lacks(chain_path, "certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(read(key_path)?.as_bytes())
        .map_err(|_| lacks(key_path, "private key"))?;
    let config =
        ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let config = config.map_err(|cause| {
        Error::new(format!(
            "cannot use {} with {}: {cause}",
            chain_path.display(),
            key_path.display()
        ))
        .help("give the server's certificate first, and the key that belongs to it")
    })?;
    Ok(Arc::new(config).into())
}
