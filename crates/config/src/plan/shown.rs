//! Refusing a mount, a project or a named file that could show the code what a local input excludes.

use std::path::Path;

use s3diode_types::{Error, Location, Result, expand_tilde, resolve_path};

use super::reach::Reach;
use super::source::Source;
use crate::config::Config;

impl Source {
    pub(super) fn check_excluded_is_not_shown(&self, config: &Config) -> Result<()> {
        let Location::Folder(root) = &self.location else {
            return Ok(());
        };
        if self.exclude.is_empty() {
            return Ok(());
        }
        for mount in &config.mounts {
            let path = resolve_path(&expand_tilde(mount))?;
            if root.starts_with(&path) || self.may_exclude_from(root, &path) {
                return Err(would_show("mount", &path));
            }
        }
        // A project above the input is safe, because its copy has the frozen input in place of the folder.
        if let Some(project) = &config.sandbox.project {
            let path = resolve_path(&expand_tilde(project))?;
            if self.may_exclude_from(root, &path) {
                return Err(would_show("project", &path));
            }
        }
        Ok(())
    }

    pub(super) fn check_named_file(&self, path: &Path) -> Result<()> {
        if let Location::Folder(root) = &self.location
            && let Ok(name) = path.strip_prefix(root)
            && self.filter.excludes(&name.to_string_lossy())
        {
            let message = format!(
                "the command line names {}, which the input {} excludes",
                path.display(),
                self.location
            );
            return Err(Error::invalid(message)
                .help("leave the file out of the command, or narrow the exclude"));
        }
        Ok(())
    }

    /// Whether `path` is in the input at `root`, and an exclude can match the path or a name below it.
    fn may_exclude_from(&self, root: &Path, path: &Path) -> bool {
        let Ok(name) = path.strip_prefix(root) else {
            return false;
        };
        let name = name.to_string_lossy();
        if name.is_empty() {
            return true;
        }
        if !path.is_dir() {
            return self.filter.excludes(&name);
        }
        let folder = format!("{name}/");
        self.filter.excludes(&folder) || Reach::of(&self.exclude).enters(&folder)
    }
}

fn would_show(what: &str, path: &Path) -> Error {
    let path = path.display();
    Error::invalid(format!(
        "the {what} {path} could show the code what this input excludes"
    ))
    .help(format!(
        "keep the data and the {what} in separate folders, or exclude only names outside the {what}"
    ))
}
