//! The keys that a request from the network may have. A key of the configuration file is not one until it is added here.

use s3diode_types::{Error, Result};
use serde_json::{Map, Value};

use super::TABLES;
use super::table::suggest;

/// One kind of object in a request.
struct Shape {
    keys: &'static [&'static str],
    /// Those of the keys that hold objects, or lists of them.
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
    keys: &["from", "as", "include", "region", "expected_owner"],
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

pub fn check_keys(body: &Map<String, Value>) -> Result<()> {
    check(body, &REQUEST, "")
}

/// `path` is like `output[0].allow[1]`, and empty at the top.
fn check(object: &Map<String, Value>, shape: &Shape, path: &str) -> Result<()> {
    for (key, value) in object {
        // At the top, a null stands for a key that is left out.
        let is_left_out = path.is_empty() && value.is_null();
        if !shape.keys.contains(&key.as_str()) && !is_left_out {
            return Err(refusal(
                key,
                shape,
                if path.is_empty() { "the request" } else { path },
            ));
        }
    }
    for (key, inner) in shape.nested {
        let path = if path.is_empty() {
            (*key).to_owned()
        } else {
            format!("{path}.{key}")
        };
        match object.get(*key) {
            Some(Value::Object(one)) => check(one, inner, &path)?,
            Some(Value::Array(list)) => {
                for (index, item) in list.iter().enumerate() {
                    if let Value::Object(one) = item {
                        check(one, inner, &format!("{path}[{index}]"))?;
                    }
                }
            }
            // The reader refuses any other value.
            _ => {}
        }
    }
    Ok(())
}

fn refusal(key: &str, shape: &Shape, position: &str) -> Error {
    let is_of_the_file = TABLES.iter().any(|(_, keys)| keys.contains(&key));
    if is_of_the_file {
        let help = format!(
            "leave it out: here a request takes only {}",
            shape.keys.join(", ")
        );
        return Error::new(format!("{position}: {key} cannot be part of a request")).help(help);
    }
    Error::new(format!("{position}: unknown key \"{key:.80}\""))
        .help(suggest(&key.to_lowercase().replace('-', "_"), shape.keys))
}
