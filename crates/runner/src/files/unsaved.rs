//! Watching for files that only the sandbox has, so that a crash can say what it lost.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use s3diode_engine::UnsavedNote;
use s3diode_gateway::Gateway;
use s3diode_sandbox::SharedEditor;

use super::folders::Files;
use super::mirror::AreaMirror;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Files that a thread looks at about once a second, until this is dropped.
#[derive(Debug)]
pub struct Watched {
    files: Arc<Mutex<Files>>,
    /// `None` once the watch has ended. The thread then writes nothing more into the run's folder.
    note: Arc<Mutex<Option<UnsavedNote>>>,
}

impl Watched {
    pub fn new(files: Files, note: UnsavedNote) -> io::Result<Self> {
        let watched = Self {
            files: Arc::new(Mutex::new(files)),
            note: Arc::new(Mutex::new(Some(note))),
        };
        let files = Arc::downgrade(&watched.files);
        let note = watched.note.clone();
        thread::Builder::new()
            .name("unsaved".into())
            .spawn(move || watch(&note, &files))?;
        Ok(watched)
    }

    pub fn files(&self) -> MutexGuard<'_, Files> {
        locked(&self.files)
    }

    /// The files, for a whole collection. A collection deletes the old name of a moved object before it
    /// imports the new name. After a crash between the two, only the note shows that a write is missing.
    pub fn files_to_collect(&self) -> MutexGuard<'_, Files> {
        let can_delete_frozen = self.files().shows_an_update();
        if can_delete_frozen {
            self.look_now();
        }
        self.files()
    }

    /// From now on, the gateway's requests keep the areas and the outbox in step.
    pub fn mirror(&self, gateway: &Gateway, editor: SharedEditor) {
        let files = Arc::downgrade(&self.files);
        gateway.set_mirror(Box::new(AreaMirror { files, editor }));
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

fn watch(note: &Mutex<Option<UnsavedNote>>, files: &Weak<Mutex<Files>>) {
    let mut pause = LOOK_EVERY;
    loop {
        thread::sleep(pause);
        let Some(files) = files.upgrade() else {
            return;
        };
        let began = Instant::now();
        update(note, &files);
        // Listing very many files must not take a whole core, so a slow look is followed by a longer pause.
        pause = (began.elapsed() * 10).clamp(LOOK_EVERY, LOOK_EVERY * 10);
    }
}

fn update(note: &Mutex<Option<UnsavedNote>>, files: &Mutex<Files>) {
    if let Some(note) = locked(note).as_mut() {
        note.update(locked(files).unsaved());
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
