//! One CloudTrail record.

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::loose::{Exact, Object, Text, size};
use super::record::Record;
use super::sink::Sink;
use crate::log::{Listing, Origin, Request};
use crate::moment::Moment;
use crate::operation::{Operation, Slot, spelling};

pub const NOT_PLAIN: &str = "its eventName is not the plain name of an operation; export it again";
/// The most resources of one record that are looked at.
const MAX_RESOURCES: usize = 8;
/// What pipelines put into an empty `errorCode`.
const WORDS_FOR_NO_ERROR: [&str; 6] = ["success", "null", "none", "nan", "n/a", "-"];

/// Whether the fields that the rules need are where CloudTrail puts them.
pub fn is_as_delivered(record: &Record<'_>) -> bool {
    if record.event_source.is_empty() || record.event_time.is_empty() {
        return false;
    }
    if !is_s3(&record.event_source) {
        return true;
    }
    let Exact(parameters) = &record.request_parameters;
    let Object(identity) = &record.user_identity;
    let lacks_key =
        parameters.key.is_empty() && is_on_contents(Operation::named(&record.event_name));
    !parameters.bucket.is_empty() && !lacks_key && !identity.principal().is_empty()
}

pub fn take(record: &Record<'_>, sink: &mut Sink<'_>) {
    if !is_s3(&record.event_source) {
        return take_other_service(&record.event_source, sink);
    }
    let time = match Moment::in_log(&record.event_time) {
        Some(time) if !record.event_name.is_empty() => time,
        _ => return sink.fault("its eventTime or its eventName cannot be read"),
    };
    let action = spelling(record.event_name.trim());
    if !is_plain(action) {
        return sink.fault(NOT_PLAIN);
    }
    let operation = Operation::named(action);
    let Object(identity) = &record.user_identity;
    let Exact(parameters) = &record.request_parameters;
    let Object(transferred) = &record.additional_event_data;
    let resources = parse_resources(record);
    let targets = Targets::of(&resources);

    let bucket = targets.real_bucket(&parameters.bucket);
    let mut key: &str = match operation {
        Operation::List(_) => &parameters.prefix,
        _ => &parameters.key,
    };
    if key.is_empty() {
        key = targets.key_in(bucket);
    }
    let origin = origin_of(record);
    let mut owner = targets.owner_of(bucket);
    // An account other than the caller's gets a copy of the record only as the bucket's owner.
    let is_for_another_account = &*record.recipient_account_id != identity.account();
    if owner.is_empty() && is_for_another_account && origin == Origin::CloudTrail {
        owner = &record.recipient_account_id;
    }
    // The body that completes an upload is only a list of its parts.
    let bytes_in = match action {
        "CompleteMultipartUpload" => 0,
        _ => size(&transferred.bytes_transferred_in),
    };
    let principal = identity.principal();
    let request = Request {
        origin,
        time,
        id: &record.event_id,
        shared_id: &record.shared_event_id,
        request_id: &record.request_id,
        principal: &principal,
        issuer: identity.issuer(),
        address: &record.address,
        endpoint: &record.vpc_endpoint_id,
        endpoint_owner: &record.vpc_endpoint_account_id,
        action,
        error: error_of(&record.error_code),
        bucket,
        owner,
        key,
        listing: Listing::of(action, |name| parameters.of_listing(name)),
        bytes_in,
        bytes_out: size(&transferred.bytes_transferred_out),
        is_implied: false,
    };
    let lacking = lacking_fields(&request, operation);
    if !lacking.is_empty() {
        return sink.fault(lacks(&lacking));
    }
    add_request(&request, &parameters.x_amz_copy_source, &targets, sink);
}

/// Adds a request. A copy also reads its source, and that read is added with it.
fn add_request(
    request: &Request<'_>,
    copy_source: &str,
    targets: &Targets<'_>,
    sink: &mut Sink<'_>,
) {
    let without_query = copy_source.split('?').next().unwrap_or_default();
    let source = percent_decode_str(without_query.trim_start_matches('/')).decode_utf8_lossy();
    let mut source_read = None;
    if let Some((bucket, key)) = source.split_once('/')
        && request.action.contains("Copy")
    {
        source_read = Some(Request {
            action: "GetObject",
            bucket,
            owner: targets.owner_of(bucket),
            key,
            bytes_out: 0,
            is_implied: true,
            ..*request
        });
    }
    sink.add_s3_record(request, source_read.as_ref());
}

fn origin_of(record: &Record<'_>) -> Origin {
    // Security Lake, and Athena's older tables, have the type but not the category.
    if record
        .event_category
        .eq_ignore_ascii_case("NetworkActivity")
        || record.event_type.starts_with("AwsVpceEvent")
    {
        Origin::NetworkActivity
    } else {
        Origin::CloudTrail
    }
}

