//! Turns what each caller can do on each way into a subject's verdict.

mod assessment;
mod fixes;
pub mod ids;
mod openness;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use self::assessment::Assessment;
use crate::inputs::AccountModel;
use crate::inventory::{Endpoint, MANAGED_POLICIES, Role};
use crate::reason::{Buckets, Findings, Home, Network, Survey};
use crate::report::{Cited, Subject, SubjectKind};
use crate::request::{account_of, name_of};
use crate::routes::{OpenWay, Ways};
use crate::stand_ins::{self, Names};
use crate::subjects::Candidate;
use crate::{Caller, Layer, Owner, Policies, Policy, Who, hole};

const EVERY_OWNER: [Owner; 3] = [Owner::Account, Owner::Org, Owner::Outside];

/// Judges the subjects of one account. Several threads share a judge.
pub struct Judge<'a> {
    model: &'a AccountModel,
    /// The ARNs of all the roles that are audited.
    roles: Vec<&'a str>,
    buckets: Buckets<'a>,
    no_buckets: Buckets<'a>,
    names_in_buckets: Names<'a>,
    /// The names of the buckets of all the accounts in the inputs.
    known_buckets: &'a BTreeSet<&'a str>,
    /// The roles that trust each principal, by the lower-case name of its role or by `*`.
    trusting: HashMap<String, Vec<(&'a str, &'a Policy)>>,
    /// A bucket whose policy grants whatever an access point's does.
    delegating: Option<&'a String>,
    /// The digest of the policies of all the account's buckets.
    all_bucket_policies: OnceLock<String>,
    /// What other callers can do is the same for every role of an account, so it is cached. The key
    /// is that account and the endpoint's index.
    of_others: Mutex<HashMap<(String, Option<usize>), SharedOthers>>,
}

