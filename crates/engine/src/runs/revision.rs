//! Discarding a run only if it is still as a reviewer saw it.
//!
//! The outbox's digest is not enough for that. A conversation can go on and change only its work
//! files and its code, which a discard deletes too, and a run that cannot be sealed has no digest.

use std::fmt;

use jiff::Timestamp;
use s3diode_types::{Error, Result, RunId};

use super::Runs;
use crate::receipt::{Receipt, Record};

/// Changes whenever a run's state does, and so with each connection of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(Timestamp);

impl Revision {
    pub fn of(record: &Record) -> Self {
        Self(record.updated)
    }

    /// The error for a run that no longer has the revision that a reviewer saw.
    pub fn outdated(id: &RunId) -> Error {
        let message = format!("run {id} has changed since you opened it, so nothing was done");
        Error::conflict(message).help("review the run again as it is now")
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.as_millisecond())
    }
}

impl Runs<'_> {
    /// Like [`Runs::discard`], but fails unless the run has the revision `seen` under its flock.
    pub fn discard_revision(self, id: &RunId, seen: Revision) -> Result<Receipt> {
        let run = self.claim(id)?;
        if Revision::of(run.record()) != seen {
            return Err(Revision::outdated(id));
        }
        self.discard_claimed(run)
    }
}
