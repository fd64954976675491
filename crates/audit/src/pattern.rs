//! Text in a policy, with its wildcards and variables.

use std::ops::RangeInclusive;

use crate::automaton::{Glob, Kinds, Step};
use crate::{Context, Truth, hole};

const ARN_PARTS: usize = 6;
/// Unicode noncharacters. Each stands for the whole value of one key, such as `aws:userid`, that every
/// request has and that the inputs do not show. A match is `Yes` or `No` only if it is for every such value.
pub const OPAQUE: RangeInclusive<char> = '\u{fde0}'..='\u{fdef}';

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

enum Piece<'a> {
    Symbol(Symbol),
    Variable {
        name: &'a str,
        default: Option<&'a str>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub text: String,
    has_variables: bool,
}

/// A template whose variables are filled in. What a variable brings is never a wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    symbols: Vec<Symbol>,
    is_known: bool,
    has_opaque: bool,
    /// Whether it has fewer parts than an ARN.
    is_short: bool,
}

/// What [`Pattern::matches`] says, as automata.
#[derive(Debug, Default)]
pub struct Globs {
    /// Accepts the texts that match for certain.
    pub sure: Option<Glob>,
    /// Any other text that one of these accepts may match.
    pub possible: Vec<Glob>,
}

/// How a pattern is compared with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `*` and `?` stand for themselves.
    Exact,
    IgnoringCase,
    Wildcards,
    /// The six parts are compared one by one. AWS does not document what a pattern with fewer parts does:
    /// it may match nothing, match as plain wildcards do, or have `*` for the parts that are left out.
    Arn,
    /// As `Arn`, but a short pattern that ends in `*` matches for certain.
    Resource,
}

impl Template {
    /// Only a policy of version 2012-10-17 has variables.
    pub fn new(text: String, has_variables: bool) -> Self {
        Self {
            has_variables: has_variables && text.contains("${"),
            text,
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.text.as_str();
        let last_brace = self.text.len() - self.text.rfind('}').unwrap_or(self.text.len());
        std::iter::from_fn(move || {
            let first = rest.chars().next()?;
            let may_close = self.has_variables && last_brace > 0 && rest.len() > last_brace;
            let variable = rest
                .strip_prefix("${")
                .filter(|_| may_close)
                .and_then(|rest| rest.split_once('}'));
            let (piece, after) = match (variable, hole::after(rest)) {
                (Some((name, after)), _) => (Piece::variable(name), after),
                (None, Some(after)) => (Piece::Symbol(Symbol::Unknown), after),
                (None, None) => (
                    Piece::Symbol(Symbol::of(first)),
                    rest.split_at(first.len_utf8()).1,
                ),
            };
            rest = after;
            Some(piece)
        })
    }

    /// Whether it is the same text in every request.
    pub fn is_fixed(&self) -> bool {
        !self.has_variables && !hole::is_in(&self.text)
    }

    /// The keys that it takes values from, as they are spelled.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.has_variables
            .then(|| self.pieces())
            .into_iter()
            .flatten()
            .filter_map(|piece| match piece {
                Piece::Variable { name, .. } => Some(name),
                Piece::Symbol(_) => None,
            })
    }

    /// The filled-in pattern, or else whether it matches, which is then the same for every text.
    ///
    /// One with a variable that has no value matches nothing. Whether its negation then matches
    /// everything, or the statement is void, simulators and AWS's guide do not agree.
    pub fn fill(&self, context: &Context, is_negated: bool) -> Result<Pattern, Truth> {
        if self.is_fixed() {
            return Ok(Pattern::of(&self.text));
        }
        let mut symbols = Vec::with_capacity(self.text.len());
        for piece in self.pieces() {
            let (values, default) = match piece {
                Piece::Symbol(symbol) => {
                    symbols.push(symbol);
                    continue;
                }
                Piece::Variable { name, default } => (context.get(&name.to_lowercase()), default),
            };
            match (values, default) {
                (Some([value]), _) if hole::is_in(value) => symbols.push(Symbol::Unknown),
                (Some([value]), _) => symbols.extend(value.chars().map(Symbol::Char)),
                (Some([]), Some(value)) => symbols.extend(value.chars().map(Symbol::Char)),
                (Some([]), None) if !is_negated => return Err(Truth::No),
                (None, _) if !is_negated => symbols.push(Symbol::Unknown),
                // Nor is it documented what a key with several values does here.
                _ => return Err(Truth::Maybe),
            }
        }
        Ok(Pattern::new(symbols))
    }
}

