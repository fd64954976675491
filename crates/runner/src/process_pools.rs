//! Python's default process pools, in a sandbox where the code cannot use Unix sockets.
//!
//! The sandbox allows nothing more for the pools. A start-up module has Python use pipes instead.

use std::ffi::OsString;
use std::path::Path;

use s3diode_sandbox::{Kernel, View};

const FOLDER: &str = "/.s3diode/python";
const MODULE: &str = include_str!("../kernel/sitecustomize.py");
const SEARCH_PATH: &str = "PYTHONPATH";

/// Shows the start-up module, and puts its folder before the operator's `PYTHONPATH`. It does
/// nothing on a kernel where the code can use Unix sockets.
pub fn provide(view: &mut View, environment: &mut Vec<(OsString, OsString)>) {
    if Kernel::probe().guards_sockets() {
        return;
    }
    view.add_text(Path::new(FOLDER).join("sitecustomize.py"), MODULE);

    let mut folders = OsString::from(FOLDER);
    // If a variable is repeated, its last value wins.
    if let Some((_, given)) = environment.iter().rfind(|(name, _)| name == SEARCH_PATH)
        && !given.is_empty()
    {
        folders.push(":");
        folders.push(given);
    }
    environment.retain(|(name, _)| name != SEARCH_PATH);
    environment.push((SEARCH_PATH.into(), folders));
}
