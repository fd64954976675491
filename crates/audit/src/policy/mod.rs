//! A policy document, read strictly: a statement that is skipped could be the one that allows.

mod unclear;

use std::sync::{Arc, OnceLock};

use s3diode_types::{Error, Result};

use crate::condition::Condition;
use crate::pattern::{Pattern, Syntax, Template};
use crate::report::Excerpt;
use crate::tree::Value;
use crate::{Context, Layer, Node, Origin, Truth, catalogue, hole};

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

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Without those that are only about other services.
    pub statements: Vec<Statement>,
    /// Of any service.
    pub(crate) has_allow: bool,
}

#[derive(Clone, Debug)]
pub struct Statement {
    /// `None` for one that stands for an assumption.
    pub origin: Option<Origin>,
    pub effect: Effect,
    /// Those of the kind `AWS`. A policy that is attached to its principal has none.
    pub(crate) principals: Option<Choice<String>>,
    /// Without those of other services.
    pub(crate) actions: Choice<String>,
    pub(crate) resources: Option<Choice<Template>>,
    pub(crate) conditions: Vec<Condition>,
    /// Why it may not be in force as it stands.
    pub(crate) doubt: Option<String>,
    in_catalogue: OnceLock<Vec<Truth>>,
    unknown_actions: OnceLock<Vec<String>>,
    excerpt: OnceLock<Option<Arc<Excerpt>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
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
    /// From a document, or from a string that holds one, which IAM's API also URL-encodes.
    pub fn read(document: &Node) -> Result<Self> {
        if let Some(text) = document.text().map(str::trim) {
            return match text.get(..3).map(str::to_ascii_uppercase).as_deref() {
                Some("%7B") => {
                    let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
                    Self::read(&document.embedded(text.into_owned())?)
                }
                _ => match (document.embedded(text.to_owned()), hole::name_in(text)) {
                    (Ok(inner), _) if inner.text().is_none() => Self::read(&inner),
                    (_, Some(name)) => Ok(Self::unknown(&document.origin, hole::reason(name))),
                    (inner, None) => inner.and(Err(
                        document.error("this is not a policy", "write one in { }")
                    )),
                },
            };
        }
        only(document, &["Version", "Id", "Statement"])?;
        let has_variables = match document
            .get("Version")
            .map(|version| (version, version.text()))
        {
            Some((_, Some("2012-10-17"))) => true,
            Some((_, Some("2008-10-17"))) | None => false,
            Some((version, text)) => {
                let unknown = |name| Self::unknown(&document.origin, hole::reason(name));
                return (text.and_then(hole::name_in).map(unknown)).ok_or_else(|| {
                    version.error("this is no policy version", "write \"2012-10-17\"")
                });
            }
        };
        let statements = document
            .get("Statement")
            .ok_or_else(|| document.error("the policy has no Statement", "add one"))?;
        let mut policy = Self::default();
        for node in statements.items() {
            let statement = Statement::read(node, has_variables)?;
            policy.has_allow |= statement.effect == Effect::Allow;
            if statement.matters() {
                policy.statements.push(statement);
            }
        }
        Ok(policy)
    }

    /// Checks that it has the form of its layer. AWS would not put a policy of another form in force.
    pub(crate) fn attached_as(mut self, layer: Layer) -> Result<Self> {
        let names_principals = matches!(layer, Layer::Bucket | Layer::Endpoint | Layer::Rcp);
        for statement in self
            .statements
            .iter_mut()
            .filter(|statement| statement.doubt.is_none())
        {
            let lacking = match (
                &statement.principals,
                &statement.resources,
                &statement.origin,
            ) {
                (Some(_), _, Some(origin)) if !names_principals => {
                    let help = "give it with --endpoint-policy, --bucket-policy or --rcp";
                    return Err(Error::new(format!(
                        "{origin}: a policy of a role has no Principal"
                    ))
                    .help(help));
                }
                (None, ..) if names_principals => "Principal",
                (_, None, _) => "Resource",
                _ => continue,
            };
            statement.doubt = Some(format!("a statement has no {lacking}, which AWS requires"));
        }
        for statement in &mut self.statements {
            unclear::doubt_in_layer(statement, layer);
        }
        Ok(self)
    }

    /// One that allows everything to everyone.
    pub(crate) fn open(origin: Option<&Origin>) -> Self {
        Self {
            statements: vec![Statement::open(origin)],
            has_allow: true,
        }
    }

    /// One that may allow everything.
    pub(crate) fn unknown(origin: &Origin, reason: String) -> Self {
        Self::open(Some(origin)).doubted(&reason)
    }

