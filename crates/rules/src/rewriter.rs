//! The one way to the parsers of typed outputs. Only the confined checking process makes a [`Rewriter`].

use std::io::{Read, Write};

use s3diode_types::Result;

use crate::formats::{Allowance, Fault, Format, MAX_PNG_PIXELS};
use crate::{ColumnType, Content, Rule};

/// What a canonical form may have beyond its share of the object: a last newline, or a PNG's chunks.
const FIXED_BYTES: u64 = 4096;

/// One rule, with its schema compiled.
#[derive(Debug)]
pub struct Rewriter {
    format: Format,
    max_size: Option<u64>,
}

impl Rewriter {
    pub fn new(rule: &Rule) -> Result<Self> {
        Ok(Self {
            format: Format::new(&rule.content)?,
            max_size: rule.max_size,
        })
    }

    /// Validates an admitted object and writes its canonical form, which is all that may leave.
    pub fn rewrite(
        &self,
        from: impl Read,
        to: impl Write,
        allowance: &mut Allowance,
    ) -> Result<(), Fault> {
        self.format.rewrite(from, to, self.max_size, allowance)
    }
}

/// The most bytes that a [`Rewriter`] of this rule writes for an object of `size` bytes.
pub fn largest_canonical_form(rule: &Rule, size: u64) -> u64 {
    let grown = match &rule.content {
        Content::Bytes => size,
        // Numbers grow the most: `1e19` becomes twenty digits.
        Content::Json { .. } | Content::Jsonl { .. } => size.saturating_mul(6),
        Content::Csv { columns, .. } => {
            let has_decimals = columns.iter().any(|column| has_decimals(&column.kind));
            // With 255 decimals, the two bytes of `1,` become 258.
            let factor = if has_decimals { 130 } else { 6 };
            size.saturating_mul(factor)
        }
        Content::Png {
            max_width,
            max_height,
        } => {
            let pixels = u64::from(*max_width) * u64::from(*max_height);
            // A pixel has four bytes and a row one more, and compression can add a little.
            pixels.min(MAX_PNG_PIXELS) * 6
        }
    };
    let largest = grown.saturating_add(FIXED_BYTES);
    match rule.max_size {
        Some(most) => largest.min(most),
        None => largest,
    }
}

fn has_decimals(kind: &ColumnType) -> bool {
    match kind {
        ColumnType::Number { decimals, .. } => decimals.is_some(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Column;

    fn numbers(decimals: Option<u8>) -> Content {
        let column = Column {
            name: "n".to_owned(),
            nullable: true,
            kind: ColumnType::Number {
                min: f64::MIN,
                max: f64::MAX,
                decimals,
            },
        };
        Content::Csv {
            columns: vec![column],
            max_rows: None,
        }
    }

    #[test]
    fn the_spellings_that_grow_most_stay_within_the_largest_form() {
        let lines = Content::Jsonl {
            schema: json!(true),
            max_rows: None,
        };
        for (content, header, row) in [
            (lines, "", "1e19\n"),
            (numbers(None), "n\n", "1e15\n"),
            (numbers(None), "n\n", "\n"),
            (numbers(Some(255)), "n\n", "1\n"),
            (numbers(Some(255)), "n\n", "1e308\n"),
        ] {
            let rule = Rule {
                content,
                ..Rule::anything()
            };
            let text = header.to_owned() + &row.repeat(5000);
            let mut canonical = Vec::new();
            Rewriter::new(&rule)
                .unwrap()
                .rewrite(text.as_bytes(), &mut canonical, &mut Allowance::default())
                .unwrap();
            let largest = largest_canonical_form(&rule, text.len() as u64);
            assert!(canonical.len() > text.len(), "{row}");
            assert!(canonical.len() as u64 <= largest, "{row}");
        }
    }
}
