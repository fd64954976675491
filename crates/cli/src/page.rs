//! Shows a run to its reviewer as one HTML page.
//!
//! Three things keep what the code wrote inert: the template escapes every value, only raster images
//! are embedded and only as `<img>`, and the page's policy allows no script and no request.

use std::io::{self, Read};

use askama::Template;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use s3diode_engine::{Delete, HeldOutputs, Output, Receipt, Record, Review, Runs, State, WorkFile};
use s3diode_rules::advice::sniff;
use s3diode_types::text::{count, inert};
use s3diode_types::{Context, Result, Size};

use crate::{output, summary};

/// The most outputs that the page lists, and also the most deletes.
const MAX_ROWS_LISTED: usize = 2000;
const MAX_PREVIEWS: usize = 200;
const MAX_TEXT_BYTES: usize = 32 << 10;
/// The most rows in the preview of a table, not counting the header.
const MAX_TABLE_ROWS: usize = 100;
const MAX_TABLE_COLUMNS: usize = 50;
const MAX_IMAGE_BYTES: u64 = 8 << 20;
const MAX_IMAGE_BYTES_IN_ALL: u64 = 64 << 20;

#[derive(Template)]
#[template(path = "run.html")]
struct Page<'a> {
    record: &'a Record,
    /// The whole run keeps to its rules.
    is_allowed: bool,
    /// The run's state and the reason for it.
    headline: String,
    /// The flag that ends each command on the page.
    expect: String,
    outputs: Vec<Shown<'a>>,
    /// What the outputs change in updated places, such as "2 added, 1 replaced".
    changes: Option<String>,
    deletes: &'a [Delete],
    work_files: &'a [WorkFile],
    /// How many outputs the page has no room for.
    unlisted: usize,
    /// How many warnings there are, including those of the unlisted outputs.
    warnings: usize,
}

/// An output that the page lists.
struct Shown<'a> {
    output: &'a Output,
    /// The output's URL, with its control characters spelled out.
    url: String,
    preview: Option<Preview>,
}

struct Preview {
    body: Body,
    /// Tells the reviewer what the body does not show. The note is empty if the body shows all.
    note: String,
}

enum Body {
    None,
    Text(String),
    Table(Vec<Vec<String>>),
    /// A `data:` URL.
    Image(String),
}

/// Prints the page on standard output.
pub fn print(runs: Runs<'_>, receipt: &Receipt) -> Result<()> {
    let record = &receipt.record;
    let outputs = &receipt.outputs;
    let held = match record.state() {
        State::Held | State::Releasing => Some(runs.outputs(receipt)?),
        State::Running | State::Released | State::Discarded => None,
    };
    let shown = shown_outputs(outputs, held.as_ref())?;
    let listed_deletes = receipt.deletes.len().min(MAX_ROWS_LISTED);
    let page = Page {
        record,
        is_allowed: Review::default().check(receipt).is_ok(),
        headline: summary::state(record),
        expect: summary::expect_flag(record),
        changes: summary::changes(outputs),
        deletes: &receipt.deletes[..listed_deletes],
        work_files: &receipt.work_files,
        unlisted: outputs.len() - shown.len(),
        outputs: shown,
        warnings: outputs.iter().map(|output| output.warnings.len()).sum(),
    };
    let mut out = io::BufWriter::new(io::stdout().lock());
    output::printed(page.write_into(&mut out))
}

/// Chooses the outputs to list. If their contents are still held, the first ones get previews.
fn shown_outputs<'a>(outputs: &'a [Output], held: Option<&HeldOutputs>) -> Result<Vec<Shown<'a>>> {
    // What needs attention comes first, so that no number of harmless objects can push it off the
    // page. `false` sorts before `true`.
    let mut order = Vec::from_iter(outputs.iter().enumerate());
    order.sort_by_key(|(_, output)| {
        let is_sound = output.violation.is_none() && !output.cut_short;
        (is_sound, output.warnings.is_empty())
    });

    let mut shown = Vec::new();
    let mut image_bytes_left = MAX_IMAGE_BYTES_IN_ALL;
    for (index, output) in order.into_iter().take(MAX_ROWS_LISTED) {
        let mut preview = None;
        if let Some(held) = held
            && shown.len() < MAX_PREVIEWS
        {
            let start = read_start(held, index, output)
                .context(|| format!("cannot show {}", output.url))?;
            preview = Some(preview_of(output, &start, &mut image_bytes_left));
        }
        shown.push(Shown {
            output,
            url: inert(&output.url.to_string()),
            preview,
        });
    }
    Ok(shown)
}

