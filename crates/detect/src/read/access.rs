//! One record of a server access log, as a line or as JSON.
//!
//! A line is read from the left, and only as far as the object's size. Whoever sent the request
//! chooses the fields after that, and can put quotes into them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::loose::size;
use super::record::Record;
use super::sink::Sink;
use crate::log::{Listing, Origin, Request};
use crate::moment::Moment;
use crate::operation::Operation;
use crate::principal::{ANONYMOUS, is_canonical_id};

/// The fields of a record as they are written. A field that is written as a dash is empty here.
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
    /// What follows on the line.
    rest: &'a str,
}

pub fn take_line(line: &str, sink: &mut Sink<'_>) {
    // Old editors end lines with a carriage return alone. No field can hold a carriage return.
    for line in line.split('\r').filter(|line| !line.trim().is_empty()) {
        let Some(fields) = parse_line(line) else {
            sink.fault(
                "it is not JSON, a whole line of an access log, or CSV below a header with \
                 CloudTrail's names",
            );
            continue;
        };
        take(&fields, sink);
        if has_another_record(&fields) {
            sink.fault("another line runs into it");
        }
    }
}

/// Whether a lost line break has left a second record on the line. That record would start with the
/// same owner.
fn has_another_record(fields: &Fields<'_>) -> bool {
    let Some(start) = fields.rest.find(fields.owner) else {
        return false;
    };
    is_canonical_id(fields.owner) && is_line(&fields.rest[start..])
}

pub fn is_line(text: &str) -> bool {
    parse_line(text).is_some()
}

/// Whether this is an operation as an access log names it, such as `REST.GET.OBJECT`.
pub fn is_operation(word: &str) -> bool {
    ["REST.", "BATCH.", "S3.", "WEBSITE.", "SOAP."]
        .iter()
        .any(|start| word.starts_with(start))
}

/// Whether a JSON value has the fields that CloudWatch Logs gives an access log's record.
pub fn is_as_delivered(record: &Record<'_>) -> bool {
    let has_bucket = !record.bucket_name.is_empty() || !record.bucket_arn.is_empty();
    has_bucket && !record.request_time.is_empty() && !record.key_name.is_empty()
}

pub fn take_json(record: &Record<'_>, sink: &mut Sink<'_>) {
    let time = match Moment::in_log(&record.request_time) {
        Some(time) if !record.operation.is_empty() => time,
        _ => return sink.fault("its request_time or its operation cannot be read"),
    };
    let operation = record.operation.to_ascii_uppercase();
    let bucket = if record.bucket_name.is_empty() {
        record.bucket_arn.rsplit(':').next().unwrap_or_default()
    } else {
        &record.bucket_name
    };
    let fields = Fields {
        owner: without_dash(&record.bucket_owner),
        bucket,
        time,
        address: without_dash(&record.address),
        requester: without_dash(&record.requester),
        id: without_dash(&record.request_id),
        operation: &operation,
        key: without_dash(&record.key_name),
        uri: &record.request_uri,
        status: without_dash(&record.http_status),
        error: without_dash(&record.error_code),
        sent: &record.bytes_sent,
        size: &record.object_size,
        rest: "",
    };
    take(&fields, sink);
}

fn without_dash(field: &str) -> &str {
    if matches!(field, "-" | "\"-\"") {
        ""
    } else {
        field
    }
}

/// Takes the next word off the text. `None` if no space follows the word, as in a line that was
/// cut.
fn next_word<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (word, after) = rest.trim_start_matches(' ').split_once(' ')?;
    *rest = after;
    Some(without_dash(word))
}

fn is_status(word: &str) -> bool {
    word.is_empty() || (word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_digit()))
}

