//! The files that the code makes or changes in the work folder. They stay with the run, and no release sends them.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use s3diode_engine::{FileReport, WorkFile};
use s3diode_sandbox::{Editor, Entry, Folder, Stamp};
use s3diode_store::{Archive, ArchivedFile, WorkStore};
use s3diode_types::{Error, Result, RunId};
use serde::Serialize;

/// The folder is listed after every command, and can hold a whole installation.
const MAX_ENTRIES: u64 = 20_000;
const MAX_NAMED: usize = 1000;
const MAX_KEPT_BYTES: u64 = 256 << 20;

type Stamps = BTreeMap<String, Stamp>;

#[derive(Debug)]
pub struct Work {
    folder: Folder,
    /// The paths of the areas in it.
    areas: Vec<String>,
    /// What the host copied in, which it has itself.
    given: Stamps,
    /// What was put back from an earlier connection.
    restored: Stamps,
    /// As of the last [`Work::news`].
    reported: Stamps,
    /// What the folder can hold.
    pub(super) max_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangedFile {
    pub path: String,
    pub bytes: u64,
}

impl Work {
    pub(super) fn new(folder: Folder, areas: Vec<String>, max_bytes: u64) -> Self {
        let mut work = Self {
            folder,
            areas,
            given: Stamps::new(),
            restored: Stamps::new(),
            reported: Stamps::new(),
            max_bytes,
        };
        work.given = work.list().0;
        work
    }

    pub(super) fn leave_out(&mut self, path: &str, stamp: Stamp) {
        self.given.insert(path.to_owned(), stamp);
        // It is no area any more.
        self.areas.retain(|area| area != path);
    }

    /// The code's files, and whether those are all of them.
    pub(super) fn list(&self) -> (Stamps, bool) {
        let skips = |path: &str| {
            path.rsplit('/').next() == Some("__pycache__")
                || self.areas.iter().any(|area| area == path)
        };
        let mut files = Stamps::new();
        let mut is_whole = true;
        for (path, entry) in self.folder.list(MAX_ENTRIES, skips) {
            match entry {
                Entry::File(stamp) if self.given.get(&path) != Some(&stamp) => {
                    _ = files.insert(path, stamp)
                }
                Entry::File(_) | Entry::Special => {}
                Entry::Unreadable(_) => is_whole = false,
            }
        }
        (files, is_whole)
    }

    pub fn all(&self) -> Vec<ChangedFile> {
        changed(&self.list().0, &Stamps::new())
    }

    /// The files that were made or changed since the last call.
    pub fn news(&mut self) -> Vec<ChangedFile> {
        let (files, _) = self.list();
        let news = changed(&files, &self.reported);
        self.reported = files;
        news
    }

    pub(super) fn unsaved(&self) -> Vec<String> {
        changed(&self.list().0, &self.restored)
            .into_iter()
            .map(|file| file.path)
            .collect()
    }

    pub fn open(&self, path: &str) -> io::Result<File> {
        self.folder.open(path)
    }

    pub fn restore(&mut self, archive: &Archive, editor: &dyn Editor) -> Result<()> {
        for (
            index,
            ArchivedFile {
                path,
                is_executable,
                ..
            },
        ) in archive.files.iter().enumerate()
        {
            let restore = || {
                let mut file = editor.create_file(path)?;
                io::copy(&mut archive.read(index)?, &mut file)?;
                if *is_executable {
                    // Root without CAP_FOWNER may not do this.
                    let _ = file.set_permissions(Permissions::from_mode(0o755));
                }
                Stamp::of(&file)
            };
            let stamp = restore().map_err(|cause| {
                Error::io(format!("cannot put the work file {path} back: {cause}"))
                    .help("start from the same folder as before, with the same --max-work-size")
            })?;
            self.restored.insert(path.clone(), stamp);
        }
        self.reported = self.restored.clone();
        Ok(())
    }

    /// Every process is dead. Even if this fails, the report names the files.
    pub fn keep(&self, store: &WorkStore, run: &RunId, report: &mut FileReport) -> Result<()> {
        let (files, is_whole) = self.list();
        report.has_unnamed_work_files = !is_whole || files.len() > MAX_NAMED;
        // A result is more often near the top than inside an unpacked archive or an installation.
        let mut files = Vec::from_iter(files);
        files.sort_by_key(|(path, stamp)| (path.matches('/').count(), stamp.size));
        files.truncate(MAX_NAMED);

        let mut room = MAX_KEPT_BYTES;
        let mut kept = Vec::new();
        report.work_files.clear();
        for (
            path,
            Stamp {
                size,
                is_executable,
                ..
            },
        ) in files
        {
            let is_kept = size <= room && self.open(&path).is_ok();
            if is_kept {
                room -= size;
                kept.push(ArchivedFile {
                    path: path.clone(),
                    bytes: size,
                    is_executable,
                });
            }
            report.work_files.push(WorkFile {
                path,
                bytes: size,
                kept: is_kept,
            });
        }
        report
            .work_files
            .sort_by(|one, other| one.path.cmp(&other.path));
        let saved = store.save(run, &kept, |path| self.open(path));
        for file in &mut report.work_files {
            file.kept &= saved.is_ok();
        }
        saved
    }
}

/// The first of `now` that differ from `before`.
fn changed(now: &Stamps, before: &Stamps) -> Vec<ChangedFile> {
    let changed = now
        .iter()
        .filter(|(path, stamp)| before.get(*path) != Some(stamp));
    changed
        .take(MAX_NAMED)
        .map(|(path, stamp)| ChangedFile {
            path: path.clone(),
            bytes: stamp.size,
        })
        .collect()
}
