//! One CloudTrail record.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::Sink;
use super::json::Value;
use super::loose::{Object, Text, size};
use crate::log::{Listing, Origin, Request};
use crate::moment::Moment;
use crate::operation::{Operation, Slot, spelling};
use crate::parties::ANONYMOUS;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Identity<'a> {
    arn: Text<'a>,
    account_id: Text<'a>,
    principal_id: Text<'a>,
    invoked_by: Text<'a>,
    session_context: Object<Session<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Session<'a> {
    session_issuer: Object<Issuer<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Issuer<'a> {
    arn: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", bound(deserialize = "'de: 'a"))]
pub struct Parameters<'a> {
    #[serde(rename = "bucketName")]
    bucket: Text<'a>,
    key: Text<'a>,
    prefix: Text<'a>,
    delimiter: Text<'a>,
    continuation_token: Text<'a>,
    max_keys: Text<'a>,
    marker: Text<'a>,
    start_after: Text<'a>,
    x_amz_copy_source: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Transferred<'a> {
    bytes_transferred_in: Text<'a>,
    bytes_transferred_out: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Resource<'a> {
    #[serde(rename = "ARN")]
    arn: Text<'a>,
    #[serde(rename = "ARNPrefix")]
    prefix: Text<'a>,
    #[serde(rename = "accountId")]
    account: Text<'a>,
}

impl Resource<'_> {
    /// Its bucket, and its key or prefix if it is more than a bucket.
    fn place(&self) -> Option<(&str, Option<&str>)> {
        let arn = if self.arn.is_empty() {
            &self.prefix
        } else {
            &self.arn
        };
        let mut parts = arn.splitn(6, ':');
        let path = match [(); 6].map(|()| parts.next().unwrap_or_default()) {
            [_, _, "s3", "", "", path] => path,
            [_, _, "s3express", _, _, path] => path.strip_prefix("bucket/")?,
            _ => return None,
        };
        Some(
            path.split_once('/')
                .map_or((path, None), |(bucket, key)| (bucket, Some(key))),
        )
    }
}

pub fn is_s3(source: &str) -> bool {
    ["s3.amazonaws.com", "s3express.amazonaws.com"]
        .iter()
        .any(|s3| s3.eq_ignore_ascii_case(source))
}

/// Counts a record that is not S3's. A tool that rewrote S3's name must not hide its records that way.
pub fn take_other_service(source: &str, sink: &mut Sink<'_>) {
    let mut words = source.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    if words.any(|word| word.eq_ignore_ascii_case("s3")) {
        return sink.fault("its eventSource is not plain s3.amazonaws.com; export it again");
    }
    sink.coverage.records += 1;
}

/// Whether the fields that the rules need are where CloudTrail puts them.
pub fn is_as_delivered(record: &Value<'_>) -> bool {
    if record.event_source.is_empty() || record.event_time.is_empty() {
        return false;
    }
    if !is_s3(&record.event_source) {
        return true;
    }
    let parameters = &record.request_parameters.0;
    let lacks_key =
        parameters.key.is_empty() && is_on_contents(Operation::named(&record.event_name));
    !parameters.bucket.is_empty() && !lacks_key && !record.user_identity.0.principal().is_empty()
}

pub const NOT_PLAIN: &str = "its eventName is not the plain name of an operation; export it again";

pub fn is_plain(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_on_contents(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::Read(Slot::Contents) | Operation::Write(Slot::Contents)
    )
}

/// Pipelines fill an empty `errorCode` with a word. As an error, that would hide every message.
fn error_of(code: &str) -> &str {
    let words_for_none = ["success", "null", "none", "nan", "n/a", "-"];
    if words_for_none
        .iter()
        .any(|word| word.eq_ignore_ascii_case(code.trim()))
    {
        ""
    } else {
        code.trim()
    }
}

