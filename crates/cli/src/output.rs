//! Everything that s3diode prints goes through here, so that hostile text stays text.

use std::io::{self, Write};

use s3diode_types::Document;
use s3diode_types::text::{inert, inert_json};
use s3diode_types::{Context, Error, Result, Verdict};
use serde::Serialize;

/// Lines that are safe for a terminal.
#[derive(Debug, Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.0 += inert(line.as_ref()).trim_end_matches(' ');
        self.0.push('\n');
    }

    pub fn error(&mut self, error: &Error) {
        self.line(format!("error: {}", error.message));
        error
            .help
            .iter()
            .for_each(|help| self.line(format!("  help: {help}")));
    }

    /// `contained` ends the sentence that says so, with how far it holds.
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

    /// Each column is as wide as its widest cell.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        let rows = Vec::from_iter(
            rows.iter()
                .map(|row| Vec::from_iter(row.iter().map(|cell| inert(cell)))),
        );
        let width = |column| {
            rows.iter()
                .filter_map(|row| Some(row.get::<usize>(column)?.chars().count()))
                .max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        for row in &rows {
            self.line(String::from_iter(
                row.iter()
                    .zip(&widths)
                    .map(|(cell, width)| format!("{cell:width$}  ")),
            ));
        }
    }

    /// Prints nothing for no items.
    pub fn list(&mut self, heading: &str, items: impl IntoIterator<Item: AsRef<str>>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.line("");
                self.line(format!("{heading}:"));
            }
            self.line(format!("  - {}", item.as_ref()));
        }
    }

    fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn to_stdout(&self) -> Result<()> {
        printed(
            io::stdout()
                .write_all(self.as_bytes())
                .and_then(|()| io::stdout().flush()),
        )
    }

    /// There is nowhere to report that this failed.
    pub fn to_stderr(&self) {
        let _ = io::stderr().write_all(self.as_bytes());
    }
}

/// Streams a document, since the code decides how long a receipt is.
pub fn write_json(out: impl Write, kind: &str, body: impl Serialize) -> io::Result<()> {
    write_inert(out, Document::new(kind, body))
}

fn write_inert(out: impl Write, value: impl Serialize) -> io::Result<()> {
    /// serde_json writes a string in pieces that each end at a character's end.
    struct Inert<W>(W);
    impl<W: Write> Write for Inert<W> {
        fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
            match piece.iter().all(|byte| *byte < 0x7f) {
                true => self.0.write_all(piece)?,
                false => self
                    .0
                    .write_all(inert_json(&String::from_utf8_lossy(piece)).as_bytes())?,
            }
            Ok(piece.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            self.0.flush()
        }
    }
    let mut out = Inert(io::BufWriter::with_capacity(1 << 16, out));
    serde_json::to_writer_pretty(&mut out, &value)?;
    out.write_all(b"\n").and_then(|()| out.flush())
}

pub fn json(kind: &str, body: impl Serialize) -> Result<()> {
    printed(write_json(io::stdout().lock(), kind, body))
}

/// For a format that has a version and a kind of its own.
pub fn foreign_json(value: impl Serialize) -> Result<()> {
    printed(write_inert(io::stdout().lock(), value))
}

pub fn json_lines(mut values: impl Iterator<Item = serde_json::Value>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    printed(
        values
            .try_for_each(|value| writeln!(out, "{}", inert_json(&value.to_string())))
            .and_then(|()| out.flush()),
    )
}

/// A reader such as `head` that has seen enough is no failure.
pub fn printed(result: io::Result<()>) -> Result<()> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context(|| "cannot print"),
    }
}

pub fn error(error: &Error) {
    let mut text = Text::default();
    text.error(error);
    text.to_stderr();
}

pub fn notice(notice: &str) {
    let mut text = Text::default();
    text.line(format!("note: {notice}"));
    text.to_stderr();
}
