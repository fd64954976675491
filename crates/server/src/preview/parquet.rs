//! The preview of a Parquet file. Nothing here parses the file: a confined process of the engine does.

use std::io::{self, Read};

use s3diode_engine::{CancellationToken, Engine, FileEnds, ParquetRows};
use s3diode_types::text::{count, inert};
use s3diode_types::{Result, Size};

use super::shown::{Body, Preview};

/// Of a larger file, the process gets the start, which has the first rows, and the end, which has
/// the schema.
const START_BYTES: u64 = 56 << 20;
const END_BYTES: u64 = 8 << 20;
const UNREAD_CELL: &str = "(not read)";

/// `head` and `rest` together are a file of `bytes`.
pub fn preview(
    engine: &Engine,
    bytes: u64,
    head: Vec<u8>,
    rest: impl Read,
    stop: &CancellationToken,
) -> Result<Preview> {
    let file = read_ends(bytes, head, rest)?;
    let rows = match engine.first_parquet_rows(&file, stop) {
        Ok(rows) => rows,
        Err(error) => {
            let cause = inert(&error.message);
            let note = format!("There is no preview of this Parquet file: {cause}.");
            return Ok(Preview::none(note));
        }
    };
    let table = table_of(&rows);
    let shown_rows = table.len() - 1;
    let mut preview = Preview::of(Body::Table(table));
    if (shown_rows as u64) < rows.all_rows {
        let all = count(rows.all_rows, "row");
        preview.add_note(&format!("Only the first {shown_rows} of {all} are shown."));
    }
    let shown_columns = rows.columns.len();
    if shown_columns < rows.all_columns {
        let all = count(rows.all_columns, "column");
        preview.add_note(&format!(
            "Only the first {shown_columns} of {all} are shown."
        ));
    }
    if rows.columns.iter().any(|column| column.cells.is_none()) {
        preview.add_note(&format!(
            "A column that says {UNREAD_CELL} is damaged, or is not within the first {} of the file.",
            Size(START_BYTES)
        ));
    }
    if rows.has_cut_cells {
        preview.add_note("Long values are cut, and end with an ellipsis.");
    }
    preview.add_note("A Parquet file can hold more than its rows, such as metadata.");
    Ok(preview)
}

fn read_ends(bytes: u64, head: Vec<u8>, mut rest: impl Read) -> io::Result<FileEnds> {
    let mut file = FileEnds {
        bytes,
        start: head,
        end: Vec::new(),
    };
    let read_so_far = file.start.len() as u64;
    if bytes <= START_BYTES + END_BYTES {
        let missing = bytes.saturating_sub(read_so_far);
        rest.take(missing).read_to_end(&mut file.start)?;
        return Ok(file);
    }
    let mut start = rest.by_ref().take(START_BYTES - read_so_far);
    start.read_to_end(&mut file.start)?;
    let mut middle = rest.by_ref().take(bytes - START_BYTES - END_BYTES);
    io::copy(&mut middle, &mut io::sink())?;
    rest.take(END_BYTES).read_to_end(&mut file.end)?;
    Ok(file)
}

/// The headings, and then the rows.
fn table_of(rows: &ParquetRows) -> Vec<Vec<String>> {
    let mut headings = Vec::new();
    let mut height = 0;
    for column in &rows.columns {
        headings.push(inert(&format!("{} ({})", column.name, column.data_type)));
        // A column that was not read takes one row, in order to say so.
        height = height.max(column.cells.as_ref().map_or(1, Vec::len));
    }
    let mut table = vec![headings];
    for index in 0..height {
        let mut row = Vec::new();
        for column in &rows.columns {
            match column.cells.as_ref().and_then(|cells| cells.get(index)) {
                Some(cell) => row.push(inert(cell)),
                None => row.push(UNREAD_CELL.to_owned()),
            }
        }
        table.push(row);
    }
    table
}
