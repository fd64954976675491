//! One operator on one key of a `Condition` block.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::pattern::{Pattern, Template};
use crate::{Context, Truth};

#[derive(Clone, Debug)]
pub struct Condition {
    /// `None` for one that AWS has added since, which cannot be decided.
    operator: Option<Operator>,
    /// In lower case.
    key: String,
    values: Vec<Template>,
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
    Equals,
    EqualsIgnoringCase,
    Like,
    Arn,
    Number(fn(Ordering) -> bool),
    Date(fn(Ordering) -> bool),
    Address,
    Null,
}

impl Condition {
    pub fn new(operator: &str, key: &str, values: Vec<Template>) -> Self {
        Self { operator: Operator::parse(&operator.to_ascii_lowercase()), key: key.to_lowercase(), values }
    }

    pub fn holds(&self, context: &Context) -> Truth {
        let Some(Operator { test, is_negated, quantifier, if_exists }) = self.operator else {
            return Truth::Maybe;
        };
        let accepts = |found: &str| {
            let each = self
                .values
                .iter()
                .map(|value| value.check(context, is_negated, |wanted| test.apply(wanted, found)));
            Truth::any(each).negated_if(is_negated)
        };
        match (context.get(&self.key), quantifier) {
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
            "stringequals" | "stringnotequals" | "binaryequals" => Test::Equals,
            "stringequalsignorecase" | "stringnotequalsignorecase" | "bool" => Test::EqualsIgnoringCase,
            "stringlike" | "stringnotlike" => Test::Like,
            "arnequals" | "arnlike" | "arnnotequals" | "arnnotlike" => Test::Arn,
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
        let compare = |parse: fn(&str) -> Option<f64>| parse(found)?.partial_cmp(&parse(&wanted.literal())?);
        match self {
            Self::Equals => (wanted.literal() == found).into(),
            Self::EqualsIgnoringCase | Self::Null => {
                (wanted.literal().to_lowercase() == found.to_lowercase()).into()
            }
            Self::Like => wanted.matches(found).into(),
            Self::Arn => wanted.matches_arn(found).into(),
            Self::Number(is_wanted) => compare(|text| text.parse().ok()).map(is_wanted).into(),
            Self::Date(is_wanted) => compare(seconds).map(is_wanted).into(),
            Self::Address => network(&wanted.literal())
                .zip(found.parse::<IpAddr>().ok())
                .map(|(all, one)| all.contains(&one))
                .into(),
        }
    }
}

/// Since the epoch, from that number itself or from ISO 8601.
fn seconds(text: &str) -> Option<f64> {
    let moment = text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00Z").parse());
    moment.map(|moment| moment.as_duration().as_secs_f64()).ok().or(text.parse().ok())
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from))
}
