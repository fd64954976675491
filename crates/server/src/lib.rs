//! The engine's two servers: a conversation over MCP, and the control API for fleets.

#![forbid(unsafe_code)]

pub mod control;
#[cfg(target_os = "linux")]
mod mcp;
pub mod preview;

#[cfg(target_os = "linux")]
pub use crate::mcp::serve_mcp;
