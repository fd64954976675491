//! What `s3diode collect` saved: which roles run code, which accounts and buckets are the user's, and the trails.

mod trails;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use s3diode_types::text::read_file;
use s3diode_types::{Context, Error, Result, expand_tilde, is_account_id};
use serde::Deserialize;
use serde_json::Value as Json;

pub(crate) use self::trails::{Direction, Logging, Trails};
use crate::limits;

const HELP: &str = "make one with `s3diode collect`";

/// For each command, the places in its output that name a role whose credentials the code gets. `*` is every item.
const ROLES: [(&str, &str); 14] = [
    ("get-code-interpreter", "executionRoleArn"),
    ("get-browser", "executionRoleArn"),
    ("get-agent-runtime", "roleArn"),
    ("list-functions", "Functions.*.Role"),
    ("describe-task-definition", "taskDefinition.taskRoleArn"),
    ("describe-tasks", "tasks.*.overrides.taskRoleArn"),
    ("describe-notebook-instance", "RoleArn"),
    ("describe-domain", "DefaultUserSettings.ExecutionRole"),
    ("describe-domain", "DefaultSpaceSettings.ExecutionRole"),
    ("describe-user-profile", "UserSettings.ExecutionRole"),
    ("describe-model", "ExecutionRoleArn"),
    ("describe-training-job", "RoleArn"),
    ("describe-processing-job", "RoleArn"),
    ("batch-get-projects", "projects.*.serviceRole"),
];

#[derive(Debug, Default)]
pub struct Collection {
    /// By [`role_key`], each with its ARN and the service that runs code as it.
    pub(crate) roles: BTreeMap<String, (String, String)>,
    pub(crate) accounts: BTreeSet<String>,
    pub(crate) endpoints: BTreeSet<String>,
    pub(crate) buckets: BTreeMap<String, Bucket>,
    pub(crate) trails: Trails,
    /// Calls that failed, each as `service command in account`, which may hide a sandbox.
    pub(crate) failed_for_sandboxes: BTreeSet<String>,
    /// Those that may hide what is not logged.
    pub(crate) failed_for_trails: BTreeSet<String>,
    /// The instance profiles that instances have, and the roles of every profile.
    used_profiles: BTreeSet<String>,
    profiles: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Bucket {
    account: String,
    region: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Document {
    version: Option<u64>,
    kind: Option<String>,
    answers: Option<Vec<Answer>>,
}

#[derive(Debug, Deserialize)]
struct Answer {
    account: Option<String>,
    region: Option<String>,
    service: String,
    command: String,
    #[serde(default)]
    parameters: Json,
    #[serde(default)]
    output: Json,
    error: Option<String>,
}

impl Answer {
    fn account(&self) -> &str {
        self.account.as_deref().unwrap_or_default()
    }
}

/// A role's ARN as a session's ARN gives it: without its path. IAM's names do not differ by case.
pub(crate) fn role_key(arn: &str) -> String {
    let lower = arn.to_ascii_lowercase();
    match lower.split_once(":role/") {
        Some((start, path)) => format!("{start}:role/{}", path.rsplit('/').next().unwrap_or(path)),
        None => lower,
    }
}

/// The values at a dotted path, in which `*` is every item of a list.
fn at<'a>(value: &'a Json, path: &str) -> Vec<&'a Json> {
    let mut found = vec![value];
    for step in path.split('.') {
        let mut next = Vec::new();
        for value in found {
            match value {
                Json::Array(items) if step == "*" => next.extend(items),
                _ => next.extend(value.get(step)),
            }
        }
        found = next;
    }
    found
}

fn texts_at<'a>(value: &'a Json, path: &str) -> Vec<&'a str> {
    at(value, path)
        .into_iter()
        .filter_map(Json::as_str)
        .filter(|text| !text.is_empty())
        .collect()
}

