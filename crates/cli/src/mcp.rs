//! `s3diode mcp`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use clap::Args;
use s3diode_engine::conversation::{Name, Terms};
use s3diode_engine::{Ending, Engine, Outcome, Reason, Receipt, Release, State};
use s3diode_server::serve_mcp;
use s3diode_types::{Context, Error, Result, Span, expand_tilde};

use crate::args::positive;
use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::run;
use crate::setup::Setup;
use crate::signals::Signals;

pub const HELP: &str = "\
It speaks MCP on standard input and output, with the tools run_python, run_shell, list_inputs, list_outputs and \
read_output. All calls share one freeze and one sandbox, and --timeout is for each. When the client closes the \
stream, a run that writes to S3 is held, and one that writes only to local folders is released.

Examples:
  s3diode mcp --in s3://data/in/ --out 's3://results/{run}/' --python .venv/bin/python    # later: s3diode runs release last
  s3diode mcp --config s3diode.toml --conversation chat-42    # later: s3diode runs release chat-42

Exit status: 0; 123 the release was refused or failed, 124 the lifetime ran out, 125 s3diode's own error.";

#[derive(Debug, Args)]
pub struct Mcp {
    /// The Python that runs the code, with its packages
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,
    /// Keep one freeze and one outbox across connections, until `s3diode runs release NAME`
    #[arg(long, value_name = "NAME")]
    conversation: Option<Name>,
    /// Release to S3 when the client closes the stream, unless the conversation has a name; a client that connects for each call then has a channel
    #[arg(long)]
    release_on_close: bool,
    /// How long one connection can run code; after that the run is held
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = positive::<Span>)]
    lifetime: Span,
    /// Write the receipt here as JSON, whatever the outcome
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Print no progress, and no summary for a released run that left nothing out
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    setup: Setup,
}

pub async fn mcp(flags: Mcp) -> Result<u8> {
    let Mcp {
        python,
        conversation: name,
        release_on_close,
        lifetime,
        receipt,
        quiet,
        setup,
    } = flags;
    let python = OsString::from(expand_tilde(&python));
    let command = [python.clone()];
    let (file, mut config, lock) = run::load(setup, receipt, &command)?;
    config.release_on_close |= release_on_close;
    if file.as_ref().is_some_and(ReceiptFile::is_standard_output) {
        return Err(
            Error::new("--receipt names standard output, where the client would read it")
                .help("name a file"),
        );
    }
    let write = |receipt: &Receipt| file.as_ref().map_or(Ok(()), |file| file.write(receipt));
    let timeout = std::mem::replace(&mut config.limits.timeout, lifetime.0);
    let (signals, observer) = (Signals::listen()?, Progress::observer(quiet));

    let served = async {
        let (engine, terms) = (
            Engine::from_env()?,
            Terms {
                config,
                lock,
                python,
                name,
            },
        );
        Ok::<_, Error>((
            serve_mcp(&engine, terms, timeout, write, &observer, &signals.stop).await?,
            engine,
        ))
    };
    let ((mut outcome, is_due), engine) = served.await.inspect_err(|error| {
        file.iter()
            .for_each(|file| _ = file.note_failure(&command, error.clone()));
    })?;
    if is_due {
        signals.ignore();
        // If this fails, so will the write after the release, which reports it.
        let _ = write(&outcome.receipt);
        let id = outcome.receipt.record.run.clone();
        let released = match outcome.receipt.record.destinations.is_empty() {
            true => {
                engine
                    .release(
                        &mut engine.take(&id)?,
                        &Release::default(),
                        &observer,
                        &Default::default(),
                    )
                    .await
            }
            false => release_apart(id.as_str(), file.as_ref()),
        };
        outcome.receipt = engine.receipt(&id)?;
        outcome.release_failed = outcome.receipt.record.state != State::Released;
        let error = &mut outcome.receipt.record.error;
        *error = error.take().or(released.err());
    }
    let Outcome {
        receipt, ending, ..
    } = &mut outcome;
    if *ending == Ending::Interrupted
        && signals.exit_code().is_none()
        && receipt.record.exit_code != Some(130)
    {
        // The client only came for the list of tools, and left before the freeze was done.
        return write(receipt).map(|()| 0);
    } else if let Some(error) = ending
        .error()
        .filter(|_| receipt.record.reason != Some(Reason::NotStarted))
    {
        receipt.record.error = Some(error);
    }
    Ok(run::report(&outcome, file.as_ref(), quiet, &signals))
}

/// In a process group of its own, since clients kill a server's a few seconds after they have left.
fn release_apart(run: &str, receipt: Option<&ReceiptFile>) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("s3diode")
        .args(["runs", "release", run])
        .process_group(0);
    receipt
        .and_then(ReceiptFile::path)
        .inspect(|path| _ = command.arg("--receipt").arg(path));
    let status = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    match status.context(|| "cannot start the release")?.success() {
        true => Ok(()),
        false => Err(Error::new("the release did not finish")
            .help(format!("repeat it with `s3diode runs release {run}`"))),
    }
}
