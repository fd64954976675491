//! Asks every question there is for one kind of caller on one route.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::answer::{Answer, TOO_LARGE};
use super::buckets::Buckets;
use super::classes::{Class, group};
use super::findings::{Findings, Rank, Topic};
use super::keys::{Network, Scene};
use super::parties::{Home, MAX_PAIRS};
use super::prefixes;
use super::search::Question;
use crate::automaton::{Glob, Kinds, Names, Shape, TooLarge};
use crate::catalogue::{Action, Holds, Target};
use crate::report::ReadScope;
use crate::{Caller, Effect, Owner, Policies, Policy, Primitive, Statement, Truth, Who};

/// What an administrator has, and what a stranger's bucket says.
static EVERYTHING: LazyLock<Policy> = LazyLock::new(|| Policy::open(None));

#[derive(Clone, Debug)]
pub struct Survey<'a> {
    pub home: &'a Home,
    pub who: Who,
    /// The role first. For a neighbour, the roles that it is not.
    pub roles: &'a [&'a str],
    /// The role's own layers, the RCPs and the endpoint's policy.
    pub policies: Policies<'a>,
    /// The RCPs as they bind the organisation's other accounts.
    pub sibling_rcps: &'a [Policy],
    pub own_buckets: &'a Buckets<'a>,
    /// Roles of the account whose trust policies may name the role.
    pub trusting: &'a [(&'a str, &'a Policy)],
    pub network: &'a Network,
}

