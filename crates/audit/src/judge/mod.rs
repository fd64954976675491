//! From what each caller can do on each route, to a verdict.

mod case;
mod fixes;
pub mod ids;
mod strangers;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use self::case::Case;
use crate::inputs::World;
use crate::inventory::{Endpoint, MANAGED_POLICIES, Role};
use crate::reason::{Buckets, Findings, Home, Network, Survey};
use crate::report::{Cited, Subject, SubjectKind};
use crate::request::{account_of, name_of};
use crate::routes::{OpenWay, Ways};
use crate::stand_ins::{self, Names};
use crate::subjects::Candidate;
use crate::{Caller, Effect, Layer, Owner, Policies, Policy, Who, hole};

const EVERY_OWNER: [Owner; 3] = [Owner::Account, Owner::Org, Owner::Outside];

pub struct Judge<'a> {
    world: &'a World,
    /// All that are audited.
    roles: Vec<&'a str>,
    buckets: Buckets<'a>,
    no_buckets: Buckets<'a>,
    names_in_buckets: Names<'a>,
    /// Those of all the accounts in the inputs.
    known_buckets: &'a BTreeSet<&'a str>,
    /// The roles that trust each principal, by the lower-case name of its role or by `*`.
    trusting: HashMap<String, Vec<(&'a str, &'a Policy)>>,
    /// A bucket whose policy grants whatever an access point's does.
    delegating: Option<&'a String>,
    /// Their digest.
    all_bucket_policies: OnceLock<String>,
    /// These are the same for every role of an account. The key is that account and the endpoint's index.
    of_others: Mutex<HashMap<(String, Option<usize>), Once>>,
}

