//! `s3diode run`.

use s3diode_runner::{Job, Streams, run_job};
use s3diode_types::Result;

use super::flags::Run;
use super::report::report;
use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;

pub fn run(flags: Run) -> Result<u8> {
    let file = ReceiptFile::open(flags.receipt.as_deref(), &flags.command)?;
    let loaded = flags.setup.load();
    let (mut config, lock) =
        loaded.inspect_err(|error| file.note_failure(&flags.command, error))?;
    file.keep_from_the_code(&mut config)?;

    let job = Job {
        config,
        lock,
        command: flags.command,
        streams: Streams::inherited(),
    };
    let signals = Signals::listen()?;
    let observer = Progress::observer(flags.quiet);
    let outcome = run_job(job, |first| file.write(first), &observer, &signals.stop)?;
    Ok(report(&outcome, &file, flags.quiet, &signals))
}
