//! Refusing to start a table inside a table whose folder lies above the destination.
//!
//! The destination's own listing cannot show that table's log, so the folders above are listed too.

use s3diode_config::Destination;
use s3diode_types::{Context, Location, Result, S3Url};
use s3diode_upstream::Upstream;

use super::changes::Item;
use super::stop::Stop;
use super::tables;
use super::transfer::Transfer;
use crate::table_formats::LogFile;

/// Where Delta and Iceberg keep their logs, below a table's folder.
const LOG_FOLDERS: [&str; 2] = ["_delta_log/", "metadata/"];
/// A folder is taken for no table's log if none of its first so many names has a version.
const MAX_NAMES: usize = 1000;

/// Looks above each destination in which one of these items would start a table.
pub async fn check(transfer: &Transfer<'_>, items: &[&Item]) -> Result<(), Stop> {
    for (destination, target) in transfer.targets.iter().enumerate() {
        let first_commit = items
            .iter()
            .find(|item| item.destination == destination && item.starts_table());
        let Some(first_commit) = first_commit else {
            continue;
        };
        let search = find_log_file(transfer.upstream, &target.to);
        let searched = transfer.unless_interrupted(search).await?;
        if let Some(log_file) = searched? {
            return Err(tables::inside_another(target, first_commit, &log_file));
        }
    }
    Ok(())
}

/// The URL or path of a file in the log of a table above the destination.
async fn find_log_file(upstream: &Upstream, to: &Destination) -> Result<Option<String>> {
    for location in log_folders_above(&to.location) {
        // The destination may itself be a log folder, and `tables.rs` has checked its listing.
        if to.location.contains(&location) {
            continue;
        }
        let remote = upstream.open(&location, &to.access).await;
        let listing = remote.peek(MAX_NAMES).await;
        let listing = listing.context(|| format!("cannot look for a table's log in {location}"))?;
        // The host needs no rights above its destinations, so a folder that it may not list is passed
        // over. Any other failure has ended the search, because that folder may hold a log.
        let Some(names) = listing else {
            continue;
        };
        for name in names {
            let path = location.describe(&name);
            if LogFile::of(&path).is_some_and(|file| file.version.is_some()) {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

/// Every folder in which a table above `place` would keep its log.
fn log_folders_above(place: &Location) -> Vec<Location> {
    let mut folders = Vec::new();
    for log in LOG_FOLDERS {
        match place {
            Location::Folder(root) => {
                for above in root.ancestors().skip(1) {
                    folders.push(Location::Folder(above.join(log)));
                }
            }
            Location::S3(S3Url { bucket, key }) => {
                let mut above = String::new();
                for part in key.split_inclusive('/') {
                    folders.push(Location::S3(S3Url {
                        bucket: bucket.clone(),
                        key: format!("{above}{log}"),
                    }));
                    above += part;
                }
            }
        }
    }
    folders
}
