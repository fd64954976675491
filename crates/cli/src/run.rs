//! `s3diode run`.

use s3diode_engine::{Ending, Job, Outcome, Reason, Receipt, State, run_job};
use s3diode_sandbox::Streams;
use s3diode_types::{Error, Result};

use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;
use crate::summary::{self, Detail};
use crate::{NOT_RELEASED, OWN_ERROR, args, output};

pub async fn run(arguments: args::Run) -> Result<u8> {
    let args::Run { receipt, quiet, command, setup } = arguments;
    let file = receipt.map(|path| ReceiptFile::open(&path, &command)).transpose()?;
    let write = |receipt: &Receipt| file.as_ref().map_or(Ok(()), |file| file.write(receipt));
    let (mut config, lock) = setup.load().inspect_err(|error| {
        file.iter().for_each(|file| _ = file.note_failure(&command, error.clone()));
    })?;
    if let Some(path) = file.as_ref().and_then(ReceiptFile::path) {
        if let Some(other) = config.own_files.iter().find(|other| other.path == path) {
            return Err(Error::new(format!("--receipt names {}", other.what)).help("choose another file"));
        }
        config.protect(&path, "the receipt", true);
    }
    let job = Job { config, lock, command, streams: Streams::inherited() };

    let signals = Signals::listen()?;
    let Outcome { receipt, ending, release_failed } =
        run_job(job, write, &Progress::observer(quiet), &signals.stop).await?;
    let (written, record) = (write(&receipt), &receipt.record);

    if record.reason == Some(Reason::NotStarted) {
        record.error.iter().for_each(output::error);
    } else if !(quiet
        && record.state == State::Released
        && record.denied_requests.count == 0
        && !release_failed)
    {
        summary::of(&receipt, Detail::Brief).to_stderr();
    }
    if let Err(error) = written {
        if record.error.as_ref() != Some(&error) {
            output::error(&error);
        }
        return Ok(OWN_ERROR);
    }
    Ok(match signals.exit_code() {
        Some(code) if release_failed || ending == Ending::Interrupted => code,
        _ if release_failed => NOT_RELEASED,
        _ => ending.exit_code(),
    })
}
