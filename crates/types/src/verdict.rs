//! Whether S3 can carry messages to or from a sandbox.

use serde::{Deserialize, Serialize};

/// What `verify` and `audit` say of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Messages can pass both into and out of the sandbox.
    TwoWay,
    /// Messages can pass into the sandbox.
    Inbound,
    /// Messages can pass out of the sandbox.
    Outbound,
    /// No channel was found, and no evidence is missing.
    Contained,
    /// No channel was found, but the evidence does not rule one out.
    Unknown,
}

impl Verdict {
    /// A channel that was found stands whatever else is in doubt, and any doubt rules out
    /// `Contained`.
    pub fn of(inbound: bool, outbound: bool, in_doubt: bool) -> Self {
        match (inbound, outbound, in_doubt) {
            (true, true, _) => Self::TwoWay,
            (true, false, _) => Self::Inbound,
            (false, true, _) => Self::Outbound,
            (false, false, true) => Self::Unknown,
            (false, false, false) => Self::Contained,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::TwoWay => "two-way",
            Self::Inbound => "inbound",
            Self::Outbound => "outbound",
            Self::Contained => "contained",
            Self::Unknown => "unknown",
        }
    }
}
