//! What an audit found. The fields are those of the JSON document.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use s3diode_types::Verdict;
use serde::Serialize;

use crate::{Effect, Layer, Origin, Primitive, catalogue, hole};

const MAX_SNIPPET_LINES: usize = 30;
const MAX_SNIPPET_CHARACTERS: usize = 1200;

#[derive(Debug, Serialize)]
pub struct Report {
    /// Over all subjects.
    pub verdict: Verdict,
    pub subjects: Vec<Subject>,
    /// What keeps the whole report from being `contained`.
    pub doubts: Vec<String>,
    /// How the inputs were understood.
    pub notes: Vec<String>,
    pub not_examined: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Subject {
    /// For a baseline. It changes with what was found, but not with files and lines.
    pub id: String,
    pub name: String,
    pub kind: SubjectKind,
    /// `None` if the inputs do not show it.
    pub account: Option<String>,
    /// The role that its code has.
    pub role: Option<String>,
    pub defined_at: Option<Place>,
    pub verdict: Verdict,
    /// `None` if no channel was found.
    pub severity: Option<Severity>,
    /// What to change, with what helps most first. Only a contained subject has none.
    pub fixes: Vec<String>,
    pub read_scope: ReadScope,
    /// The ways to S3 that were examined.
    pub routes: Vec<String>,
    pub capabilities: Vec<Capability>,
    pub other_grants: Vec<OtherGrant>,
    pub read_write_prefixes: Vec<ReadWritePrefix>,
    /// `None` without a role.
    pub credentials_work_outside_vpc: Option<bool>,
    /// Each rules out `contained`.
    pub doubts: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SubjectKind {
    Role,
    Endpoint,
    Interpreter,
    Runtime,
    Browser,
    Function,
    Task,
    Notebook,
    Domain,
    Model,
    Job,
    Instance,
    Build,
    /// It runs only to deploy a stack.
    Helper,
    /// Of a type that the audit does not follow.
    Resource,
}

/// Who can be at the other end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Any stranger.
    High,
    /// Certain other accounts.
    Medium,
    /// Only those who can use the account's own buckets.
    Low,
}

#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    /// Its address in Terraform, or its logical id in CloudFormation.
    pub resource: Option<String>,
}

/// Which objects the role can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadScope {
    #[default]
    None,
    VersionPinned,
    ExactKeys,
    Open,
}

/// Whose credentials the code sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Who {
    Role,
    Anonymous,
    /// An administrator of any other account.
    Foreign,
    /// An administrator of the role's own account. No capability has this caller.
    Neighbour,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Account,
    Org,
    Outside,
}

#[derive(Clone, Debug, Serialize)]
pub struct Capability {
    pub caller: Who,
    pub owner: Owner,
    pub primitive: Primitive,
    pub inbound: bool,
    pub outbound: bool,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// A grant that leads beyond plain buckets, where the audit does not follow.
#[derive(Clone, Debug, Serialize)]
pub struct OtherGrant {
    pub caller: Who,
    pub family: &'static str,
    #[serde(flatten)]
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub actions: BTreeSet<String>,
    /// Those of `actions` that are only possible.
    pub uncertain_actions: BTreeSet<String>,
    pub certain: bool,
    /// Why it is not certain.
    pub reasons: BTreeSet<String>,
    pub route: Option<String>,
    pub witness: Witness,
    pub statements: Vec<Cited>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Witness {
    pub action: String,
    pub resource: String,
    /// A key that is not here is absent.
    pub context: BTreeMap<String, Values>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Values {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Cited {
    pub layer: Layer,
    pub effect: Effect,
    #[serde(flatten)]
    pub excerpt: Arc<Excerpt>,
}

#[derive(Debug, Serialize)]
pub struct Excerpt {
    #[serde(flatten)]
    pub place: Place,
    pub snippet: String,
    /// The number in the file of each line of the snippet.
    #[serde(skip)]
    pub numbers: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ReadWritePrefix {
    pub caller: Who,
    /// As `s3://bucket/prefix/*`. A Deny may take parts out of it.
    pub prefix: String,
    /// An object that can be both read and written.
    pub example: String,
}

impl SubjectKind {
    /// For people.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Role => "role",
            Self::Endpoint => "endpoint",
            Self::Interpreter => "interpreter",
            Self::Runtime => "runtime",
            Self::Browser => "browser",
            Self::Function => "function",
            Self::Task => "task",
            Self::Notebook => "notebook",
            Self::Domain => "domain",
            Self::Model => "model",
            Self::Job => "job",
            Self::Instance => "instance",
            Self::Build => "build",
            Self::Helper => "deployment helper",
            Self::Resource => "resource",
        }
    }
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Medium => "medium",
            Self::Low => "low",
        }
    }
}

impl Place {
    pub(crate) fn of(origin: &Origin) -> Self {
        Self {
            file: origin.file().to_owned(),
            line: origin.line(),
            resource: origin.resource(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        self.resource
            .as_ref()
            .map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}

impl Cited {
    pub(crate) fn route(origin: &Origin) -> Self {
        Self {
            layer: Layer::Network,
            effect: Effect::Allow,
            excerpt: Arc::new(Excerpt::of(origin)),
        }
    }
}

impl Excerpt {
    /// Of a long statement, it leaves out the lines that only name another service's action, and then the end.
    pub(crate) fn of(origin: &Origin) -> Self {
        let is_long = origin.lines().nth(MAX_SNIPPET_LINES).is_some();
        let is_other_action = |line: &str| {
            let word = line.trim_matches([' ', '\t', '-', '"', '\'', ',']);
            let is_name = |part: &str| {
                !part.is_empty()
                    && part
                        .chars()
                        .all(|c| c.is_alphanumeric() || "-*".contains(c))
            };
            word.split_once(':')
                .is_some_and(|(service, name)| is_name(service) && is_name(name))
                && !catalogue::may_matter(word)
        };
        let mut lines = origin
            .lines()
            .filter(|(_, line)| !(is_long && is_other_action(line)));
        let (numbers, shown): (Vec<_>, Vec<_>) = lines.by_ref().take(MAX_SNIPPET_LINES).unzip();
        let indent = |line: &String| {
            line.bytes()
                .take_while(|byte| b" \t".contains(byte))
                .count()
        };
        let common = shown
            .iter()
            .filter(|line| !line.trim().is_empty())
            .map(indent)
            .min()
            .unwrap_or_default();
        let whole = Vec::from_iter(
            shown
                .iter()
                .map(|line| line.get(common..).unwrap_or_default()),
        )
        .join("\n");
        let mut snippet = String::from_iter(whole.chars().take(MAX_SNIPPET_CHARACTERS));
        if snippet.len() < whole.len() || lines.next().is_some() {
            snippet += " …";
        }
        Self {
            place: Place::of(origin),
            snippet: hole::shown(&snippet),
            numbers,
        }
    }
}