/// Reads as much of an output as the largest preview needs. `index` is the output's position in
/// the receipt.
fn read_start(held: &HeldOutputs, index: usize, output: &Output) -> Result<Vec<u8>> {
    let mut reader = held.read(index, output)?;
    let mut start = Vec::new();
    let mut limited = reader.by_ref().take(MAX_IMAGE_BYTES);
    limited.read_to_end(&mut start)?;
    // The reader checks the output's hash only when it reaches the end.
    io::copy(&mut reader, &mut io::sink())?;
    Ok(start)
}

/// Chooses a preview by the output's first bytes, and not by a type that the code has claimed.
fn preview_of(output: &Output, start: &[u8], image_bytes_left: &mut u64) -> Preview {
    let head = &start[..start.len().min(MAX_TEXT_BYTES)];
    let kind = sniff(head);
    let fits_as_image = output.bytes <= MAX_IMAGE_BYTES && output.bytes <= *image_bytes_left;
    match kind {
        "png" | "jpeg" | "gif" if fits_as_image => {
            *image_bytes_left -= output.bytes;
            image_preview(output, kind, start)
        }
        "text" | "empty" => match table_rows(output, head) {
            Some(rows) if rows.len() > 1 => table_preview(output, head, rows),
            _ => text_preview(output, head),
        },
        _ => Preview {
            body: Body::None,
            note: format!("There is no preview of this {kind} file. The commands above read it."),
        },
    }
}

fn image_preview(output: &Output, kind: &str, image: &[u8]) -> Preview {
    let note = match output.format {
        Some(_) => "",
        None => "This file was not re-encoded, so it can hold more than the picture.",
    };
    let encoded = BASE64_STANDARD.encode(image);
    Preview {
        body: Body::Image(format!("data:image/{kind};base64,{encoded}")),
        note: note.to_owned(),
    }
}

fn text_preview(output: &Output, head: &[u8]) -> Preview {
    let mut note = String::new();
    if !is_whole(output, head) {
        let shown = Size(head.len() as u64);
        let size = Size(output.bytes);
        note = format!("Only the first {shown} of {size} are shown.");
    }
    let text = inert_with_tabs_and_lines(&String::from_utf8_lossy(head));
    Preview {
        body: Body::Text(text),
        note,
    }
}

/// `rows` has the header and at least one more row.
fn table_preview(output: &Output, head: &[u8], mut rows: Vec<Vec<String>>) -> Preview {
    let most_with_header = MAX_TABLE_ROWS + 1;
    let mut note = String::new();
    if rows.len() > most_with_header || !is_whole(output, head) {
        // The head may end in the middle of its last row.
        rows.pop();
        rows.truncate(most_with_header);
        let shown = count(rows.len() - 1, "row");
        let size = Size(output.bytes);
        note = format!("Only the first {shown} of this {size} table are shown.");
    }
    Preview {
        body: Body::Table(rows),
        note,
    }
}

fn is_whole(output: &Output, head: &[u8]) -> bool {
    head.len() as u64 == output.bytes
}

/// Parses the head of a CSV or TSV file. Returns `None` for any other file, and for a table that
/// does not parse or is too wide, so that the page shows it as text and hides none of its cells.
fn table_rows(output: &Output, head: &[u8]) -> Option<Vec<Vec<String>>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter(output)?)
        .from_reader(head);
    let mut rows = Vec::new();
    for row in reader.byte_records() {
        let row = row.ok()?;
        if row.len() > MAX_TABLE_COLUMNS {
            return None;
        }
        let cells = row.iter().map(|cell| inert(&String::from_utf8_lossy(cell)));
        rows.push(cells.collect());
    }
    Some(rows)
}

/// The byte between the cells of a table, or `None` if the output is no table.
fn delimiter(output: &Output) -> Option<u8> {
    if output.format.as_deref() == Some("csv") {
        return Some(b',');
    }
    let (_, extension) = output.url.key.rsplit_once('.')?;
    match extension.to_ascii_lowercase().as_str() {
        "csv" => Some(b','),
        "tsv" => Some(b'\t'),
        _ => None,
    }
}

/// Spells out every control character but tabs and line breaks, and drops the final line break.
fn inert_with_tabs_and_lines(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines() {
        let pieces: Vec<String> = line.split('\t').map(inert).collect();
        lines.push(pieces.join("\t"));
    }
    lines.join("\n")
}
