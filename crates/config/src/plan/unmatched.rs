//! Finding the globs of an input that match none of its objects.

use std::collections::HashSet;

use super::globs::exact_name;
use super::source::Source;

/// The globs of one input that have matched none of the names so far.
#[derive(Debug)]
pub struct Unmatched<'a> {
    source: &'a Source,
    exact_names: HashSet<&'a str>,
    /// The globs that have wildcards, by their positions among the globs that have wildcards.
    positions: HashSet<usize>,
}

impl<'a> Unmatched<'a> {
    pub fn new(source: &'a Source) -> Self {
        let mut exact_names = HashSet::new();
        let mut positions = HashSet::new();
        for pattern in &source.include {
            match exact_name(pattern) {
                Some(name) => exact_names.insert(name),
                None => positions.insert(positions.len()),
            };
        }
        Self {
            source,
            exact_names,
            positions,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.exact_names.is_empty() && self.positions.is_empty()
    }

    /// Crosses out each glob that matches this name below the input.
    pub fn cross_out(&mut self, name: &str) {
        self.exact_names.remove(name);
        if !self.positions.is_empty() {
            for position in self.source.filter.globs_matching(name) {
                self.positions.remove(&position);
            }
        }
    }

    /// The remaining globs, as they were typed and in that order.
    pub fn patterns(&self) -> Vec<String> {
        let mut patterns = Vec::new();
        let mut position = 0;
        for pattern in &self.source.include {
            let is_unmatched = match exact_name(pattern) {
                Some(name) => self.exact_names.contains(name),
                None => {
                    position += 1;
                    self.positions.contains(&(position - 1))
                }
            };
            if is_unmatched {
                patterns.push(pattern.clone());
            }
        }
        patterns
    }
}
