//! `s3diode harden`: turns the named places into policies, and writes those to a folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use s3diode_audit::harden::{self, Hardened, Input, MARK, Output, TERRAFORM_FILE, Update};
use s3diode_audit::{File, Report};
use s3diode_config::{Config, Lock};
use s3diode_engine::{
    ABORT_UPLOADS_AFTER, Durability, EXPIRE_COPIES_AFTER, STAGE_COPIES, STAGE_KEY, replace_file,
};
use s3diode_types::{Access, Context, Error, Location, Result, S3Url, expand_tilde};
use serde::Serialize;

use crate::args::{self, Format};
use crate::output::{self, Text};
use crate::setup::Places;

pub const HELP: &str = "\
It writes the policies for a sandbox that reaches S3 itself, and the one that the host of `s3diode run` needs, \
as JSON, as Terraform and as CloudFormation. \
It changes nothing in AWS. From a lock of a versioned bucket, the policies pin each object's version. \
Only `s3diode run` can update a place safely, so --update gives rights to the host and none to the sandbox. \
With --stage and --host-role, it also writes the stage's bucket policy and lifecycle rule.

Example:
  s3diode harden --lock inputs.lock --out s3://my-results/out/ \\
      --role arn:aws:iam::111122223333:role/sandbox --vpc-endpoint vpce-0123456789abcdef0

Exit status: 0 written, 2 bad input.";

const SECONDS_IN_A_DAY: u64 = 24 * 60 * 60;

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
    /// The role of the host of `s3diode run`, which alone may use the stage
    #[arg(long, value_name = "ARN")]
    host_role: Option<String>,
    /// A role that may also list the stage's bucket, as Terraform does to manage it
    #[arg(long = "admin-role", value_name = "ARN", requires = "host_role")]
    admin_roles: Vec<String>,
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
    /// The updated places. The role gets no right on them, so the audit says nothing about updating
    /// them.
    host_only: Vec<String>,
    notes: Vec<String>,
    audit: Report,
}

/// An input as it was named, or as a lock has it.
struct Source {
    location: Location,
    access: Access,
    /// From a lock: each name with its version.
    objects: Option<BTreeMap<String, Option<String>>>,
}

