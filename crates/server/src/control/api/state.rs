//! What the handlers and the middleware share.

use std::sync::Arc;

use s3diode_engine::served::Port;

use crate::control::address::Origin;
use crate::control::fleet::Fleet;
use crate::control::metrics::Metrics;
use crate::control::token::Token;

/// The state of the router.
pub struct Api {
    pub fleet: Arc<Fleet>,
    pub metrics: Arc<Metrics>,
    /// The gateway on the data port, whose counts are part of the metrics.
    pub gateway: Arc<Port>,
    pub token: Token,
    /// How sandboxes reach the data port.
    pub data: Origin,
    /// How callers reach this replica's control port.
    pub control: Origin,
}
