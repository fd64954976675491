//! The texts that are possible at all, such as the ARNs of objects.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::machine::Machine;
use super::{Glob, Tests, TooLarge};

/// How often to explore with only some of the taken names left out, before leaving out all of them.
const MAX_ROUNDS: usize = 4;
/// Looking for covered globs takes the product of the numbers of required and excluded ones.
const MAX_EXCLUDED_TO_COMPARE: usize = 64;

/// A set of texts, given by the tests that a text has to pass and the globs that it must not match.
#[derive(Clone, Debug)]
pub struct Shape {
    /// A text has to pass each of these tests.
    pub required: Tests,
    pub excluded: Vec<Glob>,
    /// More texts that are excluded. There may be thousands, of which a question usually meets a
    /// few.
    pub taken: Option<Names>,
    /// Texts that read well, to try first.
    pub samples: Vec<String>,
}

/// The texts that consist of `start` and one of the names.
#[derive(Clone, Debug)]
pub struct Names {
    pub start: String,
    pub names: Arc<BTreeSet<String>>,
    /// Whether a slash and any text may follow the name, as a key follows its bucket.
    pub has_keys: bool,
}

impl Shape {
    /// The texts that any of the globs accepts.
    pub fn new(any_of: impl Into<Vec<Glob>>, sample: impl Into<String>) -> Self {
        let required = Tests(vec![any_of.into()]);
        Self {
            required,
            excluded: Vec::new(),
            taken: None,
            samples: vec![sample.into()],
        }
    }

    /// The same shape, less the texts that any of the globs accepts.
    #[must_use]
    pub fn without(mut self, excluded: impl IntoIterator<Item = Glob>) -> Self {
        self.excluded.extend(excluded);
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        let passes = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.accepts(text));
        let is_taken = || {
            self.taken
                .as_ref()
                .is_some_and(|taken| taken.name_in(text).is_some())
        };
        self.required.0.iter().all(passes) && !passes(&self.excluded) && !is_taken()
    }

    /// A text for each combination of tests that some text of this shape passes.
    pub fn classes(&self, tests: &Tests) -> Result<Vec<String>, TooLarge> {
        if self.is_plainly_empty() {
            return Ok(Vec::new());
        }
        let samples = Vec::from_iter(self.samples.iter().filter(|sample| self.contains(sample)));
        if tests.0.is_empty()
            && let Some(sample) = samples.first()
        {
            return Ok(vec![(*sample).clone()]);
        }
        let explore = |more: &[Glob]| Machine::new(self, more, tests).classes(&samples);
        let Some(taken) = self.taken.as_ref().filter(|taken| !taken.names.is_empty()) else {
            return explore(&[]);
        };

        // Excluding every taken name is slow. Excluding too few can only add classes, and an added
        // class shows by its text having a taken name. So exclude the names as they come up.
        let mut left_out = BTreeSet::new();
        for glob in self.required.0.iter().chain(&tests.0).flatten() {
            left_out.extend(taken.name_in(&glob.fixed_start()));
        }
        for _ in 0..MAX_ROUNDS {
            let classes = explore(&taken.globs(left_out.iter().copied()))?;
            let met = Vec::from_iter(classes.iter().filter_map(|text| taken.name_in(text)));
            if met.is_empty() {
                return Ok(classes);
            }
            left_out.extend(met);
        }
        explore(&taken.globs(taken.names.iter()))
    }

    /// Whether the exclusions cover every glob of some required test. Finding that by exploring is
    /// slow.
    fn is_plainly_empty(&self) -> bool {
        let is_covered = |glob: &Glob| {
            self.excluded
                .iter()
                .take(MAX_EXCLUDED_TO_COMPARE)
                .any(|excluded| excluded.covers(glob))
        };
        self.required
            .0
            .iter()
            .any(|globs| globs.iter().all(is_covered))
    }
}

impl Names {
    /// The name that makes the text one of these, if any does.
    fn name_in(&self, text: &str) -> Option<&String> {
        let rest = text.strip_prefix(&self.start)?;
        match rest.split_once('/') {
            Some((name, _)) if self.has_keys => self.names.get(name),
            _ => self.names.get(rest),
        }
    }

    fn globs<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<Glob> {
        let mut globs = Vec::new();
        for name in names {
            let bare = Glob::literal(&self.start).then(Glob::literal(name));
            if self.has_keys {
                globs.push(bare.clone().then(Glob::of("/*")));
            }
            globs.push(bare);
        }
        globs
    }
}
