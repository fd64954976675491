//! Which names below an input are frozen.

use std::path::Path;

use s3diode_types::Result;
use s3diode_types::secret::{is_secret, may_be_secret};

use super::patterns::Patterns;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A filter without any include takes everything that is not excluded.
    pub include: Patterns,
    pub exclude: Patterns,
    /// Each include read as a plain path. A file of secrets is taken only if one of these names it.
    named: Vec<String>,
    left_out_names: Vec<String>,
    left_out_prefixes: Vec<String>,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        Ok(Self {
            include: Patterns::new(include)?,
            exclude: Patterns::new(exclude)?,
            ..Self::naming(include)
        })
    }

    /// Takes every ordinary file, and the files of secrets that the patterns name without wildcards.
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

    /// If `name` has to be left out of the local input at `root`, returns the secret file or folder
    /// that is the reason. A name that a glob spells out is not left out.
    pub fn secret<'a>(&self, root: &Path, name: &'a str) -> Option<&'a Path> {
        let secret = secret_above(root, name)?;
        let name = Path::new(name);
        for named in &self.named {
            let named = Path::new(named);
            // The name is the named path, or a folder that the listing has to enter to reach it.
            let leads_to_named = named.starts_with(name);
            let is_below_named_secret = named.starts_with(secret) && name.starts_with(named);
            if leads_to_named || is_below_named_secret {
                return None;
            }
        }
        Some(secret)
    }

    pub(super) fn leave_out_name(&mut self, name: &str) {
        self.left_out_names.push(name.to_owned());
    }

    /// Leaves out every name that starts with `prefix`.
    pub(super) fn leave_out_prefix(&mut self, prefix: &str) {
        self.left_out_prefixes.push(prefix.to_owned());
    }

    /// Leaves out a file, or a folder with everything in it.
    pub(super) fn leave_out_tree(&mut self, name: &str) {
        self.leave_out_name(name);
        self.leave_out_prefix(&format!("{name}/"));
    }

    /// Whether the name is to be treated as absent, even as the target of a link.
    pub fn leaves_out(&self, name: &str) -> bool {
        self.left_out_names.iter().any(|exact| exact == name)
            || self
                .left_out_prefixes
                .iter()
                .any(|prefix| name.starts_with(prefix))
    }

    /// Whether [`Filter::leaves_out`] is true of any name.
    pub fn leaves_out_any(&self) -> bool {
        !self.left_out_names.is_empty() || !self.left_out_prefixes.is_empty()
    }

    /// Whether an include matches this name and no exclude covers it.
    pub fn takes(&self, name: &str) -> bool {
        self.includes(name) && !self.excludes(name)
    }

    /// Whether the includes take this name. An input that is one key has the empty name, and is always
    /// taken.
    pub fn includes(&self, name: &str) -> bool {
        !self.has_includes() || name.is_empty() || self.include.matches(name)
    }

    /// Whether an exclude matches this name or a folder above it.
    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.covers(name)
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }
}

/// Returns `name`, or a folder between `root` and `name`, if that path usually holds credentials.
pub fn secret_above<'a>(root: &Path, name: &'a str) -> Option<&'a Path> {
    if !name.split('/').any(may_be_secret) {
        return None;
    }
    let mut parts = Path::new(name)
        .ancestors()
        .filter(|part| part.file_name().is_some());
    parts.find(|part| is_secret(&root.join(part)))
}
