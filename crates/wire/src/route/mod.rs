//! Deciding which operation a request is.
//!
//! S3 tells operations apart by query parameter, and has dozens. So each operation here takes the
//! parameters that it knows, and a request with any left over is [`Operation::Other`]: `PUT ?acl`
//! can never be read as a PutObject.

mod query;

use http::request::Parts;
use http::{HeaderMap, Method};

use self::query::Query;
use crate::error::invalid;
use crate::headers::{self, SETTINGS, text};
use crate::target::decode;
use crate::{
    ByteRange, Checksum, ChecksumType, Code, Complete, CopySource, Get, List, ListBuckets,
    ListStyle, ListUploads, Operation, PartOf, Payload, ReadConditions, S3Error, Target,
    UploadChecksum, WriteConditions,
};

/// These headers change what a request does, so ignoring them would lose data or feign encryption.
const REFUSED_HEADERS: [&str; 3] = [
    "x-amz-write-offset-bytes",
    "x-amz-rename-source",
    "x-amz-server-side-encryption-customer-algorithm",
];

/// The most buckets on one page of ListBuckets, which is also the default.
const MAX_BUCKETS: usize = 10_000;

impl Operation {
    /// The operation that a request's head asks for. The body is not read.
    pub fn of_request(request: &Parts, target: &Target) -> Result<Self, S3Error> {
        let Parts {
            method, headers, ..
        } = request;
        let mut query = Query::parse(request.uri.query().unwrap_or_default())?;
        let names = query.names();
        if let Some(header) = REFUSED_HEADERS
            .iter()
            .find(|name| headers::first(headers, name).is_some())
        {
            return Ok(Self::Other(format!(
                "{:.20} with {header}",
                method.as_str()
            )));
        }
        let operation = match (target.bucket(), target.key()) {
            ("", _) => on_service(method, &mut query)?,
            (_, "") => on_bucket(method, &mut query, headers)?,
            _ => on_object(method, &mut query, headers)?,
        };
        Ok(match operation {
            Some(operation) if query.is_empty() => operation,
            _ => Self::Other(format!("{:.20}{names}", method.as_str())),
        })
    }
}

fn on_service(method: &Method, query: &mut Query) -> Result<Option<Operation>, S3Error> {
    if method != Method::GET {
        return Ok(None);
    }
    let shows_regions = !query.is_empty();
    let max = query.number("max-buckets")?.unwrap_or(MAX_BUCKETS);
    if !(1..=MAX_BUCKETS).contains(&max) {
        return Err(invalid("max-buckets", "from 1 to 10000"));
    }
    let token = query.take("continuation-token").unwrap_or_default();
    Ok(Some(Operation::ListBuckets(ListBuckets {
        prefix: query.take("prefix"),
        region: query.take("bucket-region"),
        after: key_in_token(&token)?,
        max,
        shows_regions,
    })))
}

fn on_bucket(
    method: &Method,
    query: &mut Query,
    headers: &HeaderMap,
) -> Result<Option<Operation>, S3Error> {
    Ok(Some(match *method {
        Method::HEAD => Operation::HeadBucket,
        Method::PUT => Operation::CreateBucket,
        Method::POST if query.flag("delete") => Operation::DeleteObjects(Payload::of(headers)?),
        Method::GET if query.flag("location") => Operation::GetBucketLocation,
        Method::GET if query.flag("versioning") => Operation::GetBucketVersioning,
        Method::GET if query.flag("uploads") => Operation::ListMultipartUploads(ListUploads {
            prefix: query.take("prefix").unwrap_or_default(),
            delimiter: query.take("delimiter").unwrap_or_default(),
            after_key: query.take("key-marker").unwrap_or_default(),
            after_upload: query.take("upload-id-marker").filter(|id| !id.is_empty()),
            max: query.page_size("max-uploads")?,
            url_encoded: query.url_encoded()?,
        }),
        Method::GET => Operation::ListObjects(list(query)?),
        _ => return Ok(None),
    }))
}

