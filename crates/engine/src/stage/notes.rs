//! The metadata of staged objects. With it on the stage, a later freeze on any host needs no request
//! for each object.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use s3diode_types::{Attributes, Error, Result};
use s3diode_upstream::Stage;
use tokio::sync::OnceCell;

use super::names::Names;

/// One freeze reads each note at most once, and writes it at most once.
pub struct Notes {
    stage: Stage,
    names: Names,
    by_hash: Mutex<HashMap<String, Arc<Note>>>,
}

#[derive(Default)]
struct Note {
    read: OnceCell<Option<Attributes>>,
    written: OnceCell<()>,
}

impl Notes {
    pub fn new(stage: Stage, names: Names) -> Self {
        Self {
            stage,
            names,
            by_hash: Mutex::default(),
        }
    }

    pub fn text_of(attributes: &Attributes) -> Result<String> {
        serde_json::to_string(attributes).map_err(Error::bug)
    }

    /// Returns `None` if the note has expired, or does not have its hash.
    pub async fn read(&self, hash: &str) -> Result<Option<Attributes>> {
        let read = || async {
            let Some(bytes) = self.stage.read_document(&Names::note(hash)).await? else {
                return Ok::<_, Error>(None);
            };
            match str::from_utf8(&bytes) {
                Ok(text) if self.names.note_hash(text) == hash => {
                    Ok(serde_json::from_str(text).ok())
                }
                _ => Ok(None),
            }
        };
        let note = self.note(hash);
        Ok(note.read.get_or_try_init(read).await?.clone())
    }

    /// A note that exists is written again, so that it does not expire before a new copy does.
    pub async fn write(&self, text: String) -> Result<()> {
        let hash = self.names.note_hash(&text);
        let write = || async {
            let name = Names::note(&hash);
            self.stage.write_document(&name, text.into()).await?;
            Ok::<_, Error>(())
        };
        self.note(&hash).written.get_or_try_init(write).await?;
        Ok(())
    }

    fn note(&self, hash: &str) -> Arc<Note> {
        let mut by_hash = self.by_hash.lock().unwrap_or_else(PoisonError::into_inner);
        by_hash.entry(hash.to_owned()).or_default().clone()
    }
}
