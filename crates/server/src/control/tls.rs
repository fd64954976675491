//! Loads a port's certificate chain and private key, at the start and whenever they change.

use std::path::Path;
use std::sync::{Arc, Mutex};

use s3diode_types::text::read_file;
use s3diode_types::{Context, Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::locked::locked;
use super::settings::TlsFiles;
use super::watch::{self, Watch};

const MAX_PEM_BYTES: u64 = 1 << 20;

/// A port's certificate files, which are read again when they change.
#[derive(Debug)]
pub struct Certificate {
    files: TlsFiles,
    watch: Watch,
    current: Arc<Current>,
}

/// The certificate that the next handshake gets.
#[derive(Debug)]
struct Current(Mutex<Arc<CertifiedKey>>);

impl Certificate {
    pub fn read(files: &TlsFiles) -> Result<Self> {
        let key_file = vec![files.private_key.clone()];
        let watch = Watch::before_reading(&files.certificate_chain, key_file);
        let current = Current(Mutex::new(read_pair(files)?));
        Ok(Self {
            files: files.clone(),
            watch,
            current: Arc::new(current),
        })
    }

    /// Makes the server's side of TLS. Clients are not asked for certificates.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::bug)?
            .with_no_client_auth()
            .with_cert_resolver(self.current.clone());
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    /// Uses the files if they have changed, and the key belongs to the certificate. It blocks.
    pub fn reload(&mut self) {
        if let Some(pair) = self.watch.poll(|| read_pair(&self.files)) {
            *locked(&self.current.0) = pair;
            watch::log_reloaded(&self.files.certificate_chain);
        }
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(locked(&self.0).clone())
    }
}

fn read_pair(files: &TlsFiles) -> Result<Arc<CertifiedKey>> {
    let chain = read_chain(&files.certificate_chain)?;
    let key = read_key(&files.private_key)?;
    match CertifiedKey::from_der(chain, key, &crypto::aws_lc_rs::default_provider()) {
        Ok(pair) => Ok(Arc::new(pair)),
        Err(cause) => {
            let chain = files.certificate_chain.display();
            let key = files.private_key.display();
            let error = Error::invalid(format!("cannot use {chain} with {key}: {cause}"));
            Err(error.help("give the server's certificate first, and the key that belongs to it"))
        }
    }
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_pem(path)?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    match chain {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(missing_from(path, "certificate")),
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = read_pem(path)?;
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| missing_from(path, "private key"))
}

fn read_pem(path: &Path) -> Result<String> {
    read_file(path, MAX_PEM_BYTES).context(|| format!("cannot read {}", path.display()))
}

fn missing_from(path: &Path, what: &str) -> Error {
    Error::invalid(format!("{} holds no {what}", path.display()))
        .help("give it as PEM, without a password")
}
