//! Parses JSON into nodes.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use s3diode_types::{Error, Result};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{MAX_VALUES, Node, Source, TOO_MANY_VALUES, Value, repeats};

/// Returns at least one document.
pub(super) fn read(source: &Arc<Source>) -> Result<Vec<Node>> {
    let reader = Reader {
        source,
        offset: &Cell::new(0),
        values: &Cell::new(0),
    };
    let mut parser = serde_json::Deserializer::from_str(&source.text);
    let mut documents = Vec::new();
    while documents.is_empty() || !reader.rest().trim_ascii().is_empty() {
        let document = reader
            .deserialize(&mut parser)
            .map_err(|cause| refusal(source, &cause))?;
        documents.push(document);
    }
    Ok(documents)
}

fn refusal(source: &Source, cause: &serde_json::Error) -> Error {
    let position = source.file_and_line(cause.line());
    let message = cause.to_string();
    let without_position = message.split(" at line ").next().unwrap_or_default();
    Error::invalid(format!("{position}: {without_position}")).help("correct the JSON there")
}

/// serde_json does not say how far it has read, so `offset` follows it over the tokens that it has
/// accepted.
#[derive(Clone, Copy)]
struct Reader<'a> {
    source: &'a Arc<Source>,
    offset: &'a Cell<usize>,
    values: &'a Cell<usize>,
}

impl<'a> Reader<'a> {
    fn rest(self) -> &'a [u8] {
        self.source
            .text
            .as_bytes()
            .get(self.offset.get()..)
            .unwrap_or_default()
    }

    /// Steps over the next token, and says where it starts.
    fn token(self) -> usize {
        let is_between = |byte: &u8| byte.is_ascii_whitespace() || b",:".contains(byte);
        let gap = self
            .rest()
            .iter()
            .take_while(|byte| is_between(byte))
            .count();
        let start = self.offset.get() + gap;
        self.offset.set(start);
        let length = match self.rest() {
            [b'"', inside @ ..] => {
                let mut is_escaped = false;
                let is_end = |byte: &u8| {
                    let is_end = *byte == b'"' && !is_escaped;
                    is_escaped = *byte == b'\\' && !is_escaped;
                    is_end
                };
                inside.iter().position(is_end).unwrap_or_default() + 2
            }
            [b'{' | b'}' | b'[' | b']', ..] => 1,
            word => word
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
                .count(),
        };
        self.offset.set(start + length);
        start
    }

    fn node<E>(self, start: usize, value: Value) -> Result<Node, E> {
        Ok(Node::new(self.source, start..self.offset.get(), value))
    }

    /// A number or a boolean, as it is spelled.
    fn word<E>(self) -> Result<Node, E> {
        let start = self.token();
        let spelled = self.source.text.get(start..self.offset.get());
        self.node(start, Value::Text(spelled.unwrap_or_default().to_owned()))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Node, D::Error> {
        if self.values.replace(self.values.get() + 1) >= MAX_VALUES {
            return Err(de::Error::custom(TOO_MANY_VALUES));
        }
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        self.node(self.token(), Value::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        self.word()
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        self.word()
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        self.word()
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        self.word()
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        self.node(self.token(), Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let start = self.token();
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        self.token();
        self.node(start, Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let start = self.token();
        let mut members = Vec::new();
        while let Some(key) = map.next_key()? {
            self.token();
            members.push((key, map.next_value_seed(self)?));
        }
        self.token();
        self.node(start, Value::Map(repeats::settle(members)))
    }
}
