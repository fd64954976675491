//! Runs a shape's globs and those of some tests side by side, over every text at once.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::{Glob, Kinds, Shape, Step, Tests, TooLarge};

/// The total size of the states that one question may visit. This bounds its time and memory.
const MAX_WORK: usize = 4_000_000;

/// All the globs, laid end to end in one row of steps. A state is the sorted list of the positions
/// in that row which a text has reached.
pub(super) struct Machine {
    steps: Vec<Position>,
    /// The position at which each glob starts.
    starts: Vec<usize>,
    /// How many tests the shape requires. They have the lowest numbers. The test with this number
    /// holds the shape's exclusions, and the caller's tests follow.
    required: usize,
}

/// One step in the machine's row.
#[derive(Clone, Copy)]
struct Position {
    step: Step,
    /// The number of the test that the step belongs to.
    test: usize,
    /// The position at which the step's glob starts.
    start: usize,
    /// The position at which the step's test starts.
    test_start: usize,
    /// Whether the glob accepts every text that has come this far, whatever follows.
    has_passed: bool,
}

/// Stands for a position that does not exist.
const NOWHERE: Position = Position {
    step: Step::Accept,
    test: 0,
    start: 0,
    test_start: 0,
    has_passed: false,
};

/// How the search reached a state.
struct Move {
    /// The index in the trail of the move before this one.
    previous: usize,
    character: char,
}

/// The text that the moves spell, up to the move at `index`.
fn text_along(trail: &[Move], mut index: usize) -> String {
    let mut backwards = Vec::new();
    while let Some(last) = trail.get(index) {
        backwards.push(last.character);
        index = last.previous;
    }
    backwards.iter().rev().collect()
}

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
        let test_start = self.steps.len();
        // Each test begins with a glob that accepts everything. A state moves there once the test
        // is passed, so that all such states are equal.
        self.add_glob(test, test_start, &[Step::Many(Kinds::ANY)]);
        for glob in globs {
            self.starts.push(self.steps.len());
            self.add_glob(test, test_start, &glob.0);
        }
    }

    fn add_glob(&mut self, test: usize, test_start: usize, steps: &[Step]) {
        let start = self.steps.len();
        for (index, step) in steps.iter().enumerate() {
            let has_passed = index + 1 == steps.len() && *step == Step::Many(Kinds::ANY);
            self.steps.push(Position {
                step: *step,
                test,
                start,
                test_start,
                has_passed,
            });
        }
        self.steps.push(Position {
            step: Step::Accept,
            test,
            start,
            test_start,
            has_passed: false,
        });
    }

    /// A text for each combination of tests that can be passed: one of the samples, or else a
    /// shortest one.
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
            if let Some(outcome) = self.outcome(&state)
                && outcomes.insert(outcome)
            {
                classes.push((*sample).clone());
            }
        }

        // A breadth-first search follows. The trail says how each state was first reached.
        let mut trail: Vec<Move> = Vec::new();
        let mut seen = HashSet::default();
        seen.insert(start.clone());
        // The start has no entry in the trail.
        let mut queue = VecDeque::from([(start, usize::MAX)]);
        let mut alphabet = Vec::new();
        let mut work = 0;
        while let Some((state, index)) = queue.pop_front() {
            if let Some(outcome) = self.outcome(&state)
                && outcomes.insert(outcome)
            {
                classes.push(text_along(&trail, index));
            }
            self.alphabet(&state, &mut alphabet);
            for character in &alphabet {
                self.step(&state, *character, &mut next);
                work += next.len() + 1;
                if self.is_alive(&next) && !seen.contains(&next) {
                    seen.insert(next.clone());
                    queue.push_back((next.clone(), trail.len()));
                    trail.push(Move {
                        previous: index,
                        character: *character,
                    });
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

    /// Makes a state of sorted positions. It adds the position after each `*`, which may match
    /// nothing, and drops the positions that can no longer make a difference.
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
                    state.truncate(state.partition_point(|earlier| *earlier < here.test_start));
                    state.extend([here.test_start, here.test_start + 1]);
                    passed = Some(here.test);
                    break;
                }
                let Step::Many(kinds) = here.step else {
                    state.push(position);
                    break;
                };
                // This `*` can take whatever the earlier positions of its glob could.
                if kinds == Kinds::ANY {
                    state.truncate(state.partition_point(|earlier| *earlier < here.start));
                }
                state.push(position);
                position += 1;
            }
        }
    }

    /// Writes to `next` the state that follows `state` after one character.
    fn step(&self, state: &[usize], character: char, next: &mut Vec<usize>) {
        let moved = state.iter().filter_map(|&position| {
            let step = self.at(position).step;
            if !step.takes(character) {
                None
            } else if matches!(step, Step::Many(_)) {
                Some(position)
            } else {
                Some(position + 1)
            }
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
        if passed.len() < self.required {
            return None;
        }
        Some(passed)
    }

    /// Writes to `alphabet` one character of each class that the state's steps tell apart. It may
    /// leave out the characters after which no text has the shape.
    fn alphabet(&self, state: &[usize], alphabet: &mut Vec<char>) {
        // Usually some required test is in the middle of literal text, and then only that test's
        // characters can follow.
        for positions in state.chunk_by(|left, right| self.at(*left).test == self.at(*right).test) {
            let is_required = positions
                .first()
                .is_some_and(|test_start| self.at(*test_start).test < self.required);
            if !is_required {
                break;
            }
            if positions
                .iter()
                .all(|position| matches!(self.at(*position).step, Step::Char(_) | Step::Accept))
            {
                self.named_characters(positions, alphabet);
                return;
            }
        }

        self.named_characters(state, alphabet);
        // Add one character of each kind that no step names, unless the steps treat an earlier one
        // alike.
        let is_unnamed = |character: &char| alphabet.binary_search(character).is_err();
        let of_kinds = Kinds::MEMBERS.map(|kind| kind.chars().find(is_unnamed));
        let of_the_rest = "/+=@".chars().chain('\u{4e00}'..).find(is_unnamed);
        let mut count = 0;
        for unnamed in of_kinds.into_iter().chain([of_the_rest]).flatten() {
            let is_alike = |earlier: &char| {
                state
                    .iter()
                    .map(|position| self.at(*position).step)
                    .all(|step| step.takes(*earlier) == step.takes(unnamed))
            };
            if !alphabet.iter().take(count).any(is_alike) {
                alphabet.insert(count, unnamed);
                count += 1;
            }
        }
    }

    /// Writes to `named`, in sorted order, the characters that the steps at these positions name.
    fn named_characters(&self, positions: &[usize], named: &mut Vec<char>) {
        named.clear();
        for position in positions {
            match self.at(*position).step {
                Step::Char(character) => named.push(character),
                Step::Folded(character) => {
                    named.push(character);
                    named.extend(character.to_uppercase());
                }
                _ => {}
            }
        }
        named.sort_unstable();
        named.dedup();
    }
}