pub fn harden(arguments: Harden) -> Result<u8> {
    let config = arguments.places.config(None)?;
    let lock = arguments.lock.as_deref().map(Lock::read).transpose()?;
    let has_globs = lock.is_none() && config.inputs.iter().any(|input| !input.include.is_empty());
    let mut inputs = config.inputs.iter();
    let has_excludes = lock.is_none() && inputs.any(|input| !input.all_excludes().is_empty());
    if let Some(lock) = &lock {
        lock.check_excludes(&config.inputs)?;
    }
    let mut left_out = Vec::new();
    check_stage_is_apart(&config, lock.as_ref())?;
    let stage = stage_on_aws(&config, &arguments, &mut left_out)?;
    let mut places = places_on_aws(config, lock, &mut left_out)?;
    places.stage = stage;
    let has_place =
        !places.inputs.is_empty() || !places.outputs.is_empty() || !places.updates.is_empty();
    if !has_place && places.stage.is_none() {
        return Err(Error::invalid("no place on AWS is named")
            .help("give --lock, --config, or s3:// places with --in, --out and --update"));
    }

    let Hardened {
        files,
        audit,
        still_open,
        mut notes,
    } = harden::harden(&arguments.role, arguments.vpc_endpoint.as_deref(), &places)?;
    if has_globs {
        notes.push(
            "a policy cannot follow an include; freeze the inputs, and give --lock".to_owned(),
        );
    }
    if has_excludes {
        let note = "these policies let the role read the excluded objects; freeze the inputs, and give --lock";
        notes.push(note.to_owned());
    }
    for location in left_out {
        let note = format!("{location} is not on AWS, so no policy names it");
        // A lock names an updated folder too.
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    let folder = expand_tilde(&arguments.dir);
    write(&folder, &files).context(|| format!("cannot write to {}", folder.display()))?;
    let files = files
        .iter()
        .map(|file| folder.join(&file.name).display().to_string())
        .collect();
    let host_only = places
        .updates
        .iter()
        .map(|update| update.url.to_string())
        .collect();
    let summary = Summary {
        files,
        still_open,
        host_only,
        notes,
        audit,
    };
    match arguments.report.format {
        Format::Json => output::json("harden", &summary)?,
        Format::Text => describe(&summary).to_stdout()?,
    }
    Ok(0)
}

/// Refuses the stages that a run refuses too.
fn check_stage_is_apart(config: &Config, lock: Option<&Lock>) -> Result<()> {
    let Some(stage) = &config.stage else {
        return Ok(());
    };
    let mut inputs = config.inputs.clone();
    if let Some(lock) = lock {
        inputs.extend(lock.specs()?);
    }
    for input in &inputs {
        stage.check_apart_from(&input.place.location, &input.access)?;
    }
    for output in config.outputs.iter().chain(&config.updates) {
        stage.check_apart_from(&output.place.location, &output.access)?;
    }
    Ok(())
}

/// The stage, if a policy can name it. Any other stage is added to `left_out`.
fn stage_on_aws(
    config: &Config,
    arguments: &Harden,
    left_out: &mut Vec<Location>,
) -> Result<Option<harden::Stage>> {
    let Some(spec) = &config.stage else {
        if arguments.host_role.is_some() {
            return Err(Error::invalid("--host-role is only for a stage's policy")
                .help("add --stage URL, or leave it out"));
        }
        return Ok(None);
    };
    let Some(url) = on_aws(spec.location(), &spec.access, left_out) else {
        return Ok(None);
    };
    let Some(host_role) = arguments.host_role.clone() else {
        let message = format!("the policy of the stage {url} has to name the host's role");
        return Err(Error::invalid(message).help("add --host-role ARN"));
    };
    Ok(Some(harden::Stage {
        key: url.join(STAGE_KEY),
        copies: url.join(STAGE_COPIES),
        url,
        owner: spec.access.expected_owner.clone(),
        kms_key: spec.access.kms_key.clone(),
        host_role,
        admin_roles: arguments.admin_roles.clone(),
        expire_after_days: EXPIRE_COPIES_AFTER.as_secs() / SECONDS_IN_A_DAY,
        abort_after_days: ABORT_UPLOADS_AFTER.as_secs() / SECONDS_IN_A_DAY,
    }))
}

/// The places that a policy can name. The others are added to `left_out`.
fn places_on_aws(
    config: Config,
    lock: Option<Lock>,
    left_out: &mut Vec<Location>,
) -> Result<harden::Places> {
    let is_locked = lock.is_some();
    let mut sources = match lock {
        Some(lock) => locked_sources(lock)?,
        None => Vec::new(),
    };
    let mut places = harden::Places::default();

    for spec in config.updates {
        let location = spec.place.location;
        let mut access = spec.access;
        // A lock lists an updated place among its inputs, but the role may not read that place.
        if let Some(index) = sources
            .iter()
            .position(|source| source.location == location)
        {
            let locked = sources.remove(index).access;
            if access == Access::default() {
                access = locked;
            } else if access.expected_owner.is_none() {
                access.expected_owner = locked.expected_owner;
            }
        } else if is_locked && matches!(location, Location::S3(_)) {
            return Err(Error::invalid(format!(
                "the lock is not for these places: it lacks {location}"
            ))
            .help("run `s3diode freeze` again, with the same --update"));
        }
        if let Some(url) = on_aws(location, &access, left_out) {
            places.updates.push(Update {
                url,
                owner: access.expected_owner,
                kms_key: access.kms_key,
                is_locked,
            });
        }
    }

    for spec in config.inputs {
        let location = spec.place.location;
        if let Some(same) = sources
            .iter_mut()
            .find(|source| source.location == location)
        {
            if spec.access.expected_owner.is_some() {
                same.access.expected_owner = spec.access.expected_owner;
            }
        } else if !is_locked {
            sources.push(Source {
                location,
                access: spec.access,
                objects: None,
            });
        } else if matches!(location, Location::S3(_)) {
            return Err(Error::invalid(format!(
                "the lock is not for these inputs: it lacks {location}"
            ))
            .help("run `s3diode freeze` again, or leave the inputs out"));
        }
    }
    for Source {
        location,
        access,
        objects,
    } in sources
    {
        if let Some(url) = on_aws(location, &access, left_out) {
            places.inputs.push(Input {
                url,
                owner: access.expected_owner,
                objects,
            });
        }
    }

    for spec in config.outputs {
        let access = spec.access;
        if let Some(url) = on_aws(spec.place.location, &access, left_out) {
            places.outputs.push(Output {
                url,
                owner: access.expected_owner,
                kms_key: access.kms_key,
            });
        }
    }
    Ok(places)
}

fn locked_sources(lock: Lock) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for (spec, objects) in lock.into_inputs()? {
        let mut versions = BTreeMap::new();
        objects.try_for_each(|object| {
            versions.insert(object.name.into_owned(), object.version_id);
            Ok(())
        })?;
        sources.push(Source {
            location: spec.place.location,
            access: spec.access,
            objects: Some(versions),
        });
    }
    Ok(sources)
}

