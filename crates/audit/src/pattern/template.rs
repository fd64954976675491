//! Text in a policy, before its variables are filled in.

use super::{Pattern, Symbol};
use crate::{Context, Truth, hole};

/// A resource or a condition's value, which may have wildcards, `${variables}` and holes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub text: String,
    has_variables: bool,
}

enum Piece<'a> {
    Symbol(Symbol),
    Variable {
        name: &'a str,
        default: Option<&'a str>,
    },
}

impl Template {
    /// Only a policy of version 2012-10-17 has variables.
    pub fn new(text: String, has_variables: bool) -> Self {
        Self {
            has_variables: has_variables && text.contains("${"),
            text,
        }
    }

    /// Splits `text`, which is the template's own text or else empty.
    fn pieces_of<'a>(&self, text: &'a str) -> impl Iterator<Item = Piece<'a>> {
        let mut rest = text;
        // Knowing where the last `}` is saves a search for it at every unclosed `${`.
        let from_last_brace = text.len() - text.rfind('}').unwrap_or(text.len());
        std::iter::from_fn(move || {
            let first = rest.chars().next()?;
            let may_close =
                self.has_variables && from_last_brace > 0 && rest.len() > from_last_brace;
            if may_close
                && let Some(inside) = rest.strip_prefix("${")
                && let Some((name, after)) = inside.split_once('}')
            {
                rest = after;
                return Some(Piece::variable(name));
            }
            if let Some(after) = hole::after(rest) {
                rest = after;
                return Some(Piece::Symbol(Symbol::Unknown));
            }
            rest = rest.split_at(first.len_utf8()).1;
            Some(Piece::Symbol(Symbol::of(first)))
        })
    }

    /// Whether the text is the same in every request.
    pub fn is_fixed(&self) -> bool {
        !self.has_variables && !hole::is_in(&self.text)
    }

    /// The condition keys that the variables name, as they are spelled.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let text = if self.has_variables {
            self.text.as_str()
        } else {
            ""
        };
        self.pieces_of(text).filter_map(|piece| match piece {
            Piece::Variable { name, .. } => Some(name),
            Piece::Symbol(_) => None,
        })
    }

    /// The pattern with its variables filled in. The error is for a template that gives no pattern,
    /// and says whether it matches, which is then the same for every text.
    ///
    /// A template with a variable that has no value matches nothing. Simulators and AWS's guide
    /// disagree on whether its negation then matches everything or voids the statement.
    pub fn fill(&self, context: &Context, is_negated: bool) -> Result<Pattern, Truth> {
        if self.is_fixed() {
            return Ok(Pattern::of(&self.text));
        }
        let mut symbols = Vec::with_capacity(self.text.len());
        for piece in self.pieces_of(&self.text) {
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
                // It is not documented what a negated absent key, or a key with several values,
                // does here.
                _ => return Err(Truth::Maybe),
            }
        }
        Ok(Pattern::new(symbols))
    }
}

impl<'a> Piece<'a> {
    /// Reads the text between `${` and `}`.
    fn variable(text: &'a str) -> Self {
        let (name, default) = match text.split_once(',') {
            Some((name, default)) => (name, Some(default.trim())),
            None => (text, None),
        };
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
