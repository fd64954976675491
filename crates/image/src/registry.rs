//! Asking a registry for an image's documents and blobs.

use std::io::{self, Cursor, Read};
use std::net::Ipv4Addr;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use oci_client::client::{ClientConfig, ClientProtocol, SizedStream};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Client, Reference, RegistryOperation};
use s3diode_types::{Error, ErrorKind, LabelledDigest, Result, Span};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::credentials::{self, Credentials};
use crate::source::Source;
use crate::stream::{interrupted, read_document};

/// How long one answer, or the next piece of a blob, may take.
pub const PATIENCE: Duration = Duration::from_secs(30);
const DOCUMENT_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// Nothing can listen on port 0. As the proxy for plain HTTP, this address keeps a registry from
/// sending the client, and its credentials, to a token service or a redirect without TLS.
const NO_PLAIN_HTTP: &str = "http://127.0.0.1:0";
const LOOPBACK_HOSTS: &str = "localhost,127.0.0.0/8";
/// An error quotes at most this many characters of what a registry has said.
const MAX_QUOTED: usize = 300;

/// One repository of a registry. An error of the kind `Unavailable` means that the registry is down.
pub struct Registry<'a> {
    client: Client,
    reference: Reference,
    credentials: Credentials,
    stop: &'a CancellationToken,
}

impl<'a> Registry<'a> {
    /// Signs in, and returns the digest that the reference stands for now.
    pub fn connect(
        reference: Reference,
        patience: Duration,
        stop: &'a CancellationToken,
    ) -> Result<(Self, LabelledDigest)> {
        let is_local = is_loopback(reference.registry());
        let protocol = if is_local {
            ClientProtocol::Http
        } else {
            ClientProtocol::Https
        };
        let mut registry = Self {
            client: client(protocol, is_local)?,
            credentials: find_credentials(reference.registry(), stop)?,
            reference,
            stop,
        };
        let mut answer = wait(registry.current_digest(), patience, stop)?;
        // A registry on the loopback may have TLS all the same.
        if is_local && answer.as_ref().is_err_and(may_want_tls) {
            registry.client = client(ClientProtocol::Https, is_local)?;
            let with_tls = wait(registry.current_digest(), patience, stop)?;
            if !with_tls.as_ref().is_err_and(may_want_tls) {
                answer = with_tls;
            }
        }
        let digest = answer.map_err(|cause| registry.explain(cause))?.parse()?;
        Ok((registry, digest))
    }

    async fn current_digest(&self) -> Result<String, OciDistributionError> {
        let auth = &self.credentials.auth;
        let signed_in = self
            .client
            .auth(&self.reference, auth, RegistryOperation::Pull);
        signed_in.await?;
        self.client
            .fetch_manifest_digest(&self.reference, auth)
            .await
    }

    fn explain(&self, cause: OciDistributionError) -> Error {
        let registry = self.reference.registry();
        let said: String = innermost(&cause).chars().take(MAX_QUOTED).collect();
        match kind_of(&cause) {
            ErrorKind::Forbidden => {
                let how = self.credentials.description;
                // The client library does not say with which status a sign-in has failed.
                Error::upstream(format!("{registry} refused access {how}")).help(format!(
                    "check the name, and run `docker login {registry}`; if its sign-in is down, \
                     name a cached image by its digest"
                ))
            }
            ErrorKind::NotFound => Error::not_found(format!("{registry} does not have it"))
                .help("check the name and the tag or digest"),
            ErrorKind::Unavailable => down(&said),
            _ => Error::upstream(format!("{registry} gave a wrong answer ({said})"))
                .help("check that the name is that of an image, or push the image again"),
        }
    }
}

impl Source for Registry<'_> {
    fn document(&self, digest: LabelledDigest) -> Result<Vec<u8>> {
        let reference = self.reference.clone_with_digest(digest.to_string());
        let auth = &self.credentials.auth;
        let request = self
            .client
            .pull_manifest_raw(&reference, auth, &DOCUMENT_TYPES);
        let answer = wait(request, PATIENCE, self.stop)?;
        let (bytes, _) = answer.map_err(|cause| self.explain(cause))?;
        read_document(&bytes[..])
    }

    /// A blob is asked for by its digest alone, so the `urls` that a manifest may name are never used.
    fn blob(&self, digest: LabelledDigest) -> Result<Box<dyn Read + '_>> {
        let digest = digest.to_string();
        let request = self
            .client
            .pull_blob_stream(&self.reference, digest.as_str());
        let answer = wait(request, PATIENCE, self.stop)?;
        Ok(Box::new(Download {
            pieces: answer.map_err(|cause| self.explain(cause))?,
            piece: Cursor::default(),
            stop: self.stop,
        }))
    }
}

/// The body of a blob, as it arrives.
struct Download<'a> {
    pieces: SizedStream,
    piece: Cursor<Vec<u8>>,
    stop: &'a CancellationToken,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.piece.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            match wait(self.pieces.next(), PATIENCE, self.stop).map_err(io::Error::other)? {
                None => return Ok(0),
                Some(Ok(piece)) => self.piece = Cursor::new(piece.into()),
                Some(Err(cause)) => return Err(io::Error::other(down(&innermost(&cause)))),
            }
        }
    }
}

