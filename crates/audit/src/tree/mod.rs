//! A document in which every value knows where it was written.

mod json;
mod origin;
mod repeats;
mod yaml;

use std::collections::HashSet;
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
    /// In their order. Only a CloudFormation template may repeat a key; see [`repeats`].
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn from_json(file: &str, text: impl Into<String>) -> Result<Self> {
        let document = json::read(&Source::new(file, text.into(), None))?.swap_remove(0);
        repeats::check(&document)?;
        Ok(document)
    }

    /// A file's documents. There are several in a YAML stream, or where outputs were appended to one file.
    pub fn all_in(file: &str, text: String) -> Result<Vec<Self>> {
        let is_json = text.trim_start().starts_with(['{', '[']);
        let source = Source::new(file, text, None);
        let documents = if is_json {
            read_json_or_template(&source)?
        } else {
            yaml::read(&source)?
        };
        documents.iter().try_for_each(repeats::check)?;
        Ok(documents)
    }

    /// A doubt for each repeated key of this node's file that has been looked up so far.
    pub(crate) fn repeats_that_matter(&self) -> Vec<String> {
        let mut doubts = Vec::new();
        for (origin, key) in self.origin.used_repeats() {
            doubts.push(format!(
                "{origin}: \"{key:.80}\" is repeated, and tools disagree on which value counts; keep one"
            ));
        }
        doubts
    }

    /// The JSON that a string of this node holds. All of it is at this node's line.
    pub(crate) fn embedded(&self, text: String) -> Result<Self> {
        let source = Source::new(self.origin.file(), text, Some(self.origin.line()));
        self.origin
            .resource()
            .inspect(|name| Origin::new(&source, 0..source.text.len()).name_resource(name));
        match <[Self; 1]>::try_from(json::read(&source)?) {
            Ok([document]) => repeats::check(&document).map(|()| document),
            Err(_) => Err(self.error("this string holds several documents", "keep one")),
        }
    }

    /// Another value at the same place.
    pub(crate) fn with(&self, value: Value) -> Self {
        Self {
            origin: self.origin.clone(),
            value,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Every repeated key among them then matters.
    pub fn members(&self) -> Option<&[(String, Node)]> {
        let members = self.members_as_written()?;
        if self.origin.file_has_repeats() {
            for (key, value) in repeats::later_members(members) {
                value.origin.use_repeat(key);
            }
        }
        Some(members)
    }

    /// For a search of all values, which sees both values of a repeated key. To look a key up, use [`Self::get`].
    pub(crate) fn members_as_written(&self) -> Option<&[(String, Node)]> {
        if let Value::Map(members) = &self.value {
            Some(members)
        } else {
            None
        }
    }

    /// The name and the argument, if this is one of CloudFormation's functions.
    pub(crate) fn function(&self) -> Option<(&str, &Node)> {
        let members = self.members_as_written()?;
        let (name, _) = members.first()?;
        let is_function = name == "Ref" || name.starts_with("Fn::");
        if !is_function || members.iter().any(|(other, _)| other != name) {
            return None;
        }
        let (_, argument) = self.members()?.last()?;
        Some((name, argument))
    }

    /// The same map with other values, and without the members that become null.
    pub(crate) fn map_members(
        &self,
        mut convert: impl FnMut(&Node) -> Result<Node>,
    ) -> Result<Self> {
        let members = self.members_as_written().unwrap_or_default();
        let mut repeated = HashSet::new();
        if self.origin.file_has_repeats() {
            repeated.extend(repeats::later_members(members).map(|(key, _)| key));
        }
        let mut converted = Vec::with_capacity(members.len());
        for (key, value) in members {
            let new = convert(value)?;
            if repeated.contains(key) {
                // A null stays too, or the other value would pass for the only one.
                converted.push((key.clone(), value.with(new.value)));
            } else if !matches!(new.value, Value::Null) {
                converted.push((key.clone(), new));
            }
        }
        Ok(self.with(Value::Map(converted)))
    }

    /// One value stands for a list of it.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value {
            items
        } else {
            std::slice::from_ref(self)
        }
    }

    /// A null counts as absent. Of a repeated key, which then matters, it gives the last value.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let mut values = self
            .members_as_written()?
            .iter()
            .filter(|(name, _)| name == key);
        let mut found = &values.next()?.1;
        if self.origin.file_has_repeats()
            && let Some((_, last)) = values.next_back()
        {
            last.origin.use_repeat(key);
            found = last;
        }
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
        self.text_of(key)
            .is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn list(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Self::items)
    }

    pub(crate) fn texts(&self, key: &str) -> Vec<String> {
        self.list(key)
            .iter()
            .filter_map(Self::text)
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn required(&self, key: &str) -> Result<&Node> {
        self.get(key)
            .ok_or_else(|| self.error(format_args!("{key} is missing"), "give the whole file"))
    }

    pub(crate) fn required_text(&self, key: &str) -> Result<&str> {
        let node = self.required(key)?;
        node.text()
            .ok_or_else(|| node.error(format_args!("{key} is not a string"), "write one"))
    }

    pub fn error(&self, cause: impl fmt::Display, help: impl Into<String>) -> Error {
        Error::new(format!("{}: {cause}", self.origin)).help(help)
    }

    fn is_template(&self) -> bool {
        let members = self.members_as_written().unwrap_or_default();
        members
            .iter()
            .any(|(key, value)| key == "Resources" && value.is_map())
    }

    fn new(source: &Arc<Source>, span: std::ops::Range<usize>, value: Value) -> Self {
        Self {
            origin: Origin::new(source, span),
            value,
        }
    }
}

/// The AWS CLI reads a template that is not quite JSON, such as one with a trailing comma, as YAML.
fn read_json_or_template(source: &Arc<Source>) -> Result<Vec<Node>> {
    let refusal = match json::read(source) {
        Ok(documents) => return Ok(documents),
        Err(refusal) => refusal,
    };
    match yaml::read(source) {
        Ok(documents) if !documents.is_empty() && documents.iter().all(Node::is_template) => {
            Ok(documents)
        }
        _ => Err(refusal),
    }
}
