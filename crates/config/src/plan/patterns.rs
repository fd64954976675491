//! A list of globs, compiled for matching the names below an input.

use std::collections::HashSet;

use globset::{GlobSet, GlobSetBuilder};
use s3diode_types::{Error, Result};

use super::globs::exact_name;

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    /// The globs that have wildcards.
    compiled: GlobSet,
    /// The globs that match one name each. They are not compiled, so a long list is cheap.
    exact_names: HashSet<String>,
}

impl Patterns {
    pub fn new(globs: &[String]) -> Result<Self> {
        let mut builder = GlobSetBuilder::new();
        let mut exact_names = HashSet::new();
        for glob in globs {
            if let Some(name) = exact_name(glob) {
                exact_names.insert(name.to_owned());
            } else {
                builder.add(s3diode_rules::glob(glob)?);
            }
        }
        let compiled = builder
            .build()
            .map_err(|cause| Error::invalid(cause.to_string()).help("use simpler globs"))?;
        Ok(Self {
            compiled,
            exact_names,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.compiled.is_empty() && self.exact_names.is_empty()
    }

    /// Whether a glob matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        self.exact_names.contains(name) || self.compiled.is_match(name)
    }

    /// Whether a glob matches the name or a folder above it. So globs that cover a folder's name with
    /// its `/` cover every name below that folder.
    pub fn covers(&self, name: &str) -> bool {
        !self.is_empty() && name_and_folders(name).any(|path| self.matches(path))
    }

    /// Like [`Patterns::covers`], but a match of `folder` or of a folder above it does not count.
    pub fn covers_below(&self, folder: &str, name: &str) -> bool {
        name_and_folders(name).any(|path| path.len() > folder.len() && self.matches(path))
    }

    pub(super) fn exact_names(&self) -> &HashSet<String> {
        &self.exact_names
    }

    pub(super) fn compiled(&self) -> &GlobSet {
        &self.compiled
    }
}

/// For `a/b`, this gives `a`, `a/` and `a/b`. The empty name stands for the input itself, which no
/// glob covers.
pub(super) fn name_and_folders(name: &str) -> impl Iterator<Item = &str> {
    let slashes = name.match_indices('/');
    let folders = slashes.flat_map(|(at, _)| [&name[..at], &name[..=at]]);
    folders.chain([name]).filter(|path| !path.is_empty())
}
