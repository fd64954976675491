//! What a set of AWS policies lets a sandbox do on S3. Nothing here touches a network or a file.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod automaton;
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

use rayon::prelude::*;
use s3diode_types::{Result, Verdict};

pub use crate::catalogue::Primitive;
pub use crate::evaluate::{Decision, Layer, Policies};
pub use crate::inputs::{File, Inputs};
pub use crate::policy::{Effect, Policy, Statement};
pub use crate::report::{
    Capability, Cited, Evidence, Excerpt, OtherGrant, Owner, Place, ReadScope, ReadWritePrefix, Report,
    Subject, SubjectKind, Values, Who, Witness,
};
pub use crate::request::{Caller, Context, Request};
pub use crate::tree::{Node, Origin};
pub use crate::truth::Truth;

const NOT_EXAMINED: [&str; 6] = [
    "policies that are not in the inputs, such as those of other buckets of the account, and ACLs",
    "what only narrows access: session policies, KMS key policies, Block Public Access, security groups",
    "channels other than S3, such as DNS, proxies and other services, and rights to change IAM or the VPC",
    "other credentials of your own account, such as a presigned URL",
    "what an administrator can signal by deleting an object or by changing a policy",
    "AWS itself: `s3diode verify` tests a live sandbox",
];

/// Answers for every subject of the inputs, over all possible requests.
pub fn audit(inputs: Inputs) -> Result<Report> {
    let (wanted, all_roles) = (inputs.roles.clone(), inputs.all_roles);
    let mut world = inputs.read()?;
    let candidates = subjects::choose(&mut world, &wanted, all_roles)?;
    let judge = judge::Judge::new(&world, &candidates);
    // Roles with like names are often alike in size, so each is a task by itself.
    let subjects: Vec<_> =
        candidates.par_iter().with_max_len(1).map(|candidate| judge.subject(candidate)).collect();

    let mut doubts = Vec::from_iter(world.inventory.doubts.iter().cloned());
    doubts.extend(
        subjects.is_empty().then(|| "the inputs have no role, S3 endpoint or interpreter".to_owned()),
    );
    let worst_first =
        [Verdict::TwoWay, Verdict::Outbound, Verdict::Inbound, Verdict::Unknown, Verdict::Contained];
    let verdict = worst_first.into_iter().find(|verdict| subjects.iter().any(|one| one.verdict == *verdict));
    let mut notes = Vec::from_iter(world.inventory.notes.iter().cloned());
    if subjects.iter().flat_map(|one| &one.capabilities).any(|one| one.owner == Owner::Outside) {
        notes.push(
            "a bucket that the inputs do not show to be yours may be a stranger's; --own-bucket names yours"
                .into(),
        );
    }
    Ok(Report {
        verdict: verdict.unwrap_or(Verdict::Unknown),
        subjects,
        doubts,
        notes,
        not_examined: NOT_EXAMINED.map(str::to_owned).into(),
    })
}
