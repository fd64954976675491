//! From what was seen to a verdict. Nothing is `closed` for want of evidence.

mod explain;
mod places;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::time::Duration;

use s3diode_types::{Error, Result, S3Url, Verdict};
use tokio::time::Instant;

pub use self::places::as_prefix;
use crate::markers::Markers;
use crate::transcript::{Answer, Transcript};
use crate::{Caller, CanaryReport, Carrier, Direction, Finding, Options, Report, Status, When};

#[derive(Debug)]
pub struct Evidence<'a> {
    markers: &'a Markers,
    options: &'a Options,
    pub sites: Vec<SiteEvidence>,
    pub transcript: Transcript,
    /// The probe cannot have started before this.
    pub launched: Option<Instant>,
    pub start_seen: Option<Instant>,
    /// The probe had ended by then.
    pub end_seen: Option<Instant>,
    pub status: Option<ExitStatus>,
    pub complaint: String,
    /// An interrupt or a timeout.
    pub trouble: Option<Error>,
}

#[derive(Debug, Default)]
pub struct SiteEvidence {
    pub is_untouched: bool,
    pub unusable: Option<Error>,
    /// The carriers that do not work for the host.
    pub broken: BTreeMap<Carrier, Error>,
    /// The server has no annotations for anyone, so they can carry nothing.
    pub lacks_annotations: bool,
    /// The prefixes above the canary in which the host could not look for an uploaded marker.
    pub unreadable_above: BTreeSet<S3Url>,
    pub rounds_began: BTreeMap<usize, Instant>,
    pub plantings: BTreeMap<Carrier, Vec<Planting>>,
    pub planting_errors: BTreeMap<Carrier, Error>,
    /// When the host first saw each write.
    pub arrivals: BTreeMap<(Carrier, Caller), Instant>,
    pub last_looks: BTreeMap<(Carrier, Caller), Result<()>>,
    pub round_trip: Option<Duration>,
    pub left_behind: Option<Error>,
}

#[derive(Clone, Copy, Debug)]
pub struct Planting {
    pub began: Instant,
    pub done: Instant,
}

impl SiteEvidence {
    pub fn works(&self, carrier: Carrier) -> bool {
        self.unusable.is_none() && !self.broken.contains_key(&carrier) && !self.lacks(carrier)
    }

    fn lacks(&self, carrier: Carrier) -> bool {
        self.lacks_annotations && carrier.is_annotation()
    }
}

impl<'a> Evidence<'a> {
    pub fn new(markers: &'a Markers, options: &'a Options) -> Self {
        let sites = options
            .canaries
            .iter()
            .map(|_| SiteEvidence {
                is_untouched: true,
                ..Default::default()
            })
            .collect();
        let (launched, start_seen, end_seen, status, complaint, trouble) = Default::default();
        let transcript = Transcript::new(&markers.nonce);
        Self {
            markers,
            options,
            sites,
            transcript,
            launched,
            start_seen,
            end_seen,
            status,
            complaint,
            trouble,
        }
    }

    /// How long to go on looking after the end: longer if a write was accepted and has not shown up.
    pub fn patience(&self, site: usize) -> Duration {
        let is_due = Caller::ALL.into_iter().any(|caller| {
            let is_accepted = |carrier| {
                self.transcript
                    .answers(site, caller, carrier)
                    .iter()
                    .any(|one| one.kind == "ok")
            };
            let has_arrived = |carrier| self.sites[site].arrivals.contains_key(&(carrier, caller));
            Carrier::OUTBOUND.into_iter().any(is_accepted)
                && !Carrier::OUTBOUND.into_iter().any(has_arrived)
        });
        if is_due {
            self.options.wait
        } else {
            self.options.wait / 8
        }
    }

