//! Bounds the code that a server keeps for each tenant's released conversations.
//!
//! No quota counts a released run, and its code would stay for as long as its receipt. So each tenant
//! has a folder with an empty file for each released run that still has its code. Each step here can
//! be repeated, so two releases at once need no flock.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use s3diode_store::files;
use s3diode_types::{Digest, Result, RunId};

use super::format;
use super::log::remove;
use crate::engine::Engine;
use crate::receipt::{Record, State};

const MAX_BYTES_PER_TENANT: u64 = 64 << 20;
const MAX_RUNS_PER_TENANT: usize = 1000;

/// Counts the code of a released hosted run, and deletes its tenant's oldest code past the limits.
pub fn keep_within_share(engine: &Engine, record: &Record) {
    if record.state() != State::Released || !record.is_hosted() {
        return;
    }
    if count_and_trim(engine, record).is_err() {
        // Code that cannot be counted is not kept. The release has happened, and must not fail now.
        let _ = remove(&engine.folders.get(&record.run));
    }
}

fn count_and_trim(engine: &Engine, record: &Record) -> Result<()> {
    let tenant = record.tenant.as_deref().unwrap_or_default();
    let name = Digest::of(tenant.as_bytes()).to_string();
    let folder = engine.home.state.join("released-code").join(name);
    fs::create_dir_all(&folder)?;
    File::create(folder.join(record.run.as_str()))?;

    let mut bytes = 0;
    for (position, (_, id)) in newest_first(&folder)?.iter().enumerate() {
        let dir = engine.folders.get(id);
        if let Some(code) = files::if_present(fs::metadata(format::path(&dir)))? {
            bytes += code.len();
            if bytes <= MAX_BYTES_PER_TENANT && position < MAX_RUNS_PER_TENANT {
                continue;
            }
            remove(&dir)?;
            dir.footprint().measure();
        }
        files::if_present(fs::remove_file(folder.join(id.as_str())))?;
    }
    Ok(())
}

/// The runs that `folder` names, with the times of their releases.
fn newest_first(folder: &Path) -> Result<Vec<(SystemTime, RunId)>> {
    let mut runs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Ok(id) = entry.file_name().to_string_lossy().parse::<RunId>()
            && let Some(metadata) = files::if_present(entry.metadata())?
        {
            runs.push((metadata.modified()?, id));
        }
    }
    runs.sort_by_key(|(released, _)| *released);
    runs.reverse();
    Ok(runs)
}
