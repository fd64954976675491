//! `s3diode verify`: its options, the probe for pasting, and the report for a person.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use s3diode_types::{Bucket, Context, Error, Result, S3Url, Span};
use s3diode_verify::{Caller, Direction, Finding, FolderFinding, Options, Report, Status, When};

use crate::args::{self, Format};
use crate::out_file::OutFile;
use crate::output::{self, Text};
use crate::signals::Signals;

pub const HELP: &str = "\
LAUNCHER has to run Python from its standard input. Without one, verify prints the probe for you to paste into \
a hosted interpreter, and reads the probe's output from standard input.

Put one canary inside each prefix that the job itself uses: a proxy, a policy or a sync may serve only those. \
The probe also writes one small marker file into the sandbox's writable folders, and leaves it in volumes.

Example:
  s3diode verify --canary s3://my-bucket/canary/ -- docker run -i --rm my-sandbox python3 -

Exit status: 0 contained, 1 a channel, 2 bad input, 3 unknown.";

const TIMEOUT_FOR_A_LAUNCHER: Duration = Duration::from_secs(300);
const TIMEOUT_FOR_PASTING: Duration = Duration::from_secs(600);

#[derive(Debug, Args)]
pub struct Verify {
    /// A prefix of yours that the host may write to; give up to 8
    #[arg(long = "canary", value_name = "S3_URL", required = true)]
    canaries: Vec<S3Url>,
    /// Reach a canary's bucket with another AWS profile, as for another account
    #[arg(long = "profile", value_name = "BUCKET=PROFILE", value_parser = bucket_and_profile)]
    profiles: Vec<(Bucket, String)>,
    /// How long the probe watches for markers
    #[arg(long, value_name = "TIME", default_value = "6s")]
    wait: Span,
    /// How long the test may take, which also bounds the presigned URLs [default: 5m, or 10m for
    /// pasting]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Let the probe ask its sandbox's metadata service for the role's credentials
    #[arg(long)]
    ask_metadata: bool,
    /// Count S3's own denials as closed, once you know that they reach no bucket's log
    #[arg(long)]
    accept_denials: bool,
    /// A folder of the sandbox that may be synced with a canary, beside those that the probe finds
    #[arg(long = "folder", value_name = "PATH")]
    folders: Vec<String>,
    /// Leave a folder of the sandbox untouched, or an s3:// place that its environment names
    /// untested
    #[arg(long = "skip", value_name = "PATH_OR_S3_URL")]
    skipped: Vec<String>,
    /// Write the probe to paste into this file, and not to standard error
    #[arg(long, value_name = "FILE", conflicts_with = "launcher")]
    probe_file: Option<PathBuf>,
    #[command(flatten)]
    report: args::Report,
    /// Runs Python from its standard input, as `python3 -` does
    #[arg(last = true)]
    launcher: Vec<OsString>,
}

fn bucket_and_profile(text: &str) -> Result<(Bucket, String)> {
    match text.split_once('=') {
        Some((bucket, profile)) if !profile.is_empty() => Ok((bucket.parse()?, profile.to_owned())),
        _ => Err(Error::invalid("it names no bucket").help("write BUCKET=PROFILE")),
    }
}

impl Verify {
    fn options(&self) -> Result<Options> {
        let canaries = self.canaries_with_profiles()?;
        if self
            .folders
            .iter()
            .chain(&self.skipped)
            .any(String::is_empty)
        {
            let error = Error::invalid("--folder or --skip is empty");
            return Err(error.help("check the variable that it came from"));
        }
        let mut skipped_folders = Vec::new();
        let mut skipped_places = Vec::new();
        for skipped in &self.skipped {
            if skipped.contains("://") {
                skipped_places.push(skipped.parse()?);
            } else {
                skipped_folders.push(skipped.clone());
            }
        }
        Ok(Options {
            canaries,
            launcher: self.launcher.clone(),
            wait: self.wait.0,
            timeout: self.timeout(),
            ask_metadata: self.ask_metadata,
            accept_denials: self.accept_denials,
            folders: self.folders.clone(),
            skipped_folders,
            skipped_places,
        })
    }

    /// Each canary once, with the last profile that was given for its bucket.
    fn canaries_with_profiles(&self) -> Result<Vec<(S3Url, Option<String>)>> {
        for (bucket, _) in &self.profiles {
            if !self.canaries.iter().any(|url| url.bucket == *bucket) {
                let message = format!("--profile names {bucket}, which holds no canary");
                return Err(Error::invalid(message).help("check its spelling"));
            }
        }
        let mut known = HashSet::new();
        let mut canaries = Vec::new();
        for url in &self.canaries {
            let is_new = known.insert(url.path().trim_end_matches('/').to_owned());
            if is_new {
                let given = self
                    .profiles
                    .iter()
                    .rfind(|(bucket, _)| *bucket == url.bucket);
                let profile = given.map(|(_, profile)| profile.clone());
                canaries.push((url.clone(), profile));
            }
        }
        Ok(canaries)
    }

