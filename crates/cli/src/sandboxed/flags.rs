//! The flags of `run` and `mcp`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use s3diode_engine::Name;
use s3diode_types::Span;

use crate::args::positive;
use crate::setup::Setup;

pub const RUN_HELP: &str = "\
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

pub const MCP_HELP: &str = "\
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
    pub python: PathBuf,
    /// The Python package's default, which gives way to an image's python3
    #[arg(long, value_name = "PATH", hide = true, conflicts_with = "python")]
    pub python_without_image: Option<PathBuf>,
    /// Keep one freeze and one outbox across connections, until `s3diode runs release NAME`
    #[arg(long, value_name = "NAME")]
    pub conversation: Option<Name>,
    /// Release to S3 when the client closes the stream, unless the conversation has a name; a client that connects for each call then has a channel
    #[arg(long)]
    pub release_on_close: bool,
    /// How long one connection can run code; after that the run is held
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = positive::<Span>)]
    pub lifetime: Span,
    /// Write the receipt here as JSON, whatever the outcome
    #[arg(long, value_name = "FILE")]
    pub receipt: Option<PathBuf>,
    /// Print no progress, and no summary for a released run that left nothing out
    #[arg(long, short)]
    pub quiet: bool,
    #[command(flatten)]
    pub setup: Setup,
}
