//! Deciding which operation a request is.
//!
//! S3 tells operations apart by query parameter, and has dozens. So each operation here takes the
//! parameters that it knows, and a request with any left over is [`Operation::Other`]: `PUT ?acl`
//! can never be read as a PutObject.

use std::str::FromStr;

use http::request::Parts;
use http::{HeaderMap, Method};

use crate::headers::SETTINGS;
use crate::headers::{self, text};
use crate::target::decode;
use crate::{
    Algorithm, ByteRange, Checksum, Code, Complete, CopySource, Get, List, ListStyle, ListUploads,
    MAX_PARTS, Operation, PartOf, Payload, ReadConditions, S3Error, Target, WriteConditions,
};

const PAGE: usize = 1000;

/// These change what a request does, so ignoring them would lose data or feign encryption.
const REFUSED_HEADERS: [&str; 3] = [
    "x-amz-write-offset-bytes",
    "x-amz-rename-source",
    "x-amz-server-side-encryption-customer-algorithm",
];

impl Operation {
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
            ("", _) => on_service(method, &mut query),
            (_, "") => on_bucket(method, &mut query, headers)?,
            _ => on_object(method, &mut query, headers)?,
        };
        Ok(match operation {
            Some(operation) if query.0.is_empty() => operation,
            _ => Self::Other(format!("{:.20}{names}", method.as_str())),
        })
    }
}

fn on_service(method: &Method, query: &mut Query) -> Option<Operation> {
    query.take("max-buckets");
    (method == Method::GET).then_some(Operation::ListBuckets)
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
        Method::GET if query.flag("uploads") => Operation::ListMultipartUploads(ListUploads {
            prefix: query.take("prefix").unwrap_or_default(),
            delimiter: query.take("delimiter").unwrap_or_default(),
            after_key: query.take("key-marker").unwrap_or_default(),
            after_upload: query.take("upload-id-marker").filter(|id| !id.is_empty()),
            max: query.page("max-uploads")?,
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
        only_version(query.take("versionId").as_deref())?;
    }
    Ok(Some(match *method {
        Method::GET if query.flag("tagging") => Operation::GetObjectTagging,
        Method::GET => Operation::GetObject(get(query, headers)?),
        Method::HEAD => Operation::HeadObject(get(query, headers)?),
        Method::DELETE => Operation::DeleteObject(WriteConditions::of(headers)?),
        Method::POST if query.flag("uploads") => Operation::CreateMultipartUpload {
            attributes: headers::attributes(headers)?,
            algorithm: text(headers, "x-amz-checksum-algorithm")?
                .map(Algorithm::named)
                .transpose()?,
        },
        Method::PUT => {
            let (attributes, conditions) =
                (headers::attributes(headers)?, WriteConditions::of(headers)?);
            match copy_source(headers)? {
                None => Operation::PutObject {
                    payload: Payload::of(headers)?,
                    attributes,
                    conditions,
                },
                Some(source) => {
                    let (settings, attributes) = attributes
                        .into_iter()
                        .partition(|(name, _)| SETTINGS.contains(&name.as_str()));
                    let attributes = match text(headers, "x-amz-metadata-directive")? {
                        None | Some("COPY") => None,
                        Some("REPLACE") => Some(attributes),
                        Some(_) => {
                            return Err(invalid("x-amz-metadata-directive", "COPY or REPLACE"));
                        }
                    };
                    Operation::CopyObject {
                        source,
                        attributes,
                        settings,
                        conditions,
                    }
                }
            }
        }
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
            max: query.page("max-parts")?,
        },
        Method::POST => Operation::CompleteMultipartUpload(Complete {
            upload,
            payload: Payload::without_checksum(headers)?,
            conditions: WriteConditions::of(headers)?,
            checksum: Checksum::of_headers(headers)?,
            size: headers::number(headers, "x-amz-mp-object-size")?,
        }),
        Method::PUT => {
            let part = PartOf {
                upload,
                number: query.part_number()?.ok_or_else(bad_part_number)?,
            };
            match copy_source(headers)? {
                None => Operation::UploadPart {
                    part,
                    payload: Payload::of(headers)?,
                },
                Some(source) => {
                    let range =
                        match text(headers, "x-amz-copy-source-range")?.map(ByteRange::parse) {
                            None => None,
                            Some(Some(range @ ByteRange::Between(..))) => Some(range),
                            Some(_) => {
                                return Err(invalid("x-amz-copy-source-range", "bytes=first-last"));
                            }
                        };
                    Operation::UploadPartCopy {
                        part,
                        source,
                        range,
                    }
                }
            }
        }
        _ => return Ok(None),
    }))
}

