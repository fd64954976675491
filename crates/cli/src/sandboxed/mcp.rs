//! `s3diode mcp`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use s3diode_engine::{
    CancellationToken, Decision, Due, Ending, Engine, Handover, Observer, Outcome, Runs,
};
use s3diode_runner::conversation::Settings;
use s3diode_server::serve_mcp;
use s3diode_types::{Context, Error, Result, expand_tilde};

use super::flags::Mcp;
use super::report::report;
use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;

pub fn mcp(flags: Mcp) -> Result<u8> {
    let on_the_host = flags.python_without_image.as_ref().unwrap_or(&flags.python);
    let mut python = OsString::from(expand_tilde(on_the_host));
    let command = [python.clone()];
    let file = ReceiptFile::open(flags.receipt.as_deref(), &command)?;
    let note_failure = |error: &Error| file.note_failure(&command, error);
    let (mut config, lock) = flags.setup.load().inspect_err(note_failure)?;
    file.keep_from_the_code(&mut config)?;
    if file.is_standard_output() {
        let error =
            Error::invalid("--receipt names standard output, where the client would read it");
        return Err(error.help("name a file"));
    }

    if config.sandbox.image.is_some() {
        python = expand_tilde(&flags.python).into();
    }
    config.release_on_close |= flags.release_on_close;
    // Here --timeout is for each command, and the run as a whole has the lifetime.
    let command_timeout = config.limits.timeout;
    config.limits.timeout = flags.lifetime.0;
    let settings = Settings {
        config,
        lock,
        python,
        name: flags.conversation,
    };
    let signals = Signals::listen()?;
    let observer = Progress::observer(flags.quiet);
    let engine = Engine::from_env().inspect_err(note_failure)?;
    let decision = serve_mcp(
        &engine,
        settings,
        command_timeout,
        |first| file.write(first),
        &observer,
        &signals.stop,
    );

    let outcome = match decision.inspect_err(note_failure)? {
        Decision::Due(due) => release(*due, &file, &observer, &signals)?,
        Decision::Held(outcome) => *outcome,
    };
    // Old work files only take room, so a failure to remove them is no failure of the run.
    let _ = Runs::of(&engine).collect_work_files();
    s3diode_runner::remove_scratch_after_run(&engine, &*observer);
    if has_left_before_the_start(&outcome) && signals.exit_code().is_none() {
        file.write(&outcome.receipt)?;
        return Ok(0);
    }
    Ok(report(&outcome, &file, flags.quiet, &signals))
}

/// Some clients only come for the list of tools, and leave before the freeze is done. That is no failure.
fn has_left_before_the_start(outcome: &Outcome) -> bool {
    // If a conversation is interrupted after its start, its receipt gets that ending's exit code.
    let was_sealed = outcome.receipt.record.exit_code == Ending::Interrupted.exit_code();
    outcome.ending == Ending::Interrupted && !was_sealed
}

/// Releases a run whose client has left. Clients kill a server a few seconds after they leave, so
/// signals are now ignored, and an upload gets a process of its own.
fn release(
    due: Due,
    file: &ReceiptFile,
    observer: &Arc<dyn Observer>,
    signals: &Signals,
) -> Result<Outcome> {
    signals.ignore();
    // If this fails, so will the write after the release, which reports it.
    let _ = file.write(due.receipt());
    if due.receipt().record.destinations.is_empty() {
        return Ok(due.release(observer, &CancellationToken::new()));
    }
    let handover = due.hand_over();
    let failure = release_in_own_process_group(&handover, file).err();
    handover.outcome(failure)
}

fn release_in_own_process_group(handover: &Handover, file: &ReceiptFile) -> Result<()> {
    let run = handover.run.as_str();
    let mut command = Command::new("/proc/self/exe");
    command.arg0("s3diode").process_group(0);
    command.args(["runs", "release", run]);
    command.args(["--expect", &handover.digest.to_string()]);
    if let Some(path) = file.path() {
        command.arg("--receipt").arg(path);
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let status = command.status().context(|| "cannot start the release")?;
    if !status.success() {
        let help = format!("repeat it with `s3diode runs release {run}`");
        return Err(Error::interrupted("the release did not finish").help(help));
    }
    Ok(())
}
