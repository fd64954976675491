//! The operations on a run. Every call of the engine that acts on a run is in this file.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use s3diode_engine::served::{Freeze, Host, Open, Planned, Port};
use s3diode_engine::{Idempotency, Observer, Reason, Receipt, Record, Release, State};
use s3diode_types::{Error, ErrorKind, LabelledDigest, Result, RunId, S3Url};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::changes::Changes;
use super::expiry::expiry;
use super::lanes::{Lane, Lanes};
use super::open_runs::{OpenRun, OpenRuns};
use super::turns::Turns;
use crate::control::metrics::{Metrics, RunEvent};

/// How often an open run's denied requests are stored. A crash loses only those since then.
const STORE_DENIALS_EVERY: Duration = Duration::from_secs(30);

/// Opens, seals, releases, discards and reads runs.
#[derive(Debug)]
pub struct Runs {
    pub(super) host: Arc<Host>,
    pub(super) gateway: Arc<Port>,
    pub(super) lanes: Arc<Lanes>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) open_runs: Arc<OpenRuns>,
    /// Every seal, release and discard happens in its run's turn.
    pub(super) turns: Turns,
    pub(super) tasks: TaskTracker,
    /// Cancelled when a stop no longer waits for callers, which seals every open run.
    pub(super) drain_ended: CancellationToken,
}

/// All that is needed to open a run.
#[derive(Debug)]
pub struct NewRun {
    pub planned: Planned,
    pub freeze: Arc<Freeze>,
    /// The data port's URL as the sandbox reaches it.
    pub endpoint: String,
    /// The addresses that may use the run's key, or `None` for any.
    pub source_addresses: Option<IpNet>,
    pub idempotency: Option<Idempotency>,
    pub permit: OwnedSemaphorePermit,
}

/// The body of a request to release.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseOptions {
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    add: bool,
    only: Option<Vec<String>>,
    expect: Option<LabelledDigest>,
}

/// How a request to release ended.
#[derive(Debug)]
pub struct ReleaseAttempt {
    pub receipt: Receipt,
    /// Why this request did not release the run. The receipt's own error may be an older one.
    pub error: Option<Error>,
}

/// The contents of one output.
pub struct OutputContents {
    pub bytes: u64,
    pub reader: Box<dyn Read + Send>,
}

/// How an open run ends.
enum Ending {
    /// A caller asked for a seal or a release.
    Sealed,
    /// The run's time to live ran out.
    Expired,
    /// The server is stopping.
    Interrupted,
    Discarded,
}

impl Runs {
    /// Makes the run's key work, until a caller ends the run or its time to live runs out.
    pub async fn open(self: &Arc<Self>, new: NewRun) -> Result<RunId> {
        let runs = self.clone();
        let open = async move || runs.open_now(new).await;
        self.lanes.run(Lane::Quick, open).await
    }

    async fn open_now(self: Arc<Self>, new: NewRun) -> Result<RunId> {
        let ttl = new.planned.limits().timeout;
        let opening = self.host.open(
            new.planned,
            new.freeze,
            (&self.gateway, &new.endpoint),
            new.source_addresses,
            new.idempotency,
        );
        let (open, credentials) = opening.await?;
        let id = open.receipt().record.run;
        let deadline = Instant::now() + ttl;
        let run = OpenRun::new(open, credentials, expiry(ttl), new.permit);
        let ended = run.ended.clone();
        self.open_runs.insert(id.clone(), run);
        self.report(RunEvent::Created, &id);
        let timer = self.clone().seal_when_due(id.clone(), deadline, ended);
        self.tasks.spawn(timer);
        Ok(id)
    }

