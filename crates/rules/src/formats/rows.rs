//! The rows of a CSV, read as RFC 4180 has them.
//!
//! The csv crate guesses at broken quotes and skips blank lines, which would change data unnoticed.

use std::io::{BufRead, Read};

use s3diode_types::Size;

use super::{Fault, MAX_ROW_BYTES};

/// Where in a row the parser is.
#[derive(Clone, Copy)]
enum At {
    CellStart,
    Bare,
    Quoted,
    /// After a quote that either ends the cell or is the first of a pair.
    Quote,
}

/// The next row's cells, or `None` at the end of the file. A blank line is a row without cells.
pub(super) fn next_row(from: &mut impl BufRead) -> Result<Option<Vec<String>>, Fault> {
    let mut cells = Vec::new();
    let mut cell = String::new();
    let mut at = At::CellStart;
    let mut from = from.take(MAX_ROW_BYTES);
    // A quoted cell can hold line breaks, so a row may take several lines.
    loop {
        let mut bytes = Vec::new();
        from.read_until(b'\n', &mut bytes)?;
        if from.limit() == 0 {
            return Err(Fault::invalid(format_args!(
                "it is over {}",
                Size(MAX_ROW_BYTES)
            )));
        }
        if bytes.is_empty() {
            return match at {
                At::Quoted => Err(Fault::invalid("a quote is never closed")),
                _ => Ok(None),
            };
        }
        let line = str::from_utf8(&bytes).map_err(|_| Fault::invalid("it is not UTF-8"))?;
        let (text, end) = line.split_at(line.trim_end_matches(['\r', '\n']).len());
        for character in text.chars() {
            at = match (at, character) {
                (At::CellStart, '"') => At::Quoted,
                (At::Quoted, '"') => At::Quote,
                (At::Quoted, _) | (At::Quote, '"') => {
                    cell.push(character);
                    At::Quoted
                }
                (_, ',') => {
                    cells.push(std::mem::take(&mut cell));
                    At::CellStart
                }
                (At::Quote, _) => {
                    return Err(Fault::invalid("there is text after a closing quote"));
                }
                (At::CellStart | At::Bare, _) => {
                    cell.push(character);
                    At::Bare
                }
            };
        }
        match at {
            At::Quoted => cell.push_str(end),
            _ => {
                if !text.is_empty() {
                    cells.push(cell);
                }
                return Ok(Some(cells));
            }
        }
    }
}
