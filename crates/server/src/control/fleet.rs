//! One replica's runs. Only the open ones are in memory: all else is read from the disk, and so survives a crash.

use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use s3diode_engine::served::{Credentials, Freeze, Host, Open, Port};
use s3diode_engine::{CancellationToken, Observer, Reason, Receipt, Record, Release, State};
use s3diode_types::{Digest, Error, LabelledDigest, Result, RunId, S3Url};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::log;
use super::metrics::Metrics;
use super::reply::{Failure, Outcome, bad_request, fail};

const TIDY_EVERY: Duration = Duration::from_secs(3600);
/// A crash loses at most so much of the record of denied requests.
const NOTE_EVERY: Duration = Duration::from_secs(30);

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each kind of work has its own threads, so that a slow freeze or release holds up no other kind.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Quick,
    Freeze,
    Seal,
    Release,
}

const LANE_WIDTHS: [usize; 4] = [32, 8, 16, 8];

/// The run that a key made, and the hash of its request.
pub type Made = Arc<tokio::sync::Mutex<Option<(RunId, Digest)>>>;

#[derive(Debug)]
pub struct Fleet {
    pub host: Host,
    pub port: Arc<Port>,
    pub metrics: Metrics,
    pub max_runs: usize,
    pub places: Arc<Semaphore>,
    pub freezes: Mutex<HashMap<String, Shared>>,
    pub keys: Mutex<HashMap<Digest, Made>>,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    open: Mutex<HashMap<RunId, Arc<Entry>>>,
    /// Whoever changes a run holds its turn.
    turns: Mutex<HashMap<RunId, Arc<tokio::sync::Mutex<()>>>>,
    lanes: [Semaphore; 4],
    is_recovered: AtomicBool,
    /// The stop no longer waits for open runs.
    closing: CancellationToken,
}

/// The body of a request to release.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choices {
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    add: bool,
    only: Option<Vec<String>>,
    expect: Option<LabelledDigest>,
}

/// What a run has written and deleted.
#[derive(Debug, Serialize)]
pub struct Changes {
    outputs: Vec<Written>,
    deletes: Vec<Deleted>,
    /// Null while the run is open.
    digest: Option<LabelledDigest>,
}

#[derive(Debug, Serialize)]
struct Written {
    url: S3Url,
    bytes: u64,
}

#[derive(Debug, Serialize)]
struct Deleted {
    url: S3Url,
}

#[derive(Clone, Debug)]
pub struct Shared {
    pub freeze: Arc<Freeze>,
    pub expires: Timestamp,
    pub deleted: CancellationToken,
}

#[derive(Debug)]
pub struct Entry {
    /// `None` once its end has begun.
    open: Mutex<Option<Open>>,
    pub credentials: Credentials,
    pub expires: Timestamp,
    ended: CancellationToken,
    _place: OwnedSemaphorePermit,
}

impl Fleet {
    pub fn new(
        host: Host,
        port: Arc<Port>,
        max_runs: usize,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        let (metrics, freezes, keys, tasks, open, turns, is_recovered, closing) =
            Default::default();
        let (places, lanes) = (
            Arc::new(Semaphore::new(max_runs)),
            LANE_WIDTHS.map(Semaphore::new),
        );
        Arc::new(Self {
            host,
            port,
            metrics,
            max_runs,
            places,
            freezes,
            keys,
            stopping,
            tasks,
            open,
            turns,
            lanes,
            is_recovered,
            closing,
        })
    }

    pub fn open_runs(&self) -> usize {
        locked(&self.open).len()
    }

    pub fn entry(&self, id: &RunId) -> Option<Arc<Entry>> {
        locked(&self.open).get(id).cloned()
    }

    /// Before the recovery, a key that has made a run would look new.
    pub fn made(&self, key: Digest) -> Outcome<Made> {
        self.check_recovered()
            .map(|()| locked(&self.keys).entry(key).or_default().clone())
    }

    fn check_recovered(&self) -> Outcome<()> {
        let recovering = || {
            fail(
                StatusCode::SERVICE_UNAVAILABLE,
                "the server is recovering its runs",
                "try again",
            )
        };
        self.is_recovered
            .load(Ordering::Acquire)
            .then_some(())
            .ok_or_else(recovering)
    }

    /// Whether new runs are taken.
    pub fn readiness(&self) -> Outcome<()> {
        self.check_recovered()?;
        let (cause, help) = match () {
            () if self.stopping.is_cancelled() => ("the server is stopping", "use another replica"),
            () if !self.host.has_room() => (
                "the disk has no room for another outbox",
                "release or delete held runs, or lower --max-outbox-size",
            ),
            () => return Ok(()),
        };
        Err(fail(StatusCode::SERVICE_UNAVAILABLE, cause, help))
    }