fn on_aws(location: Location, access: &Access, left_out: &mut Vec<Location>) -> Option<S3Url> {
    let is_aws = access
        .endpoint
        .as_ref()
        .is_none_or(|server| server.contains(".amazonaws.com"));
    match location {
        Location::S3(url) if is_aws => Some(url),
        elsewhere => {
            left_out.push(elsewhere);
            None
        }
    }
}

/// Replaces the files of an earlier run, and no others: a policy left over would allow too much.
fn write(folder: &Path, files: &[File]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let module = fs::read_to_string(folder.join(TERRAFORM_FILE)).unwrap_or_default();
    let is_ours = |name: &str| {
        let text = || fs::read_to_string(folder.join(name)).unwrap_or_default();
        module.starts_with(MARK) && (name == TERRAFORM_FILE || text().contains("\"S3diode1"))
    };
    let is_taken =
        |file: &&File| folder.join(&file.name).symlink_metadata().is_ok() && !is_ours(&file.name);
    if let Some(file) = files.iter().find(is_taken) {
        return Err(
            Error::conflict(format!("it has a {} that harden did not write", file.name))
                .help("choose another --dir"),
        );
    }
    // The mark goes first, so that a run which is cut short can be repeated.
    for file in files.iter().rev() {
        replace_file(&folder.join(&file.name), Durability::Lazy, |out| {
            out.write_all(file.text.as_bytes())
        })?;
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let is_policy = ["role-", "host-", "bucket-", "endpoint-", "lifecycle-"]
            .iter()
            .any(|start| name.starts_with(start))
            && name.ends_with(".json");
        if is_policy && files.iter().all(|file| file.name != name) && is_ours(&name) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(())
}

fn describe(summary: &Summary) -> Text {
    let mut text = Text::default();
    for file in &summary.files {
        text.line(format!("wrote {file}"));
    }
    text.line("");
    text.line(
        "Audited, with the endpoint as the only route to S3 and no other policy on the role:",
    );
    text.verdict(
        summary.audit.verdict,
        ". Only an administrator can still signal, by deleting a pinned version.",
    );
    text.list(
        "that verdict is for a role that cannot read or write",
        &summary.host_only,
    );
    text.list("what policy alone cannot close", &summary.still_open);
    if !summary.still_open.is_empty() {
        text.line("  `s3diode run` closes these: it freezes the inputs, and holds the outputs until the code has ended.");
    }
    text.list(
        "in doubt",
        summary
            .audit
            .subjects
            .iter()
            .flat_map(|subject| &subject.doubts),
    );
    text.list("notes", &summary.notes);
    text
}
