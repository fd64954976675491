//! Reading single headers, and the headers that an object keeps.

use http::{HeaderMap, HeaderValue};
use s3diode_types::Attributes;

use crate::error::invalid;
use crate::{Code, S3Error};

/// The standard HTTP headers that S3 stores with an object.
pub(crate) const STANDARD_ATTRIBUTES: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];

/// The headers with which S3 would configure an object. They are kept only so that a release can
/// say that it drops them.
pub const SETTINGS: [&str; 9] = [
    "x-amz-acl",
    "x-amz-object-lock-legal-hold",
    "x-amz-object-lock-mode",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-server-side-encryption-customer-algorithm",
    "x-amz-storage-class",
    "x-amz-tagging",
    "x-amz-website-redirect-location",
];

const METADATA_PREFIX: &str = "x-amz-meta-";
const MAX_METADATA_BYTES: usize = 2048;
const MAX_ATTRIBUTE_BYTES: usize = 8192;

/// The first value of a header, whose `name` is in lower case. Among a request's few headers, a
/// scan is quicker than parsing and hashing the name.
pub(crate) fn first<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    headers
        .iter()
        .find(|(found, _)| found.as_str() == name)
        .map(|(_, value)| value)
}

/// The first value of a header, which has to be UTF-8.
pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, S3Error> {
    let Some(value) = first(headers, name) else {
        return Ok(None);
    };
    let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid(name, "UTF-8"))?;
    Ok(Some(text))
}

/// The first value of a header, which has to be a whole number.
pub(crate) fn number(headers: &HeaderMap, name: &str) -> Result<Option<u64>, S3Error> {
    let Some(value) = text(headers, name)? else {
        return Ok(None);
    };
    let number = value.parse().map_err(|_| invalid(name, "a whole number"))?;
    Ok(Some(number))
}

/// The text of a header. HTTP names no encoding, and clients send either of these two.
fn utf8_or_latin1(value: &HeaderValue) -> String {
    match str::from_utf8(value.as_bytes()) {
        Ok(text) => text.to_owned(),
        Err(_) => value.as_bytes().iter().copied().map(char::from).collect(),
    }
}

/// The headers that S3 would store with the object, within S3's limits.
pub(crate) fn attributes(headers: &HeaderMap) -> Result<Attributes, S3Error> {
    let mut attributes = Attributes::new();
    let mut metadata_bytes = 0;
    let mut all_bytes = 0;
    for name in headers.keys().map(http::HeaderName::as_str) {
        let metadata_name = name.strip_prefix(METADATA_PREFIX);
        if metadata_name.is_none()
            && !STANDARD_ATTRIBUTES.contains(&name)
            && !SETTINGS.contains(&name)
        {
            continue;
        }
        let values: Vec<_> = headers.get_all(name).iter().map(utf8_or_latin1).collect();
        let mut value = values.join(",");
        if name == "content-encoding" {
            // `aws-chunked` describes the request, not the object.
            let codings: Vec<_> = value
                .split(',')
                .map(str::trim)
                .filter(|coding| *coding != "aws-chunked")
                .collect();
            value = codings.join(",");
            if value.is_empty() {
                continue;
            }
        }
        if let Some(metadata_name) = metadata_name {
            metadata_bytes += metadata_name.len() + value.len();
        }
        all_bytes += name.len() + value.len();
        attributes.push((name.to_owned(), value));
    }
    if metadata_bytes > MAX_METADATA_BYTES || all_bytes > MAX_ATTRIBUTE_BYTES {
        return Err(Code::MetadataTooLarge
            .because("An object has at most 2 KiB of metadata and 8 KiB of headers."));
    }
    Ok(attributes)
}
