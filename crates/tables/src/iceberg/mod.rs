//! The files of one snapshot of an Iceberg table, whose metadata the `iceberg` crate parses.
//!
//! No other snapshot's manifest list is kept. So a reader that asks for another snapshot fails, and
//! cannot get a part of it.

mod current;
mod metadata;
mod named;

use iceberg::spec::{Manifest, ManifestList, Snapshot, TableMetadata};
use s3diode_types::{Error, ErrorKind, Result};

use self::current::{HINT, Hint};
use self::metadata::MetadataFile;
pub use self::metadata::{METADATA_FOLDER, is_metadata_name, is_table};
use crate::files::{Files, LogEntry, MAX_READS_AT_ONCE, unreadable};
use crate::roots::Roots;
use crate::selection::{Format, FoundBy, Query, Selected};

const HOST_PATH_WARNING: &str = "its metadata names its files by paths of the host, which do not exist in the \
                                 sandbox, so a reader has to map them to the table's folder in /in";
/// The Avro codecs that this build lacks, each with its entry in the header of an Avro file. A string
/// there follows a byte that is twice its length.
const MISSING_CODECS: [(&str, &[u8]); 2] = [
    ("bzip2", b"\x14avro.codec\x0abzip2"),
    ("xz", b"\x14avro.codec\x04xz"),
];

/// A metadata file, and the snapshot in it that is wanted.
struct Choice {
    file: MetadataFile,
    snapshot_id: Option<i64>,
    warning: Option<String>,
}

pub fn select(query: &Query, log: &[LogEntry], files: &dyn Files) -> Result<Selected> {
    let hint = Hint::read(log, files)?;
    let choice = choose(query, log, hint.as_ref(), files)?;
    let found_by = if query.version.as_deref().is_some_and(is_metadata_name) {
        FoundBy::Name
    } else if hint.is_some() {
        FoundBy::VersionHint
    } else {
        FoundBy::HighestVersion
    };
    let table = &choice.file.table;
    let mut roots = Roots::of(query);
    roots.add_if_relative(query, table.location());

    files.keep(&choice.file.name)?;
    // A hint at another file would lead readers away from the chosen snapshot.
    if hint.is_some_and(|hint| hint.names(&choice.file.name)) {
        files.keep(HINT)?;
    }
    if query.is_updated {
        // A writer may delete the oldest of these files with each commit.
        for earlier in table.metadata_log() {
            keep_if_in_place(&earlier.metadata_file, &roots, files)?;
        }
    }
    if let Some(snapshot) = choice.snapshot_id.and_then(|id| table.snapshot_by_id(id)) {
        keep_snapshot(table, snapshot, &roots, files)?;
    }
    let mut warnings = Vec::from_iter(choice.warning);
    if table
        .location()
        .trim_start_matches("file:")
        .starts_with('/')
    {
        warnings.push(HOST_PATH_WARNING.to_owned());
    }
    let mut warning = None;
    if !warnings.is_empty() {
        warning = Some(warnings.join("; "));
    }
    Ok(Selected {
        format: Format::Iceberg,
        version: choice.snapshot_id,
        metadata_file: Some(choice.file.name),
        found_by: Some(found_by),
        warning,
    })
}

fn choose(
    query: &Query,
    log: &[LogEntry],
    hint: Option<&Hint>,
    files: &dyn Files,
) -> Result<Choice> {
    if let Some(typed) = &query.version
        && is_metadata_name(typed)
    {
        let file = named::file(typed, log, files)?;
        return Ok(Choice::current_of(file));
    }
    let current = current::find(log, hint, files)?;
    let Some(typed) = &query.version else {
        return Ok(Choice::current_of(current));
    };

    let id = named::snapshot_id(typed, &current)?;
    if current.table.current_snapshot_id() == Some(id) {
        return Ok(Choice::current_of(current));
    }
    if let Some(earlier) = named::file_where_current(id, &current.table, log, files)? {
        return Ok(Choice::current_of(earlier));
    }
    named::check_plain_read_fails(id, &current.table)?;
    let warning = "no metadata file has that snapshot as its current one, so the code has to ask for the \
                   snapshot by its id, branch or tag, and any other read of the table fails";
    Ok(Choice {
        file: current,
        snapshot_id: Some(id),
        warning: Some(warning.to_owned()),
    })
}

impl Choice {
    fn current_of(file: MetadataFile) -> Self {
        Self {
            snapshot_id: file.table.current_snapshot_id(),
            file,
            warning: None,
        }
    }
}

fn keep_snapshot(
    table: &TableMetadata,
    snapshot: &Snapshot,
    roots: &Roots,
    files: &dyn Files,
) -> Result<()> {
    let list_name = roots.name_of(snapshot.manifest_list())?;
    files.keep(list_name)?;
    let contents = files.read_one(list_name)?;
    let list = ManifestList::parse_with_version(&contents, table.format_version())
        .map_err(|cause| unreadable_avro(list_name, &contents, &cause))?;

    let mut manifest_names = Vec::new();
    for manifest in list.entries() {
        manifest_names.push(roots.name_of(&manifest.manifest_path)?.to_owned());
    }
    manifest_names.sort();
    manifest_names.dedup();
    for batch in manifest_names.chunks(MAX_READS_AT_ONCE) {
        for (name, contents) in batch.iter().zip(files.read(batch)?) {
            files.keep(name)?;
            keep_live_entries(name, &contents, roots, files)?;
        }
    }

    if let Some(statistics) = table.statistics_for_snapshot(snapshot.snapshot_id()) {
        keep_if_in_place(&statistics.statistics_path, roots, files)?;
    }
    if let Some(statistics) = table.partition_statistics_for_snapshot(snapshot.snapshot_id()) {
        keep_if_in_place(&statistics.statistics_path, roots, files)?;
    }
    Ok(())
}

/// An entry is a data file, a delete file, or a Puffin file of deletion vectors.
fn keep_live_entries(name: &str, contents: &[u8], roots: &Roots, files: &dyn Files) -> Result<()> {
    let manifest =
        Manifest::parse_avro(contents).map_err(|cause| unreadable_avro(name, contents, &cause))?;
    for entry in manifest.entries() {
        if entry.is_alive() {
            files.keep(roots.name_of(entry.file_path())?)?;
        }
    }
    Ok(())
}

/// The library reports a codec that it lacks as it reports damage, so the file's header decides.
fn unreadable_avro(name: &str, contents: &[u8], cause: &iceberg::Error) -> Error {
    for (codec, entry) in MISSING_CODECS {
        if contents.windows(entry.len()).any(|window| window == entry) {
            let message = format!("{name} is compressed with {codec}, which is not supported");
            let error = Error::invalid(message).with_kind(ErrorKind::Unsupported);
            return error.help("freeze the whole place with --in");
        }
    }
    unreadable(name, cause)
}

/// Keeps a file that no query's answer depends on, unless the file is missing or outside the place.
fn keep_if_in_place(path: &str, roots: &Roots, files: &dyn Files) -> Result<()> {
    match roots.name_of(path) {
        Ok(name) => files.keep_if_listed(name),
        Err(_) => Ok(()),
    }
}
