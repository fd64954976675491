//! Matches the patterns of a policy, with their wildcards, against texts.

mod template;

use std::ops::RangeInclusive;

pub use self::template::Template;
use crate::Truth;
use crate::automaton::{Glob, Kinds, Step, Tests};

const ARN_PARTS: usize = 6;
/// Unicode noncharacters that stand for opaque values. An opaque value is the whole value of one
/// key, such as `aws:userid`, that every request has and that the inputs do not show. A match is
/// `Yes` or `No` only if it is so whatever that value is.
pub const OPAQUE: RangeInclusive<char> = '\u{fde0}'..='\u{fdef}';

/// One element of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Char(char),
    /// `?`
    One,
    /// `*`
    Many,
    /// Text that is not known, and may itself have wildcards.
    Unknown,
}

/// A template whose variables are filled in. A `*` or `?` in a variable's value is no wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    symbols: Vec<Symbol>,
    /// Whether no symbol is [`Symbol::Unknown`].
    is_known: bool,
    has_opaque: bool,
    /// Whether the pattern has fewer parts than an ARN.
    is_short: bool,
}

/// What [`Pattern::matches`] says, as automata.
#[derive(Debug, Default)]
pub struct Globs {
    /// Accepts the texts that match for certain.
    pub sure: Option<Glob>,
    /// A text that one of these accepts, and that `sure` does not, may match.
    pub possible: Vec<Glob>,
}

/// How a pattern is compared with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `*` and `?` stand for themselves.
    Exact,
    IgnoringCase,
    Wildcards,
    /// The six parts are compared one by one. AWS does not document what a pattern with fewer parts
    /// does: it may match nothing, match as plain wildcards do, or have `*` for the parts that are
    /// left out.
    Arn,
    /// As `Arn`, but a short pattern that ends in `*` matches for certain.
    Resource,
}

impl Symbol {
    fn of(character: char) -> Self {
        match character {
            '*' => Self::Many,
            '?' => Self::One,
            other => Self::Char(other),
        }
    }

    /// An opaque value need not be one character long, so `?` does not take it.
    fn takes(self, character: char) -> bool {
        self == Self::Char(character) || (self == Self::One && !OPAQUE.contains(&character))
    }

    /// The character that the symbol stands for, if that is the same in every request.
    fn fixed(self) -> Option<char> {
        match self {
            Self::Char(character) if !OPAQUE.contains(&character) => Some(character),
            _ => None,
        }
    }

    fn spelled(self) -> char {
        match self {
            Self::Char(character) => character,
            Self::One => '?',
            Self::Many | Self::Unknown => '*',
        }
    }
}

impl Pattern {
    /// The pattern for a text that has no variables and no holes.
    pub fn of(text: &str) -> Self {
        let mut symbols = Vec::with_capacity(text.len());
        symbols.extend(text.chars().map(Symbol::of));
        Self::new(symbols)
    }

    fn new(symbols: Vec<Symbol>) -> Self {
        let mut is_known = true;
        let mut has_opaque = false;
        let mut parts = 1;
        for symbol in &symbols {
            match symbol {
                Symbol::Unknown => is_known = false,
                Symbol::Char(':') => parts += 1,
                Symbol::Char(other) => has_opaque |= OPAQUE.contains(other),
                Symbol::One | Symbol::Many => {}
            }
        }
        Self {
            symbols,
            is_known,
            has_opaque,
            is_short: parts < ARN_PARTS,
        }
    }

