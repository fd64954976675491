//! JSON and JSON Lines: no spaces, keys in byte order, the last of a repeated key, one spelling
//! for each string and number.

use std::io::{self, BufRead, Read, Write};

use jsonschema::{Draft, PatternOptions, Validator};
use s3diode_types::{Error, Result, Size};
use serde_json::Value;

use super::references::refuse_recursion;
use super::tree::Tree;
use super::tree_view::Trees;
use super::{Fault, MAX_ROW_BYTES, check_rows};

/// A document is held in memory, at up to some thirty times its size.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// A larger document is refused without saying where it fails. Finding that out gathers every
/// failure below an `anyOf`, which takes hundreds of times the document's size.
const MAX_EXPLAINED_BYTES: usize = 256 << 10;

/// A draft of JSON Schema. The older drafts sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dialect {
    Four,
    Six,
    Seven,
    Of2019,
    Of2020,
}

impl Dialect {
    /// The draft that `$schema` names. Any other meta-schema is refused, because it could turn
    /// validation off.
    pub fn of(schema: &Value) -> Result<Self> {
        let Some(name) = schema.get("$schema") else {
            return Ok(Self::Of2020);
        };
        let url = name.as_str().unwrap_or_default();
        let (_, path) = url.split_once("://json-schema.org/").unwrap_or_default();
        match path.trim_end_matches('#') {
            "draft-04/schema" => Ok(Self::Four),
            "draft-06/schema" => Ok(Self::Six),
            "draft-07/schema" => Ok(Self::Seven),
            "draft/2019-09/schema" => Ok(Self::Of2019),
            "draft/2020-12/schema" => Ok(Self::Of2020),
            _ => Err(
                Error::invalid(format!("{name} is not a draft of JSON Schema"))
                    .help("leave $schema out, or name one from draft 4 to 2020-12"),
            ),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Schema(Validator<Trees>);

impl Schema {
    /// The validator is built without any way to fetch, so a reference to another document fails
    /// here.
    pub fn new(schema: &Value) -> Result<Self> {
        let draft = match Dialect::of(schema)? {
            Dialect::Four => Draft::Draft4,
            Dialect::Six => Draft::Draft6,
            Dialect::Seven => Draft::Draft7,
            Dialect::Of2019 => Draft::Draft201909,
            Dialect::Of2020 => Draft::Draft202012,
        };
        refuse_recursion(schema)?;
        // Unlike the default engine for patterns, `regex` takes linear time on any text.
        let built = jsonschema::options_for::<Trees>()
            .with_pattern_options(PatternOptions::regex())
            .with_draft(draft)
            .should_validate_formats(true)
            .build(schema);
        built.map(Self).map_err(|cause| {
            Error::invalid(format!(
                "the schema is not valid at \"{}\": {:.200}",
                cause.instance_path(),
                cause.to_string()
            ))
            .help("correct that part of it")
        })
    }

    /// Validates one document, and writes its canonical form. The canonical value is the one that is
    /// validated, so no reader can see a value that was not.
    fn rewrite(&self, text: &[u8], to: &mut impl Write) -> Result<(), Fault> {
        let unmarked = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let value: Tree = serde_json::from_slice(unmarked)
            .map_err(|cause| Fault::invalid(format_args!("it is not JSON in UTF-8: {cause}")))?;
        if has_wide_integer(text) {
            return Err(Fault::invalid(
                "it has an integer of over 64 bits, which would be rounded; write it as a string",
            ));
        }
        if text.len() > MAX_EXPLAINED_BYTES {
            if !self.0.is_valid(&value) {
                return Err(Fault::invalid("it breaks the schema"));
            }
        } else if let Err(error) = self.0.validate(&value) {
            let path = error.instance_path().to_string();
            let part = if path.is_empty() { "it" } else { &path };
            let fault = Fault::invalid(error.masked());
            return Err(fault.at(format_args!("{part:.100} breaks the schema")));
        }
        serde_json::to_writer(&mut *to, &value).map_err(io::Error::from)?;
        Ok(to.write_all(b"\n")?)
    }
}

/// Whether valid JSON has an integer that does not fit in 64 bits. The text is searched because the
/// parser rounds those integers without saying so.
fn has_wide_integer(text: &[u8]) -> bool {
    let mut in_string = false;
    let mut is_escaped = false;
    let mut number_start = 0;
    for (at, byte) in text.iter().enumerate() {
        if *byte == b'"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = in_string && *byte == b'\\' && !is_escaped;
        let is_in_number = !in_string && (byte.is_ascii_digit() || b"+-.eE".contains(byte));
        if !is_in_number {
            if is_wide_integer(&text[number_start..at]) {
                return true;
            }
            number_start = at + 1;
        }
    }
    is_wide_integer(&text[number_start..])
}

fn is_wide_integer(number: &[u8]) -> bool {
    // Every integer of up to 18 digits fits.
    if number.len() <= 18 {
        return false;
    }
    let digits = str::from_utf8(number).unwrap_or_default();
    let is_integer = !digits.contains(['.', 'e', 'E']);
    is_integer && digits.parse::<i64>().is_err() && digits.parse::<u64>().is_err()
}

pub(super) fn document(schema: &Schema, from: impl Read, to: &mut impl Write) -> Result<(), Fault> {
    let mut text = Vec::new();
    from.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(Fault::invalid(format_args!(
            "JSON over {} is not checked; use JSON Lines",
            Size(MAX_DOCUMENT_BYTES)
        )));
    }
    schema.rewrite(&text, to)
}

pub(super) fn lines(
    schema: &Schema,
    max_rows: Option<u64>,
    mut from: impl BufRead,
    to: &mut impl Write,
) -> Result<(), Fault> {
    let mut line = Vec::new();
    let mut rows = 0;
    for number in 1u64.. {
        line.clear();
        from.by_ref()
            .take(MAX_ROW_BYTES + 1)
            .read_until(b'\n', &mut line)?;
        if line.is_empty() {
            break;
        }
        if line.len() as u64 > MAX_ROW_BYTES {
            return Err(Fault::invalid(format_args!(
                "line {number} is over {}",
                Size(MAX_ROW_BYTES)
            )));
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        rows += 1;
        check_rows(rows, max_rows)?;
        schema
            .rewrite(&line, to)
            .map_err(|fault| fault.at(format_args!("line {number}")))?;
    }
    Ok(())
}
