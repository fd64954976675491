//! From what each caller can do on each route, to a verdict.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use s3diode_types::Verdict;

use crate::inputs::World;
use crate::inventory::{MANAGED_POLICIES, Role};
use crate::reason::{Findings, Home, Network, Survey};
use crate::report::{Cited, Place, Subject};
use crate::request::{account_of, name_of};
use crate::subjects::Candidate;
use crate::{Effect, Owner, Policies, Policy, Who, hole, stand_ins};

const EVERY_OWNER: [Owner; 3] = [Owner::Account, Owner::Org, Owner::Outside];

pub struct Judge<'a> {
    world: &'a World,
    /// All that are audited.
    roles: Vec<&'a str>,
    /// The roles that trust each principal, by the name of its role or by `*`.
    trusting: HashMap<&'a str, Vec<(&'a str, &'a Policy)>>,
    /// A bucket whose policy grants whatever an access point's does.
    delegating: Option<&'a String>,
    /// These are the same for every role of an account.
    of_others: Mutex<HashMap<(String, Way), Once>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Way {
    /// By its place in the inventory.
    Endpoint(usize),
    Open,
    /// No endpoint was given, so only the role can be examined.
    Unknown,
}

/// Worked out by the first thread that needs it.
type Once = Arc<OnceLock<Others>>;

/// What callers other than the role can do.
struct Others {
    strangers: Findings,
    neighbours: Findings,
    /// To a bucket of the account.
    passes_strangers: bool,
}

/// What is collected about one subject.
#[derive(Default)]
struct Case {
    findings: Findings,
    routes: Vec<String>,
    doubts: BTreeSet<String>,
    notes: BTreeSet<String>,
}

impl<'a> Judge<'a> {
    pub fn new(world: &'a World, candidates: &'a [Candidate]) -> Self {
        let mut trusting = HashMap::<_, Vec<_>>::new();
        for (arn, trust) in
            world.inventory.roles.values().filter_map(|role| Some((&role.arn, role.trust.as_ref()?)))
        {
            let allows = trust.statements.iter().filter(|statement| statement.effect == Effect::Allow);
            let principals = allows.flat_map(|statement| match &statement.principals {
                Some(named) if !named.is_negated => Vec::from_iter(named.listed.iter().map(String::as_str)),
                _ => vec!["*"],
            });
            for principal in BTreeSet::from_iter(principals.filter_map(role_name)) {
                trusting.entry(principal).or_default().push((arn.as_str(), trust));
            }
        }
        let roles = candidates.iter().filter_map(|one| Some(one.role.as_ref()?.arn.as_str())).collect();
        let delegates = |policy: &Policy| {
            let allows = policy.statements.iter().filter(|one| one.effect == Effect::Allow);
            allows.flat_map(|one| &one.conditions).any(|one| one.key.contains("accesspoint"))
        };
        let mut buckets = world.inventory.buckets.iter();
        let delegating =
            buckets.find_map(|(name, policy)| policy.as_ref().is_some_and(delegates).then_some(name));
        Self { world, roles, trusting, delegating, of_others: Mutex::default() }
    }

