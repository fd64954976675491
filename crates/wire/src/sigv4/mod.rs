//! Checking Signature Version 4, in a header or in a URL.

mod canonical;
mod chain;
mod service;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use aws_lc_rs::hmac;
pub use chain::Chain;
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use s3diode_types::Digest;
pub use service::ServiceClaim;

use self::chain::Signer;
use crate::error::invalid;
use crate::headers::text;
use crate::target::decode;
use crate::{Code, S3Error};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
const PAYLOAD_HEADER: &str = "x-amz-content-sha256";
// S3's own limits.
const MAX_SKEW_SECONDS: i64 = 15 * 60;
const MAX_EXPIRES_SECONDS: i64 = 7 * 86_400;

/// A secret access key. Its `Debug` form does not show the key.
pub struct Secret {
    root: hmac::Key,
    /// The key of the scope that was last signed for. Deriving a key takes four HMACs.
    derived: Mutex<Option<Arc<SigningKey>>>,
}

/// The key that a secret gives for one scope.
#[derive(Debug)]
struct SigningKey {
    /// `DATE/REGION/SERVICE/aws4_request`.
    scope: String,
    hmac: hmac::Key,
}

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self {
            root: hmac::Key::new(hmac::HMAC_SHA256, format!("AWS4{secret}").as_bytes()),
            derived: Mutex::default(),
        }
    }

    fn key_for(&self, scope: &str) -> Arc<SigningKey> {
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = &*derived
            && known.scope == scope
        {
            return known.clone();
        }
        let key = Arc::new(self.derive(scope));
        *derived = Some(key.clone());
        key
    }

    fn derive(&self, scope: &str) -> SigningKey {
        let mut key = self.root.clone();
        for part in scope.split('/') {
            let tag = hmac::sign(&key, part.as_bytes());
            key = hmac::Key::new(hmac::HMAC_SHA256, tag.as_ref());
        }
        SigningKey {
            scope: scope.to_owned(),
            hmac: key,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Proof that a request's head was signed with a secret, and is within its time.
#[derive(Debug)]
#[non_exhaustive]
#[must_use]
pub struct Authentic {
    /// If there is a chain, the body is authentic only if its chunks pass the chain's checks.
    pub chain: Option<Chain>,
}

/// What a request says of its signature. None of it is checked yet.
#[derive(Debug)]
pub struct Claim<'a> {
    request: &'a Parts,
    credential: Cow<'a, str>,
    signed_headers: Cow<'a, str>,
    signature: Cow<'a, str>,
    time: Cow<'a, str>,
    /// For how many seconds a presigned URL is valid. `None` for a signature in a header.
    expires: Option<i64>,
}

impl<'a> Claim<'a> {
    /// Reads the signature from the `Authorization` header or from the URL.
    pub fn of(request: &'a Parts) -> Result<Self, S3Error> {
        let header = text(&request.headers, "authorization")?;
        let algorithm_in_url = parameter(request, "X-Amz-Algorithm");
        match (header, algorithm_in_url) {
            (Some(_), Some(_)) => {
                Err(Code::InvalidArgument.because("Sign in the header or in the URL, not in both."))
            }
            (Some(header), None) => Self::in_header(request, header),
            (None, Some(algorithm)) if algorithm == ALGORITHM => Self::in_url(request),
            (None, Some(_)) => Err(not_version_4()),
            // This parameter marks a URL of Signature Version 2.
            (None, None) if parameter(request, "AWSAccessKeyId").is_some() => Err(not_version_4()),
            (None, None) => Err(Code::AccessDenied
                .because("The request is not signed. Use the run's keys from the environment.")),
        }
    }

    fn in_header(request: &'a Parts, header: &'a str) -> Result<Self, S3Error> {
        let fields = match header.strip_prefix(ALGORITHM) {
            Some(fields) if fields.starts_with(' ') => fields,
            _ => return Err(not_version_4()),
        };
        let time = time_in_headers(&request.headers)?;
        Ok(Self {
            request,
            credential: header_field(fields, "Credential")?.into(),
            signed_headers: header_field(fields, "SignedHeaders")?.into(),
            signature: header_field(fields, "Signature")?.into(),
            time,
            expires: None,
        })
    }

    fn in_url(request: &'a Parts) -> Result<Self, S3Error> {
        let required = |name: &str| parameter(request, name).ok_or_else(|| malformed_url(name));
        let expires = required("X-Amz-Expires")?;
        Ok(Self {
            request,
            credential: required("X-Amz-Credential")?,
            signed_headers: required("X-Amz-SignedHeaders")?,
            signature: required("X-Amz-Signature")?,
            time: required("X-Amz-Date")?,
            expires: Some(parse_expiry(&expires)?),
        })
    }

    /// The access key id that the request claims to be signed with.
    pub fn key_id(&self) -> &str {
        self.credential.split('/').next().unwrap_or_default()
    }

    /// Checks the signature against `secret`. `now` is in seconds since the epoch.
    pub fn verify(&self, secret: &Secret, now: i64) -> Result<Authentic, S3Error> {
        let signed_at = parse_time(&self.time).ok_or_else(|| self.malformed("The date"))?;
        let scope = self.checked_scope()?;
        self.check_time(signed_at, now)?;
        self.check_coverage()?;
        let payload = self.payload()?;
        let signer = Signer {
            key: secret.key_for(scope),
            time: &*self.time,
        };
        self.check_signature(&signer, payload)?;
        let chain = match payload.strip_prefix("STREAMING-") {
            None | Some("UNSIGNED-PAYLOAD-TRAILER") => None,
            Some(kind @ ("AWS4-HMAC-SHA256-PAYLOAD" | "AWS4-HMAC-SHA256-PAYLOAD-TRAILER")) => {
                let has_trailer = kind.ends_with("TRAILER");
                Some(Chain::new(signer, &self.signature, has_trailer))
            }
            Some(_) => {
                return Err(invalid(
                    PAYLOAD_HEADER,
                    "a SHA-256, unsigned, or chunks signed with HMAC",
                ));
            }
        };
        Ok(Authentic { chain })
    }

    fn checked_scope(&self) -> Result<&str, S3Error> {
        // A client signs for `s3express` if the bucket has a directory bucket's name.
        self.scope_for(&["s3", "s3express"])
            .ok_or_else(|| self.malformed("The scope, which is DATE/REGION/s3/aws4_request,"))
    }

    /// The credential's scope, if it is for one of the `services` on the day of the signature. Any
    /// region will do, since s3diode has no regions.
    fn scope_for(&self, services: &[&str]) -> Option<&str> {
        let (_key_id, scope) = self.credential.split_once('/').unwrap_or_default();
        if let Some(day) = self.time.get(..8)
            && let Some(up_to_service) = scope.strip_suffix("/aws4_request")
            && let Some((day_and_region, service)) = up_to_service.rsplit_once('/')
            && services.contains(&service)
            && let Some((scope_day, region)) = day_and_region.split_once('/')
            && scope_day == day
            && region.len() <= 64
            && !region.contains('/')
        {
            return Some(scope);
        }
        None
    }

    fn check_time(&self, signed_at: i64, now: i64) -> Result<(), S3Error> {
        match self.expires {
            None if (now - signed_at).abs() > MAX_SKEW_SECONDS => Err(Code::RequestTimeTooSkewed
                .because("The request's time is over 15 minutes from the gateway's.")),
            Some(_) if signed_at > now + MAX_SKEW_SECONDS => {
                Err(Code::AccessDenied.because("Request is not valid yet"))
            }
            Some(expires) if now > signed_at + expires => {
                Err(Code::AccessDenied.because("Request has expired"))
            }
            _ => Ok(()),
        }
    }

    /// Checks that the signature covers every header that can choose the bucket or the operation.
    fn check_coverage(&self) -> Result<(), S3Error> {
        let Parts { headers, uri, .. } = self.request;
        let host = text(headers, "host")?;
        if self.signed_headers.len() > 8192
            || !self.signed_headers.split(';').is_sorted_by(|a, b| a < b)
        {
            return Err(self.malformed("The sorted list of signed headers"));
        }
        // A host in the URI outranks the header, but only the header is signed.
        let has_other_host = uri
            .authority()
            .is_some_and(|authority| Some(authority.as_str()) != host);
        // The payload header is part of the canonical request even if the list leaves it out.
        let has_unsigned_header = headers
            .keys()
            .map(HeaderName::as_str)
            .any(|name| name.starts_with("x-amz-") && name != PAYLOAD_HEADER && !self.signs(name));
        if !self.signs("host") || has_other_host || has_unsigned_header {
            return Err(
                Code::AccessDenied.because("The host and every x-amz- header have to be signed.")
            );
        }
        Ok(())
    }

    fn signs(&self, header: &str) -> bool {
        self.signed_headers
            .split(';')
            .any(|signed| signed == header)
    }

    /// What the signature says of the body: its hash, or how it is sent.
    fn payload(&self) -> Result<&str, S3Error> {
        match text(&self.request.headers, PAYLOAD_HEADER)? {
            Some(payload) => Ok(payload),
            None if self.is_in_url() => Ok(UNSIGNED),
            None => {
                Err(Code::InvalidRequest.because("A signed request needs x-amz-content-sha256."))
            }
        }
    }

    fn check_signature(&self, signer: &Signer<&str>, payload: &str) -> Result<(), S3Error> {
        let holds_for = |path: &str| {
            let request = canonical::request(self.request, path, &self.signed_headers, payload);
            let hash = Digest::of(&request).to_hex();
            signer.signed(ALGORITHM, &[&hash], &self.signature)
        };
        let sent_path = self.request.uri.path();
        let canonical_path = canonical::path(sent_path);
        if holds_for(&canonical_path) {
            return Ok(());
        }
        // Some clients sign the path as they sent it, and not in its canonical form.
        if canonical_path != sent_path && holds_for(sent_path) {
            return Ok(());
        }
        Err(mismatch())
    }

    fn is_in_url(&self) -> bool {
        self.expires.is_some()
    }

    fn malformed(&self, part: &str) -> S3Error {
        if self.is_in_url() {
            malformed_url(part)
        } else {
            malformed_header(part)
        }
    }
}

/// The decoded value of a query parameter.
fn parameter<'a>(request: &'a Parts, name: &str) -> Option<Cow<'a, str>> {
    let pairs = request.uri.query()?.split('&');
    pairs
        .filter_map(|pair| value_of(pair, name))
        .find_map(|value| decode(value).ok())
}

