//! The operations on a run. Every call of the engine that acts on a run is in this file.

use std::sync::Arc;
use std::time::Duration;

use s3diode_config::Destination;
use s3diode_engine::served::{
    Clearance, Host, KeyTerms, OnPort, OutputContents, Patience, Port, ReleaseRequest, Senders,
};
use s3diode_engine::{
    Attempt, Frozen, Idempotency, Receipt, Record, Released, Revocation, State, View,
};
use s3diode_types::{Error, ErrorKind, LabelledDigest, Result, RunId, S3Url};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::changes::Changes;
use super::destinations::Destinations;
use super::expiry::expiry;
use super::lanes::{Lane, Lanes};
use super::open_runs::{OpenRun, OpenRuns};
use super::turns::Turns;
use crate::control::hosted::Conversations;
use crate::control::metrics::{Metrics, RunEvent};

/// How often an open run's denied requests are stored. A crash loses only those since then.
const STORE_DENIALS_EVERY: Duration = Duration::from_secs(30);

/// Opens, seals, releases, discards and reads runs. It knows no tenant, so fronts use `runs_of.rs`.
#[derive(Debug)]
pub struct Runs {
    pub(super) host: Arc<Host>,
    pub(super) gateway: Arc<Port>,
    pub(super) lanes: Arc<Lanes>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) open_runs: Arc<OpenRuns>,
    pub(super) conversations: Arc<Conversations>,
    /// Every seal, release and discard happens in its run's turn.
    pub(super) turns: Turns<RunId>,
    pub(super) destinations: Destinations,
    pub(super) tasks: TaskTracker,
    /// Cancelled when a stop no longer waits for callers, which seals every open run.
    pub drain_ended: CancellationToken,
}

/// All that is needed to open a run.
#[derive(Debug)]
pub struct NewRun {
    pub frozen: Frozen,
    /// How long the run's key works.
    pub ttl: Duration,
    /// The data port's URL as the sandbox reaches it.
    pub endpoint: String,
    /// The addresses that may use the run's key.
    pub senders: Senders,
    pub idempotency: Option<Idempotency>,
    pub permit: OwnedSemaphorePermit,
}

/// How an open run ends.
#[derive(Clone, Copy)]
enum End {
    Seal(Revocation),
    Discard,
}

impl Runs {
    /// Makes the run's key work, until a caller ends the run or its time to live runs out.
    pub async fn open(self: &Arc<Self>, new: NewRun) -> Result<RunId> {
        let runs = self.clone();
        let open = move || runs.open_now(new);
        self.lanes.run(Lane::Quick, open).await
    }

    fn open_now(self: Arc<Self>, new: NewRun) -> Result<RunId> {
        let ttl = new.ttl;
        let terms = KeyTerms {
            port: &self.gateway,
            endpoint: &new.endpoint,
            senders: new.senders,
        };
        let (open, credentials) = OnPort::open(new.frozen, terms, new.idempotency)?;
        let id = open.run().id().clone();
        let deadline = Instant::now() + ttl;
        let run = OpenRun::new(open, credentials, expiry(ttl), new.permit);
        let ended = run.ended.clone();
        self.open_runs.insert(id.clone(), run);
        self.report(RunEvent::Created, &id);
        let timer = self.clone().seal_at_deadline(id.clone(), deadline, ended);
        self.tasks.spawn(timer);
        Ok(id)
    }

    /// Seals the run at its deadline or at the server's stop, unless it has `ended` by then.
    async fn seal_at_deadline(
        self: Arc<Self>,
        id: RunId,
        deadline: Instant,
        ended: CancellationToken,
    ) {
        let revocation = loop {
            tokio::select! {
                () = ended.cancelled() => return,
                () = sleep_until(deadline) => break Revocation::Expired,
                () = self.drain_ended.cancelled() => break Revocation::ServerStopped,
                () = sleep(STORE_DENIALS_EVERY) => {
                    let open_runs = self.open_runs.clone();
                    let id = id.clone();
                    // This may wait for the disk, which must not delay the deadline.
                    tokio::task::spawn_blocking(move || open_runs.while_open(&id, OnPort::checkpoint));
                }
            }
        };
        let seal = self.end(&id, End::Seal(revocation));
        let sealed = self.turns.in_turn(&id, seal).await;
        if sealed.is_err() {
            warn!(run = %id, "a run could not be sealed; the next request for it tries again");
        }
    }

