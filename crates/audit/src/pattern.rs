//! Text in a policy, with its wildcards and variables.

use crate::{Context, Truth};

const ARN_PARTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Char(char),
    /// `?`
    One,
    /// `*`
    Many,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Symbol(Symbol),
    Variable { key: String, default: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Piece>);

/// A template whose variables are filled in. What a variable brings is never a wildcard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<Symbol>);

impl Template {
    /// Only a policy of version 2012-10-17 has variables.
    pub fn new(text: &str, has_variables: bool) -> Self {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some(first) = rest.chars().next() {
            let variable =
                rest.strip_prefix("${").filter(|_| has_variables).and_then(|rest| rest.split_once('}'));
            let (piece, after) = match variable {
                Some((name, after)) => (Piece::variable(name), after),
                None => (Piece::Symbol(Symbol::of(first)), rest.split_at(first.len_utf8()).1),
            };
            pieces.push(piece);
            rest = after;
        }
        Self(pieces)
    }

    /// Runs `test` on the filled-in pattern.
    ///
    /// One with a variable that has no value matches nothing. Whether its negation then matches
    /// everything, or the statement is void, simulators and AWS's guide do not agree.
    pub fn check(&self, context: &Context, is_negated: bool, test: impl FnOnce(&Pattern) -> Truth) -> Truth {
        let mut symbols = Vec::with_capacity(self.0.len());
        for piece in &self.0 {
            match piece {
                Piece::Symbol(symbol) => symbols.push(*symbol),
                Piece::Variable { key, default } => match (context.get(key), default) {
                    ([value], _) | ([], Some(value)) => symbols.extend(value.chars().map(Symbol::Char)),
                    ([], None) if !is_negated => return Truth::No,
                    // Nor is it documented what a key with several values does here.
                    _ => return Truth::Maybe,
                },
            }
        }
        test(&Pattern(symbols))
    }
}

impl Piece {
    fn variable(name: &str) -> Self {
        let (key, default) =
            name.split_once(',').map_or((name, None), |(key, rest)| (key, Some(rest.trim())));
        let default = default.map(|text| text.trim_matches('\'').to_owned());
        match key.trim().parse() {
            Ok(escaped @ ('*' | '?' | '$')) => Self::Symbol(Symbol::Char(escaped)),
            _ => Self::Variable { key: key.trim().to_lowercase(), default },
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
}

impl Pattern {
    /// For the operators that have no wildcards.
    pub fn literal(&self) -> String {
        let spell = |symbol: &Symbol| match symbol {
            Symbol::Char(character) => *character,
            Symbol::One => '?',
            Symbol::Many => '*',
        };
        self.0.iter().map(spell).collect()
    }

    pub fn matches(&self, text: &str) -> bool {
        wildcard(&self.0, text)
    }

    /// As in a condition: the six parts are compared one by one, and a malformed ARN matches nothing.
    pub fn matches_arn(&self, arn: &str) -> bool {
        let (parts, found) = (self.parts(), Vec::from_iter(arn.splitn(ARN_PARTS, ':')));
        parts.len() == ARN_PARTS
            && found.len() == ARN_PARTS
            && parts.iter().zip(found).all(|(part, text)| wildcard(part, text))
    }

    /// As in `Resource`, where the parts that are left out stand for `*`.
    pub fn matches_resource(&self, arn: &str) -> Truth {
        let by_parts =
            self.parts().iter().zip(arn.splitn(ARN_PARTS, ':')).all(|(part, text)| wildcard(part, text));
        // AWS documents that a `*` at the end of a part can reach past its colon, but not how far.
        Truth::from(by_parts).or(if self.matches(arn) { Truth::Maybe } else { Truth::No })
    }

    fn parts(&self) -> Vec<&[Symbol]> {
        self.0.splitn(ARN_PARTS, |symbol| *symbol == Symbol::Char(':')).collect()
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
