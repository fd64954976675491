//! The operator's limits on what a request may ask for, and the way from a request to a plan.

use std::path::{Path, PathBuf};
use std::time::Duration;

use s3diode_config::tenants::TenantSpec;
use s3diode_config::{Config, Limits, Plan, StageSpec};
use s3diode_types::{
    Context, Error, ErrorKind, Guarded, Location, Result, Sensitivity, Size, Span, resolve_path,
};
use serde_json::{Map, Value};

use super::allowed::Allowed;
use super::grants::Grants;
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
    /// The paths of the server's secrets, as the operator gave them.
    secrets: Vec<PathBuf>,
    inputs: Allowed,
    pub(super) outputs: Allowed,
    /// Every freeze uses it. A request can neither name a stage nor do without this one.
    stage: Option<StageSpec>,
    /// A request may ask for lower limits than these, and never for higher ones.
    max_limits: Limits,
    pub(super) recent_runs: RecentRuns,
}

/// The tenant that sent a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub name: &'a str,
    /// It is `None` for the tenant that may do all that the server allows.
    pub grants: Option<&'a Grants>,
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
        let secrets: Vec<PathBuf> = secrets.map(Path::to_owned).collect();
        for path in &secrets {
            guarded.push(guarded_secret(resolve_path(path)?));
        }
        Ok(Self {
            inputs: Allowed::new("--allow-in", inputs, &guarded)?,
            outputs: Allowed::new("--allow-out", outputs, &guarded)?,
            engine,
            guarded,
            secrets,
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
        caller: Caller<'_>,
        body: &Map<String, Value>,
        shared: Option<&SharedInputs>,
    ) -> Result<Planned> {
        let mut config = Config::of_request(body, self.max_limits).map_err(of_the_request)?;
        match caller.grants {
            Some(grants) => {
                // The request has been read once, so now only the tenant's own limits can fail it.
                config = Config::of_request(body, grants.limits)
                    .map_err(|_| above_the_tenants_limits(&grants.limits))?;
                grants.impose_on(&mut config)?;
                admit(&mut config, &grants.inputs, &grants.outputs)?;
            }
            None => admit(&mut config, &self.inputs, &self.outputs)?,
        }
        config.stage = self.stage.clone();
        if let Some(shared) = shared {
            shared.add_to(&mut config)?;
            if let Some(grants) = caller.grants {
                grants.check_shared_inputs(&config)?;
            }
        }
        let mut new = NewRun::served()?;
        new.record.tenant = Some(caller.name.to_owned());
        let guarded = self.guarded_now();
        let mut plan = Plan::new(&config, None, new.id(), &guarded).map_err(of_the_request)?;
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

    /// The guarded paths, with the files that the secrets' paths lead to now. A rotation by Kubernetes
    /// makes the same path lead to a new file.
    fn guarded_now(&self) -> Vec<Guarded> {
        let mut guarded = self.guarded.clone();
        for secret in &self.secrets {
            if let Ok(path) = resolve_path(secret)
                && !guarded.iter().any(|known| known.path == path)
            {
                guarded.push(guarded_secret(path));
            }
        }
        guarded
    }

    /// The limits that no request and no tenant can exceed.
    pub fn max_limits(&self) -> Limits {
        self.max_limits
    }

    /// A tenant's part of what the server allows. It may look at local folders.
    pub fn grants(&self, tenant: &TenantSpec) -> Result<Grants> {
        Grants::new(tenant, &self.inputs, &self.outputs)
    }

    /// Fails if a request could read or replace this file, or the link by which the file is named.
    /// Otherwise it guards the file from the interpreters too.
    pub fn check_out_of_reach(&self, file: &Path) -> Result<()> {
        for path in std::path::absolute(file)?.ancestors() {
            // A file that is missing now is reported when it is read.
            let Ok(real) = resolve_path(path) else {
                continue;
            };
            let real = Location::Folder(real);
            if self.inputs.contains(&real) || self.outputs.contains(&real) {
                let message = "it is in a folder of --allow-in or --allow-out, where runs reach it";
                return Err(Error::invalid(message).help("move it to a folder of its own"));
            }
        }
        self.engine.guard(file)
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

/// Replaces each place that the request names by the real place, or refuses it.
fn admit(config: &mut Config, inputs: &Allowed, outputs: &Allowed) -> Result<()> {
    for input in &mut config.inputs {
        let cannot = || format!("cannot use the input {}", input.label);
        input.place = inputs.place(&input.place).context(cannot)?;
    }
    for output in &mut config.outputs {
        let cannot = || format!("cannot use the output {}", output.label);
        output.place = outputs.place(&output.place).context(cannot)?;
    }
    for update in &mut config.updates {
        let cannot = || format!("cannot update {}", update.label);
        let readable = inputs.place(&update.place).context(cannot)?;
        update.place = outputs.place(&update.place).context(cannot)?;
        if readable.location != update.place.location {
            let error =
                Error::forbidden("--allow-in and --allow-out have different places at that URL")
                    .help("start the server with the same place for both");
            return Err(error.within(cannot()));
        }
    }
    Ok(())
}

fn guarded_secret(path: PathBuf) -> Guarded {
    Guarded {
        path,
        what: "a secret of the server's",
        sensitivity: Sensitivity::Throughout,
    }
}

fn above_the_tenants_limits(most: &Limits) -> Error {
    Error::invalid("the request asks for more than the tenant's limits").help(format!(
        "ask for at most ttl {}, max_outbox_size {}, max_outbox_objects {} and max_connections {}",
        Span(most.timeout),
        Size(most.outbox_bytes),
        most.outbox_objects,
        most.connections
    ))
}

/// A request that cannot be read or planned is the caller's to correct, even where the cause is a
/// limit, or a path that the system refuses.
fn of_the_request(error: Error) -> Error {
    if error.kind == ErrorKind::NotFound {
        return error;
    }
    error.with_kind(ErrorKind::Invalid)
}
