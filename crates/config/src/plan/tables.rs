//! Refusing whatever could lead a reader of a table to another snapshot than the frozen one.

use std::path::Path;

use s3diode_types::{Error, Location, Result, expand_tilde, resolve_path};

use super::reach::Reach;
use super::source::Source;
use crate::config::Config;
use crate::table::TableVersion;

const LOG_FOLDERS: [&str; 2] = ["_delta_log/", "metadata/"];

pub fn check_tables_are_apart(sources: &[Source], config: &Config) -> Result<()> {
    for (position, table) in sources.iter().enumerate() {
        let Some(version) = &table.table else {
            continue;
        };
        let mut others = Vec::new();
        for (other_position, other) in sources.iter().enumerate() {
            if other_position != position {
                check_urls(table, other)?;
                others.push(other);
            }
        }
        if let TableVersion::Named(name) = version
            && let Location::Folder(root) = &table.location
            && let Some(what) = shown_at_local_path(table, root, &others, config)?
        {
            let message = format!(
                "cannot use version {name} of the table {}: {what} could show a later version at the table's path",
                table.location
            );
            return Err(Error::invalid(message).help(format!(
                "keep the table apart from {what}, and read it as {}",
                table.url
            )));
        }
    }
    Ok(())
}

fn check_urls(table: &Source, other: &Source) -> Result<()> {
    if !may_show_log(other, &other.url.to_string(), &table.url.to_string()) {
        return Ok(());
    }
    let message = format!(
        "cannot use the table {}: the code would see it as {}, where the input {} is too",
        table.location, table.url, other.location
    );
    let mut help = "give one of them another URL with PLACE::s3://name/".to_owned();
    if let Some(folder) = other.url.relative(&table.url)
        && !folder.is_empty()
    {
        help += &format!(", or add --exclude-for {} {folder}", other.url);
    }
    Err(Error::invalid(message).help(help))
}

/// The mount, project or input that could put its own log at the path of the local table at `root`.
fn shown_at_local_path(
    table: &Source,
    root: &Path,
    others: &[&Source],
    config: &Config,
) -> Result<Option<String>> {
    for mount in &config.mounts {
        let path = resolve_path(&expand_tilde(mount))?;
        if root.starts_with(&path) || is_in_log(root, &path) {
            return Ok(Some(format!("the mount {}", path.display())));
        }
    }
    let Some(project) = &config.sandbox.project else {
        return Ok(None);
    };
    let project = resolve_path(&expand_tilde(project))?;
    if project == root || is_in_log(root, &project) {
        return Ok(Some(format!("the project {}", project.display())));
    }
    // The copy of a project has every input below the project's folder at that input's own path.
    let table_root = table.location.to_string();
    for other in others {
        let Location::Folder(folder) = &other.location else {
            continue;
        };
        let is_in_project = folder.starts_with(&project) && *folder != project;
        let is_same_snapshot = other.location == table.location && other.table == table.table;
        let other_root = other.location.to_string();
        if is_in_project && !is_same_snapshot && may_show_log(other, &other_root, &table_root) {
            return Ok(Some(format!(
                "the project's input {other_root}::{}",
                other.url
            )));
        }
    }
    Ok(None)
}

fn is_in_log(table_root: &Path, path: &Path) -> bool {
    LOG_FOLDERS
        .iter()
        .any(|folder| path.starts_with(table_root.join(folder)))
}

/// Whether `other`, shown at `other_root`, could have objects in the log of a table that is shown at
/// `table_root`. The roots are both URLs or both local paths, and only a key lacks the final slash.
fn may_show_log(other: &Source, other_root: &str, table_root: &str) -> bool {
    for folder in LOG_FOLDERS {
        let log = format!("{table_root}{folder}");
        if other_root.starts_with(&log) {
            return true;
        }
        let Some(name) = log.strip_prefix(other_root) else {
            continue;
        };
        // A table freezes only its own files, so it shows nothing of a table in a folder below it.
        let is_another_table_above = other.table.is_some() && other_root != table_root;
        if is_another_table_above || !other.url.is_prefix() {
            continue;
        }
        let is_left_out = other.filter.leaves_out(name) || other.filter.excludes(name);
        if !is_left_out && Reach::of(&other.include).enters(name) {
            return true;
        }
    }
    false
}
