//! The list of commands, and the function that carries out each.

use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};
use s3diode_types::{Context, Result};
use tokio::runtime::Runtime;

use crate::args::Report;
use crate::{
    audit, collect, detect, explain, freeze, harden, log, machine, output, review, runs, sandboxed,
    serve, verify,
};

#[derive(Debug, Parser)]
#[command(name = "s3diode", version, about, max_term_width = 110, after_help = HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command on frozen inputs with no network, then release what it wrote
    #[command(after_help = sandboxed::RUN_HELP)]
    Run(Box<sandboxed::Run>),
    /// Give an agent a code interpreter on frozen inputs, as an MCP server
    #[command(after_help = sandboxed::MCP_HELP)]
    Mcp(Box<sandboxed::Mcp>),
    /// Be the gateway for many sandboxes that Kubernetes, Docker or a VPC isolates
    #[command(after_help = serve::HELP)]
    Serve(Box<serve::Serve>),
    /// Freeze inputs and write a lock, so that later runs get the very same ones
    #[command(after_help = "Example:\n  s3diode freeze --in s3://data/in/ --lock inputs.lock")]
    Freeze(freeze::Freeze),
    /// Say what a run could read and write, and how many bits it could send
    #[command(after_help = "Example:\n  s3diode explain --config s3diode.toml")]
    Explain(Box<explain::Explain>),
    /// List, read, release and discard runs
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  s3diode runs list\n  s3diode runs show last\n  s3diode runs release RUN"
    )]
    Runs(runs::RunsCommand),
    /// Review, release and discard your held runs in a browser
    #[command(after_help = review::HELP)]
    Review(review::Review),
    /// Test whether S3 can carry messages to or from a sandbox that you already have
    #[command(after_help = verify::HELP)]
    Verify(verify::Verify),
    /// Record, read-only, what audit and detect need to know about AWS accounts
    #[command(after_help = collect::HELP)]
    Collect(collect::Collect),
    /// Say from policies and templates, offline, whether an AWS set-up leaves a channel
    #[command(after_help = audit::HELP)]
    Audit(Box<audit::Audit>),
    /// Write the narrowest policies for a sandbox's inputs and outputs
    #[command(after_help = harden::HELP)]
    Harden(harden::Harden),
    /// Find sandboxes that have used S3 as a message channel, from CloudTrail and access logs
    #[command(after_help = detect::HELP)]
    Detect(Box<detect::Detect>),
    /// Free disk space; held and live runs are spared
    #[command(after_help = "Example:\n  s3diode gc --keep 10GiB")]
    Gc(machine::Gc),
    /// Check that this machine can run a sandbox, and name the fix if not
    #[command(after_help = "Example:\n  s3diode doctor --format json")]
    Doctor(Report),
    /// Print a script that completes commands and flags in a shell
    #[command(
        after_help = "Examples:\n  s3diode completions bash > ~/.local/share/bash-completion/completions/s3diode\n  s3diode completions fish > ~/.config/fish/completions/s3diode.fish"
    )]
    Completions {
        #[arg(value_enum, ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

const HELP: &str = "\
Examples:
  s3diode doctor
  s3diode run --in ./data --out ./results -- python job.py
  s3diode mcp --in s3://data/in/ --out 's3://results/{run}/'";

/// Carries out a command, and returns the exit status.
pub fn perform(command: Command) -> Result<u8> {
    log::start(matches!(command, Command::Serve(_)));
    let runtime = Runtime::new().context(|| "cannot start threads")?;
    let status = perform_with(&runtime, command);
    // A thread may still be writing to a caller that has stopped reading, so this does not wait for it.
    runtime.shutdown_background();
    status
}

fn perform_with(runtime: &Runtime, command: Command) -> Result<u8> {
    // The commands that block still start tasks, such as the gateway and the signal handlers.
    let _entered = runtime.enter();
    match command {
        Command::Run(flags) => sandboxed::run(*flags),
        Command::Mcp(flags) => sandboxed::mcp(*flags),
        Command::Serve(flags) => runtime.block_on(serve::serve(*flags)),
        Command::Freeze(flags) => freeze::freeze(&flags),
        Command::Explain(flags) => explain::explain(*flags),
        Command::Runs(command) => runs::perform(command),
        Command::Review(flags) => runtime.block_on(review::review(&flags)),
        Command::Verify(flags) => runtime.block_on(verify::verify(flags)),
        Command::Collect(flags) => runtime.block_on(collect::collect(flags)),
        Command::Audit(flags) => audit::audit(*flags),
        Command::Harden(flags) => harden::harden(flags),
        Command::Detect(flags) => runtime.block_on(detect::detect(*flags)),
        Command::Gc(flags) => machine::gc(&flags),
        Command::Doctor(report) => machine::doctor(report.format),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "s3diode", &mut script);
    output::printed(io::stdout().write_all(&script))?;
    Ok(0)
}
