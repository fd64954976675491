//! Everything that s3diode prints goes through here, so that hostile text stays text.

use std::io::{self, Write};

use s3diode_engine::Document;
use s3diode_types::text::{inert, inert_json};
use s3diode_types::{Context, Error, Result};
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
        error.help.iter().for_each(|help| self.line(format!("  help: {help}")));
    }

    pub fn json(kind: &str, body: impl Serialize) -> Result<Self> {
        let json = serde_json::to_string_pretty(&Document::new(kind, body)).map_err(Error::bug)?;
        Ok(Self(inert_json(&json) + "\n"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn to_stdout(&self) -> Result<()> {
        printed(io::stdout().write_all(self.as_bytes()).and_then(|()| io::stdout().flush()))
    }

    /// There is nowhere to report that this failed.
    pub fn to_stderr(&self) {
        let _ = io::stderr().write_all(self.as_bytes());
    }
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
