//! The certificate authority of one run, and the certificates that the gateway shows.
//!
//! Both private keys exist only in this process's memory. A certificate holds fixed text, a random
//! key and a name from the run's plan. It has no date of making, so it tells the code nothing about
//! the freeze or about another run.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    PKCS_ECDSA_P256_SHA256, PKCS_ED25519, SerialNumber,
};
use s3diode_types::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::{CertifiedKey, SigningKey};

use super::names::DOMAINS;

/// An Ed25519 key in PKCS #8 is these bytes and then 32 random ones (RFC 8410, section 7).
const ED25519_PKCS8_PREFIX: [u8; 16] = [
    0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20,
];

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Every run pays for this call. The first use of AWS-LC's random generator takes tens of
    /// milliseconds, so the key is Ed25519: it comes from the kernel's random bytes, and signs
    /// without any.
    pub fn new() -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|cause| Error::io(cause.to_string()))?;
        let pkcs8 = PrivatePkcs8KeyDer::from([&ED25519_PKCS8_PREFIX[..], &seed].concat());
        let key =
            KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8, &PKCS_ED25519).map_err(Error::bug)?;

        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "s3diode authority for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = Some(only_domains_of_aws());
        let issuer = CertifiedIssuer::self_signed(params, key).map_err(Error::bug)?;
        Ok(Self(issuer))
    }

    /// The authority's certificate, which holds no secret.
    pub fn certificate_pem(&self) -> String {
        self.0.pem()
    }

    /// The server's side of TLS. A handshake for any name but one of `names` fails.
    pub fn into_acceptor(self, names: Vec<String>) -> Result<TlsAcceptor> {
        let certificates = Certificates {
            authority: self,
            names,
            server_key: OnceLock::new(),
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::bug)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificates));
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

fn only_domains_of_aws() -> NameConstraints {
    let mut permitted_subtrees = Vec::new();
    for (domain, _) in DOMAINS {
        permitted_subtrees.push(GeneralSubtree::DnsName(domain.into()));
    }
    // A list of domains alone would leave every address permitted.
    let excluded_subtrees = vec![
        GeneralSubtree::IpAddress(CidrSubnet::V4([0; 4], [0; 4])),
        GeneralSubtree::IpAddress(CidrSubnet::V6([0; 16], [0; 16])),
    ];
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees,
    }
}

/// Signs a certificate for the one name that a handshake asks for. A certificate for all the names
/// would be larger than clients accept, and a wildcard does not cover a bucket with a dot.
struct Certificates {
    authority: Authority,
    names: Vec<String>,
    /// It is made for the first handshake, which most runs never have.
    server_key: OnceLock<Option<ServerKey>>,
}

/// One P-256 key, as the type that a certificate takes and as the type that a handshake takes.
struct ServerKey {
    pair: KeyPair,
    signer: Arc<dyn SigningKey>,
}

impl ServerKey {
    fn generate() -> Option<Self> {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).ok()?;
        let pkcs8 = PrivatePkcs8KeyDer::from(pair.serialized_der());
        let signer = aws_lc_rs::sign::any_ecdsa_type(&pkcs8.into()).ok()?;
        Some(Self { pair, signer })
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let asked = hello.server_name()?;
        let is_asked = |name: &String| name.eq_ignore_ascii_case(asked);
        let index = self.names.iter().position(is_asked)?;
        let key = self.server_key.get_or_init(ServerKey::generate).as_ref()?;

        let mut params = CertificateParams::new([asked.to_owned()]).ok()?;
        params
            .distinguished_name
            .push(DnType::CommonName, "s3diode gateway");
        // Different certificates of one authority must have different, positive numbers.
        params.serial_number = Some(SerialNumber::from(index as u64 + 1));
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on this extension.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key.pair, &self.authority.0).ok()?;
        let chain = vec![certificate.into()];
        Some(Arc::new(CertifiedKey::new(chain, key.signer.clone())))
    }
}

impl fmt::Debug for Certificates {
    /// Leaves the keys out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Certificates")
    }
}
