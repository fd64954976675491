//! Admitting a new hosted conversation, whichever front asks for it.

use s3diode_engine::Idempotency;
use s3diode_types::{Digest, Error, Result};

use super::Fleet;
use super::keys::Created;
use super::request::{self, Body};
use crate::control::hosted::NewConversation;
use crate::control::tenants::{Right, Tenant};

impl Fleet {
    /// Starts a conversation, or finds the one that an earlier request with the same idempotency
    /// key started.
    pub async fn create_conversation(
        &self,
        tenant: &Tenant,
        new: NewConversation,
    ) -> Result<Created> {
        tenant.require(Right::Run)?;
        self.check_recovered()?;
        let idempotency = new.idempotency;
        let create = async {
            self.check_ready()?;
            self.start_conversation(tenant, new).await
        };
        match idempotency {
            Some(idempotency) => {
                self.keys
                    .create_once(&tenant.name, idempotency, create)
                    .await
            }
            None => Ok(Created {
                run: create.await?,
                is_replay: false,
            }),
        }
    }

    /// The same for the body of a request to the control API.
    pub async fn create_hosted_run(
        &self,
        tenant: &Tenant,
        mut body: Body,
        key: Option<Digest>,
    ) -> Result<Created> {
        let idempotency = key.map(|key| Idempotency {
            key,
            body: request::digest(&body),
        });
        let new = NewConversation {
            interpreter: request::take_string(&mut body, "interpreter")?.unwrap_or_default(),
            idempotency,
            ..NewConversation::default()
        };
        if let Some(key) = body.keys().next() {
            let error = Error::invalid(format!("{key:.80} cannot go with interpreter"));
            return Err(error.help("the operator's file fixes an interpreter's places and limits"));
        }
        self.create_conversation(tenant, new).await
    }
}
