//! How the validator of JSON Schemas reads a [`Tree`].

use std::borrow::Cow;
use std::collections::HashSet;
use std::{iter, ptr, slice};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, cmp};
use serde_json::{Number, Value};

use super::tree::{Member, Tree};

/// Names [`Tree`] as the form in which a validator gets its documents.
pub(super) struct Trees;

impl Json for Trees {
    type Node<'a> = &'a Tree;
    type PreparedKey = String;
    type StringBuffer = ();

    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, visit: impl FnOnce(&Tree) -> T) -> T {
        visit(&Tree::String(text.into()))
    }
}

impl<'a> Node<'a, Trees> for &'a Tree {
    type Object = &'a [Member];
    type Array = &'a [Tree];
    type Number = &'a Number;

    fn as_object(&self) -> Option<&'a [Member]> {
        match self {
            Tree::Object(members) => Some(members),
            _ => None,
        }
    }

    fn as_array(&self) -> Option<&'a [Tree]> {
        match self {
            Tree::Array(items) => Some(items),
            _ => None,
        }
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        match self {
            Tree::String(text) => Some(Cow::Borrowed(text)),
            _ => None,
        }
    }

    fn as_number(&self) -> Option<&'a Number> {
        match self {
            Tree::Number(number) => Some(number),
            _ => None,
        }
    }

    fn as_boolean(&self) -> Option<bool> {
        match self {
            Tree::Boolean(boolean) => Some(*boolean),
            _ => None,
        }
    }

    fn is_null(&self) -> bool {
        matches!(self, Tree::Null)
    }

    fn json_type(&self) -> JsonType {
        match self {
            Tree::Null => JsonType::Null,
            Tree::Boolean(_) => JsonType::Boolean,
            Tree::Number(_) => JsonType::Number,
            Tree::String(_) => JsonType::String,
            Tree::Array(_) => JsonType::Array,
            Tree::Object(_) => JsonType::Object,
        }
    }

    /// The trait's own version would first turn the whole tree into a `Value`.
    fn equals_value(&self, expected: &Value) -> bool {
        equals(self, expected)
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(value_of(self))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(ptr::from_ref::<Tree>(self).addr()))
    }
}

fn equals(tree: &Tree, expected: &Value) -> bool {
    match (tree, expected) {
        (Tree::Null, Value::Null) => true,
        (Tree::Boolean(found), Value::Bool(expected)) => found == expected,
        (Tree::Number(found), Value::Number(expected)) => cmp::equal_numbers(found, expected),
        (Tree::String(found), Value::String(expected)) => **found == **expected,
        (Tree::Array(found), Value::Array(expected)) => {
            let mut pairs = iter::zip(found, expected);
            found.len() == expected.len() && pairs.all(|(item, other)| equals(item, other))
        }
        (Tree::Object(found), Value::Object(expected)) => {
            let is_expected = |(key, value): &Member| match expected.get(&**key) {
                Some(other) => equals(value, other),
                None => false,
            };
            found.len() == expected.len() && found.iter().all(is_expected)
        }
        _ => false,
    }
}

fn value_of(tree: &Tree) -> Value {
    match tree {
        Tree::Null => Value::Null,
        Tree::Boolean(boolean) => Value::Bool(*boolean),
        Tree::Number(number) => Value::Number(number.clone()),
        Tree::String(text) => Value::String(text.to_string()),
        Tree::Array(items) => Value::Array(items.iter().map(value_of).collect()),
        Tree::Object(members) => {
            let mut object = serde_json::Map::new();
            for (key, value) in members {
                object.insert(key.to_string(), value_of(value));
            }
            Value::Object(object)
        }
    }
}

impl<'a> Object<'a, Trees> for &'a [Member] {
    type Node = &'a Tree;
    type MemberName = &'a str;
    type MembersIter = iter::Map<slice::Iter<'a, Member>, fn(&Member) -> (&str, &Tree)>;

    fn len(&self) -> usize {
        <[Member]>::len(self)
    }

    fn get(&self, wanted: &String) -> Option<&'a Tree> {
        let found = self.binary_search_by(|(key, _)| (**key).cmp(wanted));
        let (_, value) = &self[found.ok()?];
        Some(value)
    }

    fn members(&self) -> Self::MembersIter {
        self.iter().map(key_and_value)
    }
}

fn key_and_value((key, value): &Member) -> (&str, &Tree) {
    (key, value)
}

impl<'a> Array<'a, Trees> for &'a [Tree] {
    type Node = &'a Tree;
    type ElementsIter = slice::Iter<'a, Tree>;

    fn len(&self) -> usize {
        <[Tree]>::len(self)
    }

    fn elements(&self) -> slice::Iter<'a, Tree> {
        self.iter()
    }

    /// The trait's own version would first turn every item into a `Value`.
    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.iter().all(|item| seen.insert(item))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// These keywords depend on the code above. The validator's reading of a `Value` is the reference.
    #[test]
    fn a_tree_is_judged_as_a_value_is() {
        let schemas = [
            json!({"uniqueItems": true}),
            json!({"const": [1.0, {"b": null, "a": "x"}]}),
            json!({"enum": [0, 0.5, "x", true, null, [], {"a": 1}, 1e19]}),
            json!({"required": ["a", "é"], "properties": {"a": {"type": "integer"}}}),
            json!({"properties": {"b": true}, "additionalProperties": false}),
            json!({"propertyNames": {"$ref": "#/$defs/a"}, "$defs": {"a": {"pattern": "^[ab]$"}}}),
            json!({"items": {"type": ["number", "object"]}, "maxItems": 2, "maxProperties": 1}),
        ];
        let documents = [
            "[1, 1.0]",
            "[0, -0.0]",
            "[1, 2, true]",
            "[10000000000000000000, 1e19]",
            "[1e300, 1e300]",
            r#"[{"a": 1, "b": 2}, {"b": 2, "a": 1e0}]"#,
            r#"[1, {"a": "x", "b": null}]"#,
            r#"[1, {"a": "x", "c": null}]"#,
            r#"[1, {"a": "x"}]"#,
            r#"{"é": 0, "b": 0, "a": 0.5, "a": 1}"#,
            r#"{"é": 0, "a": 1, "a": 0.5}"#,
            r#"{"a": 1}"#,
            r#"{"b": 1}"#,
            "10000000000000000000",
            "-0.0",
            "0.5",
            "\"x\"",
            "false",
            "null",
            "[]",
        ];
        for schema in &schemas {
            let of_values = jsonschema::options().build(schema).unwrap();
            let of_trees = jsonschema::options_for::<Trees>().build(schema).unwrap();
            for text in documents {
                let value: Value = serde_json::from_str(text).unwrap();
                let tree: Tree = serde_json::from_str(text).unwrap();
                let expected = of_values.is_valid(&value);
                assert_eq!(of_trees.is_valid(&tree), expected, "{schema} {text}");
                assert_eq!(
                    of_trees.validate(&tree).is_ok(),
                    expected,
                    "{schema} {text}"
                );
            }
        }
    }
}
