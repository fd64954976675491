//! The XML documents that answer a request.

use std::fmt::{Display, Write as _};
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Checksum, List, ListStyle, ListUploads, S3Error, Target};

/// What S3 leaves alone under `encoding-type=url`. A space becomes `%20`, which every decoder reads.
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'*');

const OWNER: &str = "<Owner><ID>s3diode</ID><DisplayName>s3diode</DisplayName></Owner>";

/// What a listing says of an object or a part.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    pub size: u64,
    /// Without quotes.
    pub etag: &'a str,
    /// Seconds since the epoch.
    pub modified: i64,
}

pub fn http_date(seconds: i64) -> String {
    httpdate::fmt_http_date(
        UNIX_EPOCH + Duration::from_secs(within_calendar(seconds).unsigned_abs()),
    )
}

/// Both date formats end with the year 9999.
fn within_calendar(seconds: i64) -> i64 {
    seconds.clamp(0, 253_402_000_000)
}

pub fn error(error: &S3Error, target: &Target) -> String {
    let mut xml = Xml::bare("Error");
    xml.text("Code", error.code.as_str())
        .text("Message", &error.message);
    xml.optional("BucketName", target.bucket())
        .optional("Key", target.key());
    xml.finish()
}

pub fn buckets<'a>(names: impl Iterator<Item = &'a str>, created: i64) -> String {
    let mut xml = Xml::new("ListAllMyBucketsResult");
    xml.raw(OWNER).open("Buckets");
    for name in names {
        xml.open("Bucket")
            .text("Name", name)
            .date("CreationDate", created)
            .close("Bucket");
    }
    xml.close("Buckets");
    xml.finish()
}

/// An empty constraint is us-east-1.
pub fn location(region: &str) -> String {
    // S3 has no name here for its first region.
    let name = if region == "us-east-1" { "" } else { region };
    Xml::new("LocationConstraint")
        .finish()
        .replace("></", &format!(">{name}</"))
}

pub fn no_tags() -> String {
    let mut xml = Xml::new("Tagging");
    xml.open("TagSet").close("TagSet");
    xml.finish()
}

/// One page of ListObjects, written as its entries are found.
#[derive(Debug)]
pub struct ListPage<'a> {
    request: &'a List,
    contents: Xml,
    prefixes: Xml,
    count: usize,
    last: String,
}

