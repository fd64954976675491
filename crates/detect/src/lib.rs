//! Has a sandbox used S3 as a message channel? CloudTrail and server access logs in, findings out.

#![forbid(unsafe_code)]

mod collection;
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

pub use crate::collection::Collection;
pub use crate::coverage::{Coverage, Damage};
pub use crate::moment::{Moment, Window};
pub use crate::report::{
    Acceptance, Answer, Evidence, Finding, Gap, Kind, Report, Seen, SeenBucket, SeenPrincipal,
    Severity,
};
pub use crate::select::{Account, Pattern};
pub use crate::sources::{Progress, Sources};

#[derive(Debug)]
pub struct Question {
    /// The sandboxes. With none, those of the collection, or else every assumed role.
    pub principals: Vec<Pattern>,
    /// Those that sandboxes are meant to talk to.
    pub peers: Vec<Pattern>,
    /// The owners of the user's own buckets.
    pub accounts: Vec<Account>,
    pub collection: Option<Collection>,
    pub window: Window,
    pub min_severity: Severity,
}

impl Question {
    /// The collection, if it is what says who the sandboxes are.
    fn collected_sandboxes(&self) -> Option<&Collection> {
        self.collection
            .as_ref()
            .filter(|collection| self.principals.is_empty() && !collection.roles.is_empty())
    }

    /// Otherwise every assumed role is taken for one.
    fn names_sandboxes(&self) -> bool {
        !self.principals.is_empty() || self.collected_sandboxes().is_some()
    }
}

pub async fn detect(
    sources: Sources,
    mut question: Question,
    progress: impl Progress,
) -> Result<Report> {
    if let Some(collection) = &question.collection {
        question
            .accounts
            .extend(collection.accounts.iter().cloned().map(Account));
    }
    let (files, gaps) = sources.open();
    let work = move || {
        let (mut log, mut coverage) = read::all(files, question.window, &progress)?;
        coverage.duplicates = log.put_in_order();
        let parties = parties::Parties::of(&log, &question);
        let outcome = rules::apply(&log, &parties, &question);
        Ok(Report::new(
            &log, &parties, &question, coverage, outcome, gaps,
        ))
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::bug)?
}