fn on_object(
    method: &Method,
    query: &mut Query,
    headers: &HeaderMap,
) -> Result<Option<Operation>, S3Error> {
    if let Some(upload) = query.take("uploadId") {
        return on_upload(method, upload, query, headers);
    }
    if matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
        check_version(query.take("versionId").as_deref())?;
    }
    Ok(Some(match *method {
        Method::GET if query.flag("tagging") => Operation::GetObjectTagging,
        Method::GET => Operation::GetObject(get(query, headers)?),
        Method::HEAD => Operation::HeadObject(get(query, headers)?),
        Method::DELETE => Operation::DeleteObject(WriteConditions::of_delete(headers)?),
        Method::POST if query.flag("uploads") => Operation::CreateMultipartUpload {
            attributes: headers::attributes(headers)?,
            checksum: UploadChecksum::of(headers)?,
        },
        Method::PUT => put_object(headers)?,
        _ => return Ok(None),
    }))
}

fn on_upload(
    method: &Method,
    upload: String,
    query: &mut Query,
    headers: &HeaderMap,
) -> Result<Option<Operation>, S3Error> {
    Ok(Some(match *method {
        Method::DELETE => Operation::AbortMultipartUpload { upload },
        Method::GET => Operation::ListParts {
            upload,
            after: query.number("part-number-marker")?.unwrap_or(0),
            max: query.page_size("max-parts")?,
        },
        Method::POST => Operation::CompleteMultipartUpload(Complete {
            upload,
            payload: Payload::without_checksum(headers)?,
            conditions: WriteConditions::of(headers)?,
            checksum: Checksum::of_headers(headers)?,
            checksum_type: ChecksumType::of(headers)?,
            size: headers::number(headers, "x-amz-mp-object-size")?,
        }),
        Method::PUT => put_part(upload, query, headers)?,
        _ => return Ok(None),
    }))
}

/// A PUT of a whole object, which is a copy if it names a source.
fn put_object(headers: &HeaderMap) -> Result<Operation, S3Error> {
    let attributes = headers::attributes(headers)?;
    let conditions = WriteConditions::of(headers)?;
    let Some(source) = copy_source(headers)? else {
        return Ok(Operation::PutObject {
            payload: Payload::of(headers)?,
            attributes,
            conditions,
        });
    };
    let (settings, attributes) = attributes
        .into_iter()
        .partition(|(name, _)| SETTINGS.contains(&name.as_str()));
    let attributes = match text(headers, "x-amz-metadata-directive")? {
        None | Some("COPY") => None,
        Some("REPLACE") => Some(attributes),
        Some(_) => return Err(invalid("x-amz-metadata-directive", "COPY or REPLACE")),
    };
    Ok(Operation::CopyObject {
        source,
        attributes,
        settings,
        conditions,
    })
}

/// A PUT of one part, which is a copy if it names a source.
fn put_part(upload: String, query: &mut Query, headers: &HeaderMap) -> Result<Operation, S3Error> {
    let number = query.part_number()?.ok_or_else(bad_part_number)?;
    let part = PartOf { upload, number };
    let Some(source) = copy_source(headers)? else {
        return Ok(Operation::UploadPart {
            part,
            payload: Payload::of(headers)?,
        });
    };
    Ok(Operation::UploadPartCopy {
        part,
        source,
        range: copy_source_range(headers)?,
    })
}

fn copy_source_range(headers: &HeaderMap) -> Result<Option<ByteRange>, S3Error> {
    let Some(header) = text(headers, "x-amz-copy-source-range")? else {
        return Ok(None);
    };
    match ByteRange::parse(header) {
        Some(range @ ByteRange::Between(..)) => Ok(Some(range)),
        _ => Err(invalid("x-amz-copy-source-range", "bytes=first-last")),
    }
}

