//! What the handlers and the middleware share.

use std::sync::Arc;

use s3diode_engine::served::Port;

#[cfg(target_os = "linux")]
use super::{body_memory::BodyMemory, endings::Endings};
use crate::control::address::Origin;
use crate::control::fleet::Fleet;
use crate::control::metrics::Metrics;
use crate::control::peers::Peers;
use crate::control::tenants::Tenants;

/// The state of the router.
pub struct Api {
    pub fleet: Arc<Fleet>,
    pub metrics: Arc<Metrics>,
    /// The gateway on the data port, whose counts are part of the metrics.
    pub gateway: Arc<Port>,
    pub tenants: Arc<Tenants>,
    pub peers: Arc<Peers>,
    /// How sandboxes reach the data port, if the server has one.
    pub data: Option<Origin>,
    /// How callers reach this replica's control port.
    pub control: Origin,
    #[cfg(target_os = "linux")]
    pub fronts: Arc<Fronts>,
}

/// What the control API, MCP and AgentCore's API share for hosted conversations.
#[cfg(target_os = "linux")]
#[derive(Debug, Default)]
pub struct Fronts {
    pub bodies: Arc<BodyMemory>,
    pub endings: Endings,
}
