//! Who may reach a stage's bucket, as far as its policy and its ACL say.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::get_bucket_acl::GetBucketAclOutput;
use aws_sdk_s3::types::{Grant, Permission};
use s3diode_types::Result;

use super::Stage;
use crate::s3::explain::Needs;
use crate::s3::prefix::status;
use crate::s3::throttle::is_throttling;

/// AWS and MinIO both limit a bucket's policy to 20 KiB, before they lay it out.
const MAX_POLICY_BYTES: usize = 256 << 10;
const NOT_IMPLEMENTED: u16 = 501;
/// How the URIs of the ACL groups end that anyone can belong to.
const ALL_USERS: &str = "/global/AllUsers";
const AUTHENTICATED_USERS: &str = "/global/AuthenticatedUsers";

#[derive(Debug)]
pub enum BucketPolicy {
    Missing,
    Text(String),
    /// The server does not give it to the host.
    Withheld,
}

#[derive(Debug)]
pub enum BucketAcl {
    /// No other account has a grant, or the server has no ACLs.
    Private,
    /// It says to whom, in words such as "anyone".
    OpenTo(&'static str),
    /// The server does not give it to the host.
    Withheld,
}

impl Stage {
    /// The account that S3 confirms as the bucket's owner with every answer, if the operator named one.
    pub fn expected_owner(&self) -> Option<&str> {
        self.prefix.settings.access.expected_owner.as_deref()
    }

    /// Whether the server is AWS, which is known to check the condition of a copy.
    pub fn is_on_aws(&self) -> bool {
        self.prefix.settings.endpoint.is_none()
    }

    pub async fn bucket_policy(&self) -> Result<BucketPolicy> {
        let prefix = &self.prefix;
        let answer =
            prefix.send(|client| client.get_bucket_policy().bucket(prefix.bucket()).send());
        match Box::pin(answer).await {
            Ok(answer) => Ok(match answer.policy {
                None => BucketPolicy::Missing,
                Some(text) if text.len() > MAX_POLICY_BYTES => BucketPolicy::Withheld,
                Some(text) => BucketPolicy::Text(text),
            }),
            Err(error) if error.code() == Some("NoSuchBucketPolicy") => Ok(BucketPolicy::Missing),
            Err(error) if is_withheld(&error) => Ok(BucketPolicy::Withheld),
            Err(error) => Err(prefix.explain(&error, Needs::OnBucket("GetBucketPolicy"))),
        }
    }

    pub async fn bucket_acl(&self) -> Result<BucketAcl> {
        let prefix = &self.prefix;
        let answer = prefix.send(|client| client.get_bucket_acl().bucket(prefix.bucket()).send());
        match Box::pin(answer).await {
            Ok(acl) => Ok(judge_acl(&acl)),
            Err(error) if status(&error) == Some(NOT_IMPLEMENTED) => Ok(BucketAcl::Private),
            Err(error) if is_withheld(&error) => Ok(BucketAcl::Withheld),
            Err(error) => Err(prefix.explain(&error, Needs::OnBucket("GetBucketAcl"))),
        }
    }
}

/// Whether the server would answer in the same way again. A passing failure must not let a freeze
/// skip the check, so it is an error.
fn is_withheld<E>(error: &SdkError<E>) -> bool
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    if is_throttling(error) || error.code() == Some("NoSuchBucket") {
        return false;
    }
    // A server that does not know the request may take it for a listing, and answer 200.
    let is_unparsed = error.as_service_error().is_some() && status(error) == Some(200);
    is_unparsed || matches!(status(error), Some(400 | 403..=405 | NOT_IMPLEMENTED))
}

fn judge_acl(acl: &GetBucketAclOutput) -> BucketAcl {
    let owner = acl.owner().and_then(|owner| owner.id()).unwrap_or_default();
    for grant in acl.grants() {
        if let Some(whom) = outside_grantee(grant, owner) {
            return BucketAcl::OpenTo(whom);
        }
    }
    BucketAcl::Private
}

/// `owner` is the canonical id of the bucket's account. It is empty on MinIO, which has no accounts.
fn outside_grantee(grant: &Grant, owner: &str) -> Option<&'static str> {
    // Reading the ACL gives no access to any object.
    if grant.permission() == Some(&Permission::ReadAcp) {
        return None;
    }
    let grantee = grant.grantee()?;
    let group = grantee.uri().unwrap_or_default();
    let id = grantee.id().unwrap_or_default();
    if group.ends_with(ALL_USERS) {
        Some("anyone")
    } else if group.ends_with(AUTHENTICATED_USERS) {
        Some("any AWS account")
    } else if !id.is_empty() && !owner.is_empty() && id != owner {
        Some("another account")
    } else {
        None
    }
}
