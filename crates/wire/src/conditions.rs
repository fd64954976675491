//! Conditional reads and writes, in the order of RFC 9110 section 13.2.2, which S3 follows.

use std::time::UNIX_EPOCH;

use http::HeaderMap;

use crate::headers::text;
use crate::{Code, S3Error};

/// The conditions on a delete that S3 has only in directory buckets. Ignoring them would delete an
/// object that the client meant to keep.
pub(crate) const DIRECTORY_BUCKET_CONDITIONS: [&str; 2] =
    ["x-amz-if-match-size", "x-amz-if-match-last-modified-time"];

/// The `If-*` headers of a read, or of a copy's source. Times are in seconds since the epoch.
#[derive(Debug, Default)]
pub struct ReadConditions {
    if_match: Option<String>,
    if_none_match: Option<String>,
    if_modified_since: Option<i64>,
    if_unmodified_since: Option<i64>,
}

impl ReadConditions {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, S3Error> {
        Ok(Self {
            if_match: etags(headers, "if-match")?,
            if_none_match: etags(headers, "if-none-match")?,
            if_modified_since: date(headers, "if-modified-since")?,
            if_unmodified_since: date(headers, "if-unmodified-since")?,
        })
    }

    pub(crate) fn of_copy_source(headers: &HeaderMap) -> Result<Self, S3Error> {
        Ok(Self {
            if_match: etags(headers, "x-amz-copy-source-if-match")?,
            if_none_match: etags(headers, "x-amz-copy-source-if-none-match")?,
            if_modified_since: date(headers, "x-amz-copy-source-if-modified-since")?,
            if_unmodified_since: date(headers, "x-amz-copy-source-if-unmodified-since")?,
        })
    }

    /// Checks the conditions against an object. `etag` has no quotes, and `modified` is in seconds
    /// since the epoch.
    pub fn check(&self, etag: &str, modified: i64) -> Result<(), S3Error> {
        match self.first_failed(etag, modified) {
            None => Ok(()),
            Some(Failed::Match) => Err(precondition_failed("If-Match")),
            Some(Failed::UnmodifiedSince) => Err(precondition_failed("If-Unmodified-Since")),
            Some(Failed::NoneMatch | Failed::ModifiedSince) => {
                Err(Code::NotModified.because("Not Modified"))
            }
        }
    }

    /// A copy has no "not modified": every condition that fails is a failed precondition.
    pub fn check_for_copy(&self, etag: &str, modified: i64) -> Result<(), S3Error> {
        let header = match self.first_failed(etag, modified) {
            None => return Ok(()),
            Some(Failed::Match) => "x-amz-copy-source-If-Match",
            Some(Failed::UnmodifiedSince) => "x-amz-copy-source-If-Unmodified-Since",
            Some(Failed::NoneMatch) => "x-amz-copy-source-If-None-Match",
            Some(Failed::ModifiedSince) => "x-amz-copy-source-If-Modified-Since",
        };
        Err(precondition_failed(header))
    }

    /// The first condition that does not hold. A date counts only without its ETag condition.
    fn first_failed(&self, etag: &str, modified: i64) -> Option<Failed> {
        match (&self.if_match, self.if_unmodified_since) {
            (Some(list), _) if !includes(list, etag) => return Some(Failed::Match),
            (None, Some(since)) if modified > since => return Some(Failed::UnmodifiedSince),
            _ => {}
        }
        match (&self.if_none_match, self.if_modified_since) {
            (Some(list), _) if includes(list, etag) => Some(Failed::NoneMatch),
            (None, Some(since)) if modified <= since => Some(Failed::ModifiedSince),
            _ => None,
        }
    }
}

/// The `If-*` header of a read that did not hold.
#[derive(Clone, Copy, Debug)]
enum Failed {
    Match,
    UnmodifiedSince,
    NoneMatch,
    ModifiedSince,
}

/// The `If-Match` and `If-None-Match: *` of a write or a delete.
#[derive(Clone, Debug, Default)]
pub struct WriteConditions {
    pub(crate) if_match: Option<String>,
    pub(crate) if_absent: bool,
}

