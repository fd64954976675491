//! Finding the globs of a list that match none of an input's names.

use std::collections::HashSet;

use super::globs::exact_name;
use super::patterns::{Patterns, name_and_folders};

/// The globs of one list that have matched none of the names so far.
#[derive(Debug)]
pub struct Unmatched<'a> {
    globs: &'a [String],
    patterns: &'a Patterns,
    exact_names: HashSet<&'a str>,
    /// The globs that have wildcards, by their positions among the globs that have wildcards.
    positions: HashSet<usize>,
}

impl<'a> Unmatched<'a> {
    /// `patterns` has to be the compiled form of `globs`.
    pub fn new(globs: &'a [String], patterns: &'a Patterns) -> Self {
        Self {
            globs,
            patterns,
            exact_names: patterns.exact_names().iter().map(String::as_str).collect(),
            positions: (0..patterns.compiled().len()).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exact_names.is_empty() && self.positions.is_empty()
    }

    /// Crosses out each glob that matches this name below the input.
    pub fn cross_out(&mut self, name: &str) {
        self.exact_names.remove(name);
        if !self.positions.is_empty() {
            for position in self.patterns.compiled().matches(name) {
                self.positions.remove(&position);
            }
        }
    }

    /// Crosses out each glob that matches this name or a folder above it.
    pub fn cross_out_covering(&mut self, name: &str) {
        for path in name_and_folders(name) {
            if self.is_empty() {
                return;
            }
            self.cross_out(path);
        }
    }

    /// The remaining globs, as they were typed and in that order.
    pub fn globs(&self) -> Vec<String> {
        let mut remaining = Vec::new();
        let mut position = 0;
        for glob in self.globs {
            let is_unmatched = match exact_name(glob) {
                Some(name) => self.exact_names.contains(name),
                None => {
                    position += 1;
                    self.positions.contains(&(position - 1))
                }
            };
            if is_unmatched {
                remaining.push(glob.clone());
            }
        }
        remaining
    }
}
