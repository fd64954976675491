//! What was found, how much was looked at, and what could not be seen.

mod doubts;
mod explain;
mod finding;
mod gaps;
mod seen;

use std::cmp::Reverse;

pub use finding::{Acceptance, Evidence, Finding, Kind, Severity};
use foldhash::HashSet;
pub use gaps::Gap;
pub use seen::{Seen, SeenBucket, SeenPrincipal};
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
    /// A baseline does not change it.
    pub result: Answer,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// Past the most that a report lists.
    pub findings_left_out: usize,
    /// Some of those have an id that no listed finding has.
    #[serde(skip)]
    has_unlisted_ids: bool,
    pub findings_below_min_severity: usize,
    /// With peers that the user declared. They are not findings.
    pub declared_loops: Vec<Finding>,
    pub declared_loops_left_out: usize,
    pub seen: Seen,
    pub coverage: Coverage,
    /// Each is a reason why finding nothing would prove nothing. The summaries of the gaps are the last of them.
    pub doubts: Vec<String>,
    /// The doubts that a baseline can accept.
    pub gaps: Vec<Gap>,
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
        let mut seen = Seen::of(log, parties, &mut coverage);
        let mut gaps = gaps::find(log, parties, question, &outcome, &seen);
        let mut doubts = doubts::doubts(log, parties, question, &coverage, &outcome, &empty);
        doubts.extend(doubts::of_all_requests(&seen, &coverage));
        if gaps.len() > limits::NAMED {
            doubts.push(format!(
                "There are {} more gaps than those listed.",
                gaps.len() - limits::NAMED
            ));
            gaps.truncate(limits::NAMED);
        }
        doubts.extend(gaps.iter().map(|gap| gap.summary.clone()));
        seen.trim();

        let mut hits = std::mem::take(&mut outcome.hits);
        hits.sort_by(|a, b| order(a).cmp(&order(b)));
        let (declared, mut hits): (Vec<_>, Vec<_>) = hits.into_iter().partition(|hit| {
            matches!(
                hit.what,
                What::Loop {
                    is_declared: true,
                    ..
                }
            )
        });
        let all = hits.len();
        hits.retain(|hit| hit.severity >= question.min_severity);
        let (listed, has_unlisted_ids) = choose(log, &hits);
        let describe = |hit| Finding::of(log, parties, hit);
        Self {
            result: result(!hits.is_empty(), !doubts.is_empty()),
            findings_left_out: hits.len() - listed.len(),
            findings: listed.into_iter().map(describe).collect(),
            has_unlisted_ids,
            findings_below_min_severity: all - hits.len(),
            declared_loops: declared
                .iter()
                .take(limits::FINDINGS)
                .map(describe)
                .collect(),
            declared_loops_left_out: declared.len().saturating_sub(limits::FINDINGS),
            blind_spots: doubts::blind_spots(log, parties, question, &coverage, &outcome),
            seen,
            doubts,
            gaps,
            coverage,
        }
    }

    /// Marks each finding and gap whose id a baseline accepts.
    pub fn accept(&mut self, mut terms_of: impl FnMut(&str) -> Option<Acceptance>) {
        for finding in &mut self.findings {
            finding.accepted = terms_of(&finding.id);
        }
        for gap in &mut self.gaps {
            gap.accepted = terms_of(&gap.id);
        }
    }

    /// The result without what was accepted. It decides the exit status.
    pub fn unaccepted_result(&self) -> Answer {
        let has_findings =
            self.has_unlisted_ids || self.findings.iter().any(|one| one.accepted.is_none());
        let accepted_gaps = self
            .gaps
            .iter()
            .filter(|gap| gap.accepted.is_some())
            .count();
        result(has_findings, self.doubts.len() > accepted_gaps)
    }
}

fn result(has_findings: bool, has_doubts: bool) -> Answer {
    match (has_findings, has_doubts) {
        (true, _) => Answer::Findings,
        (false, true) => Answer::Unknown,
        (false, false) => Answer::NothingFound,
    }
}

fn order(hit: &Hit) -> impl Ord + '_ {
    (
        Reverse(hit.severity),
        Kind::of(hit),
        &hit.trail.first,
        hit.sandbox,
    )
}

/// The hits to list, and whether any id is left without one. A thousand sessions with one accepted finding must not
/// push a new finding out of the report, so the first hit of each id is chosen before any repeat.
fn choose<'a>(log: &Log, hits: &'a [Hit]) -> (Vec<&'a Hit>, bool) {
    if hits.len() <= limits::FINDINGS {
        return (hits.iter().collect(), false);
    }
    let mut ids = HashSet::default();
    let mut ranked = Vec::new();
    for (place, hit) in hits.iter().enumerate() {
        let is_repeat = !ids.insert(finding::id_of(log, hit));
        ranked.push((is_repeat, place));
    }
    ranked.sort_unstable();
    ranked.truncate(limits::FINDINGS);
    ranked.sort_unstable_by_key(|(_, place)| *place);
    (
        ranked.into_iter().map(|(_, place)| &hits[place]).collect(),
        ids.len() > limits::FINDINGS,
    )
}
