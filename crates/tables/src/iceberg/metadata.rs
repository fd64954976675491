//! The names and the contents of Iceberg's metadata files.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use iceberg::spec::TableMetadata;
use s3diode_types::{Error, Result, Size};

use crate::files::{Files, LogEntry, MAX_FILE_BYTES, unreadable};

pub const METADATA_FOLDER: &str = "metadata/";
pub const ENDINGS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct MetadataFile {
    /// The name below the table's place.
    pub name: String,
    pub table: TableMetadata,
}

impl MetadataFile {
    pub fn read(name: &str, files: &dyn Files) -> Result<Self> {
        let mut contents = files.read_one(name)?;
        if contents.starts_with(&GZIP_MAGIC) {
            contents = unpack(name, &contents)?;
        }
        let table = serde_json::from_slice(&contents).map_err(|cause| unreadable(name, cause))?;
        Ok(Self {
            name: name.to_owned(),
            table,
        })
    }
}

fn unpack(name: &str, packed: &[u8]) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    let mut decoder = MultiGzDecoder::new(packed).take(MAX_FILE_BYTES + 1);
    decoder
        .read_to_end(&mut contents)
        .map_err(|cause| unreadable(name, cause))?;
    if contents.len() as u64 > MAX_FILE_BYTES {
        let error = Error::limit(format!(
            "{name} unpacks to more than {}",
            Size(MAX_FILE_BYTES)
        ));
        return Err(error.help("freeze the whole place with --in"));
    }
    Ok(contents)
}

pub fn is_metadata_name(name: &str) -> bool {
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

pub fn is_table(log: &[LogEntry]) -> bool {
    metadata_files(log).next().is_some()
}

/// The metadata files that lie directly in the table's metadata folder. Hidden files are temporary.
pub fn metadata_files(log: &[LogEntry]) -> impl Iterator<Item = &LogEntry> {
    log.iter()
        .filter(|entry| match entry.name.strip_prefix(METADATA_FOLDER) {
            Some(name) => is_metadata_name(name) && !name.contains('/') && !name.starts_with('.'),
            None => false,
        })
}

/// The metadata file that has the same last part as `path`, which can be a URL or a bare name.
pub fn find_by_last_part<'l>(path: &str, log: &'l [LogEntry]) -> Option<&'l LogEntry> {
    let name = format!("{METADATA_FOLDER}{}", last_part(path));
    let position = log.binary_search_by(|entry| entry.name.cmp(&name)).ok()?;
    log.get(position)
}

pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The number in `metadata/00007-UUID.metadata.json` or `metadata/v7.metadata.json`.
pub fn version_of(name: &str) -> Option<u64> {
    let digits = last_part(name)
        .trim_start_matches('v')
        .split(['-', '.'])
        .next()?;
    digits.parse().ok()
}
