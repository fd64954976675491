//! `s3diode audit`: reads the options and the files, runs the audit, and prints the report.

mod files;
mod html;
mod markdown;
mod outcome;
mod sarif;
mod text;
mod view;
mod wording;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use s3diode_audit::Inputs;
use s3diode_types::{Bucket, Error, Result, is_account_id};

use self::outcome::Outcome;
use self::view::View;
use crate::baseline::Baseline;
use crate::output;

pub const HELP: &str = "\
Each FILE is recognised by its content: a CloudFormation, SAM or CDK template, `terraform show -json` of a plan or \
a state, the file from `s3diode collect`, the AWS CLI's output, or a policy. It may be a folder, or - for standard \
input. Nothing is sent anywhere.

Examples:
  s3diode audit plan.json
  s3diode audit cdk.out --baseline accepted.json --format markdown
  s3diode audit --identity role.json --endpoint-policy endpoint.json --only-route --own-bucket my-data

Exit status: 0 contained or accepted, 1 a channel, 2 bad input, 3 unknown.";

#[derive(Debug, Args)]
pub struct Audit {
    #[arg(value_name = "FILE", required_unless_present_any = ["identity", "endpoint_policy", "bucket_policies"])]
    files: Vec<PathBuf>,
    /// Audit only this role: its ARN, its name, or what a template calls it
    #[arg(long = "role", value_name = "ARN")]
    roles: Vec<String>,
    /// Also audit every role by itself, even if the inputs show where code runs
    #[arg(long, conflicts_with = "roles")]
    all_roles: bool,
    /// A policy that the role has
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// The role's permissions boundary
    #[arg(long, value_name = "FILE")]
    boundary: Option<PathBuf>,
    /// A service control policy above the account
    #[arg(long = "scp", value_name = "FILE")]
    scps: Vec<PathBuf>,
    /// A resource control policy above the account
    #[arg(long = "rcp", value_name = "FILE")]
    rcps: Vec<PathBuf>,
    /// The policy of one of your buckets
    #[arg(long = "bucket-policy", value_name = "BUCKET=FILE", value_parser = bucket_and_file)]
    bucket_policies: Vec<(Bucket, PathBuf)>,
    /// The policy of the S3 endpoint
    #[arg(long, value_name = "FILE")]
    endpoint_policy: Option<PathBuf>,
    /// The id of that endpoint, for policies that test aws:SourceVpce
    #[arg(long, value_name = "ID", requires = "endpoint_policy", value_parser = endpoint_id)]
    vpc_endpoint: Option<String>,
    /// Vouch that the endpoint is the sandbox's only route to S3
    #[arg(long)]
    only_route: bool,
    /// Your account, for the inputs that do not show theirs
    #[arg(long, value_name = "ID", value_parser = account_id)]
    account: Option<String>,
    /// Your organisation
    #[arg(long, value_name = "ID", value_parser = org_id)]
    org: Option<String>,
    /// A bucket of your account; it has no policy unless one is given
    #[arg(long = "own-bucket", value_name = "NAME")]
    own_buckets: Vec<Bucket>,
    /// The value of a CloudFormation parameter
    #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = name_and_value)]
    parameters: Vec<(String, String)>,
    /// Accepted risks, which do not count for the exit status: an earlier JSON report, or a list of
    /// ids
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Show every finding of every subject, and not just the worst of each
    #[arg(long, short)]
    verbose: bool,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
    #[value(alias = "md")]
    Markdown,
    Html,
}

pub fn audit(arguments: Audit) -> Result<u8> {
    let baseline = arguments
        .baseline
        .as_deref()
        .map(|path| Baseline::read(path, "audit"))
        .transpose()?;
    let format = arguments.format;
    let is_verbose = arguments.verbose;
    let mut reader = files::Reader::default();
    let report = s3diode_audit::audit(inputs(arguments, &mut reader)?)?;
    let outcome = Outcome::new(report, baseline);
    match format {
        Format::Text => text::print(&View::of(&outcome, is_verbose))?,
        Format::Json => output::json("audit", &outcome)?,
        Format::Sarif => output::foreign_json(sarif::log(&outcome, reader.names()))?,
        Format::Markdown => markdown::print(&View::of(&outcome, is_verbose))?,
        Format::Html => html::print(&View::of(&outcome, is_verbose))?,
    }
    Ok(outcome.exit_status())
}

fn inputs(arguments: Audit, reader: &mut files::Reader) -> Result<Inputs> {
    // The options' files are read first, so that a folder does not bring them in again.
    let identity = reader.each(&arguments.identity)?;
    let boundary = reader.each(arguments.boundary.as_slice())?.pop();
    let scps = reader.each(&arguments.scps)?;
    let rcps = reader.each(&arguments.rcps)?;
    let endpoint_policy = reader.each(arguments.endpoint_policy.as_slice())?.pop();
    let mut bucket_policies = Vec::new();
    for (bucket, path) in &arguments.bucket_policies {
        bucket_policies.push((bucket.to_string(), reader.file(path)?));
    }
    let found = reader.inputs(&arguments.files)?;
    Ok(Inputs {
        files: found.files,
        roles: arguments.roles,
        all_roles: arguments.all_roles,
        identity,
        boundary,
        scps,
        rcps,
        bucket_policies,
        endpoint_policy,
        endpoint_id: arguments.vpc_endpoint,
        only_route: arguments.only_route,
        account: arguments.account,
        org: arguments.org,
        own_buckets: arguments
            .own_buckets
            .iter()
            .map(Bucket::to_string)
            .collect(),
        parameters: arguments.parameters.into_iter().collect(),
        notes: found.notes,
        doubts: found.doubts,
    })
}

fn name_and_value(text: &str) -> Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| Error::invalid("it has no ="))?;
    Ok((name.to_owned(), value.to_owned()))
}

fn bucket_and_file(text: &str) -> Result<(Bucket, PathBuf)> {
    let (bucket, file) = name_and_value(text).map_err(|error| error.help("write BUCKET=FILE"))?;
    Ok((bucket.parse()?, file.into()))
}

fn account_id(text: &str) -> Result<String> {
    let id = text.replace('-', "");
    if !is_account_id(&id) {
        return Err(Error::invalid("an account has 12 digits"));
    }
    Ok(id)
}

fn org_id(text: &str) -> Result<String> {
    id_like("o-a1b2c3d4e5", text)
}

pub fn endpoint_id(text: &str) -> Result<String> {
    id_like("vpce-0123456789abcdef0", text)
}

fn id_like(example: &str, text: &str) -> Result<String> {
    let id = text.to_ascii_lowercase();
    let rest = id
        .strip_prefix(example.trim_end_matches(char::is_alphanumeric))
        .unwrap_or_default();
    if rest.is_empty() || !rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(
            Error::invalid("that is not such an id").help(format!("it looks like {example}"))
        );
    }
    Ok(id)
}
