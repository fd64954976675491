//! Exports as CSV. The header says which field each column holds.

use std::cell::Cell;
use std::io::{self, Read};

use csv::{ByteRecord, Position, ReaderBuilder};
use serde_json::Value as Json;

use super::export::{Row, is_record_column, is_wanted};
use super::json;
use super::sink::Sink;
use super::unpack::metered;
use crate::limits;

/// This many lines of titles may come before the header.
const LINES_ABOVE: usize = 10;
/// A line with a time in it is a title that says when the export was made, unless it is longer than
/// this. Then it is a record.
const LONGEST_TITLE: usize = 100;
/// If several fit a header equally well, the last of them is taken.
const DELIMITERS: [u8; 4] = *b"|\t;,";

#[derive(Debug)]
pub struct Header {
    /// The offset of the header in the text.
    pub start: usize,
    pub delimiter: u8,
}

/// Looks for a header at the start of a text. No line of a log can pass for a header, since each
/// has a time in it.
pub fn find_header(text: &[u8]) -> Option<Header> {
    if matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) {
        return None;
    }
    let mut start = 0;
    let mut titles = 0;
    for line in text.split(|byte| matches!(byte, b'\r' | b'\n')) {
        if has_a_time(line) {
            if line.len() > LONGEST_TITLE {
                return None;
            }
        } else if let Some(delimiter) = delimiter_of_header(&String::from_utf8_lossy(line)) {
            return Some(Header { start, delimiter });
        }
        if !line.trim_ascii().is_empty() {
            titles += 1;
        }
        if titles > LINES_ABOVE {
            return None;
        }
        start += line.len() + 1;
    }
    None
}

fn has_a_time(line: &[u8]) -> bool {
    line.windows(3)
        .any(|bytes| matches!(bytes, [b'0'..=b'9', b':', b'0'..=b'9']))
}

/// `None` if the line is not a header.
fn delimiter_of_header(line: &str) -> Option<u8> {
    // Names are compared by their letters alone, so a garbled header would still match. Its rows
    // would then pass for those of a service other than S3, and be skipped without a word.
    if line.contains('\0') {
        return None;
    }
    let names = |delimiter: u8| line.split(char::from(delimiter));
    let wanted = |delimiter: u8| names(delimiter).filter(|name| is_wanted(name)).count();
    let delimiter = DELIMITERS
        .into_iter()
        .max_by_key(|&delimiter| (wanted(delimiter), names(delimiter).count()))?;
    if wanted(delimiter) < 2 && !names(delimiter).any(is_record_column) {
        return None;
    }
    Some(delimiter)
}

/// The text starts at the header. `lines_before` counts the lines of the file above it.
pub fn read(text: impl Read, delimiter: u8, lines_before: u64, sink: &mut Sink<'_>) {
    // After a quote that never closes, the library would hold the rest of the file as one cell.
    let row_bytes = Cell::new(0);
    let text = metered(text, |bytes| {
        row_bytes.set(row_bytes.get() + bytes);
        if row_bytes.get() > limits::RECORD_BYTES as u64 {
            return Err(io::Error::other(format!(
                "in a row, {}",
                limits::too_long(limits::RECORD_BYTES)
            )));
        }
        Ok(())
    });
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text);
    let mut header = ByteRecord::new();
    let mut columns = Vec::new();
    let mut cells = ByteRecord::new();
    loop {
        row_bytes.set(0);
        match reader.read_byte_record(&mut cells) {
            Ok(true) => {}
            Ok(false) => return,
            Err(cause) => return sink.damage(None, format!("reading stopped early: {cause}")),
        }
        if header.is_empty() {
            header = cells.clone();
            columns = wanted_columns(&header);
        } else if cells != header && !cells.as_slice().trim_ascii().is_empty() {
            take(&cells, header.len(), &columns, sink);
            let line = cells.position().map_or(0, Position::line);
            sink.locate_faults(lines_before + line);
        }
    }
}

/// The index and the name of each column that may hold something for the rules.
fn wanted_columns(header: &ByteRecord) -> Vec<(usize, String)> {
    let mut columns = Vec::new();
    for (index, name) in header.iter().enumerate() {
        let name = String::from_utf8_lossy(name).trim().to_owned();
        if is_wanted(&name) {
            columns.push((index, name));
        }
    }
    columns
}

fn take(cells: &ByteRecord, width: usize, columns: &[(usize, String)], sink: &mut Sink<'_>) {
    if cells.len() != width {
        return sink.fault(format!(
            "it has {} cells, and the header has {width}",
            cells.len()
        ));
    }
    let mut row = Row::of_table();
    for (index, name) in columns {
        let cell = String::from_utf8_lossy(cells.get(*index).unwrap_or_default());
        row.add(name, &Json::String(cell.into_owned()));
    }
    json::take_row(row, sink);
}
