//! A run from its set-up to its seal, whether it has one command or many.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use s3diode_gateway::Gateway;
use s3diode_store::files::{Durability, replace};
use s3diode_store::{Pin, WorkStore};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::CancellationToken;

use crate::execute::Prepared;
use crate::files::unsaved::Watched;
use crate::files::{self, Files, InputFolder, Since};
use crate::freeze::Frozen;
use crate::plan::Plan;
use crate::receipt::{Reason, Receipt, State};
use crate::run::damaged_input;
use crate::{Config, Ending, Engine, Limits, Observer, Run, guarded};

/// In the folder of a run that can be taken up again.
pub(crate) const INPUTS_LOCK: &str = "inputs.lock";

/// What a run has while its code may run.
pub(crate) struct Live {
    pub gateway: Arc<Gateway>,
    pub watched: Watched,
    pub limits: Limits,
    /// Why `/in` or `/out` is not as usual.
    pub hints: Vec<String>,
    /// Which updated places are not there as files. The observer has been told.
    pub unshown: Vec<String>,
    pub pin: Pin,
    inputs: Option<InputFolder>,
    /// Why the run is to be held even if it ends well.
    pub hold: Option<Reason>,
    work: WorkStore,
    observer: Arc<dyn Observer>,
}

#[derive(Debug)]
pub struct Outcome {
    pub receipt: Receipt,
    pub ending: Ending,
    /// The receipt has the cause.
    pub release_failed: bool,
}

/// What a set-up starts from.
pub(crate) struct Start<'a> {
    pub config: &'a Config,
    pub command: &'a [OsString],
    pub plan: Plan,
    /// Whether to write [`INPUTS_LOCK`].
    pub keeps_inputs: bool,
}

impl Outcome {
    pub(crate) fn of(receipt: Receipt, ending: Ending) -> Self {
        Self {
            receipt,
            ending,
            release_failed: false,
        }
    }
}

impl Engine {
    /// The sandbox comes first, so that nothing is fetched for a command that could not run.
    ///
    /// A run that is held already keeps its outbox, and is still held if this fails.
    pub(crate) async fn set_up(
        &self,
        run: &mut Run,
        Start {
            config,
            command,
            mut plan,
            keeps_inputs,
        }: Start<'_>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(Prepared, Live), Ending> {
        let guarded = guarded::on_this_host(&self.home);
        let id = &run.receipt.record.run;
        let limits = config.limits;
        files::refuse_update_of_current_folder(&plan.destinations)?;
        plan.notices
            .iter()
            .for_each(|notice| observer.notice(notice));
        let copies = (!plan.sources.is_empty())
            .then(|| self.cache.tree(id))
            .transpose()?;
        let mut inputs = copies.map(InputFolder::new);
        let prepared = Prepared::new(
            config,
            command,
            id,
            &plan,
            guarded,
            inputs.as_ref(),
            &**observer,
        )?;
        let mut hints = Vec::from_iter(
            prepared
                .taken
                .iter()
                .map(|folder| format!("{folder} holds a mount, and not the run's files")),
        );
        inputs.take_if(|_| prepared.taken.contains(&s3diode_sandbox::IN));
        let mounts = prepared
            .mounts
            .iter()
            .map(|path| path.display().to_string());
        run.receipt.record.mounts = mounts.collect();

        let lock_path = run.lock.dir().path().join(INPUTS_LOCK);
        let Frozen {
            manifest,
            summary,
            pin,
            lock,
            secrets,
        } = self
            .freeze(&plan, keeps_inputs.then_some(&lock_path), observer, stop)
            .await?;
        let checked_at = SystemTime::now();
        // A named conversation keeps those of its earlier connections.
        let masked = &mut run.receipt.record.masked;
        masked.extend(
            prepared
                .masked
                .iter()
                .map(|path| path.display().to_string()),
        );
        masked.extend(secrets);
        masked.sort();
        masked.dedup();
        if let Some(lock) = lock {
            replace(&lock_path, Durability::Synced, |out| lock.write(out))
                .context(|| format!("cannot write {}", lock_path.display()))?;
        }
        for destination in &mut plan.destinations {
            destination.endpoint = self.endpoint_for(destination).await;
        }
        if stop.is_cancelled() {
            return Err(Ending::Interrupted);
        }

        // Old work files only take room, so a failure to remove them stops no run.
        let _ = self.collect_work_files();
        let mut files = Files::new(&prepared.sandbox, &plan.destinations, limits);
        if let Some(archive) = self.work.open(id)? {
            files.work.restore(&archive, &prepared.sandbox)?;
        }
        let scope = plan.scope();
        let record = &mut run.receipt.record;
        let is_resumed = record.state == State::Held;
        if is_resumed {
            for to in &mut record.destinations {
                to.content_encodings = !to.is_folder();
            }
        } else {
            record.inputs = summary;
            record.destinations = plan.destinations;
        }
        let capacity = limits.capacity(
            &record.destinations,
            is_resumed && !record.counts_exact_times,
        );
        record.capacity_bits = record.capacity_bits.max(Some(capacity.bits));
        record.counts_exact_times = capacity.counts_exact_times;
        let outbox = if is_resumed {
            run.reopen(limits.of_outbox())?
        } else {
            let outbox = run.create_outbox(&manifest, limits.of_outbox())?;
            run.save_record().map(|()| outbox)?
        };
        let denials = run.receipt.record.denied_requests.clone();
        let gateway = Gateway::new(scope, manifest, self.cache.clone(), checked_at, outbox)
            .with_denials(denials);
        let gateway = Arc::new(gateway);
        if let Some(inputs) = &inputs {
            hints.extend(inputs.fill(
                prepared.sandbox.shown().inputs,
                &gateway,
                &limits,
                &**observer,
                stop,
            ));
        }
        let unshown = files.show(&gateway, &prepared.sandbox)?;
        unshown.iter().for_each(|notice| observer.notice(notice));
        let live = Live {
            gateway,
            watched: Watched::new(files, run.lock.dir()).context(|| "cannot start a thread")?,
            limits,
            hints,
            unshown,
            pin,
            inputs,
            hold: config.hold.then_some(Reason::Hold),
            work: self.work.clone(),
            observer: observer.clone(),
        };
        Ok((prepared, live))
    }
}

