//! Runs a shape's globs and those of some tests side by side, over every text at once.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::{Glob, Kinds, Shape, Step, Tests, TooLarge};

/// The size of all the states that one question may visit, which bounds its time and memory.
const MAX_WORK: usize = 4_000_000;

/// All globs in one row of steps. A state is the sorted positions that are reached.
pub(super) struct Machine {
    steps: Vec<Position>,
    starts: Vec<usize>,
    /// The tests with lower numbers are the shape's. The test with this number is its exclusions.
    required: usize,
}

#[derive(Clone, Copy)]
struct Position {
    step: Step,
    test: usize,
    /// Where its glob starts.
    start: usize,
    /// Where its test starts.
    first: usize,
    /// Whether its glob accepts the text from here on, whatever follows.
    has_passed: bool,
}

/// Stands for a position that does not exist.
const NOWHERE: Position = Position {
    step: Step::Accept,
    test: 0,
    start: 0,
    first: 0,
    has_passed: false,
};

impl Machine {
    /// `more_excluded` is added to the shape's exclusions.
    pub fn new(shape: &Shape, more_excluded: &[Glob], tests: &Tests) -> Self {
        let required = shape.required.0.len();
        let mut machine = Self {
            steps: Vec::new(),
            starts: Vec::new(),
            required,
        };
        for (test, globs) in shape.required.0.iter().enumerate() {
            machine.add_test(test, globs.iter());
        }
        machine.add_test(required, shape.excluded.iter().chain(more_excluded));
        for (index, globs) in tests.0.iter().enumerate() {
            machine.add_test(required + 1 + index, globs.iter());
        }
        machine
    }

