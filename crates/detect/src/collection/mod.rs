//! What `s3diode collect` saved: which roles run code, which accounts and buckets are the user's,
//! and the trails.

mod document;
mod trails;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use s3diode_types::{Context, Result, is_account_id};

use self::document::{Answer, texts_at, values_at};
use self::trails::{Bucket, Trails};
pub(crate) use self::trails::{Direction, Logging};
use crate::principal::role_key;

/// Each command, with a path in its output to a role whose credentials the code gets. In a path,
/// `*` is every item of a list.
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

/// What `detect` needs from the files of `s3diode collect`.
#[derive(Debug, Default)]
pub struct Collection {
    /// The roles that run code, by [`role_key`].
    pub(crate) roles: BTreeMap<String, Role>,
    pub(crate) accounts: BTreeSet<String>,
    /// The ids of the user's VPC endpoints.
    pub(crate) endpoints: BTreeSet<String>,
    pub(crate) buckets: BTreeMap<String, Bucket>,
    pub(crate) trails: Trails,
    /// The failed calls that may hide a sandbox, each as `SERVICE COMMAND in ACCOUNT`.
    pub(crate) failed_for_sandboxes: BTreeSet<String>,
    /// The failed calls that may hide a bucket which is not logged.
    pub(crate) failed_for_trails: BTreeSet<String>,
    /// The ARNs of the instance profiles that instances have.
    used_profiles: BTreeSet<String>,
    /// The ARN of each instance profile's role, by the profile's ARN.
    profile_roles: BTreeMap<String, String>,
}

/// A role whose credentials some code gets.
#[derive(Debug)]
pub(crate) struct Role {
    pub arn: String,
    /// The service that runs the code.
    pub service: String,
}

impl Collection {
    /// Reads several files as one collection.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut collection = Self::default();
        for path in paths {
            let answers = document::read_answers(path)
                .context(|| format!("cannot use the collection {}", path.display()))?;
            for answer in &answers {
                collection.add(answer);
            }
        }
        collection.add_roles_of_instances();
        Ok(collection)
    }

    fn add(&mut self, answer: &Answer) {
        if is_account_id(answer.account()) {
            self.accounts.insert(answer.account().to_owned());
        }
        if answer.error.is_some() {
            self.add_failure(answer);
        } else {
            self.add_output(answer);
        }
    }

    fn add_failure(&mut self, answer: &Answer) {
        let failed_calls = match (answer.service.as_str(), answer.command.as_str()) {
            ("cloudtrail", _) | ("s3api", "list-buckets") => &mut self.failed_for_trails,
            ("ec2", "describe-regions" | "describe-instances" | "describe-vpc-endpoints") => {
                &mut self.failed_for_sandboxes
            }
            // These calls give policies and routes, which say nothing of who ran code.
            ("organizations" | "s3api" | "ec2", _) => return,
            _ => &mut self.failed_for_sandboxes,
        };
        failed_calls.insert(format!(
            "{} {} in {}",
            answer.service,
            answer.command,
            answer.account()
        ));
    }

    fn add_output(&mut self, answer: &Answer) {
        for (command, path) in ROLES {
            if command == answer.command {
                for role in texts_at(&answer.output, path) {
                    self.add_role(&role_arn(role, answer), &answer.service);
                }
            }
        }
        match answer.command.as_str() {
            "describe-instances" => {
                let path = "Reservations.*.Instances.*.IamInstanceProfile.Arn";
                for profile in texts_at(&answer.output, path) {
                    self.used_profiles.insert(profile.to_owned());
                }
            }
            "describe-vpc-endpoints" => {
                for endpoint in texts_at(&answer.output, "VpcEndpoints.*.VpcEndpointId") {
                    self.endpoints.insert(endpoint.to_owned());
                }
            }
            "get-account-authorization-details" => self.add_instance_profiles(answer),
            "list-buckets" => self.add_buckets(answer),
            _ if answer.service == "cloudtrail" => self.trails.add(answer),
            _ => {}
        }
    }

    fn add_instance_profiles(&mut self, answer: &Answer) {
        for role in values_at(&answer.output, "RoleDetailList.*") {
            let Some(arn) = role["Arn"].as_str() else {
                continue;
            };
            for profile in texts_at(role, "InstanceProfileList.*.Arn") {
                self.profile_roles
                    .insert(profile.to_owned(), arn.to_owned());
            }
        }
    }

    fn add_buckets(&mut self, answer: &Answer) {
        for listed in values_at(&answer.output, "Buckets.*") {
            let Some(name) = listed["Name"].as_str() else {
                continue;
            };
            let bucket = Bucket {
                account: answer.account().to_owned(),
                region: listed["BucketRegion"].as_str().map(str::to_owned),
            };
            self.buckets.insert(name.to_owned(), bucket);
        }
    }

    /// An instance names only its profile, and the profile's role may be in any file. So this comes
    /// after the last file.
    fn add_roles_of_instances(&mut self) {
        for profile in std::mem::take(&mut self.used_profiles) {
            if let Some(role) = self.profile_roles.get(&profile).cloned() {
                self.add_role(&role, "ec2");
            } else {
                self.failed_for_sandboxes
                    .insert(format!("the role of {profile}"));
            }
        }
    }

    fn add_role(&mut self, arn: &str, service: &str) {
        self.roles.entry(role_key(arn)).or_insert_with(|| Role {
            arn: arn.to_owned(),
            service: service.to_owned(),
        });
    }
}

/// The ARN of a role that an answer names. ECS also takes a role's name alone, and then the task
/// definition's ARN gives the partition.
fn role_arn(role: &str, answer: &Answer) -> String {
    if role.starts_with("arn:") {
        return role.to_owned();
    }
    let task = texts_at(&answer.output, "taskDefinition.taskDefinitionArn");
    let partition = task
        .first()
        .and_then(|arn| arn.split(':').nth(1))
        .unwrap_or("aws");
    format!("arn:{partition}:iam::{}:role/{role}", answer.account())
}
