//! `s3diode harden`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use s3diode_audit::harden::{Hardened, Input, MARK, Output, TERRAFORM_FILE};
use s3diode_audit::{File, Report};
use s3diode_engine::{Durability, Lock, replace_file};
use s3diode_types::{Access, Context, Error, Location, Place, Result, expand_tilde};
use serde::Serialize;

use crate::args::{self, Format};
use crate::output::{self, Text};
use crate::setup::Places;

pub const HELP: &str = "\
It writes the policies for a sandbox that reaches S3 itself, and the one that the host of `s3diode run` needs. \
It changes nothing in AWS. From a lock of a versioned bucket, the policies pin each object's version.

Example:
  s3diode harden --lock inputs.lock --out s3://my-results/out/ \\
      --role arn:aws:iam::111122223333:role/sandbox --vpc-endpoint vpce-0123456789abcdef0

Exit status: 0 written, 2 bad input.";

#[derive(Debug, Args)]
pub struct Harden {
    #[command(flatten)]
    places: Places,
    /// Take the inputs from a lock that `s3diode freeze` wrote
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// The sandbox's role; its account owns each bucket that has no expected_owner
    #[arg(long, value_name = "ARN")]
    role: String,
    /// The sandbox's S3 endpoint, outside which the role's credentials then do not work
    #[arg(long, value_name = "ID", value_parser = crate::audit::endpoint_id)]
    vpc_endpoint: Option<String>,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "hardened")]
    dir: PathBuf,
    #[command(flatten)]
    report: args::Report,
}

#[derive(Serialize)]
struct Summary {
    files: Vec<String>,
    still_open: Vec<String>,
    notes: Vec<String>,
    audit: Report,
}

pub fn harden(arguments: Harden) -> Result<u8> {
    let (config, mut left_out) = (arguments.places.config(None)?, Vec::new());
    let mut on_aws = |place: Place, access: &Access| match place.location {
        Location::S3(url)
            if access.endpoint.as_ref().is_none_or(|server| server.contains(".amazonaws.com")) =>
        {
            Some(url)
        }
        elsewhere => {
            left_out.push(format!("{elsewhere} is not on AWS, so no policy names it"));
            None
        }
    };
    let mut specs = Vec::new();
    for (spec, objects) in arguments
        .lock
        .as_deref()
        .map(Lock::read)
        .transpose()?
        .map(Lock::into_inputs)
        .transpose()?
        .unwrap_or_default()
    {
        let mut versions = Vec::new();
        objects.try_for_each(|one| {
            versions.push((one.name.into_owned(), one.version_id));
            Ok(())
        })?;
        specs.push((spec, Some(versions.into_iter().collect())));
    }
    for spec in config.inputs {
        match specs.iter_mut().find(|(locked, _)| locked.place.location == spec.place.location) {
            Some((same, _)) => {
                same.access.expected_owner = spec.access.expected_owner.or(same.access.expected_owner.take())
            }
            None if arguments.lock.is_none() => specs.push((spec, None)),
            None if matches!(spec.place.location, Location::Folder(_)) => {}
            None => {
                return Err(Error::new(format!(
                    "the lock is not for these inputs: it lacks {}",
                    spec.place.location
                ))
                .help("run `s3diode freeze` again, or leave the inputs out"));
            }
        }
    }
    let has_globs = specs.iter().any(|(spec, objects)| !spec.include.is_empty() && objects.is_none());
    let inputs = Vec::from_iter(specs.into_iter().filter_map(|(spec, objects)| {
        Some(Input { url: on_aws(spec.place, &spec.access)?, owner: spec.access.expected_owner, objects })
    }));
    let outputs = Vec::from_iter(config.outputs.into_iter().filter_map(|spec| {
        let url = on_aws(spec.place, &spec.access)?;
        Some(Output { url, owner: spec.access.expected_owner, kms_key: spec.access.kms_key })
    }));
    if inputs.is_empty() && outputs.is_empty() {
        return Err(Error::new("no place on AWS is named")
            .help("give --lock, --config, or s3:// places with --in and --out"));
    }

    let Hardened { files, audit, still_open, mut notes } =
        s3diode_audit::harden::harden(&arguments.role, arguments.vpc_endpoint.as_deref(), &inputs, &outputs)?;
    notes.extend(
        has_globs.then(|| "a policy cannot follow an include; freeze the inputs, and give --lock".to_owned()),
    );
    notes.extend(left_out);
    let folder = expand_tilde(&arguments.dir);
    write(&folder, &files).context(|| format!("cannot write to {}", folder.display()))?;
    let files = files.iter().map(|file| folder.join(&file.name).display().to_string()).collect();
    let summary = Summary { files, still_open, notes, audit };
    match arguments.report.format {
        Format::Json => output::json("harden", &summary)?,
        Format::Text => describe(&summary).to_stdout()?,
    }
    Ok(0)
}

/// Replaces the files of an earlier run, and no others: a policy left over would allow too much.
fn write(folder: &Path, files: &[File]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let module = fs::read_to_string(folder.join(TERRAFORM_FILE)).unwrap_or_default();
    let is_ours = |name: &str| {
        let text = || fs::read_to_string(folder.join(name)).unwrap_or_default();
        module.starts_with(MARK) && (name == TERRAFORM_FILE || text().contains("\"S3diode1"))
    };
    let is_taken = |file: &&File| folder.join(&file.name).symlink_metadata().is_ok() && !is_ours(&file.name);
    if let Some(file) = files.iter().find(is_taken) {
        return Err(Error::new(format!("it has a {} that harden did not write", file.name))
            .help("choose another --dir"));
    }
    // The mark goes first, so that a run which is cut short can be repeated.
    for file in files.iter().rev() {
        replace_file(&folder.join(&file.name), Durability::Lazy, |out| out.write_all(file.text.as_bytes()))?;
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let is_policy = ["role-", "host-", "bucket-"].iter().any(|start| name.starts_with(start))
            && name.ends_with(".json");
        if is_policy && files.iter().all(|file| file.name != name) && is_ours(&name) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

fn describe(summary: &Summary) -> Text {
    let mut text = Text::default();
    summary.files.iter().for_each(|file| text.line(format!("wrote {file}")));
    text.line("");
    text.line("Audited, with the endpoint as the only route to S3 and no other policy on the role:");
    text.verdict(
        summary.audit.verdict,
        ". Only an administrator can still signal, by deleting a pinned version.",
    );
    text.list("what policy alone cannot close", &summary.still_open);
    if !summary.still_open.is_empty() {
        text.line("  `s3diode run` closes these: it freezes the inputs, and holds the outputs until the code has ended.");
    }
    text.list("in doubt", summary.audit.subjects.iter().flat_map(|subject| &subject.doubts));
    text.list("notes", &summary.notes);
    text
}
