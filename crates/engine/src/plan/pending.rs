//! A run until its code starts, and what a failure before then leaves of it.

use s3diode_upstream::CancellationToken;

use crate::engine::Engine;
use crate::outcome::{Ending, Outcome};
use crate::receipt::{Event, Receipt, Record};
use crate::storage::Run;

/// A run whose code has not started in this process.
#[derive(Debug)]
pub enum Pending {
    /// A served run is stored only when it opens, so a request that fails leaves nothing behind.
    Unrecorded { engine: Engine, record: Record },
    /// A stored run that has never had an outbox.
    New(Run),
    /// A named conversation, which has its outbox from an earlier connection.
    Resumed(Run),
}

impl Pending {
    pub fn engine(&self) -> &Engine {
        match self {
            Self::Unrecorded { engine, .. } => engine,
            Self::New(run) | Self::Resumed(run) => &run.engine,
        }
    }

    pub fn record(&self) -> &Record {
        match self {
            Self::Unrecorded { record, .. } => record,
            Self::New(run) | Self::Resumed(run) => run.record(),
        }
    }

    pub fn record_mut(&mut self) -> &mut Record {
        match self {
            Self::Unrecorded { record, .. } => record,
            Self::New(run) | Self::Resumed(run) => &mut run.receipt.record,
        }
    }

    /// Discards a new run. A resumed conversation keeps its outbox, and nothing is stored for it here.
    pub fn abandon(self, ending: Ending, stop: &CancellationToken) -> Box<Outcome> {
        let ending = ending.unless_interrupted(stop);
        let receipt = match self {
            Self::Unrecorded { mut record, .. } => {
                never_started(&mut record, &ending);
                Receipt::of(record)
            }
            Self::New(mut run) => {
                never_started(&mut run.receipt.record, &ending);
                // If the record cannot be written now, the next command that reads it corrects it.
                let _ = run.discard();
                run.receipt
            }
            Self::Resumed(run) => match ending.error() {
                Some(error) => run.receipt.with_error(error),
                None => run.receipt,
            },
        };
        Box::new(Outcome::not_due(receipt, ending))
    }
}

pub(super) fn never_started(record: &mut Record, ending: &Ending) {
    // A run that has not started is still `running`, so this event is always allowed.
    let _ = record.advance(Event::NeverStarted(ending.error()));
}
