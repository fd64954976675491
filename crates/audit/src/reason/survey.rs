//! Asks every question there is for one kind of caller on one route.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use super::answer::{Answer, TOO_LARGE};
use super::buckets::Buckets;
use super::classes::{Class, group};
use super::findings::{Findings, Rank, Topic};
use super::keys::{Network, Scenario};
use super::parties::{Home, MAX_PAIRS};
use super::prefixes;
use super::search::Question;
use crate::automaton::{Glob, Kinds, Names, Shape, TooLarge};
use crate::catalogue::{Action, Holds, Target};
use crate::report::ReadScope;
use crate::{Caller, Effect, Owner, Policies, Policy, Primitive, Statement, Truth, Who};

/// The policy that an administrator has, and that another account may give its bucket.
static EVERYTHING: LazyLock<Policy> = LazyLock::new(|| Policy::open(None));

/// One kind of caller on one route, with the policies that bind it there.
#[derive(Clone, Debug)]
pub struct Survey<'a> {
    pub home: &'a Home,
    pub who: Who,
    /// For [`Who::Role`], the role's ARN. For a neighbour, the ARNs of the roles that the neighbour
    /// is not.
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
struct ResourceSet<'a> {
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
    /// Leaves out the services that have endpoints of their own.
    ThroughTheEndpoint,
    /// Stops at the first capability.
    First,
}

