//! Parsing a TOML file into a document whose positions are its lines.

use std::path::Path;

use s3diode_types::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{Entry, Node, Position, Value};

struct TomlText<'a> {
    path: &'a Path,
    text: &'a str,
    /// The offset of each line's first byte.
    line_starts: Vec<usize>,
}

/// `path` is only for the positions.
pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let mut line_starts = vec![0];
    for (offset, _) in text.match_indices('\n') {
        line_starts.push(offset + 1);
    }
    let file = TomlText {
        path,
        text,
        line_starts,
    };
    match DeTable::parse(text) {
        Ok(top) => Ok(Node {
            position: file.position(0),
            value: file.table(top.get_ref()),
        }),
        Err(cause) => Err(file.syntax_error(&cause)),
    }
}

impl TomlText<'_> {
    fn table(&self, table: &DeTable<'_>) -> Value {
        let mut entries = Vec::new();
        for (key, value) in table {
            let offset = key.span().start;
            entries.push(Entry {
                key: key.get_ref().to_string(),
                key_position: self.position(offset),
                order: offset,
                node: self.node(value),
            });
        }
        Value::Table(entries)
    }

    fn node(&self, spanned: &Spanned<DeValue<'_>>) -> Node {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::String(text.to_string()),
            DeValue::Boolean(boolean) => Value::Boolean(*boolean),
            DeValue::Integer(digits) => {
                match i64::from_str_radix(digits.as_str(), digits.radix()) {
                    Ok(integer) => Value::Integer(integer),
                    Err(_) => Value::Unusable,
                }
            }
            DeValue::Float(digits) => match digits.as_str().parse() {
                Ok(float) => Value::Float(float),
                Err(_) => Value::Unusable,
            },
            DeValue::Datetime(_) => Value::Unusable,
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.node(item)).collect())
            }
            DeValue::Table(table) => self.table(table),
        };
        Node {
            position: self.position(spanned.span().start),
            value,
        }
    }

    fn syntax_error(&self, cause: &toml::de::Error) -> Error {
        let offset = cause.span().map_or(0, |span| span.start);
        let line_index = self.line_number(offset) - 1;
        let line = self.text.lines().nth(line_index).unwrap_or_default();
        let error = Error::invalid(format!("{}: {}", self.position(offset), cause.message()));
        if line.contains(['“', '”', '‘', '’']) {
            error.help("use straight quotes")
        } else if line.contains('\\') {
            error.help("write paths with /, and other backslashes inside 'single quotes'")
        } else {
            error.help(format!("correct the TOML in: {:.100}", line.trim()))
        }
    }

    fn position(&self, offset: usize) -> Position {
        format!("{}:{}", self.path.display(), self.line_number(offset)).into()
    }

    /// The first line has the number 1.
    fn line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }
}
