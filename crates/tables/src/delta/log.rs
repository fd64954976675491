//! Which files of `_delta_log/` belong to a version of the table.
//!
//! The whole log up to that version is kept, and not only the part after the last checkpoint. With a
//! shorter log, a reader would give a shorter history or travel to another time, and report no error.

use delta_kernel::path::{LogPathFileType, ParsedLogPath};
use s3diode_types::Result;
use serde::Deserialize;
use url::Url;

use super::paths::KERNEL_ROOT;
use crate::files::{Files, LogEntry};

pub const LOG_FOLDER: &str = "_delta_log/";
pub const HINT: &str = "_delta_log/_last_checkpoint";

/// What the kernel makes of the name of a file that lies directly in the log's folder.
pub fn parse(entry: &LogEntry) -> Option<ParsedLogPath<Url>> {
    let file_name = entry.name.strip_prefix(LOG_FOLDER)?;
    // No other character occurs in a name that the protocol defines, and these need no escape in a URL.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    if !file_name.bytes().all(is_plain) {
        return None;
    }
    let url = Url::parse(&format!("{KERNEL_ROOT}{}", entry.name)).ok()?;
    ParsedLogPath::try_from(url).ok()?
}

pub fn is_table(log: &[LogEntry]) -> bool {
    latest_version(log).is_some()
}

pub fn has_first_commit(log: &[LogEntry]) -> bool {
    let mut files = log.iter().filter_map(parse);
    files.any(|file| is_commit(&file) && file.version == 0)
}

pub fn latest_version(log: &[LogEntry]) -> Option<u64> {
    let mut latest = None;
    for file in log.iter().filter_map(parse) {
        if is_commit(&file) || is_checkpoint(&file) {
            latest = latest.max(Some(file.version));
        }
    }
    latest
}

/// The commits from the last checkpoint up to `version`, which the kernel is sure to read.
pub fn commits_to_replay(log: &[LogEntry], version: u64) -> Vec<&LogEntry> {
    let mut commits = Vec::new();
    for entry in log {
        let Some(file) = parse(entry) else {
            continue;
        };
        if file.version > version {
            break;
        }
        if is_checkpoint(&file) {
            commits.clear();
        } else if is_commit(&file) {
            commits.push(entry);
        }
    }
    commits
}

/// Keeps the log, without anything that could lead a reader past `version`. `checkpoint` is the last
/// whole checkpoint up to that version.
pub fn keep(
    log: &[LogEntry],
    version: u64,
    checkpoint: Option<u64>,
    files: &dyn Files,
) -> Result<()> {
    let is_latest = latest_version(log) == Some(version);
    for entry in log {
        if !entry.name.starts_with(LOG_FOLDER) {
            continue;
        }
        let is_wanted = if entry.name == HINT {
            is_hint_usable(&files.read_one(HINT)?, checkpoint)
        } else if let Some(file) = parse(entry) {
            last_version_in(&file) <= version
        } else {
            // A name without a version, such as a sidecar's, may belong to any version.
            is_latest
        };
        if is_wanted {
            files.keep(&entry.name)?;
        }
    }
    Ok(())
}

/// A reader starts at the checkpoint that the hint names, and lists the whole log if there is no hint.
fn is_hint_usable(contents: &[u8], checkpoint: Option<u64>) -> bool {
    #[derive(Deserialize)]
    struct Hint {
        version: u64,
    }
    match serde_json::from_slice::<Hint>(contents) {
        Ok(hint) => Some(hint.version) <= checkpoint,
        Err(_) => false,
    }
}

fn last_version_in(file: &ParsedLogPath<Url>) -> u64 {
    match file.file_type {
        LogPathFileType::CompactedCommit { hi } => hi,
        _ => file.version,
    }
}

fn is_commit(file: &ParsedLogPath<Url>) -> bool {
    matches!(file.file_type, LogPathFileType::Commit)
}

fn is_checkpoint(file: &ParsedLogPath<Url>) -> bool {
    matches!(
        file.file_type,
        LogPathFileType::ClassicCheckpoint
            | LogPathFileType::UuidCheckpoint
            | LogPathFileType::MultiPartCheckpoint { .. }
    )
}
