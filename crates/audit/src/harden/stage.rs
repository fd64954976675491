//! The policies and the lifecycle rule of a stage, which only the host may use.

use s3diode_types::{Error, Result, S3Url};
use serde_json::json;

use super::document::{self, MAX_ATTACHED, Statement};
use super::{BucketPolicy, Sandbox, parse_role};
use crate::File;

/// The id of the lifecycle rule. Like a policy's first `Sid`, it marks the file as harden's own.
pub const RULE_ID: &str = "S3diode1ExpireCopies";
/// No run reads a noncurrent version, and a day is the shortest time that S3 accepts.
pub const NONCURRENT_DAYS: u64 = 1;
const LISTINGS: [&str; 3] = [
    "s3:ListBucket",
    "s3:ListBucketVersions",
    "s3:ListBucketMultipartUploads",
];

#[derive(Clone, Debug)]
pub struct Stage {
    pub url: S3Url,
    /// The object that holds the stage's key. It never expires.
    pub key: S3Url,
    /// The prefix of all the objects that expire.
    pub copies: S3Url,
    pub owner: Option<String>,
    pub kms_key: Option<String>,
    pub host_role: String,
    /// The roles that may list the bucket, as Terraform and the console do to look at it.
    pub admin_roles: Vec<String>,
    pub expire_after_days: u64,
    pub abort_after_days: u64,
}

impl Stage {
    /// Refuses a stage that no policy could keep private, and returns the account that owns it.
    pub(super) fn check(&self, sandbox_role: &str) -> Result<&str> {
        let (_, account) = parse_role(&self.host_role)?;
        for role in &self.admin_roles {
            parse_role(role)?;
        }
        if self.host_role.eq_ignore_ascii_case(sandbox_role) {
            return Err(
                Error::invalid("the host and the sandbox have the same role").help(
                    "give the host a role of its own, since the sandbox must not reach the stage",
                ),
            );
        }
        if let Some(owner) = &self.owner
            && owner != account
        {
            let message = format!("the stage belongs to {owner}, and the host's role to {account}");
            return Err(Error::invalid(message).help("use a bucket of the host's own account"));
        }
        // These characters mean nothing special to IAM, Terraform or CloudFormation.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._=-".contains(&byte);
        if !self.url.key.bytes().all(is_plain) {
            let message = format!("the stage {} has unusual characters", self.url);
            return Err(Error::invalid(message).help("use only letters, digits and / . _ = -"));
        }
        Ok(account)
    }

    /// The document for `aws s3api put-bucket-lifecycle-configuration`.
    pub(super) fn lifecycle_file(&self) -> File {
        let rule = json!({
            "ID": RULE_ID,
            "Status": "Enabled",
            "Filter": {"Prefix": self.copies.key},
            "Expiration": {"Days": self.expire_after_days},
            "NoncurrentVersionExpiration": {"NoncurrentDays": NONCURRENT_DAYS},
            "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": self.abort_after_days},
        });
        File {
            name: format!("lifecycle-{}.json", self.url.bucket),
            text: format!("{:#}\n", json!({"Rules": [rule]})),
        }
    }
}

impl Sandbox<'_> {
    /// The stage, if Terraform and CloudFormation can set it up in the sandbox's account.
    pub fn own_stage(&self) -> Option<&Stage> {
        match self.stage {
            Some((stage, owner)) if owner == self.account => Some(stage),
            _ => None,
        }
    }

    /// What the host needs for a freeze, a run and `gc`.
    pub fn host_on_stage(&self) -> Vec<Statement> {
        let Some((stage, owner)) = self.stage else {
            return Vec::new();
        };
        let bucket = self.bucket_arn(stage.url.bucket.as_str());
        // The listing has no condition on its prefix. A first freeze has to be told that the stage's
        // key is missing, which S3 tells only a caller who may list the bucket.
        let on_bucket = [
            "s3:GetBucketAcl",
            "s3:GetBucketPolicy",
            "s3:ListBucket",
            "s3:ListBucketMultipartUploads",
        ];
        let on_key = ["s3:GetObject", "s3:PutObject"];
        let on_copies = [
            "s3:AbortMultipartUpload",
            "s3:DeleteObject",
            "s3:GetObject",
            "s3:PutObject",
        ];
        let mut statements = Vec::new();
        for (purpose, actions, resource) in [
            ("LookAtStage", &on_bucket[..], bucket),
            ("StageKey", &on_key[..], self.read_pattern(&stage.key)),
            (
                "StageCopies",
                &on_copies[..],
                self.read_pattern(&stage.copies),
            ),
        ] {
            let allow = Statement::allow(purpose).with("Action", actions);
            statements.push(self.owned(allow.with("Resource", [resource]), Some(owner)));
        }
        if let Some(key) = &stage.kms_key {
            statements.push(self.key_grant_in(owner, key));
        }
        statements
    }

    /// The policy only denies. It leaves the bucket's settings to the owner's administrators, who can
    /// therefore always change it.
    pub fn stage_policy(&self, stage: &Stage, owner: &str) -> Result<BucketPolicy> {
        let name = stage.url.bucket.as_str();
        let bucket = self.bucket_arn(name);
        let objects = self.read_pattern(&stage.url);
        let both = [&bucket, &objects];
        let deny_all = |purpose| Statement::deny(purpose).with("Action", ["s3:*"]);
        let mut listers = vec![&stage.host_role];
        listers.extend(&stage.admin_roles);

        let mut statements = [
            deny_all("OnlyTheHostUsesTheStage")
                .with("Resource", [&objects])
                .when("ArnNotEquals", "aws:PrincipalArn", [&stage.host_role]),
            Statement::deny("OnlyTheHostListsTheStage")
                .with("Action", LISTINGS)
                .with("Resource", [&bucket])
                .when("ArnNotEquals", "aws:PrincipalArn", listers),
            deny_all("NoOtherAccount").with("Resource", [&bucket]).when(
                "StringNotEquals",
                "aws:PrincipalAccount",
                [owner],
            ),
            deny_all("NeverTheSandbox")
                .with("Resource", [&bucket, &format!("{bucket}/*")])
                .only_for(self.role),
            deny_all("OnlyOverTls").with("Resource", both).when(
                "Bool",
                "aws:SecureTransport",
                ["false"],
            ),
        ];
        for statement in &mut statements {
            statement.principal = Some("*".into());
        }
        let Some(document) = document::within(MAX_ATTACHED, &statements) else {
            let message = format!("the policy of {name} would be over AWS's limit of size");
            return Err(Error::limit(message).help("give fewer roles with --admin-role"));
        };
        Ok(BucketPolicy {
            name: name.to_owned(),
            is_own: owner == self.account,
            document,
        })
    }

    pub fn notes_on_stage(&self) -> Vec<String> {
        let Some((stage, _)) = self.stage else {
            return Vec::new();
        };
        let bucket = &stage.url.bucket;
        let mut notes = vec![
            format!(
                "a bucket has one lifecycle configuration: add the rule of lifecycle-{bucket}.json to any that {bucket} has"
            ),
            format!(
                "the logs and metrics of {bucket} show what the code reads, so keep them as private as the host's disk"
            ),
        ];
        if stage.admin_roles.is_empty() {
            notes.push(format!(
                "only the host may list {bucket}; a role that manages it with Terraform's aws_s3_bucket needs --admin-role"
            ));
        }
        if stage.kms_key.is_none() {
            notes.push(format!(
                "if {bucket} uses SSE-KMS by default, the host also needs kms:Decrypt and kms:GenerateDataKey on that key"
            ));
        }
        notes
    }
}
