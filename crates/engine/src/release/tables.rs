//! Keeping the history of Delta and Iceberg tables whole. No flag gets past these checks.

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
    any_file: String,
    /// It has only files that a catalog has to name.
    has_catalog: bool,
    /// The highest version that the code has not seen, and its file.
    latest_unseen: Option<(u64, String)>,
}

/// `commits` are those that have yet to leave for this destination.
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
    let logs = logs(changes, destination, target, survey);
    for item in commits {
        let Some(commit) = item.commit() else {
            continue;
        };
        let size = item.output.as_ref().map(|output| output.bytes);
        let has_other_size = survey
            .get(&item.path)
            .is_some_and(|found| Some(found.size) != size);
        if item.frozen.is_some() || (has_other_size && !target.to.update) {
            return Err(never_replaced(target, item));
        }
        if commit.starts_table && !target.to.url.is_prefix() {
            return Err(refusal(
                target,
                item,
                "it would start a table, and the rest of its log cannot be seen from one key",
            ));
        }
        if commit.starts_table {
            // In an updated place the code saw its table, and such a file counts only once the catalog names it.
            let is_harmless = |folder: &str| {
                let has_catalog = logs.get(folder).is_some_and(|log| log.has_catalog);
                target.to.update && commit.is_unique && folder == commit.table && has_catalog
            };
            let folders = commit
                .table
                .match_indices('/')
                .map(|(at, _)| &commit.table[..=at]);
            let mut folders = folders.filter(|folder| !is_harmless(folder));
            if let Some(log) = folders.find_map(|folder| logs.get(folder)) {
                return Err(inside_another(target, item, &log.any_file));
            }
        }
        if let Some((version, file)) = logs
            .get(commit.table)
            .and_then(|log| log.latest_unseen.as_ref())
            && Some(*version) >= commit.version
        {
            if target.to.update {
                return Err(Stop::conflict(file, "committed"));
            }
            let cause = format!("its table has got as far as {file}, so no reader would see it");
            return Err(refusal(target, item, &cause));
        }
    }
    Ok(())
}

pub fn inside_another(target: &Target, item: &Item, log_file: &str) -> Stop {
    refusal(
        target,
        item,
        &format!("it would start a new table inside the one that has {log_file}"),
    )
}

pub fn never_replaced(target: &Target, item: &Item) -> Stop {
    refusal(
        target,
        item,
        "it is a table's commit file, which exists with other contents and is never replaced",
    )
}

pub fn unlisted(target: &Target, item: &Item, cause: &Error) -> Stop {
    let why = format!(
        "it is a table's commit file, and there is no telling whether a table is there already: {}",
        cause.message
    );
    let Stop { reason, error } = refusal(target, item, &why);
    Stop {
        reason,
        error: Error {
            help: cause.help.clone().or(error.help),
            ..error
        },
    }
}

fn refusal(target: &Target, item: &Item, why: &str) -> Stop {
    let error = Error::conflict(why).within(item.cannot());
    if target.to.update {
        let error = error.help("change the table with its library's own modes, such as overwrite, or write a new table elsewhere");
        return Stop {
            reason: Reason::Refused,
            error,
        };
    }
    let help = "to change the table, run the command again with --update in the place of --out; for a new table, put {run} in the output";
    Stop {
        reason: Reason::FalseView,
        error: error.help(help),
    }
}

/// By the table's folder.
fn logs(
    changes: &Changes,
    destination: usize,
    target: &Target,
    survey: &Survey,
) -> BTreeMap<String, Log> {
    let written = changes.written(destination);
    let mut logs = BTreeMap::new();
    for path in survey.keys() {
        if path.ends_with('/') || written.contains(path.as_str()) {
            continue;
        }
        let real = target.real(path);
        let Some(file) = LogFile::of(&real) else {
            continue;
        };
        let log = logs.entry(file.table.to_owned()).or_insert_with(|| Log {
            any_file: real.clone(),
            has_catalog: true,
            latest_unseen: None,
        });
        log.has_catalog &= file.is_unique;
        if let Some(version) = file.version
            && !changes.baseline.objects.contains_key(path)
        {
            log.latest_unseen = log.latest_unseen.take().max(Some((version, real.clone())));
        }
    }
    logs
}
