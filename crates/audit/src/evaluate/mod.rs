//! Whether one request is allowed, by AWS's documented logic, and which statements say so.

use serde::Serialize;

use s3diode_types::is_account_id;

use crate::pattern::Syntax;
use crate::request::account_of;
use crate::{Caller, Context, Effect, Policy, Request, Statement, Truth, hole};

/// The policies that bear on one request. A layer that is `None` or empty restricts nothing, except
/// that something has to grant.
#[derive(Clone, Debug, Default)]
pub struct Policies<'a> {
    pub identity: Vec<&'a Policy>,
    pub boundary: Option<&'a Policy>,
    /// For each level of the organisation, from its root down to the account.
    pub scps: Vec<Vec<&'a Policy>>,
    /// These only deny: AWS attaches one that allows everything at every level.
    pub rcps: Vec<&'a Policy>,
    pub bucket: Option<&'a Policy>,
    pub endpoint: Option<&'a Policy>,
}

#[derive(Debug)]
#[must_use]
pub struct Decision<'a> {
    pub is_allowed: Truth,
    /// Whether a Deny applies for certain.
    pub is_denied: bool,
    /// The statements that deny, if any does for certain. Otherwise all that apply or may apply.
    pub statements: Vec<&'a Statement>,
}

/// How closely a statement names the caller, which decides what else has to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Naming {
    /// The account then decides, by its identity policies.
    Account,
    /// The role's boundary still holds.
    Role,
    /// A user, a session or `*`.
    Itself,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Identity,
    Boundary,
    Scp,
    Rcp,
    Bucket,
    Endpoint,
    /// No policy, but the route or the setting that leads past the endpoint.
    Network,
}

/// The decision for one caller and one owner, as a function of which statements fit the rest of a request.
/// More Allows, or fewer Denies, never make it less.
#[derive(Clone, Debug)]
pub(crate) struct Formula<'a> {
    pub terms: Vec<Term<'a>>,
    is_anonymous: bool,
    is_same_account: bool,
    has_boundary: bool,
    has_endpoint: bool,
    scp_levels: usize,
}

/// A statement that may name the caller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term<'a> {
    pub statement: &'a Statement,
    pub layer: Layer,
    level: usize,
    /// Whether it names the caller at least as an account, as a role, and as itself.
    names: [Truth; 3],
}

impl<'a> Policies<'a> {
    pub fn decide(&self, request: &Request) -> Decision<'a> {
        let formula = self.formula(&request.caller, &request.owner);
        let action = request.action.to_lowercase();
        let fit = |term: &Term<'_>| {
            term.statement
                .covers(&action)
                .and(term.statement.fits(&request.resource, &request.context))
        };
        let fits = Vec::from_iter(formula.terms.iter().map(fit));
        let applying = || {
            formula
                .terms
                .iter()
                .zip(&fits)
                .map(|(term, fits)| (term, term.applies(*fits)))
        };
        let denies =
            |(term, applies): &(&Term<'_>, Truth)| term.is_deny() && *applies == Truth::Yes;
        let is_denied = applying().any(|one| denies(&one));
        let deciding = applying().filter(|one| {
            if is_denied {
                denies(one)
            } else {
                one.1 != Truth::No
            }
        });
        let statements = deciding.map(|(term, _)| term.statement).collect();
        let is_allowed = formula.value(formula.terms.iter().zip(fits.iter().copied()));
        Decision {
            is_allowed,
            is_denied,
            statements,
        }
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = (Layer, usize, &'a Policy)> {
        let scps = self
            .scps
            .iter()
            .enumerate()
            .flat_map(|(level, all)| all.iter().map(move |one| (level, *one)));
        (self
            .identity
            .iter()
            .map(|policy| (Layer::Identity, 0, *policy)))
        .chain(self.boundary.map(|policy| (Layer::Boundary, 0, policy)))
        .chain(scps.map(|(level, policy)| (Layer::Scp, level, policy)))
        .chain(self.rcps.iter().map(|policy| (Layer::Rcp, 0, *policy)))
        .chain(self.bucket.map(|policy| (Layer::Bucket, 0, policy)))
        .chain(self.endpoint.map(|policy| (Layer::Endpoint, 0, policy)))
    }

    pub(crate) fn formula(&self, caller: &Caller, owner: &str) -> Formula<'a> {
        let is_anonymous = *caller == Caller::Anonymous;
        let has_boundary = self.boundary.is_some() && !is_anonymous;
        // As AWS documents, the organisation's policies do not bind a service-linked role.
        let is_service_linked =
            matches!(caller, Caller::Signed(arn) if arn.contains(":role/aws-service-role/"));
        let layers = self.layers().filter(|(layer, ..)| match layer {
            Layer::Identity | Layer::Boundary => !is_anonymous,
            Layer::Scp => !is_anonymous && !is_service_linked,
            Layer::Rcp => !is_service_linked,
            Layer::Bucket | Layer::Endpoint | Layer::Network => true,
        });
        let terms = layers.flat_map(|(layer, level, policy)| {
            policy.statements.iter().map(move |statement| {
                let names = [Naming::Account, Naming::Role, Naming::Itself]
                    .map(|least| statement.names(caller, has_boundary, least));
                Term {
                    statement,
                    layer,
                    level,
                    names,
                }
            })
        });
        Formula {
            terms: terms
                .filter(|term| term.applies(Truth::Yes) != Truth::No)
                .collect(),
            is_anonymous,
            is_same_account: matches!(caller, Caller::Signed(arn) if account_of(arn) == Some(owner)),
            has_boundary,
            has_endpoint: self.endpoint.is_some(),
            scp_levels: if is_service_linked {
                0
            } else {
                self.scps.len()
            },
        }
    }
}

