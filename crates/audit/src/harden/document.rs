//! Policies as they are written, and measured against AWS's limits.

use std::collections::BTreeMap;

use serde::Serialize;

/// Of a managed policy, without white space.
pub const MAX_MANAGED: usize = 6144;
/// Of an endpoint's policy or a bucket's, with white space.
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
        let (lists, condition) = Default::default();
        Self {
            sid: purpose.to_owned(),
            effect: "Allow",
            principal: None,
            lists,
            condition,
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

    /// No values make no condition.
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

    /// A gateway endpoint takes no principal but `*`, and a Deny that names one lapses when it is made anew.
    #[must_use]
    pub fn only_for(self, role: &str) -> Self {
        Self {
            principal: Some("*".into()),
            ..self.when("ArnEquals", "aws:PrincipalArn", [role])
        }
    }
}

fn sorted(values: impl IntoIterator<Item: ToString>) -> Vec<String> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(
        values.into_iter().map(|value| value.to_string()),
    ))
}

/// Text that a policy takes as it is, and not as a wildcard or a variable.
pub fn literal(text: &str) -> String {
    text.chars()
        .map(|one| {
            if "*?$".contains(one) {
                format!("${{{one}}}")
            } else {
                one.into()
            }
        })
        .collect()
}

/// Indented if that fits too. `None` if it does not fit at all.
pub fn within(most: usize, statements: &[Statement]) -> Option<String> {
    [true, false]
        .into_iter()
        .map(|is_indented| write(statements, is_indented))
        .find(|text| text.len() <= most)
}

/// As few managed policies as hold the statements in their order. `None` if one is too large by itself.
pub fn managed(statements: &[Statement]) -> Option<Vec<String>> {
    let (mut policies, mut rest) = (Vec::new(), statements);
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
    let named = |(one, number): (&Statement, usize)| Statement {
        sid: format!("S3diode{number}{}", one.sid),
        ..one.clone()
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

    // IAM takes few characters beyond ASCII. Terraform would lengthen `<>&`, and take `%{` for a directive.
    let mut text = String::new();
    for one in json.unwrap_or_default().chars() {
        if one < '\u{7f}' && !"<>&%".contains(one) {
            text.push(one);
        } else {
            text.extend(
                one.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    text + "\n"
}
