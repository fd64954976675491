//! Sending one upload or delete, on a condition that catches a writer who came after the inspection.

use s3diode_types::{Context, Error, Result};
use s3diode_upstream::{
    CancellationToken, Contents, Existing, Expected, Upload, Written, interrupted,
};

use super::changes::Item;
use super::existing::{may_overwrite, occupied};
use super::stop::Stop;
use super::transfer::Transfer;
use crate::observer::Metered;
use crate::receipt::{Output, Progress};

/// How an item came to be at its destination.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// The destination has accepted this release's request.
    Sent,
    /// The contents were found there. They may be another writer's, so they are never withdrawn.
    Found,
}

/// An item that is not known to have arrived.
pub struct Failed {
    /// [`Progress::Waiting`] if the item has certainly not arrived, and otherwise [`Progress::Maybe`].
    /// `None` if it never had its turn, so that what an earlier attempt has marked still holds.
    pub progress: Option<Progress>,
    pub stop: Stop,
}

/// An error alone does not say whether the request took effect.
impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self {
            progress: Some(Progress::Maybe),
            stop: error.into(),
        }
    }
}

/// Sends the item, which takes effect only once `turn` is cancelled. Cancelling `abort` abandons it.
pub async fn send(
    transfer: &Transfer<'_>,
    item: &Item,
    turn: CancellationToken,
    abort: &CancellationToken,
) -> Result<Arrival, Failed> {
    let written = match &item.output {
        Some(output) => upload(transfer, item, output, turn.clone(), abort).await,
        None => delete(transfer, item, &turn, abort).await,
    };
    match written.context(|| item.cannot()) {
        Ok(Written::Done) => Ok(Arrival::Sent),
        Ok(Written::Unexpected { was_retried }) => {
            if transfer.target_of(item).to.update {
                failed_condition_in_update(transfer, item, was_retried).await
            } else {
                failed_condition_in_output(transfer, item, was_retried).await
            }
        }
        // The same contents are most likely another writer's, whose update must not merge with this
        // one. The item still counts as maybe sent, so nothing that it refers to is withdrawn.
        Ok(Written::UnexpectedAfterSlowDown) if transfer.target_of(item).to.update => Err(Failed {
            progress: Some(Progress::Maybe),
            stop: conflict(item),
        }),
        Ok(Written::UnexpectedAfterSlowDown) => {
            failed_condition_in_output(transfer, item, true).await
        }
        Err(error) if turn.is_cancelled() => Err(error.into()),
        Err(error) => Err(Failed {
            progress: None,
            stop: error.into(),
        }),
    }
}

async fn upload(
    transfer: &Transfer<'_>,
    item: &Item,
    output: &Output,
    turn: CancellationToken,
    abort: &CancellationToken,
) -> Result<Written> {
    let target = transfer.target_of(item);
    let expected = match &item.frozen {
        Some(frozen) => Expected::Frozen(frozen.clone()),
        None if may_overwrite(target, item) => Expected::Anything,
        None => Expected::Nothing,
    };
    let upload = Upload {
        run: transfer.run.clone(),
        name: item.name.clone(),
        contents: contents(transfer, item, output)?,
        content_encoding: output.content_encoding.clone(),
        expected,
        turn,
    };
    target.writer.upload(upload, abort).await
}

/// `Contents` checks the receipt's hash as it reads, before the last bytes are sent.
fn contents(transfer: &Transfer<'_>, item: &Item, output: &Output) -> Result<Contents> {
    let held = transfer.changes.held.clone();
    let index = item.index;
    let output = output.clone();
    let reader = Metered {
        inner: held.read_unverified(index, &output)?,
        observer: transfer.observer.clone(),
    };
    let contents = Contents::new(reader, output.bytes, output.sha256);
    // A second reading is not metered, so that the progress counts each byte once.
    Ok(contents.repeatable(move || held.read_unverified(index, &output)))
}

async fn delete(
    transfer: &Transfer<'_>,
    item: &Item,
    turn: &CancellationToken,
    abort: &CancellationToken,
) -> Result<Written> {
    let Some(frozen) = &item.frozen else {
        return Err(Error::bug("a delete of an object that was not frozen"));
    };
    let writer = &transfer.target_of(item).writer;
    let delete_in_turn = async {
        turn.cancelled().await;
        writer.delete(&item.name, frozen).await
    };
    match abort.run_until_cancelled(delete_in_turn).await {
        Some(written) => written,
        None => Err(interrupted()),
    }
}

/// A failed condition in an updated place is a conflict. The exception is a request that was retried:
/// its first try may have succeeded, and only the answer been lost.
async fn failed_condition_in_update(
    transfer: &Transfer<'_>,
    item: &Item,
    was_retried: bool,
) -> Result<Arrival, Failed> {
    if was_retried && transfer.compare(item).await? == Existing::Same {
        return Ok(Arrival::Found);
    }
    Err(Failed {
        progress: Some(progress_after_failure(was_retried)),
        stop: conflict(item),
    })
}

fn conflict(item: &Item) -> Stop {
    let how = match item.frozen {
        Some(_) => "changed",
        None => "added",
    };
    Stop::conflict(&item.real, how)
}

/// In an output, the same contents count as released, whoever has put them there.
async fn failed_condition_in_output(
    transfer: &Transfer<'_>,
    item: &Item,
    was_retried: bool,
) -> Result<Arrival, Failed> {
    let error = match transfer.compare(item).await? {
        Existing::Same => return Ok(Arrival::Found),
        Existing::Different => {
            return Err(Failed {
                progress: Some(Progress::Waiting),
                stop: occupied(transfer.target_of(item), item),
            });
        }
        Existing::Absent => {
            Error::conflict("another writer is changing it").help("release the run again")
        }
        Existing::Unknown => {
            Error::conflict("it exists already, and the host may not read it to compare")
                .help("grant s3:GetObject on it, or replace it with --overwrite")
        }
    };
    Err(Failed {
        progress: Some(progress_after_failure(was_retried)),
        stop: error.within(item.cannot()).into(),
    })
}

fn progress_after_failure(may_have_taken_effect: bool) -> Progress {
    if may_have_taken_effect {
        Progress::Maybe
    } else {
        Progress::Waiting
    }
}