impl Formula<'_> {
    /// `fitting` says how far each term fits. One that is left out does not.
    pub fn value<'t>(&self, fitting: impl Iterator<Item = (&'t Term<'t>, Truth)>) -> Truth {
        let [mut denied, mut identity, mut boundary, mut endpoint] = [Truth::No; 4];
        let mut bucket = [Truth::No; 3];
        // This runs for every request that is tried, and AWS allows an organisation seven levels.
        let mut few_levels = [Truth::No; 8];
        let mut many_levels = Vec::new();
        let scps = few_levels.get_mut(..self.scp_levels).unwrap_or_else(|| {
            many_levels.resize(self.scp_levels, Truth::No);
            &mut many_levels
        });
        for (term, fits) in fitting {
            let sum = match term.layer {
                _ if term.is_deny() => Some(&mut denied),
                Layer::Identity => Some(&mut identity),
                Layer::Boundary => Some(&mut boundary),
                Layer::Endpoint => Some(&mut endpoint),
                Layer::Scp => scps.get_mut(term.level),
                Layer::Rcp | Layer::Network => None,
                Layer::Bucket => {
                    bucket
                        .iter_mut()
                        .zip(term.names)
                        .for_each(|(sum, names)| *sum = sum.or(fits.and(names)));
                    None
                }
            };
            sum.into_iter()
                .for_each(|sum| *sum = sum.or(term.applies(fits)));
        }
        let [to_account, to_role, to_itself] = bucket;
        let boundary = boundary.or((!self.has_boundary).into());
        let scps = scps.iter().copied();
        let granted = match (self.is_anonymous, self.is_same_account) {
            (true, _) => to_itself,
            (false, true) => identity
                .or(to_role)
                .and(boundary)
                .or(to_itself)
                .and(Truth::all(scps)),
            (false, false) => identity.and(boundary).and(to_account).and(Truth::all(scps)),
        };
        granted
            .and(endpoint.or((!self.has_endpoint).into()))
            .and(!denied)
    }
}

impl Term<'_> {
    pub fn is_deny(&self) -> bool {
        self.statement.effect == Effect::Deny
    }

    /// Whether the formula has the same value whichever of the two fits.
    pub fn counts_as(&self, other: &Self) -> bool {
        let part = |term: &Self| (term.is_deny(), term.layer, term.level, term.names);
        part(self) == part(other)
    }

    pub fn applies(&self, fits: Truth) -> Truth {
        let [at_all, ..] = self.names;
        fits.and(at_all)
    }
}