    /// On a thread that may block, and to its end.
    pub async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl AsyncFnOnce(&Arc<Self>) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (_turn, fleet, runtime) = (
            self.lanes[lane as usize].acquire().await,
            self.clone(),
            Handle::current(),
        );
        tokio::task::spawn_blocking(move || runtime.block_on(work(&fleet)))
            .await
            .map_err(Error::bug)?
    }

    async fn in_turn<T>(&self, id: &RunId, change: impl Future<Output = T>) -> T {
        let turn = locked(&self.turns).entry(id.clone()).or_default().clone();
        let result = {
            let _held = turn.lock().await;
            change.await
        };
        let mut turns = locked(&self.turns);
        drop(turn);
        if turns
            .get(id)
            .is_some_and(|turn| Arc::strong_count(turn) == 1)
        {
            turns.remove(id);
        }
        result
    }

    /// Reading a run that a dead server left open holds it.
    pub async fn recover(self: &Arc<Self>) -> Result<()> {
        let records = self.records().await.map_err(|Failure(_, error)| error)?;
        let made = |record: &Record| {
            record.idempotency.map(|one| {
                (
                    one.key,
                    Arc::new(Some((record.run.clone(), one.body)).into()),
                )
            })
        };
        locked(&self.keys).extend(records.iter().filter_map(made));
        self.is_recovered.store(true, Ordering::Release);
        log::info(
            "ready",
            json!({"held_runs": records.iter().filter(|record| record.state == State::Held).count()}),
        );
        Ok(())
    }

    /// Removes old receipts, and with them their idempotency keys. Held runs stay.
    pub async fn tidy(self: &Arc<Self>, keep_receipts: Duration) {
        loop {
            sleep(TIDY_EVERY.min(keep_receipts.max(Duration::from_secs(1)))).await;
            let tidied = self.work(Lane::Quick, async move |fleet: &Arc<Self>| {
                fleet.host.engine.collect_runs(keep_receipts, &())?;
                let is_known = |(run, _): &(RunId, Digest)| fleet.host.has(run);
                locked(&fleet.keys).retain(|_, made| {
                    Arc::strong_count(made) > 1
                        || made
                            .try_lock()
                            .is_ok_and(|made| made.as_ref().is_some_and(is_known))
                });
                Ok(())
            });
            if let Err(Failure(_, error)) = tidied.await {
                log::warn(
                    "old receipts could not be removed",
                    json!({"error": error.message}),
                );
            }
        }
    }

    pub async fn stop(&self, drain: Duration) {
        let deadline = Instant::now() + drain;
        while self.open_runs() > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
        }
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        // For the last answers to reach their sockets.
        sleep(Duration::from_millis(100)).await;
    }

    pub fn note(&self, event: &'static str, id: &RunId) {
        self.metrics.event(event);
        log::info(
            &format!("run {}", event.replace('_', " ")),
            json!({"run": id}),
        );
    }

    /// Takes in a new run, and holds it once its time or the server's is up.
    pub fn keep(
        self: &Arc<Self>,
        open: Open,
        credentials: Credentials,
        ttl: Duration,
        _place: OwnedSemaphorePermit,
    ) -> RunId {
        let (id, expires, deadline) =
            (open.receipt().record.run, expiry(ttl), Instant::now() + ttl);
        let entry = Arc::new(Entry {
            open: Some(open).into(),
            credentials,
            expires,
            ended: CancellationToken::new(),
            _place,
        });
        locked(&self.open).insert(id.clone(), entry.clone());
        self.note("created", &id);
        let (fleet, run, ended, entry) = (
            self.clone(),
            id.clone(),
            entry.ended.clone(),
            Arc::downgrade(&entry),
        );
        self.tasks.spawn(async move {
            let (reason, cause) = loop {
                tokio::select! {
                    () = ended.cancelled() => return,
                    () = tokio::time::sleep_until(deadline) => break (Reason::Timeout, "its time to live ran out"),
                    () = fleet.closing.cancelled() => break (Reason::Interrupted, "the server was stopped"),
                    () = sleep(NOTE_EVERY) => entry.upgrade().iter().for_each(|entry| locked(&entry.open).iter_mut().for_each(Open::note_denials)),
                }
            };
            let error = Error::new(format!("the run was sealed because {cause}")).help("release it or delete it");
            if fleet.in_turn(&run, fleet.end(&run, Some((reason, Some(error))))).await.is_err() {
                log::warn("a run could not be sealed; the next request for it tries again", json!({"run": run}));
            }
        });
        id
    }

    /// Seals an open run for this reason, or else discards it. It is the caller's turn.
    async fn end(
        self: &Arc<Self>,
        id: &RunId,
        seal: Option<(Reason, Option<Error>)>,
    ) -> Outcome<()> {
        let Some(entry) = self.entry(id) else {
            return Ok(());
        };
        // The key is revoked now, however long the lane is.
        let closed = locked(&entry.open).take().map(Open::close);
        let event = match seal {
            Some((Reason::Timeout, _)) => "expired",
            Some(_) => "sealed",
            None => "discarded",
        };
        let ended = self.work(Lane::Seal, async move |_: &Arc<Self>| {
            Ok(closed.map_or(Ok(()), |closed| match seal {
                Some((reason, error)) => closed.seal(reason, error),
                None => closed.discard(),
            })?)
        });
        let ended = ended.await;
        locked(&self.open).remove(id);
        entry.ended.cancel();
        ended.map(|()| self.note(event, id))
    }

    fn stored(&self, id: &RunId) -> Outcome<Receipt> {
        self.host.receipt(id)?.ok_or_else(|| no_run(id.as_str()))
    }

    pub async fn records(self: &Arc<Self>) -> Outcome<Vec<Record>> {
        self.work(Lane::Quick, async |fleet: &Arc<Self>| {
            let (mut records, errors) = fleet.host.engine.records()?;
            if !errors.is_empty() {
                log::warn(
                    "some runs cannot be read; `s3diode runs list` names them",
                    json!({"runs": errors.len()}),
                );
            }
            records.retain(Record::is_served);
            Ok(records)
        })
        .await
    }

    fn while_open<T>(&self, id: &RunId, look: impl FnOnce(&Open) -> T) -> Option<T> {
        locked(&self.entry(id)?.open).as_ref().map(look)
    }

    /// Waits for a seal that is under way, since the run has no outputs to show until it is done.
    async fn sealed(self: &Arc<Self>, id: &RunId) -> Outcome<Receipt> {
        if let Some(entry) = self.entry(id) {
            entry.ended.cancelled().await;
        }
        let id = id.clone();
        self.work(Lane::Quick, async move |fleet: &Arc<Self>| {
            fleet.stored(&id)
        })
        .await
    }

    pub async fn receipt(self: &Arc<Self>, id: &RunId) -> Outcome<Receipt> {
        match self.while_open(id, Open::receipt) {
            Some(receipt) => Ok(receipt),
            None => self.sealed(id).await,
        }
    }

    pub async fn seal(self: &Arc<Self>, id: &RunId) -> Outcome<Receipt> {
        self.in_turn(id, self.end(id, Some((Reason::Hold, None))))
            .await?;
        self.sealed(id).await
    }

    /// An open run has no digest, so any that is expected is wrong, and the run stays open.
    fn expect_sealed(&self, id: &RunId, expected: Option<LabelledDigest>) -> Outcome<()> {
        let open = expected.and_then(|_| self.while_open(id, Open::receipt));
        open.map_or(Ok(()), |receipt| receipt.expect(expected).map_err(conflict))
    }

    /// The status says how it went. A failure is in the receipt.
    pub async fn release(
        self: &Arc<Self>,
        id: &RunId,
        choices: Choices,
    ) -> Outcome<(StatusCode, Receipt)> {
        let Choices {
            overwrite,
            add,
            only,
            expect,
        } = choices;
        let run = id.clone();
        let release = async move |fleet: &Arc<Self>| {
            let engine = &fleet.host.engine;
            let mut receipt = fleet.stored(&run)?;
            receipt.expect(expect).map_err(conflict)?;
            if receipt.record.state == State::Released {
                return Ok((StatusCode::OK, receipt));
            } else if receipt.record.state == State::Discarded {
                return Err(fail(
                    StatusCode::CONFLICT,
                    format!("run {run} is discarded"),
                    "create another run",
                ));
            }
            fleet
                .host
                .may_release(&receipt.record)
                .map_err(|error| Failure(StatusCode::FORBIDDEN, error))?;
            if expect.is_none()
                && let Some(error) = awaited_review(&receipt)?
            {
                receipt.record.error = Some(error);
                return Ok((StatusCode::CONFLICT, receipt));
            }
            let only = only
                .map(|globs| receipt.matching(&globs))
                .transpose()
                .map_err(bad_request)?;
            let (mut taken, silent) = (
                engine.take(&run).map_err(conflict)?,
                Arc::new(()) as Arc<dyn Observer>,
            );
            let error = engine
                .release(
                    &mut taken,
                    &Release {
                        overwrite,
                        add,
                        only: only.clone(),
                        expect,
                        new_endpoint: false,
                    },
                    &silent,
                    &CancellationToken::new(),
                )
                .await
                .err();
            let mut receipt = taken.receipt().clone();
            let (status, event) = match &error {
                None => (StatusCode::OK, "released"),
                Some(_) if !receipt.is_allowed(only.as_deref()) => {
                    (StatusCode::UNPROCESSABLE_ENTITY, "refused")
                }
                Some(_) => match receipt.record.reason {
                    Some(Reason::FalseView | Reason::Conflict) => {
                        (StatusCode::CONFLICT, "release_failed")
                    }
                    Some(Reason::Refused) => (StatusCode::UNPROCESSABLE_ENTITY, "refused"),
                    _ => (StatusCode::BAD_GATEWAY, "release_failed"),
                },
            };
            fleet.note(event, &run);
            receipt.record.error = error.or(receipt.record.error);
            Ok((status, receipt))
        };
        self.in_turn(id, async {
            self.expect_sealed(id, expect)?;
            self.end(id, Some((Reason::Hold, None))).await?;
            self.work(Lane::Release, release).await
        })
        .await
    }

    pub async fn discard(
        self: &Arc<Self>,
        id: &RunId,
        expect: Option<LabelledDigest>,
    ) -> Outcome<Receipt> {
        let run = id.clone();
        let discard = async move |fleet: &Arc<Self>| {
            if !matches!(
                fleet
                    .host
                    .stored_state(&run)?
                    .ok_or_else(|| no_run(run.as_str()))?,
                State::Released | State::Discarded
            ) {
                fleet.host.engine.discard(&run, expect).map_err(conflict)?;
                fleet.note("discarded", &run);
            }
            let receipt = fleet.stored(&run)?;
            receipt.expect(expect).map_err(conflict)?;
            Ok(receipt)
        };
        self.in_turn(id, async {
            self.expect_sealed(id, expect)?;
            self.end(id, None).await?;
            self.work(Lane::Seal, discard).await
        })
        .await
    }

    pub async fn changes(self: &Arc<Self>, id: &RunId) -> Outcome<Changes> {
        let so_far = |open: &Open| Changes {
            outputs: open
                .written()
                .into_iter()
                .map(|(url, bytes)| Written { url, bytes })
                .collect(),
            deletes: open
                .deleted()
                .into_iter()
                .map(|url| Deleted { url })
                .collect(),
            digest: None,
        };
        if let Some(changes) = self.while_open(id, so_far) {
            return Ok(changes);
        }
        let Receipt {
            record,
            outputs,
            deletes,
            ..
        } = self.sealed(id).await?;
        Ok(Changes {
            outputs: outputs
                .into_iter()
                .map(|output| Written {
                    url: output.url,
                    bytes: output.bytes,
                })
                .collect(),
            deletes: deletes
                .into_iter()
                .map(|delete| Deleted { url: delete.url })
                .collect(),
            digest: record.outbox.digest,
        })
    }

    pub async fn read(
        self: &Arc<Self>,
        id: &RunId,
        url: S3Url,
        expect: Option<LabelledDigest>,
    ) -> Outcome<(u64, Box<dyn Read + Send>)> {
        self.expect_sealed(id, expect)?;
        let missing = fail(
            StatusCode::NOT_FOUND,
            format!("run {id} has no output {url}"),
            format!("GET /v1/runs/{id}/outputs lists them"),
        );
        if let Some(found) = self.while_open(id, |open| open.read(&url)) {
            return found
                .map(|object| (object.size, Box::new(object) as _))
                .ok_or(missing);
        }
        let receipt = self.sealed(id).await?;
        receipt.expect(expect).map_err(conflict)?;
        self.work(Lane::Quick, async move |fleet: &Arc<Self>| {
            let (index, output) = receipt
                .outputs
                .iter()
                .enumerate()
                .find(|(_, output)| output.url == url)
                .ok_or(missing)?;
            let held = fleet.host.engine.held(&receipt).map_err(|error| {
                Failure(
                    StatusCode::GONE,
                    error.help("a released output is at its destination"),
                )
            })?;
            Ok((output.bytes, Box::new(held.read(index, output)?) as _))
        })
        .await
    }
}

pub fn expiry(ttl: Duration) -> Timestamp {
    Timestamp::from_second(
        Timestamp::now()
            .as_second()
            .saturating_add_unsigned(ttl.as_secs()),
    )
    .unwrap_or(Timestamp::MAX)
}

/// Why only a caller who names the outbox's digest may release this run, if that is so.
fn awaited_review(receipt: &Receipt) -> Result<Option<Error>> {
    let asked = receipt
        .record
        .hold
        .then(|| Error::new("the run was created with hold, so nothing was sent"));
    let error = receipt.holding_warning()?.or(asked);
    Ok(error.map(|error| {
        error.help("review the run, and then release it with its outbox.digest as expect")
    }))
}

fn conflict(error: Error) -> Failure {
    Failure(StatusCode::CONFLICT, error)
}

pub fn no_run(id: &str) -> Failure {
    fail(
        StatusCode::NOT_FOUND,
        format!("this replica has no run {id:.80}"),
        "ask the replica whose `control` URL came with the run",
    )
}