    /// The same, for when it may not be in force.
    pub(crate) fn doubted(mut self, reason: &str) -> Self {
        for statement in &mut self.statements {
            statement.doubt.get_or_insert_with(|| reason.to_owned());
        }
        self
    }
}

impl Statement {
    fn open(origin: Option<&Origin>) -> Self {
        Self {
            origin: origin.cloned(),
            effect: Effect::Allow,
            principals: None,
            actions: Choice {
                listed: vec!["*".to_owned()],
                is_negated: false,
            },
            resources: None,
            conditions: Vec::new(),
            doubt: None,
            in_catalogue: OnceLock::new(),
            unknown_actions: OnceLock::new(),
            excerpt: OnceLock::new(),
        }
    }

    fn read(node: &Node, has_variables: bool) -> Result<Self> {
        let mut statement = Self::open(Some(&node.origin));
        let reason_if_unknown = |node: &Node| node.text().and_then(hole::name_in).map(hole::reason);
        statement.doubt = reason_if_unknown(node);
        if statement.doubt.is_some() {
            return Ok(statement);
        }
        only(node, &ELEMENTS)?;
        let effect = node.get("Effect").unwrap_or(node);
        statement.doubt = reason_if_unknown(effect);
        statement.effect = match effect.text() {
            Some("Deny") => Effect::Deny,
            text if text == Some("Allow") || statement.doubt.is_some() => Effect::Allow,
            _ => {
                return Err(effect.error(
                    "the statement has no valid Effect",
                    "write \"Allow\" or \"Deny\"",
                ));
            }
        };
        if is_about_other_services(node) {
            statement.actions.listed.clear();
            return Ok(statement);
        }
        let action = |text: &str| catalogue::is_kept(text).then(|| unclear::action(text));
        statement.actions = choice(node, "Action", |list| texts(list, action))?
            .ok_or_else(|| node.error("the statement has no Action", "add Action or NotAction"))?;

        statement.principals = choice(node, "Principal", principals)?;
        let resource = |text: &str| Some(Template::new(unclear::resource(text), has_variables));
        statement.resources = choice(node, "Resource", |list| texts(list, resource))?;

        let value = |text: &str| Some(Template::new(hole::for_placeholders(text), has_variables));
        let mut known_members = |node| match reason_if_unknown(node) {
            None => members(node),
            unknown => {
                statement.doubt = unknown;
                Ok(&[][..])
            }
        };
        for (operator, keys) in node
            .get("Condition")
            .map(&mut known_members)
            .transpose()?
            .unwrap_or_default()
        {
            let mut conditions = Vec::new();
            for (key, values) in known_members(keys)? {
                conditions.push(Condition::new(operator, key, texts(values, value)?));
            }
            unclear::doubt_repeated_keys(&mut conditions);
            statement.conditions.append(&mut conditions);
        }
        unclear::doubt_malformed_deny(&mut statement, node);
        Ok(statement)
    }

    /// Otherwise it is only about other services.
    fn matters(&self) -> bool {
        self.actions.is_negated || !self.actions.listed.is_empty()
    }

    /// Whether it is about an action, which is in lower case.
    pub(crate) fn covers(&self, action: &str) -> Truth {
        self.actions
            .test(|pattern| action_pattern(pattern).matches(Syntax::Wildcards, action))
    }

    /// The same for each action of the catalogue.
    pub(crate) fn in_catalogue(&self) -> &[Truth] {
        self.in_catalogue.get_or_init(|| {
            let mut covered = vec![Truth::No; catalogue::all().len()];
            for text in &self.actions.listed {
                for (index, matches) in catalogued(text) {
                    covered
                        .get_mut(index)
                        .into_iter()
                        .for_each(|truth| *truth = truth.or(matches));
                }
            }
            covered
                .into_iter()
                .map(|truth| truth.negated_if(self.actions.is_negated))
                .collect()
        })
    }

    /// The actions of S3 that it allows by name, and that the catalogue lacks.
    pub(crate) fn unknown_actions(&self) -> &[String] {
        self.unknown_actions.get_or_init(|| {
            if self.effect == Effect::Deny || self.actions.is_negated {
                return Vec::new();
            }
            let is_known = |(index, _)| {
                catalogue::all()
                    .get(index)
                    .is_some_and(catalogue::Action::is_known)
            };
            let mut unknown = Vec::new();
            for text in &self.actions.listed {
                let is_of_s3 = text
                    .get(..2)
                    .is_some_and(|start| start.eq_ignore_ascii_case("s3"));
                if is_of_s3 && !catalogued(text).any(is_known) {
                    unknown.push(hole::shown(text).replace(['*', '?'], "X"));
                }
            }
            unknown
        })
    }

