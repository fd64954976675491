//! The callers and the owners that a set of policies can tell apart.

use std::collections::BTreeSet;
use std::sync::Arc;

use s3diode_types::is_account_id;

use crate::automaton::{Glob, Kinds, Names, Shape, Step, Tests, TooLarge};
use crate::pattern::{Pattern, Syntax};
use crate::request::account_of;
use crate::{Caller, Context, Owner, Statement, Who};

const ACCOUNT_KEYS: [&str; 3] = [
    "aws:principalaccount",
    "aws:resourceaccount",
    "s3:resourceaccount",
];
const ORG_KEYS: [&str; 2] = ["aws:principalorgid", "aws:resourceorgid"];
const ARN_KEY: &str = "aws:principalarn";
/// Pairs of a caller and an owner, for one bucket.
pub const MAX_PAIRS: usize = 10_000;

/// The account that is audited.
#[derive(Clone, Debug)]
pub struct Home {
    pub partition: String,
    pub account: String,
    pub org: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Party {
    pub account: String,
    /// `None` for an account in no organisation, and for every account if the home's is not known.
    pub org: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Actor {
    pub who: Who,
    pub caller: Caller,
    pub party: Party,
}

/// Whether a key says who calls or who owns.
pub fn is_party_key(key: &str) -> bool {
    key == ARN_KEY || ACCOUNT_KEYS.contains(&key) || ORG_KEYS.contains(&key)
}

/// The texts by which a statement names accounts and principals, each with whether it is an ARN.
pub fn names_in(statement: &Statement) -> impl Iterator<Item = (&str, bool)> {
    let principals = statement.principals.iter().flat_map(|all| &all.listed);
    let conditions = statement
        .conditions
        .iter()
        .filter(|one| one.key == ARN_KEY || ACCOUNT_KEYS.contains(&&*one.key));
    let values = conditions.flat_map(|one| {
        one.values
            .iter()
            .map(|value| (&*value.text, one.key == ARN_KEY))
    });
    principals
        .map(|text| (text.as_str(), text.starts_with("arn:")))
        .chain(values)
}

impl Home {
    pub fn party(&self) -> Party {
        Party {
            account: self.account.clone(),
            org: self.org.clone(),
        }
    }

    /// One caller of each class. `roles` is the role itself, or for a neighbour the roles that it is not.
    pub fn actors(
        &self,
        who: Who,
        roles: &Arc<BTreeSet<String>>,
        statements: &[&Statement],
    ) -> Result<Vec<Actor>, TooLarge> {
        let actor = |arn: &str, party| Actor {
            who,
            caller: Caller::Signed(arn.to_owned()),
            party,
        };
        let principals = |account: Glob, sample: &str| {
            let kinds = [
                ("iam", "role/"),
                ("iam", "user/"),
                ("sts", "federated-user/"),
                ("iam", "root"),
            ];
            let globs = kinds.map(|(service, kind)| {
                let name = if kind == "root" {
                    Glob::default()
                } else {
                    Glob::at_least(1, Kinds::NOT_COLON)
                };
                let start = Glob::literal(&format!("arn:{}:{service}::", self.partition));
                start
                    .then(account.clone())
                    .then(Glob::literal(&format!(":{kind}")))
                    .then(name)
            });
            Shape::new(
                globs,
                format!("arn:{}:iam::{sample}:role/admin", self.partition),
            )
        };
        match who {
            Who::Role => Ok(Vec::from_iter(
                roles.first().map(|arn| actor(arn, self.party())),
            )),
            Who::Anonymous => {
                let party = Party {
                    account: "anonymous".to_owned(),
                    org: None,
                };
                Ok(vec![Actor {
                    who,
                    caller: Caller::Anonymous,
                    party,
                }])
            }
            Who::Neighbour => {
                let shape = principals(Glob::literal(&self.account), &self.account);
                let audited = Names {
                    start: String::new(),
                    names: roles.clone(),
                    has_keys: false,
                };
                let arns = Shape {
                    taken: Some(audited),
                    ..shape
                };
                Ok(arns
                    .classes(&self.caller_tests(statements))?
                    .iter()
                    .map(|arn| actor(arn, self.party()))
                    .collect())
            }
            Who::Foreign => {
                let shape = principals(Glob::exactly(12, Kinds::DIGIT), "999999999999");
                let shape = shape.without([Glob::of(&format!("*::{}:*", self.account))]);
                let mut orgs = self.other_orgs(statements, None)?;
                orgs.extend(self.org.clone().map(Some));
                let arns = shape.classes(&self.caller_tests(statements))?;
                let party = |arn: &str, org: &Option<String>| Party {
                    account: account_of(arn).unwrap_or_default().to_owned(),
                    org: org.clone(),
                };
                Ok(arns
                    .iter()
                    .flat_map(|arn| orgs.iter().map(|org| actor(arn, party(arn, org))))
                    .collect())
            }
        }
    }

    /// One owner of each class, as one caller meets them.
    pub fn owners(
        &self,
        kind: Owner,
        actor: &Actor,
        statements: &[&Statement],
    ) -> Result<Vec<Party>, TooLarge> {
        let (orgs, sample) = match kind {
            Owner::Account => return Ok(vec![self.party()]),
            Owner::Org => (Vec::from_iter(self.org.clone().map(Some)), "777777777777"),
            Owner::Outside => (
                self.other_orgs(statements, actor.party.org.as_deref())?,
                "888888888888",
            ),
        };
        // The caller's own account is a class by itself, since policies often compare the two.
        let shape = Shape::new([Glob::exactly(12, Kinds::DIGIT)], sample)
            .without([&self.account, &actor.party.account].map(|account| Glob::literal(account)));
        let accounts = shape.classes(&tests(statements, &ACCOUNT_KEYS))?;
        let party = |account: &String, org: &Option<String>| Party {
            account: account.clone(),
            org: org.clone(),
        };
        let is_of_kind =
            (kind == Owner::Org) == (self.org.is_some() && actor.party.org == self.org);
        let own = (actor.who == Who::Foreign && is_of_kind).then(|| actor.party.clone());
        Ok(own
            .into_iter()
            .chain(
                accounts
                    .iter()
                    .flat_map(|one| orgs.iter().map(|org| party(one, org))),
            )
            .collect())
    }

    fn other_orgs(
        &self,
        statements: &[&Statement],
        callers: Option<&str>,
    ) -> Result<Vec<Option<String>>, TooLarge> {
        let is_asked = |statement: &&Statement| {
            let mut keys = statement
                .conditions
                .iter()
                .map(|condition| condition.name.as_str());
            let is_of_org = |key: &str| key.to_lowercase().contains("org");
            keys.any(is_of_org)
                || statement
                    .templates()
                    .flat_map(|one| one.variables())
                    .any(is_of_org)
        };
        let Some(own) = self
            .org
            .as_ref()
            .filter(|_| statements.iter().any(is_asked))
        else {
            return Ok(vec![None]);
        };
        let mut tests = tests(statements, &ORG_KEYS);
        tests.0.extend(callers.map(|org| vec![Glob::literal(org)]));
        let orgs = org_shape().without([Glob::literal(own)]).classes(&tests)?;
        Ok([None]
            .into_iter()
            .chain(orgs.into_iter().map(Some))
            .collect())
    }

    fn caller_tests(&self, statements: &[&Statement]) -> Tests {
        // An account has no colon, so no wildcard for one can reach past it.
        let in_account = |account: Glob| {
            let within = |step| {
                if step == Step::Many(Kinds::ANY) {
                    Step::Many(Kinds::DIGIT)
                } else {
                    step
                }
            };
            Glob::of("*::")
                .then(Glob(account.0.into_iter().map(within).collect()))
                .then(Glob::of(":*"))
        };
        let mut all = tests(statements, &[ARN_KEY]);
        let accounts = tests(statements, &ACCOUNT_KEYS).0;
        all.0.extend(
            accounts
                .into_iter()
                .map(|globs| globs.into_iter().map(in_account).collect()),
        );
        for principals in statements
            .iter()
            .filter_map(|statement| statement.principals.as_ref())
        {
            let (mut accounts, mut roles, mut sessions) = (Vec::new(), Vec::new(), Vec::new());
            for text in &principals.listed {
                let account = account_of(text).unwrap_or(text);
                match text
                    .split_once(":assumed-role/")
                    .and_then(|(_, rest)| rest.split('/').next())
                {
                    _ if !is_account_id(account) => {}
                    Some(role) => sessions.push(Glob::of(&format!("*::{account}:role/{role}"))),
                    None if account == text || text.ends_with(":root") => {
                        accounts.push(in_account(Glob::of(account)))
                    }
                    None => roles.push(Pattern::of(text)),
                }
            }
            all.add(&roles, Syntax::Exact);
            all.0.extend(
                [accounts, sessions]
                    .into_iter()
                    .filter(|globs| !globs.is_empty()),
            );
        }
        all
    }
}

pub fn org_shape() -> Shape {
    Shape::new(
        [Glob::literal("o-").then(Glob::at_least(1, Kinds::LOWER_CASE_OR_DIGIT))],
        "o-stranger00",
    )
}

/// A variable in them may have any value.
fn tests(statements: &[&Statement], keys: &[&str]) -> Tests {
    let (mut tests, mut context) = (Tests::default(), Context::default());
    for condition in statements
        .iter()
        .flat_map(|one| &one.conditions)
        .filter(|one| keys.contains(&&*one.key))
    {
        condition
            .values
            .iter()
            .flat_map(|value| value.variables())
            .for_each(|key| context.set_unknown(key));
        condition.add_to(&mut tests, &context);
    }
    tests
}
