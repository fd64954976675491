//! The seal of a conversation's earlier connections, which stands in for writes that a power cut damages.
//!
//! An open outbox does not wait for the disk. So a reopened outbox keeps its last seal as
//! `earlier.json`, together with every blob that this seal names, until the next seal is on disk.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use s3diode_types::{Result, S3Url};
use serde::Deserialize;

use super::blob::BlobRef;
use super::log::{self, Logged, Replayed};
use crate::files;
use crate::format::Format;

/// What a recovery needs of the earlier seal.
#[derive(Deserialize)]
struct Seal {
    objects: Vec<Object>,
    #[serde(default)]
    deleted: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Object {
    url: S3Url,
    #[serde(flatten)]
    logged: Logged,
}

pub(super) fn path(outbox: &Path) -> PathBuf {
    outbox.join("earlier.json")
}

/// Replaces each damaged write in `replayed` with what the earlier seal has at the same path.
/// If any write is lost, it also brings back the earlier seal's objects that the log has deleted.
/// `format` is the format of a seal.
pub(super) fn stand_in(
    outbox: &Path,
    format: Format,
    replayed: &mut Replayed,
    is_damaged: impl Fn(&BlobRef) -> bool,
) -> Result<()> {
    let Some(seal) = format.load::<Seal>(&path(outbox))? else {
        return Ok(());
    };
    let is_whole = |object: &Logged| !object.parts.iter().any(&is_damaged);
    let mut removed = Vec::new();
    for earlier in seal.objects {
        let Some(later) = replayed.objects.get_mut(&earlier.url.path()) else {
            removed.push(earlier);
            continue;
        };
        let is_written_again = later.parts != earlier.logged.parts;
        if is_written_again && !is_whole(later) && is_whole(&earlier.logged) {
            *later = earlier.logged;
            replayed.damaged += 1;
        }
    }
    for path in seal.deleted {
        let Some(later) = replayed.objects.get(&path) else {
            continue;
        };
        if !is_whole(later) {
            replayed.objects.remove(&path);
            replayed.deleted.insert(path);
            replayed.damaged += 1;
        }
    }
    if removed.is_empty() {
        return Ok(());
    }
    // A move is a write and a delete, and the log does not say which belong together. So after any
    // lost write, a deleted object may be the only good copy of its contents.
    let has_lost_write = replayed.damaged > 0 || !replayed.objects.values().all(is_whole);
    if !has_lost_write {
        return Ok(());
    }
    for earlier in removed {
        if is_whole(&earlier.logged) {
            let path = earlier.url.path();
            replayed.deleted.remove(&path);
            replayed.objects.insert(path, earlier.logged);
        }
    }
    Ok(())
}

/// If there is an earlier seal, waits until a power cut can no longer make a recovery need that
/// seal's replaced blobs. `sync_blobs` syncs the blobs that the log names.
pub(super) fn supersede(
    outbox: &Path,
    sync_blobs: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    if !path(outbox).try_exists()? {
        return Ok(());
    }
    sync_blobs()?;
    files::sync_path(&log::path(outbox))?;
    // A compaction may have renamed the log.
    files::sync_path(outbox)
}

pub(super) fn remove(outbox: &Path) -> io::Result<()> {
    files::if_present(fs::remove_file(path(outbox)))?;
    Ok(())
}
