//! Text in a policy, with its wildcards and variables.

use crate::automaton::{Glob, Kinds, Step};
use crate::{Context, Truth, hole};

const ARN_PARTS: usize = 6;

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
    Variable { name: &'a str, default: Option<&'a str> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub text: String,
    has_variables: bool,
}

/// A template whose variables are filled in. What a variable brings is never a wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<Symbol>);

/// How a pattern is compared with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `*` and `?` stand for themselves.
    Exact,
    IgnoringCase,
    Wildcards,
    /// The six parts are compared one by one, and a malformed ARN matches nothing.
    Arn,
    /// As `Arn`, but the parts that are left out stand for `*`.
    Resource,
}

impl Template {
    /// Only a policy of version 2012-10-17 has variables.
    pub fn new(text: String, has_variables: bool) -> Self {
        Self { has_variables: has_variables && text.contains("${"), text }
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.text.as_str();
        let last_brace = self.text.len() - self.text.rfind('}').unwrap_or(self.text.len());
        std::iter::from_fn(move || {
            let first = rest.chars().next()?;
            let may_close = self.has_variables && last_brace > 0 && rest.len() > last_brace;
            let variable =
                rest.strip_prefix("${").filter(|_| may_close).and_then(|rest| rest.split_once('}'));
            let (piece, after) = match (variable, hole::after(rest)) {
                (Some((name, after)), _) => (Piece::variable(name), after),
                (None, Some(after)) => (Piece::Symbol(Symbol::Unknown), after),
                (None, None) => (Piece::Symbol(Symbol::of(first)), rest.split_at(first.len_utf8()).1),
            };
            rest = after;
            Some(piece)
        })
    }

    /// The keys that it takes values from, as they are spelled.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.has_variables.then(|| self.pieces()).into_iter().flatten().filter_map(|piece| match piece {
            Piece::Variable { name, .. } => Some(name),
            Piece::Symbol(_) => None,
        })
    }

    /// The filled-in pattern, or else whether it matches, which is then the same for every text.
    ///
    /// One with a variable that has no value matches nothing. Whether its negation then matches
    /// everything, or the statement is void, simulators and AWS's guide do not agree.
    pub fn fill(&self, context: &Context, is_negated: bool) -> Result<Pattern, Truth> {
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
        Ok(Pattern(symbols))
    }
}

