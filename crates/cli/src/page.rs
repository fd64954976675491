//! A run as one HTML page for its reviewer.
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

const MAX_ROWS_LISTED: usize = 2000;
const MAX_PREVIEWS: usize = 200;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_TABLE: (usize, usize) = (100, 50);
const MAX_IMAGE_BYTES: u64 = 8 << 20;
const MAX_IMAGE_BYTES_IN_ALL: u64 = 64 << 20;

#[derive(Template)]
#[template(path = "run.html")]
struct Page<'a> {
    record: &'a Record,
    /// The whole run keeps to its rules.
    is_allowed: bool,
    headline: String,
    /// The flag that ends each command on the page.
    expect: String,
    outputs: Vec<Shown<'a>>,
    /// Such as "2 added, 1 replaced".
    changes: Option<String>,
    deletes: &'a [Delete],
    work_files: &'a [WorkFile],
    unlisted: usize,
    warnings: usize,
}

struct Shown<'a> {
    output: &'a Output,
    url: String,
    preview: Option<Preview>,
}

struct Preview {
    body: Body,
    /// Says how much is not shown, if any.
    note: String,
}

enum Body {
    None,
    Text(String),
    Table(Vec<Vec<String>>),
    Image(String),
}

pub fn print(runs: Runs<'_>, receipt: &Receipt) -> Result<()> {
    let Receipt {
        record,
        outputs,
        deletes,
        work_files,
    } = receipt;
    let held = match record.state() {
        State::Held | State::Releasing => Some(runs.outputs(receipt)?),
        State::Running | State::Released | State::Discarded => None,
    };
    // What needs attention comes first, so that no number of harmless objects can push it off the page.
    let mut order = Vec::from_iter(outputs.iter().enumerate());
    order.sort_by_key(|(_, output)| {
        (
            output.violation.is_none() && !output.cut_short,
            output.warnings.is_empty(),
        )
    });
    let (mut shown, mut image_bytes) = (Vec::new(), MAX_IMAGE_BYTES_IN_ALL);
    for (index, output) in order.into_iter().take(MAX_ROWS_LISTED) {
        let held = held.as_ref().filter(|_| shown.len() < MAX_PREVIEWS);
        let preview = held
            .map(|held| preview(held, index, output, &mut image_bytes))
            .transpose();
        shown.push(Shown {
            output,
            url: inert(&output.url.to_string()),
            preview: preview.context(|| format!("cannot show {}", output.url))?,
        });
    }
    let deletes = &deletes[..deletes.len().min(MAX_ROWS_LISTED)];
    let page = Page {
        record,
        is_allowed: Review::default().check(receipt).is_ok(),
        headline: summary::state(record),
        expect: summary::expect_flag(record),
        changes: summary::changes(outputs),
        deletes,
        work_files,
        unlisted: outputs.len() - shown.len(),
        outputs: shown,
        warnings: outputs.iter().map(|output| output.warnings.len()).sum(),
    };
    output::printed(page.write_into(&mut io::BufWriter::new(io::stdout().lock())))
}

fn preview(
    held: &HeldOutputs,
    index: usize,
    output: &Output,
    image_bytes: &mut u64,
) -> Result<Preview> {
    let (mut reader, mut bytes) = (held.read(index, output)?, Vec::new());
    reader
        .by_ref()
        .take(MAX_IMAGE_BYTES)
        .read_to_end(&mut bytes)?;
    // Reading to the end is what checks the hash.
    io::copy(&mut reader, &mut io::sink())?;

    let head = &bytes[..bytes.len().min(MAX_TEXT_BYTES)];
    let is_whole = head.len() as u64 == output.bytes;
    let mut note = if is_whole {
        String::new()
    } else {
        format!(
            "Only the first {} of {} are shown.",
            Size(head.len() as u64),
            Size(output.bytes)
        )
    };
    let body = match sniff(head) {
        kind @ ("png" | "jpeg" | "gif") if output.bytes <= MAX_IMAGE_BYTES.min(*image_bytes) => {
            *image_bytes -= output.bytes;
            note = if output.format.is_some() {
                ""
            } else {
                "This file was not re-encoded, so it can hold more than the picture."
            }
            .into();
            Body::Image(format!(
                "data:image/{kind};base64,{}",
                BASE64_STANDARD.encode(&bytes)
            ))
        }
        "text" | "empty" => match table(head, output).filter(|rows| rows.len() > 1) {
            Some(mut rows) => {
                if rows.len() > MAX_TABLE.0 + 1 || !is_whole {
                    // The last row may have been cut.
                    rows.truncate((rows.len() - 1).min(MAX_TABLE.0 + 1));
                    note = format!(
                        "Only the first {} of this {} table are shown.",
                        count(rows.len() - 1, "row"),
                        Size(output.bytes)
                    );
                }
                Body::Table(rows)
            }
            None => Body::Text(lines(&String::from_utf8_lossy(head))),
        },
        kind => {
            note = format!("There is no preview of this {kind} file. The commands above read it.");
            Body::None
        }
    };
    Ok(Preview { body, note })
}

/// Anything that would not show in full as a table is shown as text.
fn table(head: &[u8], output: &Output) -> Option<Vec<Vec<String>>> {
    let delimiter = match output
        .url
        .key
        .rsplit_once('.')
        .map(|(_, extension)| extension.to_ascii_lowercase())
        .as_deref()
    {
        _ if output.format.as_deref() == Some("csv") => b',',
        Some("csv") => b',',
        Some("tsv") => b'\t',
        _ => return None,
    };
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(head);
    let cells = |row: csv::ByteRecord| {
        (row.len() <= MAX_TABLE.1).then(|| {
            row.iter()
                .map(|cell| inert(&String::from_utf8_lossy(cell)))
                .collect()
        })
    };
    reader.byte_records().map(|row| cells(row.ok()?)).collect()
}

fn lines(text: &str) -> String {
    Vec::from_iter(
        text.lines()
            .map(|line| Vec::from_iter(line.split('\t').map(inert)).join("\t")),
    )
    .join("\n")
}
