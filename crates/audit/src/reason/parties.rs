//! The callers and the owners that a set of policies can tell apart.

use std::collections::BTreeSet;
use std::sync::Arc;

use s3diode_types::is_account_id;

use crate::automaton::{Glob, Kinds, Names, Shape, Step, Tests, TooLarge};
use crate::pattern::{Pattern, Syntax};
use crate::request::{ACCOUNT_KEYS, ARN_KEY, ORG_KEYS, account_of};
use crate::{Caller, Context, Owner, Statement, Who};

/// The most pairs of a caller and an owner that are tried for one bucket.
pub const MAX_PAIRS: usize = 10_000;

/// The account that is audited.
#[derive(Clone, Debug)]
pub struct Home {
    pub partition: String,
    pub account: String,
    pub org: Option<String>,
}

/// The account of a caller or of a resource's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Party {
    pub account: String,
    /// `None` for an account in no organisation, and for every account if the home's is not known.
    pub org: Option<String>,
}

/// A caller that stands for all the callers of its class.
#[derive(Clone, Debug)]
pub struct Actor {
    pub who: Who,
    pub caller: Caller,
    pub party: Party,
}

/// A text by which a statement names an account or a principal.
#[derive(Clone, Copy, Debug)]
pub struct PartyName<'a> {
    pub text: &'a str,
    pub is_arn: bool,
}

impl<'a> PartyName<'a> {
    /// The account field of an ARN, or else the whole text.
    pub fn account(self) -> &'a str {
        if self.is_arn {
            account_of(self.text).unwrap_or(self.text)
        } else {
            self.text
        }
    }
}

/// The accounts and principals that a statement names, as principals or in conditions.
pub fn names_in(statement: &Statement) -> Vec<PartyName<'_>> {
    let mut names = Vec::new();
    for text in statement.principals.iter().flat_map(|all| &all.listed) {
        names.push(PartyName {
            text,
            is_arn: text.starts_with("arn:"),
        });
    }
    for condition in &statement.conditions {
        let is_arn = condition.key == ARN_KEY;
        if is_arn || ACCOUNT_KEYS.contains(&condition.key.as_str()) {
            for value in &condition.values {
                names.push(PartyName {
                    text: &value.text,
                    is_arn,
                });
            }
        }
    }
    names
}

impl Home {
    pub fn party(&self) -> Party {
        Party {
            account: self.account.clone(),
            org: self.org.clone(),
        }
    }

    /// One caller of each class. `roles` is the role itself, or for a neighbour the roles that it
    /// is not.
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
                let mut actors = Vec::new();
                for arn in &arns {
                    let account = account_of(arn).unwrap_or_default();
                    for org in &orgs {
                        let party = Party {
                            account: account.to_owned(),
                            org: org.clone(),
                        };
                        actors.push(actor(arn, party));
                    }
                }
                Ok(actors)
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
        let mut owners = Vec::new();
        let is_caller_in_org = self.org.is_some() && actor.party.org == self.org;
        if actor.who == Who::Foreign && is_caller_in_org == (kind == Owner::Org) {
            owners.push(actor.party.clone());
        }
        for account in &accounts {
            for org in &orgs {
                owners.push(Party {
                    account: account.clone(),
                    org: org.clone(),
                });
            }
        }
        Ok(owners)
    }

    /// One organisation of each class other than the home's. `None` stands for being in no
    /// organisation. `callers` is the caller's organisation, which is a class by itself.
    fn other_orgs(
        &self,
        statements: &[&Statement],
        callers: Option<&str>,
    ) -> Result<Vec<Option<String>>, TooLarge> {
        let mut orgs = vec![None];
        if let Some(own) = &self.org
            && statements.iter().any(|statement| uses_org_key(statement))
        {
            let mut tests = tests(statements, &ORG_KEYS);
            if let Some(org) = callers {
                tests.add_globs(vec![Glob::literal(org)]);
            }
            let classes = org_shape().without([Glob::literal(own)]).classes(&tests)?;
            orgs.extend(classes.into_iter().map(Some));
        }
        Ok(orgs)
    }

    /// The tests that tell apart the ARNs of callers whom the statements treat differently.
    fn caller_tests(&self, statements: &[&Statement]) -> Tests {
        // An account's id has no colon, so a wildcard in an id must not reach past the ARN's
        // account field.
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
        for globs in tests(statements, &ACCOUNT_KEYS).0 {
            all.0.push(globs.into_iter().map(in_account).collect());
        }
        for statement in statements {
            let Some(principals) = &statement.principals else {
                continue;
            };
            let mut accounts = Vec::new();
            let mut roles = Vec::new();
            let mut sessions = Vec::new();
            for text in &principals.listed {
                let account = account_of(text).unwrap_or(text);
                if !is_account_id(account) {
                    continue;
                }
                if let Some((_, session)) = text.split_once(":assumed-role/") {
                    let role = session.split('/').next().unwrap_or_default();
                    sessions.push(Glob::of(&format!("*::{account}:role/{role}")));
                } else if account == text || text.ends_with(":root") {
                    accounts.push(in_account(Glob::of(account)));
                } else {
                    roles.push(Pattern::of(text));
                }
            }
            all.add(&roles, Syntax::Exact);
            all.add_globs(accounts);
            all.add_globs(sessions);
        }
        all
    }
}

pub fn org_shape() -> Shape {
    Shape::new(
        [Glob::literal("o-").then(Glob::at_least(1, Kinds::LOWER_CASE_OR_DIGIT))],
        "o-outside000",
    )
}

fn uses_org_key(statement: &Statement) -> bool {
    let tested = statement
        .conditions
        .iter()
        .map(|condition| condition.name.as_str());
    tested
        .chain(statement.variables())
        .any(|key| key.to_lowercase().contains("org"))
}

/// The tests that the statements' conditions make on these keys. A variable in a condition may have
/// any value.
fn tests(statements: &[&Statement], keys: &[&str]) -> Tests {
    let mut tests = Tests::default();
    let mut context = Context::default();
    for condition in statements
        .iter()
        .flat_map(|statement| &statement.conditions)
    {
        if !keys.contains(&condition.key.as_str()) {
            continue;
        }
        for key in condition.values.iter().flat_map(|value| value.variables()) {
            context.set_unknown(key);
        }
        condition.add_to(&mut tests, &context);
    }
    tests
}
