//! Whether S3 can carry messages to or from a sandbox.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    TwoWay,
    Inbound,
    Outbound,
    Contained,
    Unknown,
}

impl Verdict {
    /// A channel that was found stands whatever else is in doubt, and any doubt rules out `Contained`.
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
