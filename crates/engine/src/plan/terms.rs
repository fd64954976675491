//! What the operator has decided about a run, which every later phase keeps to.

use s3diode_config::Config;

use crate::runs::NameFlock;

/// How a run's code is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Job,
    Conversation,
    Served,
}

#[derive(Debug)]
pub struct Terms {
    pub kind: Kind,
    pub config: Config,
    /// The name of a conversation. No other connection can use it until these terms are dropped.
    pub name: Option<NameFlock>,
}
