//! The keys that a request may have, and the copying of those keys from its JSON into a document.
//!
//! A key of the operator's file cannot be part of a request until it is added here.

use s3diode_types::{Error, Result};
use serde_json::{Map, Value as Json};

use super::document::{Entry, Node, Position, Value};
use super::keys;

/// One kind of object in a request.
struct Shape {
    keys: &'static [&'static str],
    /// The keys that hold an object or a list of objects. No other key can hold a table.
    nested: &'static [(&'static str, &'static Shape)],
}

const REQUEST: Shape = Shape {
    keys: &["version", "hold", "limits", "input", "output", "update"],
    nested: &[
        ("limits", &LIMITS),
        ("input", &INPUT),
        ("output", &OUTPUT),
        ("update", &UPDATE),
    ],
};
const LIMITS: Shape = Shape {
    keys: &[
        "timeout",
        "max_outbox_size",
        "max_outbox_objects",
        "max_connections",
    ],
    nested: &[],
};
const INPUT: Shape = Shape {
    keys: &[
        "from",
        "as",
        "include",
        "exclude",
        "table",
        "table_version",
        "region",
        "expected_owner",
    ],
    nested: &[],
};
const OUTPUT: Shape = Shape {
    keys: &[
        "to",
        "as",
        "overwrite",
        "add",
        "hold_on",
        "allow",
        "region",
        "expected_owner",
        "kms_key",
    ],
    nested: &[("allow", &RULE)],
};
const UPDATE: Shape = Shape {
    keys: &[
        "to",
        "as",
        "overwrite",
        "add",
        "replace",
        "delete",
        "hold_on",
        "allow",
        "region",
        "expected_owner",
        "kms_key",
    ],
    nested: &[("allow", &RULE)],
};
/// The reader of an output's rules refuses `replace` and `delete`, and says where they belong.
const RULE: Shape = Shape {
    keys: &[
        "name",
        "max_size",
        "max_count",
        "hold_on",
        "format",
        "schema",
        "columns",
        "max_rows",
        "max_width",
        "max_height",
        "replace",
        "delete",
    ],
    nested: &[("columns", &COLUMN)],
};
const COLUMN: Shape = Shape {
    keys: &[
        "name",
        "type",
        "nullable",
        "min",
        "max",
        "decimals",
        "max_length",
        "formulas",
        "values",
    ],
    nested: &[],
};

impl Shape {
    fn of_key(&self, key: &str) -> Option<&'static Shape> {
        let (_, shape) = self
            .nested
            .iter()
            .find(|(nested_key, _)| *nested_key == key)?;
        Some(shape)
    }
}

/// Refuses a request that has any key which is not on the list.
pub fn document_of(body: &Map<String, Json>) -> Result<Node> {
    copy_object(body, &REQUEST, "")
}

/// `path` is like `output[0].allow[1]`, and is empty at the top.
fn copy_object(object: &Map<String, Json>, shape: &Shape, path: &str) -> Result<Node> {
    let is_top = path.is_empty();
    let position = Position::from(if is_top { "the request" } else { path });
    let mut entries = Vec::new();
    for (order, (key, json)) in object.iter().enumerate() {
        // At the top, a null stands for a key that is left out.
        if is_top && json.is_null() {
            continue;
        }
        if !shape.keys.contains(&key.as_str()) {
            return Err(refusal(key, shape, &position));
        }
        let node = if key == "schema" {
            Node {
                position: position.clone(),
                value: Value::Schema(json.clone()),
            }
        } else {
            let inner_path = if is_top {
                key.clone()
            } else {
                format!("{path}.{key}")
            };
            copy_value(json, shape.of_key(key), &inner_path, &position)?
        };
        entries.push(Entry {
            key: key.clone(),
            key_position: position.clone(),
            order,
            node,
        });
    }
    Ok(Node {
        position,
        value: Value::Table(entries),
    })
}

/// Copies the value of a key. `shape` is for the objects that the key may hold, and `owner` is the
/// position of the object that has the key.
fn copy_value(json: &Json, shape: Option<&Shape>, path: &str, owner: &Position) -> Result<Node> {
    let mut nodes = Vec::new();
    match json {
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                nodes.push(copy_item(item, shape, &format!("{path}[{index}]"), owner)?);
            }
        }
        // Below the top, a null could be a restriction that the caller's code has lost, so it must
        // not pass for a key that is left out. It becomes an empty list, which only `hold_on` takes.
        Json::Null => {}
        _ => return copy_item(json, shape, path, owner),
    }
    Ok(Node {
        position: owner.clone(),
        value: Value::List(nodes),
    })
}

/// Copies a single value, or one item of a list.
fn copy_item(json: &Json, shape: Option<&Shape>, path: &str, owner: &Position) -> Result<Node> {
    let value = match json {
        Json::Object(object) => match shape {
            Some(shape) => return copy_object(object, shape, path),
            None => Value::Unusable,
        },
        Json::String(text) => Value::String(text.clone()),
        Json::Bool(boolean) => Value::Boolean(*boolean),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => Value::Integer(integer),
            (None, Some(float)) if number.is_f64() => Value::Float(float),
            _ => Value::Unusable,
        },
        Json::Array(_) | Json::Null => Value::Unusable,
    };
    Ok(Node {
        position: owner.clone(),
        value,
    })
}

fn refusal(key: &str, shape: &Shape, position: &str) -> Error {
    if keys::table_with(key).is_some() {
        let help = format!(
            "leave it out: here a request takes only {}",
            shape.keys.join(", ")
        );
        return Error::invalid(format!("{position}: {key} cannot be part of a request")).help(help);
    }
    Error::invalid(format!("{position}: unknown key \"{key:.80}\""))
        .help(keys::suggest(&keys::normalized(key), shape.keys))
}
