//! Which names below an input are frozen.

use std::path::Path;

use globset::{GlobSet, GlobSetBuilder};
use s3diode_types::secret::{is_secret, may_be_secret};
use s3diode_types::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty to take everything.
    include: GlobSet,
    /// The globs as names, which is what those without wildcards are.
    named: Vec<String>,
    left_out_names: Vec<String>,
    left_out_prefixes: Vec<String>,
}

impl Filter {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut globs = GlobSetBuilder::new();
        for pattern in patterns {
            globs.add(s3diode_rules::glob(pattern)?);
        }
        let include = globs
            .build()
            .map_err(|cause| Error::new(cause.to_string()).help("use simpler globs"))?;
        Ok(Self {
            include,
            ..Self::naming(patterns)
        })
    }

    /// Takes everything, and of the files of secrets those that the patterns spell out.
    pub fn naming(patterns: &[String]) -> Self {
        let name = |glob: &String| {
            glob.trim_start_matches("./")
                .trim_end_matches("/**")
                .trim_end_matches('/')
                .to_owned()
        };
        Self {
            named: patterns.iter().map(name).collect(),
            ..Self::default()
        }
    }

    /// The secret file or folder for which a name below a local input is left out, unless a glob spells it out.
    pub fn secret<'a>(&self, root: &Path, name: &'a str) -> Option<&'a Path> {
        let secret = secret_above(root, name)?;
        let name = Path::new(name);
        let is_named = |named: &Path| {
            named.starts_with(name) || (named.starts_with(secret) && name.starts_with(named))
        };
        (!self.named.iter().any(|named| is_named(named.as_ref()))).then_some(secret)
    }

    pub(super) fn leave_out(&mut self, name: &str, and_longer_names: bool) {
        if and_longer_names {
            &mut self.left_out_prefixes
        } else {
            &mut self.left_out_names
        }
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
            || self
                .left_out_prefixes
                .iter()
                .any(|prefix| name.starts_with(prefix))
    }

    /// An input that is one key has the empty name, and was already picked by name.
    pub fn includes(&self, name: &str) -> bool {
        self.include.is_empty() || name.is_empty() || self.include.is_match(name)
    }

    pub fn has_globs(&self) -> bool {
        !self.include.is_empty()
    }
}

/// The name itself, or a folder of it below `root`, if that usually holds credentials.
pub fn secret_above<'a>(root: &Path, name: &'a str) -> Option<&'a Path> {
    if !name.split('/').any(may_be_secret) {
        return None;
    }
    let mut parts = Path::new(name)
        .ancestors()
        .filter(|part| part.file_name().is_some());
    parts.find(|part| is_secret(&root.join(part)))
}
