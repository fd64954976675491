//! `s3diode detect`: its options, its progress bar and its exit status.

mod ocsf;
mod text;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use indicatif::ProgressBar;
use s3diode_detect::{
    Acceptance, Account, Answer, Collection, Moment, Pattern, Progress, Question, Report, Severity,
    Sources, Window,
};
use s3diode_types::Result;
use serde::Serialize;

use crate::baseline::{Baseline, Usage};
use crate::{output, progress};

pub const HELP: &str = "\
A PATH is a file, a folder, an s3:// prefix or key, or - for standard input. CloudTrail and S3 server access logs are \
recognised by their content, also as exported from Athena, CloudTrail Lake, Security Lake, CloudWatch Logs Insights, \
Splunk or Elastic (JSON, CSV or Parquet), and inside gzip, zstd, zip or tar.

A PATTERN is an ARN with * and ? as wildcards, a role's name, an account, a VPC endpoint, or an address or a range.

Examples:
  s3diode detect ./logs --account 111122223333
  s3diode detect s3://trail/AWSLogs/ --since 7d --principal sandbox --peer orchestrator
  s3diode detect results.csv --collection aws.json --baseline accepted.json

Exit status: 0 nothing found or all accepted, 1 a finding, 2 bad input, 3 the logs cannot tell.";

#[derive(Debug, Args)]
pub struct Detect {
    /// The logs
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// The sandboxes to look at [default: every assumed role]
    #[arg(long = "principal", value_name = "PATTERN")]
    principals: Vec<Pattern>,
    /// A file from `s3diode collect`, for the sandboxes' roles, your accounts, and what your trails
    /// do not log
    #[arg(long = "collection", value_name = "FILE")]
    collections: Vec<PathBuf>,
    /// Accepted findings, which do not change the exit status: an earlier JSON report, or a list of
    /// ids
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A principal that sandboxes are meant to talk to, such as an orchestrator
    #[arg(long = "peer", value_name = "PATTERN")]
    peers: Vec<Pattern>,
    /// An account of yours; the buckets of any other are foreign
    #[arg(long = "account", value_name = "ID", value_delimiter = ',')]
    accounts: Vec<Account>,
    /// Leave out what came earlier: 2026-03-01, 2026-03-01T14:30:00Z, or 7d
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_since)]
    since: Option<Moment>,
    /// Leave out what came later
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_until)]
    until: Option<Moment>,
    /// Leave out milder findings, which are then counted and do not change the exit status
    #[arg(long, value_enum, ignore_case = true, default_value = "low")]
    min_severity: MinSeverity,
    /// How to print the result; ocsf is one finding on each line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum MinSeverity {
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Ocsf,
}

/// The JSON document.
#[derive(Debug, Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    baseline: Option<&'a Usage>,
}

struct Bar(ProgressBar);

impl Bar {
    fn new(is_quiet: bool, total_bytes: Option<u64>) -> Self {
        let template = match total_bytes {
            Some(_) => "{spinner} reading {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}",
            None => "{spinner} reading {bytes}, {bytes_per_sec}",
        };
        Self(progress::bar(is_quiet, template, total_bytes.unwrap_or(0)))
    }
}

impl Progress for Bar {
    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}

pub async fn detect(arguments: Detect) -> Result<u8> {
    let window = Window::new(arguments.since, arguments.until)?;
    // The baseline and the collection come first, so that a mistake in them shows before the logs
    // are read.
    let mut baseline = None;
    if let Some(path) = &arguments.baseline {
        baseline = Some(Baseline::read(path, "detect")?);
    }
    let mut collection = None;
    if !arguments.collections.is_empty() {
        collection = Some(Collection::read(&arguments.collections)?);
    }
    let reads_stdin = arguments.paths.iter().any(|path| path == Path::new("-"));
    if reads_stdin && std::io::stdin().is_terminal() {
        output::notice("reading logs from the terminal; end them with Ctrl-D");
    }
    let listing = progress::bar(arguments.quiet, "{spinner} listing the logs", 0);
    let sources = Sources::find(&arguments.paths, window).await?;
    drop(listing);
    let bar = Bar::new(arguments.quiet, sources.bytes());
    let question = Question {
        principals: arguments.principals,
        peers: arguments.peers,
        accounts: arguments.accounts,
        collection,
        window,
        min_severity: match arguments.min_severity {
            MinSeverity::Low => Severity::Low,
            MinSeverity::Medium => Severity::Medium,
            MinSeverity::High => Severity::High,
        },
    };
    let mut report = s3diode_detect::detect(sources, question, bar).await?;
    let usage = baseline.map(|baseline| accept(&mut report, baseline));
    print(&report, usage.as_ref(), arguments.format)?;
    Ok(match report.unaccepted_result() {
        Answer::NothingFound => 0,
        Answer::Findings => 1,
        Answer::Unknown => 3,
    })
}

fn print(report: &Report, baseline: Option<&Usage>, format: Format) -> Result<()> {
    match format {
        Format::Text => text::whole(report, baseline).to_stdout(),
        Format::Json => output::json("detect", Document { report, baseline }),
        Format::Ocsf => {
            output::json_lines(report.findings.iter().map(ocsf::finding))?;
            text::without_findings(report, baseline).to_stderr();
            Ok(())
        }
    }
}

/// Marks what the baseline accepts, and returns which of its entries were used.
fn accept(report: &mut Report, mut baseline: Baseline) -> Usage {
    report.accept(|id| {
        let entry = baseline.accept(id)?;
        Some(Acceptance {
            mark: entry.mark(),
            until: entry.until.map(|day| day.to_string()),
            reason: entry.reason,
        })
    });
    baseline.usage()
}
