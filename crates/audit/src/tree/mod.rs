//! A document in which every value knows where it was written.

mod json;
mod origin;
mod yaml;

use std::fmt;
use std::sync::Arc;

use s3diode_types::{Error, Result};

pub use self::origin::Origin;
use self::origin::Source;

/// serde_json's own limit, which the YAML reader follows.
const MAX_DEPTH: usize = 127;
/// In one file. A value takes far more memory than its shortest spelling.
const MAX_VALUES: usize = 10_000_000;
const TOO_MANY_VALUES: &str = "the file has over ten million values";

#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    /// IAM takes a bare number or boolean for the string that spells it. It may have [`crate::hole`]s.
    Text(String),
    List(Vec<Node>),
    /// In their order. No key is repeated.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn from_json(file: &str, text: impl Into<String>) -> Result<Self> {
        json::read(&Source::new(file, text.into(), None)).map(|mut all| all.swap_remove(0))
    }

    /// A file's documents. There are several in a YAML stream, or where outputs were appended to one file.
    pub fn all_in(file: &str, text: String) -> Result<Vec<Self>> {
        let is_json = text.trim_start().starts_with(['{', '[']);
        let source = Source::new(file, text, None);
        if is_json { json::read(&source) } else { yaml::read(&source) }
    }

    /// The JSON that a string of this node holds. All of it is at this node's line.
    pub(crate) fn embedded(&self, text: String) -> Result<Self> {
        let source = Source::new(self.origin.file(), text, Some(self.origin.line()));
        self.origin.resource().inspect(|name| Origin::new(&source, 0..source.text.len()).name_resource(name));
        match <[Self; 1]>::try_from(json::read(&source)?) {
            Ok([document]) => Ok(document),
            Err(_) => Err(self.error("this string holds several documents", "keep one")),
        }
    }

    /// Another value at the same place.
    pub(crate) fn with(&self, value: Value) -> Self {
        Self { origin: self.origin.clone(), value }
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

    /// A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let (_, found) = self.members()?.iter().find(|(name, _)| name == key)?;
        (!matches!(found.value, Value::Null)).then_some(found)
    }

    pub(crate) fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// An empty string counts as absent, as it does in Terraform's state.
    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text().filter(|text| !text.is_empty())
    }

    pub(crate) fn is_set(&self, key: &str) -> bool {
        self.text_of(key).is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn list(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Self::items)
    }

    pub(crate) fn texts(&self, key: &str) -> Vec<String> {
        self.list(key).iter().filter_map(Self::text).map(str::to_owned).collect()
    }

    pub(crate) fn required(&self, key: &str) -> Result<&Node> {
        self.get(key).ok_or_else(|| self.error(format_args!("{key} is missing"), "give the whole file"))
    }

    pub(crate) fn required_text(&self, key: &str) -> Result<&str> {
        let node = self.required(key)?;
        node.text().ok_or_else(|| node.error(format_args!("{key} is not a string"), "write one"))
    }

    pub fn error(&self, cause: impl fmt::Display, help: impl Into<String>) -> Error {
        Error::new(format!("{}: {cause}", self.origin)).help(help)
    }

    fn new(source: &Arc<Source>, span: std::ops::Range<usize>, value: Value) -> Self {
        Self { origin: Origin::new(source, span), value }
    }
}

/// Readers disagree on which of two values for one key counts, so neither does.
fn repeated(members: &[(String, Node)]) -> Option<Error> {
    let mut seen = std::collections::HashSet::new();
    let (key, value) = match members.len() {
        ..16 => members.iter().enumerate().find_map(|(index, member)| {
            members.iter().take(index).any(|(key, _)| *key == member.0).then_some(member)
        }),
        _ => members.iter().find(|(key, _)| !seen.insert(key)),
    }?;
    Some(value.error(format_args!("\"{key:.80}\" is repeated"), "merge the two, since only one would count"))
}
