//! What was found, how much was looked at, and what could not be seen.

mod finding;
mod gaps;

use std::cmp::Reverse;

pub use finding::{Evidence, Finding, Kind, Severity};
use foldhash::HashSet;
use serde::Serialize;

use crate::coverage::Coverage;
use crate::log::Log;
use crate::parties::Parties;
use crate::rules::{Hit, Outcome, What};
use crate::{Question, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Findings,
    NothingFound,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub result: Answer,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// Past the most that a report lists.
    pub findings_left_out: usize,
    pub findings_below_min_severity: usize,
    /// With peers that the user declared. They are not findings.
    pub declared_loops: Vec<Finding>,
    pub declared_loops_left_out: usize,
    pub coverage: Coverage,
    /// Each is a reason why finding nothing would prove nothing.
    pub doubts: Vec<String>,
    pub blind_spots: Vec<String>,
}

impl Report {
    pub(crate) fn new(
        log: &Log,
        parties: &Parties,
        question: &Question,
        mut coverage: Coverage,
        mut outcome: Outcome,
        empty: Vec<String>,
    ) -> Self {
        let (mut sandboxes, mut buckets) = (HashSet::default(), HashSet::default());
        for event in log.events.iter().filter(|event| event.is_data) {
            buckets.insert(event.bucket);
            coverage.data_events += 1;
            coverage.first.get_or_insert(event.time);
            coverage.last = Some(event.time);
            if parties.by(event).is_sandbox {
                sandboxes.insert(parties.by(event).id);
                coverage.sandbox_data_events += 1;
            }
        }
        (coverage.sandboxes, coverage.buckets) = (sandboxes.len() as u64, buckets.len() as u64);

        let mut hits = std::mem::take(&mut outcome.hits);
        hits.sort_by_key(|hit| {
            (Reverse(hit.severity), Kind::of(hit), hit.trail.first.first().copied(), hit.sandbox)
        });
        let (declared, mut hits): (Vec<_>, Vec<_>) =
            hits.into_iter().partition(|hit| matches!(hit.what, What::Loop { is_declared: true, .. }));
        let all = hits.len();
        hits.retain(|hit| hit.severity >= question.min_severity);
        let listed = |hits: &[Hit]| {
            hits.iter().take(limits::FINDINGS).map(|hit| Finding::of(log, parties, hit)).collect()
        };
        let doubts = gaps::doubts(parties, question, &coverage, &outcome, &empty);
        Self {
            result: match (hits.is_empty(), doubts.is_empty()) {
                (false, _) => Answer::Findings,
                (true, true) => Answer::NothingFound,
                (true, false) => Answer::Unknown,
            },
            findings: listed(&hits),
            findings_left_out: hits.len().saturating_sub(limits::FINDINGS),
            findings_below_min_severity: all - hits.len(),
            declared_loops: listed(&declared),
            declared_loops_left_out: declared.len().saturating_sub(limits::FINDINGS),
            blind_spots: gaps::blind_spots(log, parties, question, &coverage, &outcome),
            doubts,
            coverage,
        }
    }
}
