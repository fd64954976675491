//! What the AWS CLI's outputs say more than once.
//!
//! IAM and S3 are global, so the outputs for two regions, or for two profiles of one account, overlap.

use std::collections::HashMap;

use crate::Node;
use crate::tree::Value;

/// These change between two calls, and say nothing about access.
const VOLATILE: [&str; 4] = [
    "RoleLastUsed",
    "AttachmentCount",
    "PermissionsBoundaryUsageCount",
    "events",
];

/// The latest description of each thing, by its ARN, id or name.
#[derive(Debug, Default)]
pub struct Repeats<'a>(HashMap<String, &'a Node>);

impl<'a> Repeats<'a> {
    /// False if the thing was last described in just the same way.
    pub fn is_new(&mut self, name: &str, node: &'a Node) -> bool {
        self.0
            .insert(name.to_owned(), node)
            .is_none_or(|earlier| !is_same(earlier, node))
    }
}

fn is_same(one: &Node, other: &Node) -> bool {
    match (&one.value, &other.value) {
        (Value::Null, Value::Null) => true,
        (Value::Text(one), Value::Text(other)) => one == other,
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len()
                && one
                    .iter()
                    .zip(other)
                    .all(|(one, other)| is_same(one, other))
        }
        _ if one.is_map() && other.is_map() => {
            let ours = lasting_members(one);
            let theirs = lasting_members(other);
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(theirs)
                    .all(|(one, other)| one.0 == other.0 && is_same(&one.1, &other.1))
        }
        _ => false,
    }
}

/// In the order of their keys.
fn lasting_members(node: &Node) -> Vec<&(String, Node)> {
    let mut members = Vec::from_iter(node.entries());
    members.retain(|(key, _)| !VOLATILE.contains(&key.as_str()));
    members.sort_by_key(|(key, _)| key);
    members
}