    /// Whether the pattern has fewer parts than an ARN.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn has_wildcards(&self) -> bool {
        self.symbols
            .iter()
            .any(|symbol| !matches!(symbol, Symbol::Char(_)))
    }

    /// The pattern as text, with `*` for what is not known.
    pub fn spelled(&self) -> String {
        self.symbols.iter().map(|symbol| symbol.spelled()).collect()
    }

    /// A text that the pattern matches, with `x` for each wildcard.
    pub fn example(&self) -> String {
        self.symbols
            .iter()
            .map(|symbol| match symbol {
                Symbol::Char(character) => *character,
                _ => 'x',
            })
            .collect()
    }

    pub fn matches(&self, syntax: Syntax, text: &str) -> Truth {
        if syntax != Syntax::IgnoringCase && !self.may_start(text) {
            return Truth::No;
        }
        let as_written = self.matches_as_written(syntax, text);
        let has_opaque = self.has_opaque
            || (!text.is_ascii() && text.contains(|character| OPAQUE.contains(&character)));
        if !has_opaque {
            return as_written;
        }
        match syntax {
            // An opaque value may have colons, which would move the parts of an ARN.
            Syntax::Arn => Truth::Maybe,
            Syntax::IgnoringCase => as_written.or(Truth::Maybe),
            Syntax::Resource if self.is_short => as_written.or(Truth::Maybe),
            _ => as_written.or(Truth::maybe_if(self.may_end(text))),
        }
    }

    /// Matches as if each opaque value were a single character that nothing else equals.
    fn matches_as_written(&self, syntax: Syntax, text: &str) -> Truth {
        if !self.is_known {
            return Truth::maybe_if(self.may_match(syntax, text));
        }
        let symbols = self.symbols.as_slice();
        let by_parts = || {
            self.parts()
                .zip(text.splitn(ARN_PARTS, ':'))
                .all(|(part, text)| wildcard(part, text))
        };
        let is_arn = || text.splitn(ARN_PARTS, ':').count() == ARN_PARTS;
        match syntax {
            Syntax::Exact => symbols
                .iter()
                .map(|symbol| symbol.spelled())
                .eq(text.chars())
                .into(),
            Syntax::IgnoringCase => (self.spelled().to_lowercase() == text.to_lowercase()).into(),
            Syntax::Wildcards => wildcard(symbols, text).into(),
            Syntax::Arn if !self.is_short => (is_arn() && by_parts()).into(),
            Syntax::Resource if self.has_sure_matches() && by_parts() => Truth::Yes,
            // AWS documents that a `*` at the end of a part can reach past its colon, but not how
            // far.
            Syntax::Resource if !self.is_short => Truth::maybe_if(wildcard(symbols, text)),
            Syntax::Arn | Syntax::Resource => Truth::maybe_if(self.may_match(syntax, text)),
        }
    }

    fn may_match(&self, syntax: Syntax, text: &str) -> bool {
        self.globs(syntax).all().any(|glob| glob.accepts(text))
    }

    /// Whether the pattern, as a resource, can match anything for certain. AWS documents that it
    /// completes a short ARN with `*` only in an identity policy.
    fn has_sure_matches(&self) -> bool {
        !self.is_short || self.symbols.last() == Some(&Symbol::Many)
    }

    /// Whether the pattern and the text agree up to the first wildcard or opaque value.
    fn may_start(&self, text: &str) -> bool {
        agree(self.symbols.iter(), text.chars())
    }

    /// Whether the pattern and the text agree after the last wildcard or opaque value.
    fn may_end(&self, text: &str) -> bool {
        agree(self.symbols.iter().rev(), text.chars().rev())
    }

    /// The automata that accept what [`Self::matches`] does.
    pub fn globs(&self, syntax: Syntax) -> Globs {
        let whole = glob(&self.symbols, syntax, Kinds::ANY);
        let is_of_arn = matches!(syntax, Syntax::Arn | Syntax::Resource);
        if is_of_arn && self.is_short && self.symbols.last() != Some(&Symbol::Many) {
            let completed = whole.clone().then(Glob::of(":*"));
            return Globs {
                sure: None,
                possible: vec![whole, completed],
            };
        }
        if !self.is_known || (syntax == Syntax::Arn && self.is_short) {
            return Globs {
                sure: None,
                possible: vec![whole],
            };
        }
        if !is_of_arn || self.symbols == [Symbol::Many] {
            return Globs {
                sure: Some(whole),
                possible: Vec::new(),
            };
        }

        let mut by_parts = Glob(Vec::with_capacity(self.symbols.len()));
        for (index, part) in self.parts().enumerate() {
            if index > 0 {
                by_parts.0.push(Step::Char(':'));
            }
            let kinds = if index + 1 < ARN_PARTS {
                Kinds::NOT_COLON
            } else {
                Kinds::ANY
            };
            by_parts = by_parts.then(glob(part, syntax, kinds));
        }
        if self.is_short {
            by_parts = by_parts.then(Glob::of(":*"));
        }
        let may_reach_further = syntax == Syntax::Resource && by_parts != whole;
        let possible = if may_reach_further {
            vec![whole]
        } else {
            Vec::new()
        };
        Globs {
            sure: Some(by_parts),
            possible,
        }
    }

    /// The parts of an ARN. The last part may contain colons.
    fn parts(&self) -> impl Iterator<Item = &[Symbol]> {
        self.symbols
            .splitn(ARN_PARTS, |symbol| *symbol == Symbol::Char(':'))
    }
}

