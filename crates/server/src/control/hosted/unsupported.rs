//! Only Linux has sandboxes, so on other systems a replica hosts no conversation.

use std::sync::Arc;

use s3diode_engine::{Engine, Revocation, View};
use s3diode_types::{Error, Result, RunId};
use tokio_util::sync::CancellationToken;

use super::NewConversation;
use crate::control::settings::Settings;
use crate::control::tenants::Tenant;

#[derive(Debug)]
pub struct Conversations;

impl Conversations {
    pub fn new(_: &Engine, settings: &Settings, _: &CancellationToken) -> Result<Self> {
        if !settings.interpreters.is_empty() {
            return Err(needs_linux());
        }
        Ok(Self)
    }

    pub async fn create(self: &Arc<Self>, _: &Tenant, _: NewConversation) -> Result<RunId> {
        Err(needs_linux())
    }

    pub fn view(&self, _: &RunId) -> Option<View> {
        None
    }

    pub async fn end(&self, _: &RunId, _: Revocation) -> Result<()> {
        Ok(())
    }

    pub async fn stop(&self) {}
}

fn needs_linux() -> Error {
    Error::invalid("interpreters need Linux").help("run the server on Linux, or in a container")
}
