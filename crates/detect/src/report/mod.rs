//! What was found, how much was looked at, and what could not be seen.

mod doubts;
mod explain;
mod finding;
mod gaps;
mod id;
mod seen;

use std::cmp::Reverse;

use foldhash::HashSet;
use serde::Serialize;

use self::doubts::Review;
pub use self::finding::{Evidence, Finding, Kind};
pub use self::gaps::Gap;
pub use self::id::Acceptance;
pub use self::seen::{Requests, Seen, SeenBucket, SeenPrincipal};
use crate::coverage::Coverage;
use crate::limits;
use crate::log::Log;
use crate::parties::Parties;
use crate::question::Question;
use crate::rules::{Hit, Results};

/// The outcome of a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Findings,
    NothingFound,
    Unknown,
}

impl Answer {
    fn of(has_findings: bool, has_doubts: bool) -> Self {
        if has_findings {
            Self::Findings
        } else if has_doubts {
            Self::Unknown
        } else {
            Self::NothingFound
        }
    }
}

/// All that a search has to say. The fields are public interface.
#[derive(Debug, Serialize)]
pub struct Report {
    /// A baseline does not change this result. See [`Self::unaccepted_result`].
    pub result: Answer,
    /// The worst come first.
    pub findings: Vec<Finding>,
    /// How many findings are past the most that a report lists.
    pub findings_left_out: usize,
    /// Whether a finding that was left out has an id that no listed finding has.
    #[serde(skip)]
    has_unlisted_ids: bool,
    pub findings_below_min_severity: usize,
    /// The loops with peers that the user declared. They are not findings.
    pub declared_loops: Vec<Finding>,
    pub declared_loops_left_out: usize,
    pub seen: Seen,
    pub coverage: Coverage,
    /// Each is a reason why finding nothing would prove nothing. The summaries of the gaps are the
    /// last of them.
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
        results: Results,
        empty_paths: &[String],
    ) -> Self {
        let mut seen = Seen::of(log, parties, &mut coverage);
        let review = Review {
            log,
            parties,
            question,
            coverage: &coverage,
            results: &results,
        };
        let blind_spots = review.blind_spots();
        let mut doubts = review.doubts(&seen, empty_paths);
        let mut gaps = gaps::find(log, parties, question, &results, &seen);
        if gaps.len() > limits::NAMED {
            let more = gaps.len() - limits::NAMED;
            doubts.push(format!("There are {more} more gaps than those listed."));
            gaps.truncate(limits::NAMED);
        }
        doubts.extend(gaps.iter().map(|gap| gap.summary.clone()));
        seen.trim();

        let mut all_hits = results.hits;
        all_hits.sort_by(|a, b| order(a).cmp(&order(b)));
        let mut declared = Vec::new();
        let mut hits = Vec::new();
        let mut findings_below_min_severity = 0;
        for hit in all_hits {
            if hit.is_declared_loop() {
                declared.push(hit);
            } else if hit.severity >= question.min_severity {
                hits.push(hit);
            } else {
                findings_below_min_severity += 1;
            }
        }
        let declared_loops_left_out = declared.len().saturating_sub(limits::FINDINGS);
        declared.truncate(limits::FINDINGS);
        let chosen = choose(log, &hits);
        let describe = |hit| explain::describe(log, parties, hit);
        Self {
            result: Answer::of(!hits.is_empty(), !doubts.is_empty()),
            findings_left_out: hits.len() - chosen.hits.len(),
            findings: chosen.hits.into_iter().map(describe).collect(),
            has_unlisted_ids: chosen.has_unlisted_ids,
            findings_below_min_severity,
            declared_loops: declared.iter().map(describe).collect(),
            declared_loops_left_out,
            blind_spots,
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
        let has_unaccepted = self
            .findings
            .iter()
            .any(|finding| finding.accepted.is_none());
        let accepted_gaps = self
            .gaps
            .iter()
            .filter(|gap| gap.accepted.is_some())
            .count();
        let has_doubts = self.doubts.len() > accepted_gaps;
        Answer::of(has_unaccepted || self.has_unlisted_ids, has_doubts)
    }
}

fn order(hit: &Hit) -> impl Ord + '_ {
    (
        Reverse(hit.severity),
        Kind::of(hit),
        &hit.events.first,
        hit.sandbox_event,
    )
}

/// The hits that a report lists.
struct Chosen<'a> {
    hits: Vec<&'a Hit>,
    /// Whether there are more ids than the report has room for.
    has_unlisted_ids: bool,
}

/// A thousand sessions with one accepted finding must not push a new finding out of the report, so
/// the first hit of each id is chosen before any repeat.
fn choose<'a>(log: &Log, hits: &'a [Hit]) -> Chosen<'a> {
    if hits.len() <= limits::FINDINGS {
        return Chosen {
            hits: hits.iter().collect(),
            has_unlisted_ids: false,
        };
    }
    let mut ids = HashSet::default();
    let mut indexes = Vec::new();
    let mut repeats = Vec::new();
    for (index, hit) in hits.iter().enumerate() {
        if ids.insert(finding::id_of(log, hit)) {
            indexes.push(index);
        } else {
            repeats.push(index);
        }
    }
    indexes.extend(repeats);
    indexes.truncate(limits::FINDINGS);
    indexes.sort_unstable();
    Chosen {
        hits: indexes.into_iter().map(|index| &hits[index]).collect(),
        has_unlisted_ids: ids.len() > limits::FINDINGS,
    }
}
