//! What a set of AWS policies lets a sandbox do on S3. Nothing here touches a network or a file.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod accounts;
mod automaton;
mod built_in;
mod catalogue;
mod condition;
mod evaluate;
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
mod stand_ins;
mod subjects;
mod tree;
mod truth;
mod workloads;

use std::collections::BTreeSet;

use rayon::prelude::*;
use s3diode_types::text::count;
use s3diode_types::{Error, Result, Verdict};

pub use crate::catalogue::Primitive;
pub use crate::evaluate::{Decision, Layer, Policies};
use crate::inputs::World;
pub use crate::inputs::{File, Inputs};
pub use crate::inventory::is_input;
pub use crate::policy::{Effect, Policy, Statement};
pub use crate::report::{
    Capability, Cited, Evidence, Excerpt, OtherGrant, Owner, Place, ReadScope, ReadWritePrefix,
    Report, Severity, Subject, SubjectKind, Values, Who, Witness,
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

/// Answers for every subject of the inputs, over all possible requests.
pub fn audit(inputs: Inputs) -> Result<Report> {
    let wanted = inputs.roles.clone();
    let all_roles = inputs.all_roles;
    let mut worlds = inputs.read()?;
    let candidates = choose(&mut worlds, &wanted, all_roles)?;

    let known_buckets = BTreeSet::from_iter(
        worlds
            .iter()
            .flat_map(|world| world.inventory.buckets.keys())
            .map(String::as_str),
    );
    let mut subjects = Vec::new();
    let mut doubts = BTreeSet::new();
    let mut notes = BTreeSet::new();
    let mut without_rights = 0;
    for (world, candidates) in worlds.iter().zip(&candidates) {
        let Some(candidates) = candidates else {
            continue;
        };
        let judge = judge::Judge::new(world, candidates, &known_buckets);
        // Roles with like names are often alike in size, so each is a task by itself.
        let found: Vec<_> = candidates
            .par_iter()
            .with_max_len(1)
            .filter_map(|candidate| judge.subject(candidate))
            .collect();
        without_rights += candidates.len() - found.len();
        subjects.extend(found);
        doubts.extend(world.inventory.doubts.iter().cloned());
        notes.extend(world.inventory.notes.iter().cloned());
    }
    judge::ids::tell_apart(&mut subjects);

    if without_rights > 0 {
        notes.insert(format!(
            "the audit left out {} with no right on S3 and no place in the inputs; --all-roles includes them",
            count(without_rights, "role")
        ));
    }
    if subjects.is_empty() {
        doubts.insert(
            "the inputs have no place where code runs, no role and no S3 endpoint".to_owned(),
        );
    }
    let is_of_a_named_bucket =
        |one: &Capability| one.caller == Who::Role && one.owner == Owner::Outside;
    if subjects
        .iter()
        .flat_map(|one| &one.capabilities)
        .any(is_of_a_named_bucket)
    {
        let note = "a bucket that the inputs do not show to be yours may be a stranger's; --own-bucket names yours";
        notes.insert(note.to_owned());
    }
    Ok(Report {
        verdict: worst(&subjects, !doubts.is_empty()),
        subjects,
        doubts: Vec::from_iter(doubts),
        notes: Vec::from_iter(notes),
        not_examined: NOT_EXAMINED.map(str::to_owned).into(),
    })
}

/// The candidates of each account. `None` for an account that has none of the `wanted` roles.
fn choose(
    worlds: &mut [World],
    wanted: &[String],
    all_roles: bool,
) -> Result<Vec<Option<Vec<Candidate>>>> {
    if let [only] = worlds {
        return Ok(vec![Some(subjects::choose(only, wanted, all_roles)?)]);
    }
    for name in wanted {
        if !worlds
            .iter()
            .any(|world| subjects::has_role(&world.inventory, name))
        {
            return Err(Error::new(format!(
                "none of the accounts in the inputs has the role {name}"
            ))
            .help("check its name and its account"));
        }
    }
    let mut candidates = Vec::new();
    for world in worlds {
        let its = Vec::from_iter(
            wanted
                .iter()
                .filter(|name| subjects::has_role(&world.inventory, name))
                .cloned(),
        );
        let is_audited = wanted.is_empty() || !its.is_empty();
        candidates.push(
            is_audited
                .then(|| subjects::choose(world, &its, all_roles))
                .transpose()?,
        );
    }
    Ok(candidates)
}

/// `has_doubts` is for those of the report, which may be about an account that has no subject.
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
