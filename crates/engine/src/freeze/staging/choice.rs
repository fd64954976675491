//! Which inputs go to the stage, and which into the cache.

use s3diode_config::{Limits, Plan};
use s3diode_store::staged_identity;
use s3diode_types::{Error, Location, Result};

use crate::freeze::work::{Listing, Work};
use crate::observer::Observer;

/// Whether each listing is staged.
pub fn choose(plan: &Plan, work: &Work<'_>, observer: &dyn Observer) -> Result<Vec<bool>> {
    let mut is_staged = Vec::new();
    for listing in &work.listings {
        is_staged.push(is_to_be_staged(plan, work, listing, observer)?);
    }
    Ok(is_staged)
}

fn is_to_be_staged(
    plan: &Plan,
    work: &Work<'_>,
    listing: &Listing<'_>,
    observer: &dyn Observer,
) -> Result<bool> {
    let source = listing.source;
    if let Location::Folder(_) = source.location {
        return Ok(false);
    }
    if source.pinned.is_some() {
        return is_staged_by_lock(plan, work, listing, observer);
    }
    Ok(plan.stage.is_some() && !may_be_shown_as_files(plan, work, listing))
}

/// Such a place is downloaded, so that code which uses its files works as it does without a stage.
/// Telling what the code has done to those files takes the hash of each object.
fn may_be_shown_as_files(plan: &Plan, work: &Work<'_>, listing: &Listing<'_>) -> bool {
    if !listing.source.is_update {
        return false;
    }
    let mut files = Vec::from_iter(listing.indices.clone());
    files.retain(|index| !work.builder.listed(*index).path.ends_with('/'));
    files.len() <= Limits::MAX_COPIES && work.total_size(&files) <= plan.bytes_for_copies
}

/// A lock decides by itself. A hash can only be checked by a download, and an object without a hash
/// would give the run another digest if it were downloaded.
fn is_staged_by_lock(
    plan: &Plan,
    work: &Work<'_>,
    listing: &Listing<'_>,
    observer: &dyn Observer,
) -> Result<bool> {
    let location = &listing.source.location;
    let has_no_hash = |index: usize| {
        let input = work.builder.listed(index);
        input.sha256 == staged_identity(input.path, input.size, input.etag)
    };
    let Some(first) = listing.indices.clone().next() else {
        return Ok(false);
    };
    if !has_no_hash(first) {
        if plan.stage.is_some() && !listing.source.is_update {
            observer.notice(&format!(
                "{location} is downloaded and not staged, since the lock pins its hashes; freeze again with --stage"
            ));
        }
        return Ok(false);
    }
    if !listing.indices.clone().all(has_no_hash) {
        let message = format!("the lock has hashes for only some of the objects of {location}");
        return Err(Error::damaged(message).help("make it again with `s3diode freeze`"));
    }
    if plan.stage.is_none() {
        let message = format!("{location} was frozen with a stage, so it has no hashes to check");
        return Err(Error::invalid(message).help("give the stage again with --stage"));
    }
    Ok(true)
}
