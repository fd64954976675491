//! One operator on one key of a `Condition` block.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::automaton::Tests;
use crate::pattern::{Pattern, Syntax, Template};
use crate::reason::is_party_key;
use crate::{Context, Truth, hole};

#[derive(Clone, Debug)]
pub struct Condition {
    /// Or else why the condition cannot be decided, whatever the request is.
    operator: Result<Operator, String>,
    /// The operator as it is spelled.
    pub operator_name: String,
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
    Bool,
    Binary,
    Number(fn(Ordering) -> bool),
    Date(fn(Ordering) -> bool),
    Address,
    Null,
}

impl Condition {
    pub fn new(operator: &str, key: &str, values: Vec<Template>) -> Self {
        let mut condition = Self {
            operator: Operator::parse(operator)
                .ok_or_else(|| format!("the operator {operator} is not known")),
            operator_name: operator.to_owned(),
            name: key.to_owned(),
            key: key.to_lowercase(),
            values,
        };
        if let Some(reason) = condition.undocumented() {
            condition.doubt(reason);
        }
        condition
    }

    /// From now on it cannot be decided.
    pub fn doubt(&mut self, reason: &str) {
        if self.operator.is_ok() {
            self.operator = Err(format!(
                "the condition on {} {reason}",
                hole::shown(&self.name)
            ));
        }
    }

    /// What it does that AWS's guide forbids or leaves open.
    fn undocumented(&self) -> Option<&'static str> {
        let Operator {
            test, quantifier, ..
        } = self.operator.as_ref().ok()?;
        let is_boolean = |value: &Template| {
            !value.is_fixed()
                || ["true", "false"]
                    .iter()
                    .any(|word| value.text.eq_ignore_ascii_case(word))
        };
        let takes_variables = matches!(test, Test::Text(_) | Test::Bool);
        let has_variables = self
            .values
            .iter()
            .any(|value| value.variables().next().is_some());
        let has_several_values = self.key.ends_with("orgpaths") || self.key.ends_with("tagkeys");
        if self.values.is_empty() {
            Some("has no values, and AWS does not document what it then does")
        } else if matches!(test, Test::Bool | Test::Null) && !self.values.iter().all(is_boolean) {
            Some("has a value other than true or false")
        } else if has_variables && !takes_variables {
            Some("has a variable, which its operator does not take")
        } else if is_party_key(&self.key) && !matches!(test, Test::Text(_) | Test::Null) {
            Some("does not compare it as a string or an ARN")
        } else if has_several_values && quantifier.is_none() && !matches!(test, Test::Null) {
            Some("needs ForAllValues or ForAnyValue, since the key can have several values")
        } else {
            None
        }
    }

    /// Whether it holds only if the key is there and matches one of the values, in the same letter case.
    pub fn demands_a_match(&self) -> bool {
        self.operator.as_ref().is_ok_and(|operator| {
            matches!(
                operator.test,
                Test::Text(Syntax::Exact | Syntax::Wildcards | Syntax::Arn)
            ) && !operator.is_negated
                && !operator.if_exists
                && operator.quantifier.is_none()
        })
    }

    /// Whether one of its values is a pattern with a wildcard.
    pub fn has_wildcards(&self) -> bool {
        matches!(
            self.operator,
            Ok(Operator {
                test: Test::Text(Syntax::Wildcards | Syntax::Arn),
                ..
            })
        ) && self
            .values
            .iter()
            .any(|value| hole::unnamed(&value.text).contains(['*', '?']))
    }

    pub fn holds(&self, context: &Context) -> Truth {
        let (
            Ok(Operator {
                test,
                is_negated,
                quantifier,
                if_exists,
            }),
            Some(found),
        ) = (self.operator.as_ref().copied(), context.get(&self.key))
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

    /// Why it may be undecided although its key and its values are known.
    pub fn why_unclear(&self) -> Option<String> {
        let operator = match &self.operator {
            Ok(operator) => operator,
            Err(reason) => return Some(reason.clone()),
        };
        let is_short = |value: &&Template| value.is_fixed() && Pattern::of(&value.text).is_short();
        let short = self.values.iter().find(is_short)?;
        matches!(operator.test, Test::Text(Syntax::Arn)).then(|| {
            format!(
                "AWS does not document what the ARN pattern \"{}\" matches; write all six parts, \
                 or use StringLike",
                short.text
            )
        })
    }

    pub fn takes_list(&self) -> bool {
        self.operator
            .as_ref()
            .is_ok_and(|operator| operator.quantifier.is_some())
    }

    /// `None` if the key's value makes no difference.
    pub fn compares(&self) -> Option<Type> {
        match self.operator.as_ref().ok()?.test {
            Test::Text(_) | Test::Bool | Test::Binary => Some(Type::Text),
            Test::Number(_) => Some(Type::Number),
            Test::Date(_) => Some(Type::Date),
            Test::Address => Some(Type::Address),
            Test::Null => None,
        }
    }

    pub fn patterns(&self, context: &Context) -> Vec<Pattern> {
        let is_negated = self
            .operator
            .as_ref()
            .is_ok_and(|operator| operator.is_negated);
        self.values
            .iter()
            .filter_map(|value| value.fill(context, is_negated).ok())
            .collect()
    }

    /// Adds what tells apart the texts for which it holds from those for which it does not.
    pub fn add_to(&self, tests: &mut Tests, context: &Context) {
        let syntax = match self.operator.as_ref().map(|operator| operator.test) {
            Ok(Test::Text(syntax)) => syntax,
            Ok(Test::Bool) => Syntax::IgnoringCase,
            Ok(Test::Binary) => Syntax::Exact,
            _ => return,
        };
        tests.add(&self.patterns(context), syntax);
    }
}