    /// Seals or discards the run if it is open. The caller has to hold the run's turn.
    async fn end(&self, id: &RunId, end: End) -> Result<()> {
        let Some(open) = self.open_runs.get(id).and_then(|run| run.take()) else {
            // The run is in the table now only if an earlier attempt to end it panicked.
            self.open_runs.remove(id);
            return match end {
                End::Seal(_) => self.conversations.seal(id).await,
                End::Discard => self.conversations.discard(id).await,
            };
        };
        // The key is revoked now, however long the wait for the lane is.
        let revoked = match end {
            End::Seal(revocation) => open.revoke(revocation),
            End::Discard => open.revoke(Revocation::Asked),
        };
        let event = match end {
            End::Seal(Revocation::Asked | Revocation::ServerStopped) => RunEvent::Sealed,
            End::Seal(Revocation::Expired) => RunEvent::Expired,
            End::Discard => RunEvent::Discarded,
        };
        let metrics = self.metrics.clone();
        let work = move || match end {
            End::Discard => revoked.discard(),
            End::Seal(_) => {
                let started = Instant::now();
                let sealed = revoked.seal();
                metrics.observe_seal(started.elapsed());
                sealed
            }
        };
        let result = self.lanes.run(Lane::Seal, work).await;
        self.open_runs.remove(id);
        result?;
        self.report(event, id);
        Ok(())
    }

    pub async fn seal(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        let change = async {
            self.end(id, End::Seal(Revocation::Asked)).await?;
            self.receipt_after_end(id, Patience::to_change()).await
        };
        self.turns.in_turn(id, change).await
    }

    /// Seals a hosted conversation as interrupted. One that has already ended keeps its reason.
    #[cfg(target_os = "linux")]
    pub async fn abandon(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        let change = async {
            self.conversations.abandon(id).await?;
            self.receipt_after_end(id, Patience::to_change()).await
        };
        self.turns.in_turn(id, change).await
    }

    /// Seals the run if it is open, and releases it if it may leave.
    pub async fn release(self: &Arc<Self>, id: &RunId, request: ReleaseRequest) -> Result<Attempt> {
        let change = async {
            self.refuse_expect_while_open(id, request.expect)?;
            self.end(id, End::Seal(Revocation::Asked)).await?;
            // A crashed run is sealed first, so that it takes no turn from other releases meanwhile.
            if self.may_have_crashed(id).await? {
                self.receipt_after_end(id, Patience::to_change()).await?;
            }
            let destinations = self.destinations_to_reach(id).await?;
            let _turns = self.destinations.take_turns(&destinations).await?;
            let runs = self.clone();
            let id = id.clone();
            let release = move || runs.release_sealed(&id, &request);
            self.lanes.run(Lane::Release, release).await
        };
        self.turns.in_turn(id, change).await
    }

    /// A run that has been released or discarded has nothing to send, and so waits for no destination.
    async fn destinations_to_reach(&self, id: &RunId) -> Result<Vec<Destination>> {
        let host = self.host.clone();
        let id = id.clone();
        let read = move || host.stored_record(&id);
        match self.lanes.run(Lane::Quick, read).await? {
            Some(record) if !record.state().is_final() => Ok(record.destinations),
            _ => Ok(Vec::new()),
        }
    }

    fn release_sealed(&self, id: &RunId, request: &ReleaseRequest) -> Result<Attempt> {
        let receipt = self.stored_receipt(id, Patience::to_change())?;
        let cleared = match self.host.clear_release(receipt, request)? {
            Clearance::Cleared(cleared) => cleared,
            Clearance::AlreadyReleased(receipt) => return Ok(Ok(Released { receipt: *receipt })),
            Clearance::AwaitsReview(refusal) => return Ok(Err(refusal)),
        };
        let started = Instant::now();
        let attempt = cleared.release();
        self.metrics.observe_release(started.elapsed());
        self.host.forget_outputs(id);
        let event = match &attempt {
            Ok(_) => RunEvent::Released,
            Err(failed) if failed.error.kind == ErrorKind::Refused => RunEvent::Refused,
            Err(_) => RunEvent::ReleaseFailed,
        };
        self.report(event, id);
        Ok(attempt)
    }

