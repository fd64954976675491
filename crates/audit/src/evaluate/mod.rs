//! Whether one request is allowed, by AWS's documented logic, and which statements say so.

use s3diode_types::is_account_id;

use crate::pattern::Syntax;
use crate::request::account_of;
use crate::{Caller, Context, Effect, Layer, Policy, Request, Statement, Truth, hole};

/// The policies that bear on one request. A layer that is `None` or empty restricts nothing, but
/// some identity policy or bucket policy has to grant.
#[derive(Clone, Debug, Default)]
pub struct Policies<'a> {
    pub identity: Vec<&'a Policy>,
    pub boundary: Option<&'a Policy>,
    /// The SCPs of each level of the organisation, from its root down to the account.
    pub scps: Vec<Vec<&'a Policy>>,
    /// RCPs only deny, because AWS attaches an RCP that allows everything at every level.
    pub rcps: Vec<&'a Policy>,
    pub bucket: Option<&'a Policy>,
    pub endpoint: Option<&'a Policy>,
}

/// The answer to one request.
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
    /// The caller's account is named, and then decides by its identity policies.
    Account,
    /// The caller's role is named. The role's boundary still holds.
    Role,
    /// The user or the session is named, or everyone is by `*`.
    Itself,
}

/// A policy with what it is attached to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layered<'a> {
    pub layer: Layer,
    /// For an SCP, its level in the organisation. Otherwise 0.
    level: usize,
    pub policy: &'a Policy,
}

/// Whether a statement names the caller at least as closely as each [`Naming`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Named {
    as_account: Truth,
    as_role: Truth,
    as_itself: Truth,
}

/// The decision for one caller and one owner, as a function of which statements fit the rest of a
/// request. The formula is monotonic: more Allows, or fewer Denies, never lower its value.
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
    named: Named,
}

