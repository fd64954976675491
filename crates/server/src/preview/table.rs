//! The preview of a CSV or TSV file.

use s3diode_types::Size;
use s3diode_types::text::{count, inert};

use super::shown::{Body, Preview};

/// The most rows in a preview, not counting the header.
const MAX_ROWS: usize = 100;
const MAX_COLUMNS: usize = 50;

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
    let mut preview = Preview::of(Body::Table(rows));
    preview.is_laid_out = true;
    if !is_whole {
        let size = Size(bytes);
        preview.add_note(&format!(
            "Only the first {shown} of this {size} table are shown."
        ));
    }
    Some(preview)
}

fn parse(head: &[u8], delimiter: u8) -> Option<Vec<Vec<String>>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(head);
    let mut rows = Vec::new();
    for row in reader.byte_records() {
        let row = row.ok()?;
        if row.len() > MAX_COLUMNS {
            return None;
        }
        let cells = row.iter().map(|cell| inert(&String::from_utf8_lossy(cell)));
        rows.push(cells.collect());
    }
    Some(rows)
}
