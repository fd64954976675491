//! Turns a row of an export back into the record that it was made from, so that the same code reads
//! exports and logs.

use serde_json::{Value as Json, json};

use super::braces;
use super::columns::Column;
use super::row::Row;
use crate::moment::Moment;
use crate::operation::Operation;
use crate::read::access;
use crate::read::cloudtrail::{self, lacks};
use crate::read::record::Record;
use crate::read::sink::Sink;

const AMBIGUOUS: &str = "a structure in it cannot be split into its fields for certain; export it \
    as JSON, in Athena and CloudTrail Lake with CAST(column AS JSON)";

/// Reads a text that was found inside an export, and that may be a record or another container. The
/// caller keeps track of how deeply containers are nested.
pub type ReadNested<'a> = &'a dyn Fn(&str, &mut Sink<'_>);

/// Whether a field's text is a whole record of parameter_or_column format, rather than a remark.
pub fn is_whole_record(text: &str) -> bool {
    text.trim_start().starts_with('{') || access::is_line(text)
}

pub fn take_row(mut row: Row, sink: &mut Sink<'_>, read_nested: ReadNested<'_>) {
    if is_whole_record(row.get(Column::Record)) {
        return read_nested(row.get(Column::Record), sink);
    }
    let source = row.get(Column::Source);
    if !source.is_empty() && !cloudtrail::is_s3(source) {
        return cloudtrail::take_other_service(source, sink);
    }
    row.finish();
    let is_access = access::is_operation(&row.get(Column::Name).to_ascii_uppercase());
    let record = match time_of(&row, sink) {
        Ok(time) if is_access => as_access_log(&row, time),
        Ok(time) => as_cloudtrail(&row, time),
        Err(cause) => Err(cause),
    };
    let text = match record {
        Ok(record) => record.to_string(),
        Err(_) if row.is_ambiguous => return sink.fault(AMBIGUOUS),
        Err(cause) => return sink.fault(cause),
    };
    if !row.shows_outcome() {
        sink.coverage.rows_without_outcome += 1;
    }
    match serde_json::from_str::<Record<'_>>(&text) {
        Ok(record) if is_access => access::take_json(&record, sink),
        Ok(record) => cloudtrail::take(&record, sink),
        Err(cause) => sink.fault(cause.to_string()),
    }
}

/// Checks the two fields that both formats need, the time and the operation's name, and returns the
/// time.
fn time_of(row: &Row, sink: &mut Sink<'_>) -> Result<Moment, String> {
    let text = row.get(Column::Time);
    match (text.is_empty(), row.get(Column::Name).is_empty()) {
        (true, true) => return Err(lacks(&["eventTime", "eventName"])),
        (true, false) => return Err(lacks(&["eventTime"])),
        (false, true) => return Err(lacks(&["eventName"])),
        (false, false) => {}
    }
    if !cloudtrail::is_plain(row.get(Column::Name)) {
        return Err(cloudtrail::NOT_PLAIN.to_owned());
    }
    if let Some(time) = Moment::in_log(text) {
        return Ok(time);
    }
    let Some(time) = Moment::of_kibana(text) else {
        let start = &text[..text.floor_char_boundary(60)];
        return Err(format!(
            "its time \"{start}\" cannot be read; export it like 2026-03-01T14:30:00Z"
        ));
    };
    sink.coverage.times_without_zone += 1;
    Ok(time)
}