impl Statement {
    fn names(&self, caller: &Caller, is_bounded: bool, least: Naming) -> Truth {
        match &self.principals {
            None => Truth::Yes,
            Some(listed) if !listed.is_negated => listed.test(|one| names(one, caller, least)),
            // As AWS documents, no exception from a Deny holds for a principal that has a boundary.
            Some(_) if is_bounded && self.effect == Effect::Deny => Truth::Yes,
            Some(unlisted) => {
                // It is not documented whether a grant to all but some gets past a boundary.
                let is_unclear = least == Naming::Itself && *caller != Caller::Anonymous;
                let most = if is_unclear { Truth::Maybe } else { Truth::Yes };
                // AWS checks the account, the role and the session in turn, and one of them may be unlisted.
                let may_slip_past = self.effect == Effect::Allow
                    && *caller != Caller::Anonymous
                    && !unlisted.listed.iter().any(|one| one == "*");
                let fewest = if may_slip_past {
                    Truth::Maybe
                } else {
                    Truth::No
                };
                unlisted
                    .test(|one| names(one, caller, Naming::Account))
                    .and(most)
                    .or(fewest)
            }
        }
    }

    /// Whether it is in force, and fits a request apart from its caller and its action.
    pub(crate) fn fits(&self, resource: &str, context: &Context) -> Truth {
        let conditions = Truth::all(self.conditions.iter().map(|one| one.holds(context)));
        self.in_force()
            .and(self.fits_resource(resource, context))
            .and(conditions)
    }

    pub(crate) fn fits_resource(&self, resource: &str, context: &Context) -> Truth {
        self.resources.as_ref().map_or(Truth::Yes, |resources| {
            resources.test(|one| match one.fill(context, resources.is_negated) {
                Ok(pattern) => pattern.matches(Syntax::Resource, resource),
                Err(always) => always,
            })
        })
    }

    pub(crate) fn in_force(&self) -> Truth {
        if self.doubt.is_some() {
            Truth::Maybe
        } else {
            Truth::Yes
        }
    }
}

fn names(principal: &str, caller: &Caller, least: Naming) -> Truth {
    let Caller::Signed(arn) = caller else {
        return if hole::after(principal).is_some() {
            Truth::Maybe
        } else {
            (principal == "*").into()
        };
    };
    if principal == "*" {
        return Truth::Yes;
    }
    let role = role_named_by(arn);
    let is_in_account = account_of(principal).or(Some(principal)) == account_of(arn);
    let has_same_name = role_named_by(principal)
        .zip(role)
        .is_some_and(|(its, own)| its.eq_ignore_ascii_case(own));
    let (naming, is_caller) = match principal {
        // AWS refuses a wildcard inside a principal, so what is in force is something else.
        _ if hole::is_in(principal) || principal.contains('*') => (Naming::Itself, Truth::Maybe),
        _ if is_account_id(principal) || principal.ends_with(":root") => {
            (Naming::Account, is_in_account.into())
        }
        _ if principal == arn => (
            if role.is_some() {
                Naming::Role
            } else {
                Naming::Itself
            },
            Truth::Yes,
        ),
        // The name of the caller's session is not known. And an account has one role of a name, whatever the
        // path and the letter case, which AWS may find when it turns the principal into an id.
        _ if is_in_account && has_same_name => (Naming::Itself, Truth::Maybe),
        _ if principal.starts_with("arn:") => (Naming::Itself, Truth::No),
        // A canonical id or a unique id.
        _ => (Naming::Itself, Truth::Maybe),
    };
    is_caller.and((naming >= least).into())
}

/// The name of the role that an ARN is of, or is a session of.
pub(crate) fn role_named_by(arn: &str) -> Option<&str> {
    let (kind, path) = arn.splitn(6, ':').nth(5)?.split_once('/')?;
    match kind {
        "role" => path.rsplit('/').next(),
        "assumed-role" => path.split('/').next(),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
