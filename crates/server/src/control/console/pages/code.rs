//! The page with a run's code: a job's command and scripts, or a conversation's cells.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::{
    CodeKind, CodePiece, MAX_CODE_BYTES, MAX_PIECE_BYTES, Reason, Record, State, StoredCode,
};
use s3diode_types::text::inert;
use s3diode_types::{Result, Size};

use super::code_text::{CodeText, LineRules};
use super::navigation::{Pager, paged};
use super::run::{Heading, ShownRun};
use super::visit::{Frame, Visit};
use super::wording::{self, Problem, number};
use crate::control::console::reply;

const PIECES_PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "console/code.html")]
struct Page<'a> {
    frame: &'a Frame,
    heading: Heading,
    /// It is empty for a served run and for a named or hosted conversation.
    command: CodeText,
    /// What is missing from the stored code as a whole.
    gaps: Vec<String>,
    /// What this kind of run never shows.
    scope: &'static str,
    problem: Option<Problem>,
    blocks: &'a [Block],
    pager: Pager,
}

/// One piece of code, or a mark where pieces are missing.
struct Block {
    title: String,
    detail: String,
    code: CodeText,
}

pub fn page(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let record = run.record();
    let (stored, problem) = match visit.reviewer.code(run.id()) {
        Ok(stored) => (stored, None),
        Err(error) => (None, Some(Problem::of(&error))),
    };
    let blocks = match &stored {
        Some(stored) => blocks(stored),
        None => Vec::new(),
    };
    let href = |page: &str| run.href("/code", &[("page", page)]);
    let (shown, pager) = paged(&blocks, PIECES_PER_PAGE, &visit.params, href);
    let mut command = CodeText::default();
    if record.conversation.is_none() {
        command = CodeText::of(&wording::command(record), LineRules::Other);
    }
    let page = Page {
        frame: &visit.frame,
        heading: run.heading(visit, "/code"),
        command,
        gaps: gaps(record, stored.as_ref()),
        scope: scope(record, stored.as_ref()),
        problem,
        blocks: shown,
        pager,
    };
    reply::page(StatusCode::OK, &page)
}

fn blocks(stored: &StoredCode) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut last_number = 0;
    for piece in &stored.pieces {
        blocks.extend(missing(last_number + 1, piece.number - 1));
        blocks.push(block_of(piece));
        last_number = piece.number;
    }
    blocks.extend(missing(last_number.saturating_add(1), stored.given));
    blocks
}

fn block_of(piece: &CodePiece) -> Block {
    let size = Size(piece.bytes);
    let title = match &piece.kind {
        CodeKind::Python => format!("Cell {}: Python", number(piece.number)),
        CodeKind::Shell => format!("Cell {}: shell", number(piece.number)),
        CodeKind::Script(path) | CodeKind::OtherFile(path) => inert(path),
    };
    let mut code = CodeText::of(&piece.text, line_rules(&piece.kind));
    if let CodeKind::OtherFile(_) = piece.kind {
        code.add_note(
            "The command names this file. It does not look like a script, so it is not stored.",
        );
    } else if piece.is_cut {
        let limit = Size(MAX_PIECE_BYTES as u64);
        code.add_note(&format!(
            "Only the first {limit} of {size} are stored. The sandbox got all of it."
        ));
    }
    Block {
        title,
        detail: format!("{size}, {}", wording::time(piece.at)),
        code,
    }
}

fn line_rules(kind: &CodeKind) -> LineRules {
    match kind {
        CodeKind::Python => LineRules::Python,
        CodeKind::Script(path) if path.ends_with(".py") => LineRules::Python,
        _ => LineRules::Other,
    }
}

/// The mark for the pieces from `first` to `last`, if there are any.
fn missing(first: u64, last: u64) -> Option<Block> {
    if first > last {
        return None;
    }
    let title = if first == last {
        format!("Number {} is missing", number(first))
    } else {
        format!("Numbers {} to {} are missing", number(first), number(last))
    };
    let limit = Size(MAX_CODE_BYTES);
    let mut code = CodeText::default();
    code.add_note(&format!(
        "The sandbox got this code, but it is not stored: the disk was full, or the run's code had reached the limit of {limit}."
    ));
    Some(Block {
        title,
        detail: String::new(),
        code,
    })
}

/// These are at the top of every page, since the marks in the list may be on a later page.
fn gaps(record: &Record, stored: Option<&StoredCode>) -> Vec<String> {
    let mut gaps = Vec::new();
    let Some(stored) = stored else {
        return gaps;
    };
    let is_incomplete =
        |piece: &&CodePiece| piece.is_cut && !matches!(piece.kind, CodeKind::OtherFile(_));
    let cut = stored.pieces.iter().filter(is_incomplete).count();
    let missing = stored.given - stored.pieces.len() as u64;
    if cut > 0 || missing > 0 {
        gaps.push(format!(
            "The stored code is incomplete. Of {} cells or files, it lacks {} and has only the start of {}.",
            number(stored.given),
            number(missing),
            number(cut)
        ));
    }
    if stored.began_late {
        gaps.push("The cells of this conversation's first connections are not stored.".to_owned());
    }
    if record.reason() == Some(Reason::Crashed) {
        gaps.push("If the machine lost power, the last cells may be missing.".to_owned());
    }
    gaps
}

fn scope(record: &Record, stored: Option<&StoredCode>) -> &'static str {
    if record.is_served() {
        return "A platform ran this code in a sandbox of its own, so s3diode has never seen the code.";
    }
    match stored {
        None if record.state() == State::Discarded => "A discard deletes a run's stored code.",
        None if record.state() == State::Released && record.is_hosted() => {
            "No cell is stored with this run. A server keeps the code of only the latest conversations \
             that a tenant has released."
        }
        None => {
            "No script or cell is stored with this run. Either its command names no file in the work \
             folder, or the disk was full, or an earlier s3diode ran it."
        }
        Some(stored) if stored.given == 0 => "No cell has been run.",
        Some(_) => {
            "Each cell or script was stored before it ran. Code that they import, generate, or read \
             from an input, an upload, a mount or a project is not shown."
        }
    }
}