fn as_cloudtrail(row: &Row, time: Moment) -> Result<Json, String> {
    let parameter = |name| row.parameter(name).unwrap_or_default();
    let parameter_or_column = |name, column| {
        if parameter(name).is_empty() {
            row.get(column)
        } else {
            parameter(name)
        }
    };
    let bucket = parameter_or_column("bucketName", Column::Bucket).trim();
    let key = parameter_or_column("key", Column::Key);
    let prefix = parameter_or_column("prefix", Column::Prefix);
    let copy_source = parameter("x-amz-copy-source");
    let chosen_by_caller = [key, prefix, copy_source];
    let could_forge =
        row.has_printed_resources && chosen_by_caller.into_iter().any(braces::could_forge);
    if row.is_ambiguous || could_forge {
        return Err(AMBIGUOUS.to_owned());
    }

    let mut resources = Vec::new();
    for resource in row.resources() {
        resources.push(json!({"ARN": resource.arn, "accountId": account(&resource.account)?}));
    }
    if row.get(Column::Source).is_empty() && bucket.is_empty() {
        return Err(lacks(&["eventSource", "requestParameters.bucketName"]));
    }
    let shows_prefix =
        row.has_all_parameters || row.parameter("prefix").is_some() || row.has(Column::Prefix);
    let is_listing = matches!(Operation::named(row.get(Column::Name)), Operation::List(_));
    if is_listing && row.is_of_table && !shows_prefix && resources.is_empty() {
        return Err(lacks(&["requestParameters.prefix"]));
    }

    let mut caller_account = row.get(Column::Account);
    if caller_account.is_empty() && row.get(Column::InvokedBy).is_empty() {
        caller_account = row.get(Column::SomeAccount);
    }
    Ok(json!({
        "eventTime": time,
        "eventSource": "s3.amazonaws.com",
        "eventName": row.get(Column::Name),
        "eventCategory": row.get(Column::Category),
        "eventType": row.get(Column::Type),
        "eventID": row.get(Column::EventId),
        "sharedEventID": row.get(Column::SharedEventId),
        "requestID": row.get(Column::RequestId),
        "userIdentity": {
            "arn": row.get(Column::Arn),
            "accountId": account(caller_account)?,
            "principalId": row.get(Column::PrincipalId),
            "invokedBy": row.get(Column::InvokedBy),
            "sessionContext": {"sessionIssuer": {"arn": row.get(Column::Issuer)}},
        },
        "sourceIPAddress": row.get(Column::Address),
        "recipientAccountId": account(row.get(Column::Recipient))?,
        "vpcEndpointId": row.get(Column::Endpoint),
        "vpcEndpointAccountId": account(row.get(Column::EndpointOwner))?,
        "errorCode": row.get(Column::Error),
        "requestParameters": {
            "bucketName": bucket,
            "key": key,
            "prefix": prefix,
            "delimiter": parameter("delimiter"),
            "continuation-token": parameter("continuation-token"),
            "max-keys": parameter("max-keys"),
            "marker": parameter("marker"),
            "start-after": parameter("start-after"),
            "x-amz-copy-source": copy_source,
        },
        "additionalEventData": {
            "bytesTransferredIn": number(row.get(Column::BytesIn)),
            "bytesTransferredOut": number(row.get(Column::BytesOut)),
        },
        "resources": resources,
    }))
}

fn as_access_log(row: &Row, time: Moment) -> Result<Json, String> {
    let operation = row.get(Column::Name).to_ascii_uppercase();
    let mut lacking = Vec::new();
    if row.is_of_table && !row.has(Column::Requester) {
        lacking.push("requester");
    }
    if row.get(Column::Bucket).is_empty() {
        lacking.push("bucket_name");
    }
    if operation.ends_with(".OBJECT") && row.get(Column::Key).is_empty() {
        lacking.push("key");
    }
    if operation == "REST.GET.BUCKET" && row.get(Column::Uri).is_empty() {
        lacking.push("request_uri");
    }
    if !lacking.is_empty() {
        return Err(format!(
            "it lacks {}; export every field of the access log",
            lacking.join(" and ")
        ));
    }
    Ok(json!({
        "request_time": time,
        "operation": operation,
        "requester": row.get(Column::Requester),
        "remote_ip": row.get(Column::Address),
        "request_id": row.get(Column::RequestId),
        // The column may hold the bucket's ARN.
        "bucket_name": row.get(Column::Bucket).rsplit(':').next(),
        "bucket_owner_id": row.get(Column::Owner),
        "key_name": row.get(Column::Key),
        "request_uri": row.get(Column::Uri),
        "http_status": row.get(Column::Status),
        "error_code": row.get(Column::Error),
        "bytes_sent_size": number(row.get(Column::BytesOut)),
        "object_size": number(row.get(Column::ObjectSize)),
    }))
}

/// Restores an account's id. A tool that takes the id for a number drops its first zeros, which can
/// be undone, or rounds it, which cannot.
fn account(text: &str) -> Result<String, String> {
    let text = text.trim();
    let digits = text.strip_suffix(".0").unwrap_or(text);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(format!("{digits:0>12}"));
    }
    // A canonical user id may start with a digit too, but it is much longer.
    if text.len() < 30 && text.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(format!(
            "its account \"{text}\" has been changed as a number; export it again, as text"
        ));
    }
    Ok(text.to_owned())
}

/// Restores a size. Kibana and spreadsheets write it in the user's locale. Sizes are whole, so
/// `2.500` can only be grouped digits.
fn number(text: &str) -> String {
    if text.contains(['e', 'E']) {
        return text.replace(',', ".");
    }
    let mut whole = text;
    if let Some((before, after)) = text.rsplit_once(['.', ',']) {
        let digits_before = before
            .chars()
            .rev()
            .take_while(char::is_ascii_digit)
            .count();
        let is_a_group = after.len() == 3 && digits_before <= 3;
        if !is_a_group {
            whole = before;
        }
    }
    whole.chars().filter(char::is_ascii_digit).collect()
}