/// Resources that have one kind of owner and one resource policy.
#[derive(Clone, Copy)]
struct Site<'a> {
    owner: Owner,
    extent: Extent<'a>,
    policy: Option<&'a Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent<'a> {
    Bucket(&'a str),
    Role(&'a str),
    AllElse,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Everything,
    /// Without the services that have endpoints of their own.
    ThroughTheEndpoint,
    /// Only whether there is a capability.
    First,
}

impl<'a> Survey<'a> {
    pub fn everything(&self) -> Findings {
        self.run(
            &[Owner::Account, Owner::Org, Owner::Outside],
            Depth::Everything,
        )
    }

    /// Stops at the first capability.
    pub fn anything(&self, owners: &[Owner]) -> Findings {
        self.run(owners, Depth::First)
    }

    /// The same role with every right, so that the endpoint alone decides.
    #[must_use]
    pub fn at_the_endpoint(mut self) -> Self {
        self.policies = Policies {
            identity: vec![&EVERYTHING],
            endpoint: self.policies.endpoint,
            ..Policies::default()
        };
        self
    }

    /// As if every bucket and access point of the account allowed everyone.
    pub fn on_a_public_bucket(&self) -> Findings {
        let site = Site {
            owner: Owner::Account,
            extent: Extent::AllElse,
            policy: Some(&EVERYTHING),
        };
        let mut findings = Findings::default();
        // Whatever is too large here is too large for the survey itself, which says so.
        let _ = Survey {
            own_buckets: &Buckets::default(),
            ..self.clone()
        }
        .visit(
            site,
            &self.role_set(),
            Depth::ThroughTheEndpoint,
            &mut findings,
        );
        findings
    }

    /// The buckets with a policy on which the caller may be allowed something. It errs towards naming one.
    pub fn buckets_in_reach(&self) -> impl Iterator<Item = (&'a str, &'a Policy)> + use<'a> {
        let buckets = match self.roles.first() {
            Some(role) if self.who == Who::Role => {
                self.own_buckets
                    .in_reach(role, &self.policies.identity, &self.home.partition)
            }
            _ => self.own_buckets.with_policy(),
        };
        buckets.into_iter()
    }

    /// The roles that decide who the caller is.
    fn role_set(&self) -> Arc<BTreeSet<String>> {
        let count = match self.who {
            Who::Role => 1,
            Who::Neighbour => self.roles.len(),
            Who::Anonymous | Who::Foreign => 0,
        };
        Arc::new(
            self.roles
                .iter()
                .take(count)
                .map(|arn| (*arn).to_owned())
                .collect(),
        )
    }

    fn sites(&self, owners: &[Owner]) -> Vec<Site<'a>> {
        let mut sites = Vec::new();
        if owners.contains(&Owner::Account) {
            for (name, policy) in self.buckets_in_reach() {
                sites.push(Site {
                    owner: Owner::Account,
                    extent: Extent::Bucket(name),
                    policy: Some(policy),
                });
            }
            for (arn, policy) in self.trusting {
                sites.push(Site {
                    owner: Owner::Account,
                    extent: Extent::Role(arn),
                    policy: Some(policy),
                });
            }
        }
        // Anywhere else, a role gets nothing that its identity policies do not allow.
        let mut statements = self
            .policies
            .identity
            .iter()
            .flat_map(|policy| &policy.statements);
        if self.who == Who::Role && !statements.any(|statement| statement.effect == Effect::Allow) {
            return sites;
        }
        for owner in [Owner::Account, Owner::Org, Owner::Outside] {
            if owners.contains(&owner) {
                let policy = (owner != Owner::Account).then_some(&*EVERYTHING);
                sites.push(Site {
                    owner,
                    extent: Extent::AllElse,
                    policy,
                });
            }
        }
        sites
    }

    fn run(&self, owners: &[Owner], depth: Depth) -> Findings {
        let roles = self.role_set();
        let mut findings = Findings::default();
        for site in self.sites(owners) {
            if self.visit(site, &roles, depth, &mut findings).is_err() {
                findings.doubts.insert(TOO_LARGE.to_owned());
            }
            if depth == Depth::First && findings.first_witness().is_some() {
                break;
            }
        }
        findings
    }

    fn visit(
        &self,
        site: Site<'a>,
        roles: &Arc<BTreeSet<String>>,
        depth: Depth,
        findings: &mut Findings,
    ) -> Result<(), TooLarge> {
        let mut policies = Policies {
            bucket: site.policy,
            ..self.policies.clone()
        };
        match site.owner {
            Owner::Account => {}
            Owner::Org => policies.rcps = self.sibling_rcps.iter().collect(),
            Owner::Outside => policies.rcps.clear(),
        }
        if self.who != Who::Role {
            (policies.identity, policies.boundary, policies.scps) =
                (vec![&*EVERYTHING], None, Vec::new());
        }
        let statements = Vec::from_iter(
            policies
                .layers()
                .flat_map(|(.., policy)| &policy.statements),
        );
        let unknown = BTreeSet::from_iter(
            statements
                .iter()
                .flat_map(|statement| statement.unknown_actions()),
        );
        let unknown = Vec::from_iter(unknown.iter().flat_map(|name| Action::unknown(name)));
        // What a role is granted by name on an access point is reported, whatever the endpoint says.
        let names_access_point = policies
            .identity
            .iter()
            .flat_map(|policy| &policy.statements)
            .any(names_access_point);
        let takes_endpoint = |action: &Action<'_>| {
            action.passes_the_endpoint() && !(names_access_point && action.family.is_some())
        };

        let mut pairs = 0;
        for actor in self.home.actors(self.who, roles, &statements)? {
            for owner in self.home.owners(site.owner, &actor, &statements)? {
                pairs += 1;
                if pairs > MAX_PAIRS {
                    return Err(TooLarge);
                }
                let (home, network) = (self.home, self.network);
                let scene = Scene {
                    home,
                    network,
                    actor: &actor,
                    owner: &owner,
                    owner_kind: site.owner,
                };
                let is_asked = |action: &Action<'_>| {
                    site.has(action, scene) && (depth != Depth::First || action.family.is_none())
                };
                let formula = policies.formula(&actor.caller, &owner.account);
                let classes = group(&formula, &unknown, scene, |one| {
                    takes_endpoint(one) && is_asked(one)
                });
                self.ask(site, classes, depth, findings);
                if self.who == Who::Role && depth == Depth::Everything {
                    let formula = Policies {
                        endpoint: None,
                        ..policies.clone()
                    }
                    .formula(&actor.caller, &owner.account);
                    let classes = group(&formula, &unknown, scene, |one| {
                        !takes_endpoint(one) && is_asked(one)
                    });
                    self.ask(site, classes, depth, findings);
                }
            }
        }
        Ok(())
    }

    fn ask(&self, site: Site<'_>, classes: Vec<Class<'_>>, depth: Depth, findings: &mut Findings) {
        let mut on_objects = Vec::new();
        for Class { question, actions } in classes {
            if depth == Depth::First && findings.first_witness().is_some() {
                break;
            }
            let action = question.action;
            let Some(any) = self.answer(site, &question) else {
                continue;
            };
            // Of a read that may be fixed, the part that is not.
            let changeable = match action.holds {
                Holds::Anything => None,
                Holds::Version => Some(Answer::to(
                    Question {
                        skips_named_versions: true,
                        ..question
                    },
                    &any.shape,
                )),
                Holds::Location => Some(Answer::to_unnamed(question, &any.shape)),
            };
            let carries = changeable.as_ref().is_none_or(Option::is_some);
            let answer = changeable.flatten().unwrap_or(any);
            for action in &actions {
                let (is_certain, is_known) = (answer.is_certain(), action.is_known());
                let rank = Rank {
                    carries,
                    is_certain,
                    is_known,
                    is_plain: action.is_best_known(),
                };
                let topic = match action.family {
                    Some(family) => Topic::OtherGrant(self.who, family),
                    None => Topic::Capability(self.who, site.owner, action.primitive),
                };
                let evidence = || answer.evidence(action);
                findings.add(
                    topic,
                    (!action.is_placeholder()).then_some(action.name),
                    rank,
                    evidence,
                );
            }

            if action.target != Target::Object || !action.is_known() || depth == Depth::First {
                continue;
            }
            let does = |primitive| actions.iter().any(|action| action.primitive == primitive);
            if does(Primitive::Read)
                && self.who == Who::Role
                && findings.read_scope < ReadScope::Open
            {
                findings.read_scope = findings.read_scope.max(match carries {
                    false => ReadScope::VersionPinned,
                    true if Answer::to_unnamed(answer.question.clone(), &answer.shape)
                        .is_none() =>
                    {
                        ReadScope::ExactKeys
                    }
                    true => ReadScope::Open,
                });
            }
            on_objects.push((
                answer,
                does(Primitive::Read) && carries,
                does(Primitive::Write),
            ));
        }
        let reads = Vec::from_iter(
            on_objects
                .iter()
                .filter(|(_, reads, _)| *reads)
                .map(|(answer, ..)| answer),
        );
        let writes = Vec::from_iter(
            on_objects
                .iter()
                .filter(|(.., writes)| *writes)
                .map(|(answer, ..)| answer),
        );
        match prefixes::shared(&reads, &writes) {
            Ok(shared) => findings
                .prefixes
                .extend(shared.into_iter().map(|(all, one)| ((self.who, all), one))),
            Err(TooLarge) => {
                findings
                    .doubts
                    .insert(format!("not every shared prefix is named: {TOO_LARGE}"));
            }
        }
    }

    fn answer<'q>(&self, site: Site<'_>, question: &Question<'q>) -> Option<Answer<'q>> {
        let shape = self.shape(site, question);
        Answer::to(question.clone(), &shape).or_else(|| {
            // AWS's own examples grant the actions without a resource on this, though its reference says `*`.
            let every_bucket = format!("arn:{}:s3:::*", self.home.partition);
            let terms = question
                .terms
                .iter()
                .map(|(term, fits)| (*term, if term.is_deny() { *fits } else { Truth::Maybe }));
            let is_of_s3 =
                question.action.arn == "*" && question.action.lower_case.starts_with("s3:");
            let shape =
                is_of_s3.then(|| Shape::new([Glob::literal(&every_bucket)], every_bucket))?;
            Answer::to(
                Question {
                    terms: terms.collect(),
                    ..question.clone()
                },
                &shape,
            )
        })
    }

    /// The resources of a site that an action can name.
    fn shape(&self, site: Site<'_>, question: &Question<'_>) -> Shape {
        let (bucket, sample) = match site.extent {
            Extent::Role(arn) => return Shape::new([Glob::literal(arn)], arn),
            Extent::Bucket(name) => (Glob::literal(name), name),
            Extent::AllElse => {
                let own = self
                    .own_buckets
                    .first_without_policy
                    .filter(|_| site.owner == Owner::Account);
                let own = own.filter(|_| question.action.target != Target::Own);
                (
                    Glob::at_least(3, Kinds::BUCKET),
                    own.unwrap_or("any-bucket"),
                )
            }
        };
        let (mut glob, mut example) = (Glob::default(), String::new());
        for piece in question.action.arn.split("${") {
            let (name, text) = piece.split_once('}').unwrap_or(("", piece));
            let (part, shown) = match name {
                "" => (Glob::default(), ""),
                "Partition" => (
                    Glob::literal(&self.home.partition),
                    self.home.partition.as_str(),
                ),
                "Account" => (
                    Glob::literal(&question.scene.owner.account),
                    question.scene.owner.account.as_str(),
                ),
                "Region" => (Glob::at_least(1, Kinds::REGION), "us-east-1"),
                "BucketName" => (bucket.clone(), sample),
                "ObjectName" | "RoleNameWithPath" => (Glob::at_least(1, Kinds::ANY), "x"),
                _ => (Glob::at_least(1, Kinds::NOT_COLON), "x"),
            };
            glob = glob.then(part).then(Glob::literal(text));
            example.extend([shown, text]);
        }
        let mut shape = Shape::new([glob], example);
        if site.extent == Extent::AllElse && question.action.names_bucket() {
            // A bucket with a policy is a site of its own, and no bucket of the account is anyone else's.
            let names = match site.owner {
                Owner::Account => self.own_buckets.names_with_policy.clone(),
                Owner::Org | Owner::Outside => self.own_buckets.names.clone(),
            };
            let start = format!("arn:{}:s3:::", self.home.partition);
            shape.taken = Some(Names {
                start,
                names,
                has_keys: true,
            });
        }
        shape
    }
}

impl Site<'_> {
    fn has(&self, action: &Action<'_>, scene: Scene<'_>) -> bool {
        match (self.extent, action.target) {
            (Extent::Role(_), _) => action.name == "sts:AssumeRole",
            (_, Target::Object | Target::Bucket) => true,
            (Extent::Bucket(_), _) => false,
            (Extent::AllElse, Target::Own) => scene.owner.account == scene.actor.party.account,
            (Extent::AllElse, Target::Shared) => {
                scene.actor.caller != Caller::Anonymous || action.family == Some("access-points")
            }
        }
    }
}

fn names_access_point(statement: &Statement) -> bool {
    let mut resources = statement
        .resources
        .iter()
        .filter(|all| !all.is_negated)
        .flat_map(|all| &all.listed);
    statement.effect == Effect::Allow && resources.any(|one| one.text.contains(":accesspoint"))
}
