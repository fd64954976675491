//! What the input files say exists, whatever their format.

mod aws_cli;
mod cloudformation;
mod collection;
mod declared;
pub mod fields;
mod managed;
mod network;
mod repeats;
mod roles;
mod terraform;
mod unexamined;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use s3diode_types::{Result, is_account_id};

pub use self::aws_cli::{owner_in, policy_in};
pub use self::collection::{Answer, Organization, answers_in};
pub use self::declared::{Declared, Type};
pub use self::managed::CREDIT as MANAGED_POLICIES;
pub use self::network::{Endpoint, Exit, Network, Route};
pub use self::repeats::Repeats;
pub use self::roles::{Attached, Holder, Role};
pub use self::unexamined::Unexamined;
use crate::reason::Home;
use crate::request::account_of;
use crate::{Layer, Node, Origin, Policy, Statement, hole};

/// What stands in for an account and a region that the inputs do not give, and ends a name that AWS
/// will choose.
pub const ANY_ACCOUNT: &str = "000000000000";
pub const ANY_REGION: &str = "any-region-1";
pub const GENERATED: &str = "-generated";

/// Whether the text contains a stand-in for an account, a region or a name.
pub fn has_stand_in(text: &str) -> bool {
    [ANY_ACCOUNT, ANY_REGION, GENERATED]
        .iter()
        .any(|stand_in| text.contains(stand_in))
}

/// Whether the text is its real value: it has no hole and no stand-in.
fn is_real(text: &str) -> bool {
    !hole::is_in(text) && !has_stand_in(text)
}

/// What exists in one account.
#[derive(Debug)]
pub struct Inventory {
    pub home: Home,
    /// The roles, by their lower-case names.
    pub roles: BTreeMap<String, Role>,
    /// Policies for a role that is not known, which may be any.
    pub of_unknown_role: Vec<Attached>,
    /// Identity policies that do not say whose they are.
    pub unattributed: Vec<Attached>,
    /// The policies of users and groups.
    pub of_people: Vec<Attached>,
    managed: HashMap<String, (Origin, Arc<Policy>)>,
    pub buckets: BTreeMap<String, Option<Policy>>,
    pub network: Network,
    pub declared: Vec<Declared>,
    pub unexamined: Vec<Unexamined>,
    pub organization: Organization,
    /// The regions in which `s3diode collect` has looked for workloads.
    pub collected_regions: BTreeSet<String>,
    /// When the first collection of this account was made.
    collected_at: Option<String>,
    /// What may be missing from the above.
    pub doubts: BTreeSet<String>,
    pub notes: BTreeSet<String>,
    /// The values that templates export, by their names. `None` for one that is not known.
    exports: BTreeMap<String, Option<String>>,
    /// How many templates have been read, which keeps their made-up names apart.
    templates: usize,
}

/// Whether [`Inventory::read`] knows the document's format.
pub fn is_input(document: &Node) -> bool {
    terraform::recognises(document)
        || cloudformation::recognises(document)
        || collection::recognises(document)
        || document.get("Statement").is_some()
        || aws_cli::recognises(document)
}