impl<'a> Policies<'a> {
    /// Decides one request by AWS's documented logic.
    pub fn decide(&self, request: &Request) -> Decision<'a> {
        let formula = self.formula(&request.caller, &request.owner);
        let action = request.action.to_lowercase();
        let mut fitting = Vec::new();
        let mut denying = Vec::new();
        let mut applying = Vec::new();
        for term in &formula.terms {
            let statement = term.statement;
            let covers = statement.covers(&action);
            let fits = covers.and(statement.fits(&request.resource, &request.context));
            fitting.push((term, fits));
            let applies = term.applies(fits);
            if applies != Truth::No {
                applying.push(statement);
            }
            if applies == Truth::Yes && term.is_deny() {
                denying.push(statement);
            }
        }
        let is_denied = !denying.is_empty();
        Decision {
            is_allowed: formula.value(fitting.into_iter()),
            is_denied,
            statements: if is_denied { denying } else { applying },
        }
    }

    /// Every policy, in the order in which a report cites their statements.
    pub(crate) fn layers(&self) -> impl Iterator<Item = Layered<'a>> {
        let in_layer = |layer, level| {
            move |policy| Layered {
                layer,
                level,
                policy,
            }
        };
        let identity = self
            .identity
            .iter()
            .copied()
            .map(in_layer(Layer::Identity, 0));
        let boundary = self.boundary.map(in_layer(Layer::Boundary, 0));
        let scps = self
            .scps
            .iter()
            .enumerate()
            .flat_map(move |(level, policies)| {
                policies.iter().copied().map(in_layer(Layer::Scp, level))
            });
        let rcps = self.rcps.iter().copied().map(in_layer(Layer::Rcp, 0));
        let bucket = self.bucket.map(in_layer(Layer::Bucket, 0));
        let endpoint = self.endpoint.map(in_layer(Layer::Endpoint, 0));
        identity
            .chain(boundary)
            .chain(scps)
            .chain(rcps)
            .chain(bucket)
            .chain(endpoint)
    }

    /// The statements of every policy.
    pub(crate) fn statements(&self) -> impl Iterator<Item = &'a Statement> {
        self.layers().flat_map(|layered| &layered.policy.statements)
    }

    /// The formula for one caller's requests on the resources of the account `owner`.
    pub(crate) fn formula(&self, caller: &Caller, owner: &str) -> Formula<'a> {
        let is_anonymous = *caller == Caller::Anonymous;
        let has_boundary = self.boundary.is_some() && !is_anonymous;
        // As AWS documents, the organisation's policies do not bind a service-linked role.
        let is_service_linked =
            matches!(caller, Caller::Signed(arn) if arn.contains(":role/aws-service-role/"));
        let is_same_account = match caller {
            Caller::Signed(arn) => account_of(arn) == Some(owner),
            Caller::Anonymous => false,
        };
        let mut terms = Vec::new();
        for Layered {
            layer,
            level,
            policy,
        } in self.layers()
        {
            let binds_caller = match layer {
                Layer::Identity | Layer::Boundary => !is_anonymous,
                Layer::Scp => !is_anonymous && !is_service_linked,
                Layer::Rcp => !is_service_linked,
                Layer::Bucket | Layer::Endpoint | Layer::Network => true,
            };
            if !binds_caller {
                continue;
            }
            for statement in &policy.statements {
                let named = Named {
                    as_account: statement.names(caller, has_boundary, Naming::Account),
                    as_role: statement.names(caller, has_boundary, Naming::Role),
                    as_itself: statement.names(caller, has_boundary, Naming::Itself),
                };
                if named.as_account != Truth::No {
                    terms.push(Term {
                        statement,
                        layer,
                        level,
                        named,
                    });
                }
            }
        }
        Formula {
            terms,
            is_anonymous,
            is_same_account,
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
    /// Whether a request is allowed. `fitting` says how far each term fits the request, and a term
    /// that is left out does not fit.
    pub fn value<'t>(&self, fitting: impl Iterator<Item = (&'t Term<'t>, Truth)>) -> Truth {
        let mut denied = Truth::No;
        // Whether each layer allows. A layer that has no policy restricts nothing.
        let mut identity = Truth::No;
        let mut boundary = Truth::from(!self.has_boundary);
        let mut endpoint = Truth::from(!self.has_endpoint);
        // Whether the bucket's policy allows, by how closely it names the caller.
        let mut to_account = Truth::No;
        let mut to_role = Truth::No;
        let mut to_itself = Truth::No;
        // This runs for every request that is tried, so the usual case must not allocate. AWS
        // allows an organisation seven levels.
        let mut few_levels = [Truth::No; 8];
        let mut many_levels = Vec::new();
        let scps = match few_levels.get_mut(..self.scp_levels) {
            Some(levels) => levels,
            None => {
                many_levels.resize(self.scp_levels, Truth::No);
                many_levels.as_mut_slice()
            }
        };

        for (term, fits) in fitting {
            let applies = term.applies(fits);
            if term.is_deny() {
                denied = denied.or(applies);
                continue;
            }
            match term.layer {
                Layer::Identity => identity = identity.or(applies),
                Layer::Boundary => boundary = boundary.or(applies),
                Layer::Endpoint => endpoint = endpoint.or(applies),
                Layer::Scp => {
                    if let Some(level) = scps.get_mut(term.level) {
                        *level = level.or(applies);
                    }
                }
                Layer::Bucket => {
                    to_account = to_account.or(fits.and(term.named.as_account));
                    to_role = to_role.or(fits.and(term.named.as_role));
                    to_itself = to_itself.or(fits.and(term.named.as_itself));
                }
                Layer::Rcp | Layer::Network => {}
            }
        }

        let every_scp_level = Truth::all(scps.iter().copied());
        let granted = if self.is_anonymous {
            to_itself
        } else if self.is_same_account {
            // Either side may grant, and a grant to the caller itself gets past the boundary.
            let within_boundary = identity.or(to_role).and(boundary);
            within_boundary.or(to_itself).and(every_scp_level)
        } else {
            // Across accounts, both sides have to grant.
            identity.and(boundary).and(to_account).and(every_scp_level)
        };
        granted.and(endpoint).and(!denied)
    }
}

