//! Looking at the destinations for every reason to stop, before the next change is sent.
//!
//! Each write also carries a condition, but a condition fails only once earlier writes have left,
//! and some servers ignore conditions.

use std::path::Path;

use futures_util::{StreamExt, stream};
use s3diode_types::{Error, Result};
use s3diode_upstream::interrupted;

use super::changes::Item;
use super::environments::environment_with;
use super::existing::{self, Need};
use super::judge::{Pass, judge};
use super::pace::Pause;
use super::stop::Stop;
use super::survey::Survey;
use super::table_base;
use super::transfer::{ONE_BY_ONE_UP_TO, REQUESTS_AT_ONCE, Transfer};
use crate::observer::{Activity, During};
use crate::receipt::{Progress, Reason, Receipt};
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

/// The listing of each destination, or why it failed. `None` for a destination that the pass skips.
type Surveys = [Option<Result<Survey>>];

/// Returns the items that have yet to be sent, in their order, and marks the others as released.
pub async fn inspect<'t>(
    transfer: &'t Transfer<'_>,
    marks: &mut Marks<'_>,
    pass: Pass,
) -> Result<Vec<&'t Item>, Stop> {
    let mut items = Vec::new();
    for item in transfer.changes.chosen() {
        if pass.covers(transfer.target_of(item)) {
            items.push(item);
        }
    }
    let observer = &**transfer.observer;
    let _during = During::new(observer, Activity::Comparing, items.len() as u64, 0);

    // Every destination is listed before any is judged. Otherwise the listings that S3 receives
    // would show at which destination the code's questions had stopped the release.
    let surveys = survey_all(transfer, pass).await?;

    // The pause lasts as long whether the judgement was quick or slow, and whatever its result.
    let pause = begin_pause(transfer, &surveys, pass);
    let judgement = judge_all(transfer, &surveys, marks.receipt, pass, pause);
    if let Some(pause) = pause {
        pause.end(transfer.stop).await?;
    }
    judgement?;

    for (destination, target) in transfer.targets.iter().enumerate() {
        if target.to.update
            && let Some(Ok(survey)) = &surveys[destination]
        {
            table_base::check(
                &transfer.changes,
                destination,
                target,
                survey,
                marks.receipt,
            )
            .await?;
        }
    }

    if pass == Pass::First {
        check_environments(transfer, &items, marks.receipt)?;
    }
    find_unsent(transfer, &items, &surveys, marks).await
}

async fn survey_all(transfer: &Transfer<'_>, pass: Pass) -> Result<Vec<Option<Result<Survey>>>> {
    let mut surveys = Vec::new();
    for target in &transfer.targets {
        if pass.covers(target) {
            surveys.push(Some(target.survey(transfer.stop).await));
        } else {
            surveys.push(None);
        }
    }
    if transfer.stop.is_cancelled() {
        return Err(interrupted());
    }
    Ok(surveys)
}

/// The pause hides how long the code's questions take to judge. It is not needed where they are not
/// judged, which is in the second pass and when every destination is known to be empty.
fn begin_pause(transfer: &Transfer<'_>, surveys: &Surveys, pass: Pass) -> Option<Pause> {
    if !transfer.is_paced || pass == Pass::Second {
        return None;
    }
    let mut listed = 0;
    let mut has_failed_listing = false;
    for survey in surveys.iter().flatten() {
        match survey {
            Ok(survey) => listed += survey.len(),
            Err(_) => has_failed_listing = true,
        }
    }
    if listed == 0 && !has_failed_listing {
        return None;
    }
    Some(Pause::begin(listed + transfer.changes.all().len()))
}

fn judge_all(
    transfer: &Transfer<'_>,
    surveys: &Surveys,
    receipt: &Receipt,
    pass: Pass,
    pause: Option<Pause>,
) -> Result<(), Stop> {
    let deadline = pause.map(|pause| pause.deadline);
    for (destination, survey) in surveys.iter().enumerate() {
        if let Some(survey) = survey {
            judge(transfer, destination, survey, receipt, pass, deadline)?;
        }
    }
    Ok(())
}

/// Refuses to change a Python environment in a local folder, since a later run would execute the change.
fn check_environments(
    transfer: &Transfer<'_>,
    items: &[&Item],
    receipt: &Receipt,
) -> Result<(), Stop> {
    for item in items {
        let is_local = transfer.target_of(item).to.is_folder();
        let is_waiting = receipt.progress(item.index) == Progress::Waiting;
        if !is_local || !is_waiting || item.phase == Phase::Unchanged {
            continue;
        }
        if let Some(environment) = environment_with(Path::new(&item.real)) {
            let environment = environment.display();
            let error = Error::refused(format!(
                "it is a part of the Python environment {environment}"
            ))
            .help("give the results a folder of their own, such as ./results");
            return Err(Stop {
                reason: Reason::Refused,
                error: error.within(item.cannot()),
            });
        }
    }
    Ok(())
}

/// Looks at what each item's name holds now. The answers are taken in the order of the items.
async fn find_unsent<'t>(
    transfer: &Transfer<'_>,
    items: &[&'t Item],
    surveys: &Surveys,
    marks: &mut Marks<'_>,
) -> Result<Vec<&'t Item>, Stop> {
    // The looks cannot borrow the receipt, because it is marked while they are under way.
    let progress: Vec<Progress> = items
        .iter()
        .map(|item| marks.receipt.progress(item.index))
        .collect();
    let look = async |(item, progress): (&'t Item, Progress)| {
        let survey = match &surveys[item.destination] {
            Some(Ok(survey)) => Some(survey),
            Some(Err(_)) | None => None,
        };
        let need = existing::look(transfer, item, progress, survey).await;
        (item, need)
    };
    let at_once = if items.len() <= ONE_BY_ONE_UP_TO {
        1
    } else {
        REQUESTS_AT_ONCE
    };
    let with_progress = items.iter().copied().zip(progress);
    let mut answers = stream::iter(with_progress).map(look).buffered(at_once);

    let mut unsent = Vec::new();
    while let Some((item, need)) = transfer.unless_interrupted(answers.next()).await? {
        match need? {
            Need::Send => unsent.push(item),
            Need::Nothing => marks.set(item.index, Progress::Released)?,
        }
        transfer.observer.advance(1, 0);
    }
    Ok(unsent)
}
