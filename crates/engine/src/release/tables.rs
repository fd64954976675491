//! Keeping the history of Delta and Iceberg tables whole. No flag gets past these checks.
//!
//! A commit file is never replaced, a table is never started inside another table, and a commit never
//! joins a log that has already reached its version. Nothing here sends a request.

use std::collections::BTreeMap;

use s3diode_types::Error;

use super::changes::{Changes, Item};
use super::stop::Stop;
use super::survey::Survey;
use super::target::Target;
use crate::receipt::Reason;
use crate::table_formats::LogFile;

/// The log of one table at the destination, without the names that this run writes.
struct Log {
    /// The real URL or path of one file of the log, for messages.
    any_file: String,
    /// Every file of the log counts only if a catalog names it.
    needs_catalog: bool,
    /// The highest version that the code has not seen, with the real URL or path of its file.
    latest_unseen: Option<(u64, String)>,
}

/// The logs at one destination, by the real URL or path of each table's folder.
type Logs = BTreeMap<String, Log>;

/// Checks the `commits` that have yet to leave for this destination against its listing.
pub fn check(
    changes: &Changes,
    destination: usize,
    target: &Target,
    survey: &Survey,
    commits: &[&Item],
) -> Result<(), Stop> {
    if commits.is_empty() {
        return Ok(());
    }
    let logs = find_logs(changes, destination, target, survey);
    for item in commits {
        let Some(commit) = item.commit() else {
            continue;
        };
        check_replaces_nothing(target, item, survey)?;
        if commit.starts_table {
            check_new_table(target, item, commit, &logs)?;
        }
        check_version_is_new(target, item, commit, &logs)?;
    }
    Ok(())
}

/// The listing shows only sizes. `existing.rs` later compares the contents of a file with the same
/// size in an output, and reports another writer's file in an updated place as a conflict.
fn check_replaces_nothing(target: &Target, item: &Item, survey: &Survey) -> Result<(), Stop> {
    let replaces_frozen = item.frozen.is_some();
    let listed = survey.get(&item.path);
    let has_other_size = listed.is_some_and(|listed| Some(listed.size) != item.size());
    if replaces_frozen || (has_other_size && !target.to.update) {
        return Err(never_replaced(target, item));
    }
    Ok(())
}

/// Fails if the new table's folder, or a folder above it in the destination, has a table's log.
/// `above.rs` checks the folders above the destination.
fn check_new_table(
    target: &Target,
    item: &Item,
    commit: LogFile<'_>,
    logs: &Logs,
) -> Result<(), Stop> {
    if !target.to.url.is_prefix() {
        let why = "it would start a table, and the rest of its log cannot be seen from one key";
        return Err(refusal(target, item, why));
    }
    for (slash, _) in commit.table.match_indices('/') {
        let folder = &commit.table[..=slash];
        let Some(log) = logs.get(folder) else {
            continue;
        };
        // In an updated place, the code may drop an Iceberg table from its catalog and create it
        // again in the same folder. Readers go by the catalog, and ignore the old files.
        let is_created_again =
            target.to.update && folder == commit.table && commit.needs_catalog && log.needs_catalog;
        if !is_created_again {
            return Err(inside_another(target, item, &log.any_file));
        }
    }
    Ok(())
}

/// Fails if the table has the commit's version or a later one, and the code has not seen that version.
fn check_version_is_new(
    target: &Target,
    item: &Item,
    commit: LogFile<'_>,
    logs: &Logs,
) -> Result<(), Stop> {
    let Some(log) = logs.get(commit.table) else {
        return Ok(());
    };
    let Some((unseen_version, file)) = &log.latest_unseen else {
        return Ok(());
    };
    if Some(*unseen_version) < commit.version {
        return Ok(());
    }
    if target.to.update {
        return Err(Stop::conflict(file, "committed"));
    }
    let why = format!("its table has got as far as {file}, so no reader would see it");
    Err(refusal(target, item, &why))
}

fn find_logs(changes: &Changes, destination: usize, target: &Target, survey: &Survey) -> Logs {
    let written = changes.written(destination);
    let mut logs = Logs::new();
    for path in survey.keys() {
        let is_marker = path.ends_with('/');
        if is_marker || written.contains(path.as_str()) {
            continue;
        }
        let real = target.real(path);
        let Some(file) = LogFile::of(&real) else {
            continue;
        };
        let log = logs.entry(file.table.to_owned()).or_insert_with(|| Log {
            any_file: real.clone(),
            needs_catalog: true,
            latest_unseen: None,
        });
        if !file.needs_catalog {
            log.needs_catalog = false;
        }
        // The code has seen exactly the objects that were frozen.
        if let Some(version) = file.version
            && !changes.originals.objects.contains_key(path)
        {
            let unseen = Some((version, real));
            if unseen > log.latest_unseen {
                log.latest_unseen = unseen;
            }
        }
    }
    logs
}

/// The item would start a table in or below the folder of the table that has `log_file`.
pub fn inside_another(target: &Target, item: &Item, log_file: &str) -> Stop {
    let why = format!("it would start a new table inside the one that has {log_file}");
    refusal(target, item, &why)
}

/// The item would replace a commit file.
pub fn never_replaced(target: &Target, item: &Item) -> Stop {
    let why = "it is a table's commit file, which exists with other contents and is never replaced";
    refusal(target, item, why)
}

/// The item is a commit, and `cause` has kept the host from listing its destination.
pub fn unlisted(target: &Target, item: &Item, cause: &Error) -> Stop {
    let why = format!(
        "it is a table's commit file, and there is no telling whether a table is there already: {}",
        cause.message
    );
    let mut stop = refusal(target, item, &why);
    // The next step is to make the listing work, if its error says how.
    if cause.help.is_some() {
        stop.error.help.clone_from(&cause.help);
    }
    stop
}

/// In an updated place the code saw the table, so its change is refused. In an output it could not
/// see the table, so it had a false view.
fn refusal(target: &Target, item: &Item, why: &str) -> Stop {
    let error = Error::conflict(why).within(item.cannot());
    if target.to.update {
        let help = "change the table with its library's own modes, such as overwrite, or write a new table elsewhere";
        return Stop {
            reason: Reason::Refused,
            error: error.help(help),
        };
    }
    let help = "to change the table, run the command again with --update in the place of --out; for a new table, put {run} in the output";
    Stop {
        reason: Reason::FalseView,
        error: error.help(help),
    }
}
