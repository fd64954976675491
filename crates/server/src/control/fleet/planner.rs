//! The steps before a run exists: from a request to a plan, and from a plan to a freeze.

use std::sync::Arc;
use std::time::Instant;

use s3diode_engine::served::{Caller, Host, SharedInputs};
use s3diode_engine::{Frozen, Observer, Planned, StagePolicy};
use s3diode_types::Result;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::lanes::{Lane, Lanes};
use super::request::{self, Body};
use crate::control::metrics::{Metrics, RunEvent};
use crate::control::tenants::Tenant;

/// Plans requests, and freezes their inputs.
#[derive(Debug)]
pub struct Planner {
    pub host: Arc<Host>,
    pub lanes: Arc<Lanes>,
    pub metrics: Arc<Metrics>,
    /// Interrupts the freezes that are under way.
    pub stopping: CancellationToken,
}

impl Planner {
    /// Checks a request against what the operator allows the tenant. It sends nothing to S3.
    pub async fn plan(
        &self,
        tenant: &Tenant,
        mut body: Body,
        shared: Option<Arc<SharedInputs>>,
    ) -> Result<Planned> {
        request::move_ttl_to_limits(&mut body)?;
        let host = self.host.clone();
        let tenant = tenant.clone();
        let plan = move || {
            let caller = Caller {
                name: &tenant.name,
                grants: tenant.grants(),
            };
            host.plan(caller, &body, shared.as_deref())
        };
        self.lanes.run(Lane::Quick, plan).await
    }

    pub async fn freeze(self: &Arc<Self>, planned: Planned) -> Result<Frozen> {
        // A run that has nothing to list or fetch does not wait behind other freezes.
        let lane = if planned.has_inputs_to_freeze() {
            Lane::Freeze
        } else {
            Lane::Quick
        };
        let planner = self.clone();
        self.lanes
            .run(lane, move || planner.freeze_now(planned))
            .await
    }

    fn freeze_now(&self, planned: Planned) -> Result<Frozen> {
        let has_inputs = planned.has_inputs_to_freeze();
        let silent: Arc<dyn Observer> = Arc::new(());
        let started = Instant::now();
        let result = planned.freeze(&silent, &self.stopping);
        if has_inputs {
            self.metrics.observe_freeze(started.elapsed());
        }
        if result.is_err() {
            self.metrics.count(RunEvent::FreezeFailed);
        }
        if has_inputs
            && let Ok(frozen) = &result
            && let Some(stage) = &frozen.inputs().stage
            && let StagePolicy::Unknown = stage.policy
        {
            warn!(stage = %stage.url, "cannot tell whether the stage is private");
        }
        result.map_err(|outcome| outcome.into_error())
    }
}
