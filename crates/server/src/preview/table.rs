//! The preview of a CSV or TSV file.

use s3diode_types::Size;
use s3diode_types::text::{count, inert};

use super::shown::{Body, Preview};

/// The most rows in a preview, not counting the header.
const MAX_ROWS: usize = 100;
const MAX_COLUMNS: usize = 50;

struct Row {
    cells: Vec<String>,
    /// The bytes of the cells without their final spaces, and one for what ends each cell.
    visible_bytes: usize,
    /// The offset in the file at which the row ends.
    end: usize,
}

/// The byte between the cells of a file with this name and canonical format, if it is a table.
pub fn delimiter(name: &str, format: Option<&str>) -> Option<u8> {
    if format == Some("csv") {
        return Some(b',');
    }
    let (_, extension) = name.rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "csv" => Some(b','),
        "tsv" => Some(b'\t'),
        _ => None,
    }
}

/// `head` is the start of a file of `bytes`. Returns `None` for a table that does not parse, is too
/// wide or has only a header, so that the page shows it as text and hides none of its cells.
pub fn preview(head: &[u8], delimiter: u8, bytes: u64) -> Option<Preview> {
    let mut rows = parse(head, delimiter)?;
    let is_whole = head.len() as u64 == bytes && rows.len() <= MAX_ROWS + 1;
    if !is_whole {
        // The head may end in the middle of its last row.
        rows.pop();
        rows.truncate(MAX_ROWS + 1);
    }
    if rows.len() < 2 {
        return None;
    }
    let shown = count(rows.len() - 1, "row");
    let covered_bytes = if is_whole {
        head.len()
    } else {
        rows.last()?.end
    };
    let visible_bytes: usize = rows.iter().map(|row| row.visible_bytes).sum();
    let cells = rows.into_iter().map(|row| row.cells).collect();
    let mut preview = Preview::of(Body::Table(cells));
    preview.is_laid_out = true;
    if !is_whole {
        let size = Size(bytes);
        preview.add_note(&format!(
            "Only the first {shown} of this {size} table are shown."
        ));
    }
    let unseen = covered_bytes.saturating_sub(visible_bytes);
    preview.note_unseen(unseen, "quotes, empty lines and white space");
    Some(preview)
}

fn parse(head: &[u8], delimiter: u8) -> Option<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(head);
    let mut rows = Vec::new();
    let mut record = csv::ByteRecord::new();
    while reader.read_byte_record(&mut record).ok()? {
        if record.len() > MAX_COLUMNS {
            return None;
        }
        let mut row = Row {
            cells: Vec::new(),
            visible_bytes: 0,
            end: usize::try_from(reader.position().byte()).ok()?,
        };
        for cell in &record {
            let final_spaces = cell.iter().rev().take_while(|byte| **byte == b' ').count();
            row.visible_bytes += cell.len() - final_spaces + 1;
            row.cells.push(inert(&String::from_utf8_lossy(cell)));
        }
        rows.push(row);
    }
    Some(rows)
}
