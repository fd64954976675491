//! The links in s3diode's state that lead to the runs' scratch folders. They let a later run or `gc`
//! find the folder of a run that has crashed, and they keep the folders out of other runs' places.

use std::fs;
use std::path::PathBuf;

use s3diode_store::Home;

#[derive(Debug)]
pub struct Record {
    pub link: PathBuf,
    /// One run's folder, which may be gone.
    pub folder: PathBuf,
}

/// The folder that holds the links.
pub fn folder(own: &Home) -> PathBuf {
    own.state.join("scratch")
}

pub fn all(own: &Home) -> Vec<Record> {
    let Ok(entries) = fs::read_dir(folder(own)) else {
        return Vec::new();
    };
    let mut records = Vec::new();
    for entry in entries.flatten() {
        let link = entry.path();
        if let Ok(folder) = fs::read_link(&link) {
            records.push(Record { link, folder });
        }
    }
    records
}
