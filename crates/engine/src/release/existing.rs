//! What the name of one item holds at its destination, and whether the item still has to be sent.

use std::path::Path;

use s3diode_types::{Context, Error};
use s3diode_upstream::Existing;

use super::changes::Item;
use super::misled::secret_that_hides;
use super::stop::Stop;
use super::survey::Survey;
use super::tables;
use super::target::Target;
use super::transfer::Transfer;
use crate::receipt::{Progress, Reason};
use crate::table_formats::LogFile;

/// What the release has to do for one item.
pub enum Need {
    Send,
    /// The destination is already as the item would leave it.
    Nothing,
}

/// Fails if something at the destination is in the item's way. `survey` is `None` for an output
/// that the host could not list.
pub async fn look(
    transfer: &Transfer<'_>,
    item: &Item,
    progress: Progress,
    survey: Option<&Survey>,
) -> Result<Need, Stop> {
    match survey {
        Some(survey) if transfer.target_of(item).to.update => {
            look_in_update(transfer, item, progress, survey).await
        }
        _ => look_in_output(transfer, item, survey).await,
    }
}

/// In an output, the name has to be free or hold the same contents, unless it may be overwritten.
async fn look_in_output(
    transfer: &Transfer<'_>,
    item: &Item,
    survey: Option<&Survey>,
) -> Result<Need, Stop> {
    let target = transfer.target_of(item);
    let may_replace = may_overwrite(target, item);
    let is_free = survey.is_some_and(|survey| !survey.contains_key(&item.path));
    // In a bucket, comparing would cost a download and save an upload at best. A local folder is
    // always compared, because that also finds symbolic links on the way to the file.
    if (is_free || may_replace) && !target.to.is_folder() {
        return Ok(Need::Send);
    }
    match transfer.compare(item).await? {
        Existing::Same => Ok(Need::Nothing),
        Existing::Different if !may_replace => Err(occupied(target, item)),
        Existing::Different | Existing::Absent | Existing::Unknown => Ok(Need::Send),
    }
}

/// In an updated place, the name has to hold what it held at the freeze.
async fn look_in_update(
    transfer: &Transfer<'_>,
    item: &Item,
    progress: Progress,
    survey: &Survey,
) -> Result<Need, Stop> {
    if progress == Progress::Released {
        return Ok(Need::Nothing);
    }
    let target = transfer.target_of(item);
    if target.to.is_folder() {
        check_local_path(item)?;
    }
    let listed = survey.get(&item.path);
    let how = match (&item.frozen, listed) {
        (None, None) => return Ok(Need::Send),
        (None, Some(_)) => {
            let is_waiting = progress == Progress::Waiting;
            if is_waiting && secret_that_hides(&target.to, &item.name).is_some() {
                return Err(hidden_secret(item));
            }
            if is_waiting && target.to.table && LogFile::of(&item.real).is_none() {
                return Err(outside_snapshot(item));
            }
            "added"
        }
        (Some(_), None) => "deleted",
        (Some(frozen), Some(listed)) => {
            let is_unchanged = target.remote.is_unchanged(listed, frozen).await;
            if is_unchanged.context(|| item.cannot())? {
                return Ok(Need::Send);
            }
            "changed"
        }
    };

    // The difference may be the work of an earlier attempt that got no answer. Without an earlier
    // attempt, even the same bytes are a conflict: if two runs each append the same row, the place
    // must not end up with only one of the rows.
    if progress == Progress::Maybe {
        let has_arrived = if item.is_delete() {
            listed.is_none()
        } else {
            transfer.compare(item).await? == Existing::Same
        };
        if has_arrived {
            return Ok(Need::Nothing);
        }
    }
    Err(Stop::conflict(&item.real, how))
}

/// Fails if a symbolic link or a folder has the item's name in a local folder.
fn check_local_path(item: &Item) -> Result<(), Error> {
    let path = Path::new(&item.real);
    if path.is_symlink() {
        let error =
            Error::conflict("it is a symbolic link, and a release never follows or changes one");
        let help =
            "have the code change the link's target, or put a regular file in the link's place";
        return Err(error.help(help).within(item.cannot()));
    }
    if item.frozen.is_none() && path.is_dir() {
        let error = Error::conflict("a folder has that name")
            .help("remove the folder, and release the run again");
        return Err(error.within(item.cannot()));
    }
    Ok(())
}

/// The item would replace a file of secrets, which the freeze left out and the code never saw.
fn hidden_secret(item: &Item) -> Stop {
    let name = &item.name;
    let error = Error::refused(
        "it exists, and the code was not shown it, since such files often hold secrets",
    );
    let help = format!("to let the code see and change it, add --include {name}");
    Stop {
        reason: Reason::Refused,
        error: error.help(help).within(item.cannot()),
    }
}

/// The item would replace a file that is not in the table's frozen snapshot, and that the code never saw.
fn outside_snapshot(item: &Item) -> Stop {
    let error = Error::conflict(
        "it exists outside the table's frozen snapshot, so the code was not shown it",
    );
    let help = "write under a new name, or run the command again without --table \
                (with a lock, freeze again; in a named conversation, start a new one)";
    Stop {
        reason: Reason::Conflict,
        error: error.help(help).within(item.cannot()),
    }
}

/// Whether `--overwrite` lets the item replace an object in an output. It never does for a commit file.
pub fn may_overwrite(target: &Target, item: &Item) -> bool {
    target.to.overwrite && item.commit().is_none()
}

/// The item's name holds other contents in an output.
pub fn occupied(target: &Target, item: &Item) -> Stop {
    if item.commit().is_some() {
        return tables::never_replaced(target, item);
    }
    let help = "to build on what is there, run the command again with --update in the place of --out; for a new place \
                each time, put {run} in the output; to replace it and lose its contents, use --overwrite";
    let error = Error::conflict("it exists already with other contents").help(help);
    error.within(item.cannot()).into()
}
