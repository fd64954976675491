//! The tenants that are in force now.

use std::sync::{Arc, Mutex};

use http::HeaderMap;

use super::tenant::Tenant;
use super::token::Offered;
use crate::control::locked::locked;

/// The tenants of one replica. A reload replaces them, so fetch the tenant anew for each request.
#[derive(Debug, Default)]
pub struct Tenants {
    all: Mutex<Arc<Vec<Arc<Tenant>>>>,
}

impl Tenants {
    /// The tenant whose token is in the request's `Authorization: Bearer`.
    pub fn of_request(&self, headers: &HeaderMap) -> Option<Arc<Tenant>> {
        self.of_offered(&Offered::in_headers(headers)?)
    }

    /// The tenant that has this token.
    pub fn of_token(&self, token: &str) -> Option<Arc<Tenant>> {
        self.of_offered(&Offered::of(token))
    }

    fn of_offered(&self, offered: &Offered) -> Option<Arc<Tenant>> {
        let all = self.all();
        let mut tenants = all.iter();
        tenants.find(|tenant| tenant.has_token(offered)).cloned()
    }

    /// This authenticates nobody. The caller has to check a signature with the tenant's secrets.
    pub fn named(&self, name: &str) -> Option<Arc<Tenant>> {
        let all = self.all();
        let mut tenants = all.iter();
        tenants.find(|tenant| tenant.name == name).cloned()
    }

    fn all(&self) -> Arc<Vec<Arc<Tenant>>> {
        locked(&self.all).clone()
    }

    /// No two of the new tenants may share a token.
    pub(super) fn replace(&self, tenants: Vec<Tenant>) {
        let tenants = tenants.into_iter().map(Arc::new).collect();
        *locked(&self.all) = Arc::new(tenants);
    }
}
