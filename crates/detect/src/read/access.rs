//! One record of a server access log, as a line or as JSON.
//!
//! A line is read from the left, and only as far as the object's size. The caller chooses what follows, quotes and all.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::Sink;
use super::json::Value;
use super::loose::size;
use crate::log::{Listing, Origin, Request};
use crate::moment::Moment;
use crate::operation::Operation;
use crate::parties::ANONYMOUS;
use crate::select::is_canonical_id;

/// Each field as it is written, but empty for a dash.
struct Fields<'a> {
    owner: &'a str,
    bucket: &'a str,
    time: Moment,
    address: &'a str,
    requester: &'a str,
    id: &'a str,
    operation: &'a str,
    key: &'a str,
    uri: &'a str,
    status: &'a str,
    error: &'a str,
    sent: &'a str,
    size: &'a str,
    rest: &'a str,
}

pub fn take_line(line: &str, sink: &mut Sink<'_>) {
    // Old editors end lines with a carriage return alone. No field can hold one.
    for line in line.split('\r').filter(|line| !line.trim().is_empty()) {
        let Some(first) = fields(line) else {
            sink.fault(
                "it is not JSON, a whole line of an access log, or CSV below a header with \
                CloudTrail's names",
            );
            continue;
        };
        take(&first, sink);
        let again = first
            .rest
            .find(first.owner)
            .filter(|_| is_canonical_id(first.owner));
        if again.is_some_and(|at| fields(&first.rest[at..]).is_some()) {
            sink.fault("another line runs into it");
        }
    }
}

pub fn is_line(text: &str) -> bool {
    fields(text).is_some()
}

/// Whether this is an operation as an access log names it, such as `REST.GET.OBJECT`.
pub fn is_operation(word: &str) -> bool {
    ["REST.", "BATCH.", "S3.", "WEBSITE.", "SOAP."]
        .iter()
        .any(|start| word.starts_with(start))
}

pub fn is_as_delivered(record: &Value<'_>) -> bool {
    let has_bucket = !record.bucket_name.is_empty() || !record.bucket_arn.is_empty();
    has_bucket && !record.request_time.is_empty() && !record.key_name.is_empty()
}

pub fn take_json(record: &Value<'_>, sink: &mut Sink<'_>) {
    let time = Moment::in_log(&record.request_time);
    let operation = record.operation.to_ascii_uppercase();
    let Some(time) = time.filter(|_| !record.operation.is_empty()) else {
        return sink.fault("its request_time or its operation cannot be read");
    };
    let of_arn = record.bucket_arn.rsplit(':').next().unwrap_or_default();
    let fields = Fields {
        owner: given(&record.bucket_owner),
        bucket: if record.bucket_name.is_empty() {
            of_arn
        } else {
            &record.bucket_name
        },
        time,
        address: given(&record.address),
        requester: given(&record.requester),
        id: given(&record.request_id),
        operation: &operation,
        key: given(&record.key_name),
        uri: &record.request_uri,
        status: given(&record.http_status),
        error: given(&record.error_code),
        sent: &record.bytes_sent,
        size: &record.object_size,
        rest: "",
    };
    take(&fields, sink);
}

fn given(field: &str) -> &str {
    if matches!(field, "-" | "\"-\"") {
        ""
    } else {
        field
    }
}

fn word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (word, after) = rest.trim_start_matches(' ').split_once(' ')?;
    *rest = after;
    Some(given(word))
}

