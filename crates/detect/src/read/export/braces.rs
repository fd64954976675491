//! Structures as Athena, CloudTrail Lake and Elastic print them in a cell: `{type=IAMUser, tags=[a,
//! b], arn=null}`.
//!
//! Nothing in this form is escaped, and a sandbox chooses its keys. So a key can look like several
//! fields, and where that may have happened the text is refused rather than guessed at.

use serde_json::{Map, Value as Json};

use crate::limits;

/// The longest name of a field that is looked for.
const NAME_BYTES: usize = 128;

/// What S3 logs among the parameters of a request on objects, beside those that start with `x-` or
/// `response-`.
const PARAMETERS: &str = "bucketName Host key prefix delimiter marker start-after \
    continuation-token max-keys list-type encoding-type fetch-owner key-marker \
    version-id-marker upload-id-marker max-uploads max-parts part-number-marker partNumber \
    uploadId uploads versionId versions acl tagging attributes retention legal-hold restore \
    select select-type torrent annotation annotationName annotation-prefix \
    max-annotation-results renameObject Tagging AccessControlPolicy Retention LegalHold \
    RestoreRequest AWSAccessKeyId Expires Signature Content-Type";

/// Parses a printed structure. `None` if the text is not one whole structure, or has a name twice.
pub fn parse(text: &str) -> Option<Json> {
    let mut rest = text.trim();
    let value = value(&mut rest, 0, false)?;
    if !rest.is_empty() {
        return None;
    }
    Some(value)
}

/// Parses a request's printed parameters. The values are all text, so brackets in a key do no harm.
pub fn parameters(text: &str) -> Option<Map<String, Json>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?;
    let mut fields = Map::new();
    let mut follows_a_key = false;
    while !rest.is_empty() {
        let name = name(rest)?;
        // An unknown name after a key is likely to be the end of that key.
        if follows_a_key && !is_parameter(name) {
            return None;
        }
        follows_a_key = name.eq_ignore_ascii_case("key") || name.eq_ignore_ascii_case("prefix");
        rest = &rest[name.len() + 1..];
        let end = next_field(rest).unwrap_or(rest.len());
        let (value, after) = rest.split_at(end);
        let is_repeated = fields.insert(name.to_owned(), value.into()).is_some();
        if is_repeated {
            return None;
        }
        rest = after.strip_prefix(", ").unwrap_or(after);
    }
    Some(fields)
}

/// Whether a key, printed inside a structure, could pass for more fields or items.
pub fn could_forge(key: &str) -> bool {
    next_field(key).is_some() || key.contains("}, ")
}

pub fn is_parameter(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    lower.starts_with("x-")
        || lower.starts_with("response-")
        || PARAMETERS
            .split_whitespace()
            .any(|known| known.eq_ignore_ascii_case(name))
}

/// The name, if the text starts with `name=`.
fn name(text: &str) -> Option<&str> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.:@[]".contains(byte);
    let length = text.bytes().take(NAME_BYTES).take_while(is_in_name).count();
    let (name, after) = text.split_at(length);
    if name.is_empty() || !after.starts_with('=') {
        return None;
    }
    Some(name)
}

/// The offset of the first `, name=`.
fn next_field(text: &str) -> Option<usize> {
    text.match_indices(", ")
        .map(|(at, _)| at)
        .find(|at| name(&text[at + 2..]).is_some())
}

/// Takes one value off the text. `is_item` says whether the value is an item of a list.
fn value(rest: &mut &str, depth: usize, is_item: bool) -> Option<Json> {
    if depth > limits::CELL_NESTING {
        return None;
    }
    // OCSF keeps a request's parameters as JSON, also inside a structure.
    if rest.starts_with("{\"") {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let json = values.next()?.ok()?;
        *rest = rest.get(values.byte_offset()..)?;
        return Some(json);
    }
    if rest.starts_with("{}") || rest.strip_prefix('{').and_then(name).is_some() {
        return structure(rest, depth);
    }
    if let Some(items) = rest.strip_prefix('[') {
        *rest = items;
        return list(rest, depth);
    }
    Some(scalar(rest, is_item))
}

fn structure(rest: &mut &str, depth: usize) -> Option<Json> {
    *rest = rest.strip_prefix('{')?;
    let mut fields = Map::new();
    while !rest.starts_with('}') {
        if !fields.is_empty() {
            *rest = rest.strip_prefix(", ")?;
        }
        let name = name(rest)?;
        *rest = &rest[name.len() + 1..];
        let value = value(rest, depth + 1, false)?;
        let is_repeated = fields.insert(name.to_owned(), value).is_some();
        if is_repeated {
            return None;
        }
    }
    *rest = &rest[1..];
    Some(Json::Object(fields))
}

fn list(rest: &mut &str, depth: usize) -> Option<Json> {
    let mut items = Vec::new();
    while !rest.starts_with(']') {
        if !items.is_empty() {
            *rest = rest.strip_prefix(", ")?;
        }
        items.push(value(rest, depth + 1, true)?);
    }
    *rest = &rest[1..];
    Some(Json::Array(items))
}

/// Takes a plain value off the text. The value ends at the next field or item, or at a closing
/// bracket that it did not open.
fn scalar(rest: &mut &str, is_item: bool) -> Json {
    let [opening, closing] = if is_item { *b"[]" } else { *b"{}" };
    let mut open = 0_usize;
    let mut end = rest.len();
    for (at, byte) in rest.bytes().enumerate() {
        let is_separator = byte == b','
            && rest[at..]
                .strip_prefix(", ")
                .is_some_and(|after| is_item || name(after).is_some());
        if is_separator || (byte == closing && open == 0) {
            end = at;
            break;
        } else if byte == opening {
            open += 1;
        } else if byte == closing {
            open -= 1;
        }
    }
    let (text, after) = rest.split_at(end);
    *rest = after;
    if text == "null" {
        Json::Null
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn structures_nest() {
        let text = r#"{a=null, b={c=x=1/{id}, y, d=[1, 2]}, e=[{f=}, {}], g={"key": "}, h="}}"#;
        let expected = json!({
            "a": null, "b": {"c": "x=1/{id}, y", "d": ["1", "2"]}, "e": [{"f": ""}, {}], "g": {"key": "}, h="},
        });
        assert_eq!(parse(text), Some(expected));
    }

    #[test]
    fn what_is_cut_or_repeats_a_name_is_refused() {
        for text in [
            "{a=1",
            "{a=1}}",
            "[{a=1}",
            "{a=1, a=2}",
            "{a={b=1}x}",
            &"[".repeat(100_000),
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_key_may_have_brackets_but_cannot_add_parameters() {
        let fields = parameters("{key=a}, {b], c, Host=h}").unwrap();
        assert_eq!(
            Json::Object(fields),
            json!({"key": "a}, {b], c", "Host": "h"})
        );
        assert_eq!(
            parameters("{bucketName=real, key=a, bucketName=other}"),
            None
        );
        assert_eq!(
            parameters("{bucketName=real, key=a, hidden=c2VjcmV0}"),
            None
        );
    }
}