#[derive(Clone, Copy)]
enum Way<'a> {
    /// With its place in the inventory.
    Endpoint(usize, &'a Endpoint),
    Open(&'a OpenWay),
    /// The inputs show none, so only the role can be examined.
    Unknown,
}

/// Worked out by the first thread that needs it.
type Once = Arc<OnceLock<Others>>;

/// What callers other than the role can do.
struct Others {
    strangers: Findings,
    /// Anyone can set up what `strangers` found, and not just certain accounts.
    is_open_to_anyone: bool,
    neighbours: Findings,
    /// To a bucket of the account.
    passes_strangers: bool,
}

impl<'a> Judge<'a> {
    pub fn new(
        world: &'a World,
        candidates: &'a [Candidate],
        known_buckets: &'a BTreeSet<&'a str>,
    ) -> Self {
        let inventory = &world.inventory;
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
        let delegates = |policy: &Policy| {
            let allows = policy
                .statements
                .iter()
                .filter(|one| one.effect == Effect::Allow);
            allows
                .flat_map(|one| &one.conditions)
                .any(|one| one.key.contains("accesspoint"))
        };
        let mut buckets = inventory.buckets.iter();
        Self {
            world,
            roles: candidates
                .iter()
                .filter_map(|one| Some(one.role.as_ref()?.arn.as_str()))
                .collect(),
            buckets: Buckets::new(&inventory.buckets),
            no_buckets: Buckets::default(),
            names_in_buckets: Names::in_buckets(&inventory.buckets),
            known_buckets,
            trusting,
            delegating: buckets
                .find_map(|(name, policy)| policy.as_ref().is_some_and(delegates).then_some(name)),
            all_bucket_policies: OnceLock::new(),
            of_others: Mutex::default(),
        }
    }

    /// `None` for a role that was not asked for, and that has no right on S3.
    pub fn subject(&self, candidate: &Candidate) -> Option<Subject> {
        let inventory = &self.world.inventory;
        let role = candidate.role.as_ref();
        let account = role
            .and_then(|role| account_of(&role.arn))
            .unwrap_or(&inventory.home.account);
        let mut case = Case::new(candidate, account);
        let Some(ways) = &candidate.ways else {
            let subject = case.conclude(&inventory.doubts);
            return Some(Subject {
                id: ids::of(&subject, candidate, &BTreeSet::new()),
                ..subject
            });
        };

        let is_of_home = account == inventory.home.account;
        if !is_of_home {
            case.doubt(
                format!("its role is not of the account {}", inventory.home.account),
                format!("add the roles and buckets of {account} to the inputs, or give --account"),
            );
        }
        let (identity, boundary) = role
            .map(|role| self.policies_of(role, &mut case))
            .unwrap_or_default();
        let arn = Vec::from_iter(role.map(|role| role.arn.as_str()));
        let trusting = role.map(|role| self.trusting(role)).unwrap_or_default();
        let survey = Survey {
            home: &Home {
                account: account.to_owned(),
                ..inventory.home.clone()
            },
            who: Who::Role,
            roles: &arn,
            policies: Policies {
                identity: identity.iter().map(Arc::as_ref).collect(),
                boundary: boundary.as_deref(),
                scps: self
                    .world
                    .scps
                    .iter()
                    .map(|level| level.iter().collect())
                    .collect(),
                rcps: self.world.rcps.iter().collect(),
                ..Policies::default()
            },
            sibling_rcps: &self.world.sibling_rcps,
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
            case.works_outside = Some(found.first_witness().is_some() || !found.doubts.is_empty());
        }
        self.follow_all(ways, &survey, &mut case);
        if candidate.is_incidental && !case.has_rights() {
            return None;
        }
        let subject = case.conclude(&inventory.doubts);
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
        let inventory = &self.world.inventory;
        let mut layers = Vec::from_iter(
            survey
                .policies
                .layers()
                .map(|(layer, _, policy)| (layer, policy)),
        );
        for endpoint in ways
            .endpoints
            .iter()
            .filter_map(|index| inventory.network.endpoints.get(*index))
        {
            layers.push((Layer::Endpoint, &endpoint.policy));
        }
        for (layer, policy) in layers {
            described.extend(
                policy
                    .statements
                    .iter()
                    .map(|statement| ids::describe(layer, statement)),
            );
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
            .any(|one| one.caller != Who::Role && one.owner == Owner::Account)
        {
            let all = self
                .all_bucket_policies
                .get_or_init(|| ids::digest(inventory.buckets.values().flatten()));
            described.insert(all.clone());
        }
        described
    }

    fn policies_of(
        &self,
        role: &Role,
        case: &mut Case<'_>,
    ) -> (Vec<Arc<Policy>>, Option<Arc<Policy>>) {
        let World {
            inventory,
            identity,
            boundary,
            ..
        } = self.world;
        if !role.is_whole {
            case.doubt(
                "the role is not defined in the inputs, so it may have other policies".to_owned(),
                "add the role's definition to the inputs".to_owned(),
            );
        }
        let mut resolve = |attached| {
            let (policy, is_carried) = inventory.resolve(attached);
            if is_carried {
                case.notes.insert(format!(
                    "AWS's managed policies are from a copy: {}",
                    *MANAGED_POLICIES
                ));
            }
            policy
        };
        let mut policies = Vec::from_iter(
            role.attached
                .iter()
                .chain(identity)
                .chain(&inventory.strays)
                .map(&mut resolve),
        );
        let mut seen = BTreeSet::new();
        policies.retain(|policy| seen.insert(Arc::as_ptr(policy)));
        (
            policies,
            boundary.as_ref().or(role.boundary.as_ref()).map(resolve),
        )
    }

    /// The other roles whose trust policies may name this one.
    fn trusting(&self, role: &Role) -> Vec<(&'a str, &'a Policy)> {
        let by_name = self.trusting.get(&name_of(&role.arn).to_lowercase());
        let all = by_name.into_iter().chain(self.trusting.get("*")).flatten();
        all.filter(|(other, _)| *other != role.arn)
            .copied()
            .collect()
    }

    fn follow_all(&self, ways: &Ways, survey: &Survey<'_>, case: &mut Case<'_>) {
        case.add_ways(ways);
        let mut all = Vec::from_iter(ways.open.as_ref().map(Way::Open));
        for &index in &ways.endpoints {
            all.extend(
                self.world
                    .inventory
                    .network
                    .endpoints
                    .get(index)
                    .map(|one| Way::Endpoint(index, one)),
            );
        }
        // With an open way, it does not matter whether there are more.
        let needs_vouching = !self.world.only_route && ways.open.is_none();
        for gap in ways.gaps.iter().filter(|_| needs_vouching) {
            case.doubt(
                format!("{gap}; show more, or vouch with --only-route"),
                fixes::SHOW_THE_NETWORK.to_owned(),
            );
        }
        if needs_vouching
            && case.candidate.kind == SubjectKind::Role
            && case.works_outside == Some(true)
        {
            case.doubt(
                "its credentials work outside the VPC, and nothing shows where its code runs"
                    .to_owned(),
                fixes::SHOW_THE_PLACE.to_owned(),
            );
        }
        if all.is_empty() && ways.is_traced {
            if ways.doubts.is_empty() && ways.gaps.is_empty() {
                case.notes
                    .insert("the inputs show that it has no route to S3".to_owned());
            }
        } else if all.is_empty() {
            case.doubt(
                "no S3 endpoint is on its way, so nothing shows what other credentials, or none, can do"
                    .to_owned(),
                fixes::SHOW_THE_ENDPOINT.to_owned(),
            );
            all.push(Way::Unknown);
        }
        for way in all {
            self.follow(way, survey, case);
        }
    }

    fn follow(&self, way: Way<'_>, of_role: &Survey<'_>, case: &mut Case<'_>) {
        let (endpoint, network, route) = match way {
            Way::Endpoint(_, endpoint) => {
                let network = Network::Endpoint {
                    id: endpoint.id.clone(),
                    vpc: endpoint.vpc.clone(),
                };
                (
                    Some(endpoint),
                    network,
                    Some(format!("the endpoint {}", endpoint.name)),
                )
            }
            Way::Open(open) => (None, Network::Internet, Some(open.name.clone())),
            Way::Unknown => (None, Network::Unknown, None),
        };
        let policies = Policies {
            endpoint: endpoint.map(|one| &one.policy),
            ..of_role.policies.clone()
        };
        let survey = Survey {
            policies,
            network: &network,
            ..of_role.clone()
        };

        let role = case.candidate.role.as_ref();
        let mut findings = if role.is_some() {
            survey.everything()
        } else {
            Findings::default()
        };
        if findings.reaches_strangers() {
            case.is_open_to_anyone =
                case.is_open_to_anyone || strangers::is_anyone(&survey, self.known_buckets);
        }
        if let Some(endpoint) = endpoint {
            self.examine_endpoint(endpoint, &survey, &findings, case);
        }
        if !matches!(way, Way::Unknown) {
            let others = self.others(way, &survey);
            let Some(others) = others.get() else { return };
            findings.absorb(others.strangers.clone());
            case.is_open_to_anyone |= others.is_open_to_anyone;
            if let Some(endpoint) = endpoint {
                doubt_other_callers(endpoint, others, case);
            }
        }

        if let Some(unclear) = stand_ins::doubt(&survey, role, &self.names_in_buckets) {
            findings.doubt(unclear);
            case.doubt_names(unclear);
        }
        if let Some(endpoint) = endpoint.filter(|one| one.service.is_none()) {
            let unclear = "it is not known which service the endpoint is for";
            findings.doubt(unclear);
            case.doubt(
                unclear.to_owned(),
                format!("give the parameters of the endpoint at {}", endpoint.origin),
            );
        }
        let mut source = None;
        if let Way::Open(open) = way {
            open.doubt.inspect(|reason| findings.doubt(reason));
            source = Some(Cited::route(&open.origin));
        }
        findings.set_route(route.as_deref(), source.as_ref());
        if let Some(endpoint) = endpoint {
            case.add_fixes(&findings.clone().into_report().0, Some(endpoint));
        }
        case.findings.absorb(findings);
        case.routes.extend(route);
    }

    /// What an endpoint passes for the role, even where S3 then denies it.
    fn examine_endpoint(
        &self,
        endpoint: &Endpoint,
        survey: &Survey<'_>,
        found: &Findings,
        case: &mut Case<'_>,
    ) {
        if case.candidate.role.is_some() && !found.reaches_strangers() {
            let passing = survey.clone().at_the_endpoint().anything(&[Owner::Outside]);
            if let Some(evidence) = passing.first_witness() {
                let doubt = format!(
                    "the endpoint passes the role's {} on a stranger's {}; S3 denies it, but the stranger reads the \
                     request in a log. Pin aws:ResourceAccount in the endpoint policy",
                    evidence.witness.action, evidence.witness.resource
                );
                case.doubt(doubt, fixes::of_endpoint(endpoint, case.account));
            }
            case.findings.doubts.extend(passing.doubts);
        }
        if let Some(bucket) = self.delegating
            && survey
                .clone()
                .at_the_endpoint()
                .on_a_public_bucket()
                .has_grant("access-points")
        {
            case.doubt(
                format!("{bucket} leaves it to access points, whose policies are not examined"),
                format!(
                    "in the policy of the endpoint {}, name buckets as the only resources",
                    endpoint.name
                ),
            );
        }
    }

    fn others(&self, way: Way<'_>, of_role: &Survey<'_>) -> Once {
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
            let mut strangers = Findings::default();
            let mut is_open_to_anyone = false;
            for who in [Who::Anonymous, Who::Foreign] {
                let found = survey(who).everything();
                if found.first_witness().is_some() && !is_open_to_anyone {
                    is_open_to_anyone = strangers::is_anyone(&survey(who), self.known_buckets);
                }
                strangers.absorb(found);
            }
            let neighbours = endpoint
                .map(|_| survey(Who::Neighbour).anything(&EVERY_OWNER))
                .unwrap_or_default();
            let passes_strangers = !strangers.reaches_strangers()
                && survey(Who::Foreign)
                    .at_the_endpoint()
                    .on_a_public_bucket()
                    .first_witness()
                    .is_some();
            Others {
                strangers,
                is_open_to_anyone,
                neighbours,
                passes_strangers,
            }
        });
        cell
    }
}

