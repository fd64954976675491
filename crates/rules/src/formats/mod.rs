//! Typed contents: each is parsed, checked and written again, so that its spelling carries nothing.

mod image;
mod json;
mod references;
mod rows;
mod table;

use std::io::{self, BufReader, Read, Write};

use s3diode_types::{Result, Size};

pub use self::image::MAX_PNG_SIDE;
pub(crate) use self::json::{Dialect, Schema};
pub use self::table::{Column, ColumnType};
use crate::Content;

/// The most that one line of JSON Lines or one row of a CSV may take.
const MAX_ROW_BYTES: u64 = 1 << 20;
/// A reason may quote what the code wrote.
const MAX_REASON_CHARS: usize = 300;

#[derive(Debug)]
pub enum Fault {
    /// The object breaks its rule. This is hostile text.
    Invalid(String),
    /// The host could not read or write, which says nothing about the object.
    Io(io::Error),
}

impl Fault {
    pub(crate) fn invalid(reason: impl std::fmt::Display) -> Self {
        Self::Invalid(reason.to_string().chars().take(MAX_REASON_CHARS).collect())
    }

    fn at(self, place: impl std::fmt::Display) -> Self {
        if let Self::Invalid(reason) = self {
            Self::invalid(format_args!("{place}: {reason}"))
        } else {
            self
        }
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

/// The work that one outbox may still cause beyond its size. A small PNG can hold a huge image.
#[derive(Debug)]
pub struct Allowance {
    pixels: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            pixels: 4_000_000_000,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Format {
    Bytes,
    Json(Schema),
    Jsonl(Schema, Option<u64>),
    Csv(Vec<Column>, Option<u64>),
    Png(u32, u32),
}

impl Format {
    pub fn new(content: &Content) -> Result<Self> {
        Ok(match content {
            Content::Bytes => Self::Bytes,
            Content::Json { schema } => Self::Json(Schema::new(schema)?),
            Content::Jsonl { schema, max_rows } => Self::Jsonl(Schema::new(schema)?, *max_rows),
            Content::Csv { columns, max_rows } => Self::Csv(columns.clone(), *max_rows),
            Content::Png {
                max_width,
                max_height,
            } => Self::Png(*max_width, *max_height),
        })
    }

    pub fn rewrite(
        &self,
        from: impl Read,
        to: impl Write,
        max_size: Option<u64>,
        allowance: &mut Allowance,
    ) -> Result<(), Fault> {
        let (mut from, mut to) = (
            BufReader::new(from),
            Capped {
                inner: to,
                left: max_size.or(Some(u64::MAX)),
            },
        );
        let rewritten = match self {
            Self::Bytes => io::copy(&mut from, &mut to).map(drop).map_err(Fault::Io),
            Self::Json(schema) => json::document(schema, from, &mut to),
            Self::Jsonl(schema, max_rows) => json::lines(schema, *max_rows, from, &mut to),
            Self::Csv(columns, max_rows) => table::rewrite(columns, *max_rows, from, &mut to),
            Self::Png(width, height) => image::rewrite((*width, *height), allowance, from, &mut to),
        };
        match (to.left, max_size) {
            (None, Some(most)) => Err(Fault::invalid(format_args!(
                "its canonical form is over {}",
                Size(most)
            ))),
            _ => rewritten.and_then(|()| Ok(to.flush()?)),
        }
    }
}

/// `left` is `None` once it has been overrun.
struct Capped<W> {
    inner: W,
    left: Option<u64>,
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.left = self
            .left
            .and_then(|left| left.checked_sub(bytes.len() as u64));
        self.left.ok_or(io::ErrorKind::FileTooLarge)?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn check_rows(rows: u64, most: Option<u64>) -> Result<(), Fault> {
    most.filter(|most| rows > *most).map_or(Ok(()), |most| {
        Err(Fault::invalid(format_args!("it has more than {most} rows")))
    })
}

#[cfg(test)]
mod tests;
