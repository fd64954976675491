//! One replica's runs and shared freezes, from the server's start to its stop.
//!
//! Only open runs are in memory. Every other run is read from the disk, and so survives a crash.

mod admission;
mod buckets;
mod changes;
mod conversations;
mod destinations;
mod expiry;
mod freezes;
mod handle;
mod keys;
mod lanes;
mod open_runs;
mod planner;
mod quotas;
mod request;
mod runs;
mod runs_of;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use s3diode_engine::served::{Host, Port, SharedInputs};
use s3diode_engine::{Idempotency, Reason, State};
use s3diode_types::{Digest, Error, ErrorKind, Result, RunId};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use self::destinations::Destinations;
use self::freezes::Freezes;
pub use self::freezes::SharedFreeze;
#[cfg(target_os = "linux")]
pub use self::handle::{Handle, random_secret};
use self::keys::{Created, IdempotencyKeys};
use self::lanes::{Lane, Lanes};
use self::open_runs::OpenRuns;
use self::planner::Planner;
use self::quotas::{Accounts, Kind};
use self::request::Body;
pub use self::runs::no_such_run;
use self::runs::{NewRun, Runs};
#[cfg(target_os = "linux")]
pub use self::runs_of::RunsOf;
use self::turns::Turns;
use super::audit;
use super::hosted::Conversations;
use super::metrics::{Gauges, Metrics};
use super::tenants::{Right, Tenant, Tenants, owner_of};

/// Old receipts are removed as often as they expire, within these bounds.
const MIN_TIDY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_TIDY_INTERVAL: Duration = Duration::from_secs(3600);
/// How often a stop looks whether runs are still open.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the last answers get to reach their sockets before the process ends.
const LAST_ANSWERS_TIME: Duration = Duration::from_millis(100);

/// Everything that one replica serves.
#[derive(Debug)]
pub struct Fleet {
    pub runs: Arc<Runs>,
    pub open_runs: Arc<OpenRuns>,
    pub conversations: Arc<Conversations>,
    pub freezes: Arc<Freezes>,
    /// The tasks that a stop waits for: requests, and the timers of open runs.
    pub tasks: TaskTracker,
    pub host: Arc<Host>,
    lanes: Arc<Lanes>,
    planner: Arc<Planner>,
    keys: IdempotencyKeys,
    tenants: Arc<Tenants>,
    accounts: Accounts,
    /// The limit on open runs, which is also the limit on shared freezes.
    max_runs: usize,
    is_recovered: AtomicBool,
    /// Cancelled when the server is told to stop. It then takes no new runs.
    stopping: CancellationToken,
}

impl Fleet {
    pub fn new(
        host: Arc<Host>,
        tenants: Arc<Tenants>,
        conversations: Arc<Conversations>,
        gateway: Arc<Port>,
        metrics: Arc<Metrics>,
        max_runs: usize,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        let lanes = Arc::new(Lanes::new());
        let open_runs = Arc::new(OpenRuns::new(max_runs));
        let tasks = TaskTracker::new();
        let planner = Arc::new(Planner {
            host: host.clone(),
            lanes: lanes.clone(),
            metrics: metrics.clone(),
            stopping: stopping.clone(),
        });
        let runs = Arc::new(Runs {
            host: host.clone(),
            gateway,
            lanes: lanes.clone(),
            metrics,
            open_runs: open_runs.clone(),
            conversations: conversations.clone(),
            turns: Turns::new(),
            destinations: Destinations::new(),
            tasks: tasks.clone(),
            drain_ended: CancellationToken::new(),
        });
        Arc::new(Self {
            runs,
            open_runs,
            conversations,
            freezes: Arc::default(),
            tasks,
            host,
            lanes,
            planner,
            keys: IdempotencyKeys::default(),
            tenants,
            accounts: Accounts::default(),
            max_runs,
            is_recovered: AtomicBool::new(false),
            stopping,
        })
    }

    /// Reads the stored runs, and learns their idempotency keys. If the last server crashed with a
    /// run open, reading its record seals it and marks it held. A run that cannot be sealed keeps
    /// its key too.
    pub async fn recover(&self) -> Result<()> {
        self.conversations.recover().await?;
        let mut held_runs: u64 = 0;
        for record in self.runs.records().await? {
            if record.state() == State::Held {
                held_runs += 1;
            }
            self.count_stored(&record);
            // A request that failed to open its run has not used up its key.
            let has_opened = record.reason() != Some(Reason::NotStarted);
            if has_opened && let Some(idempotency) = record.idempotency {
                let run = record.run.clone();
                self.keys.restore(owner_of(&record), idempotency, run);
            }
        }
        self.is_recovered.store(true, Ordering::Release);
        info!(held_runs, "ready");
        Ok(())
    }

    fn check_recovered(&self) -> Result<()> {
        if !self.is_recovered.load(Ordering::Acquire) {
            return Err(unavailable("the server is recovering its runs").help("try again"));
        }
        Ok(())
    }

