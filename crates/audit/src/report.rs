//! What an audit found. The fields are those of the JSON document.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use s3diode_types::Verdict;
use serde::Serialize;

use crate::{Effect, Excerpt, Layer, Origin, Primitive, SourcePosition};

/// The result of one audit.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The worst verdict of any subject.
    pub verdict: Verdict,
    pub subjects: Vec<Subject>,
    /// What keeps the whole report from being `contained`.
    pub doubts: Vec<String>,
    /// How the inputs were understood.
    pub notes: Vec<String>,
    pub not_examined: Vec<String>,
}

/// One thing that the audit judges: a workload with its role, a role, or an endpoint.
#[derive(Debug, Serialize)]
pub struct Subject {
    /// The id by which a baseline accepts the subject. It changes with what was found, but not with
    /// files and lines.
    pub id: String,
    pub name: String,
    pub kind: SubjectKind,
    /// `None` if the inputs do not show the account.
    pub account: Option<String>,
    /// The ARN of the role that the subject's code has.
    pub role: Option<String>,
    pub defined_at: Option<SourcePosition>,
    pub verdict: Verdict,
    /// `None` if no channel was found.
    pub severity: Option<Severity>,
    /// What to change, with the most helpful fix first. Only a contained subject has none.
    pub fixes: Vec<String>,
    pub read_scope: ReadScope,
    /// The ways to S3 that were examined.
    pub routes: Vec<String>,
    pub capabilities: Vec<Capability>,
    pub other_grants: Vec<OtherGrant>,
    pub read_write_prefixes: Vec<ReadWritePrefix>,
    /// `None` without a role.
    pub credentials_work_outside_vpc: Option<bool>,
    /// Each doubt rules out `contained`.
    pub doubts: Vec<String>,
    pub notes: Vec<String>,
}

/// What kind of thing a subject is.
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
    /// Code that runs only to deploy a stack.
    Helper,
    /// A resource of a type that the audit does not follow.
    Resource,
}

/// Who can be at the other end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Any outside account.
    High,
    /// Certain other accounts.
    Medium,
    /// Only those who can use the account's own buckets.
    Low,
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

/// Who owns a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    /// The audited account.
    Account,
    /// Another account of the same organisation.
    Org,
    /// An outside account: any other.
    Outside,
}

/// A finding: one kind of caller can read, list or write the buckets of one kind of owner.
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

impl Capability {
    /// Whether a message can pass in either direction.
    pub fn is_channel(&self) -> bool {
        self.inbound || self.outbound
    }
}

/// A grant that leads beyond plain buckets, where the audit does not follow.
#[derive(Clone, Debug, Serialize)]
pub struct OtherGrant {
    pub caller: Who,
    pub family: &'static str,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// Why the audit holds that something is allowed, or may be.
#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub actions: BTreeSet<String>,
    /// The `actions` that are possibly allowed, but not certainly.
    pub uncertain_actions: BTreeSet<String>,
    pub certain: bool,
    /// Why the finding is not certain.
    pub reasons: BTreeSet<String>,
    pub route: Option<String>,
    pub witness: Witness,
    pub statements: Vec<Cited>,
}

/// An example of an allowed request.
#[derive(Clone, Debug, Serialize)]
pub struct Witness {
    pub action: String,
    pub resource: String,
    /// The request's condition keys. A key that is not here is absent.
    pub context: BTreeMap<String, Values>,
}

/// The value of a condition key in a witness.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Values {
    One(String),
    Several(Vec<String>),
}

/// A statement, or a network setting, that decides a finding.
#[derive(Clone, Debug, Serialize)]
pub struct Cited {
    pub layer: Layer,
    pub effect: Effect,
    #[serde(flatten)]
    pub excerpt: Arc<Excerpt>,
}

/// Objects that one caller can both read and write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ReadWritePrefix {
    pub caller: Who,
    /// A pattern such as `s3://bucket/prefix/*`. A Deny may take parts out of it.
    pub prefix: String,
    /// An object that can be both read and written.
    pub example: String,
}

impl SubjectKind {
    /// The kind's name in a report for people. It is also part of a subject's id.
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

impl Cited {
    /// Cites the route or the setting that leads past every endpoint.
    pub(crate) fn route(origin: &Origin) -> Self {
        Self {
            layer: Layer::Network,
            effect: Effect::Allow,
            excerpt: Arc::new(Excerpt::of(origin)),
        }
    }
}
