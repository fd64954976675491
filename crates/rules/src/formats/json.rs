//! JSON and JSON Lines: no spaces, keys in byte order, the last of a repeated key, one spelling
//! for each string and number.

use std::io::{self, BufRead, Read, Write};

use jsonschema::{Draft, PatternOptions, Validator};
use s3diode_types::{Error, Result, Size};
use serde_json::Value;

use super::references::refuse_recursion;
use super::{Fault, MAX_ROW_BYTES, check_rows};

/// A document is held in memory, at up to some thirty times its size.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// Finding where a document fails gathers every failure below an `anyOf`, at hundreds of times its size.
const MAX_EXPLAINED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dialect {
    Four,
    Six,
    Seven,
    Of2019,
    Of2020,
}

impl Dialect {
    /// Another meta-schema could turn validation off, so none is taken.
    pub fn of(schema: &Value) -> Result<Self> {
        let Some(name) = schema.get("$schema") else {
            return Ok(Self::Of2020);
        };
        let path = name
            .as_str()
            .and_then(|url| url.split_once("://json-schema.org/"))
            .map(|(_, path)| path);
        Ok(match path.unwrap_or_default().trim_end_matches('#') {
            "draft-04/schema" => Self::Four,
            "draft-06/schema" => Self::Six,
            "draft-07/schema" => Self::Seven,
            "draft/2019-09/schema" => Self::Of2019,
            "draft/2020-12/schema" => Self::Of2020,
            _ => {
                return Err(Error::new(format!("{name} is not a draft of JSON Schema"))
                    .help("leave $schema out, or name one from draft 4 to 2020-12"));
            }
        })
    }
}

#[derive(Debug)]
pub(crate) struct Schema(Validator);

impl Schema {
    /// The validator is built without any way to fetch, so a reference to another document fails here.
    pub fn new(schema: &Value) -> Result<Self> {
        let draft = match Dialect::of(schema)? {
            Dialect::Four => Draft::Draft4,
            Dialect::Six => Draft::Draft6,
            Dialect::Seven => Draft::Draft7,
            Dialect::Of2019 => Draft::Draft201909,
            Dialect::Of2020 => Draft::Draft202012,
        };
        refuse_recursion(schema)?;
        // Unlike the default, this engine takes linear time on any text.
        let built = jsonschema::options()
            .with_pattern_options(PatternOptions::regex())
            .with_draft(draft)
            .should_validate_formats(true)
            .build(schema);
        built.map(Self).map_err(|cause| {
            Error::new(format!(
                "the schema is not valid at \"{}\": {:.200}",
                cause.instance_path(),
                cause.to_string()
            ))
            .help("correct that part of it")
        })
    }

    /// The value that is checked is the canonical one, so no reader can see another.
    fn rewrite(&self, text: &[u8], to: &mut impl Write) -> Result<(), Fault> {
        let parsed =
            serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
        let mut value = parsed
            .map_err(|cause| Fault::invalid(format_args!("it is not JSON in UTF-8: {cause}")))?;
        if has_wide_integer(text) {
            return Err(Fault::invalid(
                "it has an integer of over 64 bits, which would be rounded; write it as a string",
            ));
        }
        normalise(&mut value);
        value.sort_all_objects();
        if text.len() > MAX_EXPLAINED_BYTES && !self.0.is_valid(&value) {
            return Err(Fault::invalid("it breaks the schema"));
        }
        let checked = if text.len() > MAX_EXPLAINED_BYTES {
            Ok(())
        } else {
            self.0.validate(&value)
        };
        checked.map_err(|error| {
            let place = Some(error.instance_path().to_string()).filter(|path| !path.is_empty());
            Fault::invalid(error.masked()).at(format_args!(
                "{:.100} breaks the schema",
                place.as_deref().unwrap_or("it")
            ))
        })?;
        serde_json::to_writer(&mut *to, &value).map_err(io::Error::from)?;
        Ok(to.write_all(b"\n")?)
    }
}

/// The text is valid JSON.
fn has_wide_integer(text: &[u8]) -> bool {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut tokens = text.split(|byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = in_string && *byte == b'\\' && !is_escaped;
        in_string || !(byte.is_ascii_digit() || b"+-.eE".contains(byte))
    });
    tokens.any(|token| {
        let digits = str::from_utf8(token).unwrap_or_default();
        digits.len() > 18
            && !digits.contains(['.', 'e', 'E'])
            && digits.parse::<i64>().is_err()
            && digits.parse::<u64>().is_err()
    })
}

/// `1.0`, `1e0` and `1` are one number, and so are `-0` and `0`.
fn normalise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(members) => members.values_mut().for_each(normalise),
        Value::Number(number) if number.is_f64() => {
            // The cast saturates, so a huge number stays outside the range.
            let whole = number
                .as_f64()
                .filter(|float| float.fract() == 0.0)
                .map(|float| float as i128);
            if let Some(integer) = whole.and_then(serde_json::Number::from_i128) {
                *number = integer;
            }
        }
        _ => {}
    }
}

pub(super) fn document(schema: &Schema, from: impl Read, to: &mut impl Write) -> Result<(), Fault> {
    let mut text = Vec::new();
    if from.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_DOCUMENT_BYTES {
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
    let (mut line, mut rows) = (Vec::new(), 0);
    for number in 1u64.. {
        line.clear();
        match from
            .by_ref()
            .take(MAX_ROW_BYTES + 1)
            .read_until(b'\n', &mut line)? as u64
        {
            0 => break,
            length if length > MAX_ROW_BYTES => {
                return Err(Fault::invalid(format_args!(
                    "line {number} is over {}",
                    Size(MAX_ROW_BYTES)
                )));
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => rows += 1,
        }
        check_rows(rows, max_rows)?;
        schema
            .rewrite(&line, to)
            .map_err(|fault| fault.at(format_args!("line {number}")))?;
    }
    Ok(())
}
