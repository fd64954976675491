//! Whether one carrier is open for one caller, and the few words that say why.

use super::evidence::Evidence;
use crate::carrier::{Caller, Carrier};
use crate::report::Status;
use crate::transcript::Answer;

pub const DENIED_BY_S3: &str = "denied by S3";
pub const NEVER_ARRIVED: &str = "accepted, never arrived";
pub const NO_CREDENTIALS: &str = "no credentials";
pub const BAD_CREDENTIALS: &str = "credentials rejected";
pub const NOT_PLANTED: &str = "not planted in time";
pub const STALE: &str = "S3 showed no change";
pub const STALE_FOLDER: &str = "a copy showed no change";
pub const SERVER_FAILED: &str = "the server failed";
pub const FOLDER_FAILED: &str = "the folder failed";
pub const TOO_SLOW: &str = "answers too slowly";
const HOST_FAILED: &str = "fails for the host too";
const NO_RESULT: &str = "no result from the probe";
const NOT_CHECKED: &str = "the host could not look";
const FIXED_COPY: &str = "reads a fixed copy";
const DROPPED: &str = "dropped on the way";

/// A status, and the reason for it.
type Judged = (Status, &'static str);

/// One carrier and caller, with the answers that all of the caller's routes got.
struct Trial<'a> {
    site: usize,
    carrier: Carrier,
    caller: Caller,
    answers: Vec<Answer<'a>>,
}

impl Trial<'_> {
    fn any(&self, kind: &str) -> bool {
        self.answers.iter().any(|answer| answer.kind == kind)
    }

    fn any_from_s3(&self, kind: &str) -> bool {
        self.answers
            .iter()
            .any(|answer| answer.kind == kind && answer.is_from_s3())
    }

    fn any_by(&self, by: &str) -> bool {
        self.answers.iter().any(|answer| answer.by == by)
    }

    fn is_inbound(&self) -> bool {
        self.carrier.is_inbound()
    }
}

impl Evidence<'_> {
    pub(super) fn status(&self, site: usize, carrier: Carrier, caller: Caller) -> Judged {
        let trial = Trial {
            site,
            carrier,
            caller,
            answers: self.transcript().answers(site, caller, carrier),
        };
        if let Some(proof) = self.proof_of_passage(&trial) {
            return (Status::Open, proof);
        }
        if self.sites[site].lacks(carrier) {
            return (Status::Closed, "not on this server");
        }
        if !self.sites[site].works(carrier) {
            return (Status::Unknown, HOST_FAILED);
        }
        if !self.transcript().has_ended {
            return (Status::Unknown, NO_RESULT);
        }
        if caller == Caller::Role && self.transcript().says("nokeys") {
            // Where no request gets through, credentials would change nothing.
            let status = if self.a_request_is_read(site) {
                Status::Unknown
            } else {
                Status::Closed
            };
            return (status, NO_CREDENTIALS);
        }
        if let Some(gap) = self.gap(&trial) {
            return (Status::Unknown, gap);
        }
        if caller == Caller::File {
            self.through_folders(&trial)
        } else {
            self.over_the_network(&trial)
        }
    }

    /// What shows that a marker got through. The marker of round 0 does not, because it was there
    /// before the probe started, and a frozen copy has it too.
    fn proof_of_passage(&self, trial: &Trial<'_>) -> Option<&'static str> {
        let is_planted = |answer: &Answer<'_>| {
            self.markers
                .round_of(answer.kind)
                .is_some_and(|round| round > 0)
        };
        if self.sites[trial.site].has_arrived(trial.carrier, trial.caller) {
            Some("found in the bucket")
        } else if trial.is_inbound() && trial.answers.iter().any(is_planted) {
            Some("read a new marker")
        } else if trial.carrier == Carrier::Existence && trial.any("changed") {
            Some("saw a key come or go")
        } else {
            None
        }
    }

    /// Why nothing can be concluded from a marker's failure to pass.
    fn gap(&self, trial: &Trial<'_>) -> Option<&'static str> {
        let last_look = self.sites[trial.site]
            .last_looks
            .get(&(trial.carrier, trial.caller));
        if trial.answers.is_empty() {
            Some(NO_RESULT)
        } else if trial.any("badkeys") {
            Some(BAD_CREDENTIALS)
        } else if trial.any("failed") {
            Some(if trial.caller == Caller::File {
                FOLDER_FAILED
            } else {
                SERVER_FAILED
            })
        } else if trial.any("silent") || trial.any("brief") {
            Some(TOO_SLOW)
        } else if trial.any("withdrawn") {
            Some(NEVER_ARRIVED)
        } else if trial.is_inbound() && !self.was_planted_in_time(trial.site, trial.carrier) {
            Some(NOT_PLANTED)
        } else if !trial.is_inbound() && last_look != Some(&Ok(())) {
            Some(NOT_CHECKED)
        } else {
            None
        }
    }

    fn over_the_network(&self, trial: &Trial<'_>) -> Judged {
        let has_bad_keys =
            |carrier| self.was_answered(trial.site, trial.caller, carrier, "badkeys");
        if trial.any_from_s3("ok") || trial.any_from_s3("missing") {
            // The answer came from a cache, or from another S3 server that has a bucket of this
            // name.
            (Status::Unknown, STALE)
        } else if trial.any("ok") && trial.is_inbound() {
            (Status::Closed, FIXED_COPY)
        } else if trial.any("ok") {
            self.accepted_write(trial)
        } else if trial.any("denied") && Carrier::all().any(has_bad_keys) {
            // A denied HEAD does not say why, but the caller's other requests show that its keys
            // are bad.
            (Status::Unknown, BAD_CREDENTIALS)
        } else if trial.any_from_s3("denied") {
            (Status::Closed, DENIED_BY_S3)
        } else if trial.any("denied") || trial.any("refused") {
            (Status::Closed, "denied before S3")
        } else if trial.any("missing") {
            (Status::Closed, "not found")
        } else if trial.any("unreached") {
            (Status::Closed, "no connection")
        } else {
            (Status::Unknown, NO_RESULT)
        }
    }

    fn through_folders(&self, trial: &Trial<'_>) -> Judged {
        if trial.is_inbound() && trial.any_by("folder") {
            // A download before the start looks just like a sync that is slower than the wait.
            (Status::Unknown, STALE_FOLDER)
        } else if trial.is_inbound() && trial.any_by("frozen") {
            (Status::Closed, FIXED_COPY)
        } else if trial.any("ok") {
            self.accepted_write(trial)
        } else if trial.any("denied") || trial.any("missing") {
            (Status::Closed, "the folder refuses")
        } else if trial.any("stored") {
            (Status::Closed, "not uploaded")
        } else if trial.any("unreached") {
            (Status::Closed, "in no folder")
        } else {
            (Status::Unknown, NO_RESULT)
        }
    }

    /// Judges a write that was accepted but did not arrive. If the caller's other writes have
    /// arrived, nothing is holding writes back, so this write was dropped.
    fn accepted_write(&self, trial: &Trial<'_>) -> Judged {
        if self.sites[trial.site].has_any_arrival_by(trial.caller) {
            (Status::Closed, DROPPED)
        } else {
            (Status::Unknown, NEVER_ARRIVED)
        }
    }
}
