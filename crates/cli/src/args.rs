//! The command line.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use s3diode_engine::Limits;
use s3diode_types::{Error, Size, Span};

use crate::runs::Runs;
use crate::setup::{Places, Setup};

#[derive(Debug, Parser)]
#[command(name = "s3diode", version, about, max_term_width = 110, after_help = HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command on frozen inputs with no network, then release what it wrote
    #[command(after_help = RUN_HELP)]
    Run(Box<Run>),
    /// Give an agent a code interpreter on frozen inputs, as an MCP server
    #[command(after_help = crate::mcp::HELP)]
    Mcp(Box<crate::mcp::Mcp>),
    /// Be the gateway for many sandboxes that Kubernetes, Docker or a VPC isolates
    #[command(after_help = crate::serve::HELP)]
    Serve(Box<crate::serve::Serve>),
    /// Freeze inputs and write a lock, so that later runs get the very same ones
    #[command(after_help = "Example:\n  s3diode freeze --in s3://data/in/ --lock inputs.lock")]
    Freeze(Freeze),
    /// Say what a run could read and write, and how many bits it could send
    #[command(after_help = "Example:\n  s3diode explain --config s3diode.toml")]
    Explain(Box<Explain>),
    /// List, read, release and discard runs
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  s3diode runs list\n  s3diode runs show last\n  s3diode runs release RUN"
    )]
    Runs(Runs),
    /// Test whether S3 can carry messages to or from a sandbox that you already have
    #[command(after_help = crate::verify::HELP)]
    Verify(crate::verify::Verify),
    /// Record, read-only, what audit and detect need to know about AWS accounts
    #[command(after_help = crate::collect::HELP)]
    Collect(crate::collect::Collect),
    /// Say from policies and templates, offline, whether an AWS set-up leaves a channel
    #[command(after_help = crate::audit::HELP)]
    Audit(Box<crate::audit::Audit>),
    /// Write the narrowest policies for a sandbox's inputs and outputs
    #[command(after_help = crate::harden::HELP)]
    Harden(crate::harden::Harden),
    /// Find sandboxes that have used S3 as a message channel, from CloudTrail and access logs
    #[command(after_help = crate::detect::HELP)]
    Detect(Box<crate::detect::Detect>),
    /// Free disk space; held and live runs are spared
    #[command(after_help = "Example:\n  s3diode gc --keep 10GiB")]
    Gc(Gc),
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

const RUN_HELP: &str = "\
A PLACE is s3://bucket/prefix/, one s3://bucket/key, or a local folder. The code sees it under the same URL, \
and ./data as s3://data/. PLACE::s3://name/prefix/ gives it another URL.

An --out place looks empty to the code, and the run is held if that misled it. To change data that exists, use --update.

Examples:
  s3diode run --in s3://data/in/ --out 's3://results/{run}/::s3://results/' -- python job.py
  s3diode run --in s3://data/today/ --update s3://lake/sales/ -- python append.py

Exit status: the command's; 123 the release was refused or failed, 124 timeout, 125 s3diode's own error, \
126 and 127 as in a shell, 137 over the memory or process limit.";

#[derive(Debug, Args)]
pub struct Run {
    /// Write the receipt here as JSON, whatever the outcome
    #[arg(long, value_name = "FILE")]
    pub receipt: Option<PathBuf>,
    /// Print no progress, and no summary for a released run that left nothing out
    #[arg(long, short)]
    pub quiet: bool,
    /// The program and its arguments; files beneath the current folder that it names are copied in
    #[arg(required = true, last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub setup: Setup,
}

#[derive(Debug, Args)]
pub struct Freeze {
    #[command(flatten)]
    pub places: Places,
    /// The lock to write
    #[arg(long, value_name = "FILE")]
    pub lock: PathBuf,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Debug, Args)]
pub struct Explain {
    #[command(flatten)]
    pub report: Report,
    #[command(flatten)]
    pub setup: Setup,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// How long a command may run [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = positive::<Span>)]
    timeout: Option<Span>,
    /// The bytes that the code may have written at any one time [default: 16GiB]
    #[arg(long, value_name = "SIZE")]
    max_outbox_size: Option<Size>,
    /// The objects that the code may have written at any one time [default: 200000]
    #[arg(long, value_name = "N")]
    max_outbox_objects: Option<u64>,
    /// The size of the work folder and of /out, which are in memory [default: an eighth of memory, at most 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = positive::<Size>)]
    max_work_size: Option<Size>,
    /// Open connections to the gateway [default: 512]
    #[arg(long, value_name = "N")]
    max_connections: Option<NonZeroU32>,
    /// Processes and threads [default: 16 for each core, at least 1024]
    #[arg(long, value_name = "N")]
    max_processes: Option<NonZeroU64>,
    /// The memory of all processes together [default: half of memory]
    #[arg(long, value_name = "SIZE", value_parser = positive::<Size>)]
    max_memory: Option<Size>,
    /// With more inputs than this, they are not also files in /in [default: no limit, or 100000 without FUSE]
    #[arg(long, value_name = "N")]
    max_in_files: Option<u64>,
}

impl LimitFlags {
    pub fn over(&self, defaults: Limits) -> Limits {
        Limits {
            timeout: self.timeout.map_or(defaults.timeout, |span| span.0),
            outbox_bytes: self
                .max_outbox_size
                .map_or(defaults.outbox_bytes, |size| size.0),
            outbox_objects: self.max_outbox_objects.unwrap_or(defaults.outbox_objects),
            work_bytes: self
                .max_work_size
                .map_or(defaults.work_bytes, |size| size.0),
            connections: self
                .max_connections
                .map_or(defaults.connections, |most| most.get() as usize),
            processes: self
                .max_processes
                .map_or(defaults.processes, NonZeroU64::get),
            memory_bytes: self.max_memory.map_or(defaults.memory_bytes, |size| size.0),
            in_files: self.max_in_files.or(defaults.in_files),
        }
    }
}

/// Elsewhere a zero often means "no limit", which it must not be mistaken for.
pub fn positive<T: std::str::FromStr<Err = Error> + PartialEq>(text: &str) -> Result<T, Error> {
    match text.parse()? {
        zero if zero == "0".parse()? => {
            Err(Error::new("a limit cannot be zero").help("to lift it, give a large value"))
        }
        value => Ok(value),
    }
}

#[derive(Debug, Args)]
pub struct Gc {
    /// Keep the latest freezes that fit in this much of the cache
    #[arg(long, value_name = "SIZE", default_value = "0")]
    pub keep: Size,
    /// Keep the receipts of released and discarded runs for this long
    #[arg(long, value_name = "TIME", default_value = "30d")]
    pub keep_receipts: Span,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Debug, Args)]
pub struct Report {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}
