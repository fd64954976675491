//! Taking typed values out of a document, so that every error has a position and a fix.

use std::fmt::Display;
use std::slice;
use std::str::FromStr;

use s3diode_types::{Error, Result};

use super::document::{Entry, Node, Value};
use super::keys::{self, TableKind, suggest};

/// A table in which every key is known.
pub struct Table<'a> {
    entries: &'a [Entry],
    position: &'a str,
    kind: &'static TableKind,
}

/// A value, with the key under which it stands.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    key: &'a str,
    node: &'a Node,
}

impl<'a> Table<'a> {
    /// The outermost table of a document. It refuses a version that this s3diode does not know.
    pub fn top(document: &'a Node) -> Result<Self> {
        let item = Item {
            key: "the document",
            node: document,
        };
        let top = item.table(&keys::TOP)?;
        if let Some(version) = top.get("version")
            && !matches!(version.value(), Value::Integer(1))
        {
            return Err(version.error(
                "is not 1",
                "a newer s3diode may read this file; upgrade this one",
            ));
        }
        Ok(top)
    }

    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        let entry = self.entries.iter().find(|entry| entry.key == key)?;
        Some(Item::of(entry))
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn required(&self, key: &str) -> Result<Item<'a>> {
        let Some(item) = self.get(key) else {
            let message = format!("{}: {} has no {key}", self.position, self.kind.name);
            return Err(Error::invalid(message).help(format!("add {key} = …")));
        };
        Ok(item)
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Item<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.get(key) {
            Some(item) => Ok(Some(read(&item)?)),
            None => Ok(None),
        }
    }

    /// A boolean that is false if the key is left out.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Item::boolean)?.unwrap_or(false))
    }

    /// The items of a list, which is empty if the key is left out.
    pub fn list(&self, key: &str) -> Vec<Item<'a>> {
        match self.get(key) {
            Some(item) => item.list(),
            None => Vec::new(),
        }
    }

    /// Refuses every other key, because a key that is ignored would be a restriction that the
    /// operator believes in and does not have. `what` names the thing that takes only `allowed`.
    pub fn refuse_all_but(&self, allowed: &[&str], what: &str) -> Result<()> {
        for entry in self.entries {
            if !allowed.contains(&entry.key.as_str()) {
                return Err(Item::of(entry).error(
                    format!("does not apply to {what}"),
                    format!("that takes {}", allowed.join(", ")),
                ));
            }
        }
        Ok(())
    }
}

impl<'a> Item<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self {
            key: &entry.key,
            node: &entry.node,
        }
    }

    pub fn value(&self) -> &'a Value {
        &self.node.value
    }

    pub fn position(&self) -> &'a str {
        &self.node.position
    }

    /// `problem` continues a sentence that starts with the key, as "is empty" does.
    pub fn error(&self, problem: impl Display, help: impl Into<String>) -> Error {
        Error::invalid(format!("{}: {} {problem}", self.position(), self.key)).help(help)
    }

    /// Puts the position and the key in front of an error about this value.
    pub fn locate(&self, error: Error) -> Error {
        error.within(format_args!("{}: {}", self.position(), self.key))
    }

    pub fn string(&self) -> Result<&'a str> {
        match self.value() {
            Value::String(text) => Ok(text),
            _ => Err(self.error("is not a string", "put it in quotes")),
        }
    }

    /// Reads a string with `parse`.
    pub fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        parse(self.string()?).map_err(|error| self.locate(error))
    }

    /// One of the choices, in any letter case.
    pub fn choice(&self, choices: &[&'static str]) -> Result<&'static str> {
        let typed = self.string()?.to_lowercase();
        match choices.iter().find(|choice| **choice == typed) {
            Some(choice) => Ok(choice),
            None => Err(self.error(
                format_args!("cannot be \"{typed:.80}\""),
                suggest(&typed, choices),
            )),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.value() {
            Value::Boolean(boolean) => Ok(*boolean),
            _ => Err(self.error("is not a boolean", "write true or false, without quotes")),
        }
    }

    pub fn integer<T: TryFrom<i64>>(&self) -> Result<T> {
        let Value::Integer(integer) = *self.value() else {
            return Err(self.error("is not a whole number", "write digits, without quotes"));
        };
        match T::try_from(integer) {
            Ok(integer) => Ok(integer),
            Err(_) if integer < 0 => Err(self.error("is out of range", "give 0 or more")),
            Err(_) => Err(self.error("is out of range", "give less")),
        }
    }

    pub fn number(&self) -> Result<f64> {
        match *self.value() {
            Value::Float(float) if float.is_finite() => Ok(float),
            Value::Integer(integer) => Ok(integer as f64),
            _ => Err(self.error("is not a number", "write it like 0.5, without quotes")),
        }
    }

    /// A size or a time, where a bare number is bytes or seconds.
    pub fn quantity<T: FromStr<Err = Error>>(&self) -> Result<T> {
        if let Value::Integer(number @ 0..) = self.value()
            && let Ok(quantity) = number.to_string().parse()
        {
            return Ok(quantity);
        }
        self.parsed(str::parse)
    }

    /// The items of a list. A value that is not a list stands for a list of that one value.
    pub fn list(&self) -> Vec<Self> {
        let nodes = match self.value() {
            Value::List(nodes) => nodes,
            _ => slice::from_ref(self.node),
        };
        let key = self.key;
        nodes.iter().map(|node| Self { key, node }).collect()
    }

    /// Refuses a key that this kind of table does not take.
    pub fn table(&self, kind: &'static TableKind) -> Result<Table<'a>> {
        let Value::Table(entries) = self.value() else {
            let help = format!("make it one with the keys {}", kind.keys.join(", "));
            return Err(self.error("is not a table", help));
        };
        let first_unknown = entries
            .iter()
            .filter(|entry| !kind.keys.contains(&entry.key.as_str()))
            .min_by_key(|entry| entry.order);
        if let Some(entry) = first_unknown {
            return Err(unknown_key(entry, kind));
        }
        Ok(Table {
            entries,
            position: self.position(),
            kind,
        })
    }
}

fn unknown_key(entry: &Entry, kind: &TableKind) -> Error {
    let error = Error::invalid(format!(
        "{}: unknown key \"{:.80}\" in {}",
        entry.key_position, entry.key, kind.name
    ));
    let typed = keys::normalized(&entry.key);
    if !kind.keys.contains(&typed.as_str())
        && let Some(other) = keys::table_with(&typed)
    {
        return error.help(format!("it belongs in {}", other.name));
    }
    error.help(suggest(&typed, kind.keys))
}
