//! What a user has to know about the policies that were written.

use std::collections::{BTreeMap, BTreeSet};

use super::cloudformation::MAX_DIRECT_BYTES;
use super::grants::Detail;
use super::{Policies, Sandbox, TEMPLATE_FILE, TERRAFORM_FILE, Update};
use crate::{Owner, Primitive, ReadScope, Report};

pub fn notes(sandbox: &Sandbox<'_>, policies: &Policies, template: &str) -> Vec<String> {
    let mut notes = Vec::new();
    for Update { url, .. } in sandbox.updates {
        notes.push(format!(
            "only `s3diode run` can update {url} safely, so only the host gets rights on it: \
             a place that a sandbox both reads and writes is a two-way channel"
        ));
    }
    notes.push(
        "the endpoint's policy passes nobody but this role, so the sandbox needs an endpoint of its own"
            .into(),
    );
    notes.push("a bucket has one policy: add these statements to the one that it has".into());
    notes.extend(about_the_lock(sandbox, policies));
    notes.extend(sandbox.notes_on_sessions());
    notes.extend(sandbox.notes_on_stage());
    match sandbox.endpoint {
        None => notes
            .push("the role's credentials also work from outside the VPC; --vpc-endpoint stops that".into()),
        Some(id) => notes.push(format!(
            "CloudFormation cannot change an endpoint that it did not make, so {TEMPLATE_FILE} leaves it out; \
             run `aws ec2 modify-vpc-endpoint --vpc-endpoint-id {id} --policy-document file://endpoint.json`"
        )),
    }
    if template.len() > MAX_DIRECT_BYTES {
        notes.push(format!(
            "{TEMPLATE_FILE} is over 51,200 bytes, so deploy it with --s3-bucket"
        ));
    }
    let others = Vec::from_iter(
        policies
            .buckets
            .iter()
            .filter(|bucket| !bucket.is_own)
            .map(|bucket| bucket.name.as_str()),
    );
    if !others.is_empty() {
        notes.push(format!(
            "the owner of {} has to add the policy, which is not in {TERRAFORM_FILE} or {TEMPLATE_FILE}",
            others.join(", ")
        ));
    }
    if !sandbox.inputs.is_empty() {
        notes.push("an input under SSE-KMS also needs kms:Decrypt on its key".into());
    }
    if !sandbox.updates.is_empty() {
        notes.push(
            "for an updated place under SSE-KMS, the host also needs kms:Decrypt on the keys of its objects"
                .into(),
        );
    }
    notes
}

fn about_the_lock(sandbox: &Sandbox<'_>, policies: &Policies) -> Vec<String> {
    let versions = Vec::from_iter(
        sandbox
            .inputs
            .iter()
            .flat_map(|input| &input.objects)
            .flat_map(BTreeMap::values),
    );
    let unpinned = versions
        .iter()
        .filter(|version| version.as_deref().is_none_or(|id| id == "null"))
        .count();
    let mut notes = Vec::new();
    if versions.len() > unpinned {
        notes.push(
            "the code has to ask for each object by the version in the lock; a plain GetObject is denied"
                .into(),
        );
    }
    if unpinned > 0 {
        notes.push(format!(
            "the lock has no version for {unpinned} of its objects; turn versioning on, write them again, \
             and freeze again"
        ));
    }
    if policies.role_detail == Detail::Places {
        notes.push(
            "the lock is too large for the role's ten policies, so they allow its whole places"
                .into(),
        );
    } else if policies.endpoint_detail == Detail::Places {
        notes.push(
            "the lock is too large for the endpoint's policy, so only the role's policies pin it"
                .into(),
        );
    }
    notes
}

/// The channels that the audit of the written policies finds.
pub fn still_open(audit: &Report) -> Vec<String> {
    let mut channels = BTreeSet::new();
    for subject in &audit.subjects {
        for capability in subject
            .capabilities
            .iter()
            .filter(|capability| capability.is_channel())
        {
            channels.insert(if capability.owner != Owner::Account {
                "both ways: the owner of another account's bucket reads each request in its log, \
                 and decides each answer"
            } else if capability.primitive == Primitive::Write {
                "out: whoever can read the outputs gets what the code writes, with its names and timing, \
                 while it runs"
            } else if subject.read_scope == ReadScope::ExactKeys {
                "in: whoever can overwrite an input can send the code instructions while it runs"
            } else {
                "in: whoever can write to the inputs can send the code instructions while it runs"
            });
        }
    }
    channels.into_iter().map(str::to_owned).collect()
}
