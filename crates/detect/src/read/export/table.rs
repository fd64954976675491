//! Exports as CSV. The header says which field each column holds.

use std::cell::Cell;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value as Json;

use super::columns::{Column, Node, folded, is_wanted, node};
use super::rewrite;
use super::row::Row;
use crate::limits;
use crate::read::Sink;
use crate::read::split::too_long;
use crate::read::unpack::metered;

/// So many lines of titles may come before the header.
const LINES_ABOVE: usize = 10;
const DELIMITERS: [u8; 4] = *b",;\t|";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug)]
pub struct Header {
    pub start: usize,
    pub delimiter: u8,
}

/// Looks at the start of a text. No line of a log can pass for a header, since each has a time in it.
pub fn find_header(text: &[u8]) -> Option<Header> {
    let mut start = if text.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK.len()
    } else {
        0
    };
    if matches!(text[start..].trim_ascii_start(), [b'{' | b'[', ..]) {
        return None;
    }
    let mut titles = 0;
    for line in text[start..].split(|byte| matches!(byte, b'\r' | b'\n')) {
        if has_a_time(line) {
            // A title may say when the export was made. A longer line is a record.
            if line.len() > 100 {
                return None;
            }
        } else if let Some(delimiter) = delimiter_of_header(&String::from_utf8_lossy(line)) {
            return Some(Header { start, delimiter });
        }
        titles += usize::from(!line.trim_ascii().is_empty());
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

fn delimiter_of_header(line: &str) -> Option<u8> {
    let is_whole_record =
        |name: &str| matches!(node(&folded(name)), Some(Node::Column(Column::Record, _)));
    let wanted = |delimiter: u8| {
        line.split(char::from(delimiter))
            .filter(|name| is_wanted(name))
            .count()
    };
    let cells = |delimiter: u8| line.split(char::from(delimiter)).count();
    // Of equals, the last is taken, and that should be the comma.
    let delimiter = DELIMITERS
        .into_iter()
        .rev()
        .max_by_key(|one| (wanted(*one), cells(*one)))?;
    let is_header =
        wanted(delimiter) >= 2 || line.split(char::from(delimiter)).any(is_whole_record);
    is_header.then_some(delimiter)
}

/// The text starts at the header.
pub fn read(text: impl Read, delimiter: u8, lines_before: u64, sink: &mut Sink<'_>) {
    // After a quote that never closes, the library would hold the rest of the file as one cell.
    let row_bytes = Cell::new(0);
    let text = metered(text, |bytes| {
        row_bytes.set(row_bytes.get() + bytes);
        if row_bytes.get() > limits::RECORD_BYTES as u64 {
            return Err(io::Error::other(format!(
                "in a row, {}",
                too_long(limits::RECORD_BYTES)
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
            let names = header
                .iter()
                .map(|name| String::from_utf8_lossy(name).trim().to_owned());
            columns = names
                .enumerate()
                .filter(|(_, name)| is_wanted(name))
                .collect();
        } else if cells != header && !cells.as_slice().trim_ascii().is_empty() {
            take(&cells, header.len(), &columns, sink);
            sink.place_faults(
                lines_before + cells.position().map_or(0, |position| position.line()),
            );
        }
    }
}

/// `columns` has the place and the name of each column that is wanted.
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
    rewrite::take(row, sink, 0);
}
