//! Sets of texts as automata, and one text for each way in which those sets overlap.
//!
//! Two texts that pass the same tests get the same answer from a policy. So one text of each class stands
//! for all of them, and a question about infinitely many names has a finite, exact answer.

mod machine;
mod shape;

pub use self::shape::{Names, Shape};
use crate::pattern::{Pattern, Syntax};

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
    const MEMBERS: [&str; 5] = [
        "xyzabcdefghijklmnopqrstuvw",
        "9876543210",
        "-",
        "._ABCDEFGHIJKLMNOPQRSTUVWXYZ",
        ":",
    ];

    #[inline]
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
    /// Ends a glob in a machine.
    Accept,
}

impl Step {
    /// It is rare, and would keep `takes` from being inlined.
    #[inline(never)]
    pub fn folded(character: char) -> Self {
        Self::Folded(character.to_lowercase().next().unwrap_or(character))
    }

    #[inline]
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
                .map(|one| {
                    if one == '*' {
                        Step::Many(Kinds::ANY)
                    } else {
                        Step::Char(one)
                    }
                })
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

    /// The characters that every text which it accepts starts with.
    fn fixed_start(&self) -> String {
        self.0
            .iter()
            .map_while(|step| {
                if let Step::Char(one) = step {
                    Some(*one)
                } else {
                    None
                }
            })
            .collect()
    }

    /// Whether it plainly accepts all that the other does: they are equal, or equal up to its final `*`.
    fn covers(&self, other: &Self) -> bool {
        match self.0.split_last() {
            Some((Step::Many(Kinds::ANY), start)) => other.0.starts_with(start),
            _ => self == other,
        }
    }

    pub fn accepts(&self, text: &str) -> bool {
        // Most of a glob is a fixed start, which needs no set of positions.
        let mut characters = text.chars();
        let fixed = self
            .0
            .iter()
            .take_while(|step| !matches!(step, Step::Many(_)))
            .count();
        let (start, rest) = self.0.split_at(fixed);
        if !start
            .iter()
            .all(|step| characters.next().is_some_and(|one| step.takes(one)))
        {
            return false;
        }
        if let [Step::Many(kinds)] = rest {
            return characters.all(|one| kinds.contains(one));
        }
        let mut reached = vec![false; rest.len() + 1];
        let takes_any_end = rest.last() == Some(&Step::Many(Kinds::ANY));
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
            let is_accepted = reached.last() == Some(&true);
            if next.is_none() || (is_accepted && takes_any_end) {
                return is_accepted;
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
        let mut sure = Vec::new();
        let mut possible = Vec::new();
        for pattern in patterns {
            let globs = pattern.globs(syntax);
            sure.extend(globs.sure);
            possible.extend(globs.possible);
        }
        self.0.extend(
            [sure, possible]
                .into_iter()
                .filter(|globs| !globs.is_empty()),
        );
    }
}

#[cfg(test)]
mod tests;