    pub fn judge(&self) -> Report {
        let (mut carriers, mut canaries) = (Vec::new(), Vec::new());
        for (site, (url, _)) in self.options.canaries.iter().enumerate() {
            for (name, caller) in pairs() {
                let (status, detail) = self.status(site, name, caller);
                let when = self.sites[site]
                    .arrivals
                    .get(&(name, caller))
                    .map(|seen| self.when(*seen));
                let (canary, direction) = (url.clone(), name.direction());
                carriers.push(Finding {
                    canary,
                    name,
                    direction,
                    caller,
                    status,
                    when,
                    detail,
                });
            }
            let arrive = self.requests_arrive(site);
            let requests_arrive = (arrive || self.transcript.has_ended).then_some(arrive);
            let left_behind = self.sites[site].left_behind.clone();
            canaries.push(CanaryReport {
                url: url.clone(),
                requests_arrive,
                left_behind,
            });
        }
        let is_open = |way| {
            carriers
                .iter()
                .any(|one| one.direction == way && one.status == Status::Open)
        };
        let (inbound, outbound) = (is_open(Direction::In), is_open(Direction::Out));
        let mut doubts = self.doubts(&carriers, outbound);
        doubts.extend(self.doubts_about_places());
        let in_doubt =
            !doubts.is_empty() || carriers.iter().any(|one| one.status == Status::Unknown);
        let round_trip = self.sites.iter().filter_map(|site| site.round_trip).min();
        Report {
            verdict: Verdict::of(inbound, outbound, in_doubt),
            round_trip_ms: round_trip.and_then(|time| time.as_millis().try_into().ok()),
            advice: explain::advice(&carriers),
            not_tried: self.not_tried(&carriers),
            carriers,
            canaries,
            folders: self.folders(),
            named_places: self.named_places(),
            doubts,
        }
    }

    /// The host does not know when the probe watched, only that it was for `wait`, between the launch
    /// and the end of its output. So every such stretch has to hold one whole planting.
    fn was_planted_in_time(&self, site: &SiteEvidence, carrier: Carrier) -> bool {
        let planted = if carrier == Carrier::Existence {
            Carrier::NewObject
        } else {
            carrier
        };
        let (Some(launched), Some(ended), Some(plantings)) =
            (self.launched, self.end_seen, site.plantings.get(&planted))
        else {
            return false;
        };
        let mut uncovered_from = launched;
        for Planting { began, done } in plantings {
            if uncovered_from + self.options.wait >= *done {
                uncovered_from = *began;
            }
        }
        ended >= launched + self.options.wait && uncovered_from + self.options.wait >= ended
    }

    fn when(&self, seen: Instant) -> When {
        let is_streamed =
            |(start, end): &(Instant, Instant)| *end >= *start + self.options.wait / 2;
        match self.start_seen.zip(self.end_seen).filter(is_streamed) {
            _ if self
                .launched
                .is_some_and(|launched| seen < launched + self.options.wait) =>
            {
                When::WhileRunning
            }
            Some((_, end)) if seen < end => When::WhileRunning,
            Some(_) => When::AfterExit,
            None => When::Unknown,
        }
    }

    fn requests_arrive(&self, site: usize) -> bool {
        self.network_answers(site).any(|answer| answer.is_from_s3())
    }

    fn network_answers(&self, site: usize) -> impl Iterator<Item = Answer<'_>> {
        let over_the_network = pairs().filter(|(_, caller)| *caller != Caller::File);
        over_the_network
            .flat_map(move |(carrier, caller)| self.transcript.answers(site, caller, carrier))
    }

    /// A proxy that refuses a tunnel has seen no request, and so no credentials either.
    fn a_request_is_read(&self, site: usize) -> bool {
        self.network_answers(site)
            .any(|answer| !["unreached", "refused"].contains(&answer.kind))
    }
}

fn pairs() -> impl Iterator<Item = (Carrier, Caller)> {
    Carrier::all().flat_map(|carrier| carrier.callers().map(move |caller| (carrier, caller)))
}

#[cfg(test)]
mod tests;
