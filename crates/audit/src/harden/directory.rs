//! The policies for directory buckets, where one action gives a session on the whole bucket.

use std::collections::BTreeMap;

use s3diode_types::{Error, Result, S3Url};

use super::document::Statement;
use super::{Places, Sandbox};

const CREATE_SESSION: &str = "s3express:CreateSession";
const SESSION_MODE: &str = "s3express:SessionMode";
pub const ENDPOINT_FILE: &str = "endpoint-s3express.json";

/// A directory bucket, and the kinds of place that are in it.
#[derive(Debug, Default)]
pub struct Directory {
    pub name: String,
    pub owner: String,
    has_input: bool,
    has_output: bool,
    has_update: bool,
    output_keys: Vec<String>,
    update_keys: Vec<String>,
}

/// The most that a session may do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    ReadOnly,
    ReadWrite,
}

pub fn is_directory_bucket(name: &str) -> bool {
    name.ends_with("--x-s3")
}

impl Places {
    /// The places in general purpose buckets.
    pub(super) fn without_directories(&self) -> Self {
        let is_general = |url: &S3Url| !is_directory_bucket(url.bucket.as_str());
        let mut general = self.clone();
        general.inputs.retain(|input| is_general(&input.url));
        general.outputs.retain(|output| is_general(&output.url));
        general.updates.retain(|update| is_general(&update.url));
        general
    }

    /// The directory buckets among `owners`, which has the account of every bucket by its name.
    pub(super) fn directories(&self, owners: &BTreeMap<&str, &str>) -> Result<Vec<Directory>> {
        let mut directories = Vec::new();
        for (&name, &owner) in owners {
            if name.ends_with("--xa-s3") {
                let message = format!("{name} is an access point of a directory bucket");
                return Err(Error::invalid(message).help("name the bucket itself"));
            }
            if is_directory_bucket(name) {
                directories.push(self.directory(name, owner));
            }
        }
        Ok(directories)
    }

    fn directory(&self, name: &str, owner: &str) -> Directory {
        let is_here = |url: &S3Url| url.bucket.as_str() == name;
        let mut directory = Directory {
            name: name.to_owned(),
            owner: owner.to_owned(),
            has_input: self.inputs.iter().any(|input| is_here(&input.url)),
            ..Directory::default()
        };
        for output in self.outputs.iter().filter(|output| is_here(&output.url)) {
            directory.has_output = true;
            directory.output_keys.extend(output.kms_key.clone());
        }
        for update in self.updates.iter().filter(|update| is_here(&update.url)) {
            directory.has_update = true;
            directory.update_keys.extend(update.kms_key.clone());
        }
        directory
    }
}

impl Directory {
    /// No session can leave out an updated place, so the role gets none on a bucket that has one.
    fn mode_of_role(&self) -> Option<Mode> {
        if self.has_update {
            None
        } else {
            Some(self.mode_of_host())
        }
    }

    fn mode_of_host(&self) -> Mode {
        if self.has_output || self.has_update {
            Mode::ReadWrite
        } else {
            Mode::ReadOnly
        }
    }
}

