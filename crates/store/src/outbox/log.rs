//! The record from which an outbox is sealed, whether or not its process lived.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use s3diode_types::{Attributes, Result};
use serde::{Deserialize, Serialize};

use super::blob::BlobRef;
use super::object::{Changes, Object, Origin, is_marker};
use super::question::{Asked, Question};
use crate::files::{self, Durability, write_line};
use crate::format::Format;

/// Version 2 adds deletes and questions. A reader of version 1 would release without them.
const FORMAT: Format = Format {
    kind: "outbox-log",
    version: 2,
};
/// How many outdated lines the log may hold beyond one for each line that still counts.
const SLACK_LINES: usize = 10_000;

pub(super) fn path(outbox: &Path) -> PathBuf {
    outbox.join("log.jsonl")
}

#[derive(Debug)]
pub(super) struct Log {
    outbox: PathBuf,
    file: File,
    /// Where the last whole line ends. The next line is written there, so it overwrites a line that
    /// a full disk tore.
    end: u64,
    lines: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Line {
    Put {
        path: String,
        #[serde(flatten)]
        object: Logged,
    },
    Asked {
        asked: Question,
    },
    /// A question that no longer counts.
    Settled {
        settled: Question,
    },
    Delete {
        deleted: String,
    },
    /// `parts` is null, which tells this from a Put that is damaged.
    Undo {
        path: String,
        parts: (),
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Logged {
    pub parts: Vec<BlobRef>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Attributes,
    #[serde(default)]
    pub origin: Origin,
}

impl Line {
    pub fn put(path: &str, object: &Object) -> Self {
        let parts = object.parts.iter().map(|part| part.reference()).collect();
        let object = Logged {
            parts,
            attributes: object.attributes.clone(),
            origin: object.origin.clone(),
        };
        Self::Put {
            path: path.to_owned(),
            object,
        }
    }

    pub fn delete(path: &str) -> Self {
        Self::Delete {
            deleted: path.to_owned(),
        }
    }

    pub fn undo(path: &str) -> Self {
        Self::Undo {
            path: path.to_owned(),
            parts: (),
        }
    }
}

impl Log {
    /// Starts the log afresh, with the fewest lines that come to these changes and questions.
    ///
    /// With [`Durability::Synced`], a power cut leaves either the earlier log or all of these lines.
    pub fn create(
        outbox: &Path,
        changes: &Changes,
        asked: &Asked,
        contents: Durability,
    ) -> io::Result<Self> {
        let mut handle = None;
        // A synced replace would also sync the folder, which can fail after the rename. The caller
        // would then go on appending to a log that no longer has a name.
        files::replace(&path(outbox), Durability::Lazy, |out| {
            FORMAT.write_line(out, ())?;
            for question in &asked.questions {
                let line = Line::Asked {
                    asked: question.clone(),
                };
                write_line(out, &line)?;
            }
            for path in &changes.deleted {
                write_line(out, &Line::delete(path))?;
            }
            for (path, object) in &changes.objects {
                if !is_marker(path) {
                    write_line(out, &Line::put(path, object))?;
                }
            }
            // The handle is taken before the rename, so that nothing can fail between the end of the
            // old log and the first use of the new log.
            io::Write::flush(out)?;
            let file = out.get_ref().try_clone()?;
            if contents == Durability::Synced {
                file.sync_all()?;
            }
            let end = file.metadata()?.len();
            handle = Some((file, end));
            Ok(())
        })?;
        let (file, end) = handle.ok_or(io::ErrorKind::Other)?;
        Ok(Self {
            outbox: outbox.to_owned(),
            file,
            end,
            lines: lines_of(changes, asked),
        })
    }

    /// A new log in the place of this one, if most of its lines are outdated.
    pub fn compacted(&self, changes: &Changes, asked: &Asked) -> io::Result<Option<Self>> {
        if self.lines <= 2 * lines_of(changes, asked) + SLACK_LINES {
            return Ok(None);
        }
        // This log may be the only record of a conversation's earlier connections, which are durable.
        Self::create(&self.outbox, changes, asked, Durability::Synced).map(Some)
    }

    pub fn bytes(&self) -> u64 {
        self.end
    }

    pub fn append(&mut self, line: &Line) -> io::Result<()> {
        let mut text = Vec::with_capacity(256);
        write_line(&mut text, line)?;
        self.file.write_all_at(&text, self.end)?;
        self.end += text.len() as u64;
        self.lines += 1;
        Ok(())
    }
}

fn lines_of(changes: &Changes, asked: &Asked) -> usize {
    changes.objects.len() + changes.deleted.len() + asked.questions.len()
}

#[derive(Debug, Default)]
pub(super) struct Replayed {
    pub objects: BTreeMap<String, Logged>,
    pub deleted: BTreeSet<String>,
    pub asked: BTreeSet<Question>,
    /// Lines that a power cut left unreadable.
    pub damaged: u64,
}

/// Reads the log. A last line without its newline is ignored, because that write was never
/// acknowledged.
pub(super) fn replay(outbox: &Path) -> Result<Replayed> {
    let mut replayed = Replayed::default();
    let Some(file) = files::if_present(File::open(path(outbox)))? else {
        return Ok(replayed);
    };
    let mut log = BufReader::new(file);
    let mut text = Vec::new();
    if log.read_until(b'\n', &mut text)? > 0 {
        FORMAT.check_header(text.as_slice())?;
    }
    loop {
        text.clear();
        log.read_until(b'\n', &mut text)?;
        if !text.ends_with(b"\n") {
            return Ok(replayed);
        }
        match serde_json::from_slice(&text) {
            Ok(Line::Put { path, object }) => {
                replayed.deleted.remove(&path);
                replayed.objects.insert(path, object);
            }
            Ok(Line::Delete { deleted }) => {
                replayed.objects.remove(&deleted);
                replayed.deleted.insert(deleted);
            }
            Ok(Line::Undo { path, .. }) => {
                replayed.objects.remove(&path);
                replayed.deleted.remove(&path);
            }
            Ok(Line::Asked { asked }) => {
                replayed.asked.insert(asked);
            }
            Ok(Line::Settled { settled }) => {
                replayed.asked.remove(&settled);
            }
            Err(_) => {
                replayed.damaged += 1;
                // The line may have been a question.
                replayed.asked.insert(Question::Everything);
            }
        }
    }
}
