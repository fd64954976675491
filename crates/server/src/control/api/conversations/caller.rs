//! The tenant behind a request, and its way to a conversation.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::FromRequestParts;
use http::request::Parts;
use s3diode_types::{Error, Result, RunId};

use super::transfer::{Transfer, Transfers};
use crate::control::api::reply::ErrorReply;
use crate::control::api::state::{Api, Fronts};
use crate::control::fleet::{Fleet, RunsOf};
use crate::control::hosted::{Hosted, Interpreter};
use crate::control::locked::locked;
use crate::control::tenants::Tenant;
use crate::mcp::Tools;

/// What all requests for conversations have in common. The router adds it to each request.
#[derive(Debug, Default)]
pub struct Shared {
    /// The description of each interpreter that has been asked for, by the interpreter's name.
    tools: Mutex<HashMap<String, Arc<Tools>>>,
    transfers: Transfers,
}

#[derive(Clone)]
pub struct Caller {
    pub fleet: Arc<Fleet>,
    pub tenant: Arc<Tenant>,
    pub fronts: Arc<Fronts>,
    shared: Arc<Shared>,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ErrorReply;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ErrorReply> {
        let Some(tenant) = parts.extensions.get::<Arc<Tenant>>() else {
            return Err(Error::bug("a request without a tenant").into());
        };
        let Some(shared) = parts.extensions.get::<Arc<Shared>>() else {
            return Err(Error::bug("a request without the conversations' state").into());
        };
        Ok(Self {
            fleet: api.fleet.clone(),
            tenant: tenant.clone(),
            fronts: api.fronts.clone(),
            shared: shared.clone(),
        })
    }
}

impl Caller {
    pub fn runs(&self) -> RunsOf<'_> {
        self.fleet.runs_of(&self.tenant)
    }

    /// Finds one of the tenant's open conversations. That can include starting its sandbox again,
    /// so it goes on even if the caller hangs up.
    pub async fn conversation(&self, run: &RunId) -> Result<Arc<Hosted>> {
        let fleet = self.fleet.clone();
        let tenant = self.tenant.clone();
        let run = run.clone();
        let finding = async move { fleet.conversations.get(&tenant, &run).await };
        self.fleet.tasks.spawn(finding).await.map_err(Error::bug)?
    }

    /// The same, for an upload or a download.
    pub async fn transfer(&self, run: &RunId) -> Result<Transfer> {
        let hosted = self.conversation(run).await?;
        self.shared.transfers.admit(hosted)
    }

    /// What the tools and the listings say about an interpreter's places. It is worked out once.
    pub async fn tools(&self, interpreter: &Arc<Interpreter>) -> Result<Arc<Tools>> {
        if let Some(tools) = locked(&self.shared.tools).get(&interpreter.name) {
            return Ok(tools.clone());
        }
        let host = self.fleet.host.clone();
        let described = interpreter.clone();
        let explaining = tokio::task::spawn_blocking(move || described.explain(host.engine()));
        let explanation = explaining.await.map_err(Error::bug)??;
        let tools = Arc::new(Tools::new(explanation, None, interpreter.command_timeout));
        locked(&self.shared.tools).insert(interpreter.name.clone(), tools.clone());
        Ok(tools)
    }
}
