//! The `s3diode` command: arguments in, text and an exit status out.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        reason = "only Linux has `run` and `mcp`, which use the rest"
    )
)]

mod args;
mod audit;
mod baseline;
mod budget;
mod collect;
mod commands;
mod detect;
mod exit;
mod explain;
mod freeze;
mod harden;
mod log;
mod machine;
mod out_file;
mod output;
mod page;
mod progress;
mod receipt_file;
mod review;
mod runs;
mod sandboxed;
mod serve;
mod setup;
mod signals;
mod summary;
mod verify;

use std::ffi::OsStr;
use std::process::ExitCode;

use clap::Parser;
#[cfg(target_os = "linux")]
use s3diode_runner::confine_checking_process;

use crate::commands::Arguments;
use crate::receipt_file::ReceiptFile;

fn main() -> ExitCode {
    // The first process of every sandbox is this same program.
    #[cfg(target_os = "linux")]
    if let Some(status) = s3diode_runner::become_init_if_asked() {
        return status;
    }
    // So is the process that checks typed outputs.
    if let Some(status) = s3diode_engine::become_checking_process_if_asked(confine_checking_process)
    {
        return status;
    }
    // So is the process that reads a table's metadata.
    if let Some(status) = s3diode_engine::become_table_process_if_asked(confine_checking_process) {
        return status;
    }
    // So is the process that reads a Parquet file for a preview.
    if let Some(status) = s3diode_engine::become_parquet_process_if_asked(confine_checking_process)
    {
        return status;
    }
    let command_name = std::env::args_os().nth(1).unwrap_or_default();
    let status = match Arguments::try_parse() {
        Ok(arguments) => match commands::perform(arguments.command) {
            Ok(status) => status,
            Err(error) => {
                output::error(&error);
                exit::of_failure(&command_name)
            }
        },
        Err(unparsed) => print_usage(&unparsed, &command_name),
    };
    ExitCode::from(status)
}

/// Other systems have no seccomp, so there a confined process has only its limits.
#[cfg(not(target_os = "linux"))]
fn confine_checking_process(_socket: &std::fs::File) -> s3diode_types::Result<()> {
    Ok(())
}

/// Prints the help, the version or a usage error, and returns the exit status.
fn print_usage(unparsed: &clap::Error, command_name: &OsStr) -> u8 {
    // There is nowhere to report that printing has failed.
    let _ = unparsed.print();
    if !unparsed.use_stderr() {
        return 0;
    }
    if command_name == "run" || command_name == "mcp" {
        // The usage error has been printed, and matters more than a receipt that cannot be written.
        let _ = ReceiptFile::note_usage_error(unparsed);
    }
    exit::of_failure(command_name)
}