fn get(query: &mut Query, headers: &HeaderMap) -> Result<Get, S3Error> {
    let mut overrides = Vec::new();
    if !query.0.is_empty() {
        for name in headers::STANDARD_ATTRIBUTES {
            overrides.extend(
                query
                    .take(&format!("response-{name}"))
                    .map(|value| (name.to_owned(), value)),
            );
        }
    }
    let get = Get {
        // As RFC 9110 allows and S3 does, a range that cannot be read is no range.
        range: text(headers, "range")?.and_then(ByteRange::parse),
        part: query.part_number()?,
        conditions: ReadConditions::of(headers)?,
        wants_checksum: text(headers, "x-amz-checksum-mode")?
            .is_some_and(|m| m.eq_ignore_ascii_case("enabled")),
        overrides,
    };
    if get.range.is_some() && get.part.is_some() {
        return Err(Code::InvalidRequest.because("Give a Range or a partNumber, not both."));
    }
    Ok(get)
}

fn list(query: &mut Query) -> Result<List, S3Error> {
    let (after, style) = match query.take("list-type").as_deref() {
        None => (query.take("marker").unwrap_or_default(), ListStyle::V1),
        Some("2") => {
            let (token, start_after) =
                (query.take("continuation-token"), query.take("start-after"));
            let after = match token.as_deref().filter(|token| !token.is_empty()) {
                Some(token) => hex::decode(token)
                    .ok()
                    .and_then(|key| String::from_utf8(key).ok())
                    .ok_or_else(|| invalid("continuation-token", "one from an earlier page"))?,
                None => start_after.clone().unwrap_or_default(),
            };
            let fetch_owner = query
                .take("fetch-owner")
                .is_some_and(|value| value.eq_ignore_ascii_case("true"));
            (
                after,
                ListStyle::V2 {
                    token,
                    start_after,
                    fetch_owner,
                },
            )
        }
        Some(_) => return Err(invalid("list-type", "2")),
    };
    Ok(List {
        prefix: query.take("prefix").unwrap_or_default(),
        delimiter: query.take("delimiter").unwrap_or_default(),
        after,
        max: query.page("max-keys")?,
        url_encoded: query.url_encoded()?,
        style,
    })
}

fn copy_source(headers: &HeaderMap) -> Result<Option<CopySource>, S3Error> {
    let Some(source) = text(headers, "x-amz-copy-source")? else {
        return Ok(None);
    };
    let (path, version) = source
        .split_once("?versionId=")
        .map_or((source, None), |(p, v)| (p, Some(v)));
    only_version(version)?;
    let path = decode(path)?;
    match path.strip_prefix('/').unwrap_or(&path).split_once('/') {
        Some((bucket, key)) if !key.is_empty() => Ok(Some(CopySource {
            target: Target::new(bucket, key)?,
            conditions: ReadConditions::of_copy_source(headers)?,
        })),
        _ => Err(invalid("x-amz-copy-source", "bucket/key")),
    }
}

/// A run's buckets have no versions, and S3 calls the one version of such a bucket `null`.
pub(crate) fn only_version(version: Option<&str>) -> Result<(), S3Error> {
    match version {
        None | Some("null") => Ok(()),
        Some(_) => Err(Code::NoSuchVersion
            .because("A run holds one version of each object, with the id null.")),
    }
}

pub(crate) fn invalid(name: &str, wanted: &str) -> S3Error {
    Code::InvalidArgument.because(format!("The value of {name} must be {wanted}."))
}

