//! The certificate authorities that `AWS_CA_BUNDLE` or a profile's `ca_bundle` names.

use std::path::Path;

use aws_sdk_s3::config::interceptors::BeforeSerializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, SharedHttpClient};
use aws_sdk_s3::error::BoxError;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use s3diode_types::text::read_file;
use s3diode_types::{Error, Result, expand_tilde};
use tokio_rustls::rustls::RootCertStore;

use super::profile::Profile;

/// A bundle of every public authority has about 230 KB.
const MAX_BYTES: u64 = 4 << 20;

/// A client that trusts the bundle's authorities and no others. It is `None` if no bundle is named.
pub(super) fn http_client(profile: &Profile) -> Result<Option<SharedHttpClient>> {
    let (path, setting) = if let Some(path) = std::env::var_os("AWS_CA_BUNDLE") {
        (path, "AWS_CA_BUNDLE".to_owned())
    } else if let Some(path) = profile.get("ca_bundle") {
        let setting = format!("ca_bundle in the profile \"{}\"", profile.name());
        (path.into(), setting)
    } else {
        return Ok(None);
    };
    let path = expand_tilde(Path::new(&path));
    match read_certificates(&path) {
        Ok(pem) => Ok(Some(client_that_trusts(pem)?)),
        // The kind is that of missing credentials: the fault is the host's, and never a request's.
        Err(cause) => Err(Error::upstream(cause.message)
            .within(format!("cannot use the CA bundle \"{}\"", path.display()))
            .help(format!(
                "set {setting} to a PEM file of certificates, or remove that setting"
            ))),
    }
}

/// Checks everything that the SDK assumes, because the SDK panics on a certificate that it cannot parse.
fn read_certificates(path: &Path) -> Result<String> {
    // Opening a named pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(Error::invalid("it is not a regular file"));
    }
    // In a bundle that was joined from several files, a byte order mark would hide the next certificate.
    let pem = read_file(path, MAX_BYTES)?.replace('\u{feff}', "");
    let mut authorities = RootCertStore::empty();
    for (index, section) in CertificateDer::pem_slice_iter(pem.as_bytes()).enumerate() {
        let number = index + 1;
        let Ok(certificate) = section else {
            return Err(Error::invalid(format!(
                "certificate {number} is not valid PEM"
            )));
        };
        if authorities.add(certificate).is_err() {
            return Err(Error::invalid(format!(
                "certificate {number} is not valid X.509"
            )));
        }
    }
    if authorities.is_empty() {
        return Err(Error::invalid("it has no certificate"));
    }
    Ok(pem)
}

/// Builds the client as the SDK builds its default client. The SDK's simpler `build_https` would
/// ignore `HTTPS_PROXY`.
fn client_that_trusts(pem: String) -> Result<SharedHttpClient> {
    let authorities = TrustStore::empty().with_pem_certificate(pem);
    let tls = TlsContext::builder()
        .with_trust_store(authorities)
        .build()
        .map_err(Error::bug)?;
    Ok(
        Builder::new().build_with_connector_fn(move |settings, components| {
            let mut connector = Connector::builder()
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(tls.clone())
                .proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            if let Some(components) = components {
                connector.set_sleep_impl(components.sleep_impl());
            }
            connector.build()
        }),
    )
}

/// Fails every request before credentials are loaded for it. A bundle that cannot be used must not
/// leave the system's authorities trusted in its place.
#[derive(Debug)]
pub(super) struct SendNothing(pub Error);

impl Intercept for SendNothing {
    fn name(&self) -> &'static str {
        "SendNothing"
    }

    fn read_before_execution(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Err(self.0.clone().into())
    }
}
