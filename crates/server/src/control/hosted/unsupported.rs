//! Only Linux has sandboxes, so on other systems a replica hosts no conversation.

use std::sync::Arc;

use s3diode_engine::{Engine, Receipt, Record, View};
use s3diode_types::{Error, Result, RunId};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::NewConversation;
use crate::control::metrics::Metrics;
use crate::control::settings::Settings;
use crate::control::tenants::Tenant;

#[derive(Debug)]
pub struct Conversations;

impl Conversations {
    pub fn new(
        _: &Engine,
        settings: &Settings,
        _: &Arc<Metrics>,
        _: &CancellationToken,
    ) -> Result<Self> {
        if !settings.interpreters.is_empty() {
            return Err(needs_linux());
        }
        Ok(Self)
    }

    pub fn descriptors(&self) -> u64 {
        0
    }

    pub async fn recover(self: &Arc<Self>) -> Result<()> {
        Ok(())
    }

    pub async fn create(self: &Arc<Self>, _: &Tenant, _: NewConversation) -> Result<RunId> {
        Err(needs_linux())
    }

    pub fn is_open(&self, _: &RunId) -> bool {
        false
    }

    pub fn count_live(&self) -> usize {
        0
    }

    pub fn view(&self, _: &RunId) -> Option<View> {
        None
    }

    pub fn receipt(&self, _: &RunId) -> Option<Receipt> {
        None
    }

    pub fn show_as_open(&self, _: &mut [Record]) {}

    pub async fn hold_still(&self, _: &RunId) -> Option<OwnedMutexGuard<()>> {
        None
    }

    pub async fn wait_for_end(&self, _: &RunId) {}

    pub async fn seal(self: &Arc<Self>, _: &RunId) -> Result<()> {
        Ok(())
    }

    pub async fn discard(self: &Arc<Self>, _: &RunId) -> Result<()> {
        Ok(())
    }

    pub async fn stop(&self) {}
}

fn needs_linux() -> Error {
    Error::invalid("interpreters need Linux").help("run the server on Linux, or in a container")
}
