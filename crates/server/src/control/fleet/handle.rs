//! The handle with which MCP's tools reach a hosted conversation.
//!
//! A run's id is no secret: it is in logs, and in the names of released objects. One tenant's token
//! also serves many users' chats. So a model needs a secret of the conversation's own, of which
//! only the hash is stored.

use std::fmt;

use s3diode_types::{Digest, Error, Result, RunId};

const SECRET_BYTES: usize = 16;
/// A run's id cannot have this character.
const SEPARATOR: char = '_';

/// The run's id says where the hash is stored, and which replica has the conversation.
pub struct Handle {
    pub run: RunId,
    secret: String,
}

/// 128 random bits, in hexadecimal.
pub fn random_secret() -> Result<String> {
    let mut bytes = [0; SECRET_BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
    Ok(hex::encode(bytes))
}

impl Handle {
    pub fn new(run: RunId, secret: String) -> Self {
        Self { run, secret }
    }

    /// What a run's record keeps of the secret.
    pub fn hash_of(secret: &str) -> Digest {
        Digest::of(secret.as_bytes())
    }
}

#[cfg(target_os = "linux")]
impl Handle {
    pub fn parse(text: &str) -> Option<Self> {
        let (run, secret) = text.trim().split_once(SEPARATOR)?;
        Some(Self::new(run.parse().ok()?, secret.to_owned()))
    }

    /// Whether the handle was made for this run, for this very tenant and for this interpreter. A
    /// tenant that may see other tenants' runs cannot use their handles.
    pub fn opens(
        &self,
        record: &s3diode_engine::Record,
        tenant: &crate::control::tenants::Tenant,
        interpreter: &str,
    ) -> bool {
        let Some(hosting) = &record.interpreter else {
            return false;
        };
        let Some(stored) = hosting.handle else {
            return false;
        };
        let offered = Self::hash_of(&self.secret);
        let comparison = aws_lc_rs::constant_time::verify_slices_are_equal(&offered.0, &stored.0);
        comparison.is_ok()
            && hosting.name == interpreter
            && record.tenant.as_ref() == Some(&tenant.name)
            && tenant.sees(record)
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{SEPARATOR}{}", self.run, self.secret)
    }
}
