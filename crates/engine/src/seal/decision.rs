//! Whether a run may leave without an operator. No other code decides that, and nothing here reads
//! the disk or the clock.
//!
//! A run is due only if there is no ground at all to hold it, and the seal was quick.

use std::time::Duration;

use s3diode_types::text::count;
use s3diode_types::{Error, ErrorKind, Result};

use super::check::Checker;
use crate::plan::{Kind, Terms};
use crate::receipt::{Hold, Reason, Receipt};

/// Every ground for holding a run. The first one that is set is the one that the receipt gives.
#[derive(Debug, Default)]
pub struct Grounds {
    /// The code did not end well.
    pub ending: Option<Hold>,
    /// A release would lose a file that the code has made or moved.
    pub loss: Option<Error>,
    /// The outbox is incomplete, or the rules object to it.
    pub objection: Option<Hold>,
    /// The operator's settings ask for a hold.
    pub asked: Option<Hold>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Due,
    /// Nobody has asked for a release yet.
    Held,
    /// The run ended well, and its outbox may not leave as it is.
    Refused,
    /// The run would be due, but the time until its release could carry a message.
    TooSlow,
}

impl Grounds {
    pub fn hold(self) -> Option<Hold> {
        let loss = self.loss.map(|error| Hold::new(Reason::Refused, error));
        self.ending.or(loss).or(self.objection).or(self.asked)
    }
}

/// The verdict on a sealed run. `reason` is why it is held, and `taken` the time since its code stopped.
pub fn verdict(reason: Option<Reason>, taken: Duration, allowed: Duration) -> Verdict {
    match reason {
        Some(Reason::Refused | Reason::CutShort | Reason::Warning) => Verdict::Refused,
        Some(_) => Verdict::Held,
        None if taken > allowed => Verdict::TooSlow,
        None => Verdict::Due,
    }
}

pub fn too_slow() -> Hold {
    let error = Error::limit(
        "checking the outputs and passing on what was printed took so long that the delay could carry a message",
    );
    Hold::new(
        Reason::Limit,
        error.help("review and release the run yourself"),
    )
}

/// What stands against releasing a whole examined outbox.
pub fn objection(receipt: &Receipt) -> Result<Option<Hold>> {
    if let Some(error) = receipt.cut_short_error() {
        return Ok(Some(Hold::new(Reason::CutShort, error)));
    }
    let refused = receipt.record.outbox.refused;
    if refused > 0 {
        let objects = count(refused, "object");
        let error = Error::refused(format!("the rules refuse {objects}, so nothing was sent"))
            .help("change the code and run it again, or release the rest with --only");
        return Ok(Some(Hold::new(Reason::Refused, error)));
    }
    let warning = holding_warning(receipt)?;
    Ok(warning.map(|error| Hold::new(Reason::Warning, error)))
}

/// The hold that the operator's settings ask for, even if all goes well.
pub fn asked_hold(terms: &Terms, receipt: &Receipt) -> Option<Hold> {
    // A served run waits for the caller of the control API, and a named conversation for its next
    // connection.
    if terms.config.hold || terms.kind == Kind::Served || terms.name.is_some() {
        return Some(Hold {
            reason: Reason::Hold,
            error: None,
        });
    }
    // A client may connect anew for each call. If each connection released, whoever watches S3
    // would get a message each time.
    let destinations = &receipt.record.destinations;
    let writes_to_s3 = destinations.iter().any(|place| !place.is_folder());
    if terms.kind == Kind::Conversation && writes_to_s3 && !terms.config.release_on_close {
        return Some(Hold::new(Reason::Closed, closed(receipt)));
    }
    None
}

/// Why the caller of the control API has to name the outbox's digest to release this served run.
/// `None` if the run needs no review.
pub fn awaited_review(receipt: &Receipt) -> Result<Option<Error>> {
    let ground = holding_warning(receipt)?.or(receipt.refused_write_error());
    let error = match ground {
        Some(ground) => ground.with_kind(ErrorKind::Conflict),
        None if receipt.record.hold => {
            Error::conflict("the run was created with hold, so nothing was sent")
        }
        None if may_be_half_written(receipt) => Error::conflict(
            "the conversation did not end in good order and its outputs may be half written, so nothing was sent",
        ),
        None => return Ok(None),
    };
    let help = "review the run, and then release it with its outbox.digest as expect";
    Ok(Some(error.help(help)))
}

/// Whether a hosted conversation was ended while its code may still have been writing.
fn may_be_half_written(receipt: &Receipt) -> bool {
    let record = &receipt.record;
    let is_disorderly = record.reason().is_some_and(Reason::is_disorderly);
    record.is_hosted() && (record.unfinished.is_some() || is_disorderly)
}

/// The hold for a hosted conversation whose earlier sandbox did not end in good order, if no command
/// has run to its end since.
pub fn earlier_ending(receipt: &Receipt) -> Option<Hold> {
    let reason = receipt.record.unfinished?;
    let error = Error::interrupted(
        "the conversation's earlier sandbox did not end in good order, and no command has run to its end since",
    );
    let help = "review the run, and then release or discard it";
    Some(Hold::new(reason, error.help(help)))
}

/// The first warning on which a rule holds the run.
fn holding_warning(receipt: &Receipt) -> Result<Option<Error>> {
    let outputs = &receipt.outputs;
    if outputs.iter().all(|output| output.warnings.is_empty()) {
        return Ok(None);
    }
    let checker = Checker::new(&receipt.record.destinations)?;
    for output in outputs {
        for warning in &output.warnings {
            if checker.holds_on(&output.url, &warning.kind) {
                let error = Error::refused(format!(
                    "a rule holds the run on a warning, so nothing was sent: {}: {}",
                    output.url, warning.message
                ));
                return Ok(Some(
                    error.help("review the run, and then release or discard it"),
                ));
            }
        }
    }
    Ok(None)
}

