//! One operator on one key of a `Condition` block.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::automaton::Tests;
use crate::pattern::{Pattern, Syntax, Template};
use crate::request::is_party_key;
use crate::{Context, Truth, hole};

/// One test of a statement: an operator, a key and the values to compare the key with.
#[derive(Clone, Debug)]
pub struct Condition {
    /// The parsed operator, or else the reason why the condition cannot be decided for any request.
    operator: Result<Operator, String>,
    /// The operator as it is spelled.
    pub operator_name: String,
    /// The key as it is spelled.
    pub name: String,
    /// The key in lower case.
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

/// `ForAllValues` or `ForAnyValue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Quantifier {
    All,
    Any,
}

/// The comparison that an operator makes between one value of the request and one of the policy.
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

    /// Makes the condition undecidable. `reason` completes the sentence "the condition on KEY ...".
    pub fn doubt(&mut self, reason: &str) {
        if self.operator.is_ok() {
            self.operator = Err(format!(
                "the condition on {} {reason}",
                hole::shown(&self.name)
            ));
        }
    }

    /// What the condition does that AWS's guide forbids or leaves open, if anything.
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

    /// Whether the condition holds only if the key is present and matches one of the values, in the
    /// same letter case.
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

    /// Whether one of the values is a pattern with a wildcard.
    pub fn has_wildcards(&self) -> bool {
        let Ok(operator) = &self.operator else {
            return false;
        };
        let has_wildcard = |value: &Template| hole::unnamed(&value.text).contains(['*', '?']);
        matches!(operator.test, Test::Text(Syntax::Wildcards | Syntax::Arn))
            && self.values.iter().any(has_wildcard)
    }

    /// Whether a request with these keys meets the condition.
    pub fn holds(&self, context: &Context) -> Truth {
        let Ok(operator) = self.operator else {
            return Truth::Maybe;
        };
        let Some(found) = context.get(&self.key) else {
            return Truth::Maybe;
        };
        let accepts = |found: &str| self.accepts(operator, found, context);
        if matches!(operator.test, Test::Null) {
            return accepts(if found.is_empty() { "true" } else { "false" });
        }
        match (found, operator.quantifier) {
            // For an absent key, AWS documents `ForAnyValue` to be false and `IfExists` to be true.
            ([], Some(Quantifier::Any)) if operator.if_exists => Truth::Maybe,
            ([], _) if operator.if_exists => Truth::Yes,
            (_, Some(Quantifier::All)) => Truth::all(found.iter().map(|value| accepts(value))),
            (_, Some(Quantifier::Any)) => Truth::any(found.iter().map(|value| accepts(value))),
            ([], None) => operator.is_negated.into(),
            ([value], None) => accepts(value),
            // AWS asks for a set operator here, and does not say what happens without one.
            (_, None) => Truth::Maybe,
        }
    }

    /// Whether one value of the request passes the operator.
    fn accepts(&self, operator: Operator, found: &str, context: &Context) -> Truth {
        let mut matches_any = Truth::No;
        for value in &self.values {
            let matches = if hole::is_in(found) {
                // Two holes with one name have one value. Any other comparison is undecided.
                Truth::from(value.text == found).or(Truth::Maybe)
            } else {
                match value.fill(context, operator.is_negated) {
                    Ok(wanted) => operator.test.apply(&wanted, found),
                    Err(always) => always,
                }
            };
            matches_any = matches_any.or(matches);
        }
        matches_any.negated_if(operator.is_negated)
    }

    /// Why the condition may be undecided although its key and its values are known.
    pub fn why_unclear(&self) -> Option<String> {
        let operator = match &self.operator {
            Ok(operator) => operator,
            Err(reason) => return Some(reason.clone()),
        };
        if !matches!(operator.test, Test::Text(Syntax::Arn)) {
            return None;
        }
        let is_short = |value: &&Template| value.is_fixed() && Pattern::of(&value.text).is_short();
        let pattern = &self.values.iter().find(is_short)?.text;
        Some(format!(
            "AWS does not document what the ARN pattern \"{pattern}\" matches; write all six parts, or use StringLike"
        ))
    }

    /// Whether the operator has `ForAllValues` or `ForAnyValue`.
    pub fn takes_list(&self) -> bool {
        self.operator
            .as_ref()
            .is_ok_and(|operator| operator.quantifier.is_some())
    }

    /// The type of value that the operator compares. `None` if the key's value makes no difference.
    pub fn compares(&self) -> Option<Type> {
        match self.operator.as_ref().ok()?.test {
            Test::Text(_) | Test::Bool | Test::Binary => Some(Type::Text),
            Test::Number(_) => Some(Type::Number),
            Test::Date(_) => Some(Type::Date),
            Test::Address => Some(Type::Address),
            Test::Null => None,
        }
    }

    /// The values with their variables filled in. A value that gives no pattern is left out.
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

    /// Adds the tests that tell the texts which meet the condition from the texts which do not.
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
    /// AWS documents each name in one letter case only, so any other spelling is an unknown
    /// operator.
    fn parse(name: &str) -> Option<Self> {
        let (quantifier, name) = match name.split_once(':') {
            Some(("ForAllValues", name)) => (Some(Quantifier::All), name),
            Some(("ForAnyValue", name)) => (Some(Quantifier::Any), name),
            _ => (None, name),
        };
        let if_exists = name.ends_with("IfExists");
        let name = name.strip_suffix("IfExists").unwrap_or(name);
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
                Some(words) => Test::Number(ordering_test(words)?),
                None => Test::Date(ordering_test(name.strip_prefix("Date")?)?),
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
            // The value is in base64, and it is not documented how a key that is text compares with
            // that.
            Self::Binary => wanted.matches(Syntax::Exact, found).or(Truth::Maybe),
            Self::Number(is_wanted) => compare(number).map(is_wanted).into(),
            Self::Date(is_wanted) => compare(seconds).map(is_wanted).into(),
            Self::Address => match (network(&wanted.spelled()), found.parse::<IpAddr>()) {
                (Some(block), Ok(address)) => block.contains(&address).into(),
                _ => Truth::Maybe,
            },
        }
    }
}

/// The test for what follows `Numeric` or `Date` in an operator's name. The caller negates
/// `NotEquals`.
fn ordering_test(words: &str) -> Option<fn(Ordering) -> bool> {
    match words {
        "Equals" | "NotEquals" => Some(Ordering::is_eq),
        "LessThan" => Some(Ordering::is_lt),
        "LessThanEquals" => Some(Ordering::is_le),
        "GreaterThan" => Some(Ordering::is_gt),
        "GreaterThanEquals" => Some(Ordering::is_ge),
        _ => None,
    }
}

/// An integer or a decimal. AWS documents no other form, such as `1e3` or `inf`.
fn number(text: &str) -> Option<f64> {
    let is_plain = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    if is_plain { text.parse().ok() } else { None }
}

/// The seconds since the epoch, from that number itself or from a date in ISO 8601.
pub fn seconds(text: &str) -> Option<f64> {
    let moment = text
        .parse::<jiff::Timestamp>()
        .or_else(|_| format!("{text}T00:00Z").parse());
    match moment {
        Ok(moment) => Some(moment.as_duration().as_secs_f64()),
        Err(_) => number(text),
    }
}

/// A CIDR block, or a single address as the block that holds only that address.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or(text.parse::<IpAddr>().ok().map(IpNet::from))
}