impl Operator {
    /// AWS documents each name in one letter case only, so another is not known to be that operator.
    fn parse(name: &str) -> Option<Self> {
        let (quantifier, name) = match name.split_once(':') {
            Some(("ForAllValues", name)) => (Some(Quantifier::All), name),
            Some(("ForAnyValue", name)) => (Some(Quantifier::Any), name),
            _ => (None, name),
        };
        let (name, if_exists) = name
            .strip_suffix("IfExists")
            .map_or((name, false), |name| (name, true));
        let order = |words: &str| -> Option<fn(Ordering) -> bool> {
            Some(match words {
                "Equals" | "NotEquals" => Ordering::is_eq,
                "LessThan" => Ordering::is_lt,
                "LessThanEquals" => Ordering::is_le,
                "GreaterThan" => Ordering::is_gt,
                "GreaterThanEquals" => Ordering::is_ge,
                _ => return None,
            })
        };
        let test = match name {
            "StringEquals" | "StringNotEquals" => Test::Text(Syntax::Exact),
            "StringEqualsIgnoreCase" | "StringNotEqualsIgnoreCase" => {
                Test::Text(Syntax::IgnoringCase)
            }
            "StringLike" | "StringNotLike" => Test::Text(Syntax::Wildcards),
            "ArnEquals" | "ArnLike" | "ArnNotEquals" | "ArnNotLike" => Test::Text(Syntax::Arn),
            "Bool" => Test::Bool,
            "BinaryEquals" => Test::Binary,
            "IpAddress" | "NotIpAddress" => Test::Address,
            "Null" if quantifier.is_none() && !if_exists => Test::Null,
            _ => match name.strip_prefix("Numeric") {
                Some(words) => Test::Number(order(words)?),
                None => Test::Date(order(name.strip_prefix("Date")?)?),
            },
        };
        Some(Self {
            test,
            is_negated: name.contains("Not"),
            quantifier,
            if_exists,
        })
    }
}

impl Test {
    /// A value that is not of the operator's type, such as a placeholder, cannot be decided.
    fn apply(self, wanted: &Pattern, found: &str) -> Truth {
        let compare =
            |parse: fn(&str) -> Option<f64>| parse(found)?.partial_cmp(&parse(&wanted.spelled())?);
        match self {
            Self::Text(syntax) => wanted.matches(syntax, found),
            Self::Bool | Self::Null => wanted.matches(Syntax::IgnoringCase, found),
            // The value is in base64, and it is not documented how a key that is text compares with that.
            Self::Binary => wanted.matches(Syntax::Exact, found).or(Truth::Maybe),
            Self::Number(is_wanted) => compare(number).map(is_wanted).into(),
            Self::Date(is_wanted) => compare(seconds).map(is_wanted).into(),
            Self::Address => network(&wanted.spelled())
                .zip(found.parse::<IpAddr>().ok())
                .map(|(all, one)| all.contains(&one))
                .into(),
        }
    }
}

/// An integer or a decimal. AWS documents no other form, such as `1e3` or `inf`.
fn number(text: &str) -> Option<f64> {
    let is_plain = text
        .bytes()
        .all(|one| one.is_ascii_digit() || b"-.".contains(&one));
    text.parse().ok().filter(|_| is_plain)
}

/// Since the epoch, from that number itself or from ISO 8601.
pub fn seconds(text: &str) -> Option<f64> {
    let moment = text
        .parse::<jiff::Timestamp>()
        .or_else(|_| format!("{text}T00:00Z").parse());
    moment
        .map(|moment| moment.as_duration().as_secs_f64())
        .ok()
        .or(number(text))
}

pub fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or(text.parse::<IpAddr>().ok().map(IpNet::from))
}
