//! Where the paths of a local output lead inside the sandbox.
//!
//! The sandbox's work folder stands for the host's current folder. Code that writes to `./results`
//! therefore works unchanged, if that path in the work folder is an area.

use std::io::Write;
use std::path::{Component, Path, PathBuf};

use s3diode_config::Destination;
use s3diode_sandbox::Editor;
use s3diode_types::{Error, Location, OUT, Result};

/// Fails if an updated place is the current folder or lies above it. The code's relative paths
/// would then name work files, and a release would never apply the changes to those.
pub fn refuse_update_of_current_folder(destinations: &[Destination]) -> Result<()> {
    let Ok(current) = std::env::current_dir() else {
        return Ok(());
    };
    let current = Location::Folder(current);
    for destination in destinations {
        if destination.update && destination.location.contains(&current) {
            let error = Error::invalid(format!(
                "cannot update {}: the current folder is part of it",
                destination.location
            ));
            return Err(error.help(
                "run from the folder above it, where the code finds it at the same relative path",
            ));
        }
    }
    Ok(())
}

/// The path of a local destination from the current folder, if it lies below that folder. The path
/// as the user spelled it comes before the path with its links resolved. For a destination in the
/// `project`, the path starts at the project's folder.
pub fn relative_path(destination: &Destination, project: Option<&Path>) -> Option<String> {
    let Location::Folder(real) = &destination.location else {
        return None;
    };
    let current = std::env::current_dir().ok()?;
    let spelled = current.join(destination.spelled.as_ref()?);
    let path_from =
        |folder: &Path| path_below(folder, &spelled).or_else(|| path_below(folder, real));
    project.and_then(path_from).or_else(|| path_from(&current))
}

/// The part of `path` after `folder`. It must be UTF-8, have no `..`, and not be empty.
fn path_below(folder: &Path, path: &Path) -> Option<String> {
    let below = path.strip_prefix(folder).ok()?;
    let mut names = Vec::new();
    for component in below.components() {
        let Component::Normal(name) = component else {
            return None;
        };
        names.push(name.to_str()?);
    }
    if names.is_empty() {
        return None;
    }
    Some(names.join("/"))
}

/// Makes a local destination's absolute path, and a path to it through `..`, fail in the sandbox.
///
/// Those paths can lead into the sandbox's own `/tmp`, where the code could write files that nobody
/// collects. With a note in place of the folder, every attempt fails. Where the note cannot be made,
/// the code cannot make the folder either.
pub fn block_other_paths(destination: &Destination, editor: &dyn Editor) {
    let Location::Folder(real) = &destination.location else {
        return;
    };
    for path in std::iter::once(real).chain(&destination.spelled) {
        let is_outside_work_folder = path.is_absolute() || path.starts_with("..");
        if !is_outside_work_folder {
            continue;
        }
        // This removes a slash at the end, which the name of a file cannot have.
        let path: PathBuf = path.components().collect();
        if let Ok(mut note) = editor.create_file(&path.to_string_lossy()) {
            let _ = writeln!(
                note,
                "this folder is not here in the sandbox: use {OUT} or {}",
                destination.url
            );
        }
    }
}
