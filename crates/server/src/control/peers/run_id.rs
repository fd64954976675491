//! Finding the run that a request is about, for each front.
//!
//! This only picks the replica. The front there parses the request again, and refuses what is wrong.

use s3diode_types::RunId;
use serde::Deserialize;

/// A message of MCP has its handle among a tool's arguments, unless a header has fixed the handle.
pub fn of_mcp(fixed_handle: Option<&str>, message: &[u8]) -> Option<RunId> {
    match fixed_handle {
        Some(handle) => in_handle(handle),
        None => in_tool_call(message),
    }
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
