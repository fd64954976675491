//! What a run would be able to do, worked out before anything runs and without any request.

use s3diode_rules::{Capacity, Rule};
use s3diode_store::Home;
use s3diode_types::{RUN_PLACEHOLDER, Result, RunId};
use serde::Serialize;

use crate::lock::Objects;
use crate::plan::{Destination, Plan};
use crate::{Config, Lock, guarded};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub inputs: Vec<Readable>,
    pub outputs: Vec<Writable>,
    pub mounts: Vec<String>,
    /// Their names alone.
    pub variables: Vec<String>,
    pub hold: bool,
    pub timeout_seconds: u64,
    /// How long sealing and checking may delay a release before the run is held instead.
    pub check_seconds: u64,
    pub max_outbox_bytes: u64,
    pub max_outbox_objects: u64,
    pub max_work_bytes: u64,
    pub capacity_bits: u64,
    pub capacity: Capacity,
}

#[derive(Debug, Serialize)]
pub struct Readable {
    pub url: String,
    pub from: String,
    pub include: Vec<String>,
    /// How many objects a lock pins.
    pub locked_objects: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Writable {
    pub url: String,
    pub to: String,
    /// The code also reads it, so it is among the inputs too.
    pub update: bool,
    pub overwrite: bool,
    pub add: bool,
    /// What the host needs there, as IAM actions. None for a folder.
    pub rights: Vec<&'static str>,
    pub allow: Vec<Rule>,
}

fn rights(to: &Destination) -> Vec<&'static str> {
    if to.is_folder() {
        return Vec::new();
    }
    let mut rights = vec![
        "s3:ListBucket",
        "s3:GetObject",
        "s3:PutObject",
        "s3:AbortMultipartUpload",
    ];
    if to.update {
        rights.push("s3:DeleteObject");
    }
    rights
}

impl Explanation {
    pub fn checked(home: &Home, config: &Config, lock: Option<Lock>) -> Result<Self> {
        let plan = Plan::new(
            config,
            lock.clone(),
            &RunId::generate()?,
            &guarded::on_this_host(home),
        )?;
        plan.sources
            .iter()
            .try_for_each(|source| source.for_each_pinned(|_| Ok(())))?;
        lock.as_ref().map(Lock::verify).transpose()?;
        Self::outline(home, config, lock)
    }

    /// The same without reading a lock's objects.
    pub fn outline(home: &Home, config: &Config, lock: Option<Lock>) -> Result<Self> {
        let (run, limits) = (RunId::generate()?, config.limits);
        let plan = Plan::new(config, lock, &run, &guarded::on_this_host(home))?;
        let shown = |place: &dyn ToString| place.to_string().replace(run.as_str(), RUN_PLACEHOLDER);
        let inputs = plan.sources.iter().map(|from| Readable {
            url: from.url.to_string(),
            from: from.location.to_string(),
            include: from.include.clone(),
            locked_objects: from.pinned.as_ref().map(Objects::count),
        });
        let outputs = plan.destinations.iter().map(|to| Writable {
            url: shown(&to.url),
            to: shown(&to.location),
            update: to.update,
            overwrite: to.overwrite,
            add: to.add,
            rights: rights(to),
            allow: to.rules.clone(),
        });
        let name = |variable: &std::ffi::OsString| {
            variable
                .to_string_lossy()
                .split('=')
                .next()
                .map(str::to_owned)
        };
        let capacity = limits.capacity(&plan.destinations, false);
        Ok(Explanation {
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            mounts: config
                .mounts
                .iter()
                .map(|path| path.display().to_string())
                .collect(),
            variables: config.variables.iter().filter_map(name).collect(),
            hold: config.hold,
            timeout_seconds: limits.timeout.as_millis().div_ceil(1000) as u64,
            check_seconds: limits.check_time().as_secs(),
            max_outbox_bytes: limits.outbox_bytes,
            max_outbox_objects: limits.outbox_objects,
            max_work_bytes: limits.work_bytes,
            capacity_bits: capacity.bits,
            capacity,
        })
    }
}
