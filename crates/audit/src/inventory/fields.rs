//! A resource's fields, whichever format spells them.
//!
//! CloudFormation's `VpcConfig.SubnetIds`, Terraform's `vpc_config[0].subnet_ids` and an API's
//! `vpcConfig.subnetIds` differ only in letter case, in underscores, and in lists around blocks.

use crate::{Node, hole};

/// The key in lower case and without underscores.
pub fn plain(key: &str) -> String {
    key.replace('_', "").to_ascii_lowercase()
}

fn is_same_key(left: &str, right: &str) -> bool {
    fn letters(key: &str) -> impl Iterator<Item = u8> {
        key.bytes()
            .filter(|byte| *byte != b'_')
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// The values at any of the paths, whose steps have dots between them. A list counts as its items.
///
/// An unknown value on the way may hold anything, so it is returned in the place of what it holds.
pub fn values<'a>(node: &'a Node, paths: &[&str]) -> Vec<&'a Node> {
    let mut found = Vec::new();
    for path in paths {
        collect(node, path, &mut found);
    }
    found
}

fn collect<'a>(node: &'a Node, path: &str, found: &mut Vec<&'a Node>) {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    for (key, _) in node.entries() {
        if !is_same_key(key, step) {
            continue;
        }
        for item in node.list(key) {
            if item.text() == Some("") {
                continue;
            }
            if rest.is_empty() || item.text().is_some_and(hole::is_in) {
                found.push(item);
            } else {
                collect(item, rest, found);
            }
        }
    }
}

pub fn texts(node: &Node, paths: &[&str]) -> Vec<String> {
    values(node, paths)
        .into_iter()
        .filter_map(Node::text)
        .map(str::to_owned)
        .collect()
}

pub fn text<'a>(node: &'a Node, paths: &[&str]) -> Option<&'a str> {
    values(node, paths).into_iter().find_map(Node::text)
}

pub fn has(node: &Node, paths: &[&str]) -> bool {
    !values(node, paths).is_empty()
}

/// Whether the field is known to have this value, in any letter case.
pub fn is(node: &Node, paths: &[&str], value: &str) -> bool {
    text(node, paths).is_some_and(|text| text.eq_ignore_ascii_case(value))
}

/// Every string in a value, at any depth.
pub fn all_texts(node: &Node) -> Vec<&str> {
    let mut found = Vec::new();
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        for item in node.items() {
            if let Some(text) = item.text() {
                found.push(text);
            } else if item.is_map() {
                pending.extend(item.entries().iter().map(|(_, value)| value));
            } else if !std::ptr::eq(item, node) {
                pending.push(item);
            }
        }
    }
    found
}
