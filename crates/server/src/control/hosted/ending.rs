//! The task that watches one conversation, and that alone ends it.
//!
//! A request only decides how a conversation ends, and then waits. So an end is never left half done
//! by a caller that hangs up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use s3diode_engine::HostedEnd;
use s3diode_types::Result;
use tokio_util::sync::CancellationToken;

use super::running::{Hosted, Slot};
use super::status::End;
use super::threads::on_own_thread;

/// How often the timers and the sandbox are looked at. A request checks the timers itself.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Returns once the conversation has ended, and its sandbox is dead. `stopping` is cancelled when the
/// server is told to stop, and `drain_ended` when it waits no longer.
pub async fn watch_to_the_end(
    hosted: &Arc<Hosted>,
    stopping: &CancellationToken,
    drain_ended: &CancellationToken,
) -> Result<()> {
    let end = loop {
        tokio::select! {
            () = hosted.ending.cancelled() => {}
            () = drain_ended.cancelled() => hosted.begin_end(End::Suspend),
            () = tokio::time::sleep(LOOK_EVERY) => {}
        }
        if let Some(end) = due_end(hosted, stopping) {
            break end;
        }
        store_progress(hosted);
    };
    hosted.ending.cancel();
    let mut turn = hosted.slot.clone().lock_owned().await;
    let for_thread = hosted.clone();
    let ended = on_own_thread(move || finish(&for_thread, std::mem::take(&mut turn), end)).await;
    if let Err(error) = &ended {
        hosted.interpreter.report.not_ended(&hosted.id, error);
    }
    ended
}

fn due_end(hosted: &Hosted, stopping: &CancellationToken) -> Option<End> {
    let mut status = hosted.status();
    status.check_timers(&hosted.hosting);
    if status.has_dead_sandbox() {
        // A service manager may send its signal to every process of the server, sandboxes included.
        let end = if stopping.is_cancelled() {
            End::Suspend
        } else {
            End::Seal(HostedEnd::SandboxDied)
        };
        status.end.get_or_insert(end);
    }
    status.end
}

/// Stores what a crash of the server would otherwise lose, without waiting for the disk.
fn store_progress(hosted: &Arc<Hosted>) {
    let mut status = hosted.status();
    if status.requests > 0 {
        let hosted = hosted.clone();
        tokio::task::spawn_blocking(move || hosted.store_use());
    }
    if !status.is_suspended() && status.checkpoints.begin_if_due() {
        tokio::spawn(checkpoint_in_turn(hosted.clone()));
    }
}

async fn checkpoint_in_turn(hosted: Arc<Hosted>) {
    let turn = hosted.slot.clone().lock_owned().await;
    let began = Instant::now();
    if hosted.check_open().is_ok() {
        let checkpoint = move || match &*turn {
            Slot::Live(conversation, _) => conversation.checkpoint_files(),
            Slot::Suspended(_) | Slot::Empty => Ok(()),
        };
        // After a failure the files count as unsaved, so a crash would report them as lost.
        let _ = on_own_thread(checkpoint).await;
    }
    hosted.status().checkpoints.finish(began.elapsed());
}

fn finish(hosted: &Hosted, slot: Slot, end: End) -> Result<()> {
    let report = &hosted.interpreter.report;
    match (slot, end) {
        (Slot::Live(conversation, _threads), End::Seal(mut cause)) => {
            if cause == HostedEnd::Asked && conversation.stopper().has_ended() {
                cause = HostedEnd::SandboxDied;
            }
            let began = Instant::now();
            let sealed = conversation.seal(cause);
            report.metrics.observe_seal(began.elapsed());
            sealed?;
            report.sealed(&hosted.id, cause);
        }
        (Slot::Live(conversation, _threads), End::Discard) => {
            conversation.discard()?;
            report.discarded(&hosted.id);
        }
        (Slot::Live(conversation, _threads), End::Suspend) => {
            conversation.suspend()?;
            report.suspended(&hosted.id);
        }
        (Slot::Suspended(suspended), End::Seal(cause)) => {
            suspended.end(cause)?;
            report.sealed(&hosted.id, cause);
        }
        // The run is held, and the request goes on to discard it like any other held run.
        (Slot::Suspended(suspended), End::Discard) => suspended.close()?,
        (Slot::Suspended(_), End::Suspend) | (Slot::Empty, _) => {}
    }
    Ok(())
}