pub fn take(record: &Value<'_>, sink: &mut Sink<'_>) {
    if !is_s3(&record.event_source) {
        return take_other_service(&record.event_source, sink);
    }
    let Some(time) = Moment::in_log(&record.event_time).filter(|_| !record.event_name.is_empty())
    else {
        return sink.fault("its eventTime or its eventName cannot be read");
    };
    let action = spelling(record.event_name.trim());
    // A name that a tool has decorated would match no rule, and its request would go unnoticed.
    if !is_plain(action) {
        return sink.fault(NOT_PLAIN);
    }
    let operation = Operation::named(action);
    let error = error_of(&record.error_code);
    let (identity, parameters) = (&record.user_identity.0, &record.request_parameters.0);
    let resources = record.resources.0.iter().flatten().take(8);
    let resources: Vec<Object<Resource<'_>>> = resources
        .filter_map(|raw| serde_json::from_str(raw.get()).ok())
        .collect();
    let places = Vec::from_iter(
        resources
            .iter()
            .filter_map(|Object(one)| Some((one.place()?, &*one.account))),
    );
    let owner = |bucket: &str| {
        let known = places
            .iter()
            .find(|((name, _), account)| *name == bucket && !account.is_empty());
        known.map_or("", |(_, account)| *account)
    };
    // Through an access point, the parameter is its alias.
    let is_named = places
        .iter()
        .any(|((name, _), _)| *name == &*parameters.bucket);
    let bucket = places
        .first()
        .filter(|_| !is_named)
        .map_or(&*parameters.bucket, |((name, _), _)| *name);
    let of_resource = || {
        places
            .iter()
            .find_map(|((name, key), _)| key.filter(|_| *name == bucket))
    };
    let key = match operation {
        Operation::List(_) if parameters.prefix.is_empty() => of_resource().unwrap_or_default(),
        Operation::List(_) => &parameters.prefix,
        _ if parameters.key.is_empty() => of_resource().unwrap_or_default(),
        _ => &parameters.key,
    };
    let (principal, transferred) = (identity.principal(), &record.additional_event_data.0);
    // Security Lake, and Athena's older tables, have only the type.
    let is_network = record
        .event_category
        .eq_ignore_ascii_case("NetworkActivity")
        || record.event_type.starts_with("AwsVpceEvent");
    if operation.carries_messages() && !is_network && error.is_empty() {
        let mut lacking = Vec::new();
        if principal.is_empty() {
            lacking.push("userIdentity (with arn and accountId)");
        }
        if bucket.is_empty() {
            lacking.push("requestParameters.bucketName");
        }
        if key.is_empty() && is_on_contents(operation) {
            lacking.push("requestParameters.key");
        }
        if !lacking.is_empty() {
            return sink.fault(super::export::lacks(&lacking));
        }
    }
    let request = Request {
        origin: if is_network {
            Origin::NetworkActivity
        } else {
            Origin::CloudTrail
        },
        time,
        id: &record.event_id,
        shared_id: &record.shared_event_id,
        request_id: &record.request_id,
        principal: &principal,
        issuer: &identity.session_context.0.session_issuer.0.arn,
        address: &record.address,
        endpoint: &record.vpc_endpoint_id,
        endpoint_owner: &record.vpc_endpoint_account_id,
        action,
        error,
        bucket,
        // Another account gets a copy of the record only as the bucket's owner.
        owner: match owner(bucket) {
            "" if &*record.recipient_account_id != identity.account() && !is_network => {
                &record.recipient_account_id
            }
            known => known,
        },
        key,
        listing: Listing::of(action, |name| match name {
            "delimiter" => &*parameters.delimiter,
            "continuation-token" => &parameters.continuation_token,
            "max-keys" => &parameters.max_keys,
            "marker" => &parameters.marker,
            "start-after" => &parameters.start_after,
            _ => "",
        }),
        // What completes an upload is a list of its parts.
        bytes_in: if action == "CompleteMultipartUpload" {
            0
        } else {
            size(&transferred.bytes_transferred_in)
        },
        bytes_out: size(&transferred.bytes_transferred_out),
        is_implied: false,
    };
    let source = parameters.x_amz_copy_source.trim_start_matches('/');
    let source =
        percent_decode_str(source.split('?').next().unwrap_or_default()).decode_utf8_lossy();
    let copied_from = (source
        .split_once('/')
        .filter(|_| request.action.contains("Copy")))
    .map(|(bucket, key)| Request {
        action: "GetObject",
        bucket,
        owner: owner(bucket),
        key,
        bytes_out: 0,
        is_implied: true,
        ..request
    });
    sink.s3_record(&request, copied_from.as_ref());
}

impl Identity<'_> {
    fn account(&self) -> &str {
        self.arn.split(':').nth(4).unwrap_or(&self.account_id)
    }

    fn principal(&self) -> Cow<'_, str> {
        let role = self
            .session_context
            .0
            .session_issuer
            .0
            .arn
            .split_once(":role/");
        let (account, session) = (&*self.account_id, self.principal_id.split_once(':'));
        if !self.arn.is_empty() {
            Cow::Borrowed(&self.arn)
        } else if let Some(((start, path), (_, session))) = role.zip(session) {
            let (start, name) = (
                start.replace(":iam:", ":sts:"),
                path.rsplit('/').next().unwrap_or(path),
            );
            format!("{start}:assumed-role/{name}/{session}").into()
        } else if ["ANONYMOUS_PRINCIPAL", "anonymous"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(account))
        {
            ANONYMOUS.into()
        } else if !account.is_empty() {
            // All that a bucket's owner is told of a caller from another account.
            format!("arn:aws:iam::{account}:root").into()
        } else {
            [&*self.invoked_by, &self.principal_id]
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or_default()
                .into()
        }
    }
}
