//! Asks every question there is for one kind of caller on one route.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use super::answer::{Answer, TOO_LARGE};
use super::findings::{Findings, Rank, Topic};
use super::keys::{Network, Scene};
use super::parties::{Home, MAX_PAIRS};
use super::prefixes;
use super::search::Question;
use crate::automaton::{Glob, Kinds, Shape, TooLarge};
use crate::catalogue::{self, Action, Holds, Target};
use crate::evaluate::Formula;
use crate::report::ReadScope;
use crate::{Caller, Effect, Owner, Policies, Policy, Primitive, Statement, Truth, Who, hole};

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
    pub own_buckets: &'a BTreeMap<String, Option<Policy>>,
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
        self.run(&[Owner::Account, Owner::Org, Owner::Outside], Depth::Everything)
    }

    /// Stops at the first capability.
    pub fn anything(&self, owners: &[Owner]) -> Findings {
        self.run(owners, Depth::First)
    }

    /// The same role with every right, so that the endpoint alone decides.
    #[must_use]
    pub fn at_the_endpoint(mut self) -> Self {
        self.policies =
            Policies { identity: vec![&EVERYTHING], endpoint: self.policies.endpoint, ..Policies::default() };
        self
    }

    /// As if every bucket and access point of the account allowed everyone.
    pub fn on_a_public_bucket(&self) -> Findings {
        let site = Site { owner: Owner::Account, extent: Extent::AllElse, policy: Some(&EVERYTHING) };
        let mut findings = Findings::default();
        // Whatever is too large here is too large for the survey itself, which says so.
        let _ = Survey { own_buckets: &BTreeMap::new(), ..self.clone() }.visit(
            site,
            Depth::ThroughTheEndpoint,
            &mut findings,
        );
        findings
    }

    /// A quick test that errs towards yes. It keeps the work from growing with roles times buckets.
    fn may_reach(&self) -> impl Fn(&str, &Policy) -> bool {
        let allows = self.policies.identity.iter().flat_map(|policy| &policy.statements);
        let starts = allows.filter(|one| one.effect == Effect::Allow).flat_map(|one| match &one.resources {
            Some(all) if !all.is_negated => {
                Vec::from_iter(all.listed.iter().map(|one| hole::fixed_start(&one.text)))
            }
            _ => vec![""],
        });
        let starts = Vec::from_iter(starts);
        let role =
            self.roles.first().filter(|_| self.who == Who::Role).map(|arn| Caller::Signed((*arn).to_owned()));
        move |name, policy| {
            let objects = format!("arn:{}:s3:::{name}/", self.home.partition);
            role.as_ref().is_none_or(|role| policy.may_grant_to(role))
                || starts.iter().any(|start| objects.starts_with(start) || start.starts_with(&objects))
        }
    }

    fn run(&self, owners: &[Owner], depth: Depth) -> Findings {
        let may_reach = self.may_reach();
        let buckets = self.own_buckets.iter().filter_map(|(name, policy)| {
            Some((Extent::Bucket(name), policy.as_ref().filter(|policy| may_reach(name, policy))?))
        });
        let roles = self.trusting.iter().map(|(arn, policy)| (Extent::Role(arn), *policy));
        let named = buckets.chain(roles).map(|(extent, policy)| Site {
            owner: Owner::Account,
            extent,
            policy: Some(policy),
        });
        let others =
            [(Owner::Account, None), (Owner::Org, Some(&*EVERYTHING)), (Owner::Outside, Some(&*EVERYTHING))];
        let others = others.map(|(owner, policy)| Site { owner, extent: Extent::AllElse, policy });

        let mut findings = Findings::default();
        for site in named.chain(others).filter(|site| owners.contains(&site.owner)) {
            if self.visit(site, depth, &mut findings).is_err() {
                findings.doubts.insert(TOO_LARGE.to_owned());
            }
            if depth == Depth::First && findings.first_witness().is_some() {
                break;
            }
        }
        findings
    }

    fn visit(&self, site: Site<'a>, depth: Depth, findings: &mut Findings) -> Result<(), TooLarge> {
        let mut policies = Policies { bucket: site.policy, ..self.policies.clone() };
        match site.owner {
            Owner::Account => {}
            Owner::Org => policies.rcps = self.sibling_rcps.iter().collect(),
            Owner::Outside => policies.rcps.clear(),
        }
        if self.who != Who::Role {
            (policies.identity, policies.boundary, policies.scps) = (vec![&*EVERYTHING], None, Vec::new());
        }
        let statements = Vec::from_iter(policies.layers().flat_map(|(.., policy)| &policy.statements));
        let unknown =
            BTreeSet::from_iter(statements.iter().flat_map(|statement| statement.unknown_actions()));
        let unknown = Vec::from_iter(unknown.iter().flat_map(|name| Action::unknown(name)));
        // What a role is granted by name on an access point is reported, whatever the endpoint says.
        let names_access_point =
            policies.identity.iter().flat_map(|policy| &policy.statements).any(names_access_point);
        let takes_endpoint = |action: &Action<'_>| {
            action.passes_the_endpoint() && !(names_access_point && action.family.is_some())
        };

        let mut pairs = 0;
        for actor in self.home.actors(self.who, self.roles, &statements)? {
            for owner in self.home.owners(site.owner, &actor, &statements)? {
                pairs += 1;
                if pairs > MAX_PAIRS {
                    return Err(TooLarge);
                }
                let (home, network) = (self.home, self.network);
                let scene = Scene { home, network, actor: &actor, owner: &owner, owner_kind: site.owner };
                let is_asked = |action: &Action<'_>| {
                    site.has(action, scene) && (depth != Depth::First || action.family.is_none())
                };
                let formula = policies.formula(&actor.caller, &owner.account);
                let classes = group(&formula, &unknown, scene, |one| takes_endpoint(one) && is_asked(one));
                self.ask(site, classes, depth, findings);
                if self.who == Who::Role && depth == Depth::Everything {
                    let formula = Policies { endpoint: None, ..policies.clone() }
                        .formula(&actor.caller, &owner.account);
                    let classes =
                        group(&formula, &unknown, scene, |one| !takes_endpoint(one) && is_asked(one));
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
            let Some(any) = self.answer(site, &question) else { continue };
            // Of a read that may be fixed, the part that is not.
            let changeable = match action.holds {
                Holds::Anything => None,
                Holds::Version => {
                    Some(Answer::to(Question { skips_named_versions: true, ..question }, &any.shape))
                }
                Holds::Location => Some(Answer::to_unnamed(question, &any.shape)),
            };
            let carries = changeable.as_ref().is_none_or(Option::is_some);
            let answer = changeable.flatten().unwrap_or(any);
            for action in &actions {
                let (is_certain, is_known) = (answer.is_certain(), action.is_known());
                let rank = Rank { carries, is_certain, is_known, is_plain: action.is_best_known() };
                let topic = match action.family {
                    Some(family) => Topic::OtherGrant(self.who, family),
                    None => Topic::Capability(self.who, site.owner, action.primitive),
                };
                let evidence = || answer.evidence(action);
                findings.add(topic, (!action.is_placeholder()).then_some(action.name), rank, evidence);
            }

            if action.target != Target::Object || !action.is_known() || depth == Depth::First {
                continue;
            }
            let does = |primitive| actions.iter().any(|action| action.primitive == primitive);
            if does(Primitive::Read) && self.who == Who::Role && findings.read_scope < ReadScope::Open {
                findings.read_scope = findings.read_scope.max(match carries {
                    false => ReadScope::VersionPinned,
                    true if Answer::to_unnamed(answer.question.clone(), &answer.shape).is_none() => {
                        ReadScope::ExactKeys
                    }
                    true => ReadScope::Open,
                });
            }
            on_objects.push((answer, does(Primitive::Read) && carries, does(Primitive::Write)));
        }
        let reads =
            Vec::from_iter(on_objects.iter().filter(|(_, reads, _)| *reads).map(|(answer, ..)| answer));
        let writes =
            Vec::from_iter(on_objects.iter().filter(|(.., writes)| *writes).map(|(answer, ..)| answer));
        match prefixes::shared(&reads, &writes) {
            Ok(shared) => {
                findings.prefixes.extend(shared.into_iter().map(|(all, one)| ((self.who, all), one)))
            }
            Err(TooLarge) => {
                findings.doubts.insert(format!("not every shared prefix is named: {TOO_LARGE}"));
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
            let is_of_s3 = question.action.arn == "*" && question.action.lower_case.starts_with("s3:");
            let shape = is_of_s3.then(|| Shape::new([Glob::literal(&every_bucket)], every_bucket))?;
            Answer::to(Question { terms: terms.collect(), ..question.clone() }, &shape)
        })
    }

    /// The resources of a site that an action can name.
    fn shape(&self, site: Site<'_>, question: &Question<'_>) -> Shape {
        let is_elsewhere =
            |(_, policy): &(&String, &Option<Policy>)| policy.is_some() || site.owner != Owner::Account;
        let (bucket, sample) = match site.extent {
            Extent::Role(arn) => return Shape::new([Glob::literal(arn)], arn),
            Extent::Bucket(name) => (Glob::literal(name), name),
            Extent::AllElse => {
                let own = self
                    .own_buckets
                    .iter()
                    .find(|bucket| !is_elsewhere(bucket))
                    .map(|(name, _)| name.as_str());
                let own = own.filter(|_| question.action.target != Target::Own);
                (Glob::at_least(3, Kinds::BUCKET), own.unwrap_or("any-bucket"))
            }
        };
        let (mut glob, mut example) = (Glob::default(), String::new());
        for piece in question.action.arn.split("${") {
            let (name, text) = piece.split_once('}').unwrap_or(("", piece));
            let (part, shown) = match name {
                "" => (Glob::default(), ""),
                "Partition" => (Glob::literal(&self.home.partition), self.home.partition.as_str()),
                "Account" => {
                    (Glob::literal(&question.scene.owner.account), question.scene.owner.account.as_str())
                }
                "Region" => (Glob::at_least(1, Kinds::REGION), "us-east-1"),
                "BucketName" => (bucket.clone(), sample),
                "ObjectName" | "RoleNameWithPath" => (Glob::at_least(1, Kinds::ANY), "x"),
                _ => (Glob::at_least(1, Kinds::NOT_COLON), "x"),
            };
            glob = glob.then(part).then(Glob::literal(text));
            example.extend([shown, text]);
        }
        let is_open = site.extent == Extent::AllElse && question.action.names_bucket();
        let end = Glob::of(if question.action.target == Target::Object { "/*" } else { "" });
        let arn =
            |(name, _)| Glob::literal(&format!("arn:{}:s3:::{name}", self.home.partition)).then(end.clone());
        Shape::new([glob], example)
            .without(self.own_buckets.iter().filter(|one| is_open && is_elsewhere(one)).map(arn))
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

/// Actions that no statement tells apart, with the question for the first.
struct Class<'a> {
    question: Question<'a>,
    actions: Vec<&'a Action<'a>>,
}