impl Inventory {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            roles: BTreeMap::new(),
            of_unknown_role: Vec::new(),
            unattributed: Vec::new(),
            of_people: Vec::new(),
            managed: HashMap::new(),
            buckets: BTreeMap::new(),
            network: Network::default(),
            declared: Vec::new(),
            unexamined: Vec::new(),
            organization: Organization::default(),
            collected_regions: BTreeSet::new(),
            collected_at: None,
            doubts: BTreeSet::new(),
            notes: BTreeSet::new(),
            exports: BTreeMap::new(),
            templates: 0,
        }
    }

    /// `parameters` are for templates.
    pub fn read<'a>(
        &mut self,
        document: &'a Node,
        parameters: &BTreeMap<String, String>,
        repeats: &mut Repeats<'a>,
    ) -> Result<()> {
        if terraform::recognises(document) {
            terraform::read(self, document)
        } else if cloudformation::recognises(document) {
            cloudformation::read(self, document, parameters)
        } else if document.get("Statement").is_some() {
            self.add_bare_policy(document)
        } else {
            aws_cli::read(self, document, aws_cli::Call::default(), repeats)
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

    /// Adds a policy by itself. A policy does not say what it is attached to, but its form usually
    /// shows that.
    fn add_bare_policy(&mut self, document: &Node) -> Result<()> {
        let statements = document.list("Statement");
        let has = |element| {
            statements
                .iter()
                .any(|statement| statement.get(element).is_some())
        };
        let policy = Policy::read(document)?;
        if !has("Principal") && !has("NotPrincipal") {
            self.unattributed.push(Attached::inline(document)?);
        } else if !policy.has_allow || !(has("Resource") || has("NotResource")) {
            let help = "give it with --endpoint-policy, --bucket-policy or --rcp; a trust policy is not needed";
            return Err(document.error("it is not clear what this policy is attached to", help));
        } else if let Some(bucket) = only_bucket_in(&policy) {
            let file = document.origin.file();
            self.notes.insert(format!(
                "{file} was read as the policy of {bucket}; for an endpoint's, use --endpoint-policy"
            ));
            self.add_bucket_policy(
                &bucket,
                &document.origin,
                policy.attached_as(Layer::Bucket)?,
            )?;
        } else {
            self.notes.insert(format!(
                "{} was read as the policy of an S3 endpoint",
                document.origin.file()
            ));
            self.network.endpoints.push(Endpoint::of_policy(document)?);
        }
        Ok(())
    }

    fn doubt_grant(&mut self, origin: &Origin) {
        self.doubts.insert(format!(
            "{origin}: this grants on a relative of S3, where the audit does not follow"
        ));
    }

    /// A name for something of the current template that has none yet.
    fn made_up(&self, label: &str) -> String {
        let name = label.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let number = if self.templates > 1 {
            self.templates.to_string()
        } else {
            String::new()
        };
        format!("{}{GENERATED}{number}", name.trim_matches('-'))
    }

    pub fn add_bucket_policy(
        &mut self,
        bucket: &str,
        origin: &Origin,
        policy: Policy,
    ) -> Result<()> {
        if bucket.ends_with("--x-s3") && policy.has_allow {
            self.doubt_grant(origin);
        }
        let elsewhere = buckets_in(&policy).flatten().find(|name| *name != bucket);
        if hole::is_in(bucket) || elsewhere.is_some() {
            let mut subject = hole::shown(bucket);
            if let Some(other) = elsewhere {
                subject += &format!(", and names {other}");
            }
            self.doubts.insert(format!("{origin}: this is the policy of {subject}, so it is not known which bucket it opens"));
        }
        if hole::is_in(bucket) {
            return Ok(());
        }
        let policy = match self.buckets.remove(bucket).flatten() {
            Some(earlier) => {
                self.note_twice(
                    &format!("the policy of {bucket}"),
                    &"an earlier input",
                    origin,
                );
                roles::either(earlier, policy)
            }
            None => policy,
        };
        self.buckets.insert(bucket.to_owned(), Some(policy));
        Ok(())
    }
}

/// For each resource of the policy, its bucket, or `None` if it may match several buckets.
fn buckets_in(policy: &Policy) -> impl Iterator<Item = Option<&str>> {
    let resources = policy
        .statements
        .iter()
        .flat_map(Statement::listed_resources);
    resources.map(|resource| {
        let (_, path) = resource.text.split_once(":s3:::")?;
        let name = path.split('/').next()?;
        let is_pattern = name.contains(['*', '?', '$']) || hole::is_in(name);
        if is_pattern { None } else { Some(name) }
    })
}

/// S3 takes a bucket policy only if every resource in it is of that bucket.
fn only_bucket_in(policy: &Policy) -> Option<String> {
    let names: BTreeSet<_> = buckets_in(policy).collect::<Option<_>>()?;
    if names.len() != 1 {
        return None;
    }
    names.first().map(|name| (*name).to_owned())
}
