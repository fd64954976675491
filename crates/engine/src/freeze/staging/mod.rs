//! The part of a freeze that has S3 copy the inputs to a stage, in place of downloading them.

mod choice;
mod copies;
mod find;
mod forecast;
mod object;

use std::sync::Arc;

use s3diode_config::Plan;
use s3diode_store::Manifest;
use s3diode_types::{Context, Result};
use s3diode_upstream::{CancellationToken, Stage, interrupted};

pub use self::forecast::{Amount, StageForecast, StagedObjects};
use self::object::Shared;
use super::work::Work;
use crate::engine::Engine;
use crate::observer::Observer;
use crate::receipt::{Evidence, StagePolicy, StageUse};
use crate::stage::{Notes, prepare};

/// What one freeze does on a stage. Without a stage, it takes no input and does nothing.
pub struct Staging {
    /// Whether each of the plan's sources is staged.
    is_staged: Vec<bool>,
    /// It is set if any source is staged.
    shared: Option<Arc<Shared>>,
    copied: Copied,
    policy: StagePolicy,
}

/// What was not on the stage yet.
#[derive(Default)]
struct Copied {
    objects: u64,
    bytes: u64,
}

impl Staging {
    /// Chooses the inputs to stage, once they are listed. With `needs_version_ids`, the source is
    /// asked about every object, since the stage does not know those ids.
    pub fn begin(
        engine: &Engine,
        plan: &Plan,
        work: &Work<'_>,
        needs_version_ids: bool,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let mut staging = Self {
            is_staged: choice::choose(plan, work, &**observer)?,
            shared: None,
            copied: Copied::default(),
            policy: StagePolicy::Unknown,
        };
        let Some(spec) = &plan.stage else {
            return Ok(staging);
        };
        if !staging.is_staged.contains(&true) {
            return Ok(staging);
        }
        let stage = engine.stage(spec);
        let prepared = engine.block_on(stop.run_until_cancelled(prepare(&stage, &**observer)));
        let (policy, names) = prepared
            .ok_or_else(interrupted)?
            .context(|| cannot_use(&stage))?;
        staging.policy = policy;
        staging.shared = Some(Arc::new(Shared {
            notes: Notes::new(stage.clone(), names.clone()),
            stage,
            names,
            needs_version_ids,
            observer: observer.clone(),
            has_told_of_relaying: Default::default(),
        }));
        Ok(staging)
    }

    /// Completes the staged objects among `indices`, which are in ascending order, and returns the
    /// others. If an object has changed, [`Work::list_again`] has to settle that afterwards.
    pub async fn take_own(
        &mut self,
        work: &mut Work<'_>,
        indices: Vec<usize>,
        stop: &CancellationToken,
    ) -> Result<Vec<usize>> {
        let Some(shared) = self.shared.clone() else {
            return Ok(indices);
        };
        let mut others = Vec::new();
        for position in 0..work.listings.len() {
            let range = work.listings[position].indices.clone();
            let first = indices.partition_point(|index| *index < range.start);
            let end = indices.partition_point(|index| *index < range.end);
            let own = &indices[first..end];
            if !self.is_staged[position] {
                others.extend(own);
                continue;
            }
            let finding = find::find(work, own, &shared.stage, &shared.names);
            let found = stop.run_until_cancelled(finding).await;
            let found = found
                .ok_or_else(interrupted)?
                .context(|| cannot_use(&shared.stage))?;
            copies::obtain_all(work, found, &shared, &mut self.copied, stop).await?;
        }
        Ok(others)
    }

    /// The stage, and what the receipt says of it, if the manifest has anything on it.
    pub fn finish(self, manifest: &Manifest) -> Option<(Stage, StageUse)> {
        let stage = self.shared?.stage.clone();
        if !manifest.has_staged() {
            return None;
        }
        let mut used = StageUse {
            url: stage.url().clone(),
            objects: 0,
            bytes: 0,
            copied_objects: self.copied.objects,
            copied_bytes: self.copied.bytes,
            digest_rests_on: Evidence::Etags,
            policy: self.policy,
            failure: None,
        };
        for input in manifest.from("") {
            if manifest.staged_copy(&input).is_some() {
                used.objects += 1;
                used.bytes += input.size;
            }
        }
        Some((stage, used))
    }
}

fn cannot_use(stage: &Stage) -> String {
    format!("cannot use the stage {}", stage.url())
}