impl<'a> Piece<'a> {
    fn variable(text: &'a str) -> Self {
        let (name, default) =
            text.split_once(',').map_or((text, None), |(key, rest)| (key, Some(rest.trim())));
        match name.trim().parse() {
            Ok(escaped @ ('*' | '?' | '$')) => Self::Symbol(Symbol::Char(escaped)),
            _ if hole::is_in(text) => Self::Symbol(Symbol::Unknown),
            _ => Self::Variable { name: name.trim(), default: default.map(|text| text.trim_matches('\'')) },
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
        Self(text.chars().map(Symbol::of).collect())
    }

    pub fn is_known(&self) -> bool {
        !self.0.contains(&Symbol::Unknown)
    }

    pub fn has_wildcards(&self) -> bool {
        self.0.iter().any(|symbol| !matches!(symbol, Symbol::Char(_)))
    }

    pub fn spelled(&self) -> String {
        self.0.iter().map(|symbol| symbol.spelled()).collect()
    }

    /// One of the texts that it matches, with wildcards.
    pub fn example(&self) -> String {
        self.0.iter().map(|symbol| if let Symbol::Char(one) = symbol { *one } else { 'x' }).collect()
    }

    pub fn matches(&self, syntax: Syntax, text: &str) -> Truth {
        if !self.is_known() {
            return Truth::from(self.glob(syntax, Kinds::ANY).accepts(text)).and(Truth::Maybe);
        }
        let by_parts =
            || self.parts().zip(text.splitn(ARN_PARTS, ':')).all(|(part, text)| wildcard(part, text));
        match syntax {
            Syntax::Exact => self.0.iter().map(|symbol| symbol.spelled()).eq(text.chars()).into(),
            Syntax::IgnoringCase => (self.spelled().to_lowercase() == text.to_lowercase()).into(),
            Syntax::Wildcards => wildcard(&self.0, text).into(),
            Syntax::Arn => {
                let counts = [self.parts().count(), text.splitn(ARN_PARTS, ':').count()];
                (counts == [ARN_PARTS; 2] && by_parts()).into()
            }
            Syntax::Resource if by_parts() => Truth::Yes,
            // AWS documents that a `*` at the end of a part can reach past its colon, but not how far.
            Syntax::Resource => Truth::from(wildcard(&self.0, text)).and(Truth::Maybe),
        }
    }

    /// What [`Self::matches`] says for certain, and what it says may be, as automata.
    pub fn globs(&self, syntax: Syntax) -> (Option<Glob>, Option<Glob>) {
        let whole = self.glob(syntax, Kinds::ANY);
        if !self.is_known() {
            return (None, Some(whole));
        }
        let mut by_parts = Glob::default();
        for (index, part) in self.parts().enumerate() {
            by_parts.0.extend((index > 0).then_some(Step::Char(':')));
            let kinds = if index + 1 < ARN_PARTS { Kinds::NOT_COLON } else { Kinds::ANY };
            by_parts.0.extend(Self(part.to_vec()).glob(syntax, kinds).0);
        }
        match (syntax, self.parts().count()) {
            (Syntax::Arn, ARN_PARTS) => (Some(by_parts), None),
            (Syntax::Arn, _) => (None, None),
            (Syntax::Resource, _) if self.0 == [Symbol::Many] || by_parts == whole => {
                let is_whole = self.0 == [Symbol::Many] || self.parts().count() == ARN_PARTS;
                (Some(if is_whole { whole } else { by_parts.then(Glob::of(":*")) }), None)
            }
            (Syntax::Resource, ARN_PARTS) => (Some(by_parts), Some(whole)),
            (Syntax::Resource, _) => (Some(by_parts.then(Glob::of(":*"))), Some(whole)),
            _ => (Some(whole), None),
        }
    }

    /// `kinds` is what a wildcard can stand for.
    fn glob(&self, syntax: Syntax, kinds: Kinds) -> Glob {
        let step = |symbol: &Symbol| match (symbol, syntax) {
            (Symbol::Unknown, _) => Step::Many(kinds),
            (_, Syntax::IgnoringCase) => Step::folded(symbol.spelled()),
            (Symbol::Char(_), _) | (_, Syntax::Exact) => Step::Char(symbol.spelled()),
            (Symbol::One, _) => Step::One(kinds),
            (Symbol::Many, _) => Step::Many(kinds),
        };
        Glob(self.0.iter().map(step).collect())
    }

    fn parts(&self) -> impl Iterator<Item = &[Symbol]> {
        self.0.splitn(ARN_PARTS, |symbol| *symbol == Symbol::Char(':'))
    }
}

/// Going back to the last `*` alone is enough, so this takes at most the product of the lengths.
fn wildcard(mut pattern: &[Symbol], text: &str) -> bool {
    let (mut rest, mut last_star) = (text.chars(), None);
    loop {
        let mut after = rest.clone();
        match (pattern.split_first(), after.next()) {
            (Some((Symbol::Many, tail)), _) => (pattern, last_star) = (tail, Some((tail, rest.clone()))),
            (None, None) => return true,
            (Some((symbol, tail)), Some(next)) if [Symbol::One, Symbol::Char(next)].contains(symbol) => {
                (pattern, rest) = (tail, after)
            }
            _ => {
                let Some((tail, from)) = &mut last_star else { return false };
                if from.next().is_none() {
                    return false;
                }
                (pattern, rest) = (tail, from.clone());
            }
        }
    }
}
