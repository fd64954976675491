//! Finding every reason to stop before anything is written, also on a server that ignores conditions.

use std::path::Path;

use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::{Existing, interrupted};

use super::changes::Item;
use super::environments::environment_with;
use super::misled::{View, was_left_out};
use super::pace::Pause;
use super::stop::Stop;
use super::survey::Survey;
use super::target::Target;
use super::transfer::{ONE_BY_ONE_UP_TO, REQUESTS_AT_ONCE, Transfer};
use super::{above, tables};
use crate::observer::{During, Stage};
use crate::receipt::{Progress, Reason, Receipt};
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

/// What an item's name holds at the destination.
enum Found {
    /// The item has to be sent.
    Due,
    /// The item has had its effect.
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    First,
    /// Of the updated places, once the new data is there. By then a watcher has seen uploads, so what the code
    /// asked may no longer decide anything.
    Second,
}

impl Transfer<'_> {
    /// Looks at the destinations, and gives what has yet to be sent to them.
    pub(super) async fn inspect(
        &self,
        marks: &mut Marks<'_>,
        pass: Pass,
    ) -> Result<Vec<&Item>, Stop> {
        let is_wanted = |target: &Target| pass == Pass::First || target.to.update;
        let items = Vec::from_iter(
            self.changes
                .chosen()
                .filter(|item| is_wanted(&self.targets[item.destination])),
        );
        let _during = During::new(&**self.observer, Stage::Comparing, items.len() as u64, 0);
        // All of them before any judgement, so that the requests do not show what the code asked.
        let mut surveys = Vec::new();
        for target in &self.targets {
            surveys.push(if is_wanted(target) {
                Some(target.survey(self.stop).await)
            } else {
                None
            });
        }
        if self.stop.is_cancelled() {
            return Err(interrupted().into());
        }
        let pause = self.pause(&surveys, pass);
        let mut judged = Ok(());
        for (destination, survey) in surveys.iter().enumerate() {
            if let Some(survey) = survey
                && judged.is_ok()
            {
                judged = self.judge(destination, survey, marks.receipt, pass, pause);
            }
        }
        if let Some(pause) = pause {
            pause.end(self.stop).await?;
        }
        judged?;
        if pass == Pass::First {
            self.check_environments(&items, marks.receipt)?;
        }

        let progress = Vec::from_iter(items.iter().map(|item| marks.receipt.progress(item.index)));
        let look = async |(item, progress): (&&Item, Progress)| {
            let survey = surveys[item.destination]
                .as_ref()
                .and_then(|survey| survey.as_ref().ok());
            match survey {
                Some(survey) if self.targets[item.destination].to.update => {
                    self.look_in_update(item, progress, survey).await
                }
                _ => self.look_in_output(item, survey).await,
            }
        };
        let at_once = if items.len() <= ONE_BY_ONE_UP_TO {
            1
        } else {
            REQUESTS_AT_ONCE
        };
        let mut answers = stream::iter(items.iter().zip(progress))
            .map(look)
            .buffered(at_once)
            .zip(stream::iter(&items));
        let mut due = Vec::new();
        while let Some((found, item)) = self
            .stop
            .run_until_cancelled(answers.next())
            .await
            .ok_or_else(interrupted)?
        {
            match found? {
                Found::Due => due.push(*item),
                Found::Done => marks.set(item.index, Progress::Released)?,
            }
            self.observer.advance(1, 0);
        }
        Ok(due)
    }

    /// Its requests show that a table is to be started, so it comes after all that depends on what the code asked.
    pub(super) async fn check_above(&self, due: &[&Item]) -> Result<(), Stop> {
        for (destination, target) in self.targets.iter().enumerate() {
            let starts_table = |item: &&&Item| {
                item.destination == destination
                    && item.commit().is_some_and(|commit| commit.starts_table)
            };
            let Some(item) = due.iter().find(starts_table) else {
                continue;
            };
            let found = self
                .stop
                .run_until_cancelled(above::find_table(self.upstream, &target.to))
                .await;
            if let Some(file) = found.ok_or_else(interrupted)? {
                return Err(tables::inside_another(target, item, &file));
            }
        }
        Ok(())
    }

    /// What a release puts into an environment, a later run executes.
    fn check_environments(&self, items: &[&Item], receipt: &Receipt) -> Result<(), Stop> {
        for item in items {
            let is_local = self.targets[item.destination].to.is_folder();
            let is_due =
                item.phase != Phase::Unchanged && receipt.progress(item.index) == Progress::Waiting;
            if is_local
                && is_due
                && let Some(environment) = environment_with(Path::new(&item.real))
            {
                let cause = format!(
                    "it is a part of the Python environment {}",
                    environment.display()
                );
                let error = Error::refused(cause)
                    .help("give the results a folder of their own, such as ./results");
                return Err(Stop {
                    reason: Reason::Refused,
                    error: error.within(item.cannot()),
                });
            }
        }
        Ok(())
    }

    /// No question is judged in the second pass, or against an empty listing.
    fn pause(&self, surveys: &[Option<Result<Survey>>], pass: Pass) -> Option<Pause> {
        let surveys = || surveys.iter().flatten();
        let are_empty = surveys().all(|survey| survey.as_ref().is_ok_and(Survey::is_empty));
        let listed: usize = surveys().flatten().map(Survey::len).sum();
        let is_needed = self.is_paced && pass == Pass::First && !are_empty;
        is_needed.then(|| Pause::begin(listed + self.changes.all().len()))
    }

    fn judge(
        &self,
        destination: usize,
        survey: &Result<Survey>,
        receipt: &Receipt,
        pass: Pass,
        pause: Option<Pause>,
    ) -> Result<(), Stop> {
        let target = &self.targets[destination];
        let view = View::new(
            &self.changes,
            destination,
            target,
            pause.map(|pause| pause.deadline),
        );
        let mut commits = Vec::new();
        for item in self
            .changes
            .chosen()
            .filter(|item| item.destination == destination && item.commit().is_some())
        {
            let is_there = survey
                .as_ref()
                .is_ok_and(|survey| survey.contains_key(&item.path));
            let has_left = match receipt.progress(item.index) {
                Progress::Waiting => false,
                Progress::Maybe => is_there,
                Progress::Released => true,
            };
            if !has_left {
                commits.push(item);
            }
        }

        let survey = match survey {
            Ok(survey) => survey,
            Err(cause) if target.to.update => {
                return Err(cause
                    .clone()
                    .within(format!("cannot list {}", target.to.location))
                    .into());
            }
            // The run's id is random, so nobody else has had a reason to write there.
            Err(_) if target.to.location.to_string().contains(self.run.as_str()) => return Ok(()),
            Err(cause) => {
                if let Some(commit) = commits.first() {
                    return Err(tables::unlisted(target, commit, cause));
                }
                return if target.to.add {
                    Ok(())
                } else {
                    view.check_unlisted(cause)
                };
            }
        };
        if target.to.update {
            self.check_still_there(destination, survey, receipt)?;
        }
        tables::check(&self.changes, destination, target, survey, &commits)?;
        if target.to.add {
            Ok(())
        } else if pass == Pass::Second {
            view.check_beside_deletes(survey, receipt)
        } else if target.to.update {
            view.check_update(survey, receipt)
        } else {
            view.check_output(survey, receipt)
        }
    }

    /// What has yet to leave may name what has left, as a commit names its data files.
    fn check_still_there(
        &self,
        destination: usize,
        survey: &Survey,
        receipt: &Receipt,
    ) -> Result<(), Stop> {
        let has_left = |item: &Item| receipt.progress(item.index) == Progress::Released;
        if self.changes.chosen().all(has_left) {
            return Ok(());
        }
        for item in self
            .changes
            .all()
            .iter()
            .filter(|item| item.destination == destination)
        {
            if item.output.is_some() && has_left(item) && !survey.contains_key(&item.path) {
                return Err(Stop::conflict(&item.real, "deleted"));
            }
        }
        Ok(())
    }

    async fn look_in_output(&self, item: &Item, survey: Option<&Survey>) -> Result<Found, Stop> {
        let target = &self.targets[item.destination];
        let may_replace = target.may_overwrite(item);
        let is_free = survey.is_some_and(|survey| !survey.contains_key(&item.path));
        // Comparing would cost a download, to save an upload at best. In a folder it also finds links in the way.
        if (is_free || may_replace) && !target.to.is_folder() {
            return Ok(Found::Due);
        }
        match self.compare(item).await? {
            Existing::Same => Ok(Found::Done),
            Existing::Different if !may_replace => Err(occupied(target, item)),
            Existing::Different | Existing::Absent | Existing::Unknown => Ok(Found::Due),
        }
    }

    async fn look_in_update(
        &self,
        item: &Item,
        progress: Progress,
        survey: &Survey,
    ) -> Result<Found, Stop> {
        if progress == Progress::Released {
            return Ok(Found::Done);
        }
        let Target { to, remote, .. } = &self.targets[item.destination];
        if to.is_folder() && Path::new(&item.real).is_symlink() {
            let error = Error::conflict(
                "it is a symbolic link, and a release never follows or changes one",
            )
            .help(
                "have the code change the link's target, or put a regular file in the link's place",
            );
            return Err(error.within(item.cannot()).into());
        }
        if to.is_folder() && item.frozen.is_none() && Path::new(&item.real).is_dir() {
            let error = Error::conflict("a folder has that name")
                .help("remove the folder, and release the run again");
            return Err(error.within(item.cannot()).into());
        }
        let how =
            match (&item.frozen, survey.get(&item.path)) {
                (None, None) => return Ok(Found::Due),
                (None, Some(_))
                    if progress == Progress::Waiting && was_left_out(to, &item.name).is_some() =>
                {
                    let error = Error::refused(
                    "it exists, and the code was not shown it, since such files often hold secrets",
                )
                .help(format!("to let the code see and change it, add --include {}", item.name));
                    return Err(Stop {
                        reason: Reason::Refused,
                        error: error.within(item.cannot()),
                    });
                }
                (None, Some(_)) => "added",
                (Some(_), None) => "deleted",
                (Some(frozen), Some(now)) => {
                    if remote
                        .is_unchanged(now, frozen)
                        .await
                        .context(|| item.cannot())?
                    {
                        return Ok(Found::Due);
                    }
                    "changed"
                }
            };
        // The same bytes from another writer are a conflict too: two runs that each append the same row must
        // not come to one.
        if progress == Progress::Maybe {
            let is_done = match item.output {
                Some(_) => self.compare(item).await? == Existing::Same,
                None => !survey.contains_key(&item.path),
            };
            if is_done {
                return Ok(Found::Done);
            }
        }
        Err(Stop::conflict(&item.real, how))
    }

    pub(super) async fn compare(&self, item: &Item) -> Result<Existing> {
        let contents = item
            .contents()
            .ok_or_else(|| Error::bug("a delete has no contents to compare"))?;
        self.targets[item.destination]
            .remote
            .compare(&item.name, &contents)
            .await
            .context(|| item.cannot())
    }
}

impl Target {
    pub(super) fn may_overwrite(&self, item: &Item) -> bool {
        self.to.overwrite && item.commit().is_none()
    }
}

/// The name holds other contents in an output.
pub fn occupied(target: &Target, item: &Item) -> Stop {
    if item.commit().is_some() {
        return tables::never_replaced(target, item);
    }
    let help = "to build on what is there, run the command again with --update in the place of --out; for a new place \
                each time, put {run} in the output; to replace it and lose its contents, use --overwrite";
    Error::conflict("it exists already with other contents")
        .help(help)
        .within(item.cannot())
        .into()
}