fn client(protocol: ClientProtocol, is_local: bool) -> Result<Client> {
    let mut config = ClientConfig {
        protocol,
        http_proxy: Some(NO_PLAIN_HTTP.to_owned()),
        ..ClientConfig::default()
    };
    if is_local {
        config.no_proxy = Some(LOOPBACK_HOSTS.to_owned());
    } else if let Some(proxy) = variable(["HTTPS_PROXY", "https_proxy"]) {
        config.https_proxy = Some(proxy);
        config.no_proxy = variable(["NO_PROXY", "no_proxy"]);
    }
    Client::try_from(config).map_err(|cause| {
        Error::unsupported(format!("cannot set up HTTPS ({})", innermost(&cause))).help(
            "install the system's CA certificates or set SSL_CERT_FILE, and check HTTPS_PROXY",
        )
    })
}

/// The first of the variables that is set and not empty.
fn variable(names: [&str; 2]) -> Option<String> {
    let mut values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.find(|value| !value.is_empty())
}

/// `registry` is a host, with or without a port.
fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: Ipv4Addr| address.is_loopback())
}

/// A credential helper is a program that may hang, so it gets a thread that nothing has to wait for.
fn find_credentials(registry: &str, stop: &CancellationToken) -> Result<Credentials> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let registry = registry.to_owned();
    std::thread::Builder::new().spawn(move || {
        let _ = sender.send(credentials::stored_for(&registry));
    })?;
    match wait(receiver, PATIENCE, stop) {
        Ok(found) => found.map_err(Error::bug),
        Err(error) if error.kind == ErrorKind::Interrupted => Err(error),
        Err(_) => Err(Error::upstream("Docker's credential helper did not answer")
            .help("unlock its store, or check the helper that Docker's config.json names")),
    }
}

/// Blocks until the work is done, the time is up or the run is stopped.
fn wait<T>(work: impl Future<Output = T>, most: Duration, stop: &CancellationToken) -> Result<T> {
    // The client library panics on a token that cannot be a header's value.
    let work = AssertUnwindSafe(work).catch_unwind();
    let in_time = tokio::time::timeout(most, work);
    match Handle::current().block_on(stop.run_until_cancelled(in_time)) {
        None => Err(interrupted()),
        Some(Err(_)) => Err(down(&format!("no answer in {}", Span(most)))),
        Some(Ok(Err(_))) => Err(Error::upstream(
            "the registry gave an answer that cannot be used",
        )),
        Some(Ok(Ok(done))) => Ok(done),
    }
}

/// A TLS server hangs up on a plain request, or answers it with the status 400.
fn may_want_tls(cause: &OciDistributionError) -> bool {
    matches!(
        cause,
        OciDistributionError::RequestError(_) | OciDistributionError::ServerError { code: 400, .. }
    )
}

fn kind_of(cause: &OciDistributionError) -> ErrorKind {
    use OciDistributionError::{
        AuthenticationFailure, RegistryError, RequestError, ServerError, UnauthorizedError,
    };

    match cause {
        AuthenticationFailure(_) | UnauthorizedError { .. } | ServerError { code: 403, .. } => {
            ErrorKind::Forbidden
        }
        ServerError { code: 404, .. } => ErrorKind::NotFound,
        RequestError(_)
        | ServerError {
            code: 429 | 500.., ..
        } => ErrorKind::Unavailable,
        RegistryError { envelope, .. } => match envelope.errors.first().map(|error| &error.code) {
            Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => ErrorKind::Forbidden,
            Some(OciErrorCode::Toomanyrequests) => ErrorKind::Unavailable,
            Some(
                OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound,
            ) => ErrorKind::NotFound,
            _ => ErrorKind::Upstream,
        },
        _ => ErrorKind::Upstream,
    }
}

/// The first cause of a failure. The outer errors name the URL, which may be a signed one.
fn innermost(mut cause: &(dyn std::error::Error + 'static)) -> String {
    if let Some(OciDistributionError::ServerError { code, .. }) = cause.downcast_ref() {
        return format!("the status was {code}");
    }
    if let Some(OciDistributionError::RegistryError { envelope, .. }) = cause.downcast_ref() {
        return envelope.to_string();
    }
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}

fn down(cause: &str) -> Error {
    let message = format!("the registry is not available ({cause})");
    Error::of_kind(ErrorKind::Unavailable, message).help(
        "check the name and the network, and try again; only a registry on the loopback may lack TLS",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loopback_itself_counts_as_the_loopback() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "127.8.0.1"] {
            assert!(is_loopback(registry), "{registry}");
        }
        for registry in [
            "localhost.example",
            "127.0.0.1.example:5000",
            "10.0.0.1",
            "0.0.0.0",
        ] {
            assert!(!is_loopback(registry), "{registry}");
        }
    }
}