impl Sandbox<'_> {
    /// The statements for the role's own policies.
    pub fn role_sessions(&self) -> Vec<Statement> {
        let mut statements = self.endpoint_sessions();
        for directory in &self.directories {
            if directory.mode_of_role().is_none() {
                statements.push(no_session().with("Resource", [self.directory_arn(directory)]));
                continue;
            }
            for key in &directory.output_keys {
                statements.push(self.session_key_grant(key));
            }
        }
        statements
    }

    /// The Allows for the sessions that the role may create.
    pub fn endpoint_sessions(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for directory in &self.directories {
            if let Some(mode) = directory.mode_of_role() {
                statements.push(session(mode).with("Resource", [self.directory_arn(directory)]));
            }
        }
        statements
    }

    pub fn host_sessions(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for directory in &self.directories {
            let allow = session(directory.mode_of_host());
            statements.push(allow.with("Resource", [self.directory_arn(directory)]));
            for key in directory.output_keys.iter().chain(&directory.update_keys) {
                statements.push(self.session_key_grant(key));
            }
        }
        statements
    }

    /// The statements for the bucket's own policy, in which the resource `*` is that bucket.
    pub fn bucket_sessions(&self, directory: &Directory) -> Vec<Statement> {
        let for_role = |deny: Statement| deny.with("Resource", ["*"]).only_for(self.role);
        let Some(mode) = directory.mode_of_role() else {
            return vec![for_role(no_session())];
        };
        let mut statements = Vec::new();
        // Within one account, the role's own policies grant enough.
        if directory.owner != self.account {
            let mut allow = session(mode).with("Resource", ["*"]);
            allow.principal = Some(serde_json::json!({"AWS": self.role}));
            statements.push(allow);
        }
        if mode == Mode::ReadOnly {
            let deny = Statement::deny("NeverWrite")
                .with("Action", [CREATE_SESSION])
                .when("StringNotEquals", SESSION_MODE, ["ReadOnly"]);
            statements.push(for_role(deny));
        }
        let deny = Statement::deny("NothingElse").with("NotAction", [CREATE_SESSION]);
        statements.push(for_role(deny));
        statements
    }

    /// The zone in a bucket's name fixes its region, so the wildcard matches only one bucket.
    fn directory_arn(&self, directory: &Directory) -> String {
        let Directory { name, owner, .. } = directory;
        format!("arn:{}:s3express:*:{owner}:bucket/{name}", self.partition)
    }

    fn session_key_grant(&self, key: &str) -> Statement {
        self.key_grant(key)
            .when("StringLike", "kms:ViaService", ["s3.*", "s3express.*"])
    }

    /// The channels that the sessions leave open. The audit does not follow sessions.
    pub fn open_through_sessions(&self) -> Vec<String> {
        let mut channels = Vec::new();
        for directory in &self.directories {
            let name = &directory.name;
            match directory.mode_of_role() {
                None => {}
                Some(Mode::ReadWrite) => channels.push(format!(
                    "both ways: the code can read, list, replace and delete every object of {name}, \
                     because a directory bucket has no session that only writes"
                )),
                Some(Mode::ReadOnly) if directory.owner != self.account => channels.push(format!(
                    "both ways: the owner of {name} can log each request, and decides each answer"
                )),
                Some(Mode::ReadOnly) => channels.push(format!(
                    "in: whoever can write anywhere in {name} can send the code instructions while it runs"
                )),
            }
        }
        channels
    }

    pub fn notes_on_sessions(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for directory in &self.directories {
            let name = &directory.name;
            notes.push(format!(
                "{name} is a directory bucket, so a policy on it cannot be narrowed to a prefix, a key \
                 or a version: {CREATE_SESSION} covers the whole bucket"
            ));
            if directory.has_update && (directory.has_input || directory.has_output) {
                notes.push(format!(
                    "{name} has an updated place, so the role gets no right on its inputs and outputs \
                     either; move those to another bucket"
                ));
            }
        }
        if !self.directories.is_empty() {
            notes.push(format!(
                "directory buckets have a VPC endpoint of their own, for the service s3express; set \
                 {ENDPOINT_FILE} as its policy yourself, and note that --vpc-endpoint does not limit sessions"
            ));
            notes.push(
                "a directory bucket under SSE-KMS also needs kms:GenerateDataKey and kms:Decrypt on its key"
                    .to_owned(),
            );
        }
        notes
    }
}

/// A client that names no mode gets the widest session that its policies allow.
fn session(mode: Mode) -> Statement {
    match mode {
        Mode::ReadOnly => Statement::allow("ReadOnlySession")
            .with("Action", [CREATE_SESSION])
            .when("StringEquals", SESSION_MODE, ["ReadOnly"]),
        Mode::ReadWrite => Statement::allow("ReadWriteSession").with("Action", [CREATE_SESSION]),
    }
}

fn no_session() -> Statement {
    Statement::deny("OnlyTheHostUpdates").with("Action", ["s3express:*"])
}