    /// Revokes the run's key, and deletes what has not been released.
    pub async fn discard(
        self: &Arc<Self>,
        id: &RunId,
        expect: Option<LabelledDigest>,
    ) -> Result<Receipt> {
        let change = async {
            self.refuse_expect_while_open(id, expect)?;
            self.end(id, End::Discard).await?;
            let runs = self.clone();
            let id = id.clone();
            let discard = move || runs.discard_stored(&id, expect);
            self.lanes.run(Lane::Seal, discard).await
        };
        self.turns.in_turn(id, change).await
    }

    fn discard_stored(&self, id: &RunId, expect: Option<LabelledDigest>) -> Result<Receipt> {
        let Some(state) = self.host.stored_state(id)? else {
            return Err(no_such_run(id.as_str()));
        };
        if !state.is_final() {
            let receipt = self.host.runs().discard(id, expect)?;
            self.host.forget_outputs(id);
            self.report(RunEvent::Discarded, id);
            return Ok(receipt);
        }
        let receipt = self.stored_receipt(id, Patience::to_change())?;
        receipt.expect(expect)?;
        Ok(receipt)
    }

    /// The run's receipt, even if the run cannot be sealed.
    pub async fn receipt(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        if let Some(receipt) = self.open_receipt(id) {
            return Ok(receipt);
        }
        self.wait_for_end(id).await;
        let host = self.host.clone();
        let run = id.clone();
        let read = move || host.receipt_to_show(&run);
        let receipt = self.read_stored(id, read).await?;
        receipt.ok_or_else(|| no_such_run(id.as_str()))
    }

    /// The receipt of a run that is open here. A suspended conversation has one, and has no view.
    fn open_receipt(&self, id: &RunId) -> Option<Receipt> {
        let served = self.open_runs.while_open(id, |open| open.run().receipt());
        served.or_else(|| self.conversations.receipt(id))
    }

    /// A look at a served run or a hosted conversation that is open here.
    pub(super) fn view(&self, id: &RunId) -> Option<View> {
        let served = self.open_runs.while_open(id, |open| open.run().view());
        served.or_else(|| self.conversations.view(id))
    }

    /// Waits for a seal that is under way, because the receipt has no outputs until it is done.
    async fn wait_for_end(&self, id: &RunId) {
        if let Some(run) = self.open_runs.get(id) {
            run.ended.cancelled().await;
        }
        self.conversations.wait_for_end(id).await;
    }

    async fn receipt_after_end(
        self: &Arc<Self>,
        id: &RunId,
        patience: Patience,
    ) -> Result<Receipt> {
        self.wait_for_end(id).await;
        let runs = self.clone();
        let run = id.clone();
        let read = move || runs.stored_receipt(&run, patience);
        self.read_stored(id, read).await
    }

