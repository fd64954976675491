//! Sets of texts as automata, and one text for each way in which those sets overlap.
//!
//! Two texts that pass the same tests get the same answer from a policy. So one text of each class stands
//! for all of them, and a question about infinitely many names has a finite, exact answer.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use crate::pattern::{Pattern, Syntax};

/// The size of all the states that one question may visit, which bounds its time and memory.
const MAX_WORK: usize = 4_000_000;

/// A question was too large to be answered exactly.
#[derive(Clone, Copy, Debug)]
pub struct TooLarge;

/// A set of the kinds of character that the names of buckets, accounts and roles tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const DIGIT: Self = Self(0b10);
    pub const LOWER_CASE_OR_DIGIT: Self = Self(0b11);
    pub const REGION: Self = Self(0b111);
    /// Old buckets have capitals and underscores.
    pub const BUCKET: Self = Self(0b1111);
    pub const NOT_COLON: Self = Self(0b10_1111);
    pub const ANY: Self = Self(0b11_1111);
    /// Of each kind but the last, which is everything else.
    const MEMBERS: [&str; 5] =
        ["xyzabcdefghijklmnopqrstuvw", "9876543210", "-", "._ABCDEFGHIJKLMNOPQRSTUVWXYZ", ":"];

    fn contains(self, character: char) -> bool {
        let kind = match character {
            'a'..='z' => 0,
            '0'..='9' => 1,
            '-' => 2,
            'A'..='Z' | '.' | '_' => 3,
            ':' => 4,
            _ => 5,
        };
        self.0 >> kind & 1 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Char(char),
    /// In lower case, for either case.
    Folded(char),
    One(Kinds),
    Many(Kinds),
    /// Ends a glob in a [`Machine`].
    Accept,
}

impl Step {
    pub fn folded(character: char) -> Self {
        Self::Folded(character.to_lowercase().next().unwrap_or(character))
    }

