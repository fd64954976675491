//! Admitting a new hosted conversation, whichever front asks for it.

use std::time::Duration;

use s3diode_engine::Idempotency;
use s3diode_types::{Digest, Error, Result, Span};
use serde_json::Value;

use super::handle::{Handle, random_secret};
use super::keys::Created;
use super::request::{self, Body};
use super::{Fleet, unavailable};
use crate::control::hosted::NewConversation;
use crate::control::tenants::{Right, Tenant};

/// A record keeps a conversation's times in whole seconds.
const MIN_TIME: Duration = Duration::from_secs(1);
const MAX_LABEL_BYTES: usize = 128;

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
            // The disk is not checked here, since each interpreter needs room for its own limits.
            if self.stopping.is_cancelled() {
                return Err(unavailable("the server is stopping").help("use another replica"));
            }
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

    /// The same for the body of a request to the control API. It also returns a handle if the body
    /// asks for one. A repeated request gets none, since only the handle's hash is stored.
    pub async fn create_hosted_run(
        &self,
        tenant: &Tenant,
        mut body: Body,
        key: Option<Digest>,
    ) -> Result<(Created, Option<Handle>)> {
        let idempotency = key.map(|key| Idempotency {
            key,
            body: request::digest(&body),
        });
        let mut secret = None;
        if take_flag(&mut body, "handle")? {
            secret = Some(random_secret()?);
        }
        let new = NewConversation {
            interpreter: request::take_string(&mut body, "interpreter")?.unwrap_or_default(),
            lifetime: take_time(&mut body, "ttl")?,
            idle_timeout: take_time(&mut body, "idle_timeout")?,
            hold: take_flag(&mut body, "hold")?,
            label: take_label(&mut body)?,
            handle: secret.as_deref().map(Handle::hash_of),
            idempotency,
            budget: None,
        };
        if let Some(key) = body.keys().next() {
            let error = Error::invalid(format!("{key:.80} cannot go with interpreter"));
            return Err(error.help("the operator's file fixes an interpreter's places and limits"));
        }
        let created = self.create_conversation(tenant, new).await?;
        let handle = match secret {
            Some(secret) if !created.is_replay => Some(Handle::new(created.run.clone(), secret)),
            _ => None,
        };
        Ok((created, handle))
    }
}

/// Null is refused, so that a `hold` that the caller failed to fill in does not pass for false.
fn take_flag(body: &mut Body, key: &str) -> Result<bool> {
    match body.remove(key) {
        None => Ok(false),
        Some(Value::Bool(flag)) => Ok(flag),
        Some(_) => {
            Err(Error::invalid(format!("{key} is not a boolean")).help("give true or false"))
        }
    }
}

/// Removes a key whose value is a number of seconds, or a text such as "10m".
fn take_time(body: &mut Body, key: &str) -> Result<Option<Duration>> {
    let text = match body.remove(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
    };
    match text.parse() {
        Ok(Span(time)) if time >= MIN_TIME => Ok(Some(time)),
        _ => Err(
            Error::invalid(format!("{key} is not a time of a second or more"))
                .help(r#"write it like "10m", or give seconds"#),
        ),
    }
}

fn take_label(body: &mut Body) -> Result<Option<String>> {
    let Some(label) = request::take_string(body, "label")? else {
        return Ok(None);
    };
    if label.is_empty() || label.len() > MAX_LABEL_BYTES || label.chars().any(char::is_control) {
        let message = format!("a label has 1 to {MAX_LABEL_BYTES} bytes, and no control character");
        return Err(Error::invalid(message).help("use a short name, such as the id of the chat"));
    }
    Ok(Some(label))
}