    /// Whether it may be about an action on a plain bucket or on its objects.
    pub(crate) fn is_about_buckets(&self) -> bool {
        let mut actions = catalogue::all().iter().zip(self.in_catalogue());
        actions.any(|(action, covers)| *covers != Truth::No && action.names_bucket())
            || !self.unknown_actions().is_empty()
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let resources = self
            .resources
            .iter()
            .flat_map(|resources| &resources.listed);
        resources.chain(
            self.conditions
                .iter()
                .flat_map(|condition| &condition.values),
        )
    }

    pub(crate) fn excerpt(&self) -> Option<Arc<Excerpt>> {
        self.excerpt
            .get_or_init(|| {
                self.origin
                    .as_ref()
                    .map(|origin| Arc::new(Excerpt::of(origin)))
            })
            .clone()
    }
}

/// The rest of such a statement is not read, so a mistake or a repeated key in it does not matter.
fn is_about_other_services(statement: &Node) -> bool {
    let is_of_another = |action: &Node| action.text().is_some_and(|text| !catalogue::is_kept(text));
    let mut has_action = false;
    for (key, value) in statement.members_as_written().unwrap_or_default() {
        if key == "NotAction" || (key == "Action" && !value.items().iter().all(is_of_another)) {
            return false;
        }
        has_action |= key == "Action";
    }
    has_action
}

fn action_pattern(text: &str) -> Pattern {
    Template::new(text.to_lowercase(), false)
        .fill(&Context::default(), false)
        .unwrap_or(Pattern::of("*"))
}

/// The actions of the catalogue that a pattern may match, by their places in it.
fn catalogued(text: &str) -> impl Iterator<Item = (usize, Truth)> {
    let pattern = action_pattern(text);
    let start = pattern
        .spelled()
        .split(['*', '?'])
        .next()
        .unwrap_or_default()
        .to_owned();
    catalogue::starting_with(&start)
        .map(move |(index, action)| {
            (
                index,
                pattern.matches(Syntax::Wildcards, &action.lower_case),
            )
        })
        .filter(|(_, matches)| *matches != Truth::No)
}

impl<T> Choice<T> {
    pub fn test(&self, matches: impl Fn(&T) -> Truth) -> Truth {
        Truth::any(self.listed.iter().map(matches)).negated_if(self.is_negated)
    }
}

fn principals(node: &Node) -> Result<Vec<String>> {
    let principal = |text: &str| Some(hole::for_placeholders(text));
    if node
        .text()
        .is_some_and(|text| text == "*" || hole::is_in(text))
    {
        return texts(node, principal);
    }
    only(node, &["AWS", "Service", "Federated", "CanonicalUser"])?;
    // A canonical id names an account, but nothing here can tell which.
    let kinds = ["AWS", "CanonicalUser"]
        .into_iter()
        .filter_map(|kind| node.get(kind));
    Ok(kinds
        .map(|list| texts(list, principal))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

fn choice<T>(
    statement: &Node,
    name: &str,
    read: impl Fn(&Node) -> Result<Vec<T>>,
) -> Result<Option<Choice<T>>> {
    match (statement.get(name), statement.get(&format!("Not{name}"))) {
        (Some(_), Some(second)) => Err(second.error(
            format_args!("the statement has both {name} and Not{name}"),
            "keep one",
        )),
        (plain, not) => plain
            .or(not)
            .map(|list| {
                Ok(Choice {
                    listed: read(list)?,
                    is_negated: not.is_some(),
                })
            })
            .transpose(),
    }
}

fn texts<T>(list: &Node, convert: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let read = |item: &Node| {
        item.text()
            .map(&convert)
            .ok_or_else(|| item.error("this is not a string", "write a string or a list of them"))
    };
    list.items()
        .iter()
        .filter_map(|item| read(item).transpose())
        .collect()
}

fn members(node: &Node) -> Result<&[(String, Node)]> {
    node.members().ok_or_else(|| not_an_object(node))
}

fn not_an_object(node: &Node) -> Error {
    node.error("this is not an object", "write it in { }")
}

fn only(node: &Node, keys: &[&str]) -> Result<()> {
    // A repeated key matters only once it is looked up.
    let members = node
        .members_as_written()
        .ok_or_else(|| not_an_object(node))?;
    match members
        .iter()
        .find(|(key, value)| !keys.contains(&key.as_str()) || matches!(value.value, Value::Null))
    {
        Some((key, value)) if keys.contains(&key.as_str()) => Err(value.error(
            format_args!("{key} has no value"),
            "give it one, or leave it out",
        )),
        Some((key, value)) => Err(value.error(
            format_args!("\"{key:.80}\" is unknown here"),
            format!("use {}, in that letter case", keys.join(", ")),
        )),
        None => Ok(()),
    }
}