    fn takes(self, character: char) -> bool {
        match self {
            Self::Char(wanted) => wanted == character,
            Self::Folded(_) => self == Self::folded(character),
            Self::One(kinds) | Self::Many(kinds) => kinds.contains(character),
            Self::Accept => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Glob(pub Vec<Step>);

impl Glob {
    pub fn literal(text: &str) -> Self {
        Self(text.chars().map(Step::Char).collect())
    }

    /// `*` stands for anything.
    pub fn of(text: &str) -> Self {
        Self(
            text.chars()
                .map(|one| if one == '*' { Step::Many(Kinds::ANY) } else { Step::Char(one) })
                .collect(),
        )
    }

    pub fn exactly(count: usize, kinds: Kinds) -> Self {
        Self(vec![Step::One(kinds); count])
    }

    pub fn at_least(count: usize, kinds: Kinds) -> Self {
        Self::exactly(count, kinds).then(Self(vec![Step::Many(kinds)]))
    }

    #[must_use]
    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub fn accepts(&self, text: &str) -> bool {
        // Most of a glob is a fixed start, which needs no set of positions.
        let mut characters = text.chars();
        let fixed = self.0.iter().take_while(|step| !matches!(step, Step::Many(_))).count();
        let (start, rest) = self.0.split_at(fixed);
        if !start.iter().all(|step| characters.next().is_some_and(|one| step.takes(one))) {
            return false;
        }
        let mut reached = vec![false; rest.len() + 1];
        let mut next = None;
        loop {
            // Whether the position before this one leads here.
            let mut is_entered = next.is_none();
            for (is_here, step) in reached.iter_mut().zip(rest.iter().chain([&Step::Accept])) {
                let is_taken = *is_here && next.is_some_and(|one| step.takes(one));
                let repeats = matches!(step, Step::Many(_));
                *is_here = is_entered || (repeats && is_taken);
                is_entered = if repeats { *is_here } else { is_taken };
            }
            next = characters.next();
            if next.is_none() {
                return reached.last() == Some(&true);
            }
        }
    }
}

/// Each test is passed by the texts that any of its globs accepts.
#[derive(Clone, Debug, Default)]
pub struct Tests(pub Vec<Vec<Glob>>);

impl Tests {
    /// Whether any of the patterns matches for certain, and whether any may.
    pub fn add(&mut self, patterns: &[Pattern], syntax: Syntax) {
        let (sure, possible): (Vec<_>, Vec<_>) = patterns.iter().map(|one| one.globs(syntax)).unzip();
        let each = [sure, possible].map(|globs| Vec::from_iter(globs.into_iter().flatten()));
        self.0.extend(each.into_iter().filter(|globs| !globs.is_empty()));
    }
}

/// The texts that are possible at all, such as the ARNs of objects.
#[derive(Clone, Debug)]
pub struct Shape {
    /// A text has to pass each.
    pub required: Tests,
    pub excluded: Vec<Glob>,
    /// Texts that read well, to try first.
    pub samples: Vec<String>,
}

impl Shape {
    pub fn new(any_of: impl Into<Vec<Glob>>, sample: impl Into<String>) -> Self {
        Self { required: Tests(vec![any_of.into()]), excluded: Vec::new(), samples: vec![sample.into()] }
    }

    #[must_use]
    pub fn without(mut self, excluded: impl IntoIterator<Item = Glob>) -> Self {
        self.excluded.extend(excluded);
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        let passes = |globs: &Vec<Glob>| globs.iter().any(|glob| glob.accepts(text));
        self.required.0.iter().all(passes) && !passes(&self.excluded)
    }

    /// A text for each combination of tests that some text of this shape passes.
    pub fn classes(&self, tests: &Tests) -> Result<Vec<String>, TooLarge> {
        let samples = Vec::from_iter(self.samples.iter().filter(|sample| self.contains(sample)));
        if let Some(sample) = samples.first().filter(|_| tests.0.is_empty()) {
            return Ok(vec![(*sample).clone()]);
        }
        let machine = Machine::new(self, tests);
        let start = machine.settle(machine.starts.iter().copied());
        let (mut classes, mut outcomes) = (Vec::new(), HashSet::new());
        for sample in samples {
            let end = sample.chars().fold(start.clone(), |state, one| machine.step(&state, one));
            if machine.outcome(&end).is_some_and(|outcome| outcomes.insert(outcome)) {
                classes.push(sample.clone());
            }
        }
        // Each state that was reached, by the one before it and the character between them.
        let mut trail: Vec<(usize, char)> = Vec::new();
        let (mut seen, mut work) = (HashSet::from([start.clone()]), 0);
        let mut queue = VecDeque::from([(start, usize::MAX)]);
        while let Some((state, index)) = queue.pop_front() {
            if machine.outcome(&state).is_some_and(|outcome| outcomes.insert(outcome)) {
                let back = std::iter::successors(trail.get(index), |(before, _)| trail.get(*before));
                classes.push(Vec::from_iter(back).iter().rev().map(|(_, character)| character).collect());
            }
            for character in machine.alphabet(&state) {
                let next = machine.step(&state, character);
                work += next.len() + 1;
                if machine.is_alive(&next) && seen.insert(next.clone()) {
                    queue.push_back((next, trail.len()));
                    trail.push((index, character));
                }
            }
            if work > MAX_WORK {
                return Err(TooLarge);
            }
        }
        Ok(classes)
    }
}

/// All globs in one row of steps. A state is the sorted positions that are reached.
struct Machine {
    steps: Vec<Position>,
    starts: Vec<usize>,
    /// The tests with these numbers are the shape's. The next is its exclusions.
    required: Range<usize>,
}

#[derive(Clone, Copy)]
struct Position {
    step: Step,
    test: usize,
    /// Where its glob starts.
    start: usize,
}

impl Machine {
    fn new(shape: &Shape, tests: &Tests) -> Self {
        let (mut steps, mut starts) = (Vec::new(), Vec::new());
        let all = shape.required.0.iter().chain([&shape.excluded]).chain(&tests.0);
        for (test, globs) in all.enumerate() {
            // Each test begins with a glob that accepts everything, for states in which it has been passed.
            for (index, glob) in [&Glob::of("*")].into_iter().chain(globs).enumerate() {
                let start = steps.len();
                starts.extend((index > 0).then_some(start));
                steps.extend(glob.0.iter().chain([&Step::Accept]).map(|&step| Position {
                    step,
                    test,
                    start,
                }));
            }
        }
        Self { steps, starts, required: 0..shape.required.0.len() }
    }

    fn at(&self, position: usize) -> Position {
        self.steps.get(position).copied().unwrap_or(Position { step: Step::Accept, test: 0, start: 0 })
    }

    fn has_passed(&self, position: usize) -> bool {
        self.at(position).step == Step::Many(Kinds::ANY) && self.at(position + 1).step == Step::Accept
    }

    /// Adds the positions after an empty `*`, and drops those that can no longer make a difference.
    fn settle(&self, positions: impl Iterator<Item = usize>) -> Vec<usize> {
        let (mut state, mut passed) = (Vec::<usize>::new(), None);
        for mut position in positions {
            loop {
                let Position { step, test, start } = self.at(position);
                if passed == Some(test) || state.last().is_some_and(|last| *last >= position) {
                    break;
                }
                if self.has_passed(position) {
                    let first = self.steps.partition_point(|one| one.test < test);
                    state.truncate(state.partition_point(|earlier| *earlier < first));
                    state.extend([first, first + 1]);
                    passed = Some(test);
                    break;
                }
                if step == Step::Many(Kinds::ANY) {
                    state.truncate(state.partition_point(|earlier| *earlier < start));
                }
                state.push(position);
                if !matches!(step, Step::Many(_)) {
                    break;
                }
                position += 1;
            }
        }
        state
    }

    fn step(&self, state: &[usize], character: char) -> Vec<usize> {
        self.settle(state.iter().filter_map(|&position| {
            let step = self.at(position).step;
            step.takes(character).then_some(position + usize::from(!matches!(step, Step::Many(_))))
        }))
    }

    fn is_alive(&self, state: &[usize]) -> bool {
        let is_excluded = |at: &usize| self.at(*at).test == self.required.end && self.has_passed(*at);
        self.required.clone().all(|test| state.iter().any(|at| self.at(*at).test == test))
            && !state.iter().any(is_excluded)
    }

    /// The tests that are passed, if a text of the shape can end here.
    fn outcome(&self, state: &[usize]) -> Option<Vec<usize>> {
        let ends = state.iter().map(|at| self.at(*at)).filter(|one| one.step == Step::Accept);
        let mut passed = Vec::from_iter(ends.map(|one| one.test));
        passed.dedup();
        (self.required.clone().all(|test| passed.contains(&test)) && !passed.contains(&self.required.end))
            .then_some(passed)
    }

    /// The characters that a step names, and one of each kind that none names.
    fn alphabet(&self, state: &[usize]) -> Vec<char> {
        let mut named = Vec::new();
        for position in state {
            match self.at(*position).step {
                Step::Char(one) => named.push(one),
                Step::Folded(one) => named.extend([one].into_iter().chain(one.to_uppercase())),
                _ => {}
            }
        }
        named.sort_unstable();
        named.dedup();
        let is_unnamed = |one: &char| named.binary_search(one).is_err();
        let others = Kinds::MEMBERS.iter().map(|kind| kind.chars().find(is_unnamed));
        let last = "/+=@".chars().chain('\u{4e00}'..).find(is_unnamed);
        Vec::from_iter(others.chain([last]).flatten().chain(named.iter().copied()))
    }
}

#[cfg(test)]
mod tests;
