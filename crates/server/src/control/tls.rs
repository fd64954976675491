//! Loads a port's certificate chain and private key.

use std::path::Path;
use std::sync::Arc;

use s3diode_types::text::read_file;
use s3diode_types::{Context, Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::settings::TlsFiles;

const MAX_PEM_BYTES: u64 = 1 << 20;

/// Makes the server's side of TLS. Clients are not asked for certificates.
pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor> {
    let chain = read_chain(&files.certificate_chain)?;
    let key = read_key(&files.private_key)?;
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    match config {
        Ok(config) => Ok(TlsAcceptor::from(Arc::new(config))),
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