    /// Seals the run at its deadline or at the server's stop, unless it has `ended` by then.
    async fn seal_when_due(
        self: Arc<Self>,
        id: RunId,
        deadline: Instant,
        ended: CancellationToken,
    ) {
        let ending = loop {
            tokio::select! {
                () = ended.cancelled() => return,
                () = sleep_until(deadline) => break Ending::Expired,
                () = self.drain_ended.cancelled() => break Ending::Interrupted,
                () = sleep(STORE_DENIALS_EVERY) => {
                    self.open_runs.while_open(&id, Open::note_denials);
                }
            }
        };
        let sealed = self.turns.in_turn(&id, self.end(&id, ending)).await;
        if sealed.is_err() {
            warn!(run = %id, "a run could not be sealed; the next request for it tries again");
        }
    }

    /// Seals or discards the run if it is open. The caller has to hold the run's turn.
    async fn end(&self, id: &RunId, ending: Ending) -> Result<()> {
        let Some(open) = self.open_runs.get(id).and_then(|run| run.take()) else {
            // The run is in the table now only if an earlier attempt to end it panicked.
            self.open_runs.remove(id);
            return Ok(());
        };
        // The key is revoked now, however long the wait for the lane is.
        let closed = open.close();
        let event = match ending {
            Ending::Sealed | Ending::Interrupted => RunEvent::Sealed,
            Ending::Expired => RunEvent::Expired,
            Ending::Discarded => RunEvent::Discarded,
        };
        let metrics = self.metrics.clone();
        let end = async move || {
            let started = Instant::now();
            let sealed = match ending {
                Ending::Discarded => return closed.discard(),
                Ending::Sealed => closed.seal(Reason::Hold, None),
                Ending::Expired => closed.seal(Reason::Timeout, Some(expired())),
                Ending::Interrupted => closed.seal(Reason::Interrupted, Some(interrupted())),
            };
            metrics.observe_seal(started.elapsed());
            sealed
        };
        let result = self.lanes.run(Lane::Seal, end).await;
        self.open_runs.remove(id);
        result?;
        self.report(event, id);
        Ok(())
    }

    pub async fn seal(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        self.turns.in_turn(id, self.end(id, Ending::Sealed)).await?;
        self.receipt_after_end(id).await
    }

    /// Seals the run if it is open, and releases it if it may leave.
    pub async fn release(
        self: &Arc<Self>,
        id: &RunId,
        options: ReleaseOptions,
    ) -> Result<ReleaseAttempt> {
        let change = async {
            self.refuse_expect_while_open(id, options.expect)?;
            self.end(id, Ending::Sealed).await?;
            let runs = self.clone();
            let id = id.clone();
            let release = async move || runs.release_sealed(&id, options).await;
            self.lanes.run(Lane::Release, release).await
        };
        self.turns.in_turn(id, change).await
    }

    async fn release_sealed(&self, id: &RunId, options: ReleaseOptions) -> Result<ReleaseAttempt> {
        let receipt = self.stored_receipt(id)?;
        check_digest(&receipt, options.expect)?;
        if receipt.record.state == State::Released {
            let error = None;
            return Ok(ReleaseAttempt { receipt, error });
        }
        if receipt.record.state == State::Discarded {
            let error = Error::conflict(format!("run {id} is discarded"));
            return Err(error.help("create another run"));
        }
        let allowed = self.host.may_release(&receipt.record);
        allowed.map_err(|error| error.with_kind(ErrorKind::Forbidden))?;
        if options.expect.is_none()
            && let Some(error) = awaited_review(&receipt)?
        {
            let error = Some(error);
            return Ok(ReleaseAttempt { receipt, error });
        }
        let mut only = None;
        if let Some(globs) = &options.only {
            let matching = receipt.matching(globs);
            only = Some(matching.map_err(|error| error.with_kind(ErrorKind::Invalid))?);
        }
        let release = Release {
            overwrite: options.overwrite,
            add: options.add,
            only,
            expect: options.expect,
            new_endpoint: false,
        };
        self.upload(id, &release).await
    }

