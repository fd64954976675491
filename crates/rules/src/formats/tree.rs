//! A JSON value that is canonical from the moment it is parsed, and takes little memory.
//!
//! `serde_json::Value` takes over 600 bytes for an object with one member, so a document of small
//! objects would need ninety times its size. A [`Tree`] of it needs about thirteen times.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;

pub(super) type Member = (Box<str>, Tree);

/// Each JSON value has exactly one tree, so trees are equal exactly when their values are.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Tree {
    Null,
    Boolean(bool),
    /// A whole number that fits in 64 bits is always held as an integer.
    Number(Number),
    String(Box<str>),
    Array(Box<[Tree]>),
    /// The members are sorted by the bytes of their keys, and no key is repeated.
    Object(Box<[Member]>),
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Boolean(boolean) => serializer.serialize_bool(*boolean),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items),
            Self::Object(members) => {
                serializer.collect_map(members.iter().map(|(key, value)| (key, value)))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, boolean: bool) -> Result<Tree, E> {
        Ok(Tree::Boolean(boolean))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Tree, E> {
        Ok(Tree::Number(integer.into()))
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Tree, E> {
        Ok(Tree::Number(integer.into()))
    }

    /// `1.0`, `1e0` and `1` are one number, and so are `-0` and `0`.
    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Tree, E> {
        // The cast saturates, so `from_i128` refuses a huge number, which then stays a float.
        if float.fract() == 0.0
            && let Some(integer) = Number::from_i128(float as i128)
        {
            return Ok(Tree::Number(integer));
        }
        match Number::from_f64(float) {
            Some(number) => Ok(Tree::Number(number)),
            None => Err(E::custom("number out of range")),
        }
    }

    fn visit_str<E>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::String(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element()? {
            push(&mut items, item);
        }
        Ok(Tree::Array(items.into_boxed_slice()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Tree, A::Error> {
        let mut members: Vec<Member> = Vec::new();
        while let Some(member) = object.next_entry()? {
            push(&mut members, member);
        }
        // The last value of a repeated key counts. The sort is stable, and `dedup_by` keeps the first.
        members.reverse();
        members.sort_by(|left, right| left.0.cmp(&right.0));
        members.dedup_by(|later, earlier| later.0 == earlier.0);
        Ok(Tree::Object(members.into_boxed_slice()))
    }
}

/// A vector's first push makes room for four items. Shrinking millions of vectors that have only
/// one item would leave holes in the heap.
fn push<T>(items: &mut Vec<T>, item: T) {
    if items.is_empty() {
        items.reserve_exact(1);
    }
    items.push(item);
}
