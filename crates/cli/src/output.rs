//! Everything that s3diode prints goes through here, so that hostile text stays text.

use std::io::{self, Write};

use s3diode_types::text::{inert, inert_json};
use s3diode_types::{Context, Document, Error, Result, Verdict};
use serde::Serialize;

const JSON_BUFFER_BYTES: usize = 64 << 10;

/// Lines that are safe for a terminal, because their control characters are spelled out.
#[derive(Debug, Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, line: impl AsRef<str>) {
        let line = inert(line.as_ref());
        self.0 += line.trim_end_matches(' ');
        self.0.push('\n');
    }

    pub fn error(&mut self, error: &Error) {
        self.line(format!("error: {}", error.message));
        if let Some(help) = &error.help {
            self.line(format!("  help: {help}"));
        }
    }

    /// Adds the verdict and its meaning. What `Contained` means depends on what was checked, so the
    /// caller gives the rest of that line as `contained`.
    pub fn verdict(&mut self, verdict: Verdict, contained: &str) {
        let meaning = match verdict {
            Verdict::TwoWay => {
                ". S3 can carry instructions into this sandbox, and results out of it."
            }
            Verdict::Inbound => ". S3 can carry instructions into this sandbox.",
            Verdict::Outbound => ". S3 can carry results out of this sandbox.",
            Verdict::Contained => contained,
            Verdict::Unknown => ". The evidence is not enough to call this sandbox contained.",
        };
        self.line(format!("verdict: {}{meaning}", verdict.as_str()));
    }

    /// Adds a table, in which each column is as wide as its widest cell.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        // Spelling out a control character makes a cell wider, so that comes before the measuring.
        let mut inert_rows: Vec<Vec<String>> = Vec::new();
        for row in rows {
            inert_rows.push(row.iter().map(|cell| inert(cell)).collect());
        }
        let widths = column_widths(&inert_rows);
        for row in &inert_rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line += &format!("{cell:width$}  ");
            }
            self.line(line);
        }
    }

    /// Adds an empty line, the heading and the items. If there are no items, it adds nothing.
    pub fn list(&mut self, heading: &str, items: impl IntoIterator<Item: AsRef<str>>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.line("");
                self.line(format!("{heading}:"));
            }
            self.line(format!("  - {}", item.as_ref()));
        }
    }

    pub fn to_stdout(&self) -> Result<()> {
        printed(self.write_to(io::stdout().lock()))
    }

    /// Ignores a failure, since there is nowhere left to report it.
    pub fn to_stderr(&self) {
        let _ = self.write_to(io::stderr().lock());
    }

    fn write_to(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all(self.0.as_bytes())?;
        out.flush()
    }
}

/// The most characters in a cell of each column. The rows may differ in length.
fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.chars().count().max(*width);
        }
    }
    widths
}

/// Writes a JSON document of this kind. The document is streamed and never whole in memory, since
/// the sandboxed code decides how long a receipt is.
pub fn write_json(out: impl Write, kind: &str, body: impl Serialize) -> io::Result<()> {
    write_inert(out, Document::new(kind, body))
}

fn write_inert(out: impl Write, value: impl Serialize) -> io::Result<()> {
    let mut out = InertJson(io::BufWriter::with_capacity(JSON_BUFFER_BYTES, out));
    serde_json::to_writer_pretty(&mut out, &value)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// Passes JSON on, and escapes the characters that JSON allows in a string but a terminal acts on.
///
/// serde_json never splits a character between two writes, so each piece can be escaped alone.
struct InertJson<W>(W);

impl<W: Write> Write for InertJson<W> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        // serde_json has already escaped the control characters below DEL, which is 0x7f.
        if piece.iter().all(|byte| *byte < 0x7f) {
            self.0.write_all(piece)?;
        } else {
            let escaped = inert_json(&String::from_utf8_lossy(piece));
            self.0.write_all(escaped.as_bytes())?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints a JSON document of this kind, with s3diode's `version` and `kind` fields.
pub fn json(kind: &str, body: impl Serialize) -> Result<()> {
    printed(write_json(io::stdout().lock(), kind, body))
}

/// Prints JSON in a format that others define, such as SARIF, so without s3diode's own fields.
pub fn foreign_json(value: impl Serialize) -> Result<()> {
    printed(write_inert(io::stdout().lock(), value))
}

/// Prints each value on a line of its own.
pub fn json_lines(values: impl Iterator<Item = serde_json::Value>) -> Result<()> {
    printed(write_json_lines(io::stdout().lock(), values))
}

fn write_json_lines(
    out: impl Write,
    values: impl Iterator<Item = serde_json::Value>,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    for value in values {
        writeln!(out, "{}", inert_json(&value.to_string()))?;
    }
    out.flush()
}

/// Judges the result of printing. A broken pipe is no failure, since it only means that a reader
/// such as `head` has seen enough.
pub fn printed(result: io::Result<()>) -> Result<()> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context(|| "cannot print"),
    }
}

/// Prints an error and its help on standard error.
pub fn error(error: &Error) {
    let mut text = Text::default();
    text.error(error);
    text.to_stderr();
}

/// Prints a note on standard error.
pub fn notice(notice: &str) {
    let mut text = Text::default();
    text.line(format!("note: {notice}"));
    text.to_stderr();
}
