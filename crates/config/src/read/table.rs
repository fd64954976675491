//! Reading TOML so that every error has a line and a fix.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use s3diode_types::{Error, Result, expand_tilde};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{TABLES, TOP};

pub struct Source<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    /// For a request, the name of each line.
    pub request: Option<&'a [String]>,
}

impl<'a> Source<'a> {
    pub fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text)
            .map(Spanned::into_inner)
            .map_err(|cause| {
                let at = cause.span().map_or(0, |span| span.start);
                let help = match self.line(at) {
                    _ if self.request.is_some() => "see /openapi.json".to_owned(),
                    line if line.contains(['“', '”', '‘', '’']) => {
                        "use straight quotes".to_owned()
                    }
                    line if line.contains('\\') => {
                        "write paths with /, and other backslashes inside 'single quotes'"
                            .to_owned()
                    }
                    line => format!("correct the TOML in: {:.100}", line.trim()),
                };
                Error::new(format!("{}: {}", self.position(at), cause.message())).help(help)
            })
    }

    /// A path in the file is relative to the file.
    pub fn beside(&self, path: &Path) -> PathBuf {
        self.path
            .parent()
            .unwrap_or(self.path)
            .join(expand_tilde(path))
    }

    fn before(&self, at: usize) -> &str {
        &self.text[..self.text.floor_char_boundary(at)]
    }

    fn line(&self, at: usize) -> &str {
        self.text[self.before(at).rfind('\n').map_or(0, |end| end + 1)..]
            .lines()
            .next()
            .unwrap_or_default()
    }

    fn position(&self, at: usize) -> String {
        let line = self
            .before(at)
            .bytes()
            .filter(|byte| *byte == b'\n')
            .count();
        match self
            .request
            .map(|names| names.get(line).map_or("", String::as_str))
        {
            None => format!("{}:{}", self.path.display(), line + 1),
            Some("") => "the request".to_owned(),
            Some(name) => name.to_owned(),
        }
    }
}

/// A table in which every key is known.
pub struct Table<'a> {
    pub source: &'a Source<'a>,
    entries: &'a DeTable<'a>,
    at: usize,
    name: &'static str,
}

impl<'a> Table<'a> {
    pub fn top(source: &'a Source<'a>, entries: &'a DeTable<'a>) -> Result<Self> {
        Self::new(source, entries, 0, TOP)
    }

    fn new(
        source: &'a Source<'a>,
        entries: &'a DeTable<'a>,
        at: usize,
        keys: &[&str],
    ) -> Result<Self> {
        let name = TABLES
            .iter()
            .find(|(_, known)| *known == keys)
            .map_or("", |(name, _)| name);
        let unknown = entries
            .keys()
            .filter(|key| !keys.contains(&key.get_ref().as_ref()))
            .min_by_key(|key| key.span().start);
        let Some(key) = unknown else {
            return Ok(Self {
                source,
                entries,
                at,
                name,
            });
        };
        let typed = key.get_ref().to_lowercase().replace('-', "_");
        let help = match TABLES
            .iter()
            .find(|(_, known)| known.contains(&typed.as_str()) && !keys.contains(&typed.as_str()))
        {
            Some((other, _)) => format!("it belongs in {other}"),
            None => suggest(&typed, keys),
        };
        Err(Error::new(format!(
            "{}: unknown key \"{:.80}\" in {name}",
            source.position(key.span().start),
            key.get_ref()
        ))
        .help(help))
    }

    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.entries.get_key_value(key).map(|(key, value)| Item {
            source: self.source,
            key: key.get_ref(),
            value,
        })
    }

    pub fn required(&self, key: &str) -> Result<Item<'a>> {
        self.get(key).ok_or_else(|| {
            Error::new(format!(
                "{}: {} has no {key}",
                self.source.position(self.at),
                self.name
            ))
            .help(format!("add {key} = …"))
        })
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Item<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn list<T>(&self, key: &str, read: impl FnMut(&Item<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map_or(Ok(Vec::new()), |item| item.each(read))
    }

    /// A key that would be ignored is a restriction that the operator believes in and does not have.
    pub fn refuse_all_but(&self, keys: &[&[&str]], what: &str) -> Result<()> {
        let stray = self
            .entries
            .keys()
            .find(|key| !keys.concat().contains(&key.get_ref().as_ref()));
        match stray.and_then(|key| self.get(key.get_ref())) {
            Some(item) => Err(item.error(
                format!("does not apply to {what}"),
                format!("that takes {}", keys.concat().join(", ")),
            )),
            None => Ok(()),
        }
    }
}

