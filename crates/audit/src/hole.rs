//! Holes: the parts of a text that are not known, such as a template's parameter.
//!
//! A hole is written as its name between two Unicode noncharacters, so it survives being joined to
//! other text and being put into JSON. Two holes with one name stand for one value. An input file
//! that contains those characters itself only makes less of the file known.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::wording::unknown_value;

const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

/// A hole with this name.
pub fn new(name: &str) -> String {
    // A hole may be put into a string of JSON.
    let name = shown(name).replace(
        |character: char| character.is_control() || "\"\\".contains(character),
        "'",
    );
    format!("{OPEN}{name}{CLOSE}")
}

/// A hole whose value is unrelated to that of any other hole, even of the same name.
pub fn unique(name: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(1);
    new(&format!(
        "{name} (#{})",
        COUNT.fetch_add(1, Ordering::Relaxed)
    ))
}

/// A pattern up to its first wildcard, variable or hole.
pub fn fixed_start(pattern: &str) -> &str {
    pattern
        .split(['*', '?', '$', OPEN])
        .next()
        .unwrap_or_default()
}

/// The text without the names of its holes, which may hold any character.
pub fn unnamed(text: &str) -> String {
    let mut parts = text.split(OPEN);
    let mut done = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        done.push(OPEN);
        done.push(CLOSE);
        if let Some((_name, rest)) = part.split_once(CLOSE) {
            done += rest;
        }
    }
    done
}

/// Whether the text has a hole.
pub fn is_in(text: &str) -> bool {
    !text.is_ascii() && text.contains(OPEN)
}

/// What follows the hole that the text starts with.
pub fn after(text: &str) -> Option<&str> {
    let inside = text.strip_prefix(OPEN)?;
    Some(inside.split_once(CLOSE).map_or("", |(_name, rest)| rest))
}

/// The name of the first hole in the text.
pub fn name_in(text: &str) -> Option<&str> {
    let (_, inside) = text.split_once(OPEN)?;
    inside.split(CLOSE).next()
}

/// The text for a person to read, with each hole as `<name>`.
pub fn shown(text: &str) -> String {
    text.replace(OPEN, "<").replace(CLOSE, ">")
}

/// The text with a hole for each `<placeholder>`. Example policies often have such placeholders.
pub fn for_placeholders(text: &str) -> String {
    let mut done = String::new();
    let mut rest = text;
    while let Some((before, inside)) = rest.split_once('<')
        && let Some((name, after)) = inside.split_once('>')
    {
        done += before;
        done += &new(&format!("the placeholder <{name}>"));
        rest = after;
    }
    done + rest
}

/// The reason why a text with a hole cannot be judged. `None` if the text has no hole.
pub fn reason_in(text: &str) -> Option<String> {
    name_in(text).map(unknown_value)
}
