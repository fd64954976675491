//! The buckets of an account, indexed so that one role's survey does not have to look at them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Bound, Deref};
use std::sync::Arc;

use s3diode_types::is_account_id;

use crate::evaluate::role_named_by;
use crate::request::name_of;
use crate::{Policy, Statement, hole};

type Policies = BTreeMap<String, Option<Policy>>;

static NONE: Policies = BTreeMap::new();

#[derive(Debug)]
pub struct Buckets<'a> {
    policies: &'a Policies,
    pub(super) names: Arc<BTreeSet<String>>,
    pub(super) names_with_policy: Arc<BTreeSet<String>>,
    pub(super) first_without_policy: Option<&'a str>,
    /// The buckets whose policies may grant to a role, by the role's name in lower case.
    granting_to: HashMap<String, Vec<&'a str>>,
    granting_to_any_role: Vec<&'a str>,
}

impl<'a> Buckets<'a> {
    pub fn new(policies: &'a Policies) -> Self {
        let mut names_with_policy = BTreeSet::new();
        let mut first_without_policy = None;
        let mut granting_to = HashMap::<_, Vec<_>>::new();
        let mut granting_to_any_role = Vec::new();
        for (name, policy) in policies {
            let Some(policy) = policy else {
                first_without_policy.get_or_insert(name.as_str());
                continue;
            };
            names_with_policy.insert(name.clone());
            for statement in policy.allows() {
                let Some(roles) = grantees(statement) else {
                    granting_to_any_role.push(name.as_str());
                    break;
                };
                for role in roles {
                    granting_to
                        .entry(role.to_lowercase())
                        .or_default()
                        .push(name.as_str());
                }
            }
        }
        Self {
            policies,
            names: Arc::new(policies.keys().cloned().collect()),
            names_with_policy: Arc::new(names_with_policy),
            first_without_policy,
            granting_to,
            granting_to_any_role,
        }
    }

    pub(super) fn with_policy(&self) -> Vec<(&'a str, &'a Policy)> {
        self.policies
            .iter()
            .filter_map(|(name, policy)| Some((name.as_str(), policy.as_ref()?)))
            .collect()
    }

    /// The buckets that have a policy, and on which the role may be allowed something. When in
    /// doubt, a bucket is included.
    pub(super) fn in_reach(
        &self,
        role: &str,
        identity: &[&Policy],
        partition: &str,
    ) -> Vec<(&'a str, &'a Policy)> {
        if self.names_with_policy.is_empty() {
            return Vec::new();
        }
        let mut names = BTreeSet::from_iter(self.granting_to_any_role.iter().copied());
        if let Some(granting) = self.granting_to.get(&name_of(role).to_lowercase()) {
            names.extend(granting);
        }

        let any_bucket = format!("arn:{partition}:s3:::");
        for statement in identity.iter().flat_map(|policy| policy.allows()) {
            if !statement.is_about_buckets() {
                continue;
            }
            let Some(resources) = statement.resources.as_ref().filter(|all| !all.is_negated) else {
                return self.with_policy();
            };
            for resource in &resources.listed {
                let start = hole::fixed_start(&resource.text);
                if any_bucket.starts_with(start) {
                    return self.with_policy();
                }
                let Some(path) = start.strip_prefix(&any_bucket) else {
                    continue;
                };
                if let Some((name, _)) = path.split_once('/') {
                    names.insert(name);
                } else if start == resource.text {
                    names.insert(path);
                } else {
                    names.extend(self.starting_with(path));
                }
            }
        }
        let with_its_policy = |name| {
            let (name, policy) = self.policies.get_key_value(name)?;
            Some((name.as_str(), policy.as_ref()?))
        };
        names.into_iter().filter_map(with_its_policy).collect()
    }

    fn starting_with(&self, start: &str) -> impl Iterator<Item = &str> {
        let from_there = self
            .names_with_policy
            .range::<str, _>((Bound::Included(start), Bound::Unbounded));
        from_there
            .map(String::as_str)
            .take_while(move |name| name.starts_with(start))
    }
}

impl Default for Buckets<'_> {
    fn default() -> Self {
        Self::new(&NONE)
    }
}

impl Deref for Buckets<'_> {
    type Target = Policies;

    fn deref(&self) -> &Policies {
        self.policies
    }
}

/// The names of the roles that an Allow may grant to without their identity policies. `None` for
/// any role.
fn grantees(statement: &Statement) -> Option<Vec<&str>> {
    for condition in &statement.conditions {
        if condition.key == "aws:principalarn" && condition.demands_a_match() {
            let names = condition
                .values
                .iter()
                .map(|value| last_segment(&value.text));
            if let Some(names) = names.collect() {
                return Some(names);
            }
        }
    }
    let principals = statement
        .principals
        .as_ref()
        .filter(|all| !all.is_negated)?;
    let mut names = Vec::new();
    for principal in &principals.listed {
        let is_exact =
            principal.starts_with("arn:") && !hole::is_in(principal) && !principal.contains('*');
        if !is_exact && !is_account_id(principal) {
            return None;
        }
        names.extend(role_named_by(principal));
    }
    Some(names)
}

/// What follows the last slash of a pattern, if that is plain text.
fn last_segment(pattern: &str) -> Option<&str> {
    let (_, name) = pattern.rsplit_once('/')?;
    let is_plain = !hole::is_in(pattern) && !pattern.contains('$') && !name.contains(['*', '?']);
    if is_plain { Some(name) } else { None }
}
