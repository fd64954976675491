//! Recognising the files of Delta and Iceberg tables and of other data sets, mostly by their names.

use std::io::{BufReader, Read};
use std::path::Path;

use s3diode_types::{OUT, S3Url, WORK};
use serde::Deserialize;

/// Bounds the memory for reading an Iceberg metadata file. A real file has a few megabytes at most.
const MAX_METADATA_BYTES: u64 = 64 << 20;
const DELTA_LOG: &str = "/_delta_log/";
const DELTA_VERSION_DIGITS: usize = 20;
const ICEBERG_ENDINGS: [&str; 2] = [".metadata.json", ".metadata.json.gz"];
const DATA_EXTENSIONS: [&str; 5] = ["parquet", "parq", "pq", "orc", "avro"];
/// Readers start from files with these names, so each is released after the files that it refers to.
const POINTERS: [&str; 8] = [
    "_last_checkpoint",
    "version-hint.text",
    "zarr.json",
    ".zarray",
    ".zgroup",
    ".zmetadata",
    "_metadata",
    "_common_metadata",
];
/// How the `commitInfo` of a Delta vacuum begins its operation, which is `VACUUM START` or `VACUUM END`.
const VACUUM_OPERATION: &[u8] = br#""operation":"VACUUM"#;
/// A vacuum's commit has no other action than its `commitInfo`, so a larger commit is not a vacuum's.
pub const MAX_VACUUM_COMMIT_BYTES: u64 = 4096;
/// Every SQLite database starts with these bytes.
pub const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// The order in which a release makes its changes. Wherever the release stops, no object refers to
/// an object that has not arrived yet, or that has been deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Objects that belong to no later phase, and that replace no frozen object.
    Data,
    /// Objects that belong to no later phase, and that replace frozen objects.
    ReplacedData,
    /// The files that each define a version of a table.
    Commits,
    /// The other files of a Delta log, such as checkpoints.
    RestOfLog,
    /// The files from which readers start.
    Pointers,
    /// `_SUCCESS` files, which tell readers that a job's output is complete.
    Success,
    Deletes,
    /// Objects that the code wrote again as they were at the freeze. They need no request.
    Unchanged,
}

/// A file in the log of a Delta table, or a metadata file of an Iceberg table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogFile<'a> {
    /// The table's folder, with its final slash.
    pub table: &'a str,
    /// The version of the table that the file's name gives. Every commit has a version.
    pub version: Option<u64>,
    /// The file defines a version of the table.
    pub is_commit: bool,
    /// The file is the table's first commit.
    pub starts_table: bool,
    /// The name has a random part, and readers follow the commit only once a catalog names it.
    pub needs_catalog: bool,
}

impl<'a> LogFile<'a> {
    /// `path` is a full URL or a local path.
    pub fn of(path: &'a str) -> Option<Self> {
        Self::of_delta(path).or_else(|| Self::of_iceberg(path))
    }

    /// A Delta commit is `_delta_log/VERSION.json`, and the versions count from 0.
    fn of_delta(path: &'a str) -> Option<Self> {
        let slash = path.rfind(DELTA_LOG)?;
        let name = &path[slash + DELTA_LOG.len()..];
        let (digits, extension) = name.split_once('.').unwrap_or((name, ""));
        let version = if digits.len() == DELTA_VERSION_DIGITS {
            digits.parse().ok()
        } else {
            None
        };
        let is_commit = version.is_some() && extension == "json";
        Some(Self {
            table: &path[..=slash],
            version,
            is_commit,
            starts_table: is_commit && version == Some(0),
            needs_catalog: false,
        })
    }

    /// An Iceberg table starts with `metadata/00000-UUID.metadata.json` if it has a catalog, and
    /// otherwise with `metadata/v1.metadata.json`.
    fn of_iceberg(path: &'a str) -> Option<Self> {
        let (folder, name) = split(path);
        let table = folder.strip_suffix("metadata/")?;
        if !table.ends_with('/') {
            return None;
        }
        if !ICEBERG_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            return None;
        }
        let digits = name.trim_start_matches('v').split(['-', '.']).next()?;
        let version: u64 = digits.parse().ok()?;
        let needs_catalog = !name.starts_with('v');
        let first_version = if needs_catalog { 0 } else { 1 };
        Some(Self {
            table,
            version: Some(version),
            is_commit: true,
            starts_table: version == first_version,
            needs_catalog,
        })
    }
}

