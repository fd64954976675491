//! The `s3diode` command: arguments in, text and an exit status out.

#![forbid(unsafe_code)]

mod args;
mod audit;
mod baseline;
mod collect;
mod detect;
mod explain;
mod freeze;
mod harden;
mod log;
mod machine;
mod mcp;
mod out_file;
mod output;
mod page;
mod progress;
mod receipt_file;
mod run;
mod runs;
mod serve;
mod setup;
mod signals;
mod summary;
mod verify;

use std::process::ExitCode;

use clap::Parser;
use s3diode_types::{Context, Result, Verdict};

use crate::args::{Arguments, Command};

/// The release was refused or failed.
const NOT_RELEASED: u8 = 123;
/// s3diode's own failure, or a usage error. Lower numbers belong to the command.
const OWN_ERROR: u8 = 125;
/// The same for the commands that answer a question, where 0, 1 and 3 are the answers.
const BAD_INPUT: u8 = 2;

fn main() -> ExitCode {
    if let Some(code) = s3diode_sandbox::become_init_if_asked() {
        return code;
    }
    let name = std::env::args_os().nth(1).unwrap_or_default();
    let failure = if ["verify", "collect", "audit", "harden", "detect"]
        .iter()
        .any(|one| name == *one)
    {
        BAD_INPUT
    } else {
        OWN_ERROR
    };
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(refusal) => {
            let _ = refusal.print();
            if (name == "run" || name == "mcp") && refusal.use_stderr() {
                let _ = receipt_file::ReceiptFile::note_usage_error(&refusal.kind().to_string());
            }
            return ExitCode::from(if refusal.use_stderr() { failure } else { 0 });
        }
    };
    ExitCode::from(perform(command).unwrap_or_else(|error| {
        output::error(&error);
        failure
    }))
}

fn exit_status(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Contained => 0,
        Verdict::TwoWay | Verdict::Inbound | Verdict::Outbound => 1,
        Verdict::Unknown => 3,
    }
}

fn perform(command: Command) -> Result<u8> {
    log::start(&command);
    let runtime = tokio::runtime::Runtime::new().context(|| "cannot start threads")?;
    let code = runtime.block_on(async {
        match command {
            Command::Run(arguments) => run::run(*arguments).await,
            Command::Mcp(arguments) => mcp::mcp(*arguments).await,
            Command::Serve(arguments) => serve::serve(*arguments).await,
            Command::Freeze(arguments) => freeze::freeze(arguments).await,
            Command::Explain(arguments) => explain::explain(*arguments),
            Command::Runs(command) => runs::perform(command).await,
            Command::Verify(arguments) => verify::verify(arguments).await,
            Command::Collect(arguments) => collect::collect(arguments).await,
            Command::Audit(arguments) => audit::audit(*arguments),
            Command::Harden(arguments) => harden::harden(arguments),
            Command::Detect(arguments) => detect::detect(*arguments).await,
            Command::Gc(arguments) => machine::gc(&arguments),
            Command::Doctor(report) => machine::doctor(report.format).await,
            Command::Completions { shell } => machine::completions(shell),
        }
    });
    // A thread may still be waiting on a caller that has stopped reading.
    runtime.shutdown_background();
    code
}
