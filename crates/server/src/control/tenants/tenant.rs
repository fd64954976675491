//! One tenant, and the checks of what it may do.

use s3diode_engine::Record;
use s3diode_types::{Error, Result};

use super::token::Token;

/// The tenant of `--token-file`, which may do everything.
const DEFAULT: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Creating runs, running code in them, and sealing them.
    Run,
    /// Reading the outputs of held runs.
    Review,
    Release,
}

/// A caller of the control port. Every request that has passed authentication carries its
/// `Arc<Tenant>` as an extension.
#[derive(Debug)]
pub struct Tenant {
    pub name: String,
    pub(super) token: Token,
    rights: Vec<Right>,
}

impl Tenant {
    pub(super) fn default_with(token: Token) -> Self {
        Self {
            name: DEFAULT.to_owned(),
            token,
            rights: vec![Right::Run, Right::Review, Right::Release],
        }
    }

    /// The tokens that now work for this tenant, as the secret keys of signatures.
    pub fn secrets(&self) -> Vec<&str> {
        vec![self.token.secret()]
    }

    /// Fails with the kind `Forbidden` unless the tenant has this right.
    pub fn require(&self, right: Right) -> Result<()> {
        if !self.rights.contains(&right) {
            let error = Error::forbidden(format!("the tenant {} may not do that", self.name));
            return Err(error.help("use a token that has the right"));
        }
        Ok(())
    }

    /// Whether the tenant may start conversations with this interpreter.
    pub fn may_use(&self, _interpreter: &str) -> bool {
        self.name == DEFAULT
    }

    /// A run that a tenant does not see is absent for that tenant.
    pub fn sees(&self, record: &Record) -> bool {
        self.name == DEFAULT || record.tenant.as_ref() == Some(&self.name)
    }
}