fn bad_part_number() -> S3Error {
    invalid("partNumber", "from 1 to 10000")
}

/// The decoded parameters that no operation has taken yet.
struct Query(Vec<(String, String)>);

impl Query {
    const MAX_PARAMETERS: usize = 64;

    fn parse(query: &str) -> Result<Self, S3Error> {
        let mut parameters = Vec::new();
        for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
            if index == Self::MAX_PARAMETERS {
                return Err(Code::InvalidURI.because("A request has at most 64 query parameters."));
            }
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decode(name)?;
            if !is_presigning(&name) {
                parameters.push((
                    name.into_owned(),
                    decode(&value.replace('+', " "))?.into_owned(),
                ));
            }
        }
        Ok(Self(parameters))
    }

    fn names(&self) -> String {
        let marks = std::iter::once(" ?").chain(std::iter::repeat("&"));
        marks
            .zip(&self.0)
            .flat_map(|(mark, (name, _))| mark.chars().chain(name.chars()))
            .take(80)
            .collect()
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let at = self.0.iter().position(|(known, _)| known == name)?;
        Some(self.0.swap_remove(at).1)
    }

    fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, S3Error> {
        let value = self.take(name).filter(|value| !value.is_empty());
        value
            .map(|value| value.parse().map_err(|_| invalid(name, "a whole number")))
            .transpose()
    }

    fn page(&mut self, name: &str) -> Result<usize, S3Error> {
        Ok(self.number(name)?.map_or(PAGE, |max: usize| max.min(PAGE)))
    }

    fn part_number(&mut self) -> Result<Option<u32>, S3Error> {
        match self.number("partNumber")? {
            Some(number) if !(1..=MAX_PARTS).contains(&number) => Err(bad_part_number()),
            number => Ok(number),
        }
    }

    fn url_encoded(&mut self) -> Result<bool, S3Error> {
        match self.take("encoding-type").as_deref() {
            None | Some("") => Ok(false),
            Some("url") => Ok(true),
            Some(_) => Err(invalid("encoding-type", "url")),
        }
    }
}

/// Whether a parameter is a signature's, or a header that presigning moved into the URL and that
/// does not select or guard the operation.
fn is_presigning(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if name.starts_with("x-amz-") {
        return !name.starts_with("x-amz-copy-source") && !REFUSED_HEADERS.contains(&name.as_str());
    }
    matches!(
        name.as_str(),
        "x-id" | "awsaccesskeyid" | "signature" | "expires" | "content-type" | "content-md5"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn route(line: &str, headers: &[(&str, &str)]) -> Result<Operation, Code> {
        let (method, uri) = line.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(uri);
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let (parts, ()) = request.body(()).unwrap().into_parts();
        Target::of_request(&parts)
            .and_then(|target| Operation::of_request(&parts, &target))
            .map_err(|e| e.code)
    }

    #[test]
    fn knows_every_spelling_that_clients_use() {
        for (line, name) in [
            ("GET /", "ListBuckets"),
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
        let others = "acl policy versions versioning attributes retention legal-hold torrent restore select \
                      renameObject lifecycle cors website notification session ACL %61cl x-amz-copy-source";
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
        for spelling in ["/data/a%20b", "data/a%20b?versionId=null", "data%2Fa%20b"] {
            let copy = route("PUT /b/k", &[("x-amz-copy-source", spelling)]);
            assert!(
                matches!(copy, Ok(Operation::CopyObject { source, .. }) if source.target.path() == "data/a b")
            );
        }
    }

    #[test]
    fn names_bad_arguments() {
        for line in [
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
            line in "(GET|HEAD|PUT|POST|DELETE) /[a-z/%0-9]{0,8}\\?((uploads|uploadId=u|partNumber=1|delete|tagging)&){0,2}zz[a-z]{0,4}",
        ) {
            prop_assert!(matches!(route(&line, &[]), Ok(Operation::Other(_)) | Err(_)));
        }
    }
}
