//! The MCP methods, which pass each call to the conversation in the order of its arrival.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use s3diode_engine::{CancellationToken, Outcome};
use s3diode_runner::conversation::Conversation;
use s3diode_types::{Error, ErrorKind};
use tokio::sync::Mutex;

use super::answer::Failure;
use super::calls::Call;
use super::stdio::Turn;
use super::tools::Tools;

pub struct Handler {
    pub tools: Arc<Tools>,
    /// The mutex is held until the freeze is over, and then by one call at a time.
    pub phase: Arc<Mutex<Phase>>,
}

/// What a call finds when it gets its turn.
pub enum Phase {
    Open(Box<Conversation>),
    NotStarted(Box<Outcome>),
    Ended,
}

impl Phase {
    fn answer(
        &mut self,
        call: Call,
        tools: &Tools,
        cancel: &CancellationToken,
    ) -> Result<CallToolResult, Failure> {
        match self {
            Self::Open(conversation) => call.answer(conversation, tools, cancel),
            Self::NotStarted(outcome) => Err(Failure::not_started(outcome.ending.error())),
            Self::Ended => {
                let error = Error::of_kind(ErrorKind::Gone, "the conversation has ended");
                Err(Failure::new("ended", error))
            }
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("s3diode", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.tools.instructions())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let turn = context.extensions.get::<Turn>().cloned();
        let Some(parsed) = Call::parse(&request.name, request.arguments.unwrap_or_default()) else {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        };
        if let Some(turn) = &turn {
            turn.wait().await;
        }
        let mut phase = self.phase.clone().lock_owned().await;
        let tools = self.tools.clone();
        let answering = tokio::task::spawn_blocking(move || {
            // The next call starts only when this thread is done, even if the client has cancelled.
            let _turn = turn;
            phase.answer(parsed?, &tools, &context.ct)
        });
        match answering.await {
            Ok(Ok(result)) => Ok(result.into()),
            Ok(Err(failure)) => Ok(failure.into_result().into()),
            Err(panic) => Err(ErrorData::internal_error(panic.to_string(), None)),
        }
    }
}
