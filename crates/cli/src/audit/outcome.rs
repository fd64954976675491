//! An audit's report together with what a baseline accepts of it. The fields are those of the JSON
//! document.

use std::collections::HashSet;

use s3diode_audit::{Report, Subject};
use s3diode_types::Verdict;
use serde::Serialize;

use crate::baseline::{Baseline, Entry, Usage};

#[derive(Debug, Serialize)]
pub struct Outcome {
    /// A baseline never changes the verdict.
    pub verdict: Verdict,
    pub subjects: Vec<Judged>,
    pub doubts: Vec<String>,
    pub notes: Vec<String>,
    pub not_examined: Vec<String>,
    pub baseline: Option<Usage>,
}

#[derive(Debug, Serialize)]
pub struct Judged {
    #[serde(flatten)]
    pub subject: Subject,
    pub accepted: Option<Entry>,
}

impl Outcome {
    pub fn new(report: Report, mut baseline: Option<Baseline>) -> Self {
        let mut subjects = Vec::new();
        for subject in report.subjects {
            let is_risk = subject.verdict != Verdict::Contained;
            let accepted = match &mut baseline {
                Some(baseline) if is_risk => baseline.accept(&subject.id),
                _ => None,
            };
            subjects.push(Judged { subject, accepted });
        }
        Self {
            verdict: report.verdict,
            subjects,
            doubts: report.doubts,
            notes: report.notes,
            not_examined: report.not_examined,
            baseline: baseline.map(Baseline::usage),
        }
    }

    /// The exit status for the worst subject that the baseline does not accept.
    pub fn exit_status(&self) -> u8 {
        let open = Vec::from_iter(
            self.subjects
                .iter()
                .filter(|judged| judged.accepted.is_none())
                .map(|judged| &judged.subject),
        );
        if let Some(subject) = open.iter().find(|subject| subject.severity.is_some()) {
            return crate::exit::of_verdict(subject.verdict);
        }
        let is_in_doubt = open
            .iter()
            .any(|subject| subject.verdict != Verdict::Contained)
            || self.doubts_without_subject().next().is_some();
        crate::exit::of_verdict(if is_in_doubt {
            Verdict::Unknown
        } else {
            Verdict::Contained
        })
    }

    /// An id covers its subject's doubts, so these are the ones that no baseline can accept.
    pub fn doubts_without_subject(&self) -> impl Iterator<Item = &String> {
        let covered = HashSet::<_>::from_iter(
            self.subjects
                .iter()
                .flat_map(|judged| &judged.subject.doubts),
        );
        self.doubts
            .iter()
            .filter(move |doubt| !covered.contains(doubt))
    }
}