/// Leaves out the actions that nothing allows.
fn group<'a>(
    formula: &'a Formula<'a>,
    unknown: &'a [Action<'a>],
    scene: Scene<'a>,
    is_asked: impl Fn(&Action<'_>) -> bool,
) -> Vec<Class<'a>> {
    let can_be_allowed = |covers: &[Truth]| {
        let allows = formula.terms.iter().zip(covers.iter().copied()).filter(|(term, _)| !term.is_deny());
        formula.value(allows) != Truth::No
    };
    let mut covers = vec![Truth::Yes; formula.terms.len()];
    if !can_be_allowed(&covers) {
        return Vec::new();
    }
    let statements = || formula.terms.iter().map(|term| term.statement);
    let tested = statements().flat_map(|one| &one.conditions).map(|one| one.key.clone());
    let variables = statements().flat_map(|one| one.templates()).flat_map(|one| one.variables());
    let keys = BTreeSet::from_iter(
        tested.chain(variables.map(str::to_lowercase)).filter(|key| catalogue::is_key_of_s3(key)),
    );

    let (mut classes, mut numbers) = (Vec::<Class<'a>>::new(), HashMap::new());
    for (index, action) in catalogue::all().iter().chain(unknown).enumerate().filter(|(_, one)| is_asked(one))
    {
        for (covers, statement) in covers.iter_mut().zip(statements()) {
            let listed = statement.in_catalogue().get(index).copied();
            *covers = listed.unwrap_or_else(|| statement.covers(&action.lower_case));
        }
        if !can_be_allowed(&covers) {
            continue;
        }
        let has_keys = Vec::from_iter(keys.iter().map(|key| action.has_key(key)));
        let likeness = (covers.clone(), has_keys, action.arn, action.target, action.holds, action.is_known());
        let number = *numbers.entry(likeness).or_insert(classes.len());
        match classes.get_mut(number) {
            Some(class) => class.actions.push(action),
            None => {
                let terms = formula
                    .terms
                    .iter()
                    .zip(covers.iter().copied())
                    .filter(|(_, covers)| *covers != Truth::No);
                let question =
                    Question { scene, action, formula, terms: terms.collect(), skips_named_versions: false };
                classes.push(Class { question, actions: vec![action] });
            }
        }
    }
    classes
}

fn names_access_point(statement: &Statement) -> bool {
    let mut resources = statement.resources.iter().filter(|all| !all.is_negated).flat_map(|all| &all.listed);
    statement.effect == Effect::Allow && resources.any(|one| one.text.contains(":accesspoint"))
}
