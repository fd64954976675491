//! `s3diode run`.

use std::ffi::OsString;
use std::path::PathBuf;

use s3diode_engine::{Config, Ending, Job, Lock, Outcome, Reason, Receipt, State, run_job};
use s3diode_rules::advice::CREDENTIAL;
use s3diode_sandbox::Streams;
use s3diode_types::{Error, Result};

use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::setup::Setup;
use crate::signals::Signals;
use crate::summary::{self, Detail};
use crate::{NOT_RELEASED, OWN_ERROR, args, output};

pub async fn run(arguments: args::Run) -> Result<u8> {
    let args::Run {
        receipt,
        quiet,
        command,
        setup,
    } = arguments;
    let (file, config, lock) = load(setup, receipt, &command)?;
    let write = |receipt: &Receipt| file.as_ref().map_or(Ok(()), |file| file.write(receipt));
    let (job, signals) = (
        Job {
            config,
            lock,
            command,
            streams: Streams::inherited(),
        },
        Signals::listen()?,
    );
    let outcome = run_job(job, write, &Progress::observer(quiet), &signals.stop).await?;
    Ok(report(&outcome, file.as_ref(), quiet, &signals))
}

pub fn load(
    setup: Setup,
    receipt: Option<PathBuf>,
    command: &[OsString],
) -> Result<(Option<ReceiptFile>, Config, Option<Lock>)> {
    let file = receipt
        .map(|path| ReceiptFile::open(&path, command))
        .transpose()?;
    let (mut config, lock) = setup.load().inspect_err(|error| {
        file.iter()
            .for_each(|file| _ = file.note_failure(command, error.clone()));
    })?;
    if let Some(path) = file.as_ref().and_then(ReceiptFile::path) {
        if let Some(other) = config.own_files.iter().find(|other| other.path == path) {
            return Err(
                Error::new(format!("--receipt names {}", other.what)).help("choose another file")
            );
        }
        config.protect(&path, "the receipt", true);
    }
    Ok((file, config, lock))
}

/// Whether something that the code did has not reached a destination.
fn has_losses(receipt: &Receipt) -> bool {
    let record = &receipt.record;
    let has_dropped = receipt
        .outputs
        .iter()
        .any(|output| !output.dropped.is_empty());
    has_dropped
        || record.denied_requests.count > 0
        || record.unnamed_work_files
        || !receipt.work_files.is_empty()
}

fn may_have_leaked(receipt: &Receipt) -> bool {
    receipt
        .outputs
        .iter()
        .flat_map(|output| &output.warnings)
        .any(|warning| warning.kind == CREDENTIAL)
}

/// Gives the exit status.
pub fn report(outcome: &Outcome, file: Option<&ReceiptFile>, quiet: bool, signals: &Signals) -> u8 {
    let Outcome {
        receipt,
        ending,
        release_failed,
    } = outcome;
    let (written, record) = (
        file.map_or(Ok(()), |file| file.write(receipt)),
        &receipt.record,
    );
    if record.reason == Some(Reason::NotStarted) {
        record.error.iter().for_each(output::error);
    } else if !quiet
        || record.state != State::Released
        || *release_failed
        || has_losses(receipt)
        || may_have_leaked(receipt)
    {
        summary::of(receipt, Detail::Brief).to_stderr();
    }
    if let Err(error) = written {
        if record.error.as_ref() != Some(&error) {
            output::error(&error);
        }
        return OWN_ERROR;
    }
    match signals.exit_code() {
        Some(code) if *release_failed || *ending == Ending::Interrupted => code,
        _ if *release_failed => NOT_RELEASED,
        _ => ending.exit_code(),
    }
}
