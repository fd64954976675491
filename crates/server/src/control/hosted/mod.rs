//! The conversations that this replica runs itself. Every front reaches them through this module.
//!
//! ```text
//! starting ──► live ──► sealed or discarded
//!              ▲  │            ▲
//!    a request │  │ a restart  │
//!              │  ▼            │
//!            suspended ────────┘
//! ```
//!
//! `conversations.rs` has the table. `starting.rs` adds new conversations to it, `stored.rs` adds those
//! of an earlier server, and `ending.rs` takes them out. `running.rs` runs the requests of one.

#[cfg(target_os = "linux")]
mod capacity;
#[cfg(target_os = "linux")]
mod conversations;
#[cfg(target_os = "linux")]
mod ending;
#[cfg(target_os = "linux")]
mod folders;
#[cfg(target_os = "linux")]
mod freezes;
#[cfg(target_os = "linux")]
mod interpreter;
#[cfg(target_os = "linux")]
mod interpreters;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod report;
#[cfg(target_os = "linux")]
mod running;
#[cfg(target_os = "linux")]
mod starting;
#[cfg(target_os = "linux")]
mod status;
#[cfg(target_os = "linux")]
mod stored;
#[cfg(target_os = "linux")]
mod threads;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::time::Duration;

use s3diode_config::Budget;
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
    /// The tenant's budget, which applies beside the interpreter's.
    pub budget: Option<Budget>,
    pub label: Option<String>,
    pub handle: Option<Digest>,
    pub idempotency: Option<Idempotency>,
}
