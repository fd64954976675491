//! Sending many items, phase by phase: how many are under way together, and when each may appear.
//!
//! An item is first *started*, which lets a large upload send its parts. It takes effect only once
//! it is given its *turn*, and by then the marks on disk say that it may have left.

use std::collections::VecDeque;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use s3diode_types::Result;
use s3diode_upstream::CancellationToken;

use super::changes::Item;
use super::send::{Arrival, Failed, send};
use super::stop::Stop;
use super::transfer::{ONE_BY_ONE_UP_TO, REQUESTS_AT_ONCE, Transfer};
use crate::observer::{Activity, During};
use crate::receipt::{Progress, Reason};
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

/// How many items are started together in a phase whose items appear one by one.
const STARTED_IN_ORDER: usize = 3;

/// The turn of an item that has been started.
struct Turn {
    /// The item's index in the receipt.
    index: usize,
    /// Cancelling this token gives the turn.
    token: CancellationToken,
}

/// Sends items that are sorted by phase. A phase starts only once the phase before it is complete.
/// Each item that arrives by a request of this call is added to `sent`.
pub async fn send_all<'t>(
    transfer: &Transfer<'_>,
    items: &[&'t Item],
    marks: &mut Marks<'_>,
    sent: &mut Vec<&'t Item>,
) -> Result<(), Stop> {
    if items.is_empty() {
        return Ok(());
    }
    let bytes = items.iter().filter_map(|item| item.size()).sum();
    let observer = &**transfer.observer;
    let _during = During::new(observer, Activity::Releasing, items.len() as u64, bytes);
    for phase in items.chunk_by(|item, next| item.phase == next.phase) {
        if phase[0].phase == Phase::Unchanged {
            for item in phase {
                marks.set(item.index, Progress::Released)?;
            }
        } else {
            send_phase(transfer, phase, marks, sent).await?;
        }
    }
    Ok(())
}

/// Sends the items of one phase, and returns the first failure.
///
/// After a failure no item is started or given its turn, and the requests under way are aborted. A
/// request that was aborted may still take effect, which the next attempt finds out.
async fn send_phase<'t>(
    transfer: &Transfer<'_>,
    items: &[&'t Item],
    marks: &mut Marks<'_>,
    sent: &mut Vec<&'t Item>,
) -> Result<(), Stop> {
    let is_in_order = appear_in_order(items);
    let at_once = if is_in_order {
        STARTED_IN_ORDER
    } else {
        REQUESTS_AT_ONCE
    };
    let abort = &transfer.stop.child_token();
    let mut unstarted = items.iter().copied();
    let mut turns = VecDeque::new();
    let mut under_way = FuturesUnordered::new();
    let mut outcome: Result<(), Stop> = Ok(());
    loop {
        // Giving turns waits for the disk, so a large phase is refilled in batches.
        let is_time_to_refill = is_in_order || under_way.len() <= at_once * 3 / 4;
        if outcome.is_ok() && is_time_to_refill {
            let room = at_once - under_way.len();
            for item in unstarted.by_ref().take(room) {
                let token = CancellationToken::new();
                turns.push_back(Turn {
                    index: item.index,
                    token: token.clone(),
                });
                under_way.push(async move { (item, send(transfer, item, token, abort).await) });
            }
            if let Err(error) = give_turns(&mut turns, is_in_order, marks) {
                outcome = Err(error.into());
                abort.cancel();
            }
        }

        let Some((item, result)) = under_way.next().await else {
            return outcome;
        };
        let noted = note_result(item, result, marks, sent);
        if outcome.is_ok() {
            outcome = noted;
        }
        match &outcome {
            Ok(()) => transfer.observer.advance(1, 0),
            // Only an item that is known to have arrived can be withdrawn after a conflict, so the
            // requests under way get their answers. In an ordered phase, the other items are still
            // waiting for their turns, and have to be aborted.
            Err(ended) if ended.reason == Reason::Conflict && !is_in_order => {}
            Err(_) => abort.cancel(),
        }
    }
}

/// Whether the items of a phase appear one by one. A table's log and the `_SUCCESS` files always do.
fn appear_in_order(items: &[&Item]) -> bool {
    let needs_order = |item: &&Item| {
        matches!(
            item.phase,
            Phase::Commits | Phase::RestOfLog | Phase::Success
        )
    };
    items.len() <= ONE_BY_ONE_UP_TO || items.iter().any(needs_order)
}

/// Gives its turn to the first waiting item, or to all of them if their order does not matter.
/// The marks reach the disk first, so that no crash can hide that an item may have left.
fn give_turns(turns: &mut VecDeque<Turn>, is_in_order: bool, marks: &mut Marks<'_>) -> Result<()> {
    if turns.is_empty() {
        return Ok(());
    }
    let count = if is_in_order { 1 } else { turns.len() };
    let given: Vec<Turn> = turns.drain(..count).collect();
    for turn in &given {
        marks.set(turn.index, Progress::Maybe)?;
    }
    marks.sync()?;
    for turn in &given {
        turn.token.cancel();
    }
    Ok(())
}

/// Marks how far the item has come, and fails if it has not arrived.
fn note_result<'t>(
    item: &'t Item,
    result: Result<Arrival, Failed>,
    marks: &mut Marks<'_>,
    sent: &mut Vec<&'t Item>,
) -> Result<(), Stop> {
    match result {
        Ok(arrival) => {
            if arrival == Arrival::Sent {
                sent.push(item);
            }
            marks.set(item.index, Progress::Released)?;
            Ok(())
        }
        Err(failed) => {
            if let Some(progress) = failed.progress {
                // If the mark cannot be written either, the item's own failure is the one to report.
                let _ = marks.set(item.index, progress);
            }
            Err(failed.stop)
        }
    }
}