#[derive(Clone, Copy)]
enum Way<'a> {
    /// An endpoint, with its index in the inventory.
    Endpoint(usize, &'a Endpoint),
    Open(&'a OpenWay),
    /// The inputs show no way, so only the role can be examined.
    Unknown,
}

/// The first thread that needs the value works it out.
type SharedOthers = Arc<OnceLock<Others>>;

/// What callers other than the role can do.
struct Others {
    /// What unsigned requests and other accounts' credentials can do.
    outsiders: Findings,
    /// Anyone can set up what `outsiders` found, and not just certain accounts.
    is_open_to_anyone: bool,
    /// What the account's other principals can do.
    neighbours: Findings,
    /// The endpoint passes another account's credentials to a bucket of this account.
    passes_foreign_credentials: bool,
}

/// The policies that are attached to a role.
#[derive(Default)]
struct RolePolicies {
    identity: Vec<Arc<Policy>>,
    boundary: Option<Arc<Policy>>,
}

impl<'a> Judge<'a> {
    pub fn new(
        model: &'a AccountModel,
        candidates: &'a [Candidate],
        known_buckets: &'a BTreeSet<&'a str>,
    ) -> Self {
        let inventory = &model.inventory;
        let mut trusting = HashMap::<_, Vec<_>>::new();
        for role in inventory.roles.values() {
            let Some(trust) = &role.trust else { continue };
            for name in trusted_by(trust) {
                trusting
                    .entry(name)
                    .or_default()
                    .push((role.arn.as_str(), trust));
            }
        }
        let delegating = inventory
            .buckets
            .iter()
            .find(|(_, policy)| policy.as_ref().is_some_and(delegates_to_access_points));
        let roles = candidates
            .iter()
            .filter_map(|candidate| candidate.role.as_ref());
        Self {
            model,
            roles: roles.map(|role| role.arn.as_str()).collect(),
            buckets: Buckets::new(&inventory.buckets),
            no_buckets: Buckets::default(),
            names_in_buckets: Names::in_buckets(&inventory.buckets),
            known_buckets,
            trusting,
            delegating: delegating.map(|(name, _)| name),
            all_bucket_policies: OnceLock::new(),
            of_others: Mutex::default(),
        }
    }

    /// `None` for a role that was not asked for, and that has no right on S3.
    pub fn subject(&self, candidate: &Candidate) -> Option<Subject> {
        let inventory = &self.model.inventory;
        let role = candidate.role.as_ref();
        let account = role
            .and_then(|role| account_of(&role.arn))
            .unwrap_or(&inventory.home.account);
        let mut assessment = Assessment::new(candidate, account);
        let Some(ways) = &candidate.ways else {
            let subject = assessment.conclude(&inventory.doubts);
            return Some(Subject {
                id: ids::of(&subject, candidate, &BTreeSet::new()),
                ..subject
            });
        };

        let is_of_home = account == inventory.home.account;
        if !is_of_home {
            assessment.doubt(
                format!("its role is not of the account {}", inventory.home.account),
                format!("add the roles and buckets of {account} to the inputs, or give --account"),
            );
        }
        let mut policies = RolePolicies::default();
        let mut arn = Vec::new();
        let mut trusting = Vec::new();
        if let Some(role) = role {
            policies = self.policies_of(role, &mut assessment);
            arn.push(role.arn.as_str());
            trusting = self.trusting(role);
        }
        let survey = Survey {
            home: &Home {
                account: account.to_owned(),
                ..inventory.home.clone()
            },
            who: Who::Role,
            roles: &arn,
            policies: Policies {
                identity: policies.identity.iter().map(Arc::as_ref).collect(),
                boundary: policies.boundary.as_deref(),
                scps: self.model.scp_levels(),
                rcps: self.model.rcps.iter().collect(),
                ..Policies::default()
            },
            sibling_rcps: &self.model.sibling_rcps,
            own_buckets: if is_of_home {
                &self.buckets
            } else {
                &self.no_buckets
            },
            trusting: &trusting,
            network: &Network::Internet,
        };
        if role.is_some() {
            let found = survey.anything(&EVERY_OWNER);
            assessment.works_outside =
                Some(found.first_witness().is_some() || !found.doubts.is_empty());
        }
        self.follow_all(ways, &survey, &mut assessment);
        if candidate.is_incidental && !assessment.has_rights() {
            return None;
        }
        let subject = assessment.conclude(&inventory.doubts);
        let statements = self.statements_behind(&subject, ways, &survey);
        Some(Subject {
            id: ids::of(&subject, candidate, &statements),
            ..subject
        })
    }

    /// The statements that say how wide a subject's channels are, as [`ids::describe`] gives them.
    fn statements_behind(
        &self,
        subject: &Subject,
        ways: &Ways,
        survey: &Survey<'_>,
    ) -> BTreeSet<String> {
        let mut described = BTreeSet::new();
        // No policy binds an open way, so no change to one should undo the subject's acceptance.
        if ways.open.is_some() {
            return described;
        }
        let inventory = &self.model.inventory;
        for layered in survey.policies.layers() {
            for statement in &layered.policy.statements {
                described.insert(ids::describe(layered.layer, statement));
            }
        }
        for (_, endpoint) in self.endpoints_on(ways) {
            for statement in &endpoint.policy.statements {
                described.insert(ids::describe(Layer::Endpoint, statement));
            }
        }
        if let Some(role) = &subject.role {
            let caller = Caller::Signed(role.clone());
            for (_, policy) in survey.buckets_in_reach() {
                let policies = Policies {
                    bucket: Some(policy),
                    ..Policies::default()
                };
                for term in policies.formula(&caller, &survey.home.account).terms {
                    described.insert(ids::describe(Layer::Bucket, term.statement));
                }
            }
        }
        // Any bucket's policy may be the next one to let another account in.
        if subject
            .capabilities
            .iter()
            .any(|capability| capability.caller != Who::Role && capability.owner == Owner::Account)
        {
            let all = self
                .all_bucket_policies
                .get_or_init(|| ids::digest(inventory.buckets.values().flatten()));
            described.insert(all.clone());
        }
        described
    }

    /// The endpoints on the way, each with its index in the inventory.
    fn endpoints_on(&self, ways: &Ways) -> Vec<(usize, &'a Endpoint)> {
        let mut endpoints = Vec::new();
        for &index in &ways.endpoints {
            if let Some(endpoint) = self.model.inventory.network.endpoints.get(index) {
                endpoints.push((index, endpoint));
            }
        }
        endpoints
    }

    fn policies_of(&self, role: &Role, assessment: &mut Assessment<'_>) -> RolePolicies {
        let inventory = &self.model.inventory;
        if !role.is_whole {
            assessment.doubt(
                "the role is not defined in the inputs, so it may have other policies".to_owned(),
                "add the role's definition to the inputs".to_owned(),
            );
        }
        let mut resolve = |attached| {
            let resolved = inventory.resolve(attached);
            if resolved.is_bundled {
                assessment.notes.insert(format!(
                    "AWS's managed policies are from a copy: {}",
                    *MANAGED_POLICIES
                ));
            }
            resolved.policy
        };
        let attached = role
            .attached
            .iter()
            .chain(&self.model.identity)
            .chain(&inventory.of_unknown_role);
        let mut identity: Vec<_> = attached.map(&mut resolve).collect();
        let mut seen = BTreeSet::new();
        identity.retain(|policy| seen.insert(Arc::as_ptr(policy)));
        let boundary = self.model.boundary.as_ref().or(role.boundary.as_ref());
        RolePolicies {
            identity,
            boundary: boundary.map(resolve),
        }
    }

    /// The other roles whose trust policies may name this one.
    fn trusting(&self, role: &Role) -> Vec<(&'a str, &'a Policy)> {
        let by_name = self.trusting.get(&name_of(&role.arn).to_lowercase());
        let all = by_name.into_iter().chain(self.trusting.get("*")).flatten();
        all.filter(|(other, _)| *other != role.arn)
            .copied()
            .collect()
    }

    fn follow_all(&self, ways: &Ways, survey: &Survey<'_>, assessment: &mut Assessment<'_>) {
        assessment.add_ways(ways);
        let mut all = Vec::from_iter(ways.open.as_ref().map(Way::Open));
        for (index, endpoint) in self.endpoints_on(ways) {
            all.push(Way::Endpoint(index, endpoint));
        }
        // With an open way, it does not matter whether there are more.
        let needs_vouching = !self.model.only_route && ways.open.is_none();
        if needs_vouching {
            for gap in &ways.gaps {
                let doubt = format!("{gap}; show more, or vouch with --only-route");
                assessment.doubt(doubt, fixes::SHOW_THE_NETWORK.to_owned());
            }
        }
        if needs_vouching
            && assessment.candidate.kind == SubjectKind::Role
            && assessment.works_outside == Some(true)
        {
            assessment.doubt(
                "its credentials work outside the VPC, and nothing shows where its code runs"
                    .to_owned(),
                fixes::SHOW_THE_WORKLOAD.to_owned(),
            );
        }
        if all.is_empty() && ways.is_traced {
            if ways.doubts.is_empty() && ways.gaps.is_empty() {
                assessment
                    .notes
                    .insert("the inputs show that it has no route to S3".to_owned());
            }
        } else if all.is_empty() {
            assessment.doubt(
                "no S3 endpoint is on its way, so nothing shows what other credentials, or none, can do"
                    .to_owned(),
                fixes::SHOW_THE_ENDPOINT.to_owned(),
            );
            all.push(Way::Unknown);
        }
        for way in all {
            self.follow(way, survey, assessment);
        }
    }

    fn follow(&self, way: Way<'_>, of_role: &Survey<'_>, assessment: &mut Assessment<'_>) {
        let endpoint = way.endpoint();
        let network = way.network();
        let route = way.name();
        let policies = Policies {
            endpoint: endpoint.map(|endpoint| &endpoint.policy),
            ..of_role.policies.clone()
        };
        let survey = Survey {
            policies,
            network: &network,
            ..of_role.clone()
        };

        let role = assessment.candidate.role.as_ref();
        let mut findings = if role.is_some() {
            survey.everything()
        } else {
            Findings::default()
        };
        if findings.reaches_outside_buckets() {
            assessment.is_open_to_anyone =
                assessment.is_open_to_anyone || openness::is_anyone(&survey, self.known_buckets);
        }
        if let Some(endpoint) = endpoint {
            self.examine_endpoint(endpoint, &survey, &findings, assessment);
        }
        if !matches!(way, Way::Unknown) {
            let others = self.others(way, &survey);
            let Some(others) = others.get() else { return };
            findings.absorb(others.outsiders.clone());
            assessment.is_open_to_anyone |= others.is_open_to_anyone;
            if let Some(endpoint) = endpoint {
                doubt_other_callers(endpoint, others, assessment);
            }
        }

        if let Some(lack) = stand_ins::lack(&survey, role, &self.names_in_buckets) {
            findings.doubt(lack.doubt());
            assessment.doubt_names(lack);
        }
        if let Some(endpoint) = endpoint
            && endpoint.service.is_none()
        {
            let unclear = "it is not known which service the endpoint is for";
            findings.doubt(unclear);
            assessment.doubt(
                unclear.to_owned(),
                format!("give the parameters of the endpoint at {}", endpoint.origin),
            );
        }
        let mut source = None;
        if let Way::Open(open) = way {
            if let Some(reason) = open.doubt {
                findings.doubt(reason);
            }
            source = Some(Cited::route(&open.origin));
        }
        findings.set_route(route.as_deref(), source.as_ref());
        if let Some(endpoint) = endpoint {
            assessment.add_fixes(&findings.capabilities(), Some(endpoint));
        }
        assessment.findings.absorb(findings);
        assessment.routes.extend(route);
    }

    /// What an endpoint passes for the role, even where S3 then denies it.
    fn examine_endpoint(
        &self,
        endpoint: &Endpoint,
        survey: &Survey<'_>,
        found: &Findings,
        assessment: &mut Assessment<'_>,
    ) {
        if assessment.candidate.role.is_some() && !found.reaches_outside_buckets() {
            let passing = survey.clone().at_the_endpoint().anything(&[Owner::Outside]);
            if let Some(evidence) = passing.first_witness() {
                let doubt = format!(
                    "the endpoint passes the role's {} on a stranger's {}; S3 denies it, but the stranger reads the \
                     request in a log. Pin aws:ResourceAccount in the endpoint policy",
                    evidence.witness.action, evidence.witness.resource
                );
                assessment.doubt(doubt, fixes::of_endpoint(endpoint, assessment.account));
            }
            assessment.findings.doubts.extend(passing.doubts);
        }
        if let Some(bucket) = self.delegating
            && survey
                .clone()
                .at_the_endpoint()
                .on_a_public_bucket()
                .has_grant("access-points")
        {
            assessment.doubt(
                format!("{bucket} leaves it to access points, whose policies are not examined"),
                format!(
                    "in the policy of the endpoint {}, name buckets as the only resources",
                    endpoint.name
                ),
            );
        }
    }

    /// What callers other than the role can do on this way. The returned cell is filled.
    fn others(&self, way: Way<'_>, of_role: &Survey<'_>) -> SharedOthers {
        let endpoint = if let Way::Endpoint(index, _) = way {
            Some(index)
        } else {
            None
        };
        let key = (of_role.home.account.clone(), endpoint);
        let cell = self
            .of_others
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_default()
            .clone();
        cell.get_or_init(|| {
            let survey = |who| Survey {
                who,
                roles: &self.roles,
                trusting: &[],
                ..of_role.clone()
            };
            let mut outsiders = Findings::default();
            let mut is_open_to_anyone = false;
            for who in [Who::Anonymous, Who::Foreign] {
                let found = survey(who).everything();
                if found.first_witness().is_some() && !is_open_to_anyone {
                    is_open_to_anyone = openness::is_anyone(&survey(who), self.known_buckets);
                }
                outsiders.absorb(found);
            }
            let mut neighbours = Findings::default();
            if endpoint.is_some() {
                neighbours = survey(Who::Neighbour).anything(&EVERY_OWNER);
            }
            let passes_foreign_credentials = !outsiders.reaches_outside_buckets()
                && survey(Who::Foreign)
                    .at_the_endpoint()
                    .on_a_public_bucket()
                    .first_witness()
                    .is_some();
            Others {
                outsiders,
                is_open_to_anyone,
                neighbours,
                passes_foreign_credentials,
            }
        });
        cell
    }
}

impl<'a> Way<'a> {
    fn endpoint(self) -> Option<&'a Endpoint> {
        match self {
            Self::Endpoint(_, endpoint) => Some(endpoint),
            Self::Open(_) | Self::Unknown => None,
        }
    }

    fn network(self) -> Network {
        match self {
            Self::Endpoint(_, endpoint) => Network::Endpoint {
                id: endpoint.id.clone(),
                vpc: endpoint.vpc.clone(),
            },
            Self::Open(_) => Network::Internet,
            Self::Unknown => Network::Unknown,
        }
    }

    fn name(self) -> Option<String> {
        match self {
            Self::Endpoint(_, endpoint) => Some(format!("the endpoint {}", endpoint.name)),
            Self::Open(open) => Some(open.name.clone()),
            Self::Unknown => None,
        }
    }
}

