//! What each service calls the fields that the rules need.

use std::sync::LazyLock;

use foldhash::{HashMap, HashMapExt};

/// A field that the rules need, whatever an export calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Column {
    /// The whole record, as AWS delivered it.
    Record,
    Time,
    Source,
    Name,
    Category,
    Type,
    EventId,
    SharedEventId,
    RequestId,
    Arn,
    Account,
    /// The caller's account in some exports, and the trail's in others.
    SomeAccount,
    PrincipalId,
    InvokedBy,
    Issuer,
    Address,
    Recipient,
    Endpoint,
    EndpointOwner,
    Error,
    BytesIn,
    BytesOut,
    Parameters,
    Resources,
    Bucket,
    Key,
    Prefix,
    // Only in an access log.
    Requester,
    Owner,
    Uri,
    Status,
    ObjectSize,
}

/// The names of each column, the most trusted first: CloudTrail's, OCSF's, Elastic's, and then an
/// access log's.
const NAMES: &[(Column, &str)] = &[
    (
        Column::Record,
        "_raw event.original @message eventJson CloudTrailEvent raw_data",
    ),
    (
        Column::Time,
        "eventTime request_time requestdatetime time_dt time @timestamp",
    ),
    (
        Column::Source,
        "eventSource api.service.name event.provider",
    ),
    (
        Column::Name,
        "eventName api.operation aws.s3access.operation event.action operation",
    ),
    (
        Column::Category,
        "aws.cloudtrail.event_category eventCategory",
    ),
    (
        Column::Type,
        "aws.cloudtrail.event_type metadata.event_code eventType",
    ),
    (Column::EventId, "eventID metadata.uid"),
    (
        Column::SharedEventId,
        "sharedEventID aws.cloudtrail.shared_event_id",
    ),
    (
        Column::RequestId,
        "requestID api.request.uid aws.cloudtrail.request_id aws.s3access.request_id",
    ),
    // OCSF 1.0 has the ARN in `uuid`, and the principal's id in `uid`.
    (
        Column::Arn,
        "userIdentity.arn actor.user.uuid actor.user.uid aws.cloudtrail.user_identity.arn \
         userArn arn",
    ),
    (
        Column::Account,
        "userIdentity.accountId actor.user.account.uid",
    ),
    (Column::SomeAccount, "cloud.account.id accountId"),
    (
        Column::PrincipalId,
        "userIdentity.principalId actor.user.uid_alt principalId",
    ),
    (
        Column::InvokedBy,
        "userIdentity.invokedBy actor.invoked_by aws.cloudtrail.user_identity.invoked_by \
         invokedBy",
    ),
    (
        Column::Issuer,
        "userIdentity.sessionContext.sessionIssuer.arn actor.session.issuer \
         aws.cloudtrail.user_identity.session_context.session_issuer.arn",
    ),
    (
        Column::Address,
        "sourceIPAddress src_endpoint.ip src_endpoint.domain aws.s3access.remote_ip \
         source.address source.ip remote_ip",
    ),
    (
        Column::Recipient,
        "recipientAccountId aws.cloudtrail.recipient_account_id",
    ),
    (
        Column::Endpoint,
        "vpcEndpointId src_endpoint.uid aws.cloudtrail.vpc_endpoint_id",
    ),
    (
        Column::EndpointOwner,
        "vpcEndpointAccountId aws.cloudtrail.vpc_endpoint_account_id",
    ),
    (
        Column::Error,
        "errorCode api.response.error aws.cloudtrail.error_code aws.s3access.error_code",
    ),
    (
        Column::BytesIn,
        "additionalEventData.bytesTransferredIn \
         aws.cloudtrail.flattened.additional_eventdata.bytesTransferredIn \
         aws.cloudtrail.additional_eventdata.bytesTransferredIn bytesTransferredIn",
    ),
    (
        Column::BytesOut,
        "additionalEventData.bytesTransferredOut \
         aws.cloudtrail.flattened.additional_eventdata.bytesTransferredOut \
         aws.cloudtrail.additional_eventdata.bytesTransferredOut bytesTransferredOut \
         aws.s3access.bytes_sent bytes_sent_size bytes_sent",
    ),
    (
        Column::Parameters,
        "requestParameters api.request.data aws.cloudtrail.flattened.request_parameters \
         aws.cloudtrail.request_parameters",
    ),
    (Column::Resources, "resources aws.cloudtrail.resources"),
    (
        Column::Bucket,
        "requestParameters_bucketName aws.s3access.bucket bucketName bucket bucket_arn",
    ),
    (
        Column::Key,
        "requestParameters_key aws.s3access.key key_name objectKey key",
    ),
    (Column::Prefix, "requestParameters_prefix prefix"),
    (Column::Requester, "aws.s3access.requester requester"),
    (
        Column::Owner,
        "aws.s3access.bucket_owner bucket_owner_id bucket_owner",
    ),
    (Column::Uri, "aws.s3access.request_uri request_uri"),
    (Column::Status, "aws.s3access.http_status http_status"),
    (Column::ObjectSize, "aws.s3access.object_size object_size"),
];

/// What a path of names leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// A column, with the rank of this name among the column's names. The lowest rank is the most
    /// trusted.
    Column(Column, usize),
    /// A structure that has columns in it.
    Group,
    /// A structure that has CloudTrail's own names in it: OCSF's `unmapped`, and EventBridge's
    /// `detail`.
    Top,
}

static NODES: LazyLock<HashMap<String, Node>> = LazyLock::new(|| {
    let mut nodes = HashMap::new();
    for (column, names) in NAMES {
        for (rank, name) in names.split_whitespace().enumerate() {
            for (dot, _) in name.match_indices('.') {
                nodes.entry(folded(&name[..dot])).or_insert(Node::Group);
            }
            nodes.insert(folded(name), Node::Column(*column, rank));
        }
    }
    for name in ["unmapped", "detail"] {
        nodes.insert(name.to_owned(), Node::Top);
    }
    nodes
});

/// A name without its letter case and its punctuation, so that `userIdentity.arn` equals
/// `user_identity_arn`.
pub fn folded(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

pub fn node(folded_path: &str) -> Option<Node> {
    NODES.get(folded_path).copied()
}

/// Whether a table's column of this name may hold something for the rules.
pub fn is_wanted(name: &str) -> bool {
    let first_part = name.split(['.', '[']).next().unwrap_or(name);
    node(&folded(first_part)).is_some()
}

/// Whether a table's column of this name holds whole records.
pub fn is_record_column(name: &str) -> bool {
    matches!(node(&folded(name)), Some(Node::Column(Column::Record, _)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_hides_another() {
        for (column, names) in NAMES {
            for (rank, name) in names.split_whitespace().enumerate() {
                assert_eq!(
                    node(&folded(name)),
                    Some(Node::Column(*column, rank)),
                    "{name}"
                );
                for (dot, _) in name.match_indices('.') {
                    assert_eq!(node(&folded(&name[..dot])), Some(Node::Group), "{name}");
                }
            }
        }
    }
}
