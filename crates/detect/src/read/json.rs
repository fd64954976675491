//! One JSON value: a record of either format, or a container of records.

use serde::de::IgnoredAny;

use super::export::{self, Row};
use super::loose::Object;
use super::record::Record;
use super::sink::Sink;
use super::{access, cloudtrail};
use crate::limits;

/// Takes the value that the bytes start with, and returns its length. `None` if there is only white
/// space. `depth` counts the containers around the value.
pub fn take_first(
    bytes: &[u8],
    sink: &mut Sink<'_>,
    depth: usize,
) -> Option<serde_json::Result<usize>> {
    let mut records = serde_json::Deserializer::from_slice(bytes).into_iter::<Object<Record<'_>>>();
    match records.next()? {
        Ok(Object(record)) => {
            let length = records.byte_offset();
            take(&record, &bytes[..length], sink, depth);
            Some(Ok(length))
        }
        // An export can have one field under two names. That is valid JSON, but not a `Record`.
        Err(cause) if cause.is_data() => {
            let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
            if let Err(cause) = values.next()? {
                return Some(Err(cause));
            }
            let length = values.byte_offset();
            take_export(&bytes[..length], sink, depth);
            Some(Ok(length))
        }
        Err(cause) => Some(Err(cause)),
    }
}

/// Takes a row of a CSV or Parquet file. One of its cells may hold a whole record as JSON.
pub fn take_row(row: Row, sink: &mut Sink<'_>) {
    export::take_row(row, sink, &|text, sink| take_nested(text, sink, 0));
}

/// What AWS itself delivers is read in one pass. Anything else is read again, from `json`, as an
/// export.
fn take(record: &Record<'_>, json: &[u8], sink: &mut Sink<'_>, depth: usize) {
    if cloudtrail::is_as_delivered(record) {
        cloudtrail::take(record, sink);
    } else if access::is_as_delivered(record) {
        access::take_json(record, sink);
    } else if &*record.message_type == "CONTROL_MESSAGE" {
        sink.coverage.control_messages += 1;
    } else if let Some(items) = &record.records.0 {
        for item in items {
            take_nested(item.get(), sink, depth);
        }
    } else if let Some(detail) = record.detail {
        take_nested(detail.get(), sink, depth);
    } else if export::is_whole_record(&record.message) {
        take_nested(&record.message, sink, depth);
    } else if is_digest(record) {
        sink.coverage.digest_files += 1;
    } else if matches!(&*record.event_category, "Insight" | "Aggregated") {
        sink.coverage.records += 1;
    } else {
        take_export(json, sink, depth);
    }
}

fn is_digest(record: &Record<'_>) -> bool {
    !record.digest_start_time.is_empty()
        || !record.digest_end_time.is_empty()
        || record.log_files.0.is_some()
}

fn take_export(json: &[u8], sink: &mut Sink<'_>, depth: usize) {
    export::take_json(json, sink, &|text, sink| take_nested(text, sink, depth));
}

/// Takes the JSON values, or the lines of an access log, that a container at `depth` holds.
fn take_nested(text: &str, sink: &mut Sink<'_>, depth: usize) {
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
