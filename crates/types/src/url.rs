//! Bucket names and `s3://` URLs.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, serde_as_text};

/// S3's limit on the length of a key.
pub const MAX_KEY_BYTES: usize = 1024;

/// A bucket name.
///
/// This is as wide as what the AWS SDKs send, not as narrow as what AWS creates today, because old
/// buckets and local folders such as `./in` or `./Raw_Data` have to be nameable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(String);

impl Bucket {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Bucket {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let has_allowed_bytes = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if has_allowed_bytes && starts_well && name.len() <= 255 {
            return Ok(Self(name.to_owned()));
        }
        let help = "a bucket name starts with a letter or digit \
                    and holds only letters, digits, '.', '_' and '-'";
        Err(Error::invalid(format!("\"{name}\" is not a bucket name")).help(help))
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One key, or everything below a prefix if the key is empty or ends in `/`.
///
/// As in the AWS CLI, the key is literal: nothing in it is percent-decoded or normalised.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct S3Url {
    pub bucket: Bucket,
    pub key: String,
}

impl S3Url {
    /// Whether the URL stands for everything below a prefix, and not for one key.
    pub fn is_prefix(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    /// The rest of `other` below this prefix, or `""` if both are the same key.
    pub fn relative<'a>(&self, other: &'a S3Url) -> Option<&'a str> {
        let rest = other.key.strip_prefix(&self.key)?;
        let is_within = self.bucket == other.bucket && (rest.is_empty() || self.is_prefix());
        is_within.then_some(rest)
    }

    /// Whether `other` is this key, or is below this prefix.
    pub fn contains(&self, other: &S3Url) -> bool {
        self.relative(other).is_some()
    }

    /// Appends `rest` to the key, without adding a `/`.
    #[must_use]
    pub fn join(&self, rest: &str) -> Self {
        Self {
            bucket: self.bucket.clone(),
            key: [&self.key, rest].concat(),
        }
    }

    /// `bucket/key`: sorting by it keeps each bucket together and in S3's listing order.
    pub fn path(&self) -> String {
        [self.bucket.as_str(), "/", &self.key].concat()
    }

    /// The inverse of [`S3Url::path`].
    pub fn from_path(path: &str) -> Result<Self> {
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::invalid(format!("a key has {} bytes", key.len()))
                .help(format!("S3 allows at most {MAX_KEY_BYTES}")));
        }
        Ok(Self {
            bucket: bucket.parse()?,
            key: key.to_owned(),
        })
    }
}

impl FromStr for S3Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("s3") => Self::from_path(path),
            _ => Err(Error::invalid(format!("\"{text}\" is not an S3 URL"))
                .help("write s3://bucket/prefix/ or s3://bucket/key")),
        }
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

serde_as_text!(S3Url);

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> S3Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_key_contains_only_itself() {
        assert_eq!(
            url("s3://b/in/").relative(&url("s3://b/in/a/b")),
            Some("a/b")
        );
        assert_eq!(url("s3://b").relative(&url("s3://b/in")), Some("in"));
        assert_eq!(url("s3://b/in").relative(&url("s3://b/in")), Some(""));
        assert!(!url("s3://b/in").contains(&url("s3://b/input")));
        assert!(!url("s3://b/in").contains(&url("s3://b/in/a")));
        assert!(!url("s3://b/in/").contains(&url("s3://bb/in/a")));
    }

    #[test]
    fn keys_are_literal() {
        assert_eq!(url("S3://b/a%20b/../c?d#e").key, "a%20b/../c?d#e");
    }

    #[test]
    fn refuses_what_is_not_a_url() {
        let long = format!("s3://b/{}", "k".repeat(MAX_KEY_BYTES + 1));
        for bad in [
            "s3://",
            "s3:///k",
            "s3://a b/",
            "s3://../k",
            "gs://b/k",
            "b/k",
            &long,
        ] {
            assert!(bad.parse::<S3Url>().is_err(), "{bad}");
        }
    }
}