/// Whether a bucket's policy leaves some decisions to the policies of access points.
fn delegates_to_access_points(policy: &Policy) -> bool {
    let mut conditions = policy.allows().flat_map(|statement| &statement.conditions);
    conditions.any(|condition| condition.key.contains("accesspoint"))
}

fn doubt_other_callers(endpoint: &Endpoint, others: &Others, assessment: &mut Assessment<'_>) {
    if others.passes_foreign_credentials {
        let doubt = "the endpoint passes another account's credentials; even if S3 denies them, that account may \
                     read the request in its CloudTrail. Pin aws:PrincipalAccount in the endpoint policy";
        assessment.doubt(
            doubt.to_owned(),
            fixes::of_endpoint(endpoint, assessment.account),
        );
    }
    if others.neighbours.first_witness().is_none() && others.neighbours.doubts.is_empty() {
        return;
    }
    let passes = "the endpoint passes other principals of the account";
    if assessment.candidate.is_alone {
        assessment.doubt(
            format!("{passes}, and the inputs have no role to examine"),
            "add the workloads that use this endpoint, and their roles, to the inputs".to_owned(),
        );
    } else {
        assessment.notes.insert(format!(
            "{passes}, so a URL that one of them presigns would work"
        ));
    }
}

/// The lower-case names of the roles that a trust policy allows, with `*` for any.
fn trusted_by(trust: &Policy) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for statement in trust.allows() {
        if let Some(principals) = &statement.principals
            && !principals.is_negated
        {
            let roles = principals
                .listed
                .iter()
                .filter_map(|principal| role_name(principal));
            names.extend(roles.map(str::to_lowercase));
        } else {
            names.insert("*".to_owned());
        }
    }
    names
}

/// The name of the role that a principal is, or is a session of. `*` if the principal may be any
/// role.
fn role_name(principal: &str) -> Option<&str> {
    if hole::is_in(principal) || principal.contains('*') {
        Some("*")
    } else if let Some((_, session)) = principal.split_once(":assumed-role/") {
        session.split('/').next()
    } else if principal.contains(":role/") {
        Some(name_of(principal))
    } else {
        None
    }
}
