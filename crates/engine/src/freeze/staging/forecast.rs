//! What a freeze would copy to its stage now. Finding that out takes listings, and writes nothing.

use s3diode_config::{Config, Lock, Plan, StageSpec};
use s3diode_types::{Context, Error, Result, RunId, S3Url};
use s3diode_upstream::{CancellationToken, Stage};
use serde::Serialize;

use super::{choice, find};
use crate::engine::Engine;
use crate::freeze::work::Work;
use crate::observer::Observer;
use crate::receipt::StagePolicy;
use crate::stage::{check_while, read_names};

#[derive(Debug, Serialize)]
pub struct StageForecast {
    pub url: S3Url,
    /// It is `None` if the listings have failed, and `error` then says why.
    pub objects: Option<StagedObjects>,
    /// It is `None` if no input would be staged, or after an error.
    pub policy: Option<StagePolicy>,
    pub error: Option<Error>,
}

/// Each input object is in one of the first three amounts.
#[derive(Debug, Default, Serialize)]
pub struct StagedObjects {
    pub to_copy: Amount,
    pub already_there: Amount,
    pub not_staged: Amount,
    /// The part of `to_copy` that is on another server than the stage.
    pub through_host: Amount,
    /// The part of `to_copy` that passes through the host only if the stage's server ignores the
    /// condition of a copy. Only an attempt to copy would show that.
    pub perhaps_through_host: Amount,
}

#[derive(Debug, Default, Serialize)]
pub struct Amount {
    pub objects: u64,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, size: u64) {
        self.objects += 1;
        self.bytes = self.bytes.saturating_add(size);
    }
}

impl StageForecast {
    /// Returns `None` if the configuration has no stage.
    pub fn of(
        engine: &Engine,
        config: &Config,
        lock: Option<Lock>,
        observer: &dyn Observer,
    ) -> Result<Option<Self>> {
        let Some(spec) = &config.stage else {
            return Ok(None);
        };
        let plan = Plan::new(config, lock, &RunId::generate()?, &engine.guarded_paths())?;
        let mut forecast = Self {
            url: spec.url.clone(),
            objects: None,
            policy: None,
            error: None,
        };
        if let Err(error) = forecast.fill(engine, &plan, spec, observer) {
            forecast.error = Some(error);
        }
        Ok(Some(forecast))
    }

    fn fill(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        spec: &StageSpec,
        observer: &dyn Observer,
    ) -> Result<()> {
        let work = list_inputs(engine, plan, observer)?;
        let is_staged = choice::choose(plan, &work, observer)?;
        let stage = engine.stage(spec);
        let counted = count(&work, &is_staged, &stage, observer);
        let cannot = || format!("cannot use the stage {}", spec.url);
        let (policy, objects) = engine.block_on(counted).context(cannot)?;
        self.policy = policy;
        self.objects = Some(objects);
        Ok(())
    }
}

fn list_inputs<'a>(engine: &Engine, plan: &'a Plan, observer: &dyn Observer) -> Result<Work<'a>> {
    let never = CancellationToken::new();
    let mut work = Work::default();
    work.allows_empty_folders = true;
    for source in &plan.sources {
        let remote = engine.remote(&source.location, &source.access);
        engine
            .block_on(work.add(source, remote, observer, &never))
            .context(|| format!("cannot list {}", source.location))?;
    }
    Ok(work)
}

/// `is_staged` has an entry for each of the listings.
async fn count(
    work: &Work<'_>,
    is_staged: &[bool],
    stage: &Stage,
    observer: &dyn Observer,
) -> Result<(Option<StagePolicy>, StagedObjects)> {
    let mut policy = None;
    let mut names = None;
    if is_staged.contains(&true) {
        let (found_policy, found_names) = check_while(stage, observer, read_names(stage)).await?;
        policy = Some(found_policy);
        names = found_names;
    }

    let mut objects = StagedObjects::default();
    let size_of = |index| work.builder.listed(index).size;
    for (listing, is_staged) in work.listings.iter().zip(is_staged) {
        let mut missing = Vec::from_iter(listing.indices.clone());
        if !is_staged {
            for index in missing {
                objects.not_staged.add(size_of(index));
            }
            continue;
        }
        // A stage without a key has no copies.
        if let Some(names) = &names {
            let all = find::find(work, &missing, stage, names).await?;
            missing.clear();
            for sought in all {
                let size = size_of(sought.index);
                match sought.found {
                    None => missing.push(sought.index),
                    Some(found) if found.is_old() => objects.add_copy_within(stage, size),
                    Some(_) => objects.already_there.add(size),
                }
            }
        }
        let is_on_same_server = stage.is_on_server_of(&listing.remote)?;
        for size in missing.into_iter().map(size_of) {
            if is_on_same_server {
                objects.add_copy_within(stage, size);
            } else {
                objects.to_copy.add(size);
                objects.through_host.add(size);
            }
        }
    }
    Ok((policy, objects))
}

impl StagedObjects {
    /// Counts a copy whose source is on the stage's own server.
    fn add_copy_within(&mut self, stage: &Stage, size: u64) {
        self.to_copy.add(size);
        if !stage.is_on_aws() {
            self.perhaps_through_host.add(size);
        }
    }
}
