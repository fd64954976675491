//! Parses YAML into nodes, with CloudFormation's short tags written out: `!Ref A` is `{"Ref":
//! "A"}`.
//!
//! CloudFormation and its tools read YAML 1.1 with loose indentation, so this does too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};
use s3diode_types::{Error, ErrorKind, Result};

use super::{MAX_DEPTH, MAX_VALUES, Node, Source, TOO_MANY_VALUES, Value, repeats};
use crate::hole;

/// What anchors and aliases may copy in all, in bytes of memory.
const MAX_COPIED: usize = 64 << 20;

pub(super) fn read(source: &Arc<Source>) -> Result<Vec<Node>> {
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    let mut reader = Reader {
        source,
        parser: Parser::new_from_str_with_options(&source.text, options),
        anchors: HashMap::new(),
        copied: 0,
        values: 0,
    };
    let mut documents = Vec::new();
    while let Some(document) = reader.next_node(0)? {
        if !matches!(document.value, Value::Null) {
            documents.push(document);
        }
    }
    Ok(documents)
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    values: usize,
}

impl<'a> Reader<'a> {
    fn error(&self, line: usize, cause: &str) -> Error {
        Error::invalid(format!("{}: {cause}", self.source.file_and_line(line)))
            .help("correct the YAML there")
    }

    /// The next event that starts a node. `None` at the end of a list, a map or the file.
    fn event(&mut self) -> Result<Option<(Event<'a>, Span)>> {
        while let Some(next) = self.parser.next() {
            let (event, span) =
                next.map_err(|cause| self.error(cause.marker().line(), &cause.info()))?;
            match event {
                Event::StreamStart { .. }
                | Event::DocumentStart { .. }
                | Event::DocumentEnd { .. } => {}
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => {
                    break;
                }
                _ => return Ok(Some((event, span))),
            }
        }
        Ok(None)
    }

    fn next_node(&mut self, depth: usize) -> Result<Option<Node>> {
        match self.event()? {
            Some((event, span)) => self.node(event, span, depth).map(Some),
            None => Ok(None),
        }
    }

