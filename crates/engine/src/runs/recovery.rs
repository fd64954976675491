//! Putting a run right after the process that had it has died.

use s3diode_types::{Error, Result};

use crate::receipt::{Event, Hold, Reason, State};
use crate::seal::hold_after_crash;
use crate::storage::Run;

/// The caller has just got the run's flock. So if the stored state is running or releasing, the
/// process that stored it is dead. Such a run is never released without an operator.
pub fn recover(run: &mut Run) -> Result<()> {
    let was_frozen = run.record().inputs.digest.is_some();
    match run.record().state() {
        State::Running if !was_frozen => {
            run.advance(Event::NeverStarted(Some(died(
                "before the command started",
            ))))?;
            run.save_record()
        }
        State::Running => {
            hold_after_crash(run, died("before the run was sealed"))?;
            run.discard_if_empty()
        }
        State::Releasing => {
            let cause =
                died("during the release, so objects that were on their way may have arrived too");
            run.advance(Event::Failed(Hold::new(Reason::Crashed, cause)))?;
            run.save()
        }
        State::Held | State::Released | State::Discarded => Ok(()),
    }
}

fn died(when: &str) -> Error {
    Error::interrupted(format!("s3diode died {when}"))
}
