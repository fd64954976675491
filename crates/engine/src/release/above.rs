//! Refusing to start a table inside a table whose folder lies above the destination.
//!
//! The destination's own listing cannot show that table's log, so the folders above are listed too.

use s3diode_config::Destination;
use s3diode_types::{Error, Location, Result, S3Url};
use s3diode_upstream::{Listed, Upstream, Visitor};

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
        if let Some(log_file) = transfer.unless_interrupted(search).await? {
            return Err(tables::inside_another(target, first_commit, &log_file));
        }
    }
    Ok(())
}

/// The URL or path of a file in the log of a table above the destination.
async fn find_log_file(upstream: &Upstream, to: &Destination) -> Option<String> {
    for location in log_folders_above(&to.location) {
        // The destination may itself be a log folder, and `tables.rs` has checked its listing.
        if to.location.contains(&location) {
            continue;
        }
        let mut finder = Finder {
            location: &location,
            names: 0,
            found: None,
        };
        let remote = upstream.open(&location, &to.access).await;
        // An error is either the finder's way to end the listing, or a folder that the host cannot
        // list. The host needs no rights above its destinations, so that folder is passed over.
        let _ = remote.list(&mut finder).await;
        if finder.found.is_some() {
            return finder.found;
        }
    }
    None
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

/// Searches the listing of one folder for a log file that has a version.
struct Finder<'a> {
    location: &'a Location,
    /// How many names it has seen.
    names: usize,
    found: Option<String>,
}

impl Visitor for Finder<'_> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        let path = self.location.describe(&object.name);
        let is_in_subfolder = object.name.contains('/');
        if !is_in_subfolder && LogFile::of(&path).is_some_and(|file| file.version.is_some()) {
            self.found = Some(path);
        }
        self.names += 1;
        if self.found.is_some() || self.names == MAX_NAMES {
            // Only an error ends a listing early. Nobody is shown this error.
            return Err(Error::limit("enough"));
        }
        Ok(())
    }

    fn skipped(&mut self, _: &str, _: &'static str) {}
}
