//! Sets of texts as automata, and one text for each way in which those sets overlap.
//!
//! Two texts that pass the same tests get the same answer from a policy. So one text of each class
//! stands for all of them, and a question about infinitely many names has a finite, exact answer.

mod machine;
mod shape;

pub use self::shape::{Names, Shape};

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
    /// The characters of each kind, in the order of the bits. The last kind, which is every other
    /// character, has no entry.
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
        (self.0 >> kind) & 1 == 1
    }
}

/// What one element of a glob accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Char(char),
    /// A character in either letter case. It is stored in lower case.
    Folded(char),
    /// One character of these kinds.
    One(Kinds),
    /// Any number of characters of these kinds.
    Many(Kinds),
    /// Ends a glob in a machine.
    Accept,
}

impl Step {
    /// Folding is rare, and inlining it would keep [`Self::takes`] from being inlined.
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

/// A set of texts: those that pass the steps in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Glob(pub Vec<Step>);

impl Glob {
    pub fn literal(text: &str) -> Self {
        Self(text.chars().map(Step::Char).collect())
    }

    /// A glob in which `*` stands for any text.
    pub fn of(text: &str) -> Self {
        let step = |character| match character {
            '*' => Step::Many(Kinds::ANY),
            _ => Step::Char(character),
        };
        Self(text.chars().map(step).collect())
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

    /// The characters with which every accepted text starts.
    fn fixed_start(&self) -> String {
        self.0
            .iter()
            .map_while(|step| match step {
                Step::Char(character) => Some(*character),
                _ => None,
            })
            .collect()
    }

    /// Whether this glob plainly accepts all that `other` does: the two are equal, or equal up to
    /// this glob's final `*`.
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
        for step in start {
            if !characters
                .next()
                .is_some_and(|character| step.takes(character))
            {
                return false;
            }
        }
        if let [Step::Many(kinds)] = rest {
            return characters.all(|character| kinds.contains(character));
        }
        // Track every position in `rest` that the text can have reached. The first round reads no
        // character, and only enters the positions at the start.
        let mut reached = vec![false; rest.len() + 1];
        let takes_any_end = rest.last() == Some(&Step::Many(Kinds::ANY));
        let mut next = None;
        loop {
            // Whether the position before this one leads here.
            let mut is_entered = next.is_none();
            for (is_here, step) in reached.iter_mut().zip(rest.iter().chain([&Step::Accept])) {
                let is_taken = *is_here && next.is_some_and(|character| step.takes(character));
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

/// A list of tests. A text passes a test if any of the test's globs accepts it.
#[derive(Clone, Debug, Default)]
pub struct Tests(pub Vec<Vec<Glob>>);

impl Tests {
    /// Adds one test, unless it has no globs and so tells nothing apart.
    pub fn add_globs(&mut self, globs: Vec<Glob>) {
        if !globs.is_empty() {
            self.0.push(globs);
        }
    }
}

#[cfg(test)]
mod tests;