    pub fn subject(&self, candidate: &Candidate) -> Subject {
        let (inventory, Candidate { role, ways, .. }) = (&self.world.inventory, candidate);
        let mut case = Case {
            doubts: candidate.doubts.iter().chain(&ways.doubts).cloned().collect(),
            ..Case::default()
        };
        let account = role.as_ref().and_then(|role| account_of(&role.arn)).unwrap_or(&inventory.home.account);
        let home = Home { account: account.to_owned(), ..inventory.home.clone() };
        let (identity, boundary) =
            role.as_ref().map(|role| self.policies_of(role, &mut case)).unwrap_or_default();
        let arn = Vec::from_iter(role.iter().map(|role| role.arn.as_str()));
        let names = arn.iter().map(|arn| name_of(arn)).chain(["*"]);
        let trusting = names.filter_map(|name| self.trusting.get(name)).flatten();
        let trusting = Vec::from_iter(trusting.filter(|(other, _)| !arn.contains(other)).copied());
        let no_buckets = Default::default();
        let survey = Survey {
            home: &home,
            who: Who::Role,
            roles: &arn,
            policies: Policies {
                identity: identity.iter().map(Arc::as_ref).collect(),
                boundary: boundary.as_deref(),
                scps: vec![self.world.scps.iter().collect()],
                rcps: self.world.rcps.iter().collect(),
                ..Policies::default()
            },
            sibling_rcps: &self.world.sibling_rcps,
            own_buckets: if account == inventory.home.account { &inventory.buckets } else { &no_buckets },
            trusting: &trusting,
            network: &Network::Internet,
        };
        if account != inventory.home.account {
            case.doubts.insert(format!(
                "it is not of the account {}; audit each account by itself",
                inventory.home.account
            ));
        }

        let mut all = Vec::from_iter(ways.endpoints.iter().map(|index| Way::Endpoint(*index)));
        all.extend(ways.open.as_ref().map(|_| Way::Open));
        if all.is_empty() {
            case.doubts.insert(
                "no S3 endpoint is on its way, so nothing shows what other credentials, or none, can do"
                    .into(),
            );
            all.push(Way::Unknown);
        } else if !self.world.only_route && ways.open.is_none() {
            case.doubts
                .extend(ways.gaps.iter().map(|gap| format!("{gap}; show more, or vouch with --only-route")));
        }
        all.into_iter().for_each(|way| self.follow(way, candidate, &survey, &mut case));
        if !ways.other_services.is_empty() {
            let services = Vec::from_iter(ways.other_services.iter().map(String::as_str)).join(", ");
            case.notes.insert(format!("it also reaches {services}, which may carry messages too"));
        }
        let works_outside = role.as_ref().map(|_| {
            let found = survey.anything(&EVERY_OWNER);
            found.first_witness().is_some() || !found.doubts.is_empty()
        });
        self.conclude(candidate, case, works_outside)
    }

    fn policies_of(&self, role: &Role, case: &mut Case) -> (Vec<Arc<Policy>>, Option<Arc<Policy>>) {
        let World { inventory, identity, boundary, .. } = self.world;
        if !role.is_whole {
            case.doubts
                .insert("the role is not defined in the inputs, so it may have other policies".to_owned());
        }
        let mut resolve = |attached| {
            let (policy, is_carried) = inventory.resolve(attached);
            case.notes.extend(
                is_carried.then(|| format!("AWS's managed policies are from a copy: {}", *MANAGED_POLICIES)),
            );
            policy
        };
        let mut policies =
            Vec::from_iter(role.attached.iter().chain(identity).chain(&inventory.strays).map(&mut resolve));
        let mut seen = BTreeSet::new();
        policies.retain(|policy| seen.insert(Arc::as_ptr(policy)));
        (policies, boundary.as_ref().or(role.boundary.as_ref()).map(resolve))
    }

