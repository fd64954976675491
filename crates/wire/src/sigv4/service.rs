//! Signature Version 4 as services other than S3 have it.
//!
//! It differs from S3's in two ways. The path is percent-encoded a second time, and the body's hash
//! is signed without being sent, so the signature can be checked only after the whole body.

use http::request::Parts;
use s3diode_types::Digest;

use super::chain::Signer;
use super::{ALGORITHM, Claim, Secret, canonical, parse_time};
use crate::headers::text;
use crate::{Code, S3Error};

/// A signed request can be sent again by whoever has seen it, for this long.
const MAX_SKEW_SECONDS: i64 = 5 * 60;

/// A signature that has the right form, scope and time. Whether a secret made it is not checked yet.
#[derive(Debug)]
pub struct ServiceClaim<'a> {
    claim: Claim<'a>,
    scope: String,
}

impl<'a> ServiceClaim<'a> {
    /// Reads the `Authorization` header of a request to `service`. If the request has one of the
    /// `deciding_headers`, the signature has to cover it. `now` is in seconds since the epoch.
    pub fn of(
        request: &'a Parts,
        service: &str,
        deciding_headers: &[&str],
        now: i64,
    ) -> Result<Self, S3Error> {
        let Some(header) = text(&request.headers, "authorization")? else {
            return Err(Code::AccessDenied.because("The request has no Authorization header."));
        };
        let claim = Claim::in_header(request, header)?;
        let Some(signed_at) = parse_time(&claim.time) else {
            return Err(claim.malformed("The date"));
        };
        let Some(scope) = claim.scope_for(&[service]) else {
            let part = format!("The scope, which is DATE/REGION/{service}/aws4_request,");
            return Err(claim.malformed(&part));
        };
        if (now - signed_at).abs() > MAX_SKEW_SECONDS {
            return Err(Code::RequestTimeTooSkewed
                .because("The request's time is over 5 minutes from the server's."));
        }
        claim.check_coverage()?;
        for name in deciding_headers {
            if request.headers.contains_key(*name) && !claim.signs(name) {
                let message = format!("The header {name} has to be signed.");
                return Err(Code::AccessDenied.because(message));
            }
        }
        let scope = scope.to_owned();
        Ok(Self { claim, scope })
    }

    /// The access key id that the request claims to be signed with.
    pub fn key_id(&self) -> &str {
        self.claim.key_id()
    }

    /// Whether `secret` has signed the request with a body of this hash. It compares in constant
    /// time. No header can stand in for the hash, so a body is never unsigned.
    #[must_use]
    pub fn is_signed_with(&self, secret: &Secret, body: Digest) -> bool {
        let claim = &self.claim;
        let signer = Signer {
            key: secret.key_for(&self.scope),
            time: &*claim.time,
        };
        let path = canonical::path_encoded_again(claim.request.uri.path());
        let payload = body.to_string();
        let request = canonical::request(claim.request, &path, &claim.signed_headers, &payload);
        let hash = Digest::of(&request).to_hex();
        signer.signed(ALGORITHM, &[&hash], &claim.signature)
    }
}