impl Term<'_> {
    pub fn is_deny(&self) -> bool {
        self.statement.effect == Effect::Deny
    }

    /// Whether the formula has the same value whichever of the two terms fits.
    pub fn counts_as(&self, other: &Self) -> bool {
        self.is_deny() == other.is_deny()
            && self.layer == other.layer
            && self.level == other.level
            && self.named == other.named
    }

    /// Whether the statement applies to the caller, given how far it fits the rest of the request.
    pub fn applies(&self, fits: Truth) -> Truth {
        fits.and(self.named.as_account)
    }
}

impl Statement {
    /// Whether the statement names the caller at least as closely as `least`.
    fn names(&self, caller: &Caller, has_boundary: bool, least: Naming) -> Truth {
        let Some(principals) = &self.principals else {
            return Truth::Yes;
        };
        if !principals.is_negated {
            return principals.test(|principal| principal_names(principal, caller, least));
        }

        // The rest is about `NotPrincipal`. As AWS documents, no exception from a Deny holds for a
        // principal that has a boundary.
        if has_boundary && self.effect == Effect::Deny {
            return Truth::Yes;
        }
        let is_signed = *caller != Caller::Anonymous;
        let mut is_named =
            principals.test(|principal| principal_names(principal, caller, Naming::Account));
        // It is not documented whether a grant to all but some gets past a boundary.
        if is_signed && least == Naming::Itself {
            is_named = is_named.and(Truth::Maybe);
        }
        // AWS checks the account, the role and the session in turn, and one of them may be
        // unlisted.
        let excepts_everyone = principals.listed.iter().any(|principal| principal == "*");
        if is_signed && self.effect == Effect::Allow && !excepts_everyone {
            is_named = is_named.or(Truth::Maybe);
        }
        is_named
    }

    /// Whether the statement is in force, and fits a request apart from its caller and its action.
    pub(crate) fn fits(&self, resource: &str, context: &Context) -> Truth {
        let conditions = Truth::all(
            self.conditions
                .iter()
                .map(|condition| condition.holds(context)),
        );
        self.in_force()
            .and(self.fits_resource(resource, context))
            .and(conditions)
    }

    pub(crate) fn fits_resource(&self, resource: &str, context: &Context) -> Truth {
        let Some(resources) = &self.resources else {
            return Truth::Yes;
        };
        resources.test(
            |template| match template.fill(context, resources.is_negated) {
                Ok(pattern) => pattern.matches(Syntax::Resource, resource),
                Err(always) => always,
            },
        )
    }

    pub(crate) fn in_force(&self) -> Truth {
        if self.doubt.is_some() {
            Truth::Maybe
        } else {
            Truth::Yes
        }
    }
}

/// Whether one listed principal names the caller at least as closely as `least`.
fn principal_names(principal: &str, caller: &Caller, least: Naming) -> Truth {
    if principal == "*" {
        return Truth::Yes;
    }
    let Caller::Signed(arn) = caller else {
        // Only `*` names an anonymous caller, and a principal that starts with a hole may be `*`.
        return Truth::maybe_if(hole::after(principal).is_some());
    };
    // AWS refuses a wildcard inside a principal, so the policy in force must say something else.
    if hole::is_in(principal) || principal.contains('*') {
        return Truth::Maybe;
    }
    let is_in_account = account_of(principal).or(Some(principal)) == account_of(arn);
    if is_account_id(principal) || principal.ends_with(":root") {
        return (is_in_account && least == Naming::Account).into();
    }
    let role = role_named_by(arn);
    if principal == arn {
        let naming = if role.is_some() {
            Naming::Role
        } else {
            Naming::Itself
        };
        return (naming >= least).into();
    }
    // The name of the caller's session is not known. An account also has only one role of a name,
    // whatever the path and the letter case, and AWS may find that role when it turns the principal
    // into an id.
    if is_in_account
        && let Some(role) = role
        && role_named_by(principal).is_some_and(|named| named.eq_ignore_ascii_case(role))
    {
        return Truth::Maybe;
    }
    // Any other ARN is someone else's. A canonical id or a unique id may be the caller's.
    Truth::maybe_if(!principal.starts_with("arn:"))
}

/// The name of the role, if the ARN is that of a role or of a role's session.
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