impl Phase {
    /// The phase of an upload, as far as its full URL or path at the destination decides that.
    pub fn of(path: &str, is_replacement: bool) -> Self {
        let (_, name) = split(path);
        if name == "_SUCCESS" {
            return Self::Success;
        }
        if POINTERS.contains(&name) {
            return Self::Pointers;
        }
        match LogFile::of(path) {
            Some(file) if file.is_commit => Self::Commits,
            Some(_) => Self::RestOfLog,
            None if is_replacement => Self::ReplacedData,
            None => Self::Data,
        }
    }
}

/// Whether readers take this file together with the other files in its folder.
pub fn is_of_a_data_set(path: &str) -> bool {
    let (_, name) = split(path);
    // Any of the extensions counts, as in `part-0.parquet.gz`.
    let mut extensions = name.split('.').skip(1);
    extensions.any(is_data_extension) || LogFile::of(path).is_some()
}

fn is_data_extension(extension: &str) -> bool {
    DATA_EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// Whether these are the contents of a Delta commit that records a vacuum.
pub fn records_vacuum(commit: &[u8]) -> bool {
    let mut windows = commit.windows(VACUUM_OPERATION.len());
    windows.any(|window| window == VACUUM_OPERATION)
}

/// Splits a path into its folder, with the final slash, and its last part.
pub fn split(path: &str) -> (&str, &str) {
    match path.rfind('/') {
        Some(slash) => path.split_at(slash + 1),
        None => ("", path),
    }
}

/// The folder of a path, with the final slash.
pub fn folder_of(path: &str) -> &str {
    let (folder, _) = split(path);
    folder
}

/// The violation of an Iceberg metadata file that places its table at a path of the sandbox. After
/// a release, no reader could find the files of that table. `None` for any other object.
pub fn misplaced_table(url: &S3Url, contents: impl Read) -> Option<String> {
    #[derive(Deserialize)]
    struct Metadata {
        location: String,
    }
    if !url.key.ends_with(".metadata.json") {
        return None;
    }
    let reader = BufReader::new(contents.take(MAX_METADATA_BYTES));
    let metadata: Metadata = serde_json::from_reader(reader).ok()?;
    let location = Path::new(metadata.location.trim_start_matches("file:"));
    if !location.starts_with(WORK) && !location.starts_with(OUT) {
        return None;
    }
    let why = "its table's location is a path that exists only in the sandbox; give the warehouse a relative path or an s3:// URL";
    Some(why.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_phase() {
        for (name, phase) in [
            ("part-0.parquet", Phase::Data),
            ("metadata/snap-1.avro", Phase::Data),
            ("metadata/report.metadata.json", Phase::Data),
            ("_delta_log/00000000000000000007.json", Phase::Commits),
            ("metadata/00002-abc.gz.metadata.json", Phase::Commits),
            (
                "_delta_log/00000000000000000007.checkpoint.parquet",
                Phase::RestOfLog,
            ),
            ("_delta_log/_last_checkpoint", Phase::Pointers),
            ("a/zarr.json", Phase::Pointers),
            ("_SUCCESS", Phase::Success),
        ] {
            assert_eq!(
                Phase::of(&format!("s3://b/t/{name}"), false),
                phase,
                "{name}"
            );
        }
    }

    #[test]
    fn only_a_first_commit_starts_a_table() {
        for (name, starts_table) in [
            ("_delta_log/00000000000000000000.json", true),
            ("_delta_log/00000000000000000000.crc", false),
            ("_delta_log/00000000000000000001.json", false),
            ("metadata/00000-abc.metadata.json", true),
            ("metadata/00001-abc.metadata.json", false),
            ("metadata/v1.metadata.json", true),
        ] {
            let path = format!("s3://b/t/{name}");
            let file = LogFile::of(&path).unwrap();
            assert_eq!(
                (file.table, file.starts_table),
                ("s3://b/t/", starts_table),
                "{name}"
            );
        }
    }
}
