//! One tenant, and the checks of what it may do.

use std::sync::Arc;
use std::time::Duration;

use s3diode_config::Budget;
use s3diode_config::tenants::{DEFAULT_TENANT, Quotas, Right, TenantSpec};
use s3diode_engine::Record;
use s3diode_engine::served::Grants;
use s3diode_types::{Error, Result};

use super::token::{Offered, Token};

/// A caller of the control port. Every request that has passed authentication carries its
/// `Arc<Tenant>` as an extension.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub name: String,
    /// It is empty while the token file of a new tenant cannot be used.
    pub(super) tokens: Vec<Token>,
    /// It is `None` only for the tenant `default`, which may do everything.
    pub(super) bounds: Option<Arc<Bounds>>,
}

/// All that the tenants file allows to one tenant.
#[derive(Debug)]
pub(super) struct Bounds {
    pub spec: TenantSpec,
    pub grants: Grants,
}

impl Tenant {
    /// The tokens that now work for this tenant, as the secret keys of signatures.
    pub fn secrets(&self) -> Vec<&str> {
        self.tokens.iter().map(Token::secret).collect()
    }

    pub(super) fn has_token(&self, offered: &Offered) -> bool {
        self.tokens.iter().any(|token| token.is(offered))
    }

    /// Whether this is the tenant of `--token-file`, which may do everything.
    pub fn is_default(&self) -> bool {
        self.bounds.is_none()
    }

    pub fn has(&self, right: Right) -> bool {
        match &self.bounds {
            Some(bounds) => bounds.spec.rights.contains(&right),
            None => true,
        }
    }

    /// Fails with the kind `Forbidden` unless the tenant has this right.
    pub fn require(&self, right: Right) -> Result<()> {
        if self.has(right) {
            return Ok(());
        }
        let message = format!("the tenant {} lacks the right {}", self.name, right.name());
        Err(Error::forbidden(message).help("use the token of a tenant that has the right"))
    }

    /// Discarding lets nothing leave, so the right to run is enough for a tenant's own runs.
    pub fn require_right_to_discard(&self) -> Result<()> {
        if self.has(Right::Run) {
            return Ok(());
        }
        self.require(Right::Release)
    }

    /// Whether the tenant may have conversations with this interpreter.
    pub fn may_use(&self, interpreter: &str) -> bool {
        let Some(bounds) = &self.bounds else {
            return true;
        };
        let mut names = bounds.spec.interpreters.iter();
        names.any(|name| name.value == interpreter)
    }

    /// A run that a tenant does not see is absent for that tenant. Apart from `default`, a tenant that
    /// has the right to run sees only its own runs.
    pub fn sees(&self, record: &Record) -> bool {
        let Some(bounds) = &self.bounds else {
            return true;
        };
        let owner = owner_of(record);
        owner == self.name || bounds.spec.reviews.iter().any(|name| name == owner)
    }

    /// Whether the tenant may treat a run or a freeze of this owner as its own.
    pub fn acts_as(&self, owner: &str) -> bool {
        self.is_default() || self.name == owner
    }

    /// The tenant's places and required rules. `default` has those of the server.
    pub fn grants(&self) -> Option<&Grants> {
        Some(&self.bounds.as_ref()?.grants)
    }

    /// `default` has only the server's limits.
    pub fn quotas(&self) -> Option<Quotas> {
        Some(self.bounds.as_ref()?.spec.quotas)
    }

    /// The budget to which the releases of the tenant's runs and conversations are charged.
    pub fn budget(&self) -> Option<Budget> {
        self.bounds.as_ref()?.spec.budget.clone()
    }

    /// The longest that a conversation of the tenant may live, if the file limits that.
    pub fn ttl(&self) -> Option<Duration> {
        self.bounds.as_ref()?.spec.ttl
    }

    /// Whether every run of the tenant needs a review.
    pub fn holds(&self) -> bool {
        self.grants().is_some_and(Grants::holds)
    }
}

/// The name of the tenant that created a run. A run from before there were tenants is `default`'s.
pub fn owner_of(record: &Record) -> &str {
    record.tenant.as_deref().unwrap_or(DEFAULT_TENANT)
}
