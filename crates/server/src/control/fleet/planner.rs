//! The steps before a run exists: from a request to a plan, and from a plan to a freeze.

use std::sync::Arc;
use std::time::Instant;

use s3diode_engine::served::{Freeze, Host, Planned};
use s3diode_types::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use super::lanes::{Lane, Lanes};
use super::request::{self, Body};
use crate::control::metrics::{Metrics, RunEvent};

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
    /// Checks a request against what the operator allows. It sends nothing to S3.
    pub async fn plan(&self, mut body: Body, shared: Option<Arc<Freeze>>) -> Result<Planned> {
        request::move_ttl_to_limits(&mut body)?;
        let host = self.host.clone();
        let plan = async move || {
            let config = host
                .read(&body)
                .map_err(|error| error.with_kind(ErrorKind::Invalid))?;
            let admitted = host
                .admit(config)
                .map_err(|error| error.with_kind(ErrorKind::Forbidden))?;
            host.plan(admitted, shared.as_deref())
                .map_err(as_invalid_unless_missing)
        };
        self.lanes.run(Lane::Quick, plan).await
    }

    /// Freezes the plan's inputs, and hands the plan back with its freeze.
    pub async fn freeze(self: &Arc<Self>, planned: Planned) -> Result<(Planned, Arc<Freeze>)> {
        // A run without inputs has nothing to fetch, and so does not wait behind other freezes.
        let lane = if planned.has_inputs() {
            Lane::Freeze
        } else {
            Lane::Quick
        };
        let planner = self.clone();
        let freeze = async move || {
            let freeze = planner.freeze_now(&planned).await?;
            Ok((planned, Arc::new(freeze)))
        };
        self.lanes.run(lane, freeze).await
    }

    async fn freeze_now(&self, planned: &Planned) -> Result<Freeze> {
        let started = Instant::now();
        let result = self.host.freeze(planned, &self.stopping).await;
        if planned.has_inputs() {
            self.metrics.observe_freeze(started.elapsed());
        }
        let error = match result {
            Ok(freeze) => return Ok(freeze),
            Err(error) => error,
        };
        self.metrics.count(RunEvent::FreezeFailed);
        if self.stopping.is_cancelled() {
            return Err(error.with_kind(ErrorKind::Unavailable));
        }
        Err(error)
    }
}

/// A request that cannot be planned is the caller's mistake. An input folder that does not exist
/// keeps its kind, so that it gets the same answer as an S3 prefix that does not exist.
fn as_invalid_unless_missing(error: Error) -> Error {
    if error.kind == ErrorKind::NotFound {
        return error;
    }
    error.with_kind(ErrorKind::Invalid)
}
