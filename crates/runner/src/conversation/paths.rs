//! The paths with which a caller names files of the sandbox. No such path ever names a file of the host.

use s3diode_types::{Error, MAX_KEY_BYTES, Result, WORK};

use crate::confine::FAMILIAR_WORK_FOLDER;

/// The longest name that Linux allows for one file or folder.
const MAX_PART_BYTES: usize = 255;

/// A path in the work folder without one of the folder's own paths or `./` in front. Any other path
/// stays as it is.
pub fn relative(path: &str) -> &str {
    let mut below = path;
    for folder in [WORK, FAMILIAR_WORK_FOLDER] {
        if let Some(rest) = path.strip_prefix(folder)
            && let Some(rest) = rest.strip_prefix('/')
        {
            below = rest;
        }
    }
    below.trim_start_matches("./")
}

/// The path in the work folder at which an upload is to be, spelled as a listing spells it.
pub fn path_of_upload(name: &str) -> Result<&str> {
    let path = relative(name);
    let mut parts = path.split('/');
    if path.len() > MAX_KEY_BYTES || parts.any(|part| part.len() > MAX_PART_BYTES) {
        let error = Error::invalid(format!(
            "its name has over {MAX_KEY_BYTES} bytes, or over {MAX_PART_BYTES} between two slashes"
        ));
        return Err(error.help("give it a shorter name"));
    }
    if path.chars().any(char::is_control) {
        let error = Error::invalid("its name has a control character");
        return Err(error.help("give it another name"));
    }
    if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
        let error = Error::invalid("its name is not the path of a file in the work folder");
        return Err(error.help("give a relative path without `..`, such as data/sales.csv"));
    }
    Ok(path)
}
