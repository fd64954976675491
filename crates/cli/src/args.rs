//! The command line.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use s3diode_engine::Limits;
use s3diode_types::{Error, RunId, Size, Span};

use crate::setup::{Places, Setup};

#[derive(Debug, Parser)]
#[command(name = "s3diode", version, about, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command on frozen inputs with no network, then release what it wrote
    #[command(after_help = RUN_HELP)]
    Run(Box<Run>),
    /// Freeze inputs and write a lock, so that later runs get the very same ones
    Freeze(Freeze),
    /// Say what a run could read and write, and how many bits it could send
    Explain(Box<Explain>),
    /// List, read, release and discard runs
    #[command(subcommand)]
    Runs(Runs),
    /// Test whether S3 can carry messages to or from a sandbox that you already have
    #[command(after_help = crate::verify::HELP)]
    Verify(crate::verify::Verify),
    /// Say from policies and templates, offline, whether an AWS set-up leaves a channel
    #[command(after_help = crate::audit::HELP)]
    Audit(Box<crate::audit::Audit>),
    /// Write the narrowest policies for a sandbox's inputs and outputs
    #[command(after_help = crate::harden::HELP)]
    Harden(crate::harden::Harden),
    /// Free disk space; held and live runs are spared
    Gc(Gc),
    /// Check that this machine can run a sandbox, and name the fix if not
    Doctor(Report),
}

const RUN_HELP: &str = "\
A PLACE is s3://bucket/prefix/, one s3://bucket/key, or a local folder. The code sees it under the same URL, \
and ./data as s3://data/. PLACE::s3://name/prefix/ gives it another URL.

Example:
  s3diode run --in s3://data/in/ --out 's3://results/{run}/::s3://results/' -- python job.py

Exit status: the command's; 123 the release was refused or failed, 124 timeout, 125 s3diode's own error, \
126 and 127 as in a shell, 137 over the memory or process limit.";

#[derive(Debug, Args)]
pub struct Run {
    /// Write the receipt here as JSON, whatever the outcome
    #[arg(long, value_name = "FILE")]
    pub receipt: Option<PathBuf>,
    /// Print no progress, and no summary for a released run without denied requests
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
    /// How long the command may run [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = positive::<Span>)]
    timeout: Option<Span>,
    /// The bytes that the code may have written at any one time [default: 16GiB]
    #[arg(long, value_name = "SIZE")]
    max_outbox_size: Option<Size>,
    /// The objects that the code may have written at any one time [default: 200000]
    #[arg(long, value_name = "N")]
    max_outbox_objects: Option<u64>,
    /// The size of the work folder, which is in memory [default: an eighth of memory, at most 4GiB]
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
}

impl LimitFlags {
    pub fn over(&self, defaults: Limits) -> Limits {
        Limits {
            timeout: self.timeout.map_or(defaults.timeout, |span| span.0),
            outbox_bytes: self.max_outbox_size.map_or(defaults.outbox_bytes, |size| size.0),
            outbox_objects: self.max_outbox_objects.unwrap_or(defaults.outbox_objects),
            work_bytes: self.max_work_size.map_or(defaults.work_bytes, |size| size.0),
            connections: self.max_connections.map_or(defaults.connections, |most| most.get() as usize),
            processes: self.max_processes.map_or(defaults.processes, NonZeroU64::get),
            memory_bytes: self.max_memory.map_or(defaults.memory_bytes, |size| size.0),
        }
    }
}

/// Elsewhere a zero often means "no limit", which it must not be mistaken for.
fn positive<T: std::str::FromStr<Err = Error> + PartialEq>(text: &str) -> Result<T, Error> {
    match text.parse()? {
        zero if zero == "0".parse()? => {
            Err(Error::new("a limit cannot be zero").help("to lift it, give a large value"))
        }
        value => Ok(value),
    }
}

#[derive(Debug, Subcommand)]
pub enum Runs {
    /// List runs, oldest first
    List(Report),
    /// Show a run's outputs, violations, warnings and denied requests
    Show {
        run: RunId,
        /// json is the receipt, and html one page with previews
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: ShowFormat,
    },
    /// Print one object of a held run
    Cat {
        run: RunId,
        /// As `runs show` lists it
        url: String,
    },
    /// Upload a held run; it is safe to repeat
    Release {
        run: RunId,
        /// Replace objects that have other contents
        #[arg(long)]
        overwrite: bool,
        /// Release only the outputs whose names match, and keep the rest held
        #[arg(long, value_name = "GLOB")]
        only: Vec<String>,
        #[command(flatten)]
        report: Report,
    },
    /// Delete what a held run wrote; its receipt stays
    Discard {
        run: RunId,
        #[command(flatten)]
        report: Report,
    },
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

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ShowFormat {
    Text,
    Json,
    Html,
}
