//! The copy of a project in one sandbox's work folder.
//!
//! Init makes every entry from inside the sandbox, so a link of the project cannot lead a write to
//! the host.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_gateway::Gateway;
use s3diode_sandbox::{Edit, Editor, Folder, Stamp};
use s3diode_types::{Error, Result};

use super::entry::{Entry, Kind};
use super::inputs::{self, Allowance, LocalInput, Shown};
use super::kept::Kept;
use crate::files::Work;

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
    inputs: Vec<LocalInput>,
}

impl ProjectCopy {
    pub(super) fn new(
        root: PathBuf,
        folder: Folder,
        taken: Claims,
        stored: Claims,
        gone: BTreeSet<String>,
        inputs: Vec<LocalInput>,
    ) -> Self {
        Self {
            root,
            folder,
            taken,
            stored,
            gone,
            made: Vec::new(),
            kept: None,
            inputs,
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
        if !self.admit(entry) {
            io::copy(contents, &mut io::sink()).map_err(|cause| cannot_copy(entry, &cause))?;
            return Ok(());
        }
        let stamp = make(entry, contents, editor).map_err(|cause| cannot_copy(entry, &cause))?;
        self.made.push((entry.clone(), stamp));
        Ok(())
    }

    /// Whether the entry is to be made. An entry that a stored work file replaces is noted as gone.
    fn admit(&mut self, entry: &Entry) -> bool {
        if self.stored.exclude(entry) {
            self.gone.insert(entry.name.clone());
        }
        let mut paths = Path::new(&entry.name).ancestors().filter_map(Path::to_str);
        let is_gone = paths.any(|path| self.gone.contains(path));
        !is_gone && !self.taken.exclude(entry)
    }

    /// Fails if the project has a local input. Call it if `/in` lacks the inputs, with the reason.
    pub fn refuse_inputs(&self, why: &str) -> Result<()> {
        match self.inputs.first() {
            Some(input) => Err(input.cannot_show(why)),
            None => Ok(()),
        }
    }

    /// Shows the frozen local inputs at their paths in the project, and returns notices about them.
    /// Call it after the work files are restored, because it makes the inputs' folders read-only.
    pub fn show_inputs(
        &mut self,
        gateway: &Gateway,
        work: &mut Work,
        editor: &dyn Editor,
    ) -> Result<Vec<String>> {
        let first_new = self.made.len();
        let mut free_bytes = work.capacity();
        for (entry, _stamp) in &self.made {
            free_bytes = free_bytes.saturating_sub(entry.bytes());
        }
        let mut allowance = Allowance::new(free_bytes);
        let mut notices = Vec::new();
        for input in self.inputs.clone() {
            // Nothing may be made through a link, which stands for an outer input or was left by an
            // earlier connection.
            let mut above = Path::new(&input.name)
                .ancestors()
                .skip(1)
                .filter_map(Path::to_str);
            if above.any(|path| self.folder.link_target(path).is_ok()) {
                continue;
            }
            let shown = match self.folder.link_target(&input.name) {
                Ok(_) => input.as_one_link(),
                Err(_) => input.show(gateway.manifest(), &mut allowance),
            };
            if self.add_input(&shown, gateway, editor)? {
                notices.extend(shown.notice);
            }
        }
        for (entry, stamp) in &self.made[first_new..] {
            work.note_input(&entry.name, *stamp);
            // The folder of an output inside the input is yet to be made.
            if entry.is_folder() && !self.taken.folders.contains(Path::new(&entry.name)) {
                let path = entry.name.clone();
                let mode = inputs::FOLDER_MODE;
                let changed = editor.edit(Edit::SetMode { path, mode });
                changed.map_err(|cause| cannot_copy(entry, &cause))?;
            }
        }
        Ok(notices)
    }

    /// Makes the entries of one input, and returns whether there were any to make.
    fn add_input(
        &mut self,
        shown: &Shown<'_>,
        gateway: &Gateway,
        editor: &dyn Editor,
    ) -> Result<bool> {
        let mut is_first = true;
        for (entry, object) in &shown.entries {
            if !self.admit(entry) {
                continue;
            }
            let cannot = |cause| cannot_copy(entry, &cause);
            // The project may ignore the folders above the input.
            if is_first && let Some((above, _name)) = entry.name.rsplit_once('/') {
                let folder = Edit::CreateFolder(above.to_owned());
                editor.edit(folder).map_err(cannot)?;
            }
            is_first = false;
            let mut contents = inputs::contents(gateway, object.as_ref()).map_err(cannot)?;
            match make(entry, &mut contents, editor) {
                Ok(stamp) => self.made.push((entry.clone(), stamp)),
                // The entry came back with the work files, or with an input that contains it.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                    if matches!(entry.kind, Kind::Link { .. }) {
                        self.made.push((entry.clone(), None));
                    }
                }
                Err(cause) => return Err(cannot(cause)),
            }
        }
        Ok(!is_first)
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
        match (&entry.kind, stamp) {
            (Kind::Folder { .. }, _) => self.folder.has_folder(&entry.name),
            (Kind::Link { target }, _) => {
                let now = self.folder.link_target(&entry.name);
                now.is_ok_and(|now| now == *target)
            }
            (Kind::File { .. }, Some(before)) => self.is_same_file(&entry.name, before),
            (Kind::File { .. }, None) => false,
        }
    }

    fn is_same_file(&self, name: &str, before: &Stamp) -> bool {
        let file = self.folder.open(name);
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
