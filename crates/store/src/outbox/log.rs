//! The record of commits and deletes from which an outbox is sealed, whether or not its process lived.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use s3diode_types::Result;
use serde::{Deserialize, Serialize};

use super::blob::BlobRef;
use super::{Object, Objects, is_marker};
use crate::files::{self, Document, Durability, write_line};

const KIND: &str = "outbox-log";
/// How many outdated lines the log may hold beyond one for each object.
const SLACK_LINES: usize = 10_000;

pub(super) fn path(outbox: &Path) -> PathBuf {
    outbox.join("log.jsonl")
}

#[derive(Debug)]
pub(super) struct Log {
    outbox: PathBuf,
    file: File,
    /// Each line is written here, so one that a full disk tore is overwritten by the next.
    end: u64,
    lines: usize,
}

/// Without `parts`, a delete.
#[derive(Serialize, Deserialize)]
struct Line {
    path: String,
    parts: Option<Vec<BlobRef>>,
}

impl Line {
    fn new(path: &str, object: Option<&Object>) -> Self {
        let parts = object.map(|object| object.parts.iter().map(|part| part.reference()).collect());
        Self { path: path.to_owned(), parts }
    }
}

impl Log {
    /// Starts the log afresh, with one line for each of `objects`.
    pub fn create(outbox: &Path, objects: &Objects) -> io::Result<Self> {
        let mut handle = None;
        files::replace(&path(outbox), Durability::Lazy, |out| {
            write_line(out, &Document::new(KIND, ()))?;
            for (path, object) in objects.iter().filter(|(path, _)| !is_marker(path)) {
                write_line(out, &Line::new(path, Some(object)))?;
            }
            // Taken before the rename, so that nothing can fail between the old log's end and this one's use.
            io::Write::flush(out)?;
            handle = Some((out.get_ref().try_clone()?, out.get_ref().metadata()?.len()));
            Ok(())
        })?;
        let (file, end) = handle.ok_or(io::ErrorKind::Other)?;
        Ok(Self { outbox: outbox.to_owned(), file, end, lines: objects.len() })
    }

    /// `before` is what the log has come to so far.
    pub fn append(&mut self, path: &str, object: Option<&Object>, before: &Objects) -> io::Result<()> {
        if self.lines > 2 * before.len() + SLACK_LINES {
            *self = Self::create(&self.outbox, before)?;
        }
        let mut line = Vec::with_capacity(path.len() + 128);
        write_line(&mut line, &Line::new(path, object))?;
        self.file.write_all_at(&line, self.end)?;
        (self.end, self.lines) = (self.end + line.len() as u64, self.lines + 1);
        Ok(())
    }
}

#[derive(Debug, Default)]
pub(super) struct Replayed {
    pub objects: BTreeMap<String, Vec<BlobRef>>,
    /// Lines that a power cut left unreadable.
    pub damaged: u64,
}

/// A last line without its end belongs to a write that was never acknowledged.
pub(super) fn replay(outbox: &Path) -> Result<Replayed> {
    let mut replayed = Replayed::default();
    let Some(file) = files::if_present(File::open(path(outbox)))? else { return Ok(replayed) };
    let (mut log, mut text) = (BufReader::new(file), Vec::new());
    if log.read_until(b'\n', &mut text)? > 0 {
        files::check_version(text.as_slice(), KIND)?;
    }
    loop {
        text.clear();
        log.read_until(b'\n', &mut text)?;
        if !text.ends_with(b"\n") {
            return Ok(replayed);
        }
        match serde_json::from_slice(&text) {
            Ok(Line { path, parts: Some(parts) }) => _ = replayed.objects.insert(path, parts),
            Ok(Line { path, parts: None }) => _ = replayed.objects.remove(&path),
            Err(_) => replayed.damaged += 1,
        }
    }
}
