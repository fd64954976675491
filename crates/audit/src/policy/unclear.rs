//! Forms that AWS's guide forbids or leaves open. AWS may refuse, ignore or repair them, so each is
//! a doubt.

use std::collections::HashMap;

use super::{Effect, Statement};
use crate::condition::Condition;
use crate::{Layer, Node, hole};

/// AWS's guide forbids wildcards on "system-generated identifiers" in an endpoint's policy.
const IDENTIFIER_KEYS: [&str; 8] = [
    "aws:principalaccount",
    "aws:principalorgid",
    "aws:resourceaccount",
    "aws:resourceorgid",
    "aws:sourceaccount",
    "aws:sourcevpc",
    "aws:sourcevpce",
    "s3:resourceaccount",
];

/// An action with white space in it may be the action without, or none at all.
pub fn action(text: &str) -> String {
    let text = hole::for_placeholders(text);
    if hole::is_in(&text) || !text.contains(char::is_whitespace) {
        return text;
    }
    text.replace(char::is_whitespace, "") + &hole::new(&format!("the white space in \"{text}\""))
}

/// A resource whose partition or service has capitals may be the one in lower case, or none at all.
pub fn resource(text: &str) -> String {
    // A key may well have angle brackets, but a bucket's name cannot.
    let (bucket, key) = text.split_at(text.find('/').unwrap_or(text.len()));
    let bucket = hole::for_placeholders(bucket);
    if let Some((start, name)) = bucket.split_once(":::")
        && hole::fixed_start(start) == start
        && start.contains(|letter: char| letter.is_ascii_uppercase() || letter.is_whitespace())
    {
        let unclear = hole::new(&format!("the spelling \"{start}\""));
        return format!(
            "{}{unclear}:::{name}{key}",
            start.to_lowercase().replace(char::is_whitespace, "")
        );
    }
    bucket + key
}

/// `conditions` are those of one operator. Keys ignore case, so AWS may keep only one of two
/// spellings.
pub fn doubt_repeated_keys(conditions: &mut [Condition]) {
    if conditions.len() < 2 {
        return;
    }
    let mut counts = HashMap::<String, usize>::new();
    for condition in conditions.iter() {
        *counts.entry(condition.key.clone()).or_default() += 1;
    }
    for condition in conditions {
        if counts.get(&condition.key).is_some_and(|count| *count > 1) {
            condition.doubt("is there twice under one operator");
        }
    }
}

/// A Deny that spares an empty list, or a resource that is no ARN, would deny everything if it were
/// in force.
pub fn doubt_malformed_deny(statement: &mut Statement, node: &Node) {
    if statement.effect != Effect::Deny || statement.doubt.is_some() {
        return;
    }
    let is_empty = |list: &Node| {
        list.items().is_empty() || list.members_as_written().is_some_and(<[_]>::is_empty)
    };
    for element in ["NotAction", "NotResource", "NotPrincipal"] {
        let Some(list) = node.get(element) else {
            continue;
        };
        if is_empty(list) || list.get("AWS").is_some_and(is_empty) {
            statement.doubt = Some(format!(
                "a Deny has an empty {element}, which AWS does not allow"
            ));
        }
    }
    for resource in statement.resources.iter().flat_map(|all| &all.listed) {
        let start = hole::fixed_start(&resource.text);
        let may_be_arn =
            start.starts_with("arn:") || ("arn:".starts_with(start) && start != resource.text);
        if !may_be_arn {
            let text = hole::shown(&resource.text);
            statement.doubt = Some(format!(
                "a Deny has the resource \"{text:.80}\", which is not an ARN"
            ));
        }
    }
}

/// Endpoint policies and RCPs take only a part of the language.
pub fn doubt_in_layer(statement: &mut Statement, layer: Layer) {
    if !matches!(layer, Layer::Endpoint | Layer::Rcp) {
        return;
    }
    // At a gateway endpoint an account stands for its root user alone, and other principals are not
    // supported.
    let names_some = |all: &super::Choice<String>| {
        all.is_negated || !all.listed.iter().any(|principal| principal == "*")
    };
    if statement.effect == Effect::Deny && statement.principals.as_ref().is_some_and(names_some) {
        let reason = "a gateway endpoint's policy or an RCP takes only \"*\" as the Principal of a Deny; \
                      name the caller by aws:PrincipalArn";
        statement.doubt.get_or_insert_with(|| reason.to_owned());
    }
    if layer == Layer::Endpoint {
        for condition in &mut statement.conditions {
            if IDENTIFIER_KEYS.contains(&condition.key.as_str()) && condition.has_wildcards() {
                condition.doubt(
                    "has a wildcard, which an endpoint's policy does not support for that key",
                );
            }
        }
    }
}
