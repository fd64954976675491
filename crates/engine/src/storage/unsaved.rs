//! `unsaved.json`: the files that only the sandbox has, so that a crash can say what it lost.

use std::fs;
use std::path::PathBuf;

use s3diode_store::files::{self, Durability};
use s3diode_store::{Format, RunDir};
use s3diode_types::Result;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format {
    kind: "unsaved-files",
    version: 1,
};
/// The paths end up in the run's record, which has to stay small.
const MAX_PATHS: usize = 100;

/// Keeps the list of a run's unsaved files on disk.
#[derive(Debug)]
pub struct UnsavedNote {
    path: PathBuf,
    written: Unsaved,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Unsaved {
    paths: Vec<String>,
}

impl UnsavedNote {
    pub(crate) fn of(dir: &RunDir) -> Self {
        Self {
            path: path(dir),
            written: Unsaved::default(),
        }
    }

    /// Stores the paths if they have changed. After a failure, the next call tries again.
    pub fn update(&mut self, mut paths: Vec<String>) {
        paths.truncate(MAX_PATHS);
        let unsaved = Unsaved { paths };
        if unsaved == self.written {
            return;
        }
        if FORMAT.save(&self.path, &unsaved, Durability::Lazy).is_ok() {
            self.written = unsaved;
        }
    }
}

/// Adds the noted paths to a crashed run's lost files. A note that a power cut has damaged is
/// ignored, since it must not keep the run from being recovered.
pub fn add_to(lost: &mut Vec<String>, dir: &RunDir) {
    let Ok(Some(Unsaved { paths })) = FORMAT.load(&path(dir)) else {
        return;
    };
    for path in paths {
        if lost.len() < MAX_PATHS && !lost.contains(&path) {
            lost.push(path);
        }
    }
}

pub fn remove(dir: &RunDir) -> Result<()> {
    files::if_present(fs::remove_file(path(dir)))?;
    Ok(())
}

fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("unsaved.json")
}
