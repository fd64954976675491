//! What the AWS CLI's outputs say more than once.
//!
//! IAM and S3 are global, so the outputs for two regions, or for two profiles of one account,
//! overlap.

use std::collections::HashMap;

use crate::Node;

/// These fields change between two calls, and say nothing about access.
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
            .is_none_or(|earlier| !earlier.is_same(node, lasting_members))
    }
}

/// The members that are not volatile, in the order of their keys.
fn lasting_members(node: &Node) -> Vec<&(String, Node)> {
    let mut members = Vec::from_iter(node.entries());
    members.retain(|(key, _)| !VOLATILE.contains(&key.as_str()));
    members.sort_by_key(|(key, _)| key);
    members
}
