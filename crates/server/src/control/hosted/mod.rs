//! The conversations that this replica runs itself. Every front reaches them through this module.

#[cfg(target_os = "linux")]
mod conversations;
#[cfg(target_os = "linux")]
mod interpreter;
#[cfg(target_os = "linux")]
mod running;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::time::Duration;

use s3diode_engine::Idempotency;
use s3diode_types::Digest;

#[cfg(target_os = "linux")]
pub use self::conversations::Conversations;
#[cfg(target_os = "linux")]
pub use self::interpreter::Interpreter;
#[cfg(target_os = "linux")]
pub use self::running::{Busy, Hosted};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::Conversations;

/// All that a caller can choose about a conversation. It can shorten the operator's times, and never
/// extend them.
#[derive(Debug, Default)]
pub struct NewConversation {
    pub interpreter: String,
    pub lifetime: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// Whether the release has to name the outbox's digest, even if the operator does not ask for that.
    pub hold: bool,
    pub label: Option<String>,
    pub handle: Option<Digest>,
    pub idempotency: Option<Idempotency>,
}