impl Tests {
    /// Adds two tests: whether any of the patterns matches for certain, and whether any may match.
    pub fn add(&mut self, patterns: &[Pattern], syntax: Syntax) {
        let mut sure = Vec::new();
        let mut possible = Vec::new();
        for pattern in patterns {
            let globs = pattern.globs(syntax);
            sure.extend(globs.sure);
            possible.extend(globs.possible);
        }
        self.add_globs(sure);
        self.add_globs(possible);
    }
}

impl Globs {
    /// The globs that together accept every text that matches or may match.
    pub fn all(self) -> impl Iterator<Item = Glob> {
        self.sure.into_iter().chain(self.possible)
    }
}

/// `kinds` are the characters that a wildcard can stand for.
fn glob(symbols: &[Symbol], syntax: Syntax, kinds: Kinds) -> Glob {
    let step = |symbol: &Symbol| match (symbol, syntax) {
        (Symbol::Unknown, _) => Step::Many(kinds),
        (_, Syntax::IgnoringCase) => Step::folded(symbol.spelled()),
        (Symbol::Char(_), _) | (_, Syntax::Exact) => Step::Char(symbol.spelled()),
        (Symbol::One, _) => Step::One(kinds),
        (Symbol::Many, _) => Step::Many(kinds),
    };
    Glob(symbols.iter().map(step).collect())
}

/// Whether the symbols and the text are equal up to the first wildcard or opaque value in either.
fn agree<'a>(symbols: impl Iterator<Item = &'a Symbol>, text: impl Iterator<Item = char>) -> bool {
    for (symbol, character) in symbols.zip(text) {
        match symbol.fixed() {
            Some(fixed) if fixed == character => {}
            Some(_) => return OPAQUE.contains(&character),
            None => return true,
        }
    }
    true
}

/// Matches `*` and `?`. After a mismatch it is enough to go back to the last `*`, so the time is at
/// most the product of the two lengths.
fn wildcard(mut pattern: &[Symbol], text: &str) -> bool {
    let mut rest = text.chars();
    // The pattern after the last `*`, and the text that this `*` has not taken.
    let mut last_star = None;
    loop {
        let mut after = rest.clone();
        match (pattern.split_first(), after.next()) {
            (Some((Symbol::Many, [])), _) => return true,
            (Some((Symbol::Many, tail)), _) => {
                pattern = tail;
                last_star = Some((tail, rest.clone()));
            }
            (None, None) => return true,
            (Some((symbol, tail)), Some(next)) if symbol.takes(next) => {
                pattern = tail;
                rest = after;
            }
            _ => {
                let Some((tail, untaken)) = &mut last_star else {
                    return false;
                };
                // Let the `*` take one more character, and try again from there.
                if untaken.next().is_none() {
                    return false;
                }
                pattern = tail;
                rest = untaken.clone();
            }
        }
    }
}

/// Escapes text so that a policy does not take any of it for a wildcard or a variable.
pub fn literal(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "*?$".contains(character) {
            escaped += &format!("${{{character}}}");
        } else {
            escaped.push(character);
        }
    }
    escaped
}
