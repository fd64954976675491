//! Finding the metadata file and the snapshot that a named version of an Iceberg table means.

use iceberg::spec::TableMetadata;
use s3diode_types::{Error, Result};

use super::metadata::{METADATA_FOLDER, MetadataFile, find_by_last_part};
use crate::files::{Files, LogEntry};

/// Reads the metadata file that the operator has named, by its URL or by its last part.
pub fn file(typed: &str, log: &[LogEntry], files: &dyn Files) -> Result<MetadataFile> {
    let Some(entry) = find_by_last_part(typed, log) else {
        let error = Error::not_found(format!("the table has no metadata file {typed:?}"));
        return Err(error.help(format!("name a file of its folder {METADATA_FOLDER}")));
    };
    MetadataFile::read(&entry.name, files)
}

/// The snapshot that has this id, or that the branch or tag with this name is at.
pub fn snapshot_id(typed: &str, current: &MetadataFile) -> Result<i64> {
    let table = &current.table;
    if let Ok(id) = typed.parse()
        && table.snapshot_by_id(id).is_some()
    {
        return Ok(id);
    }
    match table.snapshot_for_ref(typed) {
        Some(snapshot) => Ok(snapshot.snapshot_id()),
        None => {
            let message = format!("{} has no snapshot, branch or tag {typed:?}", current.name);
            Err(Error::not_found(message).help("name one that has not expired, or a metadata file"))
        }
    }
}

/// The last of the table's earlier metadata files in which this snapshot was current, and had the schema
/// with which it was written. A reader that opens that file sees what time travel would show.
pub fn file_where_current(
    id: i64,
    table: &TableMetadata,
    log: &[LogEntry],
    files: &dyn Files,
) -> Result<Option<MetadataFile>> {
    let history = table.history();
    let Some(snapshot) = table.snapshot_by_id(id) else {
        return Ok(None);
    };
    let Some(position) = history.iter().rposition(|entry| entry.snapshot_id == id) else {
        return Ok(None);
    };
    // The times only save reads. The contents of each file decide.
    let replaced_at = history
        .get(position + 1)
        .map_or(i64::MAX, |next| next.timestamp_ms);
    let while_current = snapshot.timestamp_ms()..=replaced_at;
    for earlier in table.metadata_log().iter().rev() {
        if !while_current.contains(&earlier.timestamp_ms) {
            continue;
        }
        let Some(entry) = find_by_last_part(&earlier.metadata_file, log) else {
            continue;
        };
        let file = MetadataFile::read(&entry.name, files)?;
        let has_its_schema = snapshot
            .schema_id()
            .is_none_or(|schema| schema == file.table.current_schema_id());
        if file.table.current_snapshot_id() == Some(id) && has_its_schema {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// A reader that just opens the table must not get an answer about another snapshot than `id`. It
/// fails on the current snapshot's manifest list, unless the table has no current snapshot.
pub fn check_plain_read_fails(id: i64, table: &TableMetadata) -> Result<()> {
    if table.current_snapshot().is_some() {
        return Ok(());
    }
    let message = format!(
        "no metadata file has {id} as its current snapshot, and a reader that opens the table would find it empty"
    );
    Err(Error::unsupported(message).help("freeze the whole place with --in"))
}