    fn add_test<'a>(&mut self, test: usize, globs: impl Iterator<Item = &'a Glob>) {
        let first = self.steps.len();
        // Each test begins with a glob that accepts everything, for states in which it has been passed.
        self.add_glob(test, first, &[Step::Many(Kinds::ANY)]);
        for glob in globs {
            self.starts.push(self.steps.len());
            self.add_glob(test, first, &glob.0);
        }
    }

    fn add_glob(&mut self, test: usize, first: usize, steps: &[Step]) {
        let start = self.steps.len();
        for (index, step) in steps.iter().enumerate() {
            let has_passed = index + 1 == steps.len() && *step == Step::Many(Kinds::ANY);
            self.steps.push(Position {
                step: *step,
                test,
                start,
                first,
                has_passed,
            });
        }
        self.steps.push(Position {
            step: Step::Accept,
            test,
            start,
            first,
            has_passed: false,
        });
    }

    /// A text for each combination of tests that can be passed: one of the samples, or else a shortest one.
    pub fn classes(&self, samples: &[&String]) -> Result<Vec<String>, TooLarge> {
        let mut start = Vec::new();
        self.settle(self.starts.iter().copied(), &mut start);
        let mut classes = Vec::new();
        let mut outcomes = HashSet::default();
        let mut next = Vec::new();
        for sample in samples {
            let mut state = start.clone();
            for character in sample.chars() {
                self.step(&state, character, &mut next);
                std::mem::swap(&mut state, &mut next);
            }
            if self
                .outcome(&state)
                .is_some_and(|outcome| outcomes.insert(outcome))
            {
                classes.push((*sample).clone());
            }
        }

        // Each state that was reached, by the one before it and the character between them.
        let mut trail: Vec<(usize, char)> = Vec::new();
        let mut seen = HashSet::from_iter([start.clone()]);
        let mut queue = VecDeque::from([(start, usize::MAX)]);
        let mut alphabet = Vec::new();
        let mut work = 0;
        while let Some((state, index)) = queue.pop_front() {
            if self
                .outcome(&state)
                .is_some_and(|outcome| outcomes.insert(outcome))
            {
                let back =
                    std::iter::successors(trail.get(index), |(before, _)| trail.get(*before));
                classes.push(
                    Vec::from_iter(back)
                        .iter()
                        .rev()
                        .map(|(_, character)| character)
                        .collect(),
                );
            }
            self.alphabet(&state, &mut alphabet);
            for character in &alphabet {
                self.step(&state, *character, &mut next);
                work += next.len() + 1;
                if self.is_alive(&next) && !seen.contains(&next) {
                    seen.insert(next.clone());
                    queue.push_back((next.clone(), trail.len()));
                    trail.push((index, *character));
                }
            }
            if work > MAX_WORK {
                return Err(TooLarge);
            }
        }
        Ok(classes)
    }

    fn at(&self, position: usize) -> &Position {
        self.steps.get(position).unwrap_or(&NOWHERE)
    }

    /// Adds the positions after an empty `*`, and drops those that can no longer make a difference.
    fn settle(&self, positions: impl Iterator<Item = usize>, state: &mut Vec<usize>) {
        state.clear();
        let mut passed = None;
        for mut position in positions {
            loop {
                let here = self.at(position);
                if passed == Some(here.test) || state.last().is_some_and(|last| *last >= position) {
                    break;
                }
                if here.has_passed {
                    state.truncate(state.partition_point(|earlier| *earlier < here.first));
                    state.extend([here.first, here.first + 1]);
                    passed = Some(here.test);
                    break;
                }
                let Step::Many(kinds) = here.step else {
                    state.push(position);
                    break;
                };
                if kinds == Kinds::ANY {
                    state.truncate(state.partition_point(|earlier| *earlier < here.start));
                }
                state.push(position);
                position += 1;
            }
        }
    }

    fn step(&self, state: &[usize], character: char, next: &mut Vec<usize>) {
        let moved = state.iter().filter_map(|&position| {
            let step = self.at(position).step;
            step.takes(character)
                .then_some(position + usize::from(!matches!(step, Step::Many(_))))
        });
        self.settle(moved, next);
    }

    /// Whether each required test can still be passed, and no exclusion has been.
    fn is_alive(&self, state: &[usize]) -> bool {
        // A state is sorted, so its tests come in their order.
        let mut tests_alive = 0;
        for position in state {
            let here = self.at(*position);
            if here.test > self.required {
                break;
            }
            if here.test == self.required && here.has_passed {
                return false;
            }
            if here.test == tests_alive {
                tests_alive += 1;
            }
        }
        tests_alive >= self.required
    }

    /// The tests that are passed, if a text of the shape can end here.
    fn outcome(&self, state: &[usize]) -> Option<Vec<usize>> {
        let mut passed = Vec::new();
        for position in state {
            let here = self.at(*position);
            if here.step != Step::Accept || passed.last() == Some(&here.test) {
                continue;
            }
            let has_missed_one = passed.len() < self.required && here.test != passed.len();
            if has_missed_one || here.test == self.required {
                return None;
            }
            passed.push(here.test);
        }
        (passed.len() >= self.required).then_some(passed)
    }

    /// One character of each class that the state's steps tell apart, but for those that end every text.
    fn alphabet(&self, state: &[usize], alphabet: &mut Vec<char>) {
        // Mostly a required test is in the middle of literal text, and then only its characters go on.
        for positions in state.chunk_by(|one, other| self.at(*one).test == self.at(*other).test) {
            let is_required = positions
                .first()
                .is_some_and(|first| self.at(*first).test < self.required);
            if !is_required {
                break;
            }
            if positions
                .iter()
                .all(|one| matches!(self.at(*one).step, Step::Char(_) | Step::Accept))
            {
                return self.named_characters(positions, alphabet);
            }
        }

        self.named_characters(state, alphabet);
        let is_unnamed = |one: &char| alphabet.binary_search(one).is_err();
        let of_kinds = Kinds::MEMBERS.map(|kind| kind.chars().find(is_unnamed));
        let of_the_rest = "/+=@".chars().chain('\u{4e00}'..).find(is_unnamed);
        let mut count = 0;
        for unnamed in of_kinds.into_iter().chain([of_the_rest]).flatten() {
            let is_alike = |earlier: &char| {
                state
                    .iter()
                    .map(|one| self.at(*one).step)
                    .all(|step| step.takes(*earlier) == step.takes(unnamed))
            };
            if !alphabet.iter().take(count).any(is_alike) {
                alphabet.insert(count, unnamed);
                count += 1;
            }
        }
    }

    /// Sorted.
    fn named_characters(&self, positions: &[usize], named: &mut Vec<char>) {
        named.clear();
        for position in positions {
            match self.at(*position).step {
                Step::Char(one) => named.push(one),
                Step::Folded(one) => named.extend([one].into_iter().chain(one.to_uppercase())),
                _ => {}
            }
        }
        named.sort_unstable();
        named.dedup();
    }
}
