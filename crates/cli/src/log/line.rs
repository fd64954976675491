//! Writes one line of a log to standard error, so that hostile text in it stays inert.

use std::io::Write;

use s3diode_types::text::{inert, inert_json};
use serde_json::{Map, Value};

/// The version of the `log` document.
const VERSION: u32 = 1;

/// The form of a command's log lines.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// One JSON object on each line. This is the form of `serve`, whose log is shipped to other
    /// readers and so must not hold anything that the code chose.
    Json,
    Text,
}

/// Writes a `log` document, which has `fields` beside its own.
pub fn write_json(level: &str, message: &str, mut fields: Map<String, Value>) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    fields.insert("version".into(), VERSION.into());
    fields.insert("kind".into(), "log".into());
    fields.insert("time".into(), time.into());
    fields.insert("level".into(), level.into());
    fields.insert("message".into(), message.into());
    write(inert_json(&Value::Object(fields).to_string()));
}

pub fn write_text(text: &str) {
    write(inert(text));
}

/// One write for the whole line keeps the lines of different threads apart.
fn write(mut line: String) {
    line.push('\n');
    // There is nowhere to report that this failed.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
