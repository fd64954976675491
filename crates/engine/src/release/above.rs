//! Looking for a table whose folder lies above a destination, before a new table is started in that destination.

use s3diode_types::{Error, Location, Result, S3Url};
use s3diode_upstream::{Listed, Upstream, Visitor};

use crate::table_formats::LogFile;
use s3diode_config::Destination;

const LOG_FOLDERS: [&str; 2] = ["_delta_log/", "metadata/"];
/// A log shows itself among its first names.
const MAX_NAMES: usize = 1000;

/// A file of that table's log. A folder that the host may not list is none of this run's business, and is passed over.
pub async fn find_table(upstream: &Upstream, to: &Destination) -> Option<String> {
    for location in log_folders(&to.location) {
        // A destination can be a log itself, and then its own listing has shown it.
        if to.location.contains(&location) {
            continue;
        }
        let mut finder = Finder {
            location: &location,
            names: 0,
            found: None,
        };
        let _ = upstream
            .open(&location, &to.access)
            .await
            .list(&mut finder)
            .await;
        if finder.found.is_some() {
            return finder.found;
        }
    }
    None
}

fn log_folders(place: &Location) -> Vec<Location> {
    let mut folders = Vec::new();
    for log in LOG_FOLDERS {
        match place {
            Location::Folder(root) => {
                folders.extend(
                    root.ancestors()
                        .skip(1)
                        .map(|above| Location::Folder(above.join(log))),
                );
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

/// It ends the listing with an error once it knows enough.
struct Finder<'a> {
    location: &'a Location,
    names: usize,
    found: Option<String>,
}

impl Visitor for Finder<'_> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        let path = self.location.describe(&object.name);
        if !object.name.contains('/')
            && LogFile::of(&path).is_some_and(|file| file.version.is_some())
        {
            self.found = Some(path);
        }
        self.names += 1;
        if self.found.is_some() || self.names == MAX_NAMES {
            Err(Error::limit("enough"))
        } else {
            Ok(())
        }
    }

    fn skipped(&mut self, _: &str, _: &'static str) {}
}