/// A class of actions on objects that is allowed.
struct OnObjects<'a> {
    answer: Answer<'a>,
    /// The class has a read of something that can change.
    reads: bool,
    writes: bool,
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

    /// What the caller could do if every bucket and access point of the account allowed everyone.
    pub fn on_a_public_bucket(&self) -> Findings {
        let set = ResourceSet {
            owner: Owner::Account,
            extent: Extent::AllElse,
            policy: Some(&EVERYTHING),
        };
        let mut findings = Findings::default();
        let survey = Survey {
            own_buckets: &Buckets::default(),
            ..self.clone()
        };
        // Whatever is too large here is too large for the full survey as well, which reports it.
        let _ = survey.visit(
            set,
            &self.role_set(),
            Depth::ThroughTheEndpoint,
            &mut findings,
        );
        findings
    }

    /// The buckets with a policy on which the caller may be allowed something. When in doubt, a
    /// bucket is included.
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

    fn sets(&self, owners: &[Owner]) -> Vec<ResourceSet<'a>> {
        let mut sets = Vec::new();
        if owners.contains(&Owner::Account) {
            for (name, policy) in self.buckets_in_reach() {
                sets.push(ResourceSet {
                    owner: Owner::Account,
                    extent: Extent::Bucket(name),
                    policy: Some(policy),
                });
            }
            for (arn, policy) in self.trusting {
                sets.push(ResourceSet {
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
            return sets;
        }
        for owner in [Owner::Account, Owner::Org, Owner::Outside] {
            if owners.contains(&owner) {
                let policy = match owner {
                    Owner::Account => None,
                    Owner::Org | Owner::Outside => Some(&*EVERYTHING),
                };
                sets.push(ResourceSet {
                    owner,
                    extent: Extent::AllElse,
                    policy,
                });
            }
        }
        sets
    }

    fn run(&self, owners: &[Owner], depth: Depth) -> Findings {
        let roles = self.role_set();
        let mut findings = Findings::default();
        for set in self.sets(owners) {
            if self.visit(set, &roles, depth, &mut findings).is_err() {
                findings.doubts.insert(TOO_LARGE.to_owned());
            }
            if depth == Depth::First && findings.first_witness().is_some() {
                break;
            }
        }
        findings
    }

    /// Asks about every class of caller, owner and action on one set of resources.
    fn visit(
        &self,
        set: ResourceSet<'a>,
        roles: &Arc<BTreeSet<String>>,
        depth: Depth,
        findings: &mut Findings,
    ) -> Result<(), TooLarge> {
        let mut policies = Policies {
            bucket: set.policy,
            ..self.policies.clone()
        };
        match set.owner {
            Owner::Account => {}
            Owner::Org => policies.rcps = self.sibling_rcps.iter().collect(),
            Owner::Outside => policies.rcps.clear(),
        }
        if self.who != Who::Role {
            // Any other caller is taken to be an administrator whom nothing restricts.
            policies.identity = vec![&*EVERYTHING];
            policies.boundary = None;
            policies.scps.clear();
        }
        let statements = Vec::from_iter(policies.statements());
        let unknown = BTreeSet::from_iter(
            statements
                .iter()
                .flat_map(|statement| statement.unknown_actions()),
        );
        let unknown = Vec::from_iter(unknown.iter().flat_map(|name| Action::unknown(name)));
        // What a role is granted by name on an access point is reported, whatever the endpoint
        // says.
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
            for owner in self.home.owners(set.owner, &actor, &statements)? {
                pairs += 1;
                if pairs > MAX_PAIRS {
                    return Err(TooLarge);
                }
                let scenario = Scenario {
                    home: self.home,
                    network: self.network,
                    actor: &actor,
                    owner: &owner,
                    owner_kind: set.owner,
                };
                let is_asked = |action: &Action<'_>| {
                    set.has(action, scenario) && (depth != Depth::First || action.family.is_none())
                };
                let formula = policies.formula(&actor.caller, &owner.account);
                let classes = group(&formula, &unknown, scenario, |action| {
                    takes_endpoint(action) && is_asked(action)
                });
                self.ask(set, classes, depth, findings);
                if self.who == Who::Role && depth == Depth::Everything {
                    let formula = Policies {
                        endpoint: None,
                        ..policies.clone()
                    }
                    .formula(&actor.caller, &owner.account);
                    let classes = group(&formula, &unknown, scenario, |action| {
                        !takes_endpoint(action) && is_asked(action)
                    });
                    self.ask(set, classes, depth, findings);
                }
            }
        }
        Ok(())
    }

    fn ask(
        &self,
        set: ResourceSet<'_>,
        classes: Vec<Class<'_>>,
        depth: Depth,
        findings: &mut Findings,
    ) {
        let mut on_objects = Vec::new();
        for Class { question, actions } in classes {
            if depth == Depth::First && findings.first_witness().is_some() {
                break;
            }
            let action = question.action;
            let Some(any) = self.answer(set, &question) else {
                continue;
            };
            // A read of a pinned version or of a bucket's region carries no message. For such an
            // action, ask whether anything else can be read.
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
                let rank = Rank {
                    carries,
                    is_certain: answer.is_certain(),
                    is_known: action.is_known(),
                    is_plain: action.is_best_known(),
                };
                let topic = match action.family {
                    Some(family) => Topic::OtherGrant(self.who, family),
                    None => Topic::Capability(self.who, set.owner, action.primitive),
                };
                let name = if action.is_placeholder() {
                    None
                } else {
                    Some(action.name)
                };
                findings.add(topic, name, rank, || answer.evidence(action));
            }

            if action.target != Target::Object || !action.is_known() || depth == Depth::First {
                continue;
            }
            let does = |primitive| actions.iter().any(|action| action.primitive == primitive);
            if does(Primitive::Read)
                && self.who == Who::Role
                && findings.read_scope < ReadScope::Open
            {
                findings.read_scope = findings.read_scope.max(read_scope(&answer, carries));
            }
            on_objects.push(OnObjects {
                answer,
                reads: does(Primitive::Read) && carries,
                writes: does(Primitive::Write),
            });
        }
        self.add_shared_prefixes(&on_objects, findings);
    }

    fn add_shared_prefixes(&self, on_objects: &[OnObjects<'_>], findings: &mut Findings) {
        let mut reads = Vec::new();
        let mut writes = Vec::new();
        for allowed in on_objects {
            if allowed.reads {
                reads.push(&allowed.answer);
            }
            if allowed.writes {
                writes.push(&allowed.answer);
            }
        }
        match prefixes::shared(&reads, &writes) {
            Ok(shared) => {
                for (prefix, example) in shared {
                    findings.prefixes.insert((self.who, prefix), example);
                }
            }
            Err(TooLarge) => {
                findings
                    .doubts
                    .insert(format!("not every shared prefix is named: {TOO_LARGE}"));
            }
        }
    }

    fn answer<'q>(&self, set: ResourceSet<'_>, question: &Question<'q>) -> Option<Answer<'q>> {
        let shape = self.shape(set, question);
        let answer = Answer::to(question.clone(), &shape);
        let action = question.action;
        let has_no_resource = action.arn == "*" && action.lower_case.starts_with("s3:");
        if answer.is_some() || !has_no_resource {
            return answer;
        }
        // AWS's reference gives these actions the resource `*`, but its own examples grant them on
        // `arn:aws:s3:::*`. So an Allow on that ARN may grant them.
        let every_bucket = format!("arn:{}:s3:::*", self.home.partition);
        let shape = Shape::new([Glob::literal(&every_bucket)], every_bucket);
        let mut question = question.clone();
        for (term, fits) in &mut question.terms {
            if !term.is_deny() {
                *fits = Truth::Maybe;
            }
        }
        Answer::to(question, &shape)
    }

    /// The resources of the set that an action can name.
    fn shape(&self, set: ResourceSet<'_>, question: &Question<'_>) -> Shape {
        let (bucket, sample) = match set.extent {
            Extent::Role(arn) => return Shape::new([Glob::literal(arn)], arn),
            Extent::Bucket(name) => (Glob::literal(name), name),
            Extent::AllElse => {
                let is_of_account =
                    set.owner == Owner::Account && question.action.target != Target::Own;
                let sample = match self.own_buckets.first_without_policy {
                    Some(name) if is_of_account => name,
                    _ => "any-bucket",
                };
                (Glob::at_least(3, Kinds::BUCKET), sample)
            }
        };
        let mut glob = Glob::default();
        let mut example = String::new();
        for piece in question.action.arn.split("${") {
            let (name, text) = piece.split_once('}').unwrap_or(("", piece));
            let (part, shown) = match name {
                "" => (Glob::default(), ""),
                "Partition" => (
                    Glob::literal(&self.home.partition),
                    self.home.partition.as_str(),
                ),
                "Account" => (
                    Glob::literal(&question.scenario.owner.account),
                    question.scenario.owner.account.as_str(),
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
        if set.extent == Extent::AllElse && question.action.names_bucket() {
            // A bucket with a policy is a set of its own, and no bucket of the account is anyone
            // else's.
            let names = match set.owner {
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

impl ResourceSet<'_> {
    fn has(&self, action: &Action<'_>, scenario: Scenario<'_>) -> bool {
        match (self.extent, action.target) {
            (Extent::Role(_), _) => action.name == "sts:AssumeRole",
            (_, Target::Object | Target::Bucket) => true,
            (Extent::Bucket(_), _) => false,
            (Extent::AllElse, Target::Own) => {
                scenario.owner.account == scenario.actor.party.account
            }
            (Extent::AllElse, Target::Shared) => {
                scenario.actor.caller != Caller::Anonymous || action.family == Some("access-points")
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
    statement.effect == Effect::Allow
        && resources.any(|resource| resource.text.contains(":accesspoint"))
}

/// Which objects an allowed read reaches. `carries` is false if it reaches only pinned versions.
fn read_scope(answer: &Answer<'_>, carries: bool) -> ReadScope {
    if !carries {
        ReadScope::VersionPinned
    } else if Answer::to_unnamed(answer.question.clone(), &answer.shape).is_none() {
        ReadScope::ExactKeys
    } else {
        ReadScope::Open
    }
}
