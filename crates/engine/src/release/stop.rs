//! Why a release ended early.

use s3diode_types::Error;

use crate::receipt::Reason;

/// The end of a release that has not sent everything. The run is then held for this reason.
#[derive(Debug)]
pub struct Stop {
    pub reason: Reason,
    pub error: Error,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self {
            reason: Reason::ReleaseFailed,
            error,
        }
    }
}

impl Stop {
    /// Another writer has changed `what` in an updated place. `how` is a verb such as "deleted".
    pub fn conflict(what: &str, how: &str) -> Self {
        let error = Error::conflict(format!("another writer has {how} {what} since the freeze"))
            .help("run the command again on the data as it is now, and discard this run");
        Self {
            reason: Reason::Conflict,
            error,
        }
    }
}