impl<'a> ListPage<'a> {
    pub fn new(request: &'a List) -> Self {
        let fragment = || Xml {
            url_encoded: request.url_encoded,
            ..Xml::default()
        };
        Self {
            request,
            contents: fragment(),
            prefixes: fragment(),
            count: 0,
            last: String::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.count >= self.request.max
    }

    pub fn object(&mut self, key: &str, object: Summary<'_>) {
        self.contents
            .open("Contents")
            .key("Key", key)
            .summary(object);
        if !matches!(
            self.request.style,
            ListStyle::V2 {
                fetch_owner: false,
                ..
            }
        ) {
            self.contents.raw(OWNER);
        }
        self.contents
            .raw("<StorageClass>STANDARD</StorageClass>")
            .close("Contents");
        self.count_in(key);
    }

    pub fn prefix(&mut self, prefix: &str) {
        self.prefixes.common_prefix(prefix);
        self.count_in(prefix);
    }

    fn count_in(&mut self, name: &str) {
        self.count += 1;
        name.clone_into(&mut self.last);
    }

    pub fn finish(self, bucket: &str, truncated: bool) -> String {
        let request = self.request;
        let mut xml = Xml::new("ListBucketResult");
        xml.text("Name", bucket)
            .listing(&request.prefix, &request.delimiter, request.url_encoded);
        match &request.style {
            ListStyle::V1 => {
                xml.key("Marker", &request.after);
                if truncated && !request.delimiter.is_empty() {
                    xml.key("NextMarker", &self.last);
                }
            }
            ListStyle::V2 {
                token, start_after, ..
            } => {
                xml.plain("KeyCount", self.count);
                token
                    .iter()
                    .for_each(|token| _ = xml.text("ContinuationToken", token));
                start_after
                    .iter()
                    .for_each(|key| _ = xml.key("StartAfter", key));
                if truncated {
                    xml.plain("NextContinuationToken", hex::encode(&self.last));
                }
            }
        }
        xml.plain("MaxKeys", request.max)
            .plain("IsTruncated", truncated);
        xml.raw(&self.contents.out).raw(&self.prefixes.out);
        xml.finish()
    }
}

pub fn copied(as_part: bool, etag: &str, modified: i64, checksum: Option<&Checksum>) -> String {
    let mut xml = Xml::new(if as_part {
        "CopyPartResult"
    } else {
        "CopyObjectResult"
    });
    xml.date("LastModified", modified)
        .etag(etag)
        .checksum(checksum);
    xml.finish()
}

pub fn deleted(results: &[(String, Result<(), S3Error>)], quiet: bool) -> String {
    let mut xml = Xml::new("DeleteResult");
    for (key, result) in results {
        match result {
            Ok(()) if quiet => {}
            Ok(()) => _ = xml.open("Deleted").text("Key", key).close("Deleted"),
            Err(error) => {
                xml.open("Error")
                    .text("Key", key)
                    .text("Code", error.code.as_str());
                xml.text("Message", &error.message).close("Error");
            }
        }
    }
    xml.finish()
}

pub fn upload_created(target: &Target, upload: &str) -> String {
    let mut xml = Xml::new("InitiateMultipartUploadResult");
    xml.target(target).text("UploadId", upload);
    xml.finish()
}

pub fn upload_completed(target: &Target, etag: &str, checksum: Option<&Checksum>) -> String {
    let mut xml = Xml::new("CompleteMultipartUploadResult");
    xml.plain(
        "Location",
        format_args!("/{}", utf8_percent_encode(target.path(), URL_ESCAPES)),
    );
    xml.target(target).etag(etag).checksum(checksum);
    checksum
        .iter()
        .for_each(|checksum| _ = xml.plain("ChecksumType", checksum.kind()));
    xml.finish()
}

/// One page of ListParts, from all the parts after the marker.
pub fn parts<'a>(
    target: &Target,
    upload: &str,
    (after, max): (u32, usize),
    mut parts: impl Iterator<Item = (u32, Summary<'a>, Option<&'a Checksum>)>,
) -> String {
    let mut xml = Xml::new("ListPartsResult");
    xml.target(target)
        .text("UploadId", upload)
        .raw(OWNER)
        .plain("StorageClass", "STANDARD");
    let mut last = after;
    for (number, part, checksum) in parts.by_ref().take(max) {
        xml.open("Part")
            .plain("PartNumber", number)
            .summary(part)
            .checksum(checksum)
            .close("Part");
        last = number;
    }
    xml.plain("PartNumberMarker", after)
        .plain("NextPartNumberMarker", last);
    xml.plain("MaxParts", max)
        .plain("IsTruncated", parts.next().is_some());
    xml.finish()
}

#[derive(Debug, PartialEq, Eq)]
pub enum UploadEntry<'a> {
    Upload {
        key: &'a str,
        id: &'a str,
        started: i64,
    },
    Prefix(&'a str),
}

/// One page of ListMultipartUploads, from all the entries after the markers.
pub fn uploads<'a>(
    bucket: &str,
    request: &ListUploads,
    mut entries: impl Iterator<Item = UploadEntry<'a>>,
) -> String {
    let mut xml = Xml::new("ListMultipartUploadsResult");
    xml.text("Bucket", bucket)
        .listing(&request.prefix, &request.delimiter, request.url_encoded);
    xml.key("KeyMarker", &request.after_key).text(
        "UploadIdMarker",
        request.after_upload.as_deref().unwrap_or(""),
    );
    let mut prefixes = Xml {
        url_encoded: request.url_encoded,
        ..Xml::default()
    };
    let mut last = ("", "");
    for entry in entries.by_ref().take(request.max) {
        last = match entry {
            UploadEntry::Prefix(prefix) => {
                prefixes.common_prefix(prefix);
                (prefix, "")
            }
            UploadEntry::Upload { key, id, started } => {
                xml.open("Upload")
                    .key("Key", key)
                    .text("UploadId", id)
                    .raw(OWNER);
                xml.plain("StorageClass", "STANDARD")
                    .date("Initiated", started)
                    .close("Upload");
                (key, id)
            }
        };
    }
    xml.raw(&prefixes.out)
        .key("NextKeyMarker", last.0)
        .text("NextUploadIdMarker", last.1);
    xml.plain("MaxUploads", request.max)
        .plain("IsTruncated", entries.next().is_some());
    xml.finish()
}

