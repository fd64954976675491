//! Telling a model what an input lacks, so that it does not take data that was left out for no data.

use std::path::{Path, PathBuf};

use s3diode_config::explain::Readable;
use s3diode_runner::conversation::Conversation;

/// A note of `list_inputs` names at most this many globs or files.
const MAX_NAMED: usize = 100;
/// The answer of `list_inputs` has the notes of at most this many inputs.
const MAX_INPUTS: usize = 50;

/// The ways in which one input can differ from its real place.
#[derive(Debug)]
pub struct Gaps {
    pub url: String,
    includes: Vec<String>,
    excludes: Vec<String>,
    is_locked: bool,
    /// The real path of a local folder. The model is never told it.
    folder: Option<PathBuf>,
}

impl Gaps {
    pub fn of(input: &Readable) -> Self {
        let mut includes = Vec::new();
        // Globs do not narrow an input that is one key.
        if input.url.ends_with('/') {
            includes.clone_from(&input.include);
        }
        Self {
            url: input.url.clone(),
            includes,
            excludes: input.exclude.clone(),
            is_locked: input.locked_objects.is_some(),
            folder: input.folder.clone(),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// A sentence or two for the input's includes, its excludes and its lock. It names up to `max_named`
    /// globs of each kind.
    pub fn describe(&self, max_named: usize) -> Vec<String> {
        let url = &self.url;
        let mut lines = Vec::new();
        if !self.includes.is_empty() {
            lines.push(format!(
                "{url} is filtered: it has only the names that match {}. Other data may exist there, so report \
                 it as not available to you, never as zero or missing.",
                name_up_to(&quoted(&self.includes), max_named)
            ));
        }
        if !self.excludes.is_empty() {
            lines.push(format!(
                "{url} is filtered: the files and folders that match {} are left out. Report that data as not \
                 available to you, never as zero or missing.",
                name_up_to(&quoted(&self.excludes), max_named)
            ));
        }
        if self.is_locked {
            lines.push(format!(
                "{url} is pinned to an earlier snapshot by a lock, so data that was added or changed since is not here."
            ));
        }
        lines
    }

    /// The URLs of the files and folders that were left out of this input because they may hold secrets.
    fn secrets(&self, conversation: &Conversation, masked: &[String]) -> Vec<String> {
        let mut urls = Vec::new();
        let Some(folder) = &self.folder else {
            return urls;
        };
        for path in masked {
            let Ok(name) = Path::new(path).strip_prefix(folder) else {
                continue;
            };
            // A file can be masked in a mount, and yet be frozen because a glob names it.
            let path = format!("{}{}", self.path(), name.display());
            if conversation.inputs().get(&path).is_none() {
                urls.push(format!("s3://{path}"));
            }
        }
        urls
    }

    /// The input's `bucket/key`.
    fn path(&self) -> &str {
        self.url.strip_prefix("s3://").unwrap_or(&self.url)
    }
}

/// The notes for the first page of a listing of `prefix`, which has the form `bucket/key`.
pub fn notes_for_listing(
    inputs: &[Gaps],
    conversation: &Conversation,
    prefix: &str,
    is_empty: bool,
) -> Vec<String> {
    let masked = conversation.masked();
    let mut notes = Vec::new();
    let mut inputs_with_notes = 0;
    for input in inputs {
        if !overlap(input.path(), prefix) {
            continue;
        }
        let mut lines = input.describe(MAX_NAMED);
        let mut secrets = input.secrets(conversation, &masked);
        secrets.retain(|url| overlap(url, &format!("s3://{prefix}")));
        if !secrets.is_empty() {
            lines.push(format!(
                "Left out, since such files often hold secrets: {}.",
                name_up_to(&secrets, MAX_NAMED)
            ));
        }
        if lines.is_empty() {
            continue;
        }
        if inputs_with_notes == MAX_INPUTS {
            notes.push("More inputs leave something out. List each by its prefix.".into());
            break;
        }
        inputs_with_notes += 1;
        notes.append(&mut lines);
    }
    if is_empty && !notes.is_empty() {
        let warning = "Nothing with this prefix was given to you. That does not show that no such data exists.";
        notes.insert(0, warning.into());
    }
    notes
}

/// Whether some name could start with both prefixes.
fn overlap(first: &str, second: &str) -> bool {
    first.starts_with(second) || second.starts_with(first)
}

fn quoted(globs: &[String]) -> Vec<String> {
    globs.iter().map(|glob| format!("'{glob}'")).collect()
}

fn name_up_to(names: &[String], max_named: usize) -> String {
    if names.len() > max_named {
        let more = names.len() - max_named;
        format!("{} and {more} more", names[..max_named].join(", "))
    } else {
        names.join(", ")
    }
}
