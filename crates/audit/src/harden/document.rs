//! Policies as they are written, and measured against AWS's limits.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use crate::pattern::literal;

/// AWS's limit on the size of a managed policy, which does not count white space.
pub const MAX_MANAGED: usize = 6144;
/// AWS's limit on the size of an endpoint's or a bucket's policy, which counts white space.
pub const MAX_ATTACHED: usize = 20_480;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Statement {
    sid: String,
    effect: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<serde_json::Value>,
    #[serde(flatten)]
    lists: BTreeMap<&'static str, Vec<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    condition: BTreeMap<&'static str, BTreeMap<&'static str, Vec<String>>>,
}

impl Statement {
    pub fn allow(purpose: &str) -> Self {
        Self {
            sid: purpose.to_owned(),
            effect: "Allow",
            principal: None,
            lists: BTreeMap::new(),
            condition: BTreeMap::new(),
        }
    }

    pub fn deny(purpose: &str) -> Self {
        Self {
            effect: "Deny",
            ..Self::allow(purpose)
        }
    }

    /// `element` is `Action`, `Resource`, or the `Not` form of either.
    #[must_use]
    pub fn with(
        mut self,
        element: &'static str,
        values: impl IntoIterator<Item: ToString>,
    ) -> Self {
        self.lists.insert(element, sorted(values));
        self
    }

    /// Adds a condition, unless there are no values.
    #[must_use]
    pub fn when(
        mut self,
        operator: &'static str,
        key: &'static str,
        values: impl IntoIterator<Item: ToString>,
    ) -> Self {
        let values = sorted(values);
        if !values.is_empty() {
            self.condition
                .entry(operator)
                .or_default()
                .insert(key, values);
        }
        self
    }

    /// Limits the statement to one role by a condition. A gateway endpoint takes no principal but
    /// `*`, and a Deny that names a role as its principal lapses when that role is created anew.
    #[must_use]
    pub fn only_for(self, role: &str) -> Self {
        Self {
            principal: Some("*".into()),
            ..self.when("ArnEquals", "aws:PrincipalArn", [role])
        }
    }
}

fn sorted(values: impl IntoIterator<Item: ToString>) -> Vec<String> {
    let set: BTreeSet<_> = values.into_iter().map(|value| value.to_string()).collect();
    set.into_iter().collect()
}

/// The policy in at most `most` bytes, and indented if that fits. `None` if it does not fit at all.
pub fn within(most: usize, statements: &[Statement]) -> Option<String> {
    for is_indented in [true, false] {
        let text = write(statements, is_indented);
        if text.len() <= most {
            return Some(text);
        }
    }
    None
}

/// As few managed policies as hold the statements in their order. `None` if one is too large by
/// itself.
pub fn managed(statements: &[Statement]) -> Option<Vec<String>> {
    let mut policies = Vec::new();
    let mut rest = statements;
    while !rest.is_empty() {
        let starts = (1..=rest.len()).filter_map(|count| rest.split_at_checked(count));
        let (start, after) = starts.take_while(|(start, _)| fits_managed(start)).last()?;
        policies.push(write(start, true));
        rest = after;
    }
    Some(policies)
}

pub fn fits_managed(statements: &[Statement]) -> bool {
    write(statements, false).len() <= MAX_MANAGED
}

fn write(statements: &[Statement], is_indented: bool) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Policy {
        version: &'static str,
        statement: Vec<Statement>,
    }
    // A Sid has to be unique, also among those of a policy that this one is merged into.
    let named = |(statement, number): (&Statement, usize)| Statement {
        sid: format!("S3diode{number}{}", statement.sid),
        ..statement.clone()
    };
    let policy = Policy {
        version: "2012-10-17",
        statement: statements.iter().zip(1..).map(named).collect(),
    };
    let json = if is_indented {
        serde_json::to_string_pretty(&policy)
    } else {
        serde_json::to_string(&policy)
    };

    // IAM takes few characters beyond ASCII. Terraform would lengthen `<>&`, and take `%{` for a
    // directive.
    let mut text = String::new();
    for character in json.unwrap_or_default().chars() {
        if character < '\u{7f}' && !"<>&%".contains(character) {
            text.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                text += &format!("\\u{unit:04x}");
            }
        }
    }
    text + "\n"
}
