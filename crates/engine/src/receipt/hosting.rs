//! What a receipt says of a conversation that `serve` hosts.

use jiff::Timestamp;
use s3diode_types::Digest;
use serde::{Deserialize, Serialize};

/// The terms on which a conversation was started. They are stored, and so outlast a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosting {
    /// The name of the interpreter.
    pub name: String,
    /// The conversation is sealed once it has had no request for this long.
    pub idle_seconds: u64,
    /// The conversation is sealed at this time at the latest.
    pub expires: Timestamp,
    /// What the caller calls the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The hash of the secret that MCP's tools need in order to reach the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<Digest>,
}