fn is_status(word: &str) -> bool {
    word.is_empty() || word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn fields(mut rest: &str) -> Option<Fields<'_>> {
    let (owner, bucket) = (word(&mut rest)?, word(&mut rest)?);
    let (time, after) = rest.trim_start().strip_prefix('[')?.split_once(']')?;
    rest = after;
    let address = word(&mut rest)?;

    // The requester can have spaces, so it ends where an id and an operation follow.
    let from_requester = rest;
    word(&mut rest)?;
    let (requester, id, operation) = loop {
        let mut ahead = rest;
        let (id, operation) = (word(&mut ahead)?, word(&mut ahead)?);
        if is_operation(operation) {
            let requester = from_requester[..from_requester.len() - rest.len()].trim();
            rest = ahead;
            break (given(requester), id, operation);
        }
        word(&mut rest)?;
    };
    let key = word(&mut rest)?;

    // A request's target has no space in it, so it cannot hold a quote that a status follows.
    let mut uri = "";
    if let Some(quoted) = rest.trim_start().strip_prefix('"') {
        let (end, _) = quoted
            .match_indices("\" ")
            .find(|(at, _)| word(&mut &quoted[at + 1..]).is_some_and(is_status))?;
        (uri, rest) = (&quoted[..end], &quoted[end + 1..]);
    } else {
        word(&mut rest)?;
    }
    let [status, error, sent, size, _, turn_around] = [(); 6].map(|()| word(&mut rest));
    let status = status.filter(|status| is_status(status) && turn_around.is_some())?;
    let time = Moment::of_access_log(time)?;
    Some(Fields {
        owner,
        bucket,
        time,
        address,
        requester,
        id,
        operation,
        key,
        uri,
        status,
        error: error?,
        sent: sent?,
        size: size?,
        rest,
    })
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

fn decode_form(text: &str) -> String {
    decode(&text.replace('+', " ")).into_owned()
}

fn take(fields: &Fields<'_>, sink: &mut Sink<'_>) {
    let action = action(fields.operation, !fields.key.is_empty());
    let target = fields.uri.split(' ').nth(1).unwrap_or(fields.uri);
    let parameter = |name: &str| {
        let mut pairs = target.split_once('?')?.1.split('&');
        pairs
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            .map(decode_form)
    };
    let (mut listing, once) = (Listing::default(), decode(fields.key));
    let key = if matches!(Operation::named(action), Operation::List(_)) {
        listing = Listing::of(action, |name| parameter(name).unwrap_or_default());
        parameter("prefix").unwrap_or_default().into()
    } else if fields.operation.starts_with("BATCH.") {
        decode_form(fields.key).into()
    } else {
        decode(&once)
    };
    let is_success = fields.status.is_empty() || fields.status.starts_with('2');
    let request = Request {
        origin: Origin::AccessLog,
        time: fields.time,
        id: fields.id,
        request_id: fields.id,
        principal: if fields.requester.is_empty() {
            ANONYMOUS
        } else {
            fields.requester
        },
        address: fields.address,
        action,
        error: if fields.error.is_empty() && !is_success {
            fields.status
        } else {
            fields.error
        },
        bucket: fields.bucket,
        owner: fields.owner,
        key: &key,
        listing,
        bytes_in: size(fields.size),
        bytes_out: size(fields.sent),
        ..Request::default()
    };
    sink.s3_record(&request, None);
}

/// The name in S3's API, where a rule needs it.
fn action(operation: &str, has_key: bool) -> &str {
    match operation.split_once('.').map_or("", |(_, rest)| rest) {
        "GET.OBJECT" | "COPY.OBJECT_GET" | "COPY.PART_GET" => "GetObject",
        "HEAD.OBJECT" => "HeadObject",
        "GET.OBJECT_ATTRIBUTES" => "GetObjectAttributes",
        "POST.SELECT" => "SelectObjectContent",
        "PUT.OBJECT" => "PutObject",
        "POST.OBJECT" => "PostObject",
        "COPY.OBJECT" => "CopyObject",
        "GET.BUCKET" => "ListObjects",
        "GET.BUCKETVERSIONS" => "ListObjectVersions",
        "DELETE.OBJECT" | "EXPIRE.OBJECT" => "DeleteObject",
        "POST.MULTI_OBJECT_DELETE" => "DeleteObjects",
        "POST.UPLOADS" => "CreateMultipartUpload",
        "PUT.PART" => "UploadPart",
        "COPY.PART" => "UploadPartCopy",
        "POST.UPLOAD" => "CompleteMultipartUpload",
        "DELETE.UPLOAD" => "AbortMultipartUpload",
        "GET.UPLOAD" => "ListParts",
        "GET.UPLOADS" => "ListMultipartUploads",
        "GET.OBJECT_TAGGING" => "GetObjectTagging",
        "PUT.OBJECT_TAGGING" => "PutObjectTagging",
        "GET.TAGGING" => "GetBucketTagging",
        "PUT.TAGGING" => "PutBucketTagging",
        "GET.ACL" if has_key => "GetObjectAcl",
        "PUT.ACL" if has_key => "PutObjectAcl",
        "GET.RETENTION" => "GetObjectRetention",
        "PUT.RETENTION" => "PutObjectRetention",
        "GET.LEGAL_HOLD" => "GetObjectLegalHold",
        "PUT.LEGAL_HOLD" => "PutObjectLegalHold",
        // The exact names of these are not published with the others, so the word is enough.
        name if has_key && name.contains("ANNOTATION") => match name.split('.').next() {
            Some("PUT") => "PutObjectAnnotation",
            Some("GET" | "LIST") => "GetObjectAnnotation",
            _ => operation,
        },
        _ => operation,
    }
}