    /// A node spans whole lines.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node> {
        let line = span.start.line();
        if depth > MAX_DEPTH {
            return Err(self.error(line, "recursion limit exceeded"));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.error(line, TOO_MANY_VALUES));
        }
        let start = self.source.start_of(line);
        let last_line = span
            .end
            .line()
            .saturating_sub(usize::from(span.end.col() == 0));
        let mut end = self.source.start_of(line.max(last_line) + 1);
        let value = match &event {
            Event::Scalar {
                value,
                style: ScalarStyle::Plain { .. },
                tag: None,
                ..
            } => plain_scalar(value),
            Event::Scalar { value, .. } => Value::Text(value.to_string()),
            Event::SequenceStart { .. } => Value::List(self.items(depth + 1, &mut end)?),
            Event::MappingStart { .. } => Value::Map(self.members(depth + 1, &mut end)?),
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(anchor_id).cloned();
                let node =
                    node.ok_or_else(|| self.error(line, "this alias is inside its own anchor"))?;
                self.count(&node, depth, line)?;
                return Ok(Node::new(self.source, start..end, node.value));
            }
            _ => return Err(self.error(line, "this is no value")),
        };
        let node = tagged(Node::new(self.source, start..end, value), event.tag());
        if let Some(anchor) = event.anchor_id() {
            self.count(&node, depth, line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// Reads the items of a list, and moves `end` past them.
    fn items(&mut self, depth: usize, end: &mut usize) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        while let Some(item) = self.next_node(depth)? {
            *end = item.origin.end().max(*end);
            items.push(item);
        }
        Ok(items)
    }

    /// Reads the members of a map, and moves `end` past them.
    fn members(&mut self, depth: usize, end: &mut usize) -> Result<Vec<(String, Node)>> {
        let mut members = Vec::new();
        let mut merged = Vec::new();
        while let Some((event, span)) = self.event()? {
            let plain_key = match &event {
                Event::Scalar {
                    value,
                    style: ScalarStyle::Plain { .. },
                    tag: None,
                    ..
                } => Some(value.to_string()),
                _ => None,
            };
            let key = self.node(event, span, depth)?;
            let Some(value) = self.next_node(depth)? else {
                break;
            };
            *end = value.origin.end().max(*end);
            match (plain_key, key.text()) {
                (Some(name), _) if name == "<<" => merged.push(value),
                // To YAML this is one key, which would hide the key that its author meant.
                (Some(name), _) if name.starts_with('/') && name.contains('"') => {
                    return Err(key.error("neither JSON nor YAML has such comments", "remove it"));
                }
                (Some(name), Some(text)) if !hole::is_in(text) && !name.is_empty() => {
                    members.push((text.to_owned(), value));
                }
                (Some(name), _) => members.push((name, value)),
                (None, Some(name)) => members.push((name.to_owned(), value)),
                (None, None) => {
                    return Err(key.error("this key is not a string", "correct the YAML there"));
                }
            }
        }
        merge(repeats::settle(members), merged)
    }

    /// Charges a copy of the node to the limit on what aliases may copy.
    fn count(&mut self, node: &Node, depth: usize, line: usize) -> Result<()> {
        self.copied += size_of::<Node>() + node.text().map_or(0, str::len);
        if self.copied > MAX_COPIED || depth > MAX_DEPTH {
            let error = self.error(line, "the aliases expand to over 64 MiB or 127 levels");
            return Err(error.with_kind(ErrorKind::Limit));
        }
        match &node.value {
            Value::List(items) => {
                for item in items {
                    self.count(item, depth + 1, line)?;
                }
            }
            Value::Map(members) => {
                for (key, value) in members {
                    self.copied += key.len();
                    self.count(value, depth + 1, line)?;
                }
            }
            Value::Null | Value::Text(_) => {}
        }
        Ok(())
    }
}

/// What YAML 1.1 makes of a scalar without quotes.
fn plain_scalar(text: &str) -> Value {
    let is_octal = text.len() > 1
        && text.starts_with('0')
        && text.bytes().all(|digit| matches!(digit, b'0'..=b'7'));
    Value::Text(match text {
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => "true".to_owned(),
        "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => "false".to_owned(),
        // An account's id may look like this, and then the tool that deploys it may change it.
        _ if is_octal => hole::new(&format!(
            "{text}, which YAML takes for an octal number without quotes,"
        )),
        _ => text.to_owned(),
    })
}

/// Adds the members that the merge keys (`<<`) bring, in PyYAML's order: the map's own members win,
/// then a later merge key, and within one merge key's list an earlier map.
fn merge(mut members: Vec<(String, Node)>, merged: Vec<Node>) -> Result<Vec<(String, Node)>> {
    if merged.is_empty() {
        return Ok(members);
    }
    let mut taken = HashSet::<String>::from_iter(members.iter().map(|(key, _)| key.clone()));
    for value in merged.into_iter().rev() {
        let maps = match value.value {
            Value::List(maps) => maps,
            _ => vec![value],
        };
        for map in maps {
            let Value::Map(mut more) = map.value else {
                return Err(map.error(
                    "only a map can be merged",
                    "give << a map, or a list of maps",
                ));
            };
            more.retain(|(key, _)| !taken.contains(key));
            taken.extend(more.iter().map(|(key, _)| key.clone()));
            members.append(&mut more);
        }
    }
    Ok(members)
}

fn tagged(node: Node, tag: Option<&Tag>) -> Node {
    let key = match tag.filter(|tag| tag.handle() == "!").map(Tag::suffix) {
        None | Some("") => return node,
        Some(name @ ("Ref" | "Condition")) => name.to_owned(),
        Some(name) => format!("Fn::{name}"),
    };
    Node {
        origin: node.origin.clone(),
        value: Value::Map(vec![(key, node)]),
    }
}
