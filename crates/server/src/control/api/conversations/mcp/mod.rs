//! `POST /mcp/NAME`: an interpreter as an MCP server on the streamable HTTP transport.
//!
//! The server keeps nothing about a client. Each request has the tenant's token, and each call has
//! the handle of its conversation. No tool releases, and none takes a place.

mod cancellations;
mod handler;
mod toolset;
mod values;

use std::sync::{Arc, Mutex};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use http::{HeaderMap, header};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use s3diode_types::{Error, Result};

pub use self::cancellations::Cancellations;
use self::cancellations::{Client, Envelope, SESSION_HEADER, new_session_id};
use self::handler::Handler;
use self::toolset::Toolset;
use super::body::read_message;
use super::caller::Caller;
use crate::control::api::extract::PathId;
use crate::control::api::reply::Reply;
use crate::control::api::state::Api;
use crate::control::peers::run_id;
use crate::control::tenants::Right;
use crate::mcp::MAX_LINE_BYTES;

/// With this header, the application chooses the conversation, and the model has no say in it.
const HANDLE_HEADER: &str = "s3diode-handle";

pub async fn mcp(
    api: State<Arc<Api>>,
    caller: Caller,
    PathId(name): PathId,
    Extension(cancellations): Extension<Arc<Cancellations>>,
    request: Request,
) -> Reply {
    let (parts, body) = request.into_parts();
    refuse_web_pages(&parts.headers)?;
    caller.tenant.require(Right::Run)?;

    let fixed_handle = fixed_handle(&parts.headers)?;
    // Only the message says which conversation it is for, so until then the tenant alone is charged.
    let mut charge = caller.fronts.bodies.for_tenant(&caller.tenant.name);
    let message = read_message(body, &parts.headers, &mut charge).await?;
    values::check_count(&message)?;
    if let Some(run) = run_id::of_mcp(fixed_handle.as_deref(), &message)
        && let Some(owner) = api.peers.owner(&caller.tenant, &parts, &run).await?
    {
        return Ok(owner.forward(parts, Body::from(message)).await?);
    }
    let conversations = &caller.fleet.conversations;
    let interpreter = conversations.interpreter(&caller.tenant, &name)?;

    let client = Client::of(&caller.tenant, &name, &parts.headers);
    let envelope = Envelope::of(&message);
    if let Some(client) = client
        && let Some(request_id) = envelope.cancelled_request()
    {
        cancellations.cancel(client, request_id);
        // The notification has no handle, so the call may be running on any replica.
        api.peers.tell_all(&caller.tenant, &parts, &message).await?;
    }
    let toolset = Toolset {
        tools: caller.tools(&interpreter).await?,
        interpreter,
        fixed_handle,
    };
    let handler = Handler {
        caller,
        toolset,
        client,
        cancellations,
        charge: Arc::new(Mutex::new(charge)),
    };
    let service = StreamableHttpService::new(
        move || Ok(handler.clone()),
        Arc::new(NeverSessionManager::default()),
        transport_settings(),
    );
    let request = Request::from_parts(parts, Body::from(message));
    let mut response = service.handle(request).await.map(Body::new);
    if envelope.is_initialize() && response.status().is_success() {
        let headers = response.headers_mut();
        headers.insert(SESSION_HEADER, new_session_id()?);
    }
    Ok(response)
}

/// A browser adds `Origin` to every POST, and no page of any origin is a client of this route.
fn refuse_web_pages(headers: &HeaderMap) -> Result<()> {
    if headers.contains_key(header::ORIGIN) {
        let error = Error::forbidden("the request has an Origin, so it comes from a web page");
        return Err(error.help("call this server from your back end, where the token is safe"));
    }
    Ok(())
}

/// A header that cannot be used is an error, since ignoring it would give the model more freedom
/// than the application meant to.
fn fixed_handle(headers: &HeaderMap) -> Result<Option<String>> {
    let mut values = headers.get_all(HANDLE_HEADER).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    match value.to_str() {
        Ok(handle) if !handle.is_empty() && values.next().is_none() => Ok(Some(handle.to_owned())),
        _ => Err(Error::invalid("S3diode-Handle is not one handle")
            .help("give the handle that came with the conversation, once")),
    }
}

fn transport_settings() -> StreamableHttpServerConfig {
    StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_LINE_BYTES)
        // A replica does not know all its names. A page that has rebound its own name to this
        // address has no token, and its request has an `Origin`.
        .disable_allowed_hosts()
}