impl Collection {
    /// Several files make one collection.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut collection = Self::default();
        for path in paths {
            collection
                .add_file(path)
                .context(|| format!("cannot use the collection {}", path.display()))?;
        }
        for profile in std::mem::take(&mut collection.used_profiles) {
            match collection.profiles.get(&profile).cloned() {
                Some(role) => collection.add_role(&role, "ec2"),
                None => {
                    _ = collection
                        .failed_for_sandboxes
                        .insert(format!("the role of {profile}"))
                }
            }
        }
        Ok(collection)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let text = read_file(&expand_tilde(path), limits::COLLECTION_BYTES)?;
        let document: Document = serde_json::from_str(&text)
            .map_err(|cause| Error::new(cause.to_string()).help(HELP))?;
        let Some(answers) = document
            .answers
            .filter(|_| document.kind.as_deref() == Some("collection"))
        else {
            return Err(Error::new("it is not a collection").help(HELP));
        };
        if document.version != Some(1) {
            return Err(Error::new("its version is not 1").help("use the s3diode that made it"));
        }
        for answer in &answers {
            if is_account_id(answer.account()) {
                self.accounts.insert(answer.account().to_owned());
            }
            if answer.error.is_some() {
                self.add_failure(answer);
            } else {
                self.add_output(answer);
            }
        }
        Ok(())
    }

    fn add_failure(&mut self, answer: &Answer) {
        let call = format!(
            "{} {} in {}",
            answer.service,
            answer.command,
            answer.account()
        );
        match (answer.service.as_str(), answer.command.as_str()) {
            ("cloudtrail", _) | ("s3api", "list-buckets") => {
                _ = self.failed_for_trails.insert(call)
            }
            ("ec2", "describe-regions" | "describe-instances" | "describe-vpc-endpoints") => {
                _ = self.failed_for_sandboxes.insert(call)
            }
            // These hold policies and routes, which say nothing of who ran.
            ("organizations" | "s3api" | "ec2", _) => {}
            _ => _ = self.failed_for_sandboxes.insert(call),
        }
    }

    fn add_output(&mut self, answer: &Answer) {
        let output = &answer.output;
        for (_, path) in ROLES
            .iter()
            .filter(|(command, _)| *command == answer.command)
        {
            for role in texts_at(output, path) {
                if role.starts_with("arn:") {
                    self.add_role(role, &answer.service);
                } else {
                    // ECS also takes a role's name alone. The task's ARN has the partition.
                    let task = texts_at(output, "taskDefinition.taskDefinitionArn");
                    let partition = task
                        .first()
                        .and_then(|arn| arn.split(':').nth(1))
                        .unwrap_or("aws");
                    self.add_role(
                        &format!("arn:{partition}:iam::{}:role/{role}", answer.account()),
                        &answer.service,
                    );
                }
            }
        }
        match answer.command.as_str() {
            "describe-instances" => {
                let profiles =
                    texts_at(output, "Reservations.*.Instances.*.IamInstanceProfile.Arn");
                self.used_profiles
                    .extend(profiles.into_iter().map(str::to_owned));
            }
            "get-account-authorization-details" => {
                for role in at(output, "RoleDetailList.*") {
                    for profile in texts_at(role, "InstanceProfileList.*.Arn") {
                        self.profiles.extend(
                            role["Arn"]
                                .as_str()
                                .map(|arn| (profile.to_owned(), arn.to_owned())),
                        );
                    }
                }
            }
            "describe-vpc-endpoints" => {
                let endpoints = texts_at(output, "VpcEndpoints.*.VpcEndpointId");
                self.endpoints
                    .extend(endpoints.into_iter().map(str::to_owned));
            }
            "list-buckets" => {
                for bucket in at(output, "Buckets.*") {
                    let region = bucket["BucketRegion"].as_str().map(str::to_owned);
                    if let Some(name) = bucket["Name"].as_str() {
                        self.buckets.insert(
                            name.to_owned(),
                            Bucket {
                                account: answer.account().to_owned(),
                                region,
                            },
                        );
                    }
                }
            }
            _ if answer.service == "cloudtrail" => self.trails.add(answer),
            _ => {}
        }
    }

    fn add_role(&mut self, arn: &str, service: &str) {
        self.roles
            .entry(role_key(arn))
            .or_insert_with(|| (arn.to_owned(), service.to_owned()));
    }
}
