//! The parts of a text that are not known, such as a template's parameter or a value that a plan lacks.
//!
//! A hole is its name between two Unicode noncharacters, so it survives joining and JSON. Two holes with
//! one name stand for one value. A file that has those characters itself only makes less of it known.

use std::sync::atomic::{AtomicUsize, Ordering};

const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

pub fn new(name: &str) -> String {
    // A hole may be put into a string of JSON.
    let name = shown(name).replace(|c: char| c.is_control() || "\"\\".contains(c), "'");
    format!("{OPEN}{name}{CLOSE}")
}

/// One that stands for no other's value, even if it has the same name.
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
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| {
        done + &new("") + part.split_once(CLOSE).map_or("", |(_, rest)| rest)
    })
}

pub fn is_in(text: &str) -> bool {
    !text.is_ascii() && text.contains(OPEN)
}

/// What follows the hole that the text starts with.
pub fn after(text: &str) -> Option<&str> {
    Some(
        text.strip_prefix(OPEN)?
            .split_once(CLOSE)
            .map_or("", |(_, rest)| rest),
    )
}

/// The name of the first one.
pub fn name_in(text: &str) -> Option<&str> {
    text.split_once(OPEN)?.1.split(CLOSE).next()
}

pub fn shown(text: &str) -> String {
    text.replace(OPEN, "<").replace(CLOSE, ">")
}

/// A hole for each `<placeholder>`, as example policies have them.
pub fn for_placeholders(text: &str) -> String {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) = rest
        .split_once('<')
        .and_then(|(before, rest)| Some((before, rest.split_once('>')?)))
    {
        done.extend([before, &new(&format!("the placeholder <{name}>"))]);
        rest = after;
    }
    done + rest
}

pub fn reason(name: &str) -> String {
    format!("the value of {name} is not known")
}
