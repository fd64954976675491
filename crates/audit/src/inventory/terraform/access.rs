//! Roles, policies and buckets in Terraform.

use std::collections::HashSet;

use s3diode_types::Result;

use super::super::Attached;
use super::super::fields;
use super::super::roles::Definition;
use super::{Reader, Resource};
use crate::request::name_of;
use crate::{Layer, Policy};

const ROLE: &[&str] = &["aws_iam_role"];
const POLICY: &[&str] = &["aws_iam_policy"];
const ATTACHMENTS: &[&str] = &[
    "aws_iam_role_policy_attachment",
    "aws_iam_policy_attachment",
];
const STALE: &str = "the plan destroys a policy, which may be this one";

/// The policies that are resources of their own. A bucket or a role only mirrors these, as they
/// were.
#[derive(Default)]
pub struct Separate {
    buckets: HashSet<String>,
    /// Pairs of a role's name and the name of its inline policy.
    inline: HashSet<(String, String)>,
}

impl Reader<'_> {
    pub(super) fn separate_policies(&self) -> Separate {
        let mut separate = Separate::default();
        for policy in self.of_kind("aws_s3_bucket_policy") {
            separate
                .buckets
                .insert(self.one_id(policy, "bucket", &["aws_s3_bucket"]));
        }
        for policy in self.of_kind("aws_iam_role_policy") {
            if let Some(name) = policy.known("name") {
                let role = self.one_id(policy, "role", ROLE);
                separate
                    .inline
                    .insert((name_of(&role).to_owned(), name.to_owned()));
            }
        }
        separate
    }

    pub(super) fn read_access(&mut self, resource: &Resource<'_>) -> Result<()> {
        let origin = &resource.values.origin;
        let policy = || match self.document(resource, "policy") {
            Some(document) => Ok(document),
            None => resource.values.required("policy").cloned(),
        };
        match resource.kind {
            "aws_iam_role" => self.role(resource)?,
            "aws_iam_policy" => {
                let arn = self.id(resource);
                let policy = Policy::read(&policy()?)?;
                self.inventory.define_policy(&arn, origin, policy)?;
                // Only awscc's has these attributes.
                self.attach(resource, "roles", vec![Attached::managed(&arn, origin)]);
                if fields::has(&resource.values, &["users", "groups"]) {
                    self.inventory
                        .of_people
                        .push(Attached::managed(&arn, origin));
                }
            }
            "aws_iam_user_policy" | "aws_iam_group_policy" => {
                // AWS would not put a malformed policy in force.
                let attached = policy()
                    .and_then(|document| Attached::inline(&document))
                    .ok();
                self.inventory.of_people.extend(attached);
            }
            "aws_iam_user_policy_attachment" | "aws_iam_group_policy_attachment" => {
                let attached = self.managed(resource, "policy_arn");
                self.inventory.of_people.extend(attached);
            }
            "awscc_iam_user" | "awscc_iam_group" => {
                self.inventory.add_policies_of_person(&resource.values)
            }
            "aws_iam_role_policy" => {
                self.attach(resource, "role", vec![Attached::inline(&policy()?)?])
            }
            "aws_iam_role_policy_attachment" => {
                self.attach(resource, "role", self.managed(resource, "policy_arn"))
            }
            "aws_iam_policy_attachment" => {
                let attached = self.managed(resource, "policy_arn");
                if fields::has(&resource.values, &["users", "groups"]) {
                    self.inventory.of_people.extend(attached.clone());
                }
                self.attach(resource, "roles", attached);
            }
            "aws_iam_role_policy_attachments_exclusive" => {
                self.attach(resource, "role_name", self.managed(resource, "policy_arns"));
            }
            "aws_s3_bucket" => {
                let name = self.id(resource);
                let own = self.document(resource, "policy");
                if let Some(document) = own
                    && !self.separate.buckets.contains(&name)
                {
                    let mut policy = Policy::read(&document)?.attached_as(Layer::Bucket)?;
                    if self.may_be_stale(resource, "policy", &["aws_s3_bucket_policy"]) {
                        policy = policy.doubted(STALE);
                    }
                    self.inventory.add_bucket_policy(&name, origin, policy)?;
                }
                self.inventory.buckets.entry(name).or_default();
            }
            "aws_s3_bucket_policy" => {
                let policy = Policy::read(&policy()?)?.attached_as(Layer::Bucket)?;
                let bucket = self.one_id(resource, "bucket", &["aws_s3_bucket"]);
                self.inventory.add_bucket_policy(&bucket, origin, policy)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn role(&mut self, resource: &Resource<'_>) -> Result<()> {
        let arn = self.id(resource);
        let stale = |key, mirrored| self.may_be_stale(resource, key, mirrored).then_some(STALE);
        let managed = self.managed(resource, "managed_policy_arns").into_iter();
        let mut attached = Vec::from_iter(
            managed.map(|policy| policy.doubted(stale("managed_policy_arns", ATTACHMENTS))),
        );
        for block in resource.values.list("inline_policy") {
            // If the same policy is also a resource of its own, that resource has the new document
            // and the role has the old one.
            let name = block.text_of("name").unwrap_or_default();
            let is_separate = self
                .separate
                .inline
                .contains(&(name_of(&arn).to_owned(), name.to_owned()));
            let document = block.get("policy").or(block.get("policy_document"));
            let document = if block.text().is_some() {
                Some(block)
            } else {
                document
            };
            if let Some(document) = document
                && document.text() != Some("")
                && !is_separate
            {
                attached.push(
                    Attached::inline(document)?
                        .doubted(stale("inline_policy", &["aws_iam_role_policy"])),
                );
            }
        }
        let mut boundary = None;
        if resource.values.text_of("permissions_boundary").is_some() {
            let arn = self.one_id(resource, "permissions_boundary", POLICY);
            boundary = Some(Attached::managed(&arn, &resource.values.origin));
        }
        let trust = self.document(resource, "assume_role_policy");
        let label = Some(resource.address.clone());
        let definition = Definition {
            label,
            trust: trust.as_ref(),
            attached,
            boundary,
        };
        self.inventory
            .define_role(&arn, &resource.values.origin, definition)
    }

    fn managed(&self, resource: &Resource<'_>, key: &str) -> Vec<Attached> {
        let arns = self.ids(resource, key, POLICY);
        let doubt = unclear(resource, key, arns.len());
        arns.iter()
            .map(|arn| Attached::managed(arn, &resource.values.origin).doubted(doubt.as_deref()))
            .collect()
    }

    fn attach(&mut self, resource: &Resource<'_>, key: &str, policies: Vec<Attached>) {
        let roles = self.ids(resource, key, ROLE);
        let doubt = unclear(resource, key, roles.len());
        for role in &roles {
            for policy in &policies {
                let policy = policy.clone().doubted(doubt.as_deref());
                self.inventory.attach(role, &resource.values.origin, policy);
            }
        }
    }
}

/// The doubt for an attribute that has fewer values than the resources it may refer to.
fn unclear(resource: &Resource<'_>, key: &str, candidates: usize) -> Option<String> {
    if candidates <= resource.values.list(key).len() {
        return None;
    }
    let address = &resource.address;
    Some(format!(
        "the plan does not say which of several {address}.{key} will be"
    ))
}
