//! The operator's limits on what a request may ask for, and the way from a request to a plan.

use std::path::Path;
use std::time::Duration;

use s3diode_config::{Config, Limits, Plan, StageSpec};
use s3diode_types::{Context, Error, ErrorKind, Guarded, Result, Sensitivity, Span, resolve_path};
use serde_json::{Map, Value};

use super::allowed::Allowed;
use super::outputs::RecentRuns;
use super::shared::SharedInputs;
use crate::engine::Engine;
use crate::plan::{NewRun, Pending, Planned, Terms};
use crate::runs::Runs;
use crate::stage::{EXPIRE_COPIES_AFTER, REUSE_COPIES_FOR};

/// What a new run takes beside its outbox: its folders, its record and its spare files.
const BYTES_TO_OPEN_A_RUN: u64 = 256 << 10;
/// The longest time to live with a stage. A run can begin as its shared freeze ends, so the copies have
/// to last for twice this time after the freeze.
const MAX_TTL_WITH_STAGE: Duration = Duration::from_secs(4 * 24 * 60 * 60);
const _: () = assert!(
    REUSE_COPIES_FOR.as_secs() + 2 * MAX_TTL_WITH_STAGE.as_secs() < EXPIRE_COPIES_AFTER.as_secs()
);

/// The engine as the callers of the control API may use it.
#[derive(Debug)]
pub struct Host {
    pub(super) engine: Engine,
    guarded: Vec<Guarded>,
    inputs: Allowed,
    pub(super) outputs: Allowed,
    /// Every freeze uses it. A request can neither name a stage nor do without this one.
    stage: Option<StageSpec>,
    /// A request may ask for lower limits than these, and never for higher ones.
    max_limits: Limits,
    pub(super) recent_runs: RecentRuns,
}

impl Host {
    /// `inputs` and `outputs` are the places that requests may name. `secrets` are files that no
    /// input may show and no output replace.
    pub fn new<'a>(
        engine: Engine,
        inputs: &[String],
        outputs: &[String],
        secrets: impl Iterator<Item = &'a Path>,
        max_limits: Limits,
    ) -> Result<Self> {
        let mut guarded = engine.guarded_paths();
        for path in secrets {
            guarded.push(Guarded {
                path: resolve_path(path)?,
                what: "a secret of the server's",
                sensitivity: Sensitivity::Throughout,
            });
        }
        Ok(Self {
            inputs: Allowed::new("--allow-in", inputs, &guarded)?,
            outputs: Allowed::new("--allow-out", outputs, &guarded)?,
            engine,
            guarded,
            stage: None,
            max_limits,
            recent_runs: RecentRuns::default(),
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Has every freeze use this stage. It sends no request.
    pub fn use_stage(&mut self, stage: StageSpec) -> Result<()> {
        self.inputs.check_apart_from(&stage)?;
        self.outputs.check_apart_from(&stage)?;
        if self.max_limits.timeout > MAX_TTL_WITH_STAGE {
            let ttl = Span(self.max_limits.timeout);
            let message = format!("with --ttl {ttl}, a run could outlast its copies on the stage");
            let help = format!("give a --ttl of at most {}", Span(MAX_TTL_WITH_STAGE));
            return Err(Error::invalid(message).help(help));
        }
        self.stage = Some(stage);
        Ok(())
    }

    /// Plans the run that a request asks for, if the operator allows its places. With `shared`, the
    /// run reads those inputs and needs no freeze of its own. Nothing is stored or sent.
    pub fn plan(
        &self,
        body: &Map<String, Value>,
        shared: Option<&SharedInputs>,
    ) -> Result<Planned> {
        let mut config = Config::of_request(body, self.max_limits).map_err(of_the_request)?;
        self.admit(&mut config)?;
        config.stage = self.stage.clone();
        if let Some(shared) = shared {
            shared.add_to(&mut config)?;
        }
        let new = NewRun::served()?;
        let mut plan = Plan::new(&config, None, new.id(), &self.guarded).map_err(of_the_request)?;
        // A served run has no files, so an updated place of any size can be staged.
        plan.bytes_for_copies = 0;
        if let Some(shared) = shared {
            shared.check_fits(&plan)?;
        }
        Ok(Planned {
            pending: Pending::Unrecorded {
                engine: self.engine.clone(),
                record: new.record,
            },
            plan,
            terms: Terms {
                kind: new.kind,
                config,
                name: None,
            },
            shared: shared.map(SharedInputs::snapshot),
        })
    }

    /// Replaces each place that the request names by the real place, or refuses it.
    fn admit(&self, config: &mut Config) -> Result<()> {
        for input in &mut config.inputs {
            let cannot = || format!("cannot use the input {}", input.label);
            input.place = self.inputs.place(&input.place).context(cannot)?;
        }
        for output in &mut config.outputs {
            let cannot = || format!("cannot use the output {}", output.label);
            output.place = self.outputs.place(&output.place).context(cannot)?;
        }
        for update in &mut config.updates {
            let cannot = || format!("cannot update {}", update.label);
            let readable = self.inputs.place(&update.place).context(cannot)?;
            update.place = self.outputs.place(&update.place).context(cannot)?;
            if readable.location != update.place.location {
                let error = Error::forbidden(
                    "--allow-in and --allow-out have different places at that URL",
                )
                .help("start the server with the same place for both");
                return Err(error.within(cannot()));
            }
        }
        Ok(())
    }

    /// All stored runs, including those of other commands. Check an id from a request with
    /// [`Host::stored_state`] first.
    pub fn runs(&self) -> Runs<'_> {
        Runs::of(&self.engine)
    }

    /// Whether the disk could take one more run with a full outbox.
    pub fn has_room(&self) -> bool {
        let needed = self
            .max_limits
            .outbox_bytes
            .saturating_add(BYTES_TO_OPEN_A_RUN);
        crate::health::has_room(&self.engine, needed)
    }
}

/// A request that cannot be read or planned is the caller's to correct, even where the cause is a
/// limit, or a path that the system refuses.
fn of_the_request(error: Error) -> Error {
    if error.kind == ErrorKind::NotFound {
        return error;
    }
    error.with_kind(ErrorKind::Invalid)
}