fn closed(receipt: &Receipt) -> Error {
    let run = &receipt.record.run;
    let digest = receipt.digest();
    let command = format!("s3diode runs release {run} --expect {digest}");
    Error::refused("the end of a connection does not release to S3, so nothing was sent").help(
        format!("release the run with `{command}`, or start the server with --release-on-close"),
    )
}

#[cfg(test)]
mod tests {
    use s3diode_config::{Config, Destination};
    use s3diode_types::{Access, Location};

    use super::*;
    use crate::outcome::{Ending, Revocation};
    use crate::plan::NewRun;

    const SECOND: Duration = Duration::from_secs(1);

    fn held_for(reason: Reason) -> Hold {
        Hold {
            reason,
            error: None,
        }
    }

    fn receipt_with_output(location: Location) -> Receipt {
        let mut receipt = NewRun::job(Vec::new(), s3diode_types::Backend::default())
            .unwrap()
            .receipt();
        receipt.record.destinations.push(Destination {
            location,
            url: "s3://out/".parse().unwrap(),
            spelled: None,
            update: false,
            table: false,
            overwrite: false,
            add: false,
            content_encodings: false,
            access: Access::default(),
            endpoint: None,
            rules: Vec::new(),
        });
        receipt
    }

    fn to_s3() -> Receipt {
        receipt_with_output(Location::S3("s3://out/".parse().unwrap()))
    }

    #[test]
    fn a_run_is_due_only_without_any_ground_and_the_first_ground_is_the_reason() {
        let reasons = [
            Reason::Timeout,
            Reason::Refused,
            Reason::Warning,
            Reason::Closed,
        ];
        for present in 0..16_u32 {
            let has = |position: u32| present & (1 << position) != 0;
            let grounds = Grounds {
                ending: has(0).then(|| held_for(Reason::Timeout)),
                loss: has(1).then(|| Error::refused("lost")),
                objection: has(2).then(|| held_for(Reason::Warning)),
                asked: has(3).then(|| held_for(Reason::Closed)),
            };
            let reason = grounds.hold().map(|hold| hold.reason);
            let first = reasons.get(present.trailing_zeros() as usize).copied();
            assert_eq!(reason, first);
            let is_due = verdict(reason, SECOND, SECOND) == Verdict::Due;
            assert_eq!(is_due, present == 0);
        }
    }

    #[test]
    fn a_slow_seal_holds_a_run_that_would_be_due() {
        assert_eq!(verdict(None, SECOND * 2, SECOND), Verdict::TooSlow);
        assert_eq!(
            verdict(Some(Reason::Hold), SECOND * 2, SECOND),
            Verdict::Held
        );
    }

    #[test]
    fn every_ending_but_success_holds_the_run() {
        let error = || Error::limit("cause");
        assert_eq!(Ending::Exited(0).hold(), None);
        for (ending, reason) in [
            (Ending::Exited(1), Reason::CommandFailed),
            (Ending::NotFound(error()), Reason::NotStarted),
            (Ending::NotExecutable(error()), Reason::NotStarted),
            (Ending::TimedOut(error()), Reason::Timeout),
            (Ending::OverLimit(error()), Reason::Limit),
            (Ending::Interrupted, Reason::Interrupted),
            (Ending::Failed(error()), Reason::Crashed),
            (Ending::Revoked(Revocation::Expired), Reason::Timeout),
            (
                Ending::Revoked(Revocation::ServerStopped),
                Reason::Interrupted,
            ),
        ] {
            assert_eq!(ending.hold().unwrap().reason, reason, "{ending:?}");
        }
    }

    #[test]
    fn the_settings_hold_served_runs_and_conversations_that_write_to_s3() {
        let to_folder = receipt_with_output(Location::Folder("/results".into()));
        for (kind, hold, release_on_close, receipt, expected) in [
            (Kind::Job, false, false, &to_s3(), None),
            (Kind::Job, true, false, &to_s3(), Some(Reason::Hold)),
            (Kind::Served, false, true, &to_folder, Some(Reason::Hold)),
            (
                Kind::Conversation,
                false,
                false,
                &to_s3(),
                Some(Reason::Closed),
            ),
            (Kind::Conversation, false, true, &to_s3(), None),
            (Kind::Conversation, true, true, &to_s3(), Some(Reason::Hold)),
            (Kind::Conversation, false, false, &to_folder, None),
        ] {
            let config = Config {
                hold,
                release_on_close,
                ..Config::default()
            };
            let terms = Terms {
                kind,
                config,
                name: None,
            };
            let reason = asked_hold(&terms, receipt).map(|hold| hold.reason);
            assert_eq!(reason, expected, "{kind:?} {hold} {release_on_close}");
        }
    }

    #[test]
    fn a_violation_is_an_objection() {
        let mut receipt = to_s3();
        assert_eq!(objection(&receipt), Ok(None));
        receipt.record.outbox.refused = 1;
        let hold = objection(&receipt).unwrap().unwrap();
        assert_eq!(hold.reason, Reason::Refused);
    }

    #[test]
    fn a_served_run_that_was_created_with_hold_awaits_a_review() {
        let mut receipt = to_s3();
        assert_eq!(awaited_review(&receipt), Ok(None));
        receipt.record.hold = true;
        let error = awaited_review(&receipt).unwrap().unwrap();
        assert_eq!(error.kind, ErrorKind::Conflict);
    }
}
