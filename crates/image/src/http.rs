//! HTTP for registries: who may be asked without TLS, how long an answer may take, and how much of it is read.

use std::time::Duration;

use reqwest::{Client, NoProxy, Proxy, RequestBuilder, Response};
use s3diode_types::{Error, ErrorKind, Result, Span};
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::stream::interrupted;

/// How long one answer, or the next piece of a blob, may take.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Nothing can listen on port 0. As the proxy for plain HTTP, this address keeps a registry on the
/// loopback from sending the client, and its credentials, to another host without TLS.
const NO_PLAIN_HTTP: &str = "http://127.0.0.1:0";
const LOOPBACK_HOSTS: &str = "localhost,127.0.0.0/8";
/// An error quotes at most this many characters of what a server has said.
const MAX_QUOTED: usize = 300;

/// The server that is asked, as errors name it.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    Registry,
    TokenService,
}

impl Server {
    fn name(self) -> &'static str {
        match self {
            Self::Registry => "the registry",
            Self::TokenService => "the registry's token service",
        }
    }

    /// The error for a server that is down. Only this error has the kind `Unavailable`.
    pub fn down(self, cause: &str) -> Error {
        let message = format!("{} is not available ({})", self.name(), quoted(cause));
        Error::of_kind(ErrorKind::Unavailable, message).help(
            "check the name and the network, and try again; only a registry on the loopback may lack TLS",
        )
    }

    pub fn wrong_answer(self, cause: &str) -> Error {
        let message = format!("{} gave a wrong answer ({})", self.name(), quoted(cause));
        Error::upstream(message)
            .help("check that the name is that of an image, or push the image again")
    }

    /// Names only the first cause. The outer errors name the URL, which may be a signed one.
    fn failed(self, failure: &reqwest::Error) -> Error {
        self.down(&innermost(failure))
    }
}

/// The time that several steps have together.
#[derive(Clone, Copy, Debug)]
pub struct Deadline<'a> {
    allowed: Duration,
    end: Instant,
    stop: &'a CancellationToken,
}

impl<'a> Deadline<'a> {
    pub fn after(allowed: Duration, stop: &'a CancellationToken) -> Self {
        Self {
            allowed,
            end: Instant::now() + allowed,
            stop,
        }
    }

    /// Blocks until the work is done, the time is up or the run is stopped.
    pub fn wait<T>(self, server: Server, work: impl Future<Output = T>) -> Result<T> {
        let in_time = tokio::time::timeout_at(self.end, work);
        match Handle::current().block_on(self.stop.run_until_cancelled(in_time)) {
            None => Err(interrupted()),
            Some(Err(_)) => Err(server.down(&format!("no answer in {}", Span(self.allowed)))),
            Some(Ok(done)) => Ok(done),
        }
    }

    /// Returns once the answer's headers have arrived. None of its body has been read.
    pub fn send(self, server: Server, request: RequestBuilder) -> Result<Response> {
        let sent = self.wait(server, request.send())?;
        sent.map_err(|failure| server.failed(&failure))
    }

    /// The next piece of the body, or `None` at its end.
    pub fn piece(self, server: Server, answer: &mut Response) -> Result<Option<Vec<u8>>> {
        match self.wait(server, answer.chunk())? {
            Ok(piece) => Ok(piece.map(Vec::from)),
            Err(failure) => Err(server.failed(&failure)),
        }
    }

    /// The whole body, or `None` as soon as more than `max_bytes` of it have arrived.
    pub fn body(
        self,
        server: Server,
        mut answer: Response,
        max_bytes: u64,
    ) -> Result<Option<Vec<u8>>> {
        let mut body = Vec::new();
        while let Some(piece) = self.piece(server, &mut answer)? {
            if (body.len() + piece.len()) as u64 > max_bytes {
                return Ok(None);
            }
            body.extend(piece);
        }
        Ok(Some(body))
    }
}

/// The client for a registry. `is_local` says that the registry is on the loopback.
pub fn client(is_local: bool) -> Result<Client> {
    build_client(is_local).map_err(|cause| {
        Error::unsupported(format!("cannot set up HTTPS ({})", innermost(&cause))).help(
            "install the system's CA certificates or set SSL_CERT_FILE, and check HTTPS_PROXY",
        )
    })
}

fn build_client(is_local: bool) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("s3diode/", env!("CARGO_PKG_VERSION")))
        .https_only(!is_local)
        .no_proxy();
    if is_local {
        let loopback = NoProxy::from_string(LOOPBACK_HOSTS);
        builder = builder.proxy(Proxy::http(NO_PLAIN_HTTP)?.no_proxy(loopback));
    } else if let Some(proxy) = variable(["HTTPS_PROXY", "https_proxy"]) {
        let exceptions = variable(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        builder = builder.proxy(Proxy::https(proxy)?.no_proxy(NoProxy::from_string(&exceptions)));
    }
    builder.build()
}

/// The first of the variables that is set and not empty.
fn variable(names: [&str; 2]) -> Option<String> {
    let mut values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.find(|value| !value.is_empty())
}

fn innermost(mut cause: &(dyn std::error::Error + 'static)) -> String {
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}

fn quoted(said: &str) -> String {
    said.chars().take(MAX_QUOTED).collect()
}
