//! Which bucket and key a request is about.

use std::borrow::Cow;

use http::request::Parts;
use percent_encoding::percent_decode_str;
use s3diode_types::MAX_KEY_BYTES;

use crate::{Code, S3Error};

const AWS_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu"];

/// A bucket and a key as a client named them. Either may be empty, and neither has to exist.
///
/// The bucket never holds a `/`, so `bucket/key` names one object and no other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    path: String,
    bucket_len: usize,
}

impl Target {
    /// Reads `/bucket/key`, or `/key` with the bucket in the host, as in `bucket.localhost` and
    /// `bucket.s3.amazonaws.com`.
    pub fn of_request(request: &Parts) -> Result<Self, S3Error> {
        let path = request
            .uri
            .path()
            .strip_prefix('/')
            .ok_or_else(invalid_uri)?;
        let host = request
            .uri
            .host()
            .or_else(|| request.headers.get(http::header::HOST)?.to_str().ok());
        let (bucket, key) = match host.and_then(virtual_bucket) {
            Some(bucket) => (bucket, path),
            None => path.split_once('/').unwrap_or((path, "")),
        };
        Self::new(&decode(bucket)?, &decode(key)?)
    }

    /// A target from a bucket and a key that are already decoded.
    pub fn new(bucket: &str, key: &str) -> Result<Self, S3Error> {
        if bucket.contains('/') || bucket.len() > 255 || (bucket.is_empty() && !key.is_empty()) {
            return Err(invalid_uri());
        }
        if key.len() > MAX_KEY_BYTES {
            return Err(
                Code::KeyTooLongError.because(format!("A key has at most {MAX_KEY_BYTES} bytes."))
            );
        }
        Ok(Self {
            path: [bucket, "/", key].concat(),
            bucket_len: bucket.len(),
        })
    }

    pub fn bucket(&self) -> &str {
        &self.path[..self.bucket_len]
    }

    pub fn key(&self) -> &str {
        self.path.get(self.bucket_len + 1..).unwrap_or_default()
    }

    /// `bucket/key`.
    pub fn path(&self) -> &str {
        &self.path
    }
}

/// The bucket in a host name, if the name has one. DuckDB can be made to send
/// `bucket.localhost@ADDRESS`, which needs no DNS.
fn virtual_bucket(host: &str) -> Option<&str> {
    let name = host.split([':', '@']).next()?;
    if let Some(bucket) = strip_domain(name, ".localhost") {
        return Some(bucket);
    }
    let below_aws = AWS_DOMAINS
        .iter()
        .find_map(|domain| strip_domain(name, domain))?;
    bucket_before_endpoint(below_aws)
}

fn strip_domain<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(domain.len())?)?;
    end.eq_ignore_ascii_case(domain).then_some(rest)
}

/// The bucket in `bucket.s3`, `bucket.s3-REGION`, `bucket.s3.dualstack.REGION` and the like.
///
/// A bucket may have `s3` as a label too, but a region never does. So the endpoint starts at the
/// last label that is `s3` or starts with `s3-`.
fn bucket_before_endpoint(mut labels: &str) -> Option<&str> {
    loop {
        let (before, label) = labels.rsplit_once('.')?;
        let service = label.split('-').next()?;
        if service.eq_ignore_ascii_case("s3") {
            return Some(before);
        }
        labels = before;
    }
}

/// Decodes percent-encoded UTF-8.
pub(crate) fn decode(text: &str) -> Result<Cow<'_, str>, S3Error> {
    percent_decode_str(text)
        .decode_utf8()
        .map_err(|_| invalid_uri())
}

fn invalid_uri() -> S3Error {
    Code::InvalidURI.because("The URI is not /bucket/key in percent-encoded UTF-8.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(host: &str, uri: &str) -> Result<(String, String), Code> {
        let (parts, ()) = http::Request::get(uri)
            .header("host", host)
            .body(())
            .unwrap()
            .into_parts();
        Target::of_request(&parts)
            .map(|t| (t.bucket().into(), t.key().into()))
            .map_err(|e| e.code)
    }

    #[test]
    fn reads_both_addressing_styles() {
        let want = Ok(("my.b".into(), "a b+c/../é".into()));
        assert_eq!(target("127.0.0.1:1", "/my.b/a%20b+c/../%C3%A9"), want);
        assert_eq!(target("my.b.localhost:1", "/a%20b+c%2F../%C3%A9"), want);
        assert_eq!(
            target("my.b.localhost@10.0.0.1:1", "/a%20b+c/../%C3%A9"),
            want
        );
        assert_eq!(target("localhost", "/b/"), target("localhost", "/b"));
    }

    #[test]
    fn a_bucket_cannot_smuggle_part_of_a_key() {
        assert_eq!(target("localhost", "/b%2Fout/k"), Err(Code::InvalidURI));
        assert_eq!(target("b/out.localhost", "/k"), Err(Code::InvalidURI));
    }

    #[test]
    fn refuses_keys_that_s3_cannot_hold() {
        assert_eq!(target("localhost", "/b/%FF"), Err(Code::InvalidURI));
        assert_eq!(
            target("localhost", &format!("/b/{}", "k".repeat(1025))),
            Err(Code::KeyTooLongError)
        );
    }
}
