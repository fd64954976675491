//! One JSON value: a record of either format, or a container of them.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::cloudtrail::{self, Identity, Parameters, Transferred};
use super::loose::{Exact, List, Object, Text};
use super::{Sink, access, export};
use crate::limits;

/// The fields of all of them, so that one pass reads any.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Value<'a> {
    // Containers.
    #[serde(rename = "Records", alias = "Events", alias = "logEvents")]
    records: List<&'a RawValue>,
    detail: Option<&'a RawValue>,
    #[serde(alias = "CloudTrailEvent")]
    message: Text<'a>,
    message_type: Text<'a>,
    digest_start_time: Text<'a>,
    digest_end_time: Text<'a>,
    log_files: List<&'a RawValue>,

    // CloudTrail.
    pub event_time: Text<'a>,
    pub event_source: Text<'a>,
    pub event_name: Text<'a>,
    pub event_category: Text<'a>,
    pub event_type: Text<'a>,
    #[serde(rename = "eventID")]
    pub event_id: Text<'a>,
    #[serde(rename = "sharedEventID")]
    pub shared_event_id: Text<'a>,
    #[serde(rename = "requestID", alias = "request_id")]
    pub request_id: Text<'a>,
    pub user_identity: Object<Identity<'a>>,
    #[serde(rename = "sourceIPAddress", alias = "remote_ip")]
    pub address: Text<'a>,
    pub recipient_account_id: Text<'a>,
    pub vpc_endpoint_id: Text<'a>,
    pub vpc_endpoint_account_id: Text<'a>,
    #[serde(alias = "error_code")]
    pub error_code: Text<'a>,
    pub request_parameters: Exact<Parameters<'a>>,
    pub additional_event_data: Object<Transferred<'a>>,
    pub resources: List<&'a RawValue>,

    // The JSON form of an access log.
    #[serde(rename = "request_time")]
    pub request_time: Text<'a>,
    pub operation: Text<'a>,
    pub requester: Text<'a>,
    #[serde(rename = "bucket_name", alias = "bucket")]
    pub bucket_name: Text<'a>,
    #[serde(rename = "bucket_arn")]
    pub bucket_arn: Text<'a>,
    #[serde(rename = "bucket_owner_id", alias = "bucket_owner")]
    pub bucket_owner: Text<'a>,
    #[serde(rename = "key_name")]
    pub key_name: Text<'a>,
    #[serde(rename = "request_uri")]
    pub request_uri: Text<'a>,
    #[serde(rename = "http_status")]
    pub http_status: Text<'a>,
    #[serde(rename = "bytes_sent_size", alias = "bytes_sent")]
    pub bytes_sent: Text<'a>,
    #[serde(rename = "object_size")]
    pub object_size: Text<'a>,
}

/// Takes the value that the bytes start with, and gives its length. None if there is only white space.
pub fn take_first(
    bytes: &[u8],
    sink: &mut Sink<'_>,
    depth: usize,
) -> Option<serde_json::Result<usize>> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<Object<Value<'_>>>();
    match values.next()? {
        Ok(Object(value)) => {
            take(&value, &bytes[..values.byte_offset()], sink, depth);
            Some(Ok(values.byte_offset()))
        }
        // An export can have one field under two names.
        Err(cause) if cause.is_data() => {
            let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
            if let Err(cause) = values.next()? {
                return Some(Err(cause));
            }
            export::take(&bytes[..values.byte_offset()], sink, depth);
            Some(Ok(values.byte_offset()))
        }
        Err(cause) => Some(Err(cause)),
    }
}

/// What AWS itself delivers is read in one pass. Anything else is read again, from `json`, as an export.
fn take(value: &Value<'_>, json: &[u8], sink: &mut Sink<'_>, depth: usize) {
    if cloudtrail::is_as_delivered(value) {
        cloudtrail::take(value, sink);
    } else if access::is_as_delivered(value) {
        access::take_json(value, sink);
    } else if &*value.message_type == "CONTROL_MESSAGE" {
        sink.coverage.control_messages += 1;
    } else if let Some(records) = &value.records.0 {
        records
            .iter()
            .for_each(|record| take_inner(record.get(), sink, depth));
    } else if let Some(detail) = value.detail {
        take_inner(detail.get(), sink, depth);
    } else if is_a_record(&value.message) {
        take_inner(&value.message, sink, depth);
    } else if !value.digest_start_time.is_empty()
        || !value.digest_end_time.is_empty()
        || value.log_files.0.is_some()
    {
        sink.coverage.digest_files += 1;
    } else if ["Insight", "Aggregated"].contains(&&*value.event_category) {
        sink.coverage.records += 1;
    } else {
        export::take(json, sink, depth);
    }
}

/// Whether a field's text is a whole record of either format, rather than a remark.
pub fn is_a_record(text: &str) -> bool {
    text.trim_start().starts_with('{') || access::is_line(text)
}

pub fn take_inner(text: &str, sink: &mut Sink<'_>, depth: usize) {
    if depth >= limits::NESTING {
        return sink.fault("its containers are nested too deeply");
    }
    if !text.trim_start().starts_with(['{', '[']) {
        return access::take_line(text, sink);
    }
    let mut rest = text.as_bytes();
    while let Some(taken) = take_first(rest, sink, depth + 1) {
        match taken {
            Ok(length) => rest = &rest[length..],
            Err(_) => return sink.fault("a record in it is not valid JSON"),
        }
    }
}