/// One of the comma-separated fields of an `Authorization` header.
fn header_field<'a>(fields: &'a str, name: &str) -> Result<&'a str, S3Error> {
    fields
        .split(',')
        .find_map(|field| value_of(field.trim(), name))
        .ok_or_else(|| malformed_header(name))
}

/// The value in `NAME=VALUE`, if the pair has this name.
fn value_of<'a>(pair: &'a str, name: &str) -> Option<&'a str> {
    pair.strip_prefix(name)?.strip_prefix('=')
}

/// The time of a signature in a header: `x-amz-date`, or else `Date` in the same format.
fn time_in_headers(headers: &HeaderMap) -> Result<Cow<'_, str>, S3Error> {
    if let Some(time) = text(headers, "x-amz-date")? {
        return Ok(time.into());
    }
    match text(headers, "date")?.and_then(time_of_http_date) {
        Some(time) => Ok(time.into()),
        None => Err(malformed_header("x-amz-date")),
    }
}

fn time_of_http_date(date: &str) -> Option<String> {
    let time = httpdate::parse_http_date(date).ok()?;
    let time = jiff::Timestamp::try_from(time).ok()?;
    Some(time.strftime("%Y%m%dT%H%M%SZ").to_string())
}

/// The seconds since the epoch of a time like `20260301T120000Z`. No other spelling is accepted.
fn parse_time(time: &str) -> Option<i64> {
    let has_format = time.bytes().enumerate().all(|(index, byte)| match index {
        8 => byte == b'T',
        15 => byte == b'Z',
        _ => byte.is_ascii_digit(),
    });
    if time.len() != 16 || !has_format {
        return None;
    }
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second())
}

fn parse_expiry(text: &str) -> Result<i64, S3Error> {
    match text.parse() {
        Ok(seconds @ 0..=MAX_EXPIRES_SECONDS) => Ok(seconds),
        _ => Err(malformed_url("X-Amz-Expires, which is at most a week,")),
    }
}

fn malformed_header(part: &str) -> S3Error {
    Code::AuthorizationHeaderMalformed.because(missing_or_wrong(part))
}

fn malformed_url(part: &str) -> S3Error {
    Code::AuthorizationQueryParametersError.because(missing_or_wrong(part))
}

fn missing_or_wrong(part: &str) -> String {
    format!("{part} is missing from the signature, or wrong.")
}

fn not_version_4() -> S3Error {
    Code::AccessDenied.because("Only Signature Version 4 is accepted. Use AWS4-HMAC-SHA256.")
}

fn mismatch() -> S3Error {
    Code::SignatureDoesNotMatch
        .because("The signature is not the one that the run's secret key gives.")
}
