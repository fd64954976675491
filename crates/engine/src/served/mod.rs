//! Runs whose code a platform isolates. The host gives them a gateway, and nothing else.

mod allowed;
mod open;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub use open::{Closed, Credentials, Open};
pub use s3diode_gateway::{Counts, Port, Strangers, accept};
use s3diode_sandbox::{Guarded, Sensitivity};
use s3diode_store::{Manifest, Pin};
use s3diode_types::{Context, Error, Location, Result, RunId, S3Url, resolve_path};
use s3diode_upstream::CancellationToken;
use serde_json::{Map, Value};

use self::allowed::Allowed;
use crate::config::InputSpec;
use crate::freeze::Frozen;
use crate::plan::Plan;
use crate::receipt::{Isolation, Receipt, Record, State};
use crate::{Config, Engine, Inputs, Limits, Observer, guarded};

#[derive(Debug)]
pub struct Host {
    pub engine: Engine,
    guarded: Vec<Guarded>,
    inputs: Allowed,
    outputs: Allowed,
    /// A request may ask for less.
    most: Limits,
}

/// A request that names only what the operator allows. Only [`Host::admit`] makes one.
#[derive(Debug)]
pub struct Admitted(Config);

/// The run that a request would be.
#[derive(Debug)]
pub struct Planned {
    receipt: Receipt,
    plan: Plan,
    config: Config,
}

/// Inputs that any number of runs can read.
#[derive(Debug)]
pub struct Freeze {
    pub summary: Inputs,
    manifest: Arc<Manifest>,
    /// When the cache was known to hold the manifest's bytes.
    checked_at: SystemTime,
    inputs: Vec<InputSpec>,
    /// Each as its real place and its URL.
    updated: Vec<(Location, S3Url)>,
    /// They say what was left out, since it belongs to an output.
    notices: Vec<String>,
    _pin: Pin,
}

impl Host {
    /// `secrets` are files that no input may show and no output replace.
    pub fn new<'a>(
        engine: Engine,
        inputs: &[String],
        outputs: &[String],
        secrets: impl Iterator<Item = &'a Path>,
        most: Limits,
    ) -> Result<Self> {
        let mut guarded = guarded::on_this_host(&engine.home);
        for path in secrets {
            guarded.push(Guarded {
                path: resolve_path(path)?,
                what: "a secret of the server's",
                sensitivity: Sensitivity::Throughout,
            });
        }
        let (inputs, outputs) = (
            Allowed::new("--allow-in", inputs, &guarded)?,
            Allowed::new("--allow-out", outputs, &guarded)?,
        );
        Ok(Self {
            engine,
            guarded,
            inputs,
            outputs,
            most,
        })
    }

    /// The body has the shape of a configuration file.
    pub fn read(&self, body: &Map<String, Value>) -> Result<Config> {
        Config::of_request(body, self.most)
    }

    pub fn admit(&self, mut config: Config) -> Result<Admitted> {
        for input in &mut config.inputs {
            input.place = self
                .inputs
                .place(&input.place)
                .context(|| format!("cannot use the input {}", input.label))?;
        }
        for output in &mut config.outputs {
            output.place = self
                .outputs
                .place(&output.place)
                .context(|| format!("cannot use the output {}", output.label))?;
        }
        for update in &mut config.updates {
            let cannot = || format!("cannot update {}", update.label);
            let readable = self.inputs.place(&update.place).context(cannot)?;
            update.place = self.outputs.place(&update.place).context(cannot)?;
            if readable.location != update.place.location {
                return Err(Error::new(
                    "--allow-in and --allow-out have different places at that URL",
                )
                .help("start the server with the same place for both")
                .within(cannot()));
            }
        }
        Ok(Admitted(config))
    }

    /// Sends no request.
    pub fn plan(&self, Admitted(mut config): Admitted, freeze: Option<&Freeze>) -> Result<Planned> {
        if let Some(freeze) = freeze
            && !std::mem::replace(&mut config.inputs, freeze.inputs.clone()).is_empty()
        {
            return Err(Error::new("the request has both a freeze and inputs")
                .help("leave one of them out"));
        }
        let receipt = Receipt::new(Vec::new())?;
        let plan = Plan::new(&config, None, &receipt.record.run, &self.guarded)?;
        if freeze.is_some_and(|freeze| freeze.updated != updated_places(&plan)) {
            return Err(
                Error::new("the request and the freeze have different updates").help(
                    "give both the same updates, or give the inputs in the place of the freeze",
                ),
            );
        }
        if freeze.is_some_and(|freeze| {
            plan.notices
                .iter()
                .any(|notice| !freeze.notices.contains(notice))
        }) {
            return Err(Error::new(
                "an output is inside the freeze's inputs, so earlier runs' results could be in them",
            )
            .help(
                "write elsewhere, or give the same output when you make the freeze, which then leaves it out",
            ));
        }
        Ok(Planned {
            receipt,
            plan,
            config,
        })
    }

    pub async fn freeze(&self, planned: &Planned, stop: &CancellationToken) -> Result<Freeze> {
        let silent: Arc<dyn Observer> = Arc::new(());
        let Frozen {
            manifest,
            summary,
            pin,
            ..
        } = self
            .engine
            .freeze(&planned.plan, None, &silent, stop)
            .await?;
        Ok(Freeze {
            summary,
            manifest: Arc::new(manifest),
            checked_at: SystemTime::now(),
            inputs: planned.config.inputs.clone(),
            updated: updated_places(&planned.plan),
            notices: planned.plan.notices.clone(),
            _pin: pin,
        })
    }

    pub fn has(&self, id: &RunId) -> bool {
        self.engine.runs.get(id).record().exists()
    }

    /// As it was last written. `None` also for the runs of other commands, whose places no request could have named.
    pub fn stored_state(&self, id: &RunId) -> Result<Option<State>> {
        let record = self.has(id).then(|| self.engine.stored(id)).transpose()?;
        Ok(record.filter(Record::is_served).map(|record| record.state))
    }

    pub fn receipt(&self, id: &RunId) -> Result<Option<Receipt>> {
        self.stored_state(id)?
            .map(|_| self.engine.receipt(id))
            .transpose()
    }

    pub fn may_release(&self, record: &Record) -> Result<()> {
        record
            .destinations
            .iter()
            .try_for_each(|to| self.outputs.check(&to.location, record.run.as_str()))
    }

    /// Whether the disk could take one more full outbox.
    pub fn has_room(&self) -> bool {
        let disk = rustix::fs::statvfs(&self.engine.home.state);
        disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) > self.most.outbox_bytes)
    }
}

fn updated_places(plan: &Plan) -> Vec<(Location, S3Url)> {
    let updates = plan.destinations.iter().filter(|to| to.update);
    updates
        .map(|to| (to.location.clone(), to.url.clone()))
        .collect()
}

impl Planned {
    pub fn limits(&self) -> Limits {
        self.config.limits
    }

    pub fn has_inputs(&self) -> bool {
        !self.plan.sources.is_empty()
    }
}

impl Record {
    pub fn is_served(&self) -> bool {
        self.isolation == Isolation::External
    }
}
