//! The engine's two servers: a conversation over MCP, and the control API for fleets.

#![forbid(unsafe_code)]

pub mod control;
mod mcp;

pub use crate::mcp::serve_mcp;
