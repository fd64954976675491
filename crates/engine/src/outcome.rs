//! How the code of a run ended, and what became of the run.

use s3diode_types::{Error, ErrorKind};
use s3diode_upstream::{CancellationToken, interrupted};

use crate::receipt::{Hold, Reason, Receipt};

/// A run that this process has finished with.
#[derive(Debug)]
pub struct Outcome {
    pub receipt: Receipt,
    pub ending: Ending,
    pub release: ReleaseStatus,
}

/// What became of the release that follows a run without an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseStatus {
    /// The code did not end well, or the operator asked for the run to be held.
    NotDue,
    /// The checks refused the release, or it failed on its way. The receipt has the cause.
    Failed,
    Done,
}

/// How the code ended, or why it did not start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The command's exit status, which is 128 plus the signal's number if a signal ended it.
    Exited(u8),
    NotFound(Error),
    NotExecutable(Error),
    TimedOut(Error),
    OverLimit(Error),
    Interrupted,
    /// The key of a served run stopped working. s3diode does not see how that run's code ends.
    Revoked(Revocation),
    /// s3diode itself failed.
    Failed(Error),
}

/// Why the key of a served run was revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// A caller of the control API sealed, released or deleted the run.
    Asked,
    Expired,
    ServerStopped,
}

impl Outcome {
    pub(crate) fn not_due(receipt: Receipt, ending: Ending) -> Self {
        Self {
            receipt,
            ending,
            release: ReleaseStatus::NotDue,
        }
    }

    /// Why a run never started, for a caller that has no use for its receipt.
    pub fn into_error(self) -> Error {
        self.ending.error().unwrap_or_else(interrupted)
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Ending {
    /// Once the user has stopped the work, any failure counts as that interruption.
    #[must_use]
    pub fn unless_interrupted(self, stop: &CancellationToken) -> Self {
        if stop.is_cancelled() {
            return Self::Interrupted;
        }
        self
    }

    /// The status that a shell, or timeout(1), would report.
    pub fn exit_code(&self) -> Option<u8> {
        match self {
            Self::Exited(code) => Some(*code),
            Self::TimedOut(_) => Some(124),
            Self::Failed(_) => Some(125),
            Self::NotExecutable(_) => Some(126),
            Self::NotFound(_) => Some(127),
            Self::Interrupted => Some(130),
            Self::OverLimit(_) => Some(137),
            Self::Revoked(_) => None,
        }
    }

    pub fn error(&self) -> Option<Error> {
        match self {
            Self::Exited(_) | Self::Interrupted | Self::Revoked(Revocation::Asked) => None,
            Self::Revoked(Revocation::Expired) => {
                Some(sealed_early(ErrorKind::Limit, "its time to live ran out"))
            }
            Self::Revoked(Revocation::ServerStopped) => Some(sealed_early(
                ErrorKind::Interrupted,
                "the server was stopped",
            )),
            Self::NotFound(error)
            | Self::NotExecutable(error)
            | Self::TimedOut(error)
            | Self::OverLimit(error)
            | Self::Failed(error) => Some(error.clone()),
        }
    }

    /// The hold that this ending calls for. `None` if the code ended well.
    pub(crate) fn hold(&self) -> Option<Hold> {
        let reason = match self {
            Self::Exited(0) | Self::Revoked(Revocation::Asked) => return None,
            Self::Exited(_) => Reason::CommandFailed,
            Self::NotFound(_) | Self::NotExecutable(_) => Reason::NotStarted,
            Self::TimedOut(_) | Self::Revoked(Revocation::Expired) => Reason::Timeout,
            Self::OverLimit(_) => Reason::Limit,
            Self::Interrupted | Self::Revoked(Revocation::ServerStopped) => Reason::Interrupted,
            Self::Failed(_) => Reason::Crashed,
        };
        Some(Hold {
            reason,
            error: self.error(),
        })
    }
}

fn sealed_early(kind: ErrorKind, cause: &str) -> Error {
    Error::of_kind(kind, format!("the run was sealed because {cause}"))
        .help("release it or delete it")
}