#[derive(Debug, Default)]
struct Xml {
    out: String,
    root: &'static str,
    url_encoded: bool,
}

impl Xml {
    const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

    fn new(root: &'static str) -> Self {
        let out = format!(
            "{}<{root} xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">",
            Self::DECLARATION
        );
        Self {
            out,
            root,
            url_encoded: false,
        }
    }

    /// S3's errors have no namespace, and botocore depends on that.
    fn bare(root: &'static str) -> Self {
        Self {
            out: format!("{}<{root}>", Self::DECLARATION),
            root,
            url_encoded: false,
        }
    }

    fn finish(mut self) -> String {
        self.close(self.root);
        self.out
    }

    fn raw(&mut self, markup: &str) -> &mut Self {
        self.out.push_str(markup);
        self
    }

    fn open(&mut self, name: &str) -> &mut Self {
        self.raw("<").raw(name).raw(">")
    }

    fn close(&mut self, name: &str) -> &mut Self {
        self.raw("</").raw(name).raw(">")
    }

    /// For a value that cannot hold markup.
    fn plain(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.open(name).out, "{value}");
        self.close(name)
    }

    fn escaped(&mut self, text: &str) -> &mut Self {
        for c in text.chars() {
            match c {
                '&' => self.out.push_str("&amp;"),
                '<' => self.out.push_str("&lt;"),
                '>' => self.out.push_str("&gt;"),
                '\0'..' ' => _ = write!(self.out, "&#x{:x};", u32::from(c)),
                _ => self.out.push(c),
            }
        }
        self
    }

    fn text(&mut self, name: &str, text: &str) -> &mut Self {
        self.open(name).escaped(text).close(name)
    }

    fn optional(&mut self, name: &str, text: &str) -> &mut Self {
        if text.is_empty() {
            self
        } else {
            self.text(name, text)
        }
    }

    fn key(&mut self, name: &str, key: &str) -> &mut Self {
        if self.url_encoded {
            self.plain(name, utf8_percent_encode(key, URL_ESCAPES))
        } else {
            self.text(name, key)
        }
    }

    fn etag(&mut self, etag: &str) -> &mut Self {
        self.raw("<ETag>&quot;").escaped(etag).raw("&quot;</ETag>")
    }

    fn date(&mut self, name: &str, seconds: i64) -> &mut Self {
        let time = jiff::Timestamp::from_second(within_calendar(seconds)).unwrap_or_default();
        self.plain(name, format_args!("{time:.3}"))
    }

    fn checksum(&mut self, checksum: Option<&Checksum>) -> &mut Self {
        match checksum {
            Some(checksum) => {
                self.plain(&format!("Checksum{}", checksum.algorithm.name()), checksum)
            }
            None => self,
        }
    }

    fn summary(&mut self, summary: Summary<'_>) -> &mut Self {
        self.date("LastModified", summary.modified)
            .etag(summary.etag)
            .plain("Size", summary.size)
    }

    fn target(&mut self, target: &Target) -> &mut Self {
        self.text("Bucket", target.bucket())
            .text("Key", target.key())
    }

    fn common_prefix(&mut self, prefix: &str) {
        self.open("CommonPrefixes")
            .key("Prefix", prefix)
            .close("CommonPrefixes");
    }

    fn listing(&mut self, prefix: &str, delimiter: &str, url_encoded: bool) {
        self.url_encoded = url_encoded;
        self.key("Prefix", prefix);
        if !delimiter.is_empty() {
            self.key("Delimiter", delimiter);
        }
        if url_encoded {
            self.plain("EncodingType", "url");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn a_key_stays_text() {
        let target = Target::new("b", "</Key>&\r").unwrap();
        let xml = error(&Code::NoSuchKey.because("m"), &target);
        assert!(
            xml.ends_with("<Key>&lt;/Key&gt;&amp;&#xd;</Key></Error>"),
            "{xml}"
        );
    }

    #[test]
    fn any_time_has_a_date() {
        assert_eq!(http_date(-5), "Thu, 01 Jan 1970 00:00:00 GMT");
        assert!(http_date(i64::MAX).contains("9999"));
        assert!(
            copied(false, "e", 86_400, None).contains("<LastModified>1970-01-02T00:00:00.000Z<")
        );
    }
}
