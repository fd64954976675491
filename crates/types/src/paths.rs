//! The paths of the host that stay out of every sandbox, and the paths that every sandbox has.

use std::path::{Path, PathBuf};

/// The folder in which the code starts.
pub const WORK: &str = "/tmp/sandbox/work";
/// The folder that shows the inputs as files.
pub const IN: &str = "/in";
/// The folder whose files become outputs.
pub const OUT: &str = "/out";

/// A host path that the code must not see.
#[derive(Clone, Debug)]
pub struct Guarded {
    /// The path is absolute and has no links in it.
    pub path: PathBuf,
    /// What a message calls the path, as in "it contains the home folder".
    pub what: &'static str,
    pub sensitivity: Sensitivity,
}

/// How much of a guarded path is kept from the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    /// The path may not be shown as a whole, but the operator may pick parts of it.
    Whole,
    /// No part of the path may be shown.
    Throughout,
}

impl Guarded {
    /// Whether `path` is at or below this guarded path, and no part of the guarded path may be shown.
    pub fn covers(&self, path: &Path) -> bool {
        self.sensitivity == Sensitivity::Throughout && path.starts_with(&self.path)
    }
}
