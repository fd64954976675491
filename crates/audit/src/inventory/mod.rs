//! What the input files say exists, whatever their format.

mod aws_cli;
mod cloudformation;
mod managed;
mod network;
mod terraform;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use s3diode_types::{Result, is_account_id};

pub use self::aws_cli::policy_in;
pub use self::managed::CREDIT as MANAGED_POLICIES;
pub use self::network::{Endpoint, Exit, Interpreter, Network, Route};
use crate::reason::Home;
use crate::request::{account_of, name_of};
use crate::{Layer, Node, Origin, Policy, hole};

/// What stands in for an account and a region that the inputs do not give, and ends a name that AWS will choose.
pub const ANY_ACCOUNT: &str = "000000000000";
pub const ANY_REGION: &str = "any-region-1";
pub const GENERATED: &str = "-generated";

#[derive(Debug)]
pub struct Inventory {
    pub home: Home,
    /// By their lower-case names.
    pub roles: BTreeMap<String, Role>,
    /// Policies for a role that is not known, which may be any.
    pub strays: Vec<Attached>,
    /// Identity policies that do not say whose they are.
    pub loose: Vec<Attached>,
    managed: HashMap<String, (Origin, Arc<Policy>)>,
    pub buckets: BTreeMap<String, Option<Policy>>,
    pub network: Network,
    /// What may be missing from the above.
    pub doubts: BTreeSet<String>,
    pub notes: BTreeSet<String>,
    /// How many templates have been read, which keeps their made-up names apart.
    templates: usize,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub arn: String,
    /// What a template calls it.
    pub label: Option<String>,
    pub origin: Option<Origin>,
    /// Whether its policies are all here, as they are where it is defined.
    pub is_whole: bool,
    /// Otherwise only its name was given, and the ARN has none.
    pub is_path_known: bool,
    is_defined: bool,
    pub attached: Vec<Attached>,
    pub boundary: Option<Attached>,
    pub trust: Option<Policy>,
}

#[derive(Clone, Debug)]
pub enum Attached {
    Inline(Arc<Policy>),
    Managed { arn: String, origin: Origin, doubt: Option<String> },
}

