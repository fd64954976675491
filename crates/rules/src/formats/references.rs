//! Which references a schema may have.
//!
//! With a schema that refers to itself, a kilobyte of nested output can take longer to validate
//! than any run may last. Without recursion, the time is in proportion to the output.

use std::collections::HashMap;

use s3diode_types::{Error, Result};
use serde_json::Value;

/// The most references that may lead from one to the next.
const MAX_CHAIN: usize = 64;

/// Refuses a schema that refers to itself, or whose references cannot be followed to find that out.
pub(super) fn refuse_recursion(schema: &Value) -> Result<()> {
    let has = |key| !texts_under(schema, key).is_empty();
    let has_below_top = |key| children(schema).any(|child| !texts_under(child, key).is_empty());
    let is_dynamic = has("$dynamicRef") || has("$recursiveRef");
    // An inner `$id` changes what the references beneath it point to.
    let has_inner_id = has_below_top("$id") || has_below_top("id");
    if is_dynamic || (has("$ref") && has_inner_id) {
        return Err(not_a_pointer(
            "a reference that is dynamic, or beside an inner $id,",
        ));
    }
    follow(schema, schema, &mut HashMap::new(), 0)
}

/// Follows every reference in `schema`, which is a part of `root`. `is_done` has each reference that
/// has been met, and is false for a reference while it is being followed.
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
                let Some(target) = target_of(reference, root) else {
                    return Err(not_a_pointer(&format!("the reference {reference:.100}")));
                };
                follow(root, target, is_done, depth + 1)?;
            }
            _ => {
                return Err(Error::invalid(format!(
                    "the schema refers to itself through {reference:.100}"
                ))
                .help("spell out as many levels as the output needs"));
            }
        }
        is_done.insert(reference, true);
    }
    Ok(())
}

/// The part of `root` that a reference such as `#/$defs/NAME` points to. A pointer with a percent
/// escape has no target here, because the validator would decode it and could reach another part.
pub(crate) fn target_of<'a>(reference: &str, root: &'a Value) -> Option<&'a Value> {
    let pointer = reference.strip_prefix('#')?;
    if pointer.contains('%') {
        return None;
    }
    root.pointer(pointer)
}

fn not_a_pointer(what: &str) -> Error {
    Error::invalid(format!("{what} is not a pointer to a part of the schema"))
        .help("other files and URLs are never read; copy what it needs into $defs, and write #/$defs/NAME")
}

/// The strings that `key` has, at any depth.
fn texts_under<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    let mut texts = Vec::new();
    if let Some(text) = value[key].as_str() {
        texts.push(text);
    }
    for child in children(value) {
        texts.extend(texts_under(child, key));
    }
    texts
}

/// The values of an object or the items of an array. Any other value has no children.
pub(crate) fn children(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Object(members) => Box::new(members.values()),
        Value::Array(items) => Box::new(items.iter()),
        _ => Box::new(std::iter::empty()),
    }
}
