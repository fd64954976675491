//! Looks for a request by which someone outside a bucket's account can use one prefix of the bucket.

use std::sync::Arc;

use s3diode_types::{Error, Result, S3Url};
use serde_json::json;

use super::answer::Answer;
use super::classes::{Class, group};
use super::keys::{Network, Scenario};
use super::parties::{Actor, Home};
use crate::automaton::{Glob, Kinds, Shape, TooLarge};
use crate::catalogue::{Action, Target};
use crate::pattern::literal;
use crate::{Node, Owner, Policies, Policy, Primitive, Who};

/// A request that the policy allows, or may allow.
#[derive(Debug)]
pub struct Opening {
    /// Either [`Who::Anonymous`] or [`Who::Foreign`].
    pub who: Who,
    pub action: String,
    /// It is false if the answer depends on something unknown, such as the caller's network.
    pub is_certain: bool,
}

/// Returns `None` only if no such request exists. `home` is the account that owns the bucket.
pub fn find_opening(policy: &Policy, prefix: &S3Url, home: &Home) -> Result<Option<Opening>> {
    let mut policy = policy.clone();
    let narrowing = deny_of_other_listings(prefix)?;
    policy.statements.extend(narrowing.statements);
    // Another account can give its own callers every right.
    let everything = Policy::open(None);
    let policies = Policies {
        identity: vec![&everything],
        bucket: Some(&policy),
        ..Policies::default()
    };
    let statements = Vec::from_iter(policies.statements());
    let too_large = |TooLarge| Error::limit("the policy names too many callers to be decided");
    for who in [Who::Anonymous, Who::Foreign] {
        let actors = home.actors(who, &Arc::default(), &statements);
        for actor in actors.map_err(too_large)? {
            if let Some(opening) = opening_for(&actor, &policies, prefix, home) {
                return Ok(Some(opening));
            }
        }
    }
    Ok(None)
}

fn opening_for(
    actor: &Actor,
    policies: &Policies<'_>,
    prefix: &S3Url,
    home: &Home,
) -> Option<Opening> {
    let owner = home.party();
    let scenario = Scenario {
        home,
        network: &Network::Unknown,
        actor,
        owner: &owner,
        owner_kind: Owner::Account,
    };
    let bucket = format!("arn:{}:s3:::{}", home.partition, prefix.bucket);
    let start = format!("{bucket}/{}", prefix.key);
    let any_object = Glob::literal(&start).then(Glob::at_least(1, Kinds::ANY));
    let objects = Shape::new([any_object], start + "x");
    let whole_bucket = Shape::new([Glob::literal(&bucket)], bucket);

    let formula = policies.formula(&actor.caller, &owner.account);
    let mut unknown = Vec::new();
    for statement in policies.statements() {
        for name in statement.unknown_actions() {
            unknown.extend(Action::unknown(name));
        }
    }
    for Class { question, .. } in group(&formula, &unknown, scenario, bears_on_objects) {
        let action = question.action;
        let shape = match action.target {
            Target::Object => &objects,
            _ => &whole_bucket,
        };
        if let Some(answer) = Answer::to(question, shape) {
            return Some(Opening {
                who: actor.who,
                action: action.name.to_owned(),
                is_certain: answer.is_certain(),
            });
        }
    }
    None
}

/// Reading a bucket's settings tells nothing about its objects. Changing them can: a new policy, a
/// replication or a log would each open the prefix.
fn bears_on_objects(action: &Action<'_>) -> bool {
    // A policy can name an action of another server, such as MinIO's stream of the bucket's events.
    if !action.is_known() {
        return !action.is_placeholder();
    }
    match action.target {
        Target::Object => true,
        Target::Bucket => action.primitive != Primitive::Read,
        Target::Own | Target::Shared => false,
    }
}

/// A Deny of the listings that can show no name below the prefix, so that the search leaves them out.
fn deny_of_other_listings(prefix: &S3Url) -> Result<Policy> {
    let mut overlapping = vec![literal(&prefix.key) + "*"];
    for (end, _) in prefix.key.char_indices() {
        overlapping.push(literal(&prefix.key[..end]));
    }
    let document = json!({
        "Version": "2012-10-17",
        "Statement": {
            "Effect": "Deny",
            "Action": ["s3:ListBucket", "s3:ListBucketVersions"],
            "Resource": "*",
            "Condition": {
                "Null": {"s3:prefix": "false"},
                "StringNotLike": {"s3:prefix": overlapping},
            },
        },
    });
    Policy::read(&Node::from_json("the audit", document.to_string())?)
}
