//! What to change, for each kind of finding. Every fix is one sentence that starts with a verb.

use std::collections::{BTreeMap, BTreeSet};

use s3diode_types::text::count;

use crate::inventory::{ANY_ACCOUNT, Endpoint};
use crate::{Capability, Effect, Evidence, Layer, OtherGrant, Owner, Primitive, Who};

pub const SHOW_THE_NETWORK: &str = "add its subnets, their route tables and the VPC's endpoints to the inputs, or vouch with --only-route";
pub const SHOW_THE_ENDPOINT: &str =
    "add the place where its code runs, with that VPC and its S3 endpoint, to the inputs";
pub const SHOW_THE_PLACE: &str = "add the place where its code runs to the inputs, deny it S3 unless aws:SourceVpce \
    is your endpoint, or vouch with --only-route";

const MAX_ACTIONS_NAMED: usize = 3;
const MAX_STATEMENTS_NAMED: usize = 3;

/// The order of the fixes: first what lowers the severity most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Network,
    Account,
    Endpoint,
    /// The role's rights on the buckets of others, where no endpoint is known.
    ForeignRights,
    OwnRights,
    OtherWay,
    Evidence,
}

/// Each with the earliest step that needs it.
#[derive(Debug, Default)]
pub struct Fixes(BTreeMap<String, Step>);

impl Fixes {
    pub fn add(&mut self, step: Step, fix: String) {
        let earliest = self.0.entry(fix).or_insert(step);
        *earliest = step.min(*earliest);
    }

    /// While a way is open, only the fixes to the network count. The next audit has the rest.
    pub fn in_order(self, is_open: bool) -> Vec<String> {
        let mut fixes = Vec::from_iter(self.0);
        fixes.retain(|(_, step)| !is_open || *step <= Step::Endpoint);
        fixes.sort_by_key(|(_, step)| *step);
        fixes.into_iter().map(|(fix, _)| fix).collect()
    }

    /// For what is possible through one endpoint, or where no route is known.
    pub fn add_for(
        &mut self,
        capabilities: &[Capability],
        endpoint: Option<&Endpoint>,
        account: &str,
    ) {
        let channels = capabilities
            .iter()
            .filter(|one| one.inbound || one.outbound);
        let (own, wider): (Vec<_>, Vec<_>) =
            channels.partition(|one| one.caller == Who::Role && one.owner == Owner::Account);
        let (wider_unknown, wider_known): (Vec<_>, Vec<_>) = wider
            .iter()
            .map(|one| &one.evidence)
            .partition(|evidence| missing(evidence).is_some());
        match endpoint {
            Some(endpoint) if !wider.is_empty() => {
                self.add(Step::Endpoint, of_endpoint(endpoint, account))
            }
            None if !wider_known.is_empty() => {
                let fix = format!(
                    "require aws:ResourceAccount to be {} in {}, or name your buckets with --own-bucket",
                    shown(account),
                    statements(&wider_known)
                );
                self.add(Step::ForeignRights, fix);
            }
            _ => {}
        }

        let mut by_direction = BTreeMap::<bool, Vec<&Evidence>>::new();
        for capability in &own {
            if missing(&capability.evidence).is_none() {
                by_direction
                    .entry(capability.primitive == Primitive::Write)
                    .or_default()
                    .push(&capability.evidence);
            }
        }
        for (is_write, evidence) in by_direction {
            let otherwise = match is_write {
                true => "let s3diode run release its results",
                false => "allow only pinned versions, as s3diode harden does",
            };
            let fix = format!(
                "take {} away from the role, in {}, or {otherwise}",
                actions(&evidence),
                statements(&evidence)
            );
            self.add(Step::OwnRights, fix);
        }
        for reason in own
            .iter()
            .map(|one| &one.evidence)
            .chain(wider_unknown)
            .filter_map(missing)
        {
            self.add(
                Step::OwnRights,
                format!("add what is missing to the inputs: {reason}"),
            );
        }
    }

