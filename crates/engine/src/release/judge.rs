//! Which checks the listing of one destination has to pass. Nothing here sends a request.

use std::time::Instant;

use s3diode_types::{Error, Result};

use super::changes::{Changes, Item};
use super::misled::View;
use super::stop::Stop;
use super::survey::Survey;
use super::tables;
use super::target::Target;
use super::transfer::Transfer;
use crate::receipt::{Progress, Receipt};

/// A release inspects its destinations up to twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Every destination is inspected, before any change is sent.
    First,
    /// The updated places are inspected again, once the new data has arrived. Whoever watches S3 has
    /// seen uploads by then, so stopping because of what the code asked would tell them something.
    /// This pass therefore judges no question, and goes only by the names that the run changes.
    Second,
}

impl Pass {
    pub fn covers(self, target: &Target) -> bool {
        self == Self::First || target.to.update
    }
}

/// Fails if the listing of this destination, or the lack of a listing, has to stop the release.
/// `deadline` limits the time for judging the code's questions.
pub fn judge(
    transfer: &Transfer<'_>,
    destination: usize,
    survey: &Result<Survey>,
    receipt: &Receipt,
    pass: Pass,
    deadline: Option<Instant>,
) -> Result<(), Stop> {
    let changes = &transfer.changes;
    let target = &transfer.targets[destination];
    let view = View::new(changes, destination, target, deadline);
    let commits = unsent_commits(changes, destination, survey.as_ref().ok(), receipt);
    let survey = match survey {
        Ok(survey) => survey,
        Err(cause) => return judge_unlisted(transfer, target, &view, &commits, cause),
    };

    if target.to.update {
        check_still_there(changes, destination, survey, receipt)?;
    }
    tables::check(changes, destination, target, survey, &commits)?;

    // `--add` waives the remaining checks, which ask whether the code was misled.
    if target.to.add {
        return Ok(());
    }
    match pass {
        Pass::First if target.to.update => view.check_update(survey, receipt),
        Pass::First => view.check_output(survey, receipt),
        Pass::Second => view.check_beside_deletes(survey, receipt),
    }
}

/// Judges a destination that the host could not list, and that could therefore hold anything.
fn judge_unlisted(
    transfer: &Transfer<'_>,
    target: &Target,
    view: &View<'_>,
    commits: &[&Item],
    cause: &Error,
) -> Result<(), Stop> {
    let location = &target.to.location;
    // Without a listing, an update cannot look for conflicts.
    if target.to.update {
        let error = cause.clone().within(format!("cannot list {location}"));
        return Err(error.into());
    }
    // A place that is named after the run is new, since the run's id is random.
    if location.to_string().contains(transfer.run.as_str()) {
        return Ok(());
    }
    if let Some(commit) = commits.first() {
        return Err(tables::unlisted(target, commit, cause));
    }
    if target.to.add {
        return Ok(());
    }
    view.check_unlisted(cause)
}

/// The chosen commit files of this destination that no earlier attempt has brought there.
fn unsent_commits<'c>(
    changes: &'c Changes,
    destination: usize,
    survey: Option<&Survey>,
    receipt: &Receipt,
) -> Vec<&'c Item> {
    let mut commits = Vec::new();
    for item in changes.chosen() {
        if item.destination != destination || item.commit().is_none() {
            continue;
        }
        let has_left = match receipt.progress(item.index) {
            Progress::Waiting => false,
            Progress::Maybe => survey.is_some_and(|survey| survey.contains_key(&item.path)),
            Progress::Released => true,
        };
        if !has_left {
            commits.push(item);
        }
    }
    commits
}

/// Fails if another writer has deleted an object that this run has released already. The changes
/// that have yet to leave may refer to that object, as a commit refers to its data files.
fn check_still_there(
    changes: &Changes,
    destination: usize,
    survey: &Survey,
    receipt: &Receipt,
) -> Result<(), Stop> {
    let is_released = |item: &Item| receipt.progress(item.index) == Progress::Released;
    if changes.chosen().all(is_released) {
        return Ok(());
    }
    for item in changes.at(destination) {
        if !item.is_delete() && is_released(item) && !survey.contains_key(&item.path) {
            return Err(Stop::conflict(&item.real, "deleted"));
        }
    }
    Ok(())
}
