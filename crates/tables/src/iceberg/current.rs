//! Finding an Iceberg table's current metadata file without its catalog.
//!
//! A writer first writes a metadata file, and then asks the catalog to point to that file. So the files
//! prove only that a file was current once another file's `metadata-log` names it. The file with the
//! highest version is taken, and only if nothing in the folder suggests that the catalog names another.

use std::collections::{BTreeMap, HashSet};

use s3diode_types::{Error, ErrorKind, Result};

use super::metadata::{ENDINGS, MetadataFile, last_part, metadata_files, version_of};
use crate::files::{Files, LogEntry};

pub const HINT: &str = "metadata/version-hint.text";
const NAME_THE_FILE: &str =
    "ask the table's catalog for the current file, and name it with --table-at PLACE FILE";

/// The contents of `version-hint.text`.
pub struct Hint(String);

impl Hint {
    pub fn read(log: &[LogEntry], files: &dyn Files) -> Result<Option<Self>> {
        if !log.iter().any(|entry| entry.name == HINT) {
            return Ok(None);
        }
        let contents = files.read_one(HINT)?;
        Ok(Some(Self(
            String::from_utf8_lossy(&contents).trim().to_owned(),
        )))
    }

    /// A hint is a version's number, or a file's name with or without its ending.
    pub fn names(&self, name: &str) -> bool {
        let file_name = last_part(name);
        if file_name == self.0 {
            return true;
        }
        for ending in ENDINGS {
            if let Some(stem) = file_name.strip_suffix(ending)
                && (stem == self.0 || stem.strip_prefix('v') == Some(&self.0))
            {
                return true;
            }
        }
        false
    }
}

pub fn find(log: &[LogEntry], hint: Option<&Hint>, files: &dyn Files) -> Result<MetadataFile> {
    let mut by_version: BTreeMap<Option<u64>, Vec<&LogEntry>> = BTreeMap::new();
    for entry in metadata_files(log) {
        by_version
            .entry(version_of(&entry.name))
            .or_default()
            .push(entry);
    }
    let highest = match by_version.pop_last().unwrap_or_default().1.as_slice() {
        [] => return Err(Error::bug("a table without metadata")),
        [only] => *only,
        [first, second, ..] => return Err(ambiguous(first, second, "they have the same version")),
    };
    if let Some(hint) = hint {
        check_hint(hint, highest, log)?;
    }
    let file = read(highest, files)?;

    let line = Line::of(highest, &file);
    let newest = metadata_files(log).max_by_key(|entry| entry.modified);
    for (version, entries) in &by_version {
        for &entry in entries {
            if line.has(&entry.name) {
                continue;
            }
            if line.versions.contains(version) {
                line.check_lost_a_race(entry, &read(entry, files)?)?;
                continue;
            }
            // The file is older than the metadata-log reaches. A table that was dropped and created
            // again, or set back to an earlier file, continues with such low versions. Its files then
            // share a version with an old file, or were written after the highest.
            let is_newest = newest.is_some_and(|newest| newest.name == entry.name);
            let was_written_later = is_newest && entry.modified > highest.modified;
            if version.is_none() || entries.len() > 1 || was_written_later {
                line.check_is_not_later(entry, &read(entry, files)?)?;
            }
        }
    }
    Ok(file)
}

/// A writer updates the hint after its commit, and can fail between the two. So a file beyond the
/// hint may be a commit or the remains of a failed commit.
fn check_hint(hint: &Hint, highest: &LogEntry, log: &[LogEntry]) -> Result<()> {
    if hint.names(&highest.name) {
        return Ok(());
    }
    if let Some(hinted) = metadata_files(log).find(|entry| hint.names(&entry.name)) {
        let cause = format!("{HINT} names the first, and the second has a higher version");
        return Err(ambiguous(hinted, highest, &cause));
    }
    let message = format!(
        "{HINT} says {:?}, and there is no such metadata file",
        hint.0
    );
    Err(Error::not_found(message).help(NAME_THE_FILE))
}

/// The file with the highest version, and the earlier files that its `metadata-log` names.
struct Line<'a> {
    highest: &'a LogEntry,
    file: &'a MetadataFile,
    /// The last parts of the earlier files' names.
    names: HashSet<&'a str>,
    versions: HashSet<Option<u64>>,
}

impl<'a> Line<'a> {
    fn of(highest: &'a LogEntry, file: &'a MetadataFile) -> Self {
        let mut names = HashSet::new();
        let mut versions = HashSet::new();
        for earlier in file.table.metadata_log() {
            names.insert(last_part(&earlier.metadata_file));
            versions.insert(version_of(&earlier.metadata_file));
        }
        Self {
            highest,
            file,
            names,
            versions,
        }
    }

    fn has(&self, path: &str) -> bool {
        self.names.contains(last_part(path))
    }

    /// `rival` has the version of one of the line's files. Writers that race leave such files in any
    /// busy table, and those are harmless: each continues the line, and no file continues them.
    fn check_lost_a_race(&self, entry: &LogEntry, rival: &MetadataFile) -> Result<()> {
        if rival.table.uuid() != self.file.table.uuid() {
            let cause = "they belong to different tables";
            return Err(ambiguous(self.highest, entry, cause));
        }
        if let Some(parent) = rival.table.metadata_log().last()
            && !self.has(&parent.metadata_file)
            && self.versions.contains(&version_of(&parent.metadata_file))
        {
            let cause = "the table's history has forked, and both branches have had commits";
            return Err(ambiguous(self.highest, entry, cause));
        }
        // The times in the files come from the writers' clocks, so the listed times count too.
        if entry.modified > self.highest.modified {
            return Err(self.later(entry));
        }
        self.check_is_not_later(entry, rival)
    }

    fn check_is_not_later(&self, entry: &LogEntry, rival: &MetadataFile) -> Result<()> {
        if rival.table.last_updated_ms() > self.file.table.last_updated_ms() {
            return Err(self.later(entry));
        }
        Ok(())
    }

    fn later(&self, entry: &LogEntry) -> Error {
        let cause = "the first has the highest version, and the second was written later";
        ambiguous(self.highest, entry, cause)
    }
}

/// A failed commit can leave a file that is cut short, and naming the current file avoids that file.
fn read(entry: &LogEntry, files: &dyn Files) -> Result<MetadataFile> {
    MetadataFile::read(&entry.name, files).map_err(|error| match error.kind {
        ErrorKind::Invalid => error.help(NAME_THE_FILE),
        _ => error,
    })
}

fn ambiguous(first: &LogEntry, second: &LogEntry, cause: &str) -> Error {
    let message = format!(
        "either {} or {} could be the table's current metadata file: {cause}",
        first.name, second.name
    );
    Error::invalid(message).help(NAME_THE_FILE)
}