fn parse_line(mut rest: &str) -> Option<Fields<'_>> {
    let owner = next_word(&mut rest)?;
    let bucket = next_word(&mut rest)?;
    let (time, after_time) = rest.trim_start().strip_prefix('[')?.split_once(']')?;
    rest = after_time;
    let address = next_word(&mut rest)?;
    let requester = next_requester(&mut rest)?;
    let id = next_word(&mut rest)?;
    let operation = next_word(&mut rest)?;
    let key = next_word(&mut rest)?;
    let uri = next_uri(&mut rest)?;
    let status = next_word(&mut rest)?;
    if !is_status(status) {
        return None;
    }
    let error = next_word(&mut rest)?;
    let sent = next_word(&mut rest)?;
    let size = next_word(&mut rest)?;
    // The total time and the turn-around time show that the line was not cut before here.
    next_word(&mut rest)?;
    next_word(&mut rest)?;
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
        error,
        sent,
        size,
        rest,
    })
}

/// The requester can have spaces, so it ends where an id and an operation follow.
fn next_requester<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let start = *rest;
    loop {
        next_word(rest)?;
        let mut ahead = *rest;
        let _id = next_word(&mut ahead)?;
        if is_operation(next_word(&mut ahead)?) {
            let requester = &start[..start.len() - rest.len()];
            return Some(without_dash(requester.trim()));
        }
    }
}

/// The request's line, which is in quotes, or else empty text. A request's target has no space in
/// it, so it cannot hold a quote that a space and a status follow.
fn next_uri<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let Some(quoted) = rest.trim_start().strip_prefix('"') else {
        next_word(rest)?;
        return Some("");
    };
    for (end, _) in quoted.match_indices("\" ") {
        let after = &quoted[end + 1..];
        let mut ahead = after;
        if next_word(&mut ahead).is_some_and(is_status) {
            *rest = after;
            return Some(&quoted[..end]);
        }
    }
    None
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

fn decode_form(text: &str) -> String {
    decode(&text.replace('+', " ")).into_owned()
}

/// A parameter in the query of a request's line, or empty text.
fn parameter(uri: &str, name: &str) -> String {
    let target = uri.split(' ').nth(1).unwrap_or(uri);
    let Some((_, query)) = target.split_once('?') else {
        return String::new();
    };
    for pair in query.split('&') {
        if let Some((found, value)) = pair.split_once('=')
            && found == name
        {
            return decode_form(value);
        }
    }
    String::new()
}

fn take(fields: &Fields<'_>, sink: &mut Sink<'_>) {
    let action = action(fields.operation, !fields.key.is_empty());
    let decoded_once = decode(fields.key);
    let mut listing = Listing::default();
    let key = if matches!(Operation::named(action), Operation::List(_)) {
        listing = Listing::of(action, |name| parameter(fields.uri, name));
        parameter(fields.uri, "prefix").into()
    } else if fields.operation.starts_with("BATCH.") {
        decode_form(fields.key).into()
    } else {
        // S3 encodes the key twice, except in the records of a batch.
        decode(&decoded_once)
    };
    let principal = if fields.requester.is_empty() {
        ANONYMOUS
    } else {
        fields.requester
    };
    let is_success = fields.status.is_empty() || fields.status.starts_with('2');
    let error = if fields.error.is_empty() && !is_success {
        fields.status
    } else {
        fields.error
    };
    let request = Request {
        origin: Origin::AccessLog,
        time: fields.time,
        id: fields.id,
        request_id: fields.id,
        principal,
        address: fields.address,
        action,
        error,
        bucket: fields.bucket,
        owner: fields.owner,
        key: &key,
        listing,
        bytes_in: size(fields.size),
        bytes_out: size(fields.sent),
        ..Request::default()
    };
    sink.add_s3_record(&request, None);
}

/// The name that S3's API has for an operation. An operation that no rule needs keeps the access
/// log's name.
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
        // AWS does not publish the names of the operations on annotations, so any name with that
        // word counts.
        name if has_key && name.contains("ANNOTATION") => match name.split('.').next() {
            Some("PUT") => "PutObjectAnnotation",
            Some("GET" | "LIST") => "GetObjectAnnotation",
            _ => operation,
        },
        _ => operation,
    }
}
