//! Narrowing the listing of a Delta or Iceberg table to the objects of one snapshot.
//!
//! ```text
//! S3 ── s3diode (process.rs) ── socket pair (protocol.rs) ── this binary again, confined (child.rs)
//! ```
//!
//! The table's metadata is hostile, so only the confined process parses it. That process can name objects
//! of the listing and nothing else, so the selection only ever narrows the listing. Each read is
//! conditional on the listed version, and the ordinary fetch then asks for the same versions.

mod child;
mod listing;
mod locked;
mod process;
mod protocol;
mod reads;

use s3diode_config::{Source, TableVersion};
use s3diode_tables::{Format, Query, Selected};
use s3diode_types::{Error, ErrorKind, Result};
use s3diode_upstream::{CancellationToken, Listed, Remote};

pub use self::child::become_table_process_if_asked;
use self::listing::TableListing;
pub use self::locked::{locked_tables, snapshot_for_lock};
use crate::receipt::FrozenTable;
use crate::table_formats::LogFile;

/// How often one selection may list its table, the first time included.
const MAX_LISTINGS: usize = 5;

/// The objects of one snapshot.
pub struct Selection {
    pub objects: Vec<Listed>,
    /// `None` for an updated place that is still empty.
    pub table: Option<Chosen>,
}

/// Which snapshot of a table a freeze has taken.
pub struct Chosen {
    pub receipt: FrozenTable,
    pub notice: String,
}

/// Lists the table, and finds the objects of the snapshot that `source` asks for.
///
/// A listing is not one moment. It can show a commit without the files that were written just before the
/// commit. So a failure counts only once a second listing shows that the table has not changed.
pub async fn select(
    source: &Source,
    remote: &Remote,
    stop: &CancellationToken,
) -> Result<Selection> {
    let mut listing = TableListing::of(source, remote, stop).await?;
    let mut listings = 1;
    loop {
        let error = match select_from(&mut listing, source, remote).await {
            Ok(table) => {
                let objects = listing.into_kept();
                return Ok(Selection { objects, table });
            }
            Err(error) => error,
        };
        let may_be_a_change = matches!(
            error.kind,
            ErrorKind::Conflict | ErrorKind::NotFound | ErrorKind::Invalid
        );
        if !may_be_a_change || listings == MAX_LISTINGS {
            return Err(error);
        }
        let earlier = listing.into_fingerprint();
        listing = TableListing::of(source, remote, stop).await?;
        listings += 1;
        if listing.fingerprint() == earlier {
            return Err(error);
        }
    }
}

async fn select_from(
    listing: &mut TableListing,
    source: &Source,
    remote: &Remote,
) -> Result<Option<Chosen>> {
    let version = source.table.as_ref().and_then(TableVersion::name);
    // The code may be about to create the table.
    if source.is_update && listing.is_empty() && version.is_none() {
        return Ok(None);
    }
    let query = Query {
        version: version.map(str::to_owned),
        location: source.location.to_string(),
        url: source.url.to_string(),
        is_updated: source.is_update,
    };
    let selected = process::run(query, listing, remote).await?;
    if source.is_update {
        check_is_latest(&selected, listing)?;
        if let Some(name) = &selected.metadata_file {
            keep_metadata_as_new_as(name, listing)?;
        }
    }
    Ok(Some(Chosen::new(source, selected)))
}

/// A commit on top of an earlier version could never be released, so the code does not start.
fn check_is_latest(selected: &Selected, listing: &TableListing) -> Result<()> {
    let version_of = |name: &str| LogFile::of(&format!("/{name}"))?.version;
    let frozen_version = match &selected.metadata_file {
        Some(name) => version_of(name),
        None => selected
            .version
            .and_then(|version| u64::try_from(version).ok()),
    };
    for entry in listing.log() {
        let is_delta = entry.name.starts_with("_delta_log/");
        let is_same_format = is_delta == (selected.format == Format::Delta);
        if is_same_format && version_of(&entry.name) > frozen_version {
            let message = format!(
                "only a table's latest version can be updated, and {} is later than {selected}",
                entry.name
            );
            return Err(Error::invalid(message)
                .help("name no version, or give the place with --update alone"));
        }
    }
    Ok(())
}

/// The release takes an unfrozen Iceberg metadata file for another writer's commit, unless it is older
/// than the chosen file. So the files that are not older are frozen too, as a copied table can have.
fn keep_metadata_as_new_as(chosen: &str, listing: &mut TableListing) -> Result<()> {
    let time = listing.get(chosen)?.modified;
    let mut names = Vec::new();
    for entry in listing.log() {
        let is_iceberg = entry.name.starts_with("metadata/");
        let is_commit = LogFile::of(&format!("/{}", entry.name)).is_some();
        if is_iceberg && is_commit && entry.modified >= time {
            names.push(entry.name);
        }
    }
    for name in &names {
        listing.keep(name)?;
    }
    Ok(())
}

impl Chosen {
    fn new(source: &Source, selected: Selected) -> Self {
        let mut notice = format!("{} is frozen at {selected}", source.location);
        if let Some(warning) = &selected.warning {
            notice += &format!("; {warning}");
        }
        let receipt = FrozenTable {
            url: source.url.to_string(),
            format: selected.format,
            version: selected.version.map(|version| version.to_string()),
            metadata_file: selected.metadata_file,
            found_by: selected.found_by,
        };
        Self { receipt, notice }
    }
}