impl Inventory {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            roles: BTreeMap::new(),
            strays: Vec::new(),
            loose: Vec::new(),
            managed: HashMap::new(),
            buckets: BTreeMap::new(),
            network: Network::default(),
            doubts: BTreeSet::new(),
            notes: BTreeSet::new(),
            templates: 0,
        }
    }

    /// `parameters` are for templates.
    pub fn read(&mut self, document: &Node, parameters: &BTreeMap<String, String>) -> Result<()> {
        if terraform::recognises(document) {
            terraform::read(self, document)
        } else if document.get("Resources").is_some_and(|all| all.members().is_some()) {
            cloudformation::read(self, document, parameters)
        } else if document.get("Statement").is_some() {
            self.add_bare_policy(document)
        } else {
            aws_cli::read(self, document)
        }
    }

    /// An ARN of the audited account, if the document has one.
    pub fn arn_in(document: &Node) -> Option<String> {
        let arn = if terraform::recognises(document) {
            terraform::arn_in(document)
        } else {
            aws_cli::arn_in(document)
        };
        arn.filter(|arn| account_of(arn).is_some_and(is_account_id))
    }

    /// A document does not say what it is attached to, but its form mostly does.
    fn add_bare_policy(&mut self, document: &Node) -> Result<()> {
        let statements = document.list("Statement");
        let has = |element| statements.iter().any(|statement| statement.get(element).is_some());
        let policy = Policy::read(document)?;
        if !has("Principal") && !has("NotPrincipal") {
            self.loose.push(Attached::inline(document)?);
        } else if !policy.has_allow || !(has("Resource") || has("NotResource")) {
            let help =
                "give it with --endpoint-policy, --bucket-policy or --rcp; a trust policy is not needed";
            return Err(document.error("it is not clear what this policy is attached to", help));
        } else if let Some(bucket) = only_bucket_in(&policy) {
            let file = document.origin.file();
            self.notes.insert(format!(
                "{file} was read as the policy of {bucket}; for an endpoint's, use --endpoint-policy"
            ));
            self.add_bucket_policy(&bucket, &document.origin, policy.attached_as(Layer::Bucket)?)?;
        } else {
            self.notes.insert(format!("{} was read as the policy of an S3 endpoint", document.origin.file()));
            self.network.endpoints.push(Endpoint::of_policy(document)?);
        }
        Ok(())
    }

    fn doubt_grant(&mut self, origin: &Origin) {
        self.doubts
            .insert(format!("{origin}: this grants on a relative of S3, where the audit does not follow"));
    }

    fn role_arn(&self, path: Option<&str>, name: &str) -> String {
        let made_up = format!("/path{GENERATED}/");
        let path = path.map_or("/", |path| if hole::is_in(path) { &made_up } else { path });
        format!("arn:{}:iam::{}:role{path}{name}", self.home.partition, self.home.account)
    }

    fn policy_arn(&self, name: &str) -> String {
        format!("arn:{}:iam::{}:policy/{name}", self.home.partition, self.home.account)
    }

    /// A name for something of the current template that has none yet.
    fn made_up(&self, label: &str) -> String {
        let name = label.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let number = if self.templates > 1 { self.templates.to_string() } else { String::new() };
        format!("{}{GENERATED}{number}", name.trim_matches('-'))
    }

    /// The role of a name or an ARN, which need not be defined anywhere.
    pub fn role(&mut self, name: &str, origin: Option<&Origin>) -> &mut Role {
        let plain = hole::name_in(name).map_or(name_of(name).to_owned(), |label| self.made_up(label));
        let is_arn = name.starts_with("arn:") && !hole::is_in(name);
        let arn = if is_arn { name.to_owned() } else { self.role_arn(None, &plain) };
        let role = self.roles.entry(plain.to_lowercase()).or_insert_with(|| Role {
            arn: arn.clone(),
            label: None,
            origin: origin.cloned(),
            is_whole: false,
            is_path_known: false,
            is_defined: false,
            attached: Vec::new(),
            boundary: None,
            trust: None,
        });
        if is_arn && !role.is_defined {
            (role.arn, role.is_path_known) = (arn, true);
        }
        role
    }

    fn define_role(&mut self, arn: &str, node: &Node, trust: Option<&Node>) -> Result<&mut Role> {
        let role = self.role(arn, None);
        if let Some(first) = role.origin.as_ref().filter(|_| role.is_defined) {
            return Err(twice(&node.origin, &format!("the role {}", name_of(arn)), first));
        }
        (role.origin, role.is_whole, role.is_defined) = (Some(node.origin.clone()), true, true);
        role.trust = trust.map(Policy::read).transpose()?;
        Ok(role)
    }

    fn attach(&mut self, role: &str, origin: &Origin, attached: Attached) {
        if let Some(name) = hole::name_in(role) {
            self.strays.push(attached.clone().doubted(Some(&hole::reason(name))));
        }
        self.role(role, Some(origin)).attached.push(attached);
    }

    fn define_policy(&mut self, arn: &str, origin: &Origin, policy: Policy) -> Result<()> {
        let policy = Arc::new(policy.attached_as(Layer::Identity)?);
        match self.managed.insert(managed::key(arn), (origin.clone(), policy)) {
            Some((first, _)) if !managed::is_of_aws(arn) => {
                Err(twice(origin, &format!("the policy {arn}"), &first))
            }
            _ => Ok(()),
        }
    }

    /// The policy, and whether it is the copy that this program carries.
    pub fn resolve(&self, attached: &Attached) -> (Arc<Policy>, bool) {
        let (arn, origin, doubt) = match attached {
            Attached::Inline(policy) => return (policy.clone(), false),
            Attached::Managed { arn, origin, doubt } => (arn, origin, doubt),
        };
        let given = self.managed.get(&managed::key(arn)).map(|(_, policy)| (policy.clone(), false));
        let found = given.or_else(|| Some((Arc::new(managed::find(arn, &self.home.partition)?), true)));
        let (policy, is_carried) = found.unwrap_or_else(|| {
            let reason =
                hole::name_in(arn).map_or(format!("the policy {arn} is not in the inputs"), hole::reason);
            (Arc::new(Policy::unknown(origin, reason)), false)
        });
        (
            doubt.as_ref().map_or(policy.clone(), |doubt| Arc::new(Policy::clone(&policy).doubted(doubt))),
            is_carried,
        )
    }

    pub fn add_bucket_policy(&mut self, bucket: &str, origin: &Origin, policy: Policy) -> Result<()> {
        if bucket.ends_with("--x-s3") && policy.has_allow {
            self.doubt_grant(origin);
        }
        let elsewhere = buckets_in(&policy).flatten().find(|name| *name != bucket);
        if hole::is_in(bucket) || elsewhere.is_some() {
            let (bucket, other) = (hole::shown(bucket), elsewhere.map(|name| format!(", and names {name}")));
            self.doubts.insert(format!(
                "{origin}: this is the policy of {bucket}{}, so it is not known which bucket it opens",
                other.unwrap_or_default()
            ));
        }
        if hole::is_in(bucket) {
            return Ok(());
        }
        match self.buckets.entry(bucket.to_owned()).or_default().replace(policy) {
            Some(_) => Err(twice(origin, &format!("the policy of {bucket}"), "another input")),
            None => Ok(()),
        }
    }
}

impl Attached {
    pub fn inline(document: &Node) -> Result<Self> {
        Ok(Self::Inline(Arc::new(Policy::read(document)?.attached_as(Layer::Identity)?)))
    }

    fn managed(arn: &str, origin: &Origin) -> Self {
        Self::Managed { arn: arn.to_owned(), origin: origin.clone(), doubt: None }
    }

    fn doubted(self, reason: Option<&str>) -> Self {
        match (self, reason) {
            (Self::Inline(policy), Some(reason)) => {
                Self::Inline(Arc::new(Arc::unwrap_or_clone(policy).doubted(reason)))
            }
            (Self::Managed { arn, origin, .. }, Some(reason)) => {
                Self::Managed { arn, origin, doubt: Some(reason.into()) }
            }
            (same, None) => same,
        }
    }
}

fn twice(origin: &Origin, what: &str, first: impl std::fmt::Display) -> s3diode_types::Error {
    s3diode_types::Error::new(format!("{origin}: {what} is also defined at {first}"))
        .help("give one description of each thing, and audit each account by itself")
}

/// For each resource, the bucket, if it names just one.
fn buckets_in(policy: &Policy) -> impl Iterator<Item = Option<&str>> {
    let resources = policy.statements.iter().flat_map(|one| &one.resources).flat_map(|all| &all.listed);
    resources.map(|one| {
        let name = one.text.split_once(":s3:::")?.1.split('/').next()?;
        (!name.contains(['*', '?', '$']) && !hole::is_in(name)).then_some(name)
    })
}

/// S3 takes a bucket policy only if every resource in it is of that bucket.
fn only_bucket_in(policy: &Policy) -> Option<String> {
    let mut names = buckets_in(policy).collect::<Option<BTreeSet<_>>>()?;
    names.pop_first().filter(|_| names.is_empty()).map(str::to_owned)
}
