//! One operator on one key of a `Condition` block.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::automaton::Tests;
use crate::pattern::{Pattern, Syntax, Template};
use crate::{Context, Truth, hole};

#[derive(Clone, Debug)]
pub struct Condition {
    /// The name, for one that AWS has added since, which cannot be decided.
    operator: Result<Operator, String>,
    /// The key as it is spelled.
    pub name: String,
    /// In lower case.
    pub key: String,
    pub values: Vec<Template>,
}

/// The kinds of value that operators compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Number,
    Date,
    Address,
}

#[derive(Clone, Copy, Debug)]
struct Operator {
    test: Test,
    is_negated: bool,
    quantifier: Option<Quantifier>,
    if_exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quantifier {
    All,
    Any,
}

#[derive(Clone, Copy, Debug)]
enum Test {
    Text(Syntax),
    Number(fn(Ordering) -> bool),
    Date(fn(Ordering) -> bool),
    Address,
    Null,
}

impl Condition {
    pub fn new(operator: &str, key: &str, values: Vec<Template>) -> Self {
        let operator = Operator::parse(&operator.to_ascii_lowercase()).ok_or_else(|| operator.to_owned());
        Self { operator, name: key.to_owned(), key: key.to_lowercase(), values }
    }

    pub fn holds(&self, context: &Context) -> Truth {
        let (Ok(Operator { test, is_negated, quantifier, if_exists }), Some(found)) =
            (self.operator.as_ref().copied(), context.get(&self.key))
        else {
            return Truth::Maybe;
        };
        let accepts = |found: &str| {
            let matches = |value: &Template| match value.fill(context, is_negated) {
                _ if hole::is_in(found) => Truth::from(value.text == found).or(Truth::Maybe),
                Ok(wanted) => test.apply(&wanted, found),
                Err(always) => always,
            };
            Truth::any(self.values.iter().map(matches)).negated_if(is_negated)
        };
        match (found, quantifier) {
            (found, _) if matches!(test, Test::Null) => {
                accepts(if found.is_empty() { "true" } else { "false" })
            }
            // For an absent key, one is documented to be false and the other true.
            ([], Some(Quantifier::Any)) if if_exists => Truth::Maybe,
            ([], _) if if_exists => Truth::Yes,
            (found, Some(Quantifier::All)) => Truth::all(found.iter().map(|one| accepts(one))),
            (found, Some(Quantifier::Any)) => Truth::any(found.iter().map(|one| accepts(one))),
            ([], None) => is_negated.into(),
            ([found], None) => accepts(found),
            // AWS asks for a set operator here, and does not say what happens without one.
            (_, None) => Truth::Maybe,
        }
    }

    pub fn unknown_operator(&self) -> Option<&str> {
        self.operator.as_ref().err().map(String::as_str)
    }

    pub fn takes_list(&self) -> bool {
        self.operator.as_ref().is_ok_and(|operator| operator.quantifier.is_some())
    }

    /// `None` if the key's value makes no difference.
    pub fn compares(&self) -> Option<Type> {
        match self.operator.as_ref().ok()?.test {
            Test::Text(_) => Some(Type::Text),
            Test::Number(_) => Some(Type::Number),
            Test::Date(_) => Some(Type::Date),
            Test::Address => Some(Type::Address),
            Test::Null => None,
        }
    }

    pub fn patterns(&self, context: &Context) -> Vec<Pattern> {
        let is_negated = self.operator.as_ref().is_ok_and(|operator| operator.is_negated);
        self.values.iter().filter_map(|value| value.fill(context, is_negated).ok()).collect()
    }

    /// Adds what tells apart the texts for which it holds from those for which it does not.
    pub fn add_to(&self, tests: &mut Tests, context: &Context) {
        if let Ok(Operator { test: Test::Text(syntax), .. }) = self.operator {
            tests.add(&self.patterns(context), syntax);
        }
    }
}

impl Operator {
    fn parse(name: &str) -> Option<Self> {
        let (quantifier, name) = match name.split_once(':') {
            Some(("forallvalues", name)) => (Some(Quantifier::All), name),
            Some(("foranyvalue", name)) => (Some(Quantifier::Any), name),
            _ => (None, name),
        };
        let (name, if_exists) = name.strip_suffix("ifexists").map_or((name, false), |name| (name, true));
        let order = |words: &str| -> Option<fn(Ordering) -> bool> {
            Some(match words {
                "equals" | "notequals" => Ordering::is_eq,
                "lessthan" => Ordering::is_lt,
                "lessthanequals" => Ordering::is_le,
                "greaterthan" => Ordering::is_gt,
                "greaterthanequals" => Ordering::is_ge,
                _ => return None,
            })
        };
        let test = match name {
            "stringequals" | "stringnotequals" | "binaryequals" => Test::Text(Syntax::Exact),
            "stringequalsignorecase" | "stringnotequalsignorecase" | "bool" => {
                Test::Text(Syntax::IgnoringCase)
            }
            "stringlike" | "stringnotlike" => Test::Text(Syntax::Wildcards),
            "arnequals" | "arnlike" | "arnnotequals" | "arnnotlike" => Test::Text(Syntax::Arn),
            "ipaddress" | "notipaddress" => Test::Address,
            "null" if quantifier.is_none() && !if_exists => Test::Null,
            _ => match name.strip_prefix("numeric") {
                Some(words) => Test::Number(order(words)?),
                None => Test::Date(order(name.strip_prefix("date")?)?),
            },
        };
        Some(Self { test, is_negated: name.contains("not"), quantifier, if_exists })
    }
}

impl Test {
    /// A value that is not of the operator's type, such as a placeholder, cannot be decided.
    fn apply(self, wanted: &Pattern, found: &str) -> Truth {
        let compare = |parse: fn(&str) -> Option<f64>| parse(found)?.partial_cmp(&parse(&wanted.spelled())?);
        match self {
            Self::Text(syntax) => wanted.matches(syntax, found),
            Self::Null => wanted.matches(Syntax::IgnoringCase, found),
            Self::Number(is_wanted) => compare(|text| text.parse().ok()).map(is_wanted).into(),
            Self::Date(is_wanted) => compare(seconds).map(is_wanted).into(),
            Self::Address => network(&wanted.spelled())
                .zip(found.parse::<IpAddr>().ok())
                .map(|(all, one)| all.contains(&one))
                .into(),
        }
    }
}

/// Since the epoch, from that number itself or from ISO 8601.
pub fn seconds(text: &str) -> Option<f64> {
    let moment = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00Z").parse());
    moment.map(|moment| moment.as_duration().as_secs_f64()).ok().or(text.parse().ok())
}

pub fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from))
}
