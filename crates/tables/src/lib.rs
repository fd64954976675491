//! Which files make up one snapshot of a Delta or Iceberg table.
//!
//! A table's metadata is hostile input. This crate and its libraries reach the table only through
//! [`Files`], by names below the table's place. They can panic and can use any amount of memory, so
//! call [`select`] only in a confined process. They start no thread.

#![forbid(unsafe_code)]

mod delta;
mod files;
mod iceberg;
mod parquet;
mod roots;
mod selection;

use std::sync::Arc;

use s3diode_types::{Error, Result};

pub use crate::files::{Files, LogEntry, MAX_FILE_BYTES, MAX_READS_AT_ONCE};
pub use crate::parquet::{FileEnds, ParquetColumn, ParquetRows, first_parquet_rows};
pub use crate::selection::{Format, FoundBy, Query, Selected};

/// The folders below a table that hold its log, for Delta and for Iceberg.
const LOG_FOLDERS: [&str; 2] = [delta::LOG_FOLDER, iceberg::METADATA_FOLDER];

/// Whether [`select`] has to be told about the object with this name.
pub fn is_log_entry(name: &str) -> bool {
    LOG_FOLDERS.iter().any(|folder| name.starts_with(folder))
}

/// Finds the snapshot that `query` asks for, and passes each of its files to [`Files::keep`].
/// `log` has every object of the place for which [`is_log_entry`] is true, sorted by name.
pub fn select(query: &Query, log: &[LogEntry], files: Arc<dyn Files>) -> Result<Selected> {
    // A table with both logs is read as Delta, unless the version is the name of an Iceberg file.
    let names_iceberg_file = query
        .version
        .as_deref()
        .is_some_and(iceberg::is_metadata_name);
    if delta::is_table(log) && !names_iceberg_file {
        return delta::select(query, log, files);
    }
    if iceberg::is_table(log) {
        return iceberg::select(query, log, &*files);
    }
    let error = Error::not_found(
        "it is not a Delta or Iceberg table: it has no commit in _delta_log/, and no metadata/*.metadata.json",
    );
    Err(error.help("name the table's own folder, or give the place with --in"))
}
