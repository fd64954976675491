//! Obtaining a copy of each object of one input, many at a time.

use std::sync::Arc;

use s3diode_store::{Cached, staged_identity};
use s3diode_types::{Error, Location, Result};
use s3diode_upstream::{CancellationToken, Unfetched, interrupted};
use tokio::task::JoinSet;

use super::Copied;
use super::find::Sought;
use super::object::{Obtained, Pinned, Shared, Task};
use crate::freeze::unreadable::Findings;
use crate::freeze::work::Work;
use crate::observer::{Activity, During};

const OBJECTS_AT_ONCE: usize = 128;

/// The index of an object, and what has come of its task.
type Finished = (usize, Result<Option<Obtained>, Unfetched>);

/// Completes these objects in the manifest. If a place refuses an object, the error also names the
/// other objects that are refused.
pub async fn obtain_all(
    work: &mut Work<'_>,
    all: Vec<Sought>,
    shared: &Arc<Shared>,
    copied: &mut Copied,
    stop: &CancellationToken,
) -> Result<()> {
    let lacking = all.iter().filter(|sought| sought.found.is_none());
    let missing: Vec<usize> = lacking.map(|sought| sought.index).collect();
    let bytes = work.total_size(&missing);
    let observer = &*shared.observer;
    let _during = During::new(observer, Activity::Fetching, missing.len() as u64, bytes);

    let mut findings = Findings::new(work);
    let mut tasks: JoinSet<Finished> = JoinSet::new();
    let cancel = stop.child_token();
    let mut unstarted = all.into_iter();
    let steps = async {
        while !findings.has_refusals() {
            while tasks.len() < OBJECTS_AT_ONCE
                && let Some(sought) = unstarted.next()
            {
                let index = sought.index;
                let task = prepare(work, sought, shared, &cancel)?;
                tasks.spawn(async move { (index, task.run().await) });
            }
            let Some(joined) = tasks.join_next().await else {
                break;
            };
            match joined.map_err(Error::bug)? {
                (index, Ok(obtained)) => {
                    findings.note_readable(index);
                    complete(work, index, obtained, copied)?;
                }
                (index, Err(failure)) => findings.note_failure(work, index, failure)?,
            }
        }
        Result::<()>::Ok(())
    };
    let result = steps.await;
    // After a failure, each remaining task gives up its upload in parts before it ends.
    cancel.cancel();
    while tasks.join_next().await.is_some() {}
    if stop.is_cancelled() {
        return Err(interrupted());
    }
    result?;
    if !findings.has_refusals() {
        return Ok(());
    }
    let probes = work.probe_after_refusal(&missing, &mut findings);
    let probed = stop.run_until_cancelled(probes).await;
    probed.ok_or_else(interrupted)?;
    Err(findings.report(work, &missing))
}

fn prepare(
    work: &Work<'_>,
    sought: Sought,
    shared: &Arc<Shared>,
    cancel: &CancellationToken,
) -> Result<Task> {
    let index = sought.index;
    let listing = work.listing_of(index);
    let Location::S3(place) = &listing.source.location else {
        return Err(Error::bug("a local folder on a stage"));
    };
    let object = work.object(index);
    let mut pin = None;
    if listing.source.pinned.is_some() {
        pin = Some(Pinned {
            attributes: work.builder.listed(index).attributes.to_vec(),
            version_id: work.version_id(index),
        });
    }
    Ok(Task {
        path: place.join(&object.name).path(),
        object,
        stem: sought.stem,
        found: sought.found,
        pin,
        remote: listing.remote.clone(),
        shared: shared.clone(),
        cancel: cancel.clone(),
    })
}

/// Without a copy, the object has changed again or vanished.
fn complete(
    work: &mut Work<'_>,
    index: usize,
    obtained: Option<Obtained>,
    copied: &mut Copied,
) -> Result<()> {
    let Some(obtained) = obtained else {
        work.changes.note_unfetched(index);
        return Ok(());
    };
    let object = obtained.object;
    if obtained.is_new {
        copied.objects += 1;
        copied.bytes += object.size;
    }
    let listed = work.builder.listed(index);
    let is_later = listed.etag != object.version || listed.size != object.size;
    let cached = Cached {
        sha256: staged_identity(listed.path, object.size, &object.version),
        etag: object.version,
        attributes: obtained.attributes,
        version_id: obtained.version_id,
    };
    if is_later {
        work.builder.restate(index, object.size, object.modified);
        work.changes.note_later(index, work.describe(index));
    }
    work.builder.note_staged(cached.sha256, obtained.copy);
    work.fill(index, cached)
}
