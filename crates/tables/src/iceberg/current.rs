//! Finding an Iceberg table's current metadata file without its catalog.
//!
//! `version-hint.text` decides if it exists. Otherwise the file with the highest version is taken,
//! unless the folder shows that the catalog could name another file.

use std::collections::{BTreeMap, HashSet};

use s3diode_types::{Error, Result};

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

pub struct Current {
    pub file: MetadataFile,
    pub warning: Option<String>,
}

pub fn find(log: &[LogEntry], hint: Option<&Hint>, files: &dyn Files) -> Result<Current> {
    match hint {
        Some(hint) => by_hint(log, hint, files),
        None => by_highest_version(log, files),
    }
}

fn by_hint(log: &[LogEntry], hint: &Hint, files: &dyn Files) -> Result<Current> {
    let mut hinted = metadata_files(log).filter(|entry| hint.names(&entry.name));
    let Some(entry) = hinted.next() else {
        let message = format!(
            "{HINT} says {:?}, and there is no such metadata file",
            hint.0
        );
        return Err(Error::not_found(message).help(NAME_THE_FILE));
    };
    if let Some(other) = hinted.next() {
        return Err(ambiguous(&entry.name, &other.name));
    }
    let mut warning = None;
    if let Some(highest) = metadata_files(log).max_by_key(|entry| version_of(&entry.name))
        && version_of(&highest.name) > version_of(&entry.name)
    {
        warning = Some(format!(
            "{HINT} was followed, although {} is later",
            highest.name
        ));
    }
    let file = MetadataFile::read(&entry.name, files)?;
    Ok(Current { file, warning })
}

fn by_highest_version(log: &[LogEntry], files: &dyn Files) -> Result<Current> {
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
        [first, second, ..] => return Err(ambiguous(&first.name, &second.name)),
    };
    let file = MetadataFile::read(&highest.name, files)?;

    // A table that was dropped and created again, or set back to an earlier file, continues with lower
    // versions. Its files then share a version with an old file, or were written after the highest.
    let mut rivals: Vec<&LogEntry> = Vec::new();
    for (version, entries) in &by_version {
        if version.is_none() || entries.len() > 1 {
            rivals.extend(entries);
        }
    }
    if let Some(newest) = metadata_files(log).max_by_key(|entry| entry.modified)
        && newest.modified > highest.modified
    {
        rivals.push(newest);
    }
    check_none_is_later(&file, &rivals, files)?;
    Ok(Current {
        file,
        warning: None,
    })
}

fn check_none_is_later(file: &MetadataFile, rivals: &[&LogEntry], files: &dyn Files) -> Result<()> {
    let earlier = file.table.metadata_log().iter();
    let ancestors: HashSet<&str> = earlier
        .map(|entry| last_part(&entry.metadata_file))
        .collect();
    for rival in rivals {
        if ancestors.contains(last_part(&rival.name)) {
            continue;
        }
        let rival = MetadataFile::read(&rival.name, files)?;
        if rival.table.last_updated_ms() > file.table.last_updated_ms() {
            return Err(ambiguous(&file.name, &rival.name));
        }
    }
    Ok(())
}

fn ambiguous(first: &str, second: &str) -> Error {
    let message = format!("either {first} or {second} could be the table's current metadata file");
    Error::invalid(message).help(NAME_THE_FILE)
}