    fn follow(&self, way: Way, candidate: &Candidate, of_role: &Survey<'_>, case: &mut Case) {
        let endpoint = if let Way::Endpoint(index) = way {
            self.world.inventory.network.endpoints.get(index)
        } else {
            None
        };
        let open = candidate.ways.open.as_ref().filter(|_| way == Way::Open);
        let network = match endpoint {
            Some(endpoint) => Network::Endpoint { id: endpoint.id.clone(), vpc: endpoint.vpc.clone() },
            None if open.is_some() => Network::Internet,
            None => Network::Unknown,
        };
        let route =
            endpoint.map(|one| format!("the endpoint {}", one.name)).or(open.map(|way| way.name.clone()));
        let policies = Policies { endpoint: endpoint.map(|one| &one.policy), ..of_role.policies.clone() };
        let survey = Survey { policies, network: &network, ..of_role.clone() };

        let mut findings = if candidate.role.is_some() { survey.everything() } else { Findings::default() };
        if endpoint.is_some() && candidate.role.is_some() && !findings.reaches_strangers() {
            let passing = survey.clone().at_the_endpoint().anything(&[Owner::Outside]);
            case.doubts.extend(passing.first_witness().map(|evidence| {
                format!(
                    "the endpoint passes the role's {} on a stranger's {}; S3 denies it, but the stranger reads the \
                     request in a log. Pin aws:ResourceAccount in the endpoint policy",
                    evidence.witness.action, evidence.witness.resource
                )
            }));
            case.doubts.extend(passing.doubts);
        }
        if let Some(bucket) = self.delegating.filter(|_| endpoint.is_some())
            && survey.clone().at_the_endpoint().on_a_public_bucket().has_grant("access-points")
        {
            case.doubts
                .insert(format!("{bucket} leaves it to access points, whose policies are not examined"));
        }
        if way != Way::Unknown {
            let others = self.others(way, &survey);
            let Some(Others { strangers, neighbours, passes_strangers }) = others.get() else { return };
            findings.absorb(strangers.clone());
            case.doubts.extend(passes_strangers.then(|| {
                "the endpoint passes another account's credentials; even if S3 denies them, that account may read \
                 the request in its CloudTrail. Pin aws:PrincipalAccount in the endpoint policy"
                    .to_owned()
            }));
            if neighbours.first_witness().is_some() || !neighbours.doubts.is_empty() {
                let passes = "the endpoint passes other principals of the account";
                match candidate.is_alone {
                    true => case.doubts.insert(format!("{passes}, and the inputs have no role to examine")),
                    false => {
                        case.notes.insert(format!("{passes}, so a URL that one of them presigns would work"))
                    }
                };
            }
        }

        let unclear = stand_ins::doubt(&survey, candidate.role.as_ref());
        let of_service = endpoint
            .filter(|one| one.service.is_none())
            .map(|_| "it is not known which service the endpoint is for");
        let of_route = open.and_then(|way| way.doubt);
        unclear.into_iter().chain(of_service).chain(of_route).for_each(|reason| findings.doubt(reason));
        case.doubts.extend(unclear.into_iter().chain(of_service).map(str::to_owned));
        findings.set_route(route.as_deref(), open.map(|way| Cited::route(&way.origin)).as_ref());
        case.findings.absorb(findings);
        case.routes.extend(route);
    }

    fn others(&self, way: Way, of_role: &Survey<'_>) -> Once {
        let key = (of_role.home.account.clone(), way);
        let cell =
            self.of_others.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        cell.get_or_init(|| {
            let survey = |who| Survey { who, roles: &self.roles, trusting: &[], ..of_role.clone() };
            let mut strangers = survey(Who::Anonymous).everything();
            strangers.absorb(survey(Who::Foreign).everything());
            let neighbours = (way != Way::Open).then(|| survey(Who::Neighbour).anything(&EVERY_OWNER));
            let passes_strangers = !strangers.reaches_strangers()
                && survey(Who::Foreign).at_the_endpoint().on_a_public_bucket().first_witness().is_some();
            Others { strangers, neighbours: neighbours.unwrap_or_default(), passes_strangers }
        });
        cell
    }

    fn conclude(&self, candidate: &Candidate, mut case: Case, works_outside: Option<bool>) -> Subject {
        case.doubts.append(&mut case.findings.doubts);
        case.doubts.extend(self.world.inventory.doubts.iter().cloned());
        let read_scope = case.findings.read_scope;
        let (capabilities, other_grants, read_write_prefixes) = case.findings.into_report();
        let families =
            Vec::from_iter(BTreeSet::from_iter(other_grants.iter().map(|grant| grant.family))).join(", ");
        case.doubts.extend(
            (!families.is_empty()).then(|| format!("the audit does not follow the grants on {families}")),
        );
        let (inbound, outbound) =
            (capabilities.iter().any(|one| one.inbound), capabilities.iter().any(|one| one.outbound));
        Subject {
            name: candidate.name.clone(),
            kind: candidate.kind,
            role: candidate.role.as_ref().map(|role| role.arn.clone()),
            defined_at: candidate.origin.as_ref().map(Place::of),
            verdict: Verdict::of(inbound, outbound, !case.doubts.is_empty()),
            read_scope,
            routes: case.routes,
            capabilities,
            other_grants,
            read_write_prefixes,
            credentials_work_outside_vpc: works_outside,
            doubts: Vec::from_iter(case.doubts),
            notes: Vec::from_iter(case.notes),
        }
    }
}

/// The role that a principal is, or is a session of. `*` for one that may be any.
fn role_name(principal: &str) -> Option<&str> {
    match principal.split_once(":assumed-role/") {
        _ if hole::is_in(principal) || principal.contains('*') => Some("*"),
        Some((_, session)) => session.split('/').next(),
        None => principal.contains(":role/").then(|| name_of(principal)),
    }
}
