//! Checks on what a sandbox shows of the host: no release may write to it, and its secrets are masked.

use std::fs;
use std::path::{Path, PathBuf};

use s3diode_config::Destination;
use s3diode_engine::is_python_environment;
use s3diode_sandbox::{Masked, View};
use s3diode_types::{Error, Location, Result};

/// A notice names at most this many masked paths.
const MAX_NAMED: usize = 5;

/// What a release puts into a mount or an installation, the next run would read or execute.
pub fn refuse_outputs_around_programs(view: &View, destinations: &[Destination]) -> Result<()> {
    for to in destinations {
        let Location::Folder(folder) = &to.location else {
            continue;
        };
        let Some((what, path)) = program_in(view, folder) else {
            continue;
        };
        let verb = if to.update {
            "update"
        } else {
            "use the output"
        };
        let error = Error::invalid(format!(
            "cannot {verb} {}: it contains {what} ({})",
            folder.display(),
            path.display()
        ));
        return Err(error.help("give the results a folder of their own, such as ./results"));
    }
    Ok(())
}

/// Something in the folder that this or a later run would execute, as a description and a path.
fn program_in(view: &View, folder: &Path) -> Option<(&'static str, PathBuf)> {
    if let Some(path) = view.shown_in(folder) {
        return Some(("a mount or a part of the command's installation", path));
    }
    let own_programs = [
        std::env::current_exe().ok(),
        s3diode_sandbox::bubblewrap().ok(),
    ];
    for program in own_programs.into_iter().flatten() {
        let real = program.canonicalize();
        if real.is_ok_and(|real| real.starts_with(folder)) {
            return Some(("a program that runs on the host", program));
        }
    }
    let environment = python_environment_in(folder)?;
    Some(("a Python environment", environment))
}

/// The folder or one directly below it, if that is an environment that another run may use.
fn python_environment_in(folder: &Path) -> Option<PathBuf> {
    if is_python_environment(folder) {
        return Some(folder.to_owned());
    }
    for entry in fs::read_dir(folder).ok()?.flatten() {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder && is_python_environment(&entry.path()) {
            return Some(entry.path());
        }
    }
    None
}

/// A notice that names the masked paths, except those that come with the system or a package.
pub fn notice_of_masks(masks: &[Masked]) -> Option<String> {
    let mut paths = Vec::new();
    for mask in masks {
        if !mask.is_stock {
            paths.push(mask.path.display().to_string());
        }
    }
    if paths.is_empty() {
        return None;
    }
    let unnamed = paths.len().saturating_sub(MAX_NAMED);
    paths.truncate(MAX_NAMED);
    let mut named = paths.join(", ");
    if unnamed > 0 {
        named += &format!(" and {unnamed} more");
    }
    Some(format!(
        "masked, since such files often hold secrets: {named}; to show one, --mount that very path"
    ))
}
