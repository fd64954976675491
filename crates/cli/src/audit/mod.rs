//! `s3diode audit`.

mod sarif;
mod text;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use s3diode_audit::{File, Inputs};
use s3diode_types::text::read_file;
use s3diode_types::{Bucket, Context, Error, Result, expand_tilde, is_account_id};

use crate::output;

const MAX_FILE_BYTES: u64 = 256 << 20;

pub const HELP: &str = "\
Each FILE is recognised by its content: a policy, the AWS CLI's output, `terraform show -json` of a plan or a \
state, or a CloudFormation or CDK template. - is standard input. Nothing is sent anywhere.

Examples:
  s3diode audit plan.json
  s3diode audit --identity role.json --endpoint-policy endpoint.json --only-route --own-bucket my-data

Exit status: 0 contained, 1 a channel, 2 bad input, 3 unknown.";

#[derive(Debug, Args)]
pub struct Audit {
    #[arg(value_name = "FILE", required_unless_present_any = ["identity", "endpoint_policy", "bucket_policies"])]
    files: Vec<PathBuf>,
    /// Audit only this role: its ARN, its name, or what a template calls it
    #[arg(long = "role", value_name = "ARN")]
    roles: Vec<String>,
    /// Audit every role, even if the inputs show which ones interpreters use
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
    /// Your account, if the inputs do not show it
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
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

pub fn audit(arguments: Audit) -> Result<u8> {
    let mut names = Vec::new();
    let mut read = |path: &Path| read(path).inspect(|file| names.push(file.name.clone()));
    let mut each = |paths: &[PathBuf]| {
        let mut seen = HashSet::new();
        let is_new =
            |path: &&PathBuf| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf()));
        paths.iter().filter(is_new).map(|path| read(path)).collect::<Result<Vec<_>>>()
    };
    let inputs = Inputs {
        files: each(&arguments.files)?,
        roles: arguments.roles,
        all_roles: arguments.all_roles,
        identity: each(&arguments.identity)?,
        boundary: each(arguments.boundary.as_slice())?.pop(),
        scps: each(&arguments.scps)?,
        rcps: each(&arguments.rcps)?,
        endpoint_policy: each(arguments.endpoint_policy.as_slice())?.pop(),
        endpoint_id: arguments.vpc_endpoint,
        bucket_policies: (arguments.bucket_policies.iter())
            .map(|(bucket, path)| Ok((bucket.to_string(), read(path)?)))
            .collect::<Result<_>>()?,
        only_route: arguments.only_route,
        account: arguments.account,
        org: arguments.org,
        own_buckets: arguments.own_buckets.iter().map(Bucket::to_string).collect(),
        parameters: arguments.parameters.into_iter().collect(),
    };
    let report = s3diode_audit::audit(inputs)?;
    match arguments.format {
        Format::Text => text::print(&report)?,
        Format::Json => output::json("audit", &report)?,
        Format::Sarif => output::foreign_json(sarif::log(&report, &names))?,
    }
    Ok(crate::exit_status(report.verdict))
}

fn read(path: &Path) -> Result<File> {
    let path = if path == "-" { "/dev/stdin".into() } else { expand_tilde(path) };
    let name = path.display().to_string();
    if path.is_dir() {
        let help = "name its files; for Terraform, give the output of `terraform show -json`";
        return Err(Error::new(format!("{name} is a folder")).help(help));
    }
    let text = read_file(&path, MAX_FILE_BYTES).context(|| format!("cannot read {name}"))?;
    Ok(File { name, text })
}

fn name_and_value(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| Error::new("it has no ="))?;
    Ok((name.to_owned(), value.to_owned()))
}

fn bucket_and_file(text: &str) -> Result<(Bucket, PathBuf)> {
    let (bucket, file) = name_and_value(text).map_err(|error| error.help("write BUCKET=FILE"))?;
    Ok((bucket.parse()?, file.into()))
}

fn account_id(text: &str) -> Result<String> {
    Some(text.replace('-', ""))
        .filter(|id| is_account_id(id))
        .ok_or_else(|| Error::new("an account has 12 digits"))
}

fn org_id(text: &str) -> Result<String> {
    id_like("o-a1b2c3d4e5", text)
}

pub fn endpoint_id(text: &str) -> Result<String> {
    id_like("vpce-0123456789abcdef0", text)
}

fn id_like(example: &str, text: &str) -> Result<String> {
    let id = text.to_ascii_lowercase();
    let rest = id.strip_prefix(example.trim_end_matches(char::is_alphanumeric)).unwrap_or_default();
    if rest.is_empty() || !rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Error::new("that is not such an id").help(format!("it looks like {example}")));
    }
    Ok(id)
}
