//! What a set of AWS policies lets a sandbox do on S3. Nothing here touches a network or a file.
//!
//! An audit has five steps:
//!
//! 1. `tree` parses each file, and `accounts` sorts the documents by account.
//! 2. `inventory` lists each account's roles, policies, buckets and routes, and `workloads` finds
//!    what runs code.
//! 3. `subjects` chooses what to judge, and `routes` traces each subject's ways to S3.
//! 4. `reason` finds what each kind of caller can do on each way, over all possible requests. It
//!    uses `evaluate` to decide a single request.
//! 5. `judge` turns those findings into a verdict and fixes.
//!
//! A *doubt* is anything that the inputs leave open. A doubt always rules out `contained`.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod accounts;
mod automaton;
mod built_in;
mod catalogue;
mod condition;
mod evaluate;
mod excerpt;
pub mod harden;
mod hole;
mod inputs;
mod inventory;
mod judge;
mod pattern;
mod policy;
mod reason;
mod report;
mod request;
mod routes;
pub mod stage;
mod stand_ins;
mod subjects;
mod tree;
mod truth;
mod wording;
mod workloads;

use std::collections::BTreeSet;

use rayon::prelude::*;
use s3diode_types::text::count;
use s3diode_types::{Error, Result, Verdict};

pub use crate::catalogue::Primitive;
pub use crate::evaluate::{Decision, Policies};
pub use crate::excerpt::{Excerpt, SourcePosition};
use crate::inputs::AccountModel;
pub use crate::inputs::{File, Inputs};
pub use crate::inventory::is_input;
pub use crate::policy::{Effect, Layer, Policy, Statement};
pub use crate::report::{
    Capability, Cited, Evidence, OtherGrant, Owner, ReadScope, ReadWritePrefix, Report, Severity,
    Subject, SubjectKind, Values, Who, Witness,
};
pub use crate::request::{Caller, Context, Request};
use crate::subjects::Candidate;
pub use crate::tree::{Node, Origin};
pub use crate::truth::Truth;

const NOT_EXAMINED: [&str; 7] = [
    "policies that are not in the inputs, such as those of other buckets of the account, and ACLs",
    "what only narrows access: session policies, KMS key policies, Block Public Access, security groups",
    "channels other than S3, such as DNS, proxies and other services, and rights to change IAM or the VPC",
    "what AWS carries for the code: its requests and replies, S3's event notifications, its logs and its own image",
    "other credentials of your own account, such as a presigned URL",
    "what an administrator can signal by deleting an object or by changing a policy",
    "AWS itself: `s3diode verify` tests a live sandbox",
];

/// Judges every subject of the inputs, over all possible requests.
pub fn audit(inputs: Inputs) -> Result<Report> {
    let wanted = inputs.roles.clone();
    let all_roles = inputs.all_roles;
    let mut models = inputs.read()?;
    let candidates = choose(&mut models, &wanted, all_roles)?;

    let known_buckets: BTreeSet<&str> = models
        .iter()
        .flat_map(|model| model.inventory.buckets.keys())
        .map(String::as_str)
        .collect();
    let mut subjects = Vec::new();
    let mut doubts = BTreeSet::new();
    let mut notes = BTreeSet::new();
    let mut without_rights = 0;
    for (model, candidates) in models.iter().zip(&candidates) {
        let Some(candidates) = candidates else {
            continue;
        };
        let judge = judge::Judge::new(model, candidates, &known_buckets);
        // Roles with similar names often take similar time, and sit side by side in the list. One
        // task for each role spreads them over the threads.
        let found: Vec<_> = candidates
            .par_iter()
            .with_max_len(1)
            .filter_map(|candidate| judge.subject(candidate))
            .collect();
        without_rights += candidates.len() - found.len();
        subjects.extend(found);
        doubts.extend(model.inventory.doubts.iter().cloned());
        notes.extend(model.inventory.notes.iter().cloned());
    }
    judge::ids::tell_apart(&mut subjects);

    if without_rights > 0 {
        notes.insert(format!(
            "the audit left out {} with no right on S3 and no workload in the inputs; --all-roles includes them",
            count(without_rights, "role")
        ));
    }
    if subjects.is_empty() {
        doubts.insert("the inputs have no workload, no role and no S3 endpoint".to_owned());
    }
    if subjects.iter().any(role_reaches_outside_bucket) {
        let note = "a bucket that the inputs do not show to be yours may be a stranger's; --own-bucket names yours";
        notes.insert(note.to_owned());
    }
    Ok(Report {
        verdict: worst(&subjects, !doubts.is_empty()),
        subjects,
        doubts: doubts.into_iter().collect(),
        notes: notes.into_iter().collect(),
        not_examined: NOT_EXAMINED.map(str::to_owned).into(),
    })
}

fn role_reaches_outside_bucket(subject: &Subject) -> bool {
    subject
        .capabilities
        .iter()
        .any(|capability| capability.caller == Who::Role && capability.owner == Owner::Outside)
}

/// The candidates of each account. `None` for an account that has none of the `wanted` roles.
fn choose(
    models: &mut [AccountModel],
    wanted: &[String],
    all_roles: bool,
) -> Result<Vec<Option<Vec<Candidate>>>> {
    if let [only] = models {
        return Ok(vec![Some(subjects::choose(only, wanted, all_roles)?)]);
    }
    for name in wanted {
        if !models
            .iter()
            .any(|model| subjects::has_role(&model.inventory, name))
        {
            return Err(Error::invalid(format!(
                "none of the accounts in the inputs has the role {name}"
            ))
            .help("check its name and its account"));
        }
    }
    let mut candidates = Vec::new();
    for model in models {
        let wanted_here: Vec<_> = wanted
            .iter()
            .filter(|name| subjects::has_role(&model.inventory, name))
            .cloned()
            .collect();
        if wanted.is_empty() || !wanted_here.is_empty() {
            candidates.push(Some(subjects::choose(model, &wanted_here, all_roles)?));
        } else {
            candidates.push(None);
        }
    }
    Ok(candidates)
}

/// The verdict of the whole report. `has_doubts` is about the report's own doubts, which may
/// concern an account that has no subject.
fn worst(subjects: &[Subject], has_doubts: bool) -> Verdict {
    for verdict in [
        Verdict::TwoWay,
        Verdict::Outbound,
        Verdict::Inbound,
        Verdict::Unknown,
    ] {
        if subjects.iter().any(|subject| subject.verdict == verdict) {
            return verdict;
        }
    }
    if has_doubts {
        Verdict::Unknown
    } else {
        Verdict::Contained
    }
}