    /// Reads a run that is not open here. A read that can take long stays out of the quick lane,
    /// which every request needs.
    async fn read_stored<T: Send + 'static>(
        &self,
        id: &RunId,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lane = if self.may_have_crashed(id).await? {
            Lane::Recovery
        } else {
            Lane::Quick
        };
        self.lanes.run(lane, read).await
    }

    /// Whether a run that is not open here is stored as though a process were working on it.
    async fn may_have_crashed(&self, id: &RunId) -> Result<bool> {
        let host = self.host.clone();
        let id = id.clone();
        let read = move || host.stored_state(&id);
        let state = self.lanes.run(Lane::Quick, read).await?;
        Ok(matches!(state, Some(State::Running | State::Releasing)))
    }

    fn stored_receipt(&self, id: &RunId, patience: Patience) -> Result<Receipt> {
        let receipt = self.host.receipt(id, patience)?;
        receipt.ok_or_else(|| no_such_run(id.as_str()))
    }

    /// What the code has written and deleted.
    pub async fn changes(self: &Arc<Self>, id: &RunId) -> Result<Changes> {
        let _no_resume = self.conversations.hold_still(id).await;
        if let Some(view) = self.view(id) {
            let gateway = view.gateway();
            return Ok(Changes::of_open_run(gateway.written(), gateway.deleted()));
        }
        let receipt = self.receipt_after_end(id, Patience::to_read()).await?;
        Ok(Changes::of_sealed_run(receipt))
    }

    /// Opens one output of an open or held run.
    pub async fn read(
        self: &Arc<Self>,
        id: &RunId,
        url: S3Url,
        expect: Option<LabelledDigest>,
    ) -> Result<OutputContents> {
        self.refuse_expect_while_open(id, expect)?;
        let no_resume = self.conversations.hold_still(id).await;
        if let Some(view) = self.view(id) {
            let found = view.gateway().open(&url, 0..u64::MAX);
            let object = found.ok_or_else(|| no_such_output(id, &url))?;
            return Ok(OutputContents {
                bytes: object.size,
                reader: Box::new(object),
            });
        }
        self.wait_for_end(id).await;
        let runs = self.clone();
        let run = id.clone();
        let read = move || runs.read_held(&run, &url, expect);
        let contents = self.read_stored(id, read).await;
        if no_resume.is_some() {
            // A conversation that resumes can move its outputs without changing its digest.
            self.host.forget_outputs(id);
        }
        contents
    }

    fn read_held(
        &self,
        id: &RunId,
        url: &S3Url,
        expect: Option<LabelledDigest>,
    ) -> Result<OutputContents> {
        let Some(run) = self.host.indexed_run(id)? else {
            return Err(no_such_run(id.as_str()));
        };
        match run.open(url, expect) {
            Ok(Some(contents)) => Ok(contents),
            Ok(None) => Err(no_such_output(id, url)),
            // The engine's own help names a command, which a caller of this API does not have.
            Err(error) if error.kind == ErrorKind::Gone => {
                Err(error.help("a released output is at its destination"))
            }
            Err(error) => Err(error),
        }
    }

    /// The records of all served runs on the disk. The runs of other commands are left out.
    pub async fn records(&self) -> Result<Vec<Record>> {
        let host = self.host.clone();
        let read = move || host.records();
        let mut records = self.lanes.run(Lane::Listing, read).await?;
        self.conversations.show_as_open(&mut records.readable);
        if !records.unreadable.is_empty() {
            let runs = records.unreadable.len();
            warn!(
                runs,
                "some runs cannot be read; `s3diode runs list` names them"
            );
        }
        Ok(records.readable)
    }

    /// Removes the receipts of released and discarded runs that are older than `age`. It blocks.
    pub fn remove_old_receipts(&self, age: Duration) -> Result<()> {
        self.host.runs().collect_receipts(age, &())?;
        Ok(())
    }

    /// Whether the run has a record on the disk. It blocks.
    pub fn is_stored(&self, id: &RunId) -> bool {
        self.host.runs().exists(id)
    }

    /// An open run has no digest yet, so any expected digest is wrong, and the run stays open.
    fn refuse_expect_while_open(&self, id: &RunId, expect: Option<LabelledDigest>) -> Result<()> {
        if expect.is_some()
            && let Some(receipt) = self.open_receipt(id)
        {
            return receipt.expect(expect);
        }
        Ok(())
    }

    /// Counts the event in the metrics, and logs it.
    pub(super) fn report(&self, event: RunEvent, id: &RunId) {
        self.metrics.count(event);
        info!(run = %id, "run {}", event.name().replace('_', " "));
    }
}

pub fn no_such_run(id: &str) -> Error {
    Error::not_found(format!("this replica has no run {id:.80}"))
        .help("ask the replica whose `control` URL came with the run")
}

fn no_such_output(id: &RunId, url: &S3Url) -> Error {
    Error::not_found(format!("run {id} has no output {url}"))
        .help(format!("GET /v1/runs/{id}/outputs lists them"))
}
