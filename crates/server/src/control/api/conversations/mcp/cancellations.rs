//! Finding the call that a `notifications/cancelled` names.
//!
//! Since the protocol's version 2026-07-28, a client cancels a call by closing its connection.
//! Older clients send that notification in a request of its own, with the id of the call. Each
//! client numbers its calls from the start, so `initialize` gives it a random `Mcp-Session-Id` that
//! tells it from the others. The server stores no session, and the id opens no conversation.

use std::collections::HashMap;
use std::sync::Mutex;

use http::{HeaderMap, HeaderValue};
use rmcp::model::RequestId;
use s3diode_types::{Digest, Error, Result, Sha256};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::control::fleet::random_secret;
use crate::control::locked::locked;
use crate::control::tenants::Tenant;

pub const SESSION_HEADER: &str = "mcp-session-id";

/// One client of one tenant and interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Client(Digest);

impl Client {
    /// `None` if the request has no session id.
    pub fn of(tenant: &Tenant, interpreter: &str, headers: &HeaderMap) -> Option<Self> {
        let session_id = headers.get(SESSION_HEADER)?;
        let mut hash = Sha256::default();
        hash.field(&tenant.name);
        hash.field(interpreter);
        hash.field(session_id.as_bytes());
        Some(Self(hash.finish()))
    }
}

pub fn new_session_id() -> Result<HeaderValue> {
    HeaderValue::from_str(&random_secret()?).map_err(Error::bug)
}

/// The calls that are under way, and that a notification can cancel.
#[derive(Debug, Default)]
pub struct Cancellations(Mutex<HashMap<(Client, RequestId), CancellationToken>>);

/// Takes a call out of [`Cancellations`] when it is dropped.
pub struct Registered<'a> {
    cancellations: &'a Cancellations,
    key: (Client, RequestId),
}

impl Cancellations {
    pub fn register(
        &self,
        client: Client,
        request_id: RequestId,
        cancel: CancellationToken,
    ) -> Registered<'_> {
        let key = (client, request_id);
        locked(&self.0).insert(key.clone(), cancel);
        Registered {
            cancellations: self,
            key,
        }
    }

    pub fn cancel(&self, client: Client, request_id: RequestId) {
        if let Some(cancel) = locked(&self.0).get(&(client, request_id)) {
            cancel.cancel();
        }
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        locked(&self.cancellations.0).remove(&self.key);
    }
}

/// The few fields of a message that matter here. rmcp's stateless transport drops notifications.
#[derive(Default, Deserialize)]
pub struct Envelope {
    method: String,
    params: Option<Parameters>,
}

#[derive(Deserialize)]
struct Parameters {
    #[serde(rename = "requestId")]
    request_id: Option<RequestId>,
}

impl Envelope {
    /// A malformed message has an empty envelope, and rmcp answers it.
    pub fn of(message: &[u8]) -> Self {
        serde_json::from_slice(message).unwrap_or_default()
    }

    pub fn is_initialize(&self) -> bool {
        self.method == "initialize"
    }

    pub fn cancelled_request(&self) -> Option<RequestId> {
        if self.method != "notifications/cancelled" {
            return None;
        }
        self.params.as_ref()?.request_id.clone()
    }
}