pub fn suggest(typed: &str, choices: &[&str]) -> String {
    let closest = choices
        .iter()
        .map(|choice| {
            (
                strsim::damerau_levenshtein(&typed[..typed.floor_char_boundary(80)], choice),
                choice,
            )
        })
        .min();
    let containing = choices
        .iter()
        .find(|choice| typed.len() > 3 && (choice.contains(typed) || typed.starts_with(**choice)));
    match closest
        .filter(|(distance, choice)| *distance <= 1 + choice.len() / 5)
        .map(|(_, choice)| choice)
        .or(containing)
    {
        Some(choice) => format!("did you mean \"{choice}\"?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    source: &'a Source<'a>,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub fn key(&self) -> &'a str {
        self.key
    }

    pub fn position(&self) -> String {
        self.source.position(self.value.span().start)
    }

    pub fn error(&self, problem: impl Display, help: impl Into<String>) -> Error {
        Error::new(format!("{}: {} {problem}", self.position(), self.key)).help(help)
    }

    pub fn string(&self) -> Result<&'a str> {
        self.value
            .get_ref()
            .as_str()
            .ok_or_else(|| self.error("is not a string", "put it in quotes"))
    }

    pub fn checked<T>(&self, check: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        check(self.string()?)
            .map_err(|error| error.within(format_args!("{}: {}", self.position(), self.key)))
    }

    /// In any letter case.
    pub fn choice(&self, choices: &[&'static str]) -> Result<&'static str> {
        let typed = self.string()?.to_lowercase();
        let found = choices.iter().find(|choice| **choice == typed);
        found.copied().ok_or_else(|| {
            self.error(
                format_args!("cannot be \"{typed:.80}\""),
                suggest(&typed, choices),
            )
        })
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.error("is not a boolean", "write true or false, without quotes"))
    }

    pub fn integer<T: TryFrom<i64>>(&self) -> Result<T> {
        let integer = self
            .value
            .get_ref()
            .as_integer()
            .and_then(|digits| i64::from_str_radix(digits.as_str(), digits.radix()).ok());
        let integer = integer
            .ok_or_else(|| self.error("is not a whole number", "write digits, without quotes"))?;
        integer.try_into().map_err(|_| {
            self.error(
                "is out of range",
                if integer < 0 {
                    "give 0 or more"
                } else {
                    "give less"
                },
            )
        })
    }

    pub fn number(&self) -> Result<f64> {
        let float = self
            .value
            .get_ref()
            .as_float()
            .and_then(|float| float.as_str().parse().ok());
        let number = float.or(self.integer::<i64>().ok().map(|integer| integer as f64));
        number
            .filter(|number| number.is_finite())
            .ok_or_else(|| self.error("is not a number", "write it like 0.5, without quotes"))
    }

    /// A size or a time, where a bare number is bytes or seconds.
    pub fn quantity<T: FromStr<Err = Error>>(&self) -> Result<T> {
        let parsed = self
            .integer::<u64>()
            .ok()
            .and_then(|number| number.to_string().parse().ok());
        parsed.map_or_else(|| self.checked(str::parse), Ok)
    }

    /// One value stands for a list of it.
    pub fn each<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        let values = self
            .value
            .get_ref()
            .as_array()
            .map_or(std::slice::from_ref(self.value), |array| array);
        values
            .iter()
            .map(|value| read(&Self { value, ..*self }))
            .collect()
    }

    pub fn table(&self, keys: &[&str]) -> Result<Table<'a>> {
        let entries = self.value.get_ref().as_table();
        let entries = entries.ok_or_else(|| {
            self.error(
                "is not a table",
                format!("make it one with the keys {}", keys.join(", ")),
            )
        })?;
        Table::new(self.source, entries, self.value.span().start, keys)
    }

    /// The entries of a table with any keys.
    pub fn members(&self) -> Option<Vec<Self>> {
        let entries = self.value.get_ref().as_table()?.iter();
        Some(
            entries
                .map(|(key, value)| Self {
                    source: self.source,
                    key: key.get_ref(),
                    value,
                })
                .collect(),
        )
    }
}
