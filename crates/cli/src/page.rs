//! Shows a run to its reviewer as one HTML page.
//!
//! Three things keep what the code wrote inert: the template escapes every value, only raster images
//! are embedded and only as `<img>`, and the page's policy allows no script and no request.

use std::io;

use askama::Template;
use s3diode_engine::{
    Delete, Engine, HeldOutputs, Output, Receipt, Record, Review, Runs, State, WorkFile,
};
use s3diode_server::preview::{Body, Preview, Previewer, Subject};
use s3diode_types::text::{count, inert};
use s3diode_types::{Context, Result, Size};

use crate::{output, summary};

/// The most outputs that the page lists, and also the most deletes.
const MAX_ROWS_LISTED: usize = 2000;
const MAX_PREVIEWS: usize = 200;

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

/// Prints the page on standard output.
pub fn print(engine: &Engine, receipt: &Receipt) -> Result<()> {
    let record = &receipt.record;
    let outputs = &receipt.outputs;
    let held = match record.state() {
        State::Held | State::Releasing => Some(Runs::of(engine).outputs(receipt)?),
        State::Running | State::Released | State::Discarded => None,
    };
    let shown = shown_outputs(engine, outputs, held.as_ref())?;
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
fn shown_outputs<'a>(
    engine: &Engine,
    outputs: &'a [Output],
    held: Option<&HeldOutputs>,
) -> Result<Vec<Shown<'a>>> {
    // What needs attention comes first, so that no number of harmless objects can push it off the
    // page. `false` sorts before `true`.
    let mut order = Vec::from_iter(outputs.iter().enumerate());
    order.sort_by_key(|(_, output)| {
        let is_sound = output.violation.is_none() && !output.cut_short;
        (is_sound, output.warnings.is_empty())
    });

    let mut shown = Vec::new();
    let mut previewer = Previewer::for_one_page(engine);
    for (index, output) in order.into_iter().take(MAX_ROWS_LISTED) {
        let mut preview = None;
        if let Some(held) = held
            && shown.len() < MAX_PREVIEWS
        {
            let cannot = || format!("cannot show {}", output.url);
            let contents = held.read(index, output).context(cannot)?;
            let subject = Subject::of_output(output);
            preview = Some(previewer.preview(&subject, contents).context(cannot)?);
        }
        shown.push(Shown {
            output,
            url: inert(&output.url.to_string()),
            preview,
        });
    }
    Ok(shown)
}
