//! Checking Signature Version 4, in a header or in a URL.

mod canonical;
mod chain;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use aws_lc_rs::hmac;
pub use chain::Chain;
use http::request::Parts;
use s3diode_types::Digest;

use crate::headers::text;
use crate::target::decode;
use crate::{Code, S3Error};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
const PAYLOAD_HEADER: &str = "x-amz-content-sha256";
// S3's own limits.
const MAX_SKEW_SECONDS: i64 = 15 * 60;
const MAX_EXPIRES_SECONDS: i64 = 7 * 86_400;

/// A secret key. It never shows itself.
pub struct Secret {
    root: hmac::Key,
    /// The scope that was last signed for, and its key.
    derived: Mutex<Option<Arc<(String, hmac::Key)>>>,
}

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self {
            root: hmac::Key::new(hmac::HMAC_SHA256, format!("AWS4{secret}").as_bytes()),
            derived: Mutex::default(),
        }
    }

    fn key_for(&self, scope: &str) -> Arc<(String, hmac::Key)> {
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        derived.take_if(|known| known.0 != scope);
        let step = |key: hmac::Key, part: &str| {
            hmac::Key::new(
                hmac::HMAC_SHA256,
                hmac::sign(&key, part.as_bytes()).as_ref(),
            )
        };
        derived
            .get_or_insert_with(|| {
                Arc::new((
                    scope.to_owned(),
                    scope.split('/').fold(self.root.clone(), step),
                ))
            })
            .clone()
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
    /// The body counts only if its chunks are signed by this.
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
    /// Of a presigned URL.
    expires: Option<i64>,
}

impl<'a> Claim<'a> {
    pub fn of(request: &'a Parts) -> Result<Self, S3Error> {
        let parameter = |name: &str| {
            let mut pairs = request.uri.query()?.split('&');
            pairs.find_map(|pair| decode(pair.strip_prefix(name)?.strip_prefix('=')?).ok())
        };
        match (
            text(&request.headers, "authorization")?,
            parameter("X-Amz-Algorithm"),
        ) {
            (Some(_), Some(_)) => {
                Err(Code::InvalidArgument.because("Sign in the header or in the URL, not in both."))
            }
            (Some(header), None)
                if let Some(fields) = header
                    .strip_prefix(ALGORITHM)
                    .filter(|rest| rest.starts_with(' ')) =>
            {
                let field = |name: &str| {
                    let found = fields
                        .split(',')
                        .find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
                    found
                        .map(Cow::Borrowed)
                        .ok_or_else(|| malformed(false, name))
                };
                let time = match text(&request.headers, "x-amz-date")? {
                    Some(time) => time.into(),
                    None => text(&request.headers, "date")?
                        .and_then(basic_time)
                        .ok_or_else(|| malformed(false, "x-amz-date"))?
                        .into(),
                };
                let (credential, signed_headers) = (field("Credential")?, field("SignedHeaders")?);
                Ok(Self {
                    request,
                    credential,
                    signed_headers,
                    signature: field("Signature")?,
                    time,
                    expires: None,
                })
            }
            (None, Some(algorithm)) if algorithm == ALGORITHM => {
                let field = |name: &str| parameter(name).ok_or_else(|| malformed(true, name));
                let expires = field("X-Amz-Expires")?
                    .parse()
                    .ok()
                    .filter(|seconds| (0..=MAX_EXPIRES_SECONDS).contains(seconds));
                Ok(Self {
                    request,
                    credential: field("X-Amz-Credential")?,
                    signed_headers: field("X-Amz-SignedHeaders")?,
                    signature: field("X-Amz-Signature")?,
                    time: field("X-Amz-Date")?,
                    expires: Some(expires.ok_or_else(|| {
                        malformed(true, "X-Amz-Expires, which is at most a week,")
                    })?),
                })
            }
            (None, None) if parameter("AWSAccessKeyId").is_none() => Err(Code::AccessDenied
                .because("The request is not signed. Use the run's keys from the environment.")),
            _ => Err(Code::AccessDenied
                .because("Only Signature Version 4 is accepted. Use AWS4-HMAC-SHA256.")),
        }
    }

    pub fn key_id(&self) -> &str {
        self.credential.split('/').next().unwrap_or_default()
    }

