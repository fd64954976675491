//! Has a sandbox used S3 as a message channel? CloudTrail and server access logs in, findings out.

#![forbid(unsafe_code)]

mod coverage;
mod limits;
mod log;
mod moment;
mod operation;
mod parties;
mod read;
mod report;
mod rules;
mod select;
mod sources;

use s3diode_types::{Error, Result};

pub use crate::coverage::{Coverage, Damage};
pub use crate::moment::{Moment, Window};
pub use crate::report::{Answer, Evidence, Finding, Kind, Report, Severity};
pub use crate::select::{Account, Pattern};
pub use crate::sources::{Progress, Sources};

#[derive(Debug)]
pub struct Question {
    /// The sandboxes. With none, every assumed role.
    pub principals: Vec<Pattern>,
    /// Those that sandboxes are meant to talk to.
    pub peers: Vec<Pattern>,
    /// The owners of the user's own buckets.
    pub accounts: Vec<Account>,
    pub window: Window,
    pub min_severity: Severity,
}

pub async fn detect(sources: Sources, question: Question, progress: impl Progress) -> Result<Report> {
    let (files, gaps) = sources.open();
    let work = move || {
        let (mut log, mut coverage) = read::all(files, question.window, &progress)?;
        coverage.duplicates = log.put_in_order();
        let parties = parties::Parties::of(&log, &question);
        let outcome = rules::apply(&log, &parties, &question);
        Ok(Report::new(&log, &parties, &question, coverage, outcome, gaps))
    };
    tokio::task::spawn_blocking(work).await.map_err(Error::bug)?
}
