//! Checks on what a sandbox shows of the host: no release may write to it, and its secrets are masked.

use std::fs;
use std::path::{Path, PathBuf};

use s3diode_sandbox::{Masked, View};
use s3diode_types::{Error, Location, Result};

use crate::plan::Destination;

const MAX_NAMED: usize = 5;
/// The parts of a Python environment from which it runs code or takes settings.
const ENVIRONMENT_PARTS: [&str; 7] = [
    "bin",
    "conda-meta",
    "etc",
    "lib",
    "lib64",
    "pyvenv.cfg",
    "share",
];

/// What a release puts into a mount or an installation, the next run reads or runs.
pub fn refuse_outputs_around_programs(view: &View, destinations: &[Destination]) -> Result<()> {
    for to in destinations {
        let Location::Folder(folder) = &to.location else {
            continue;
        };
        if let Some((what, path)) = program_in(view, folder) {
            let verb = if to.update {
                "update"
            } else {
                "use the output"
            };
            let cause = format!(
                "cannot {verb} {}: it contains {what} ({})",
                folder.display(),
                path.display()
            );
            return Err(
                Error::new(cause).help("give the results a folder of their own, such as ./results")
            );
        }
    }
    Ok(())
}

fn program_in(view: &View, folder: &Path) -> Option<(&'static str, PathBuf)> {
    if let Some(path) = view.shown_in(folder) {
        return Some(("a mount or a part of the command's installation", path));
    }
    for program in [
        std::env::current_exe().ok(),
        s3diode_sandbox::bubblewrap().ok(),
    ]
    .into_iter()
    .flatten()
    {
        if program
            .canonicalize()
            .is_ok_and(|real| real.starts_with(folder))
        {
            return Some(("a program that runs on the host", program));
        }
    }
    // Another run may have it as its installation.
    let children = fs::read_dir(folder).into_iter().flatten().flatten();
    let subfolders = children.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut candidates =
        std::iter::once(folder.to_owned()).chain(subfolders.map(|entry| entry.path()));
    let environment = candidates.find(|path| is_environment(path))?;
    Some(("a Python environment", environment))
}

/// The Python environment that a release to this local path would change, at whatever depth it is.
pub fn environment_with(path: &Path) -> Option<&Path> {
    let is_part = |above: &&Path| ENVIRONMENT_PARTS.iter().any(|part| above.ends_with(part));
    path.ancestors()
        .filter(is_part)
        .filter_map(Path::parent)
        .find(|prefix| is_environment(prefix))
}

fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file() || folder.join("conda-meta").is_dir()
}

/// `None` if there are no such paths.
pub fn notice_of_masks<'a>(masks: impl Iterator<Item = &'a Masked>) -> Option<String> {
    let paths = Vec::from_iter(masks.map(|mask| mask.path.display().to_string()));
    let mut named = paths
        .get(..paths.len().min(MAX_NAMED))
        .filter(|some| !some.is_empty())?
        .join(", ");
    if paths.len() > MAX_NAMED {
        named += &format!(" and {} more", paths.len() - MAX_NAMED);
    }
    Some(format!(
        "masked, since such files often hold secrets: {named}; to show one, --mount that very path"
    ))
}
