//! YAML to nodes, with CloudFormation's short tags written out: `!Ref A` is `{"Ref": "A"}`.

use std::collections::HashMap;
use std::sync::Arc;

use s3diode_types::{Error, Result};
use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};

use super::{MAX_DEPTH, MAX_VALUES, Node, Source, TOO_MANY_VALUES, Value, repeated};

/// What anchors and aliases may copy in all, in bytes of memory.
const MAX_COPIED: usize = 64 << 20;

pub(super) fn read(source: &Arc<Source>) -> Result<Vec<Node>> {
    let mut reader = Reader {
        source,
        parser: Parser::new_from_str(&source.text),
        anchors: HashMap::new(),
        copied: 0,
        values: 0,
    };
    let mut documents = Vec::new();
    while let Some(document) = reader.node(0)? {
        documents.extend((!matches!(document.value, Value::Null)).then_some(document));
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
        Error::new(format!("{}: {cause}", self.source.place(line))).help("correct the YAML there")
    }

    fn event(&mut self) -> Result<Option<(Event<'a>, Span)>> {
        let is_frame = |event: &Event<'_>| {
            matches!(
                event,
                Event::Nothing | Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd
            )
        };
        let event = self.parser.find(|event| !event.as_ref().is_ok_and(|(event, _)| is_frame(event)));
        event.transpose().map_err(|cause| self.error(cause.marker().line(), cause.info()))
    }

    /// `None` at the end of a list, a map or the file. A node spans whole lines.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        let Some((event, span)) = self.event()? else { return Ok(None) };
        let line = span.start.line();
        if depth > MAX_DEPTH {
            return Err(self.error(line, "recursion limit exceeded"));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(self.error(line, TOO_MANY_VALUES));
        }
        let start = self.source.start_of(line);
        let mut end = self.source.start_of(line.max(span.end.line() - usize::from(span.end.col() == 0)) + 1);
        let mut children = || {
            let children =
                std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<Vec<_>>>()?;
            end = children.iter().map(|child| child.origin.end()).fold(end, usize::max);
            Ok::<_, Error>(children)
        };
        let (value, anchor, tag) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, None)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor, None)
            }
            Event::Scalar(text, _, anchor, tag) => (Value::Text(text.into_owned()), anchor, tag),
            Event::SequenceStart(anchor, tag) => (Value::List(children()?), anchor, tag),
            Event::MappingStart(anchor, tag) => (Value::Map(members(children()?)?), anchor, tag),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| self.error(line, "this alias is inside its own anchor"))?;
                self.count(&node, depth, line)?;
                return Ok(Some(Node::new(self.source, start..end, node.value)));
            }
            _ => return Ok(None),
        };
        let node = tagged(Node::new(self.source, start..end, value), tag.as_deref());
        if anchor != 0 {
            self.count(&node, depth, line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn count(&mut self, node: &Node, depth: usize, line: usize) -> Result<()> {
        self.copied += size_of::<Node>() + node.text().map_or(0, str::len);
        if self.copied > MAX_COPIED || depth > MAX_DEPTH {
            return Err(self.error(line, "the aliases expand to over 64 MiB or 127 levels"));
        }
        match &node.value {
            Value::List(items) => items.iter().try_for_each(|item| self.count(item, depth + 1, line)),
            Value::Map(members) => members.iter().try_for_each(|(key, value)| {
                self.copied += key.len();
                self.count(value, depth + 1, line)
            }),
            Value::Null | Value::Text(_) => Ok(()),
        }
    }
}

fn members(keys_and_values: Vec<Node>) -> Result<Vec<(String, Node)>> {
    let (mut each, mut members) = (keys_and_values.into_iter(), Vec::new());
    while let Some((key, value)) = each.next().zip(each.next()) {
        match key.text() {
            Some("<<") => return Err(key.error("merge keys are not read", "write the members out")),
            Some(name) => members.push((name.to_owned(), value)),
            None => return Err(key.error("this key is not a string", "correct the YAML there")),
        }
    }
    repeated(&members).map_or(Ok(members), Err)
}

fn tagged(node: Node, tag: Option<&Tag>) -> Node {
    let key = match tag.filter(|tag| tag.handle == "!").map(|tag| tag.suffix.as_str()) {
        None => return node,
        Some(name @ ("Ref" | "Condition")) => name.to_owned(),
        Some(name) => format!("Fn::{name}"),
    };
    Node { origin: node.origin.clone(), value: Value::Map(vec![(key, node)]) }
}
