//! The policy that an `aws_iam_policy_document` will give, where a plan has only its blocks.

use crate::tree::Value;
use crate::{Node, hole};

/// `None` if it merges other documents, which are not known either.
pub fn policy(values: &Node) -> Option<Node> {
    let merged = [
        "source_policy_documents",
        "override_policy_documents",
        "source_json",
        "override_json",
    ];
    if merged.iter().any(|key| !values.list(key).is_empty()) {
        return None;
    }
    let statements = values
        .get("statement")?
        .items()
        .iter()
        .map(statement)
        .collect();
    let version = values.text_of("version").unwrap_or("2012-10-17");
    Some(map(
        values,
        [
            ("Version", Value::Text(version.into())),
            ("Statement", Value::List(statements)),
        ],
    ))
}

fn statement(block: &Node) -> Node {
    if block.members().is_none() {
        return block.clone();
    }
    let mut members = vec![(
        "Effect",
        Value::Text(block.text_of("effect").unwrap_or("Allow").into()),
    )];
    let lists = [
        ("Action", "actions"),
        ("NotAction", "not_actions"),
        ("Resource", "resources"),
        ("NotResource", "not_resources"),
    ];
    for (element, key) in lists {
        let items = block.list(key);
        if !items.is_empty() {
            members.push((element, texts(items)));
        }
    }
    for (element, key) in [
        ("Principal", "principals"),
        ("NotPrincipal", "not_principals"),
    ] {
        let principals = block.list(key);
        if principals.is_empty() {
            continue;
        }
        let mut identifiers = Vec::new();
        for principal in principals {
            if !matches!(principal.text_of("type"), Some("Service" | "Federated")) {
                identifiers.extend(principal.get("identifiers").unwrap_or(principal).items());
            }
        }
        members.push((element, map(block, [("AWS", texts(identifiers))]).value));
    }
    // Terraform merges the values of blocks with one test and one key.
    let mut conditions = std::collections::BTreeMap::<_, Vec<_>>::new();
    for condition in block.list("condition") {
        let Some(names) = condition.text_of("test").zip(condition.text_of("variable")) else {
            return block.with(Value::Text(hole::new(&format!(
                "a condition at {}",
                block.origin
            ))));
        };
        conditions
            .entry(names)
            .or_default()
            .extend(condition.list("values"));
    }
    let tests = conditions
        .into_iter()
        .map(|((test, key), values)| (test, map(block, [(key, texts(values))]).value));
    members.push(("Condition", map(block, tests).value));
    map(block, members)
}

/// Terraform writes a policy variable as `&{…}`.
fn texts<'a>(items: impl IntoIterator<Item = &'a Node>) -> Value {
    let text = |item: &Node| match item.text() {
        Some(text) => item.with(Value::Text(text.replace("&{", "${"))),
        None => item.clone(),
    };
    Value::List(items.into_iter().map(text).collect())
}

fn map<'a>(at: &Node, members: impl IntoIterator<Item = (&'a str, Value)>) -> Node {
    at.with(Value::Map(
        members
            .into_iter()
            .map(|(key, value)| (key.to_owned(), at.with(value)))
            .collect(),
    ))
}
