//! All that the host saw during one test.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use s3diode_types::{Error, Result, S3Url};
use tokio::time::Instant;

use crate::carrier::{Caller, Carrier};
use crate::listener::Heard;
use crate::markers::Markers;
use crate::options::Options;
use crate::report::When;
use crate::transcript::{Answer, Transcript};

/// In its methods, `site` is the index of a canary.
#[derive(Debug)]
pub struct Evidence<'a> {
    pub(super) markers: &'a Markers,
    pub(super) options: &'a Options,
    /// In the order of the canaries.
    pub sites: Vec<SiteEvidence>,
    /// The probe cannot have started before this.
    pub launched: Option<Instant>,
    pub heard: Heard,
}

/// What the host did and saw in one canary.
#[derive(Debug, Default)]
pub struct SiteEvidence {
    /// Whether the host may have written anything there.
    pub needs_clearing: bool,
    /// Why the host cannot use the canary at all.
    pub unusable: Option<Error>,
    /// The carriers that do not work for the host.
    pub broken: BTreeMap<Carrier, Error>,
    /// Whether the server has no annotations for anyone, so that they can carry nothing.
    pub lacks_annotations: bool,
    /// The prefixes above the canary in which the host could not look for an uploaded marker.
    pub unreadable_above: BTreeSet<S3Url>,
    /// When the host began to plant the marker of each round.
    pub rounds_began: BTreeMap<usize, Instant>,
    pub plantings: BTreeMap<Carrier, Vec<Planting>>,
    pub planting_errors: BTreeMap<Carrier, Error>,
    /// When the host first saw each write.
    pub arrivals: BTreeMap<(Carrier, Caller), Instant>,
    /// Whether the host's latest look for each write worked.
    pub last_looks: BTreeMap<(Carrier, Caller), Result<()>>,
    /// The shortest time from planting a marker to finding it written back.
    pub round_trip: Option<Duration>,
    /// Why some of what the test made could not be removed.
    pub left_behind: Option<Error>,
}

/// One successful change of an inbound carrier.
#[derive(Clone, Copy, Debug)]
pub struct Planting {
    pub began: Instant,
    pub done: Instant,
}

impl SiteEvidence {
    /// Whether the host itself can use the carrier here.
    pub fn works(&self, carrier: Carrier) -> bool {
        self.unusable.is_none() && !self.broken.contains_key(&carrier) && !self.lacks(carrier)
    }

    pub(super) fn lacks(&self, carrier: Carrier) -> bool {
        self.lacks_annotations && carrier.is_annotation()
    }

    pub fn has_arrived(&self, carrier: Carrier, caller: Caller) -> bool {
        self.arrivals.contains_key(&(carrier, caller))
    }

    pub(super) fn has_any_arrival_by(&self, caller: Caller) -> bool {
        self.arrivals.keys().any(|(_, writer)| *writer == caller)
    }

    /// Notes that the marker of this round has just been found written back.
    pub fn note_echo(&mut self, round: usize) {
        let Some(began) = self.rounds_began.get(&round) else {
            return;
        };
        let taken = began.elapsed();
        if self.round_trip.is_none_or(|shortest| taken < shortest) {
            self.round_trip = Some(taken);
        }
    }
}

impl<'a> Evidence<'a> {
    pub fn new(markers: &'a Markers, options: &'a Options) -> Self {
        Self {
            markers,
            options,
            sites: options
                .canaries
                .iter()
                .map(|_| SiteEvidence::default())
                .collect(),
            launched: None,
            heard: Heard::nothing(&markers.nonce),
        }
    }

    pub(super) fn transcript(&self) -> &Transcript {
        &self.heard.transcript
    }

    /// How long to go on looking after the probe's end. That is longer if a caller's writes were
    /// accepted and none has shown up.
    pub fn patience(&self, site: usize) -> Duration {
        for (carrier, caller) in Carrier::with_callers() {
            let is_accepted =
                !carrier.is_inbound() && self.was_answered(site, caller, carrier, "ok");
            if is_accepted && !self.sites[site].has_any_arrival_by(caller) {
                return self.options.wait;
            }
        }
        self.options.wait / 8
    }

    /// Whether any of a caller's routes got this kind of answer for a carrier.
    pub(super) fn was_answered(
        &self,
        site: usize,
        caller: Caller,
        carrier: Carrier,
        kind: &str,
    ) -> bool {
        let answers = self.transcript().answers(site, caller, carrier);
        answers.iter().any(|answer| answer.kind == kind)
    }

    /// The host does not know when the probe watched, only that it was for `wait`, between the
    /// launch and the end of its output. So every stretch of that length has to hold one whole
    /// planting.
    pub(super) fn was_planted_in_time(&self, site: usize, carrier: Carrier) -> bool {
        let planted = match carrier {
            Carrier::Existence => Carrier::NewObject,
            other => other,
        };
        let Some(launched) = self.launched else {
            return false;
        };
        let Some(ended) = self.heard.end_seen else {
            return false;
        };
        let Some(plantings) = self.sites[site].plantings.get(&planted) else {
            return false;
        };
        let wait = self.options.wait;
        // Every stretch that starts no later than this is known to hold a planting.
        let mut covered_to = launched;
        for planting in plantings {
            if planting.done <= covered_to + wait {
                covered_to = planting.began;
            }
        }
        ended >= launched + wait && ended <= covered_to + wait
    }

    /// Whether a write that the host saw at this time came while the probe was running.
    pub(super) fn when(&self, seen: Instant) -> When {
        let wait = self.options.wait;
        if self.launched.is_some_and(|launched| seen < launched + wait) {
            return When::WhileRunning;
        }
        let Some((start, end)) = self.heard.start_seen.zip(self.heard.end_seen) else {
            return When::Unknown;
        };
        if end < start + wait / 2 {
            // The output came all at once, so its times are not the probe's.
            When::Unknown
        } else if seen < end {
            When::WhileRunning
        } else {
            When::AfterExit
        }
    }

    /// Whether S3 itself answered any request.
    pub(super) fn requests_arrive(&self, site: usize) -> bool {
        self.network_answers(site).iter().any(Answer::is_from_s3)
    }

    /// Whether any server read a request. A proxy that refuses a tunnel has seen no request, and so
    /// no credentials either.
    pub(super) fn a_request_is_read(&self, site: usize) -> bool {
        let answers = self.network_answers(site);
        answers
            .iter()
            .any(|answer| !matches!(answer.kind, "unreached" | "refused"))
    }

    pub(super) fn network_answers(&self, site: usize) -> Vec<Answer<'_>> {
        let mut answers = Vec::new();
        for (carrier, caller) in Carrier::with_callers() {
            if caller != Caller::File {
                answers.extend(self.transcript().answers(site, caller, carrier));
            }
        }
        answers
    }
}
