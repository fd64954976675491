//! Telling the servers on this host that a release is changing a place of which they share a freeze.
//!
//! A place's *stamp* is the time of change of the empty file `stamps/HASH` in the state folder. A
//! freeze makes that file, so a release needs no room on the disk for it.
//!
//! A new stamp makes a server freeze again, which S3 sees. So only a release that has been charged,
//! and that is about to send requests to the place, may renew one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use s3diode_store::{Home, files};
use s3diode_types::{Digest, Location};

use super::transfer::Transfer;

/// The stamp of one updated place, as it was before a freeze.
#[derive(Debug)]
pub struct Stamp {
    path: PathBuf,
    time: SystemTime,
}

impl Stamp {
    pub fn read(home: &Home, place: &Location) -> io::Result<Self> {
        files::create_dirs(&folder(home))?;
        let path = path_of(home, place);
        let file = File::options().create(true).append(true).open(&path)?;
        let time = file.metadata()?.modified()?;
        Ok(Self { path, time })
    }

    /// A stamp that cannot be read counts as renewed.
    pub fn is_renewed(&self) -> bool {
        match fs::metadata(&self.path).and_then(|found| found.modified()) {
            Ok(time) => time != self.time,
            Err(_) => true,
        }
    }
}

/// The stamps of the updated places in which one release has changes. They are renewed at its
/// beginning, in case it is killed, and again when this is dropped, for the freezes made meanwhile.
#[derive(Debug)]
pub struct Changing(Vec<PathBuf>);

impl Changing {
    pub fn begin(home: &Home, transfer: &Transfer<'_>) -> Self {
        let mut changed = BTreeSet::new();
        for item in transfer.changes.chosen() {
            changed.insert(item.destination);
        }
        let mut paths = Vec::new();
        for (index, target) in transfer.targets.iter().enumerate() {
            if target.to.update && changed.contains(&index) {
                paths.push(path_of(home, &target.to.location));
            }
        }
        let changing = Self(paths);
        changing.renew();
        changing
    }

    fn renew(&self) {
        for path in &self.0 {
            // Most places have no stamp. After any other failure, a conversation that starts from an
            // old freeze is held for a conflict, and nothing is lost.
            let _ = touch(path);
        }
    }
}

impl Drop for Changing {
    fn drop(&mut self) {
        self.renew();
    }
}

fn touch(path: &Path) -> io::Result<()> {
    let file = File::options().append(true).open(path)?;
    file.set_modified(SystemTime::now())
}

fn folder(home: &Home) -> PathBuf {
    home.state.join("stamps")
}

fn path_of(home: &Home, place: &Location) -> PathBuf {
    let hash = Digest::of(place.to_string().as_bytes());
    folder(home).join(hex::encode(hash.0))
}
