//! The MCP methods for one HTTP request.

use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use s3diode_types::{Error, ErrorKind, Result, RunId};
use serde_json::json;
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;

use super::cancellations::{Cancellations, Client};
use super::toolset::{Asked, Toolset};
use crate::control::api::body_memory::Charge;
use crate::control::api::conversations::caller::Caller;
use crate::control::api::conversations::turn::start_in_turn;
use crate::control::fleet::{Handle, random_secret};
use crate::control::hosted::NewConversation;
use crate::control::locked::locked;
use crate::mcp::{
    Answer, Call, Failure, Progress, host_block, result_of, server_config, tool_result,
};

#[derive(Clone)]
pub struct Handler {
    pub caller: Caller,
    pub toolset: Toolset,
    /// Set for a client that cancels its calls with a notification.
    pub client: Option<Client>,
    pub cancellations: Arc<Cancellations>,
    /// The request's message is charged for as long as a copy of this handler lives.
    pub charge: Arc<Mutex<Charge>>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        server_config(self.toolset.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.toolset.all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let Some(parsed) = self.toolset.parse(&request.name, arguments) else {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        };
        // rmcp cancels the context's token when the client hangs up.
        let cancel = context.ct.child_token();
        let _registered = self.client.map(|client| {
            let request_id = context.id.clone();
            self.cancellations
                .register(client, request_id, cancel.clone())
        });
        // A start and an end run as the fleet's tasks, so that neither is left half done.
        let tasks = &self.caller.fleet.tasks;
        let outcome = match parsed {
            Ok(Asked::Start) => tasks.spawn(self.clone().start(cancel)).await,
            Ok(Asked::End { handle }) => tasks.spawn(self.clone().end(handle)).await,
            Ok(Asked::Call { handle, call }) => {
                let answering = self.answer(&handle, call, Progress::asked_for(&context));
                match cancel.run_until_cancelled(answering).await {
                    Some(outcome) => outcome,
                    None => Ok(Err(cancelled())),
                }
            }
            Err(failure) => Ok(Err(failure)),
        };
        Ok(result_of(outcome)?.into())
    }
}

impl Handler {
    async fn start(self, cancel: CancellationToken) -> Answer {
        let not_started = |error| Failure::not_started(Some(error));
        let secret = random_secret().map_err(not_started)?;
        let new = NewConversation {
            interpreter: self.toolset.interpreter.name.clone(),
            handle: Some(Handle::hash_of(&secret)),
            ..NewConversation::default()
        };
        let fleet = &self.caller.fleet;
        let creating = fleet.create_conversation(&self.caller.tenant, new);
        let run = creating.await.map_err(not_started)?.run;
        if cancel.is_cancelled() {
            // Nobody will learn the handle, and no code has run.
            let discarding = self.caller.runs().discard(&run, None);
            discarding.await.map_err(Failure::of)?;
            return Err(cancelled());
        }
        let handle = Handle::new(run.clone(), secret).to_string();
        let blocks = vec![host_block(&format!("the handle is {handle}"))];
        let document = json!({"handle": handle, "run": run});
        Ok(tool_result(blocks, "conversation", document))
    }

    /// Seals the run, which stays held. The model learns nothing of the receipt.
    async fn end(self, handle: String) -> Answer {
        let run = self.run_of(&handle).await?;
        let caller = &self.caller;
        let sealing = caller
            .fronts
            .endings
            .seal(&caller.fleet, &caller.tenant, &run);
        sealing.await.map_err(Failure::of)?;
        let blocks = vec![host_block("the conversation has ended")];
        Ok(tool_result(blocks, "ended", json!({"run": run})))
    }

    /// Dropping this future interrupts the call.
    async fn answer(
        &self,
        handle: &str,
        call: Call,
        progress: Option<Progress>,
    ) -> Result<Answer, JoinError> {
        let finding = async {
            let run = self.run_of(handle).await?;
            locked(&self.charge)
                .add_conversation(&run)
                .map_err(Failure::of)?;
            self.caller.conversation(&run).await.map_err(Failure::of)
        };
        let hosted = match finding.await {
            Ok(hosted) => hosted,
            Err(failure) => return Ok(Err(failure)),
        };
        let tools = self.toolset.tools.clone();
        let feed = progress.as_ref().map(|progress| progress.feed.clone());
        let answering = start_in_turn(hosted, move |conversation, cancel| {
            call.answer(conversation, &tools, feed.as_ref(), cancel)
        });
        match progress {
            Some(progress) => progress.send_during(answering).await,
            None => answering.await,
        }
    }

    /// The run that a handle opens. Every handle that opens none gets the same answer, whether it
    /// is malformed, has a wrong secret, or is of another tenant or interpreter.
    async fn run_of(&self, handle: &str) -> Result<RunId, Failure> {
        let unknown = || {
            let error = Error::not_found("no conversation has this handle");
            Failure::of(error.help("copy the handle exactly, or start another conversation"))
        };
        let Some(handle) = Handle::parse(handle) else {
            return Err(unknown());
        };
        let record = match self.caller.runs().record(&handle.run).await {
            Ok(record) => record,
            Err(error) if error.kind == ErrorKind::NotFound => return Err(unknown()),
            Err(error) => return Err(Failure::of(error)),
        };
        let interpreter = &self.toolset.interpreter.name;
        if !handle.opens(&record, &self.caller.tenant, interpreter) {
            return Err(unknown());
        }
        Ok(handle.run)
    }
}

fn cancelled() -> Failure {
    Failure::of(Error::interrupted("the call was cancelled"))
}
