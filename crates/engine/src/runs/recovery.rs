//! Putting a run right after the process that had it has died.

use std::fs;

use jiff::Timestamp;
use s3diode_types::{Error, Result};

use crate::receipt::{Event, Hold, Reason, State, WorkFile};
use crate::seal::hold_after_crash;
use crate::storage::{Run, unsaved};

/// The caller has just got the run's flock. So if the stored state is running or releasing, the
/// process that stored it is dead. Such a run is never released without an operator.
pub fn recover(run: &mut Run) -> Result<()> {
    match run.record().state() {
        State::Running if !was_frozen(run) => {
            run.advance(never_started())?;
            run.save_record()
        }
        State::Running => {
            if run.record().is_hosted() {
                list_saved_work_files(run);
            }
            hold_after_crash(run, died_before_seal())?;
            // The caller may keep the run's flock for a whole release or connection.
            run.dir().footprint().measure();
            run.discard_if_empty()
        }
        State::Releasing => {
            run.advance(died_during_release())?;
            run.save_progress()
        }
        State::Held | State::Released | State::Discarded => Ok(()),
    }
}

/// A hosted conversation stores its work files while it runs, and its lists only at a seal.
fn list_saved_work_files(run: &mut Run) {
    // A damaged archive must not keep the outputs from being recovered. A resume reports the damage.
    let Ok(archive) = run.engine.work_files.open(run.id()) else {
        return;
    };
    let mut files = Vec::new();
    if let Some(archive) = archive {
        for file in archive.files {
            files.push(WorkFile {
                path: file.path,
                bytes: file.bytes,
                kept: true,
            });
        }
    }
    files.sort_by(|first, second| first.path.cmp(&second.path));
    run.receipt.work_files = files;
}

/// Notes the crash, if there was one, in a run that is about to be discarded. It reads no output, so
/// a run that cannot be sealed or checked can still be discarded.
pub fn note_crash(run: &mut Run) -> Result<()> {
    match run.record().state() {
        State::Running if !was_frozen(run) => run.advance(never_started()),
        State::Running => {
            unsaved::add_to(&mut run.receipt.record.lost_files, run.flock.dir());
            run.receipt.record.never_sealed = true;
            run.advance(Event::Failed(Hold::new(
                Reason::Crashed,
                died_before_seal(),
            )))
        }
        State::Releasing => {
            run.count_released();
            run.advance(died_during_release())
        }
        State::Held | State::Released | State::Discarded => Ok(()),
    }
}

/// When a crashed run was last known to change. Its record has only the time at which it began to run
/// or to be released, so the times of its own files and of its outbox's log count too.
pub fn last_activity(run: &Run) -> Timestamp {
    let mut latest = run.record().updated;
    for folder in [run.dir().path(), &run.dir().outbox()] {
        let Ok(entries) = fs::read_dir(folder) else {
            continue;
        };
        for entry in entries.flatten() {
            if let Ok(metadata) = entry.metadata()
                && let Ok(modified) = metadata.modified()
                && let Ok(modified) = Timestamp::try_from(modified)
            {
                latest = latest.max(modified);
            }
        }
    }
    latest
}

fn was_frozen(run: &Run) -> bool {
    run.record().inputs.digest.is_some()
}

fn never_started() -> Event {
    Event::NeverStarted(Some(died("before the command started")))
}

fn died_before_seal() -> Error {
    died("before the run was sealed")
}

fn died_during_release() -> Event {
    let cause = died("during the release, so objects that were on their way may have arrived too");
    Event::Failed(Hold::new(Reason::Crashed, cause))
}

fn died(when: &str) -> Error {
    Error::interrupted(format!("s3diode died {when}"))
}
