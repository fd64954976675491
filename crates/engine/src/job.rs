//! One command from start to end: plan, isolate, freeze, execute, seal, and release or hold.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use s3diode_sandbox::{Finished, Streams};
use s3diode_types::{Error, Result};
use s3diode_upstream::CancellationToken;

use crate::files::Since;
use crate::live::{Start, Verdict};
use crate::plan::Plan;
use crate::receipt::Receipt;
use crate::{Config, Ending, Engine, Lock, Observer, Outcome, Release, Run, guarded};

/// How long an interrupted run waits for its caller to take the last of the output.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Job {
    pub config: Config,
    pub lock: Option<Lock>,
    pub command: Vec<OsString>,
    pub streams: Streams,
}

/// `on_start` gets the first receipt, and can stop the run before it does anything.
pub async fn run_job(
    job: Job,
    on_start: impl FnOnce(&Receipt) -> Result<()>,
    observer: &Arc<dyn Observer>,
    stop: &CancellationToken,
) -> Result<Outcome> {
    let command = job
        .command
        .iter()
        .map(|word| word.display().to_string())
        .collect();
    let mut receipt = Receipt::new(command)?;
    let begun = on_start(&receipt)
        .and_then(|()| Engine::from_env())
        .and_then(|engine| Ok((engine.begin(receipt.record.clone())?, engine)));
    Ok(match begun {
        Ok((run, engine)) => engine.carry_out(run, job, observer, stop).await,
        Err(error) => {
            receipt.never_started(error.clone());
            Outcome::of(receipt, Ending::Failed(error))
        }
    })
}

impl Engine {
    async fn carry_out(
        &self,
        mut run: Run,
        job: Job,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Outcome {
        let Job {
            config,
            lock,
            command,
            streams,
        } = job;
        let set_up = async {
            let plan = Plan::new(
                &config,
                lock,
                &run.receipt.record.run,
                &guarded::on_this_host(&self.home),
            )?;
            self.set_up(
                &mut run,
                Start {
                    config: &config,
                    command: &command,
                    plan,
                    keeps_inputs: false,
                },
                observer,
                stop,
            )
            .await
        };
        let (prepared, mut live) = match set_up.await {
            Ok(ready) => ready,
            Err(ending) => return run.never_started(ending, stop),
        };
        let (ending, finished, mut hints) = match prepared
            .execute(&live.gateway, &mut run, streams, stop)
            .await
        {
            Ok((ending, finished, hints)) => (ending, Some(finished), hints),
            Err(error) => (Ending::Failed(error), None, Vec::new()),
        };
        hints.append(&mut live.hints);
        let (ending, verdict) = live
            .seal(&mut run, ending, Since::default(), drain(finished, stop))
            .await;
        if ending != Ending::Exited(0) {
            hints.iter().for_each(|hint| observer.notice(hint));
        } else if let Some(first) = run
            .receipt
            .record
            .destinations
            .first()
            .filter(|_| run.receipt.changes() == 0)
        {
            observer.notice(&format!("the command wrote nothing to {}", first.url));
        }

        let mut release_failed = verdict == Verdict::Refused;
        if verdict == Verdict::Due
            && let Err(error) = self
                .release(&mut run, &Release::default(), observer, stop)
                .await
        {
            (release_failed, run.receipt.record.error) = (true, Some(error));
        }
        Outcome {
            receipt: run.receipt,
            ending,
            release_failed,
        }
    }
}

async fn drain(finished: Option<Finished>, stop: &CancellationToken) -> Result<()> {
    let mut draining = tokio::task::spawn_blocking(|| finished.map_or(Ok(()), Finished::drain));
    match stop.run_until_cancelled(&mut draining).await {
        Some(drained) => drained.map_err(Error::bug)?,
        None => tokio::time::timeout(LAST_OUTPUT, draining)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(Ok(())),
    }
}
