//! The fields of the JSON that AWS delivers.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::loose::{Exact, List, Object, Text};
use crate::principal::{ANONYMOUS, role_name};

/// The fields of CloudTrail's records, of access log records and of their containers together, so
/// that one pass reads any of them. A field that a value lacks is empty.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Record<'a> {
    // Containers.
    #[serde(rename = "Records", alias = "Events", alias = "logEvents")]
    pub records: List<&'a RawValue>,
    pub detail: Option<&'a RawValue>,
    #[serde(alias = "CloudTrailEvent")]
    pub message: Text<'a>,
    pub message_type: Text<'a>,
    pub digest_start_time: Text<'a>,
    pub digest_end_time: Text<'a>,
    pub log_files: List<&'a RawValue>,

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
    pub bucket: Text<'a>,
    pub key: Text<'a>,
    pub prefix: Text<'a>,
    pub delimiter: Text<'a>,
    pub continuation_token: Text<'a>,
    pub max_keys: Text<'a>,
    pub marker: Text<'a>,
    pub start_after: Text<'a>,
    pub x_amz_copy_source: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Transferred<'a> {
    pub bytes_transferred_in: Text<'a>,
    pub bytes_transferred_out: Text<'a>,
}

impl Identity<'_> {
    pub fn account(&self) -> &str {
        self.arn.split(':').nth(4).unwrap_or(&self.account_id)
    }

    /// The ARN of the session's role, with the role's path.
    pub fn issuer(&self) -> &str {
        let Object(session) = &self.session_context;
        let Object(issuer) = &session.session_issuer;
        &issuer.arn
    }

    /// The most exact name that the record gives the caller. It is empty if the record gives none.
    pub fn principal(&self) -> Cow<'_, str> {
        if !self.arn.is_empty() {
            return Cow::Borrowed(&self.arn);
        }
        if let Some((start, path)) = self.issuer().split_once(":role/")
            && let Some((_, session)) = self.principal_id.split_once(':')
        {
            let start = start.replace(":iam:", ":sts:");
            return format!("{start}:assumed-role/{}/{session}", role_name(path)).into();
        }
        let account = &*self.account_id;
        if account.eq_ignore_ascii_case("ANONYMOUS_PRINCIPAL")
            || account.eq_ignore_ascii_case(ANONYMOUS)
        {
            return ANONYMOUS.into();
        }
        if !account.is_empty() {
            // A bucket's owner is told only the account of a caller from another account.
            return format!("arn:aws:iam::{account}:root").into();
        }
        if !self.invoked_by.is_empty() {
            return Cow::Borrowed(&self.invoked_by);
        }
        Cow::Borrowed(&self.principal_id)
    }
}

impl Parameters<'_> {
    /// A parameter of a listing by its name in S3's API, or empty text.
    pub fn of_listing(&self, name: &str) -> &str {
        match name {
            "delimiter" => &self.delimiter,
            "continuation-token" => &self.continuation_token,
            "max-keys" => &self.max_keys,
            "marker" => &self.marker,
            "start-after" => &self.start_after,
            _ => "",
        }
    }
}
