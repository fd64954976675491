//! What to change, for each kind of finding. Every fix is one sentence that starts with a verb.

use std::collections::{BTreeMap, BTreeSet};

use s3diode_types::text::count;

use crate::inventory::{ANY_ACCOUNT, Endpoint};
use crate::wording::{comma_separated, is_about_missing_input};
use crate::{Capability, Effect, Evidence, Layer, OtherGrant, Owner, Primitive, Who};

pub const SHOW_THE_NETWORK: &str = "add its subnets, their route tables and the VPC's endpoints to the inputs, or vouch with --only-route";
pub const SHOW_THE_ENDPOINT: &str =
    "add the workload that runs its code, with that VPC and its S3 endpoint, to the inputs";
pub const SHOW_THE_WORKLOAD: &str = "add the workload that runs its code to the inputs, deny it S3 unless aws:SourceVpce \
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

/// The fixes of one subject, each with the earliest step that needs it.
#[derive(Debug, Default)]
pub struct Fixes(BTreeMap<String, Step>);

impl Fixes {
    pub fn add(&mut self, step: Step, fix: String) {
        let earliest = self.0.entry(fix).or_insert(step);
        *earliest = step.min(*earliest);
    }

    /// While a way is open, only the fixes to the network are listed. An audit after those fixes
    /// lists the rest.
    pub fn in_order(self, is_open: bool) -> Vec<String> {
        let mut fixes = Vec::from_iter(self.0);
        fixes.retain(|(_, step)| !is_open || *step <= Step::Endpoint);
        fixes.sort_by_key(|(_, step)| *step);
        fixes.into_iter().map(|(fix, _)| fix).collect()
    }

    /// Adds the fixes for what is possible through one endpoint, or where no route is known.
    pub fn add_for(
        &mut self,
        capabilities: &[Capability],
        endpoint: Option<&Endpoint>,
        account: &str,
    ) {
        // A channel is wider if it is not just the role using the account's own buckets.
        let mut has_wider = false;
        let mut wider = Vec::new();
        let mut own_reads = Vec::new();
        let mut own_writes = Vec::new();
        for capability in capabilities {
            if !capability.is_channel() {
                continue;
            }
            let evidence = &capability.evidence;
            let is_wider = capability.caller != Who::Role || capability.owner != Owner::Account;
            has_wider |= is_wider;
            if let Some(reason) = missing_input(evidence) {
                self.add_missing_input(reason);
            } else if is_wider {
                wider.push(evidence);
            } else if capability.primitive == Primitive::Write {
                own_writes.push(evidence);
            } else {
                own_reads.push(evidence);
            }
        }

        match endpoint {
            Some(endpoint) if has_wider => self.add(Step::Endpoint, of_endpoint(endpoint, account)),
            None if !wider.is_empty() => {
                let fix = format!(
                    "require aws:ResourceAccount to be {} in {}, or name your buckets with --own-bucket",
                    shown(account),
                    statements(&wider)
                );
                self.add(Step::ForeignRights, fix);
            }
            _ => {}
        }
        self.take_away(
            &own_reads,
            "allow only pinned versions, as s3diode harden does",
        );
        self.take_away(&own_writes, "let s3diode run release its results");
    }

    fn take_away(&mut self, evidence: &[&Evidence], alternative: &str) {
        if evidence.is_empty() {
            return;
        }
        let actions = actions(evidence);
        let statements = statements(evidence);
        let fix = format!("take {actions} away from the role, in {statements}, or {alternative}");
        self.add(Step::OwnRights, fix);
    }

    fn add_missing_input(&mut self, reason: &str) {
        let fix = format!("add what is missing to the inputs: {reason}");
        self.add(Step::OwnRights, fix);
    }

    pub fn add_for_grants(&mut self, grants: &[OtherGrant]) {
        let mut families = BTreeSet::new();
        let mut evidence = Vec::new();
        for grant in grants.iter().filter(|grant| grant.caller == Who::Role) {
            if let Some(reason) = missing_input(&grant.evidence) {
                self.add_missing_input(reason);
            } else {
                families.insert(grant.family);
                evidence.push(&grant.evidence);
            }
        }
        if !families.is_empty() {
            let families = comma_separated(families);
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

/// The fix that limits an endpoint to the account's own principals and buckets.
pub fn of_endpoint(endpoint: &Endpoint, account: &str) -> String {
    let only = only_own(account);
    let origin = &endpoint.origin;
    if endpoint.is_bare() {
        let file = origin.file();
        format!("make the endpoint policy in {file} allow only {only}")
    } else if endpoint.has_policy {
        format!("make the policy of the endpoint at {origin} allow only {only}")
    } else {
        format!("give the endpoint at {origin} a policy that allows only {only}")
    }
}

/// The fix for a subject that has no endpoint yet.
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

/// The reason for a finding, if the finding may only come from a policy or a value that the inputs
/// lack.
fn missing_input(evidence: &Evidence) -> Option<&String> {
    evidence
        .reasons
        .iter()
        .find(|reason| is_about_missing_input(reason))
}

/// Names some of the actions. The witnesses' actions come first, since they are the best known.
fn actions(evidence: &[&Evidence]) -> String {
    let all = BTreeSet::from_iter(evidence.iter().flat_map(|evidence| &evidence.actions));
    let mut named = Vec::new();
    let of_witnesses = evidence.iter().map(|evidence| &evidence.witness.action);
    for action in of_witnesses.chain(all.iter().copied()) {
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
    let mut positions = BTreeSet::new();
    for cited in evidence.iter().flat_map(|evidence| &evidence.statements) {
        if cited.effect == Effect::Allow && matches!(cited.layer, Layer::Identity | Layer::Bucket) {
            let position = &cited.excerpt.position;
            let file = &position.file;
            if file.starts_with("arn:") {
                positions.insert(format!("a copy of AWS's policy {file} that replaces it"));
            } else {
                positions.insert(format!("the statement at {position}"));
            }
        }
    }
    let more = positions.len().saturating_sub(MAX_STATEMENTS_NAMED);
    let mut named = Vec::from_iter(positions.into_iter().take(MAX_STATEMENTS_NAMED));
    if more > 0 {
        named.push(count(more, "other statement"));
    }
    if named.is_empty() {
        "its policies".to_owned()
    } else {
        named.join(" and ")
    }
}
