//! Removing what has expired from a stage, for a bucket that has no lifecycle rule.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use s3diode_config::StageSpec;
use s3diode_types::{Context, Result, S3Url};
use s3diode_upstream::{Listed, Stage};
use serde::Serialize;

use super::names::{COPIES, Entry};
use crate::engine::Engine;
use crate::runs::Runs;

/// No copy of one object takes this long, so an upload of this age has been abandoned.
pub const ABORT_UPLOADS_AFTER: Duration = Duration::from_secs(2 * 24 * 60 * 60);
const DELETES_AT_ONCE: usize = 64;

/// What a clean-up of a stage has removed and kept.
#[derive(Clone, Debug, Serialize)]
pub struct CleanedStage {
    pub url: S3Url,
    pub copies_removed: u64,
    pub bytes_removed: u64,
    pub uploads_aborted: u64,
    pub copies_kept: u64,
    pub bytes_kept: u64,
    /// The objects among the copies that s3diode has not written. They are left as they are.
    pub unknown_objects: u64,
}

/// Sorts the objects of a listing into those to delete and those to keep.
struct Sweep {
    /// An object from this second or before it has expired.
    cutoff: i64,
    /// The sizes of the copies that open conversations may need.
    needed_sizes: HashSet<u64>,
    /// The expired copies, labels and notes.
    expired: Vec<String>,
    expired_witnesses: Vec<String>,
    kept_copies: HashSet<String>,
    report: CleanedStage,
}

impl Engine {
    /// Deletes what s3diode wrote to the stage at least `age` ago, except for its key and for what
    /// this host's open conversations need.
    pub fn clean_stage(&self, spec: &StageSpec, age: Duration) -> Result<CleanedStage> {
        let cannot = || format!("cannot clean the stage {}", spec.url);
        let needed_sizes = Runs::of(self).staged_sizes_of_conversations(&spec.url);
        let sweep = Sweep::new(&spec.url, age, needed_sizes.context(cannot)?);
        let stage = self.stage(spec);
        self.block_on(clean(&stage, sweep, age)).context(cannot)
    }
}

async fn clean(stage: &Stage, mut sweep: Sweep, age: Duration) -> Result<CleanedStage> {
    stage.list(COPIES, |object| sweep.visit(object)).await?;
    let (expired, mut report) = sweep.finish();
    let deletes = stream::iter(&expired).map(|name| stage.delete(name));
    deletes
        .buffer_unordered(DELETES_AT_ONCE)
        .try_collect::<()>()
        .await?;

    let cutoff = seconds_at(age.min(ABORT_UPLOADS_AFTER));
    for upload in stage.unfinished_uploads(COPIES).await? {
        let is_own = matches!(Entry::of(&upload.name), Some(Entry::Copy { .. }));
        if is_own && upload.began <= cutoff {
            stage.abort(&upload).await?;
            report.uploads_aborted += 1;
        }
    }
    Ok(report)
}

/// The time that lies `age` in the past, in seconds since the epoch.
fn seconds_at(age: Duration) -> i64 {
    let now = Timestamp::now().as_second();
    now.saturating_sub_unsigned(age.as_secs())
}

impl Sweep {
    fn new(url: &S3Url, age: Duration, needed_sizes: HashSet<u64>) -> Self {
        Self {
            cutoff: seconds_at(age),
            needed_sizes,
            expired: Vec::new(),
            expired_witnesses: Vec::new(),
            kept_copies: HashSet::new(),
            report: CleanedStage {
                url: url.clone(),
                copies_removed: 0,
                bytes_removed: 0,
                uploads_aborted: 0,
                copies_kept: 0,
                bytes_kept: 0,
                unknown_objects: 0,
            },
        }
    }

    fn visit(&mut self, object: Listed) {
        let has_expired = object.modified <= self.cutoff;
        let report = &mut self.report;
        match Entry::of(&object.name) {
            None => report.unknown_objects += 1,
            Some(Entry::Copy { .. }) => {
                if has_expired && !self.needed_sizes.contains(&object.size) {
                    report.copies_removed += 1;
                    report.bytes_removed += object.size;
                    self.expired.push(object.name);
                } else {
                    report.copies_kept += 1;
                    report.bytes_kept += object.size;
                    self.kept_copies.insert(object.name);
                }
            }
            Some(Entry::Witness { .. }) if has_expired => self.expired_witnesses.push(object.name),
            // A conversation has its metadata in its lock, and so needs no note or label.
            Some(Entry::Note | Entry::Label { .. }) if has_expired => {
                self.expired.push(object.name)
            }
            Some(Entry::Witness { .. } | Entry::Note | Entry::Label { .. }) => {}
        }
    }

    /// Returns the names to delete. A copy that stays keeps its witness, whose name extends the copy's.
    fn finish(mut self) -> (Vec<String>, CleanedStage) {
        for witness in self.expired_witnesses {
            let (copy, _hash) = witness.rsplit_once('.').unwrap_or_default();
            if !self.kept_copies.contains(copy) {
                self.expired.push(witness);
            }
        }
        (self.expired, self.report)
    }
}
