//! Who may call the control port, and what each caller may do.

mod tenant;
mod token;

use std::sync::Arc;

use http::HeaderMap;
use s3diode_types::Result;

pub use self::tenant::{Right, Tenant};
use self::token::Token;
use super::settings::Settings;

/// The tenants of one replica.
#[derive(Debug)]
pub struct Tenants {
    all: Vec<Arc<Tenant>>,
}

impl Tenants {
    pub fn read(settings: &Settings) -> Result<Self> {
        let default = Tenant::default_with(Token::read(&settings.token_file)?);
        Ok(Self {
            all: vec![Arc::new(default)],
        })
    }

    /// The tenant whose token is in the request's `Authorization: Bearer`.
    pub fn of_request(&self, headers: &HeaderMap) -> Option<Arc<Tenant>> {
        let mut tenants = self.all.iter();
        tenants.find(|tenant| tenant.token.is_in(headers)).cloned()
    }

    /// This authenticates nobody. The caller has to check a signature with the tenant's secrets.
    pub fn named(&self, name: &str) -> Option<Arc<Tenant>> {
        let mut tenants = self.all.iter();
        tenants.find(|tenant| tenant.name == name).cloned()
    }
}
