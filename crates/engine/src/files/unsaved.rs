//! `unsaved.json`: the files that only the sandbox has, so that a crash can say what it lost.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use s3diode_store::RunDir;
use s3diode_store::files::{self, Document, Durability};
use s3diode_types::Result;
use serde::{Deserialize, Serialize};

use super::Files;

const KIND: &str = "unsaved-files";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The record that takes them stays small.
const MAX_PATHS: usize = 100;

/// Files that a thread looks at once a second, until this is dropped.
#[derive(Debug)]
pub struct Watched {
    files: Arc<Mutex<Files>>,
    note: Arc<Mutex<Option<Note>>>,
}

#[derive(Debug)]
struct Note {
    path: PathBuf,
    written: Unsaved,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Unsaved {
    paths: Vec<String>,
}

impl Watched {
    pub fn new(files: Files, dir: &RunDir) -> io::Result<Self> {
        let files = Arc::new(Mutex::new(files));
        let note = Arc::new(Mutex::new(Some(Note {
            path: path(dir),
            written: Unsaved::default(),
        })));
        let weak_files = Arc::downgrade(&files);
        let shared_note = note.clone();
        thread::Builder::new()
            .name("unsaved".into())
            .spawn(move || {
                let mut pause = LOOK_EVERY;
                loop {
                    thread::sleep(pause);
                    let Some(files) = weak_files.upgrade() else {
                        return;
                    };
                    let began = Instant::now();
                    update(&shared_note, &files);
                    // Listing very many files must not take a whole core.
                    pause = LOOK_EVERY.max(began.elapsed().min(LOOK_EVERY) * 10);
                }
            })?;
        Ok(Self { files, note })
    }

    pub fn files(&self) -> MutexGuard<'_, Files> {
        locked(&self.files)
    }

    /// Call it after a collection, so that the note names nothing that has been saved.
    pub fn look_now(&self) {
        update(&self.note, &self.files);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        *locked(&self.note) = None;
    }
}

fn update(note: &Mutex<Option<Note>>, files: &Mutex<Files>) {
    let mut note = locked(note);
    let Some(note) = note.as_mut() else { return };
    let files = locked(files);
    let mut paths = Vec::from_iter(
        files
            .areas
            .iter()
            .flat_map(|area| area.unsaved(&files.limits)),
    );
    paths.extend(files.work.unsaved());
    paths.truncate(MAX_PATHS);
    let unsaved = Unsaved { paths };
    // After a failure the next look tries again.
    if unsaved != note.written
        && Document::new(KIND, &unsaved)
            .save(&note.path, Durability::Lazy)
            .is_ok()
    {
        note.written = unsaved;
    }
}

/// After a crash. A note that a power cut has damaged must not keep the run from being recovered.
pub fn add_to(lost: &mut Vec<String>, dir: &RunDir) {
    let Ok(Some(Unsaved { paths })) = files::load(&path(dir), KIND) else {
        return;
    };
    for path in paths {
        if lost.len() < MAX_PATHS && !lost.contains(&path) {
            lost.push(path);
        }
    }
}

pub fn remove(dir: &RunDir) -> Result<()> {
    files::if_present(fs::remove_file(path(dir)))?;
    Ok(())
}

fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("unsaved.json")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
