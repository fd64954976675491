//! The end of `run` and `mcp`: the last receipt, the summary, and the exit status.

use s3diode_engine::{Ending, Outcome, Reason, Receipt, ReleaseStatus, State};
use s3diode_rules::advice::CREDENTIAL;

use crate::exit::{NOT_RELEASED, OWN_ERROR};
use crate::output;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;
use crate::summary::{self, Detail};

/// Reports how the run ended, and returns the exit status.
pub fn report(outcome: &Outcome, file: &ReceiptFile, quiet: bool, signals: &Signals) -> u8 {
    let record = &outcome.receipt.record;
    let written = file.write(&outcome.receipt);
    if record.reason() == Some(Reason::NotStarted) {
        if let Some(error) = record.error() {
            output::error(error);
        }
    } else if !quiet || needs_attention(outcome) {
        summary::of(&outcome.receipt, Detail::Brief).to_stderr();
    }
    if let Err(error) = written {
        // If the first receipt could not be written either, the same error has just been printed.
        if record.error() != Some(&error) {
            output::error(&error);
        }
        return OWN_ERROR;
    }
    exit_status(outcome, signals)
}

fn exit_status(outcome: &Outcome, signals: &Signals) -> u8 {
    if outcome.release == ReleaseStatus::Failed {
        return signals.exit_code().unwrap_or(NOT_RELEASED);
    }
    if outcome.ending == Ending::Interrupted
        && let Some(status) = signals.exit_code()
    {
        return status;
    }
    outcome.ending.exit_code().unwrap_or(OWN_ERROR)
}

/// Whether the summary is printed even with `--quiet`.
fn needs_attention(outcome: &Outcome) -> bool {
    let receipt = &outcome.receipt;
    let may_have_leaked = receipt
        .outputs
        .iter()
        .any(|output| output.has_warning(CREDENTIAL));
    receipt.record.state() != State::Released
        || outcome.release == ReleaseStatus::Failed
        || has_losses(receipt)
        || may_have_leaked
}

/// Whether something that the code did has not reached a destination.
fn has_losses(receipt: &Receipt) -> bool {
    let has_dropped_headers = receipt
        .outputs
        .iter()
        .any(|output| !output.dropped.is_empty());
    has_dropped_headers
        || receipt.record.denied_requests.count > 0
        || receipt.record.unnamed_work_files
        || !receipt.work_files.is_empty()
}
