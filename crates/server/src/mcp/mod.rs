//! A conversation as an MCP server on standard input and output.
//!
//! The model can run code and look at the run. It cannot change places, mounts or variables, and no tool
//! releases: that is the caller's to do, once this has returned and nobody is listening.

mod calls;
mod stdio;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use s3diode_engine::conversation::{Conversation, Farewell, Terms};
use s3diode_engine::{CancellationToken, Engine, Observer, Outcome, Receipt};
use s3diode_types::{Error, Result};
use tokio::sync::Mutex;

use crate::mcp::calls::{Call, Failure};
use crate::mcp::stdio::{Stdio, Turn};
use crate::mcp::tools::Tools;

/// Locked from the start until the freeze is over, so that calls wait for it. `None` once it has ended.
type Shared = Arc<Mutex<Option<Result<Conversation, Box<Outcome>>>>>;

struct Server {
    tools: Arc<Tools>,
    conversation: Shared,
}

/// Serves until the client leaves or `stop` is cancelled. It says whether the run is due for release.
///
/// `timeout` is for each command. `on_start` gets the first receipt.
pub async fn serve_mcp(
    engine: &Engine,
    terms: Terms,
    timeout: Duration,
    on_start: impl FnOnce(&Receipt) -> Result<()>,
    observer: &Arc<dyn Observer>,
    stop: &CancellationToken,
) -> Result<(Outcome, bool)> {
    let receipt = Receipt::new(vec![terms.python.display().to_string()])?;
    let explanation = engine.explain_terms(&terms)?;
    let id = terms.name.is_none().then_some(&receipt.record.run);
    let (tools, conversation) = (
        Arc::new(Tools::new(explanation, id, timeout)),
        Shared::default(),
    );

    let (is_over, mut opening) = (stop.child_token(), conversation.clone().lock_owned().await);
    let server = Server {
        tools,
        conversation: conversation.clone(),
    };
    let ending = is_over.clone();
    // The freeze keeps this task busy for long stretches, so the client has another.
    let client = tokio::spawn(async move {
        let _ends_all_work = ending.clone().drop_guard();
        let (transport, is_orderly) = Stdio::new();
        if let Ok(running) = server.serve_with_ct(transport, ending.child_token()).await {
            let _ = running.waiting().await;
        }
        is_orderly.is_cancelled()
    });
    let opened = engine
        .converse(terms, receipt, on_start, observer, &is_over)
        .await;
    if let Some(error) = opened
        .as_ref()
        .err()
        .and_then(|outcome| outcome.ending.error())
        .filter(|_| !is_over.is_cancelled())
    {
        observer.notice(&format!("the conversation cannot start: {error}"));
    }
    *opening = Some(opened);
    drop(opening);

    let is_orderly = stop
        .run_until_cancelled(client)
        .await
        .is_some_and(|ended| ended.unwrap_or(false));
    let opened = conversation
        .lock()
        .await
        .take()
        .ok_or_else(|| Error::bug("a conversation that ends twice"))?;
    let farewell = if is_orderly && !stop.is_cancelled() {
        Farewell::InGoodOrder
    } else {
        Farewell::Interrupted
    };
    Ok(match opened {
        Ok(conversation) => conversation.end(farewell).await,
        Err(outcome) => (*outcome, false),
    })
}

impl ServerHandler for Server {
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
        let call = match Call::parse(&request.name, request.arguments.unwrap_or_default()) {
            None => return Err(ErrorData::invalid_params("there is no such tool", None)),
            Some(call) => call,
        };
        if let Some(turn) = &turn {
            turn.wait().await;
        }
        let (tools, mut conversation) = (
            self.tools.clone(),
            self.conversation.clone().lock_owned().await,
        );
        let answer = move || {
            let _held_until_done = turn;
            match (conversation.as_mut(), call) {
                (_, Err(failure)) => Err(failure),
                (Some(Ok(conversation)), Ok(call)) => {
                    call.answer(conversation, &tools, &context.ct)
                }
                (Some(Err(outcome)), _) => Err(Failure::not_started(outcome.ending.error())),
                _ => Err(Failure::new(
                    "ended",
                    Error::new("the conversation has ended"),
                )),
            }
        };
        let answered = tokio::task::spawn_blocking(answer).await;
        let answered =
            answered.map_err(|cause| ErrorData::internal_error(cause.to_string(), None))?;
        Ok(answered.unwrap_or_else(Failure::into_result).into())
    }
}
