//! One command from start to end: plan, isolate, freeze, execute, seal, and release or hold.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use s3diode_gateway::Gateway;
use s3diode_sandbox::{Finished, Streams};
use s3diode_store::{Outbox, OutboxLimits, Pin};
use s3diode_types::{Error, Result};
use s3diode_upstream::CancellationToken;

use crate::execute::Prepared;
use crate::freeze::Frozen;
use crate::plan::Plan;
use crate::receipt::{Reason, Receipt, State};
use crate::{Config, Ending, Engine, Lock, Observer, Release, Run, guarded};

/// How long an interrupted run waits for its caller to take the last of the output.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Job {
    pub config: Config,
    pub lock: Option<Lock>,
    pub command: Vec<OsString>,
    pub streams: Streams,
}

#[derive(Debug)]
pub struct Outcome {
    pub receipt: Receipt,
    pub ending: Ending,
    /// The receipt has the cause.
    pub release_failed: bool,
}

/// `on_start` gets the first receipt, and can stop the run before it does anything.
pub async fn run_job(
    job: Job,
    on_start: impl FnOnce(&Receipt) -> Result<()>,
    observer: &Arc<dyn Observer>,
    stop: &CancellationToken,
) -> Result<Outcome> {
    let command = job.command.iter().map(|word| word.display().to_string()).collect();
    let mut receipt = Receipt::new(command)?;
    let begun = on_start(&receipt)
        .and_then(|()| Engine::from_env())
        .and_then(|engine| Ok((engine.begin(receipt.record.clone())?, engine)));
    Ok(match begun {
        Ok((run, engine)) => engine.carry_out(run, job, observer, stop).await,
        Err(error) => {
            receipt.never_started(error.clone());
            Outcome { receipt, ending: Ending::Failed(error), release_failed: false }
        }
    })
}

impl Engine {
    async fn carry_out(
        &self,
        mut run: Run,
        mut job: Job,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Outcome {
        let (prepared, gateway, pin) = match self.set_up(&mut run, &mut job, observer, stop).await {
            Ok(ready) => ready,
            Err(ending) => {
                let ending = if stop.is_cancelled() { Ending::Interrupted } else { ending };
                run.receipt.record.enter(State::Running, Some(Reason::NotStarted), ending.error());
                // A record that cannot be written now is put right by the next command that reads it.
                let _ = run.discard();
                return Outcome { receipt: run.receipt, ending, release_failed: false };
            }
        };

        let (mut ending, finished, hints) =
            match prepared.execute(&gateway, &mut run, job.streams, stop).await {
                Ok((ending, finished, hints)) => (ending, Some(finished), hints),
                Err(error) => (Ending::Failed(error), None, Vec::new()),
            };
        drop(pin);
        let record = &mut run.receipt.record;
        (record.exit_code, record.denied_requests) = (Some(ending.exit_code()), gateway.denials());
        let reason = ending.reason().or(job.config.hold.then_some(Reason::Hold));
        let began = Instant::now();
        let held = gateway
            .outbox()
            .seal()
            .and_then(|sealed| run.hold(&sealed, Some(gateway.manifest()), reason, ending.error()));
        drop(gateway);
        let drained = drain(finished, stop).await;
        let is_late = began.elapsed() > job.config.limits.check_time();
        let held = held.and_then(|()| {
            let Err(error) = drained else { return Ok(()) };
            run.receipt.record.enter(State::Held, Some(Reason::Crashed), Some(error.clone()));
            run.save_record().and(Err(error))
        });
        if ending != Ending::Exited(0) {
            hints.iter().for_each(|hint| observer.notice(hint));
        } else if let (Ok(()), [], Some(first)) =
            (&held, &*run.receipt.outputs, run.receipt.record.destinations.first())
        {
            observer.notice(&format!(
                "the command wrote nothing to {}, and files in its work folder are not kept",
                first.url
            ));
        }

        let mut release_failed = false;
        if let Err(error) = held {
            // If the seal failed the outbox's log is still there, and the next command seals from it.
            run.receipt.record.enter(State::Held, Some(Reason::Crashed), Some(error.clone()));
            ending = Ending::Failed(error);
        } else if reason == Some(Reason::NotStarted) {
            run.receipt.record.exit_code = None;
            let _ = run.discard();
        } else if run.receipt.record.reason == Some(Reason::Refused) {
            release_failed = true;
        } else if reason.is_none() && is_late {
            let error = Error::new(
                "checking the outputs and passing on what was printed took so long that the delay could carry a message",
            );
            run.receipt.record.enter(
                State::Held,
                Some(Reason::Limit),
                Some(error.help("review and release the run yourself")),
            );
            let _ = run.examine().and_then(|()| run.save());
            release_failed = true;
        } else if reason.is_none()
            && let Err(error) = self.release(&mut run, &Release::default(), observer, stop).await
        {
            release_failed = true;
            run.receipt.record.error = Some(error);
        }
        Outcome { receipt: run.receipt, ending, release_failed }
    }

    /// The sandbox comes first, so that nothing is fetched for a command that could not run.
    async fn set_up(
        &self,
        run: &mut Run,
        job: &mut Job,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(Prepared, Arc<Gateway>, Pin), Ending> {
        let (guarded, record) = (guarded::on_this_host(&self.home), &mut run.receipt.record);
        let mut plan = Plan::new(&job.config, job.lock.take(), &record.run, &guarded)?;
        plan.notices.iter().for_each(|notice| observer.notice(notice));
        let prepared = Prepared::new(&job.config, &job.command, &record.run, &plan, guarded, &**observer)?;
        record.mounts = prepared.mounts.iter().map(|path| path.display().to_string()).collect();
        let Frozen { manifest, summary, pin } = self.freeze(&plan, |_, _, _| {}, observer, stop).await?;

        let limits = job.config.limits;
        let quota = OutboxLimits { bytes: limits.outbox_bytes, objects: limits.outbox_objects };
        let outbox = Outbox::create(&run.lock.dir().outbox(), quota)?;
        for destination in &mut plan.destinations {
            destination.endpoint = self.endpoint_for(destination).await;
        }
        (record.inputs, record.capacity_bits) = (summary, Some(limits.capacity(&plan.destinations).bits));
        let gateway = Gateway::new(plan.scope(), manifest, self.cache.clone(), outbox);
        record.destinations = plan.destinations;
        run.save_record()?;
        if stop.is_cancelled() { Err(Ending::Interrupted) } else { Ok((prepared, Arc::new(gateway), pin)) }
    }
}

async fn drain(finished: Option<Finished>, stop: &CancellationToken) -> Result<()> {
    let mut draining = tokio::task::spawn_blocking(|| finished.map_or(Ok(()), Finished::drain));
    match stop.run_until_cancelled(&mut draining).await {
        Some(drained) => drained.map_err(Error::bug)?,
        None => tokio::time::timeout(LAST_OUTPUT, draining).await.ok().and_then(Result::ok).unwrap_or(Ok(())),
    }
}
