//! The engine's two servers: a conversation over MCP, and the control API for fleets.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        reason = "only Linux has hosted conversations, whose fronts use the rest"
    )
)]

pub mod control;
#[cfg(target_os = "linux")]
mod mcp;
pub mod preview;

#[cfg(target_os = "linux")]
pub use crate::mcp::serve_mcp;
