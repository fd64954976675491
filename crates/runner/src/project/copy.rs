//! The copy of a project in one sandbox's work folder.
//!
//! Init makes every entry from inside the sandbox, so a link of the project cannot lead a write to
//! the host.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_sandbox::{Edit, Editor, Folder, Stamp};
use s3diode_types::{Error, Result};

use super::entry::{Entry, Kind};
use super::kept::Kept;

const BUFFER_BYTES: u64 = 256 << 10;

/// Paths in the work folder that something other than the project has a claim to.
#[derive(Debug, Default)]
pub struct Claims {
    paths: BTreeSet<PathBuf>,
    /// The folders above those paths.
    folders: BTreeSet<PathBuf>,
}

impl Claims {
    pub fn add(&mut self, path: impl Into<PathBuf>) {
        let path = path.into();
        self.folders
            .extend(path.ancestors().skip(1).map(Path::to_owned));
        self.paths.insert(path);
    }

    /// Whether the entry is at or below a claimed path, or is in the way to a claimed path.
    fn exclude(&self, entry: &Entry) -> bool {
        let path = Path::new(&entry.name);
        let is_in_the_way = !entry.is_folder() && self.folders.contains(path);
        is_in_the_way || path.ancestors().any(|above| self.paths.contains(above))
    }
}

#[derive(Debug)]
pub struct ProjectCopy {
    /// The project's folder on the host.
    pub root: PathBuf,
    folder: Folder,
    /// The paths of the outputs, the mounts and the command line's files.
    taken: Claims,
    /// The paths of the work files that an earlier connection has stored.
    stored: Claims,
    /// The entries that the code of an earlier connection has removed or replaced.
    gone: BTreeSet<String>,
    /// The entries that were made, each file with its stamp.
    made: Vec<(Entry, Option<Stamp>)>,
    /// Only a named conversation keeps its project.
    kept: Option<Kept>,
}

impl ProjectCopy {
    pub(super) fn new(
        root: PathBuf,
        folder: Folder,
        taken: Claims,
        stored: Claims,
        gone: BTreeSet<String>,
    ) -> Self {
        Self {
            root,
            folder,
            taken,
            stored,
            gone,
            made: Vec::new(),
            kept: None,
        }
    }

    /// Has [`ProjectCopy::keep_removals`] store its findings with the frozen project.
    pub(super) fn report_to(&mut self, kept: Option<Kept>) {
        self.kept = kept;
    }

    /// Makes an entry in the work folder, unless it is gone or something else has its path.
    pub(super) fn add(
        &mut self,
        entry: &Entry,
        contents: &mut dyn Read,
        editor: &dyn Editor,
    ) -> Result<()> {
        if self.stored.exclude(entry) {
            self.gone.insert(entry.name.clone());
        }
        if self.gone.contains(&entry.name) || self.taken.exclude(entry) {
            io::copy(contents, &mut io::sink()).map_err(|cause| cannot_copy(entry, &cause))?;
            return Ok(());
        }
        let stamp = make(entry, contents, editor).map_err(|cause| cannot_copy(entry, &cause))?;
        self.made.push((entry.clone(), stamp));
        Ok(())
    }

    /// How many files, folders and links the work folder got from the project.
    pub fn entries(&self) -> u64 {
        self.made.len() as u64
    }

    /// Stores which entries the next connection must not get from the frozen project. Call it once
    /// the sandbox is dead and the work files, which include the changed files, are stored.
    pub fn keep_removals(&self) -> Result<()> {
        let Some(kept) = &self.kept else {
            return Ok(());
        };
        let mut gone = self.gone.clone();
        for (entry, stamp) in &self.made {
            if !self.is_intact(entry, stamp.as_ref()) {
                gone.insert(entry.name.clone());
            }
        }
        if gone.is_empty() {
            return Ok(());
        }
        kept.save_gone(&gone)
    }

    fn is_intact(&self, entry: &Entry, stamp: Option<&Stamp>) -> bool {
        let Some(before) = stamp else {
            return self.folder.has(&entry.name);
        };
        let file = self.folder.open(&entry.name);
        let Ok(now) = file.and_then(|file| Stamp::of(&file)) else {
            return false;
        };
        now.file == before.file && now.size == before.size && now.modified == before.modified
    }
}

/// Makes one entry. For a file, it returns the stamp.
fn make(entry: &Entry, contents: &mut dyn Read, editor: &dyn Editor) -> io::Result<Option<Stamp>> {
    let path = entry.name.clone();
    match entry.kind {
        Kind::Folder { mode } => {
            editor.edit(Edit::CreateFolder(path.clone()))?;
            editor.edit(Edit::SetMode { path, mode })?;
            Ok(None)
        }
        Kind::Link { ref target } => {
            let target = target.clone();
            editor.edit(Edit::CreateLink { path, target })?;
            Ok(None)
        }
        Kind::File {
            mode,
            bytes,
            modified,
        } => {
            let mut file = editor.create_file(&path)?;
            let capacity = bytes.clamp(1, BUFFER_BYTES) as usize;
            io::copy(&mut BufReader::with_capacity(capacity, contents), &mut file)?;
            // Root without CAP_FOWNER may not set the time, and the file is of use without it.
            let _ = file.set_modified(modified);
            if file.metadata()?.mode() & 0o777 != mode {
                editor.edit(Edit::SetMode { path, mode })?;
            }
            Stamp::of(&file).map(Some)
        }
    }
}

fn cannot_copy(entry: &Entry, cause: &io::Error) -> Error {
    let message = format!("cannot copy {}: {cause}", entry.name);
    if cause.kind() == io::ErrorKind::StorageFull {
        return Error::limit(message).help("raise --max-work-size");
    }
    Error::io(message).help("run the command again")
}