impl Run {
    pub(crate) fn never_started(mut self, ending: Ending, stop: &CancellationToken) -> Outcome {
        let ending = if stop.is_cancelled() {
            Ending::Interrupted
        } else {
            ending
        };
        self.receipt
            .record
            .enter(State::Running, Some(Reason::NotStarted), ending.error());
        // A record that cannot be written now is put right by the next command that reads it.
        let _ = self.discard();
        Outcome::of(self.receipt, ending)
    }

    pub(crate) fn note_damage(&mut self, gateway: &Gateway) {
        if let Some(path) = gateway.damaged_input() {
            self.receipt.record.damaged_input = Some(format!("s3://{path}"));
        }
    }

    /// So that a crash loses few of the denied requests.
    pub(crate) fn note_denials(&mut self, gateway: &Gateway) {
        let denials = gateway.denials();
        if denials.count != self.receipt.record.denied_requests.count {
            self.receipt.record.denied_requests = denials;
            self.note_damage(gateway);
            // The save after the seal reports a disk that stays full.
            let _ = self.save_record();
        }
    }
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Live")
    }
}

impl Live {
    /// Every process is dead. `after_seal` is other work that the code can prolong.
    pub async fn seal(
        self,
        run: &mut Run,
        mut ending: Ending,
        since: Since,
        after_seal: impl Future<Output = Result<()>>,
    ) -> (Ending, Verdict) {
        let Self {
            gateway,
            watched,
            limits,
            pin,
            inputs,
            hold,
            work,
            observer,
            ..
        } = self;
        let began = Instant::now();
        let left_out = watched.files().collect(
            &gateway,
            &Since {
                is_last: true,
                ..since
            },
        );
        if let Err(error) = watched.files().work.keep(&work, &mut run.receipt) {
            observer.notice(&format!("the work files are not kept: {error}"));
        }
        let moved_out = watched
            .files()
            .work
            .copies_of_updated(&gateway, &run.receipt);
        drop(watched);
        run.note_damage(&gateway);
        if let Some(error) = damaged_input(&run.receipt.record) {
            ending = Ending::Failed(error);
        }
        drop((inputs, pin));
        left_out.iter().for_each(|one| {
            gateway.deny_file(&one.url, format!("{} is left out: {}", one.path, one.why))
        });
        let lost = left_out.iter().filter(|one| one.has_data).count();
        let mut loss = (lost > 0).then(|| {
            Error::new(format!("{} could not join the outbox, so nothing was sent", count(lost, "file")))
                .help("change the code and run it again; if the run has other results, you can review and release those")
        });

        run.receipt.record.exit_code = Some(ending.exit_code());
        run.receipt.record.denied_requests = gateway.denials();
        let sealed = gateway.outbox().seal();
        if let Ok(sealed) = &sealed {
            loss = loss.or_else(|| moved_out.loss(sealed));
        }
        loss.take_if(|_| ending.reason().is_some());
        let reason = ending
            .reason()
            .or(loss.as_ref().map(|_| Reason::Refused))
            .or(hold);
        let error = ending.error().or(loss);
        let held =
            sealed.and_then(|sealed| run.hold(&sealed, Some(gateway.manifest()), reason, error));
        drop(gateway);
        let finished = after_seal.await;
        let held = held.and_then(|()| {
            let Err(error) = finished else { return Ok(()) };
            run.receipt
                .record
                .enter(State::Held, Some(Reason::Crashed), Some(error.clone()));
            run.save_record().and(Err(error))
        });

        let mut verdict = Verdict::Held;
        if let Err(error) = held {
            // If the seal failed the outbox's log is still there, and the next command seals from it.
            run.receipt
                .record
                .enter(State::Held, Some(Reason::Crashed), Some(error.clone()));
            ending = Ending::Failed(error);
        } else if reason == Some(Reason::NotStarted) {
            run.receipt.record.exit_code = None;
            let _ = run.discard();
        } else if matches!(
            run.receipt.record.reason,
            Some(Reason::Refused | Reason::CutShort | Reason::Warning)
        ) {
            verdict = Verdict::Refused;
        } else if reason.is_none() && began.elapsed() > limits.check_time() {
            let error = Error::new(
                "checking the outputs and passing on what was printed took so long that the delay could carry a message",
            );
            run.receipt.record.enter(
                State::Held,
                Some(Reason::Limit),
                Some(error.help("review and release the run yourself")),
            );
            let _ = run.save_record();
            verdict = Verdict::Refused;
        } else if reason.is_none() {
            verdict = Verdict::Due;
        }
        if verdict != Verdict::Due {
            // A run that cannot be discarded now is only held for longer.
            let _ = run.discard_if_empty();
        }
        (ending, verdict)
    }
}

/// On the release of a run that has just been sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Due,
    Refused,
    /// It was not asked for.
    Held,
}