/// The fields that the rules need and an export has dropped. CloudTrail itself leaves fields out of
/// failed requests and of an endpoint's records, so those are taken as they are.
fn lacking_fields(request: &Request<'_>, operation: Operation) -> Vec<&'static str> {
    let mut lacking = Vec::new();
    if !operation.carries_messages()
        || request.origin == Origin::NetworkActivity
        || !request.error.is_empty()
    {
        return lacking;
    }
    if request.principal.is_empty() {
        lacking.push("userIdentity (with arn and accountId)");
    }
    if request.bucket.is_empty() {
        lacking.push("requestParameters.bucketName");
    }
    if request.key.is_empty() && is_on_contents(operation) {
        lacking.push("requestParameters.key");
    }
    lacking
}

/// The message for a record without fields that the rules need.
pub fn lacks(fields: &[&str]) -> String {
    format!(
        "it lacks {}; export whole records, or the fields eventTime, eventSource, eventName, \
         eventType, userIdentity, sourceIPAddress, vpcEndpointId, errorCode, requestParameters, \
         resources, additionalEventData and eventID",
        fields.join(" and ")
    )
}

pub fn is_s3(source: &str) -> bool {
    source.eq_ignore_ascii_case("s3.amazonaws.com")
        || source.eq_ignore_ascii_case("s3express.amazonaws.com")
}

/// Counts a record that is not S3's. If a tool has only rewritten S3's name, the record is
/// reported, because counting it would hide a request.
pub fn take_other_service(source: &str, sink: &mut Sink<'_>) {
    let mut words = source.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    if words.any(|word| word.eq_ignore_ascii_case("s3")) {
        return sink.fault("its eventSource is not plain s3.amazonaws.com; export it again");
    }
    sink.coverage.records += 1;
}

/// Whether an operation's name is free of decoration. A name that a tool has decorated would match
/// no rule, and its request would go unnoticed.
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

/// The error code, or empty text for a success. If a word for "no error" counted as an error, every
/// request would seem to have failed, and no message would show.
fn error_of(code: &str) -> &str {
    let code = code.trim();
    if WORDS_FOR_NO_ERROR
        .iter()
        .any(|word| word.eq_ignore_ascii_case(code))
    {
        return "";
    }
    code
}

/// One item of a record's `resources`.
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

fn parse_resources<'a>(record: &Record<'a>) -> Vec<Resource<'a>> {
    let mut resources = Vec::new();
    for raw in record.resources.0.iter().flatten().take(MAX_RESOURCES) {
        if let Ok(Object(resource)) = serde_json::from_str(raw.get()) {
            resources.push(resource);
        }
    }
    resources
}

/// A bucket, an object or a prefix that a resource names.
struct Target<'a> {
    bucket: &'a str,
    /// The key or the prefix. `None` if the resource is the bucket itself.
    key: Option<&'a str>,
    owner: &'a str,
}

impl<'a> Target<'a> {
    /// `None` for any other resource, such as an access point.
    fn of(resource: &'a Resource<'_>) -> Option<Self> {
        let arn = if resource.arn.is_empty() {
            &resource.prefix
        } else {
            &resource.arn
        };
        let mut parts = arn.splitn(6, ':');
        let parts: [&str; 6] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let path = match parts {
            [_, _, "s3", "", "", path] => path,
            [_, _, "s3express", _, _, path] => path.strip_prefix("bucket/")?,
            _ => return None,
        };
        let owner = &resource.account;
        Some(match path.split_once('/') {
            Some((bucket, key)) => Self {
                bucket,
                key: Some(key),
                owner,
            },
            None => Self {
                bucket: path,
                key: None,
                owner,
            },
        })
    }
}

/// All that the resources of one record name in S3.
struct Targets<'a>(Vec<Target<'a>>);

impl<'a> Targets<'a> {
    fn of(resources: &'a [Resource<'_>]) -> Self {
        Self(resources.iter().filter_map(Target::of).collect())
    }

    /// The bucket that a request reached. Through an access point, the request's parameter is only
    /// an alias.
    fn real_bucket(&self, parameter: &'a str) -> &'a str {
        let is_named = self.0.iter().any(|target| target.bucket == parameter);
        match self.0.first() {
            Some(first) if !is_named => first.bucket,
            _ => parameter,
        }
    }

    /// The first key or prefix in a bucket, or empty text.
    fn key_in(&self, bucket: &str) -> &'a str {
        for target in &self.0 {
            if target.bucket == bucket
                && let Some(key) = target.key
            {
                return key;
            }
        }
        ""
    }

    /// The account that owns a bucket, or empty text.
    fn owner_of(&self, bucket: &str) -> &'a str {
        for target in &self.0 {
            if target.bucket == bucket && !target.owner.is_empty() {
                return target.owner;
            }
        }
        ""
    }
}