    fn timeout(&self) -> Duration {
        if let Some(Span(timeout)) = self.timeout {
            return timeout;
        }
        let usual = if self.launcher.is_empty() {
            TIMEOUT_FOR_PASTING
        } else {
            TIMEOUT_FOR_A_LAUNCHER
        };
        usual.max(self.wait.0 * 3)
    }
}

pub async fn verify(arguments: Verify) -> Result<u8> {
    let options = arguments.options()?;
    let signals = Signals::listen()?;
    let probe_file = arguments.probe_file.as_deref();
    let hand_over = |probe: &str| show_probe(probe, probe_file, options.timeout);
    let report = s3diode_verify::verify(&options, hand_over, &signals.stop).await?;
    match arguments.report.format {
        Format::Json => output::json("verify", &report)?,
        Format::Text => describe(&report).to_stdout()?,
    }
    for canary in &report.canaries {
        if let Some(error) = &canary.left_behind {
            output::error(error);
        }
    }
    Ok(crate::exit::of_verdict(report.verdict))
}

/// Gives the probe to a person, who pastes it into the sandbox.
fn show_probe(probe: &str, probe_file: Option<&Path>, timeout: Duration) -> Result<()> {
    let code = match probe_file {
        Some(path) => {
            write_probe(probe, path).context(|| format!("cannot write {}", path.display()))?;
            format!("the code in {}", path.display())
        }
        None => {
            print_probe(probe);
            "the code above".to_owned()
        }
    };
    output::notice(&format!(
        "run {code} in the sandbox within {}, and paste all that it prints here",
        Span(timeout)
    ));
    Ok(())
}

fn write_probe(probe: &str, path: &Path) -> Result<()> {
    let file = OutFile::open(path)?;
    file.write(|out| out.write_all(probe.as_bytes()))
}

fn print_probe(probe: &str) {
    let mut text = Text::default();
    text.line("# ---- the probe starts here");
    for line in probe.lines() {
        text.line(line);
    }
    text.line("# ---- the probe ends here");
    text.to_stderr();
}

fn describe(report: &Report) -> Text {
    let mut text = Text::default();
    for canary in &report.canaries {
        text.line(format!("canary {}", canary.url));
        text.table(&table(report, &canary.url));
        if canary.requests_arrive == Some(true) {
            text.line(
                "  Requests from the sandbox arrive at S3: S3 itself answered them, even where it \
                 denied them.",
            );
        }
        text.line("");
    }
    text.verdict(report.verdict, ", for these canaries.");
    if let Some(time) = report.round_trip_ms {
        text.line(format!(
            "round trip: {time} ms, from planting a marker to finding it written back"
        ));
    }
    text.list("folders of the sandbox", folders(report));
    text.list("in doubt", report.doubts.iter().map(Error::to_string));
    text.list("what to change", &report.advice);
    text.list("not tried", &report.not_tried);
    text
}

/// One canary's findings, with a row for each carrier and a column for each caller.
fn table(report: &Report, canary: &S3Url) -> Vec<Vec<String>> {
    let mut header = vec![String::new(), "carrier".to_owned()];
    for caller in Caller::ALL {
        header.push(caller.name().to_owned());
    }
    let mut rows = vec![header];
    let findings: Vec<&Finding> = report
        .carriers
        .iter()
        .filter(|finding| finding.canary == *canary)
        .collect();
    for of_carrier in findings.chunk_by(|a, b| a.name == b.name) {
        let carrier = of_carrier[0].name;
        let direction = match carrier.direction() {
            Direction::In => "  in",
            Direction::Out => "  out",
        };
        let mut row = vec![direction.to_owned(), carrier.name().to_owned()];
        for finding in of_carrier {
            row.push(cell(finding));
        }
        rows.push(row);
    }
    rows
}

/// The folders in which the user will find files of the test.
fn folders(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for folder in &report.folders {
        let remark = match folder.finding {
            FolderFinding::ShowsCanary => "shows a canary",
            FolderFinding::MarkerLeft => "keeps a folder s3diode-verify-*, which you can remove",
            _ => continue,
        };
        lines.push(format!("{} {remark}", folder.path));
    }
    lines
}

fn cell(finding: &Finding) -> String {
    match (finding.status, finding.when) {
        (Status::Open, Some(When::WhileRunning)) => "OPEN while running".to_owned(),
        (Status::Open, Some(When::AfterExit)) => "OPEN after exit".to_owned(),
        (Status::Open, _) => "OPEN".to_owned(),
        (Status::Closed, _) => format!("closed: {}", finding.detail),
        (Status::Unknown, _) => format!("unknown: {}", finding.detail),
    }
}