    pub fn add_for_grants(&mut self, grants: &[OtherGrant]) {
        let mut families = BTreeSet::new();
        let mut evidence = Vec::new();
        for grant in grants.iter().filter(|grant| grant.caller == Who::Role) {
            if let Some(reason) = missing(&grant.evidence) {
                self.add(
                    Step::OwnRights,
                    format!("add what is missing to the inputs: {reason}"),
                );
            } else {
                families.insert(grant.family);
                evidence.push(&grant.evidence);
            }
        }
        if !families.is_empty() {
            let families = Vec::from_iter(families).join(", ");
            self.add(
                Step::OtherWay,
                format!(
                    "take the grants on {families} away from the role, in {}",
                    statements(&evidence)
                ),
            );
        }
        // Limiting the endpoint to the account also ends what other callers are granted.
        let limits_endpoint = self.0.values().any(|step| *step == Step::Endpoint);
        if !limits_endpoint && grants.iter().any(|grant| grant.caller != Who::Role) {
            self.add(
                Step::Evidence,
                "in the endpoint's policy, name buckets as the only resources".to_owned(),
            );
        }
    }
}

pub fn of_endpoint(endpoint: &Endpoint, account: &str) -> String {
    let only = only_own(account);
    match (endpoint.is_bare(), endpoint.has_policy) {
        (true, _) => format!(
            "make the endpoint policy in {} allow only {only}",
            endpoint.origin.file()
        ),
        (false, true) => format!(
            "make the policy of the endpoint at {} allow only {only}",
            endpoint.origin
        ),
        (false, false) => {
            format!(
                "give the endpoint at {} a policy that allows only {only}",
                endpoint.origin
            )
        }
    }
}

/// For a subject that has no endpoint yet.
pub fn new_endpoint(account: &str) -> String {
    format!(
        "if its code needs S3, give those subnets an S3 endpoint that allows only {}",
        only_own(account)
    )
}

fn only_own(account: &str) -> String {
    format!(
        "requests whose aws:PrincipalAccount and aws:ResourceAccount are {}",
        shown(account)
    )
}

fn shown(account: &str) -> &str {
    if account == ANY_ACCOUNT {
        "your account"
    } else {
        account
    }
}

/// Why a finding may only come from a policy or a value that the inputs lack.
fn missing(evidence: &Evidence) -> Option<&String> {
    let is_missing = |reason: &&String| {
        reason.ends_with("not in the inputs") || reason.starts_with("the value of")
    };
    evidence.reasons.iter().find(is_missing)
}

/// The witnesses' own come first, since they are the best known.
fn actions(evidence: &[&Evidence]) -> String {
    let all = BTreeSet::from_iter(evidence.iter().flat_map(|one| &one.actions));
    let mut named = Vec::new();
    for action in evidence
        .iter()
        .map(|one| &one.witness.action)
        .chain(all.iter().copied())
    {
        if named.len() < MAX_ACTIONS_NAMED && !named.contains(&action.as_str()) {
            named.push(action.as_str());
        }
    }
    match all.len().saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {}", named.join(", "), count(more, "other action")),
    }
}

/// The statements that grant, in the role's policies or in a bucket's.
fn statements(evidence: &[&Evidence]) -> String {
    let mut places = BTreeSet::new();
    for cited in evidence.iter().flat_map(|one| &one.statements) {
        if cited.effect == Effect::Allow && matches!(cited.layer, Layer::Identity | Layer::Bucket) {
            let place = &cited.excerpt.place;
            places.insert(match place.file.starts_with("arn:") {
                true => format!("a copy of AWS's policy {} that replaces it", place.file),
                false => format!("the statement at {place}"),
            });
        }
    }
    let more = places.len().saturating_sub(MAX_STATEMENTS_NAMED);
    let mut named = Vec::from_iter(places.into_iter().take(MAX_STATEMENTS_NAMED));
    if more > 0 {
        named.push(count(more, "other statement"));
    }
    if named.is_empty() {
        "its policies".to_owned()
    } else {
        named.join(" and ")
    }
}