fn doubt_other_callers(endpoint: &Endpoint, others: &Others, case: &mut Case<'_>) {
    if others.passes_strangers {
        let doubt = "the endpoint passes another account's credentials; even if S3 denies them, that account may \
                     read the request in its CloudTrail. Pin aws:PrincipalAccount in the endpoint policy";
        case.doubt(doubt.to_owned(), fixes::of_endpoint(endpoint, case.account));
    }
    if others.neighbours.first_witness().is_none() && others.neighbours.doubts.is_empty() {
        return;
    }
    let passes = "the endpoint passes other principals of the account";
    if case.candidate.is_alone {
        case.doubt(
            format!("{passes}, and the inputs have no role to examine"),
            "add the places that use this endpoint, and their roles, to the inputs".to_owned(),
        );
    } else {
        case.notes.insert(format!(
            "{passes}, so a URL that one of them presigns would work"
        ));
    }
}

/// The lower-case names of the roles that a trust policy allows, with `*` for any.
fn trusted_by(trust: &Policy) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for statement in trust
        .statements
        .iter()
        .filter(|statement| statement.effect == Effect::Allow)
    {
        match &statement.principals {
            Some(named) if !named.is_negated => {
                names.extend(
                    named
                        .listed
                        .iter()
                        .filter_map(|one| role_name(one))
                        .map(str::to_lowercase),
                );
            }
            _ => names.extend(["*".to_owned()]),
        }
    }
    names
}

/// The role that a principal is, or is a session of. `*` for one that may be any.
fn role_name(principal: &str) -> Option<&str> {
    match principal.split_once(":assumed-role/") {
        _ if hole::is_in(principal) || principal.contains('*') => Some("*"),
        Some((_, session)) => session.split('/').next(),
        None => principal.contains(":role/").then(|| name_of(principal)),
    }
}