    /// Fails unless the server takes new runs and freezes.
    pub fn check_ready(&self) -> Result<()> {
        self.check_recovered()?;
        if self.stopping.is_cancelled() {
            return Err(unavailable("the server is stopping").help("use another replica"));
        }
        if !self.host.has_room() {
            return Err(unavailable("the disk has no room for another outbox")
                .help("release or delete held runs, or lower --max-outbox-size"));
        }
        Ok(())
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            is_ready: self.check_ready().is_ok(),
            open_runs: self.open_runs.count(),
            max_runs: self.max_runs,
            freezes: self.freezes.count(),
        }
    }

    /// Opens a run, or finds the run that an earlier request with this idempotency key opened.
    /// `endpoint` is the data port's URL as the sandbox reaches it.
    pub async fn create_run(
        &self,
        tenant: &Tenant,
        body: Body,
        key: Option<Digest>,
        endpoint: String,
    ) -> Result<Created> {
        // The answer to a repeated request has the run's key, so a repeat needs the right too.
        tenant.require(Right::Run)?;
        let idempotency = key.map(|key| Idempotency {
            key,
            body: request::digest(&body),
        });
        let create = async {
            let created = self
                .create_new_run(tenant, body, idempotency, endpoint)
                .await;
            audit::log_creation(&tenant.name, &created);
            created
        };
        let Some(idempotency) = idempotency else {
            return Ok(Created {
                run: create.await?,
                is_replay: false,
            });
        };
        // Before the recovery, a key that has made a run would look new.
        self.check_recovered()?;
        self.keys
            .create_once(&tenant.name, idempotency, create)
            .await
    }

    async fn create_new_run(
        &self,
        tenant: &Tenant,
        mut body: Body,
        idempotency: Option<Idempotency>,
        endpoint: String,
    ) -> Result<RunId> {
        let senders = request::take_senders(&mut body)?;
        let shared_freeze = match request::take_string(&mut body, "freeze")? {
            Some(id) => Some(self.freezes.get(tenant, &id)?.freeze),
            None => None,
        };
        self.check_ready()?;
        let mut planned = self.planner.plan(tenant, body, shared_freeze).await?;
        if let Some(budget) = tenant.budget() {
            planned.add_budget(budget)?;
        }
        // The quota and the permit come before the freeze, so that nothing is fetched in vain.
        let reservation = self.reserve(tenant, Kind::Run).await?;
        let Some(permit) = self.open_runs.reserve() else {
            return Err(self.full_of("runs"));
        };
        let ttl = planned.config().limits.timeout;
        let new_run = NewRun {
            frozen: self.planner.freeze(planned).await?,
            ttl,
            endpoint,
            senders,
            idempotency,
            permit,
        };
        let run = self.runs.open(new_run).await?;
        reservation.hand_to(&run);
        Ok(run)
    }

    /// Freezes inputs that any number of the tenant's later runs can share.
    pub async fn create_freeze(&self, tenant: &Tenant, body: Body) -> Result<SharedFreeze> {
        tenant.require(Right::Run)?;
        let created = self.create_new_freeze(tenant, body).await;
        let mut entry = audit::Entry::new("create-freeze", &tenant.name);
        if let Ok(shared) = &created {
            entry = entry.of_freeze(&shared.id, &tenant.name);
        }
        entry.log(&created);
        created
    }

    async fn create_new_freeze(&self, tenant: &Tenant, body: Body) -> Result<SharedFreeze> {
        if body.get("hold") == Some(&Value::Bool(true)) {
            return Err(Error::invalid("a freeze cannot be held")
                .help("give hold when you create each run"));
        }
        self.check_ready()?;
        let planned = self.planner.plan(tenant, body, None).await?;
        if !planned.has_inputs_to_freeze() {
            return Err(Error::invalid("there is no input to freeze")
                .help(r#"add "input": [{"from": "s3://…"}]"#));
        }
        let reservation = self.reserve(tenant, Kind::Freeze).await?;
        if self.freezes.count() >= self.max_runs {
            return Err(self.full_of("freezes"));
        }
        let ttl = planned.config().limits.timeout;
        let frozen = self.planner.freeze(planned).await?;
        let inputs = Arc::new(SharedInputs::of(frozen));
        self.freezes.share(tenant, reservation, inputs, ttl)
    }

    fn full_of(&self, things: &str) -> Error {
        let message = format!("this replica has its {} open {things}", self.max_runs);
        Error::of_kind(ErrorKind::Busy, message)
            .help("end some, use another replica, or raise --max-runs")
    }

    /// Keeps removing the receipts that are older than `keep_receipts`, and their idempotency keys.
    /// Held runs stay.
    pub async fn tidy_forever(self: &Arc<Self>, keep_receipts: Duration) {
        loop {
            sleep(keep_receipts.clamp(MIN_TIDY_INTERVAL, MAX_TIDY_INTERVAL)).await;
            let fleet = self.clone();
            let tidy = move || {
                fleet.runs.remove_old_receipts(keep_receipts)?;
                fleet.keys.retain(|run| fleet.runs.is_stored(run));
                Ok(())
            };
            if let Err(error) = self.lanes.run(Lane::Listing, tidy).await {
                warn!(error = error.message, "old receipts could not be removed");
            }
        }
    }

    /// Gives callers the time `drain` to end their open runs, and then holds the runs that remain.
    /// Returns when no request is under way.
    pub async fn stop(&self, drain: Duration, is_forwarding: impl Fn() -> bool) {
        let deadline = Instant::now() + drain;
        while Instant::now() < deadline {
            let open = self.open_runs.count() + self.conversations.count_live();
            if open == 0 && !is_forwarding() {
                break;
            }
            sleep(DRAIN_POLL_INTERVAL).await;
        }
        self.runs.drain_ended.cancel();
        self.conversations.stop().await;
        self.tasks.close();
        self.tasks.wait().await;
        sleep(LAST_ANSWERS_TIME).await;
    }
}

fn unavailable(message: &str) -> Error {
    Error::of_kind(ErrorKind::Unavailable, message)
}
