//! What a lock says about the snapshots of its tables, since a freeze from a lock reads no metadata.

use s3diode_config::Source;
use s3diode_store::Manifest;
use s3diode_tables::Format;
use s3diode_types::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::receipt::FrozenTable;
use crate::table_formats::LogFile;

/// What a new lock is to say about this input's snapshot. `chosen` has the tables that were listed.
pub fn snapshot_for_lock(source: &Source, chosen: &[&FrozenTable]) -> Option<Value> {
    if source.pinned.is_some() {
        return source.snapshot.clone();
    }
    source.table.as_ref()?;
    let url = source.url.to_string();
    let table = chosen.iter().find(|table| table.url == url)?;
    serde_json::to_value(table).ok()
}

/// The snapshots that a lock states. The lock's digest does not cover them, so each is compared with
/// the names that the lock pins.
pub fn locked_tables(sources: &[Source], manifest: &Manifest) -> Result<Vec<FrozenTable>> {
    let mut tables = Vec::new();
    for source in sources {
        let Some(snapshot) = &source.snapshot else {
            continue;
        };
        match FrozenTable::deserialize(snapshot) {
            Ok(table) if is_pinned(&table, source, manifest) => tables.push(table),
            _ => {
                let message = format!(
                    "the lock's snapshot of {} is not the one that its objects make up",
                    source.url
                );
                return Err(Error::damaged(message).help("make it again with `s3diode freeze`"));
            }
        }
    }
    Ok(tables)
}

fn is_pinned(table: &FrozenTable, source: &Source, manifest: &Manifest) -> bool {
    if table.url != source.url.to_string() {
        return false;
    }
    let root = source.url.path();
    match (table.format, &table.version, &table.metadata_file) {
        (Format::Iceberg, _, Some(name)) => manifest.get(&format!("{root}{name}")).is_some(),
        (Format::Delta, Some(version), None) => match version.parse() {
            Ok(version) => delta_log_ends_at(version, &root, manifest),
            Err(_) => false,
        },
        _ => false,
    }
}

/// Whether the log has a commit or a checkpoint of this version, and no later commit.
fn delta_log_ends_at(version: u64, root: &str, manifest: &Manifest) -> bool {
    let log_folder = format!("{root}_delta_log/");
    let mut has_version = false;
    for input in manifest.from(&log_folder) {
        if !input.path.starts_with(&log_folder) {
            break;
        }
        let Some(file) = LogFile::of(input.path) else {
            continue;
        };
        if file.table != root {
            continue;
        }
        if file.is_commit && file.version > Some(version) {
            return false;
        }
        has_version |= file.version == Some(version);
    }
    has_version
}