    /// `now` is in seconds since the epoch. Any region will do, since a key is good for one run alone.
    pub fn verify(&self, secret: &Secret, now: i64) -> Result<Authentic, S3Error> {
        let is_url = self.expires.is_some();
        let scope = self
            .credential
            .split_once('/')
            .map_or("", |(_, scope)| scope);
        let signed_at = seconds(&self.time).ok_or_else(|| malformed(is_url, "The date"))?;
        let region = scope
            .strip_suffix("/s3/aws4_request")
            .and_then(|rest| rest.strip_prefix(&self.time[..8])?.strip_prefix('/'));
        if region.is_none_or(|region| region.len() > 64 || region.contains('/')) {
            return Err(malformed(
                is_url,
                "The scope, which is DATE/REGION/s3/aws4_request,",
            ));
        }
        match self.expires {
            None if (now - signed_at).abs() > MAX_SKEW_SECONDS => {
                return Err(Code::RequestTimeTooSkewed
                    .because("The request's time is over 15 minutes from the gateway's."));
            }
            Some(_) if signed_at > now + MAX_SKEW_SECONDS => {
                return Err(Code::AccessDenied.because("Request is not valid yet"));
            }
            Some(expires) if now > signed_at + expires => {
                return Err(Code::AccessDenied.because("Request has expired"));
            }
            _ => {}
        }
        self.check_coverage()?;
        let payload = match text(&self.request.headers, PAYLOAD_HEADER)? {
            Some(payload) => payload,
            None if is_url => UNSIGNED,
            None => {
                return Err(
                    Code::InvalidRequest.because("A signed request needs x-amz-content-sha256.")
                );
            }
        };
        let signer = chain::Signer {
            key: secret.key_for(scope),
            time: &*self.time,
        };
        let holds = |path: &str| {
            let request = canonical::request(self.request, path, &self.signed_headers, payload);
            signer.signed(
                ALGORITHM,
                &[&Digest::of(&request).to_hex()],
                &self.signature,
            )
        };
        // S3 signs the path in its one spelling. Some clients sign it as they sent it.
        let (sent, spelled) = (
            self.request.uri.path(),
            canonical::path(self.request.uri.path()),
        );
        if !(holds(&spelled) || spelled != sent && holds(sent)) {
            return Err(mismatch());
        }
        let chain = match payload.strip_prefix("STREAMING-") {
            None | Some("UNSIGNED-PAYLOAD-TRAILER") => None,
            Some(kind @ ("AWS4-HMAC-SHA256-PAYLOAD" | "AWS4-HMAC-SHA256-PAYLOAD-TRAILER")) => Some(
                Chain::new(signer, &self.signature, kind.ends_with("TRAILER")),
            ),
            Some(_) => {
                return Err(crate::route::invalid(
                    PAYLOAD_HEADER,
                    "a SHA-256, unsigned, or chunks signed with HMAC",
                ));
            }
        };
        Ok(Authentic { chain })
    }

    /// Whatever chooses the bucket or the operation has to be signed.
    fn check_coverage(&self) -> Result<(), S3Error> {
        let Parts { headers, uri, .. } = self.request;
        let is_signed = |name: &str| self.signed_headers.split(';').any(|signed| signed == name);
        let is_covered =
            |name: &str| !name.starts_with("x-amz-") || name == PAYLOAD_HEADER || is_signed(name);
        let host = text(headers, "host")?;
        if self.signed_headers.len() > 8192
            || !self.signed_headers.split(';').is_sorted_by(|a, b| a < b)
        {
            return Err(malformed(
                self.expires.is_some(),
                "The sorted list of signed headers",
            ));
        }
        if !is_signed("host")
            || uri
                .authority()
                .is_some_and(|authority| Some(authority.as_str()) != host)
            || !headers.keys().all(|name| is_covered(name.as_str()))
        {
            return Err(
                Code::AccessDenied.because("The host and every x-amz- header have to be signed.")
            );
        }
        Ok(())
    }
}

/// Of `20260301T120000Z`.
fn seconds(time: &str) -> Option<i64> {
    let fits = |(at, byte): (usize, u8)| match at {
        8 => byte == b'T',
        15 => byte == b'Z',
        _ => byte.is_ascii_digit(),
    };
    let time = Some(time).filter(|time| time.len() == 16 && time.bytes().enumerate().all(fits))?;
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second())
}

fn basic_time(date: &str) -> Option<String> {
    let time = jiff::Timestamp::try_from(httpdate::parse_http_date(date).ok()?).ok()?;
    Some(time.strftime("%Y%m%dT%H%M%SZ").to_string())
}

fn malformed(is_url: bool, part: &str) -> S3Error {
    let code = if is_url {
        Code::AuthorizationQueryParametersError
    } else {
        Code::AuthorizationHeaderMalformed
    };
    code.because(format!("{part} is missing from the signature, or wrong."))
}

fn mismatch() -> S3Error {
    Code::SignatureDoesNotMatch
        .because("The signature is not the one that the run's secret key gives.")
}
