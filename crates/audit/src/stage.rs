//! Whether the policy of a stage's bucket lets anyone outside the bucket's account use the stage.

use std::collections::BTreeSet;

use s3diode_types::{Error, Result, S3Url, is_account_id};
use serde_json::Value;

pub use crate::reason::Opening;
use crate::reason::{Home, find_opening, names_in};
use crate::{Layer, Node, Policy};

/// Stands for an owner that the policy does not name.
const UNNAMED_OWNER: &str = "000000000000";

/// What a bucket's policy means for a stage in that bucket.
#[derive(Debug)]
#[must_use]
pub enum Exposure {
    Closed,
    Open(Opening),
    /// The stage is closed if one of the accounts that the policy names owns the bucket, and may be
    /// open otherwise.
    DependsOnOwner,
}

/// Judges the text of a bucket's policy. `owner` is the account that owns the bucket, if that is
/// known. It fails for a policy that cannot be parsed, or that is too large to be decided.
pub fn exposure(text: &str, stage: &S3Url, owner: Option<&str>) -> Result<Exposure> {
    let document = Node::from_json("the policy", in_form_of_aws(text)?)?;
    let policy = Policy::read(&document)?.attached_as(Layer::Bucket)?;
    let opening_if_owned_by = |account: &str| {
        let home = Home {
            partition: partition_of(&policy).to_owned(),
            account: account.to_owned(),
            org: None,
        };
        find_opening(&policy, stage, &home)
    };

    // Without a known owner, the stage is open only if it is open whichever named account owns it.
    let mut owners = BTreeSet::from_iter(owner);
    if owners.is_empty() {
        owners = accounts_in(&policy);
    }
    if owners.is_empty() {
        owners.insert(UNNAMED_OWNER);
    }
    let mut openings = Vec::new();
    for account in &owners {
        openings.extend(opening_if_owned_by(account)?);
    }
    let is_open_for_all = openings.len() == owners.len();
    match openings.into_iter().next() {
        Some(opening) if is_open_for_all => Ok(Exposure::Open(opening)),
        Some(_) => Ok(Exposure::DependsOnOwner),
        None if owner.is_some() => Ok(Exposure::Closed),
        None if opening_if_owned_by(UNNAMED_OWNER)?.is_some() => Ok(Exposure::DependsOnOwner),
        None => Ok(Exposure::Closed),
    }
}

/// MinIO gives a policy back with `ID` in place of `Id`.
fn in_form_of_aws(text: &str) -> Result<String> {
    let Ok(Value::Object(mut document)) = serde_json::from_str(text) else {
        return Err(Error::invalid("the policy is not a JSON object"));
    };
    document.remove("ID");
    Ok(Value::Object(document).to_string())
}

fn accounts_in(policy: &Policy) -> BTreeSet<&str> {
    let mut accounts = BTreeSet::new();
    for name in policy.statements.iter().flat_map(names_in) {
        if is_account_id(name.account()) {
            accounts.insert(name.account());
        }
    }
    accounts
}

/// S3 accepts a bucket's policy only if its resources are in the bucket's own partition.
fn partition_of(policy: &Policy) -> &str {
    for statement in &policy.statements {
        for resource in statement.listed_resources() {
            if let Some(partition) = resource.text.split(':').nth(1)
                && partition.starts_with("aws-")
            {
                return partition;
            }
        }
    }
    "aws"
}
