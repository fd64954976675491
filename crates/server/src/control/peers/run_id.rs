//! Finding the run that a request is about, for each front.
//!
//! This only picks the replica. The front there parses the request again, and refuses what is wrong.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use http::request::Parts;
use s3diode_types::{Error, Result, RunId, Size};
use serde::Deserialize;
use tokio::time::timeout;

const HANDLE_HEADER: &str = "s3diode-handle";
/// These are the limits of MCP's front.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MESSAGE_TIME: Duration = Duration::from_secs(30);

/// The run, if the request names one, and the body with all its bytes still in it.
pub async fn find(head: &Parts, body: Body) -> Result<(Option<RunId>, Body)> {
    let path = head.uri.path();
    if !path.starts_with("/mcp/") {
        return Ok((in_path(path), body));
    }
    if let Some(handle) = head.headers.get(HANDLE_HEADER) {
        return Ok((in_handle(handle.to_str().unwrap_or_default()), body));
    }
    let message = read_message(body).await?;
    Ok((in_tool_call(&message), Body::from(message)))
}

/// The control API has `/v1/runs/ID`, and paths below that.
pub fn in_path(path: &str) -> Option<RunId> {
    let rest = path.strip_prefix("/v1/runs/")?;
    rest.split('/').next()?.parse().ok()
}

/// A handle is the run's id, `_`, and a secret.
fn in_handle(handle: &str) -> Option<RunId> {
    let (run, _secret) = handle.trim().split_once('_')?;
    run.parse().ok()
}

#[derive(Deserialize)]
struct ToolCall {
    params: Parameters,
}

#[derive(Deserialize)]
struct Parameters {
    arguments: Arguments,
}

#[derive(Deserialize)]
struct Arguments {
    handle: String,
}

fn in_tool_call(message: &[u8]) -> Option<RunId> {
    let call: ToolCall = serde_json::from_slice(message).ok()?;
    in_handle(&call.params.arguments.handle)
}

async fn read_message(body: Body) -> Result<Bytes> {
    let Ok(outcome) = timeout(MESSAGE_TIME, to_bytes(body, MAX_MESSAGE_BYTES)).await else {
        let seconds = MESSAGE_TIME.as_secs();
        let error = Error::invalid(format!("the message did not arrive in {seconds} seconds"));
        return Err(error.help("send it again"));
    };
    outcome.map_err(|_| {
        let limit = Size(MAX_MESSAGE_BYTES as u64);
        Error::limit(format!("the message is cut off, or is larger than {limit}"))
            .help("send less code in one request, and upload data as a file")
    })
}
