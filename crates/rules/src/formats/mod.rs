//! Typed contents: each is parsed, checked and written again, so that its spelling carries nothing.

mod image;
mod json;
mod references;
mod rows;
mod table;
mod tree;
mod tree_view;

use std::io::{self, BufReader, Read, Write};

use s3diode_types::{Result, Size};

pub use self::image::{MAX_PNG_PIXELS, MAX_PNG_SIDE};
pub(crate) use self::json::{Dialect, Schema};
pub(crate) use self::references::{children, target_of};
use crate::{Column, Content};

/// The most that one line of JSON Lines or one row of a CSV may take.
const MAX_ROW_BYTES: u64 = 1 << 20;
/// A reason may quote what the code wrote, so its length is limited.
pub const MAX_REASON_CHARS: usize = 300;

/// Why an object has no canonical form.
#[derive(Debug)]
pub enum Fault {
    /// The object breaks its rule. The reason may quote hostile text.
    Invalid(String),
    /// The host could not read or write, which says nothing about the object.
    Io(io::Error),
}

impl Fault {
    pub(crate) fn invalid(reason: impl std::fmt::Display) -> Self {
        Self::Invalid(reason.to_string().chars().take(MAX_REASON_CHARS).collect())
    }

    /// Puts the part of the object that is at fault in front of the reason.
    fn at(self, part: impl std::fmt::Display) -> Self {
        if let Self::Invalid(reason) = self {
            Self::invalid(format_args!("{part}: {reason}"))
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

/// The pixels that may still be decoded for one outbox. The outbox's size does not bound that work,
/// because a small PNG can hold a huge image.
#[derive(Debug)]
pub struct Allowance {
    pub pixels: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            pixels: 4_000_000_000,
        }
    }
}

/// A [`Content`] with its schema compiled.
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
        let mut from = BufReader::new(from);
        let mut to = Capped {
            inner: to,
            left: max_size.unwrap_or(u64::MAX),
            is_overrun: false,
        };
        let rewritten = match self {
            Self::Bytes => io::copy(&mut from, &mut to).map(drop).map_err(Fault::Io),
            Self::Json(schema) => json::document(schema, from, &mut to),
            Self::Jsonl(schema, max_rows) => json::lines(schema, *max_rows, from, &mut to),
            Self::Csv(columns, max_rows) => table::rewrite(columns, *max_rows, from, &mut to),
            Self::Png(width, height) => image::rewrite((*width, *height), allowance, from, &mut to),
        };
        if to.is_overrun
            && let Some(most) = max_size
        {
            return Err(Fault::invalid(format_args!(
                "its canonical form is over {}",
                Size(most)
            )));
        }
        rewritten?;
        to.flush()?;
        Ok(())
    }
}

/// A writer that takes `left` more bytes. Once a write has gone past that, every write fails.
struct Capped<W> {
    inner: W,
    left: u64,
    is_overrun: bool,
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len() as u64;
        if self.is_overrun || length > self.left {
            self.is_overrun = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.left -= length;
        self.inner.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn check_rows(rows: u64, most: Option<u64>) -> Result<(), Fault> {
    match most {
        Some(most) if rows > most => {
            Err(Fault::invalid(format_args!("it has more than {most} rows")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