fn get(query: &mut Query, headers: &HeaderMap) -> Result<Get, S3Error> {
    let mut overrides = Vec::new();
    // Most reads have no parameters, and need not pay for spelling out these names.
    if !query.is_empty() {
        for name in headers::STANDARD_ATTRIBUTES {
            if let Some(value) = query.take(&format!("response-{name}")) {
                overrides.push((name.to_owned(), value));
            }
        }
    }
    let get = Get {
        // As RFC 9110 allows and S3 does, a range that cannot be read is no range.
        range: text(headers, "range")?.and_then(ByteRange::parse),
        part: query.part_number()?,
        conditions: ReadConditions::of(headers)?,
        wants_checksum: text(headers, "x-amz-checksum-mode")?
            .is_some_and(|mode| mode.eq_ignore_ascii_case("enabled")),
        overrides,
    };
    if get.range.is_some() && get.part.is_some() {
        return Err(Code::InvalidRequest.because("Give a Range or a partNumber, not both."));
    }
    Ok(get)
}

fn list(query: &mut Query) -> Result<List, S3Error> {
    let style = match query.take("list-type").as_deref() {
        None => ListStyle::V1,
        Some("2") => ListStyle::V2 {
            token: query.take("continuation-token"),
            start_after: query.take("start-after"),
            fetch_owner: query
                .take("fetch-owner")
                .is_some_and(|value| value.eq_ignore_ascii_case("true")),
        },
        Some(_) => return Err(invalid("list-type", "2")),
    };
    let after = match &style {
        ListStyle::V1 => query.take("marker").unwrap_or_default(),
        ListStyle::V2 {
            token: Some(token), ..
        } if !token.is_empty() => key_in_token(token)?,
        ListStyle::V2 { start_after, .. } => start_after.clone().unwrap_or_default(),
    };
    Ok(List {
        prefix: query.take("prefix").unwrap_or_default(),
        delimiter: query.take("delimiter").unwrap_or_default(),
        after,
        max: query.page_size("max-keys")?,
        url_encoded: query.url_encoded()?,
        style,
    })
}

/// A continuation token is the last key or bucket of the previous page, in hex.
fn key_in_token(token: &str) -> Result<String, S3Error> {
    if let Ok(bytes) = hex::decode(token)
        && let Ok(key) = String::from_utf8(bytes)
    {
        return Ok(key);
    }
    Err(invalid("continuation-token", "one from an earlier page"))
}

fn copy_source(headers: &HeaderMap) -> Result<Option<CopySource>, S3Error> {
    let Some(source) = text(headers, "x-amz-copy-source")? else {
        return Ok(None);
    };
    let path = match source.split_once("?versionId=") {
        Some((path, version)) => {
            check_version(Some(version))?;
            path
        }
        None => source,
    };
    // Unlike in a request's path, S3 reads a `+` here as a space, which is how Go clients send one.
    let path = path.replace('+', " ");
    let path = decode(&path)?;
    match path.strip_prefix('/').unwrap_or(&path).split_once('/') {
        Some((bucket, key)) if !key.is_empty() => Ok(Some(CopySource {
            target: Target::new(bucket, key)?,
            conditions: ReadConditions::of_copy_source(headers)?,
        })),
        _ => Err(invalid("x-amz-copy-source", "bucket/key")),
    }
}

/// Refuses every version id but `null`. A run's buckets have no versions, and that is what S3 calls
/// the one version of an object in an unversioned bucket.
pub(crate) fn check_version(version: Option<&str>) -> Result<(), S3Error> {
    match version {
        None | Some("null") => Ok(()),
        Some(_) => Err(Code::NoSuchVersion
            .because("A run holds one version of each object, with the id null.")),
    }
}

