//! Has a sandbox used S3 as a message channel? CloudTrail and server access logs in, findings out.

#![forbid(unsafe_code)]

mod collection;
mod coverage;
mod limits;
mod log;
mod moment;
mod operation;
mod parties;
mod principal;
mod question;
mod read;
mod report;
mod rules;
mod select;
mod severity;
mod sources;

use s3diode_types::{Error, Result};

pub use crate::collection::Collection;
pub use crate::coverage::{Coverage, Damage};
pub use crate::moment::{Moment, Window};
use crate::parties::Parties;
pub use crate::question::Question;
pub use crate::report::{
    Acceptance, Answer, Evidence, Finding, Gap, Kind, Report, Requests, Seen, SeenBucket,
    SeenPrincipal,
};
pub use crate::select::{Account, Pattern};
pub use crate::severity::Severity;
pub use crate::sources::{Progress, Sources};

/// Reads the logs, applies the rules to them, and reports what was found and what was missing.
pub async fn detect(
    sources: Sources,
    mut question: Question,
    progress: impl Progress,
) -> Result<Report> {
    if let Some(collection) = &question.collection {
        for account in &collection.accounts {
            question.accounts.push(Account(account.clone()));
        }
    }
    let empty_paths = sources.empty_paths().to_vec();
    let files = sources.open();
    let work = tokio::task::spawn_blocking(move || {
        let (mut log, mut coverage) = read::read_files(files, question.window, &progress)?;
        coverage.duplicates = log.sort_and_deduplicate();
        let parties = Parties::of(&log, &question);
        let results = rules::apply(&log, &parties, &question);
        Ok(Report::new(
            &log,
            &parties,
            &question,
            coverage,
            results,
            &empty_paths,
        ))
    });
    work.await.map_err(Error::bug)?
}
