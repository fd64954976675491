//! Keys that one map has twice.
//!
//! Readers disagree on which of the two values counts. CloudFormation's tools take such a template,
//! so the audit does too, and keeps both members. Whatever then looks one of those keys up has made
//! the key matter, and the file's source records that. Any other document with a repeated key is
//! refused.

use std::collections::HashMap;

use s3diode_types::Result;

use super::{Node, Value};

/// Up to this size, comparing each key with the ones before it is quicker than hashing.
const SMALL_MAP: usize = 16;

/// Drops a member whose key had the same value before, since all readers agree on that one.
pub(super) fn settle(members: Vec<(String, Node)>) -> Vec<(String, Node)> {
    let Some(first) = members.first() else {
        return members;
    };
    if !has_repeat(&members) {
        return members;
    }
    let origin = first.1.origin.clone();
    let mut kept = Vec::<(String, Node)>::new();
    let mut indexes = HashMap::<String, usize>::new();
    for (key, value) in members {
        let earlier = indexes.get(&key).and_then(|index| kept.get(*index));
        match earlier {
            Some((_, earlier)) if earlier.is_same(&value, in_written_order) => continue,
            Some(_) => origin.note_repeat(),
            None => {}
        }
        indexes.insert(key.clone(), kept.len());
        kept.push((key, value));
    }
    kept
}

/// Refuses a document that has a repeated key, unless it is a CloudFormation template.
pub(super) fn check(document: &Node) -> Result<()> {
    if !document.origin.file_has_repeats() || document.is_template() {
        return Ok(());
    }
    match first_in(document) {
        Some((key, value)) => Err(value.error(
            format_args!("\"{key:.80}\" is repeated"),
            "merge the two, since only one would count",
        )),
        None => Ok(()),
    }
}

/// The members whose keys an earlier member has.
pub(super) fn later_members(members: &[(String, Node)]) -> impl Iterator<Item = &(String, Node)> {
    let mut seen = std::collections::HashSet::new();
    members.iter().filter(move |(key, _)| !seen.insert(key))
}

fn has_repeat(members: &[(String, Node)]) -> bool {
    if members.len() > SMALL_MAP {
        return later_members(members).next().is_some();
    }
    let mut rest = members;
    while let Some(((key, _), later)) = rest.split_first() {
        if later.iter().any(|(other, _)| other == key) {
            return true;
        }
        rest = later;
    }
    false
}

fn first_in(node: &Node) -> Option<&(String, Node)> {
    match &node.value {
        Value::List(items) => items.iter().find_map(first_in),
        Value::Map(members) => later_members(members)
            .next()
            .or_else(|| members.iter().find_map(|(_, value)| first_in(value))),
        Value::Null | Value::Text(_) => None,
    }
}

fn in_written_order(map: &Node) -> Vec<&(String, Node)> {
    map.entries().iter().collect()
}
