//! What a view puts into the work folder, for a caller that puts a project there too.

use std::path::{Path, PathBuf};

use super::{View, WORK};

impl View {
    /// The paths, relative to the work folder, at which a mount is shown.
    pub fn mounted_in_work_folder(&self) -> Vec<PathBuf> {
        let mut names = Vec::new();
        for (path, _target) in &self.links {
            if let Ok(name) = path.strip_prefix(WORK) {
                names.push(name.to_owned());
            }
        }
        names
    }

    /// Gives up the copies of the command line's files that the caller provides itself, and returns
    /// the paths of the other copies. All of these paths are relative to the work folder.
    pub fn drop_copies(&mut self, is_provided: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        let mut remaining = Vec::new();
        for copy in std::mem::take(&mut self.copies) {
            if let Ok(name) = copy.path.strip_prefix(WORK) {
                if is_provided(name) {
                    continue;
                }
                remaining.push(name.to_owned());
            }
            self.copies.push(copy);
        }
        remaining
    }
}