fn bad_part_number() -> S3Error {
    invalid("partNumber", "from 1 to 10000")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn route(line: &str, headers: &[(&str, &str)]) -> Result<Operation, Code> {
        let (method, uri) = line.split_once(' ').unwrap();
        let mut request = http::Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (parts, ()) = request.body(()).unwrap().into_parts();
        Target::of_request(&parts)
            .and_then(|target| Operation::of_request(&parts, &target))
            .map_err(|e| e.code)
    }

    #[test]
    fn knows_every_spelling_that_clients_use() {
        for (line, name) in [
            ("GET /", "ListBuckets"),
            ("GET /?prefix=b&max-buckets=1", "ListBuckets"),
            ("GET /b?versioning=", "GetBucketVersioning"),
            ("GET /b?location", "GetBucketLocation"),
            (
                "GET /b/?list-type=2&delimiter=&prefix=a&encoding-type=url",
                "ListObjects",
            ),
            ("GET /b/k?x-id=GetObject&versionId=null", "GetObject"),
            (
                "GET /b/k?AWSAccessKeyId=a&Signature=b&Expires=1",
                "GetObject",
            ),
            (
                "PUT /b/k?X-Amz-Algorithm=a&X-Amz-Signature=b&content-type=text%2Fcsv",
                "PutObject",
            ),
            ("POST /b/k?uploads", "CreateMultipartUpload"),
            ("POST /b/k?uploads=", "CreateMultipartUpload"),
            ("PUT /b/k?partNumber=1&uploadId=u", "UploadPart"),
            ("POST /b?delete=", "DeleteObjects"),
            ("GET /b/k?tagging", "GetObjectTagging"),
        ] {
            assert_eq!(route(line, &[]).unwrap().name(), name, "{line}");
        }
    }

    #[test]
    fn a_sub_resource_never_falls_through() {
        let others = "acl policy versions attributes retention legal-hold torrent \
                      restore select renameObject lifecycle cors website notification session \
                      ACL %61cl x-amz-copy-source";
        for name in others.split(' ') {
            for method in ["GET", "HEAD", "PUT", "POST", "DELETE"] {
                for path in [
                    "/?",
                    "/b?",
                    "/b/k?",
                    "/b/k?x-id=PutObject&",
                    "/b/k?uploadId=u&partNumber=1&",
                ] {
                    let line = format!("{method} {path}{name}");
                    assert!(
                        matches!(route(&line, &[]), Ok(Operation::Other(_))),
                        "{line}"
                    );
                }
            }
        }
        for line in [
            "PUT /b?versioning",
            "DELETE /b?versioning",
            "GET /b/k?versioning",
            "PUT /b/k?versioning",
            "GET /b?versioning&acl",
            "DELETE /b/k?x-amz-if-match-size=1",
            "PUT /b/k?tagging",
            "DELETE /b/k?tagging",
            "PUT /b/k?partNumber=1",
            "POST /b",
            "DELETE /b",
        ] {
            assert!(
                matches!(route(line, &[]), Ok(Operation::Other(_))),
                "{line}"
            );
        }
    }

    #[test]
    fn an_append_is_not_a_put() {
        let append = route("PUT /b/k", &[("x-amz-write-offset-bytes", "3")]).unwrap();
        assert_eq!(append.name(), "PUT with x-amz-write-offset-bytes");
    }

    #[test]
    fn reads_a_copy_source() {
        for spelling in [
            "/data/a%20b",
            "data/a%20b?versionId=null",
            "data%2Fa%20b",
            "data/a+b",
        ] {
            let copy = route("PUT /b/k", &[("x-amz-copy-source", spelling)]);
            let Ok(Operation::CopyObject { source, .. }) = copy else {
                panic!("{spelling} gave {copy:?}");
            };
            assert_eq!(source.target.path(), "data/a b");
        }
    }

    #[test]
    fn names_bad_arguments() {
        for line in [
            "GET /?max-buckets=0",
            "GET /?continuation-token=z",
            "GET /b?max-keys=-1",
            "GET /b?list-type=2&continuation-token=z",
            "PUT /b/k?uploadId=u",
        ] {
            assert_eq!(
                route(line, &[]).unwrap_err(),
                Code::InvalidArgument,
                "{line}"
            );
        }
        assert_eq!(
            route("GET /b/k?versionId=7", &[]).unwrap_err(),
            Code::NoSuchVersion
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_unknown_parameter_is_never_served(
            method in "GET|HEAD|PUT|POST|DELETE",
            path in "/[a-z/%0-9]{0,8}",
            known in "((uploads|uploadId=u|partNumber=1|delete|tagging)&){0,2}",
            unknown in "zz[a-z]{0,4}",
        ) {
            let line = format!("{method} {path}?{known}{unknown}");
            prop_assert!(matches!(route(&line, &[]), Ok(Operation::Other(_)) | Err(_)));
        }
    }
}