    async fn upload(&self, id: &RunId, release: &Release) -> Result<ReleaseAttempt> {
        let engine = &self.host.engine;
        let mut run = engine.take(id).map_err(as_conflict)?;
        let silent: Arc<dyn Observer> = Arc::new(());
        // Not even the server's stop interrupts a release.
        let never = CancellationToken::new();
        let started = Instant::now();
        let result = engine.release(&mut run, release, &silent, &never).await;
        self.metrics.observe_release(started.elapsed());

        let receipt = run.receipt().clone();
        let error = match result {
            Ok(_) => None,
            Err(error) => Some(error.with_kind(kind_of_failed_release(&receipt, release))),
        };
        let event = match &error {
            None => RunEvent::Released,
            Some(error) if error.kind == ErrorKind::Refused => RunEvent::Refused,
            Some(_) => RunEvent::ReleaseFailed,
        };
        self.report(event, id);
        Ok(ReleaseAttempt { receipt, error })
    }

    /// Revokes the run's key, and deletes what has not been released.
    pub async fn discard(
        self: &Arc<Self>,
        id: &RunId,
        expect: Option<LabelledDigest>,
    ) -> Result<Receipt> {
        let change = async {
            self.refuse_expect_while_open(id, expect)?;
            self.end(id, Ending::Discarded).await?;
            let runs = self.clone();
            let id = id.clone();
            let discard = async move || runs.discard_stored(&id, expect);
            self.lanes.run(Lane::Seal, discard).await
        };
        self.turns.in_turn(id, change).await
    }

    fn discard_stored(&self, id: &RunId, expect: Option<LabelledDigest>) -> Result<Receipt> {
        let Some(state) = self.host.stored_state(id)? else {
            return Err(no_such_run(id.as_str()));
        };
        if !matches!(state, State::Released | State::Discarded) {
            self.host.engine.discard(id, expect).map_err(as_conflict)?;
            self.report(RunEvent::Discarded, id);
        }
        let receipt = self.stored_receipt(id)?;
        check_digest(&receipt, expect)?;
        Ok(receipt)
    }

    pub async fn receipt(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        match self.open_runs.while_open(id, |open| open.receipt()) {
            Some(receipt) => Ok(receipt),
            None => self.receipt_after_end(id).await,
        }
    }

    /// Waits for a seal that is under way, because the receipt has no outputs until it is done.
    async fn receipt_after_end(self: &Arc<Self>, id: &RunId) -> Result<Receipt> {
        if let Some(run) = self.open_runs.get(id) {
            run.ended.cancelled().await;
        }
        let runs = self.clone();
        let id = id.clone();
        let read = async move || runs.stored_receipt(&id);
        self.lanes.run(Lane::Quick, read).await
    }

    fn stored_receipt(&self, id: &RunId) -> Result<Receipt> {
        let receipt = self.host.receipt(id)?;
        receipt.ok_or_else(|| no_such_run(id.as_str()))
    }

    /// What the code has written and deleted.
    pub async fn changes(self: &Arc<Self>, id: &RunId) -> Result<Changes> {
        let so_far = self.open_runs.while_open(id, |open| {
            Changes::of_open_run(open.written(), open.deleted())
        });
        match so_far {
            Some(changes) => Ok(changes),
            None => Ok(Changes::of_sealed_run(self.receipt_after_end(id).await?)),
        }
    }

    /// Opens one output of an open or held run.
    pub async fn read(
        self: &Arc<Self>,
        id: &RunId,
        url: S3Url,
        expect: Option<LabelledDigest>,
    ) -> Result<OutputContents> {
        self.refuse_expect_while_open(id, expect)?;
        if let Some(found) = self.open_runs.while_open(id, |open| open.read(&url)) {
            let object = found.ok_or_else(|| no_such_output(id, &url))?;
            return Ok(OutputContents {
                bytes: object.size,
                reader: Box::new(object),
            });
        }
        let receipt = self.receipt_after_end(id).await?;
        check_digest(&receipt, expect)?;
        let runs = self.clone();
        let read = async move || runs.read_held(&receipt, &url);
        self.lanes.run(Lane::Quick, read).await
    }

