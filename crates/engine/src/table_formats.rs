//! What a name says about an object's part in a table or a data set.

use std::io::{BufReader, Read};
use std::path::Path;

use s3diode_types::{OUT, S3Url, WORK};
use serde::Deserialize;

/// Bounds the memory for reading an Iceberg metadata file. A real one has a few megabytes at most.
const MAX_METADATA_BYTES: u64 = 64 << 20;
const DELTA_LOG: &str = "/_delta_log/";
const DELTA_VERSION_DIGITS: usize = 20;
const ICEBERG_ENDINGS: [&str; 2] = [".metadata.json", ".metadata.json.gz"];
const DATA_EXTENSIONS: [&str; 5] = ["parquet", "parq", "pq", "orc", "avro"];
/// Readers start from these, so each has to wait for all that it names.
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
pub const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";

/// The order of a release. At each point in it, no object names another that is not there yet or no longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Data,
    ReplacedData,
    Commits,
    RestOfLog,
    Pointers,
    Success,
    Deletes,
    /// These need no request.
    Unchanged,
}

/// A file in the log of a Delta table, or a metadata file of an Iceberg table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogFile<'a> {
    /// The table's folder, with its slash.
    pub table: &'a str,
    pub version: Option<u64>,
    pub is_commit: bool,
    pub starts_table: bool,
    /// No other writer would choose this name. Only a catalog makes such a commit count.
    pub is_unique: bool,
}

impl<'a> LogFile<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        Self::of_delta(path).or_else(|| Self::of_iceberg(path))
    }

    fn of_delta(path: &'a str) -> Option<Self> {
        let at = path.rfind(DELTA_LOG)?;
        let name = &path[at + DELTA_LOG.len()..];
        let (digits, extension) = name.split_once('.').unwrap_or((name, ""));
        let version = if digits.len() == DELTA_VERSION_DIGITS {
            digits.parse().ok()
        } else {
            None
        };
        let is_commit = version.is_some() && extension == "json";
        let starts_table = is_commit && version == Some(0);
        Some(Self {
            table: &path[..=at],
            version,
            is_commit,
            starts_table,
            is_unique: false,
        })
    }

    /// A catalog's tables count from `00000-UUID`, and those without one from `v1`.
    fn of_iceberg(path: &'a str) -> Option<Self> {
        let (folder, name) = split(path);
        let table = folder
            .strip_suffix("metadata/")
            .filter(|table| table.ends_with('/'))?;
        if !ICEBERG_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            return None;
        }
        let is_unique = !name.starts_with('v');
        let version: u64 = name
            .trim_start_matches('v')
            .split(['-', '.'])
            .next()?
            .parse()
            .ok()?;
        let starts_table = version == if is_unique { 0 } else { 1 };
        Some(Self {
            table,
            version: Some(version),
            is_commit: true,
            starts_table,
            is_unique,
        })
    }
}

impl Phase {
    /// For an object that is written. `path` is its full URL or path at the destination.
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

/// Whether readers take this file together with the others in its folder.
pub fn is_of_a_data_set(path: &str) -> bool {
    let (_, name) = split(path);
    let mut extensions = name.split('.').skip(1);
    let is_data = extensions.any(|one| {
        DATA_EXTENSIONS
            .iter()
            .any(|known| one.eq_ignore_ascii_case(known))
    });
    is_data || LogFile::of(path).is_some()
}

/// The folder with its slash, and the last part.
pub fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |at| at + 1))
}

/// Why an Iceberg table's metadata file may not leave, if it names the table's files by a path of the sandbox.
pub fn misplaced_table(url: &S3Url, contents: impl Read) -> Option<String> {
    #[derive(Deserialize)]
    struct Metadata {
        location: String,
    }
    if !url.key.ends_with(".metadata.json") {
        return None;
    }
    let metadata: Metadata =
        serde_json::from_reader(BufReader::new(contents.take(MAX_METADATA_BYTES))).ok()?;
    let path = Path::new(metadata.location.trim_start_matches("file:"));
    (path.starts_with(WORK) || path.starts_with(OUT)).then(|| {
        "its table's location is a path that exists only in the sandbox; give the warehouse a relative path or an s3:// URL"
            .to_owned()
    })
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
