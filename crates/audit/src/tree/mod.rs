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
/// The most values in one file. A value takes far more memory than its shortest spelling.
const MAX_VALUES: usize = 10_000_000;
const TOO_MANY_VALUES: &str = "the file has over ten million values";

/// A value of a JSON or YAML document, with where it was written.
#[derive(Clone, Debug)]
pub struct Node {
    pub origin: Origin,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    /// IAM takes a bare number or boolean for the string that spells it. It may have
    /// [`crate::hole`]s.
    Text(String),
    List(Vec<Node>),
    /// The members in their written order. Only a CloudFormation template may repeat a key; see
    /// [`repeats`].
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn from_json(file: &str, text: impl Into<String>) -> Result<Self> {
        let document = json::read(&Source::new(file, text.into(), None))?.swap_remove(0);
        repeats::check(&document)?;
        Ok(document)
    }

    /// A file's documents. There are several in a YAML stream, or where outputs were appended to
    /// one file.
    pub fn all_in(file: &str, text: String) -> Result<Vec<Self>> {
        let is_json = text.trim_start().starts_with(['{', '[']);
        let source = Source::new(file, text, None);
        let documents = if is_json {
            read_json_or_template(&source)?
        } else {
            yaml::read(&source)?
        };
        for document in &documents {
            repeats::check(document)?;
        }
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

    /// Parses JSON that a string of this node holds. Every value in the result has this node's
    /// line.
    pub(crate) fn embedded(&self, text: String) -> Result<Self> {
        let source = Source::new(self.origin.file(), text, Some(self.origin.line()));
        if let Some(name) = self.origin.resource() {
            Origin::new(&source, 0..source.text.len()).name_resource(&name);
        }
        let Ok([document]) = <[Self; 1]>::try_from(json::read(&source)?) else {
            return Err(self.error("this string holds several documents", "keep one"));
        };
        repeats::check(&document)?;
        Ok(document)
    }

    /// Another value with the same origin.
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

    /// The members of a map, and none for any other value. Use it only for a scan that does not
    /// depend on which value of a repeated key counts.
    pub(crate) fn entries(&self) -> &[(String, Node)] {
        self.members_as_written().unwrap_or_default()
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// The members of a map. Each repeated key among them is recorded as one that matters.
    pub fn members(&self) -> Option<&[(String, Node)]> {
        let members = self.members_as_written()?;
        if self.origin.file_has_repeats() {
            for (key, value) in repeats::later_members(members) {
                value.origin.use_repeat(key);
            }
        }
        Some(members)
    }

    /// The members of a map, for a search that sees both values of a repeated key. To look a key
    /// up, use [`Self::get`].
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

    /// The items of a list. Any other value counts as a list of that one value.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value {
            items
        } else {
            std::slice::from_ref(self)
        }
    }

    /// The value of a key. A null counts as absent. A repeated key gives its last value, and is
    /// recorded as one that matters.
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
        match found.value {
            Value::Null => None,
            _ => Some(found),
        }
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
        Error::invalid(format!("{}: {cause}", self.origin)).help(help)
    }

    /// Whether two values are equal, wherever they are written. `members` chooses which members of
    /// a map are compared, and in which order.
    pub(crate) fn is_same(&self, other: &Self, members: fn(&Self) -> Vec<&(String, Self)>) -> bool {
        match (&self.value, &other.value) {
            (Value::Null, Value::Null) => true,
            (Value::Text(ours), Value::Text(theirs)) => ours == theirs,
            (Value::List(ours), Value::List(theirs)) => {
                let mut pairs = ours.iter().zip(theirs);
                ours.len() == theirs.len() && pairs.all(|(our, their)| our.is_same(their, members))
            }
            (Value::Map(_), Value::Map(_)) => {
                let ours = members(self);
                let theirs = members(other);
                let mut pairs = ours.iter().zip(&theirs);
                ours.len() == theirs.len()
                    && pairs.all(|((our_key, our), (their_key, their))| {
                        our_key == their_key && our.is_same(their, members)
                    })
            }
            _ => false,
        }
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
