//! The preview of JSON that was written on one line.
//!
//! Only white space changes. Parsing the text into values would drop repeated keys and round numbers,
//! and so hide what the code wrote.

use s3diode_types::text::inert_lines;
use serde::de::IgnoredAny;

use super::shown::{Body, Preview};

/// Deeper JSON is shown as plain text, since its indents could be far longer than the file.
const MAX_DEPTH: usize = 20;

/// `None` unless the whole file is one JSON object or array on one line.
pub fn preview(file: &[u8]) -> Option<Preview> {
    let whole = str::from_utf8(file).ok()?;
    let whole = whole.strip_suffix('\n').unwrap_or(whole);
    let text = whole.trim_end();
    if !text.starts_with(['{', '[']) || text.contains('\n') {
        return None;
    }
    serde_json::from_str::<IgnoredAny>(text).ok()?;
    let (laid_out, dropped) = indented(text)?;
    let mut preview = Preview::of(Body::Text(inert_lines(&laid_out)));
    let trailing = whole.len() - text.len();
    preview.note_unseen(dropped + trailing, "the file's own white space");
    preview.is_laid_out = true;
    Some(preview)
}

/// The text with indents, and the bytes of white space that it drops. `json` has to be valid.
fn indented(json: &str) -> Option<(String, usize)> {
    let mut dropped = 0;
    let mut out = String::new();
    let mut depth = 0;
    let mut characters = json.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => copy_string(&mut characters, &mut out),
            '{' | '[' if depth == MAX_DEPTH => return None,
            '{' | '[' => {
                depth += 1;
                out.push(character);
                start_line(&mut out, depth);
            }
            '}' | ']' => {
                depth -= 1;
                out.truncate(out.trim_end().len());
                if !out.ends_with(['{', '[']) {
                    start_line(&mut out, depth);
                }
                out.push(character);
            }
            ',' => {
                out.push(',');
                start_line(&mut out, depth);
            }
            ':' => out.push_str(": "),
            ' ' | '\t' | '\r' => dropped += 1,
            _ => out.push(character),
        }
    }
    Some((out, dropped))
}

/// Copies a string whose opening quote has just been read.
fn copy_string(characters: &mut std::str::Chars, out: &mut String) {
    out.push('"');
    while let Some(character) = characters.next() {
        out.push(character);
        match character {
            '"' => return,
            '\\' => out.extend(characters.next()),
            _ => {}
        }
    }
}

fn start_line(out: &mut String, depth: usize) {
    out.push('\n');
    out.push_str(&"  ".repeat(depth));
}
