//! A document in which every value knows its file and line.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::sync::Arc;

use s3diode_types::{Error, Result};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    value: Value,
}

#[derive(Clone, Debug)]
enum Value {
    Null,
    /// IAM takes a bare number or boolean for the string that spells it.
    Text(String),
    List(Vec<Node>),
    /// In their order, with any repeated keys.
    Map(Vec<(String, Node)>),
}

impl Node {
    /// The parser refuses more than 127 levels.
    pub fn from_json(file: &str, text: &str) -> Result<Self> {
        let (file, line) = (file.into(), Cell::new(1));
        let counted = Counted { rest: text.as_bytes(), line: &line, is_at_line_end: false };
        let mut parser = serde_json::Deserializer::from_reader(counted);
        let node = Reader { file: &file, line: &line }.deserialize(&mut parser);
        node.and_then(|node| parser.end().map(|()| node)).map_err(|cause| {
            let words = cause.to_string();
            let words = words.split(" at line ").next().unwrap_or_default();
            Error::new(format!("{file}:{}: {words}", cause.line())).help("correct the JSON there")
        })
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn members(&self) -> Option<&[(String, Node)]> {
        if let Value::Map(members) = &self.value { Some(members) } else { None }
    }

    /// One value stands for a list of it.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.members()?.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn error(&self, cause: impl fmt::Display, help: impl Into<String>) -> Error {
        Error::new(format!("{}: {cause}", self.origin)).help(help)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// serde_json takes one byte at a time, so the line of the last one is that of the value being read.
struct Counted<'a> {
    rest: &'a [u8],
    line: &'a Cell<usize>,
    is_at_line_end: bool,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.line.set(self.line.get() + usize::from(self.is_at_line_end));
        self.is_at_line_end = self.rest.starts_with(b"\n");
        self.rest.by_ref().take(1).read(buffer)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    file: &'a Arc<str>,
    line: &'a Cell<usize>,
}

impl Reader<'_> {
    fn origin(self) -> Origin {
        Origin { file: self.file.clone(), line: self.line.get() }
    }

    fn scalar<E>(self, text: impl ToString) -> Result<Node, E> {
        Ok(Node { origin: self.origin(), value: Value::Text(text.to_string()) })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Node, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node { origin: self.origin(), value: Value::Null })
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let origin = self.origin();
        let items = std::iter::from_fn(|| list.next_element_seed(self).transpose());
        Ok(Node { origin, value: Value::List(items.collect::<Result<_, _>>()?) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let origin = self.origin();
        let members = std::iter::from_fn(|| map.next_entry_seed(PhantomData, self).transpose());
        Ok(Node { origin, value: Value::Map(members.collect::<Result<_, _>>()?) })
    }
}
