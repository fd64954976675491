//! Whether one request is allowed, by AWS's documented logic, and which statements say so.

use crate::policy::Choice;
use crate::{Caller, Effect, Policy, Request, Statement, Truth};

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

impl<'a> Policies<'a> {
    pub fn decide(&self, request: &Request) -> Decision<'a> {
        let is_bounded = self.boundary.is_some() && request.caller != Caller::Anonymous;
        let mut seen = Seen { request, is_bounded, applying: Vec::new() };
        let endpoint = self.endpoint.map_or(Truth::Yes, |policy| seen.grant(&[policy], Naming::Account));
        let _ = seen.grant(&self.rcps, Naming::Account);
        let bucket = self.bucket.as_slice();
        let granted = match &request.caller {
            Caller::Anonymous => seen.grant(bucket, Naming::Itself),
            Caller::Signed(arn) => {
                let organisation =
                    Truth::all(self.scps.iter().map(|level| seen.grant(level, Naming::Account)));
                let boundary =
                    self.boundary.map_or(Truth::Yes, |policy| seen.grant(&[policy], Naming::Account));
                let own = seen.grant(&self.identity, Naming::Account).and(boundary);
                organisation.and(if account_of(arn) == Some(&request.owner) {
                    own.or(seen.grant(bucket, Naming::Role).and(boundary))
                        .or(seen.grant(bucket, Naming::Itself))
                } else {
                    own.and(seen.grant(bucket, Naming::Account))
                })
            }
        };
        let denials = seen.applying.iter().filter(|(statement, _)| statement.effect == Effect::Deny);
        let denied = Truth::any(denials.map(|(_, applies)| *applies));
        seen.applying.retain(|(statement, applies)| {
            denied != Truth::Yes || (statement.effect, *applies) == (Effect::Deny, Truth::Yes)
        });
        let statements = seen.applying.into_iter().map(|(statement, _)| statement).collect();
        Decision { is_allowed: granted.and(endpoint).and(!denied), statements }
    }
}

struct Seen<'a, 'r> {
    request: &'r Request,
    is_bounded: bool,
    applying: Vec<(&'a Statement, Truth)>,
}

impl<'a> Seen<'a, '_> {
    /// Whether an Allow that names the caller at least so closely applies. It notes every Deny that does.
    fn grant(&mut self, policies: &[&'a Policy], least: Naming) -> Truth {
        let mut granted = Truth::No;
        for statement in policies.iter().flat_map(|policy| &policy.statements) {
            let is_allow = statement.effect == Effect::Allow;
            let applies = statement.applies(
                self.request,
                self.is_bounded,
                if is_allow { least } else { Naming::Account },
            );
            if applies != Truth::No && !self.applying.iter().any(|(known, _)| std::ptr::eq(*known, statement))
            {
                self.applying.push((statement, applies));
            }
            granted = granted.or(applies.and(is_allow.into()));
        }
        granted
    }
}

impl Statement {
    fn applies(&self, request: &Request, is_bounded: bool, least: Naming) -> Truth {
        let (context, action) = (&request.context, request.action.to_lowercase());
        let principal = match &self.principals {
            None => Truth::Yes,
            Some(listed) if !listed.is_negated => listed.test(|one| names(one, &request.caller, least)),
            // As AWS documents, no exception from a Deny holds for a principal that has a boundary.
            Some(_) if is_bounded && self.effect == Effect::Deny => Truth::Yes,
            Some(unlisted) => {
                // It is not documented whether a grant to all but some gets past a boundary.
                let is_unclear = least == Naming::Itself && request.caller != Caller::Anonymous;
                let most = if is_unclear { Truth::Maybe } else { Truth::Yes };
                unlisted.test(|one| names(one, &request.caller, Naming::Account)).and(most)
            }
        };
        let resource = self.resources.as_ref().map_or(Truth::Yes, |resources| {
            resources.test(|one| {
                one.check(context, resources.is_negated, |pattern| {
                    pattern.matches_resource(&request.resource)
                })
            })
        });
        let action =
            self.actions.test(|one| one.check(context, false, |pattern| pattern.matches(&action).into()));
        Truth::all(
            [principal, action, resource]
                .into_iter()
                .chain(self.conditions.iter().map(|one| one.holds(context))),
        )
    }
}

impl<T> Choice<T> {
    fn test(&self, matches: impl Fn(&T) -> Truth) -> Truth {
        Truth::any(self.listed.iter().map(matches)).negated_if(self.is_negated)
    }
}

fn account_of(arn: &str) -> Option<&str> {
    arn.split(':').nth(4)
}

fn names(principal: &str, caller: &Caller, least: Naming) -> Truth {
    let Caller::Signed(arn) = caller else { return (principal == "*").into() };
    let role = arn.split_once(":role/").and_then(|(_, path)| path.rsplit('/').next());
    let is_account_id = principal.len() == 12 && principal.bytes().all(|byte| byte.is_ascii_digit());
    let is_in_account = account_of(principal).or(Some(principal)) == account_of(arn);
    let session_of = principal.split_once(":assumed-role/").and_then(|(_, rest)| rest.split('/').next());
    let (naming, is_caller) = match principal {
        "*" => (Naming::Itself, Truth::Yes),
        _ if is_account_id || principal.ends_with(":root") => (Naming::Account, is_in_account.into()),
        _ if principal == arn => (if role.is_some() { Naming::Role } else { Naming::Itself }, Truth::Yes),
        // The name of the caller's session is not known.
        _ if is_in_account && role.is_some() && session_of == role => (Naming::Itself, Truth::Maybe),
        _ if principal.starts_with("arn:") => (Naming::Itself, Truth::No),
        // A canonical id, a unique id or a placeholder.
        _ => (Naming::Itself, Truth::Maybe),
    };
    is_caller.and((naming >= least).into())
}

#[cfg(test)]
mod tests;
