//! `s3diode verify`.

use std::ffi::OsString;
use std::path::PathBuf;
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
    /// How long the test may take, which also bounds the presigned URLs [default: 5m, or 10m for pasting]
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
    /// Leave a folder of the sandbox untouched, or an s3:// place that its environment names untested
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
    let pair = text
        .split_once('=')
        .filter(|(_, profile)| !profile.is_empty());
    let (bucket, profile) =
        pair.ok_or_else(|| Error::new("it names no bucket").help("write BUCKET=PROFILE"))?;
    Ok((bucket.parse()?, profile.to_owned()))
}

pub async fn verify(arguments: Verify) -> Result<u8> {
    let Verify {
        mut canaries,
        profiles,
        wait,
        timeout,
        ask_metadata,
        accept_denials,
        folders,
        skipped,
        probe_file,
        report,
        launcher,
    } = arguments;
    if let Some((bucket, _)) = profiles
        .iter()
        .find(|(bucket, _)| canaries.iter().all(|url| url.bucket != *bucket))
    {
        return Err(
            Error::new(format!("--profile names {bucket}, which holds no canary"))
                .help("check its spelling"),
        );
    }
    let mut known = std::collections::HashSet::new();
    canaries.retain(|url| known.insert(url.path().trim_end_matches('/').to_owned()));
    let profile_of = |url: &S3Url| {
        Some(
            profiles
                .iter()
                .rfind(|(bucket, _)| *bucket == url.bucket)?
                .1
                .clone(),
        )
    };
    let usual = Duration::from_secs(if launcher.is_empty() { 600 } else { 300 }).max(wait.0 * 3);
    if folders.iter().chain(&skipped).any(String::is_empty) {
        return Err(
            Error::new("--folder or --skip is empty").help("check the variable that it came from")
        );
    }
    let (urls, skipped_folders): (Vec<_>, Vec<_>) =
        skipped.into_iter().partition(|one| one.contains("://"));
    let skipped_places = urls.iter().map(|url| url.parse()).collect::<Result<_>>()?;
    let options = Options {
        canaries: canaries
            .iter()
            .map(|url| (url.clone(), profile_of(url)))
            .collect(),
        launcher,
        wait: wait.0,
        timeout: timeout.map_or(usual, |span| span.0),
        ask_metadata,
        accept_denials,
        folders,
        skipped_folders,
        skipped_places,
    };

    let hand_over = |probe: &str| {
        let place = match &probe_file {
            Some(path) => {
                let written = OutFile::open(path)
                    .and_then(|file| file.write(|out| out.write_all(probe.as_bytes())));
                written.context(|| format!("cannot write {}", path.display()))?;
                format!("the code in {}", path.display())
            }
            None => {
                let mut text = Text::default();
                [
                    "# ---- the probe starts here",
                    probe,
                    "# ---- the probe ends here",
                ]
                .into_iter()
                .flat_map(str::lines)
                .for_each(|line| text.line(line));
                text.to_stderr();
                "the code above".to_owned()
            }
        };
        let within = Span(options.timeout);
        output::notice(&format!(
            "run {place} in the sandbox within {within}, and paste all that it prints here"
        ));
        Ok(())
    };
    let found = s3diode_verify::verify(&options, hand_over, &Signals::listen()?.stop).await?;
    match report.format {
        Format::Json => output::json("verify", &found)?,
        Format::Text => describe(&found).to_stdout()?,
    }
    found
        .canaries
        .iter()
        .filter_map(|canary| canary.left_behind.as_ref())
        .for_each(output::error);
    Ok(crate::exit::of_verdict(found.verdict))
}

fn describe(report: &Report) -> Text {
    let mut text = Text::default();
    for canary in &report.canaries {
        text.line(format!("canary {}", canary.url));
        let findings = Vec::from_iter(
            report
                .carriers
                .iter()
                .filter(|one| one.canary == canary.url),
        );
        let mut rows = vec![
            ["", "carrier"]
                .into_iter()
                .chain(Caller::ALL.map(Caller::name))
                .map(String::from)
                .collect(),
        ];
        rows.extend(
            findings
                .chunk_by(|one, next| one.name == next.name)
                .map(|callers| {
                    let way = if callers[0].direction == Direction::In {
                        "  in"
                    } else {
                        "  out"
                    };
                    [way.to_owned(), callers[0].name.name().to_owned()]
                        .into_iter()
                        .chain(callers.iter().map(|one| cell(one)))
                        .collect()
                }),
        );
        text.table(&rows);
        if canary.requests_arrive == Some(true) {
            text.line("  Requests from the sandbox arrive at S3: S3 itself answered them, even where it denied them.");
        }
        text.line("");
    }
    text.verdict(report.verdict, ", for these canaries.");
    report.round_trip_ms.inspect(|time| {
        text.line(format!(
            "round trip: {time} ms, from planting a marker to finding it written back"
        ))
    });
    text.list(
        "folders of the sandbox",
        report
            .folders
            .iter()
            .filter_map(|folder| match folder.finding {
                FolderFinding::ShowsCanary => Some(format!("{} shows a canary", folder.path)),
                FolderFinding::MarkerLeft => Some(format!(
                    "{} keeps a folder s3diode-verify-*, which you can remove",
                    folder.path
                )),
                _ => None,
            }),
    );
    text.list("in doubt", report.doubts.iter().map(Error::to_string));
    text.list("what to change", &report.advice);
    text.list("not tried", &report.not_tried);
    text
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
