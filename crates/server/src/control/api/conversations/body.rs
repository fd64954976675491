//! Reading the body of a request that has code in it.

use axum::body::{Body, Bytes};
use s3diode_types::{ErrorKind, Result};

use crate::control::api::extract::read_body;
use crate::mcp::MAX_LINE_BYTES;

/// The limit is that of a message to `s3diode mcp`, which has room for the longest cell however
/// JSON escapes it.
pub async fn read_message(body: Body) -> Result<Bytes> {
    match read_body(body, MAX_LINE_BYTES).await {
        Err(error) if error.kind == ErrorKind::Limit => {
            Err(error.help("send less code in one request, and upload data as a file"))
        }
        outcome => outcome,
    }
}
