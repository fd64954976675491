//! `s3diode collect`: its options, the file that it writes, and its summary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use s3diode_collect::{Collection, Options};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result};

use crate::out_file::OutFile;
use crate::output::{self, Text};
use crate::progress;
use crate::signals::Signals;

pub const HELP: &str = "\
It only reads, through the AWS CLI, and writes nothing until every call has ended. A call that fails stays in \
the collection as an error, which audit reports as a doubt.

Example:
  s3diode collect --profile dev --profile prod --out accounts.json && s3diode audit accounts.json

Exit status: 0 every call was answered, 2 nothing was written, 3 the collection has gaps.";

const KIND: &str = "collection";
const HAS_GAPS: u8 = 3;
const MAX_GAPS_SHOWN: usize = 20;

#[derive(Debug, Args)]
pub struct Collect {
    /// An AWS profile whose account to read; give any number [default: the AWS CLI's usual
    /// credentials]
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// The profile that may read the organization's policies, if none of the others may
    #[arg(long, value_name = "NAME")]
    organization_profile: Option<String>,
    /// Read only these regions; the others are then a gap [default: every enabled region]
    #[arg(long = "region", value_name = "REGION", value_delimiter = ',')]
    regions: Vec<String>,
    /// State that no code runs outside --region, so that the other regions are no gap
    #[arg(long, requires = "regions")]
    no_other_regions: bool,
    /// How many calls run at once
    #[arg(long, value_name = "N", default_value_t = 8)]
    jobs: usize,
    /// Write the collection here, readable only by you, and not to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print no progress, and no summary of a collection without gaps
    #[arg(long, short)]
    quiet: bool,
}

pub async fn collect(arguments: Collect) -> Result<u8> {
    let mut regions: Vec<String> = arguments
        .regions
        .iter()
        .map(|name| name.trim().to_ascii_lowercase())
        .collect();
    regions.sort();
    regions.dedup();
    let options = Options {
        profiles: arguments.profiles,
        organization_profile: arguments.organization_profile,
        regions,
        no_other_regions: arguments.no_other_regions,
        jobs: arguments.jobs,
    };
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let mut out = None;
    if let Some(path) = &arguments.out {
        let file = open(path).context(|| cannot_write(path))?;
        out = Some((path, file));
    }

    let signals = Signals::listen()?;
    let collection = collect_until_stopped(&options, &signals, arguments.quiet).await?;
    match out {
        Some((path, file)) => {
            file.write(|to| output::write_json(to, KIND, &collection))
                .context(|| cannot_write(path))?;
        }
        None => output::json(KIND, &collection)?,
    }
    let has_gaps = !collection.gaps().is_empty();
    if has_gaps || !arguments.quiet {
        summary(&collection).to_stderr();
    }
    Ok(if has_gaps { HAS_GAPS } else { 0 })
}

async fn collect_until_stopped(
    options: &Options,
    signals: &Signals,
    is_quiet: bool,
) -> Result<Collection> {
    let bar = progress::bar(
        is_quiet,
        "{spinner} collecting: {pos} calls in {elapsed}",
        0,
    );
    let on_call = || bar.inc(1);
    let collecting = s3diode_collect::collect(options, &on_call);
    let collected = signals.stop.run_until_cancelled(collecting).await;
    bar.finish_and_clear();
    // Ctrl-C also fails the running calls. If those were the last, the collection ends by itself,
    // but with false gaps.
    match collected {
        Some(collection) if !signals.stop.is_cancelled() => collection,
        _ => Err(
            Error::interrupted("the collection was interrupted, and nothing was written")
                .help("run it again"),
        ),
    }
}

/// Opens the file for the collection. Collecting takes minutes, so any reason why the result could
/// not be saved is found first.
fn open(path: &Path) -> Result<OutFile> {
    let file = OutFile::open(path)?;
    file.refuse_other_than(KIND)?;
    if let OutFile::Regular(path) = &file
        && !path.parent().is_some_and(Path::is_dir)
    {
        return Err(Error::not_found("its folder does not exist").help("create the folder first"));
    }
    Ok(file)
}

fn summary(collection: &Collection) -> Text {
    let mut text = Text::default();
    for covered in &collection.accounts {
        text.line(format!(
            "account {}: {}",
            covered.account,
            count(covered.regions.len(), "region")
        ));
        if let [used, others @ ..] = covered.profiles.as_slice()
            && !others.is_empty()
        {
            text.line(format!(
                "  read with the profile {used}, and not again with {}",
                others.join(", ")
            ));
        }
        if !covered.not_offered.is_empty() {
            text.line(format!(
                "  not offered by AWS: {}",
                covered.not_offered.join(", ")
            ));
        }
    }
    let gaps = collection.gaps();
    text.line(format!(
        "{}, {}",
        count(collection.answers.len() - gaps.len(), "answer"),
        count(gaps.len(), "gap")
    ));
    text.list("not collected", failed_commands(collection));
    text
}

/// One line for each command that failed in an account. A missing right fails the same command in
/// every region, and is still one thing to fix.
fn failed_commands(collection: &Collection) -> Vec<String> {
    let mut by_command: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (answer, error) in collection.gaps() {
        let key = (&answer.account, answer.service, answer.command);
        by_command.entry(key).or_default().push((answer, error));
    }
    let mut lines = Vec::new();
    for ((account, service, command), failed) in by_command.iter().take(MAX_GAPS_SHOWN) {
        let Some((first, error)) = failed.first() else {
            continue;
        };
        let mut line = format!("{service} {command} in {account}");
        if let Some(region) = &first.region {
            line += &format!(", {region}");
        }
        if failed.len() > 1 {
            line += &format!(" (and {} more)", failed.len() - 1);
        }
        lines.push(format!("{line}: {error}"));
    }
    if by_command.len() > MAX_GAPS_SHOWN {
        lines.push(format!(
            "and {} more, each with an \"error\" in the collection",
            by_command.len() - MAX_GAPS_SHOWN
        ));
    }
    lines
}
