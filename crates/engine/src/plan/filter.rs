//! Which names below an input are frozen.

use globset::{GlobSet, GlobSetBuilder};
use s3diode_types::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty to take everything.
    include: GlobSet,
    left_out_names: Vec<String>,
    left_out_prefixes: Vec<String>,
}

impl Filter {
    pub fn new(include: &[String]) -> Result<Self> {
        let mut globs = GlobSetBuilder::new();
        for pattern in include {
            globs.add(s3diode_rules::glob(pattern)?);
        }
        let include =
            globs.build().map_err(|cause| Error::new(cause.to_string()).help("use simpler globs"))?;
        Ok(Self { include, ..Self::default() })
    }

    pub(super) fn leave_out(&mut self, name: &str, and_longer_names: bool) {
        if and_longer_names { &mut self.left_out_prefixes } else { &mut self.left_out_names }
            .push(name.into());
    }

    /// Leaves out a file or a folder, and tells whether that is new.
    pub(super) fn leave_out_tree(&mut self, name: &str) -> bool {
        let is_new = !self.leaves_out(name);
        self.leave_out(name, false);
        self.leave_out(&format!("{name}/"), true);
        is_new
    }

    /// Whether the name is to be treated as absent, even as the target of a link.
    pub fn leaves_out(&self, name: &str) -> bool {
        self.left_out_names.iter().any(|exact| exact == name)
            || self.left_out_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// An input that is one key has the empty name, and was already picked by name.
    pub fn includes(&self, name: &str) -> bool {
        self.include.is_empty() || name.is_empty() || self.include.is_match(name)
    }

    pub fn has_globs(&self) -> bool {
        !self.include.is_empty()
    }
}
