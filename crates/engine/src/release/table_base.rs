//! Whether a commit in an updated place still continues the log that the code saw.
//!
//! `tables.rs` finds another writer's later versions. A writer that drops a table and creates it again
//! leaves only earlier versions, and this file finds those. No flag gets past these checks. They send
//! no request: a bucket is judged by its listing, and a local file is read.

use std::collections::BTreeMap;

use s3diode_types::Context;

use super::changes::{Changes, as_frozen};
use super::stop::Stop;
use super::survey::Survey;
use super::target::Target;
use crate::receipt::{Progress, Receipt};
use crate::table_formats::{LogFile, folder_of};

/// The frozen commit files with the highest version in one log. Only Iceberg can have several.
#[derive(Default)]
struct Base<'a> {
    version: Option<u64>,
    /// Each is a `bucket/key`, as the code sees it.
    paths: Vec<&'a str>,
}

/// Checks each log of this updated place to which the release has yet to send a commit.
pub async fn check(
    changes: &Changes,
    destination: usize,
    target: &Target,
    survey: &Survey,
    receipt: &Receipt,
) -> Result<(), Stop> {
    for (folder, base) in find_bases(changes, destination, target, receipt) {
        for path in &base.paths {
            // An earlier attempt of this release may have deleted the file.
            let is_ours = changes.at(destination).any(|item| {
                item.path == *path && receipt.progress(item.index) != Progress::Waiting
            });
            if !is_ours {
                check_unchanged(changes, target, survey, path).await?;
            }
        }
        let listed = base.paths.iter().filter_map(|path| survey.get(*path));
        if let Some(time) = listed.map(|listed| listed.modified).min() {
            check_no_commit_since(changes, destination, target, survey, folder, time)?;
        }
    }
    Ok(())
}

/// The base of each log that has an unsent commit, by the log's folder as the code sees it.
fn find_bases<'a>(
    changes: &'a Changes,
    destination: usize,
    target: &Target,
    receipt: &Receipt,
) -> BTreeMap<&'a str, Base<'a>> {
    let mut bases: BTreeMap<&str, Base<'_>> = BTreeMap::new();
    for item in changes.chosen() {
        let is_unsent = receipt.progress(item.index) != Progress::Released;
        if item.destination == destination && item.commit().is_some() && is_unsent {
            bases.entry(folder_of(&item.path)).or_default();
        }
    }
    for (folder, base) in &mut bases {
        for (path, _) in changes.originals.objects.range((*folder).to_owned()..) {
            if !path.starts_with(folder) {
                break;
            }
            let version = commit_version(target, folder, path);
            if version.is_none() || version < base.version {
                continue;
            }
            if version > base.version {
                base.version = version;
                base.paths.clear();
            }
            base.paths.push(path);
        }
    }
    bases
}

async fn check_unchanged(
    changes: &Changes,
    target: &Target,
    survey: &Survey,
    path: &str,
) -> Result<(), Stop> {
    let real = target.real(path);
    let (Some(listed), Some(original)) = (survey.get(path), changes.originals.objects.get(path))
    else {
        return Err(Stop::conflict(&real, "deleted"));
    };
    let frozen = as_frozen(original);
    let is_unchanged = target.remote.is_unchanged(listed, &frozen).await;
    if !is_unchanged.context(|| format!("cannot check {real}"))? {
        return Err(Stop::conflict(&real, "changed"));
    }
    Ok(())
}

/// `time` is the base's listed time. The freeze of an updated table takes every commit file that is as
/// new as that, so an unfrozen file of that age came after the freeze. Both times are from the
/// destination's own clock.
fn check_no_commit_since(
    changes: &Changes,
    destination: usize,
    target: &Target,
    survey: &Survey,
    folder: &str,
    time: i64,
) -> Result<(), Stop> {
    let written = changes.written(destination);
    for (path, listed) in survey.range(folder.to_owned()..) {
        if !path.starts_with(folder) {
            break;
        }
        let is_known =
            changes.originals.objects.contains_key(path) || written.contains(path.as_str());
        if !is_known && listed.modified >= time && commit_version(target, folder, path).is_some() {
            return Err(Stop::conflict(&target.real(path), "committed"));
        }
    }
    Ok(())
}

/// The version of the object at `path`, if it is a commit file directly in `folder`.
fn commit_version(target: &Target, folder: &str, path: &str) -> Option<u64> {
    let real = target.real(path);
    let file = LogFile::of(&real)?;
    if !file.is_commit || folder_of(path) != folder {
        return None;
    }
    file.version
}