impl WriteConditions {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, S3Error> {
        let if_absent = match text(headers, "if-none-match")? {
            None => false,
            Some("*") => true,
            Some(_) => {
                return Err(Code::NotImplemented.because("On a write, If-None-Match must be *."));
            }
        };
        Ok(Self {
            if_match: etags(headers, "if-match")?,
            if_absent,
        })
    }

    /// The conditions of a DeleteObject.
    pub(crate) fn of_delete(headers: &HeaderMap) -> Result<Self, S3Error> {
        for header in DIRECTORY_BUCKET_CONDITIONS {
            if headers.contains_key(header) {
                return Err(only_in_directory_buckets(header));
            }
        }
        Self::of(headers)
    }

    pub fn has_any(&self) -> bool {
        self.if_absent || self.if_match.is_some()
    }

    /// Checks the conditions against the ETag of the object that is there now, if there is an
    /// object.
    pub fn check(&self, current: Option<&str>) -> Result<(), S3Error> {
        match (current, &self.if_match) {
            (Some(_), _) if self.if_absent => Err(precondition_failed("If-None-Match")),
            (Some(etag), Some(list)) if !includes(list, etag) => {
                Err(precondition_failed("If-Match"))
            }
            (None, Some(_)) => Err(Code::NoSuchKey.because("The specified key does not exist.")),
            _ => Ok(()),
        }
    }
}

fn etags(headers: &HeaderMap, name: &str) -> Result<Option<String>, S3Error> {
    Ok(text(headers, name)?.map(str::to_owned))
}

/// A date that cannot be read is no condition.
fn date(headers: &HeaderMap, name: &str) -> Result<Option<i64>, S3Error> {
    Ok(text(headers, name)?.and_then(seconds_since_epoch))
}

fn seconds_since_epoch(date: &str) -> Option<i64> {
    let time = httpdate::parse_http_date(date).ok()?;
    let elapsed = time.duration_since(UNIX_EPOCH).ok()?;
    i64::try_from(elapsed.as_secs()).ok()
}

/// Whether a header's list of ETags includes `etag`. A `*` includes every ETag.
fn includes(list: &str, etag: &str) -> bool {
    list.split(',')
        .map(str::trim)
        .any(|tag| tag == "*" || tag.trim_start_matches("W/").trim_matches('"') == etag)
}

fn precondition_failed(header: &'static str) -> S3Error {
    let mut error = Code::PreconditionFailed
        .because("At least one of the pre-conditions you specified did not hold.");
    error.condition = Some(header);
    error
}

/// What a general purpose bucket answers to a condition on the size or the time of a delete.
pub(crate) fn only_in_directory_buckets(condition: &str) -> S3Error {
    Code::NotImplemented.because(format!(
        "Only directory buckets take {condition} as a condition of a delete; use the ETag."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = "Thu, 01 Jan 1970 00:00:09 GMT";
    const AT: &str = "Thu, 01 Jan 1970 00:00:10 GMT";

    fn read(headers: &[(&'static str, &str)]) -> Option<Code> {
        let headers = headers
            .iter()
            .map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()))
            .collect();
        ReadConditions::of(&headers)
            .unwrap()
            .check("e", 10)
            .err()
            .map(|error| error.code)
    }

    #[test]
    fn each_read_condition_alone() {
        assert_eq!(read(&[("if-match", "\"x\", \"e\"")]), None);
        assert_eq!(read(&[("if-match", "x")]), Some(Code::PreconditionFailed));
        assert_eq!(read(&[("if-none-match", "*")]), Some(Code::NotModified));
        assert_eq!(read(&[("if-modified-since", AT)]), Some(Code::NotModified));
        assert_eq!(read(&[("if-modified-since", BEFORE)]), None);
        assert_eq!(
            read(&[("if-unmodified-since", BEFORE)]),
            Some(Code::PreconditionFailed)
        );
        assert_eq!(read(&[("if-unmodified-since", "yesterday")]), None);
    }

    #[test]
    fn an_etag_outranks_a_date() {
        assert_eq!(
            read(&[("if-match", "e"), ("if-unmodified-since", BEFORE)]),
            None
        );
        assert_eq!(
            read(&[("if-none-match", "e"), ("if-modified-since", BEFORE)]),
            Some(Code::NotModified)
        );
    }
}
