//! A policy document, read strictly: a statement that is skipped could be the one that allows.

use std::collections::HashSet;

use s3diode_types::Result;

use crate::condition::Condition;
use crate::pattern::Template;
use crate::{Node, Origin};

const ELEMENTS: [&str; 9] = [
    "Sid",
    "Effect",
    "Principal",
    "NotPrincipal",
    "Action",
    "NotAction",
    "Resource",
    "NotResource",
    "Condition",
];

#[derive(Clone, Debug)]
pub struct Policy {
    pub statements: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub origin: Origin,
    pub effect: Effect,
    /// Those of the kind `AWS`. A policy that is attached to its principal has none.
    pub(crate) principals: Option<Choice<String>>,
    /// In lower case.
    pub(crate) actions: Choice<Template>,
    pub(crate) resources: Option<Choice<Template>>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

/// An element, or its `Not` form.
#[derive(Clone, Debug)]
pub(crate) struct Choice<T> {
    pub listed: Vec<T>,
    pub is_negated: bool,
}

impl Policy {
    pub fn read(document: &Node) -> Result<Self> {
        only(document, &["Version", "Id", "Statement"])?;
        let has_variables = match document.get("Version").map(|version| (version, version.text())) {
            Some((_, Some("2012-10-17"))) => true,
            Some((_, Some("2008-10-17"))) | None => false,
            Some((version, _)) => {
                return Err(version.error("this is no policy version", "write \"2012-10-17\""));
            }
        };
        let statements = document
            .get("Statement")
            .ok_or_else(|| document.error("the policy has no Statement", "add one"))?;
        Ok(Self {
            statements: statements
                .items()
                .iter()
                .map(|one| Statement::read(one, has_variables))
                .collect::<Result<_>>()?,
        })
    }
}

impl Statement {
    fn read(node: &Node, has_variables: bool) -> Result<Self> {
        only(node, &ELEMENTS)?;
        let effect = match node.get("Effect").and_then(Node::text) {
            Some("Allow") => Effect::Allow,
            Some("Deny") => Effect::Deny,
            _ => {
                return Err(node
                    .get("Effect")
                    .unwrap_or(node)
                    .error("the statement has no valid Effect", "write \"Allow\" or \"Deny\""));
            }
        };
        let templates = |list: &Node| texts(list, |text| Template::new(text, has_variables));
        let actions =
            choice(node, "Action", |list| texts(list, |text| Template::new(&text.to_lowercase(), false)))?;
        let mut conditions = Vec::new();
        for (operator, keys) in node.get("Condition").map(members).transpose()?.unwrap_or_default() {
            for (key, values) in members(keys)? {
                conditions.push(Condition::new(operator, key, templates(values)?));
            }
        }
        Ok(Self {
            origin: node.origin.clone(),
            effect,
            principals: choice(node, "Principal", principals)?,
            actions: actions
                .ok_or_else(|| node.error("the statement has no Action", "add Action or NotAction"))?,
            resources: choice(node, "Resource", templates)?,
            conditions,
        })
    }
}

fn principals(node: &Node) -> Result<Vec<String>> {
    if node.text() == Some("*") {
        return Ok(vec!["*".to_owned()]);
    }
    only(node, &["AWS", "Service", "Federated", "CanonicalUser"])?;
    // A canonical id names an account, but nothing here can tell which.
    let kinds = ["AWS", "CanonicalUser"].into_iter().filter_map(|kind| node.get(kind));
    Ok(kinds.map(|list| texts(list, str::to_owned)).collect::<Result<Vec<_>>>()?.concat())
}

fn choice<T>(
    statement: &Node,
    name: &str,
    read: impl Fn(&Node) -> Result<Vec<T>>,
) -> Result<Option<Choice<T>>> {
    match (statement.get(name), statement.get(&format!("Not{name}"))) {
        (Some(_), Some(second)) => {
            Err(second.error(format_args!("the statement has both {name} and Not{name}"), "keep one"))
        }
        (plain, not) => plain
            .or(not)
            .map(|list| Ok(Choice { listed: read(list)?, is_negated: not.is_some() }))
            .transpose(),
    }
}

fn texts<T>(list: &Node, convert: impl Fn(&str) -> T) -> Result<Vec<T>> {
    let read = |item: &Node| {
        item.text()
            .map(&convert)
            .ok_or_else(|| item.error("this is not a string", "write a string or a list of them"))
    };
    list.items().iter().map(read).collect()
}

fn members(node: &Node) -> Result<&[(String, Node)]> {
    let members = node.members().ok_or_else(|| node.error("this is not an object", "write it in { }"))?;
    let mut seen = HashSet::new();
    match members.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, value)) => Err(value
            .error(format_args!("\"{key:.80}\" is repeated"), "merge the two, since only one would count")),
        None => Ok(members),
    }
}

fn only(node: &Node, keys: &[&str]) -> Result<()> {
    match members(node)?.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
        Some((key, value)) => Err(value.error(
            format_args!("\"{key:.80}\" is unknown here"),
            format!("use {}, in that letter case", keys.join(", ")),
        )),
        None => Ok(()),
    }
}