impl<'a> Piece<'a> {
    fn variable(text: &'a str) -> Self {
        let (name, default) = text
            .split_once(',')
            .map_or((text, None), |(key, rest)| (key, Some(rest.trim())));
        match name.trim().parse() {
            Ok(escaped @ ('*' | '?' | '$')) => Self::Symbol(Symbol::Char(escaped)),
            _ if hole::is_in(text) => Self::Symbol(Symbol::Unknown),
            _ => Self::Variable {
                name: name.trim(),
                default: default.map(|text| text.trim_matches('\'')),
            },
        }
    }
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

    /// The character that it stands for in every request.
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

    /// Whether it has fewer parts than an ARN.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn has_wildcards(&self) -> bool {
        self.symbols
            .iter()
            .any(|symbol| !matches!(symbol, Symbol::Char(_)))
    }

    pub fn spelled(&self) -> String {
        self.symbols.iter().map(|symbol| symbol.spelled()).collect()
    }

    /// One of the texts that it matches, with wildcards.
    pub fn example(&self) -> String {
        self.symbols
            .iter()
            .map(|symbol| {
                if let Symbol::Char(one) = symbol {
                    *one
                } else {
                    'x'
                }
            })
            .collect()
    }

    pub fn matches(&self, syntax: Syntax, text: &str) -> Truth {
        if syntax != Syntax::IgnoringCase && !self.may_start(text) {
            return Truth::No;
        }
        let as_written = self.matches_as_written(syntax, text);
        let has_opaque =
            self.has_opaque || (!text.is_ascii() && text.contains(|one| OPAQUE.contains(&one)));
        match syntax {
            _ if !has_opaque => as_written,
            // An opaque value may have colons, which would move the parts of an ARN.
            Syntax::Arn => Truth::Maybe,
            Syntax::IgnoringCase => as_written.or(Truth::Maybe),
            Syntax::Resource if self.is_short => as_written.or(Truth::Maybe),
            _ => as_written.or(Truth::from(self.may_end(text)).and(Truth::Maybe)),
        }
    }

    /// With each opaque value taken for one character of its own.
    fn matches_as_written(&self, syntax: Syntax, text: &str) -> Truth {
        let maybe_if = |may_match: bool| Truth::from(may_match).and(Truth::Maybe);
        if !self.is_known {
            return maybe_if(self.globs(syntax).all().any(|glob| glob.accepts(text)));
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
            // AWS documents that a `*` at the end of a part can reach past its colon, but not how far.
            Syntax::Resource if !self.is_short => maybe_if(wildcard(symbols, text)),
            Syntax::Arn | Syntax::Resource => {
                maybe_if(self.globs(syntax).all().any(|glob| glob.accepts(text)))
            }
        }
    }

    /// As a resource. AWS documents that it completes a short one with `*` only in an identity policy.
    fn has_sure_matches(&self) -> bool {
        !self.is_short || self.symbols.last() == Some(&Symbol::Many)
    }

    /// Whether the pattern and the text agree up to the first wildcard or opaque value.
    fn may_start(&self, text: &str) -> bool {
        agree(self.symbols.iter(), text.chars())
    }

    /// The same from their ends.
    fn may_end(&self, text: &str) -> bool {
        agree(self.symbols.iter().rev(), text.chars().rev())
    }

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
        Globs {
            sure: Some(by_parts),
            possible: Vec::from_iter(may_reach_further.then_some(whole)),
        }
    }

    fn parts(&self) -> impl Iterator<Item = &[Symbol]> {
        self.symbols
            .splitn(ARN_PARTS, |symbol| *symbol == Symbol::Char(':'))
    }
}

impl Globs {
    /// Together they accept every text that matches or may match.
    pub fn all(self) -> impl Iterator<Item = Glob> {
        self.sure.into_iter().chain(self.possible)
    }
}

/// `kinds` is what a wildcard can stand for.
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

/// Whether they are equal as far as both are the same in every request.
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

/// Going back to the last `*` alone is enough, so this takes at most the product of the lengths.
fn wildcard(mut pattern: &[Symbol], text: &str) -> bool {
    let (mut rest, mut last_star) = (text.chars(), None);
    loop {
        let mut after = rest.clone();
        match (pattern.split_first(), after.next()) {
            (Some((Symbol::Many, [])), _) => return true,
            (Some((Symbol::Many, tail)), _) => {
                (pattern, last_star) = (tail, Some((tail, rest.clone())))
            }
            (None, None) => return true,
            (Some((symbol, tail)), Some(next)) if symbol.takes(next) => {
                (pattern, rest) = (tail, after)
            }
            _ => {
                let Some((tail, from)) = &mut last_star else {
                    return false;
                };
                if from.next().is_none() {
                    return false;
                }
                (pattern, rest) = (tail, from.clone());
            }
        }
    }
}
