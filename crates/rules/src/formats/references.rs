//! Which references a schema may have.
//!
//! With a schema that refers to itself, a kilobyte of nested output can take longer to validate than
//! any run may last. Without one, the time is in proportion to the output.

use std::collections::HashMap;

use s3diode_types::{Error, Result};
use serde_json::Value;

const MAX_CHAIN: usize = 64;

pub(super) fn refuse_recursion(schema: &Value) -> Result<()> {
    let has_own_base = |key| texts_under(schema, key).len() > usize::from(schema[key].is_string());
    let is_indirect = ["$dynamicRef", "$recursiveRef"]
        .iter()
        .any(|key| !texts_under(schema, key).is_empty());
    if is_indirect
        || (!texts_under(schema, "$ref").is_empty() && (has_own_base("$id") || has_own_base("id")))
    {
        return Err(not_a_pointer(
            "a reference that is dynamic, or beside an inner $id,",
        ));
    }
    follow(schema, schema, &mut HashMap::new(), 0)
}

/// `is_done` has each reference that has been met, and is false while that one is being followed.
fn follow<'a>(
    root: &'a Value,
    schema: &'a Value,
    is_done: &mut HashMap<&'a str, bool>,
    depth: usize,
) -> Result<()> {
    for reference in texts_under(schema, "$ref") {
        match is_done.insert(reference, false) {
            Some(true) => {}
            None if depth < MAX_CHAIN => {
                let pointer = reference
                    .strip_prefix('#')
                    .filter(|pointer| !pointer.contains('%'));
                let target = pointer.and_then(|pointer| root.pointer(pointer));
                follow(
                    root,
                    target
                        .ok_or_else(|| not_a_pointer(&format!("the reference {reference:.100}")))?,
                    is_done,
                    depth + 1,
                )?;
            }
            _ => {
                return Err(Error::new(format!(
                    "the schema refers to itself through {reference:.100}"
                ))
                .help("spell out as many levels as the output needs"));
            }
        }
        is_done.insert(reference, true);
    }
    Ok(())
}

fn not_a_pointer(what: &str) -> Error {
    Error::new(format!("{what} is not a pointer to a part of the schema"))
        .help("other files and URLs are never read; copy what it needs into $defs, and write #/$defs/NAME")
}

/// The strings that `key` has, at any depth.
fn texts_under<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    let children = value
        .as_object()
        .into_iter()
        .flat_map(|members| members.values())
        .chain(value.as_array().into_iter().flatten());
    value[key]
        .as_str()
        .into_iter()
        .chain(children.flat_map(|child| texts_under(child, key)))
        .collect()
}
