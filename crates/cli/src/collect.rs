//! `s3diode collect`.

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
    /// An AWS profile whose account to read; give any number [default: the AWS CLI's usual credentials]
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
    let mut regions = Vec::from_iter(
        arguments
            .regions
            .iter()
            .map(|name| name.trim().to_ascii_lowercase()),
    );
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
    let out = match &arguments.out {
        Some(path) => Some((path, open(path).context(|| cannot_write(path))?)),
        None => None,
    };

    let signals = Signals::listen()?;
    let bar = progress::bar(
        arguments.quiet,
        "{spinner} collecting: {pos} calls in {elapsed}",
        0,
    );
    let collected = signals
        .stop
        .run_until_cancelled(s3diode_collect::collect(&options, &|| bar.inc(1)))
        .await;
    bar.finish_and_clear();
    // The same Ctrl-C also fails the running calls, which may be all that the collection was waiting for.
    let Some(collection) = collected.filter(|_| !signals.stop.is_cancelled()) else {
        return Err(
            Error::new("the collection was interrupted, and nothing was written")
                .help("run it again"),
        );
    };
    let collection = collection?;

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

/// A collection takes minutes, so what would stop it from being saved is found first.
fn open(path: &Path) -> Result<OutFile> {
    let file = OutFile::open(path)?;
    file.refuse_other_than(KIND)?;
    if let OutFile::Regular(path) = &file
        && !path.parent().is_some_and(Path::is_dir)
    {
        return Err(Error::new("its folder does not exist").help("create the folder first"));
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

    // A missing right fails the same command in every region, which is one thing to fix.
    let mut by_command = BTreeMap::new();
    for (answer, error) in gaps {
        let key = (&answer.account, answer.service, answer.command);
        by_command
            .entry(key)
            .or_insert_with(Vec::new)
            .push((answer, error));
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
    text.list("not collected", lines);
    text
}