    fn read_held(&self, receipt: &Receipt, url: &S3Url) -> Result<OutputContents> {
        let mut outputs = receipt.outputs.iter().enumerate();
        let Some((index, output)) = outputs.find(|(_, output)| output.url == *url) else {
            return Err(no_such_output(&receipt.record.run, url));
        };
        let held = self.host.engine.held(receipt).map_err(|error| {
            let error = error.with_kind(ErrorKind::Gone);
            error.help("a released output is at its destination")
        })?;
        Ok(OutputContents {
            bytes: output.bytes,
            reader: Box::new(held.read(index, output)?),
        })
    }

    /// The records of all served runs on the disk. The runs of other commands are left out.
    pub async fn records(&self) -> Result<Vec<Record>> {
        let host = self.host.clone();
        let read = async move || host.engine.records();
        let (mut records, errors) = self.lanes.run(Lane::Quick, read).await?;
        if !errors.is_empty() {
            let runs = errors.len();
            warn!(
                runs,
                "some runs cannot be read; `s3diode runs list` names them"
            );
        }
        records.retain(Record::is_served);
        Ok(records)
    }

    /// Removes the receipts of released and discarded runs that are older than `age`. It blocks.
    pub fn remove_old_receipts(&self, age: Duration) -> Result<()> {
        self.host.engine.collect_runs(age, &())?;
        Ok(())
    }

    /// Whether the run has a record on the disk. It blocks.
    pub fn is_stored(&self, id: &RunId) -> bool {
        self.host.has(id)
    }

    /// An open run has no digest yet, so any expected digest is wrong, and the run stays open.
    fn refuse_expect_while_open(&self, id: &RunId, expect: Option<LabelledDigest>) -> Result<()> {
        if expect.is_some()
            && let Some(receipt) = self.open_runs.while_open(id, |open| open.receipt())
        {
            return check_digest(&receipt, expect);
        }
        Ok(())
    }

    /// Counts the event in the metrics, and logs it.
    fn report(&self, event: RunEvent, id: &RunId) {
        self.metrics.count(event);
        info!(run = %id, "run {}", event.name().replace('_', " "));
    }
}

/// Fails if the caller expects a digest, and the outbox has another or none.
fn check_digest(receipt: &Receipt, expect: Option<LabelledDigest>) -> Result<()> {
    receipt.expect(expect).map_err(as_conflict)
}

/// Why only a caller who names the outbox's digest may release this run, if that is so.
fn awaited_review(receipt: &Receipt) -> Result<Option<Error>> {
    let error = match receipt.holding_warning()? {
        Some(warning) => as_conflict(warning),
        None if receipt.record.hold => {
            Error::conflict("the run was created with hold, so nothing was sent")
        }
        None => return Ok(None),
    };
    let help = "review the run, and then release it with its outbox.digest as expect";
    Ok(Some(error.help(help)))
}

/// Callers read the status of a failed release as the reason why the run is still held. So every
/// failed upload is `Upstream`, even one to a bucket that does not exist: `NotFound` would tell
/// them that this replica has no such run.
fn kind_of_failed_release(receipt: &Receipt, release: &Release) -> ErrorKind {
    if !receipt.is_allowed(release.only.as_deref()) {
        return ErrorKind::Refused;
    }
    match receipt.record.reason {
        Some(Reason::FalseView | Reason::Conflict) => ErrorKind::Conflict,
        Some(Reason::Refused) => ErrorKind::Refused,
        _ => ErrorKind::Upstream,
    }
}

fn as_conflict(error: Error) -> Error {
    error.with_kind(ErrorKind::Conflict)
}

fn expired() -> Error {
    Error::limit("the run was sealed because its time to live ran out")
        .help("release it or delete it")
}

fn interrupted() -> Error {
    Error::interrupted("the run was sealed because the server was stopped")
        .help("release it or delete it")
}

pub fn no_such_run(id: &str) -> Error {
    Error::not_found(format!("this replica has no run {id:.80}"))
        .help("ask the replica whose `control` URL came with the run")
}

fn no_such_output(id: &RunId, url: &S3Url) -> Error {
    Error::not_found(format!("run {id} has no output {url}"))
        .help(format!("GET /v1/runs/{id}/outputs lists them"))
}
