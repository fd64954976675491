//! A policy document, read strictly: a statement that is skipped could be the one that allows.

mod unclear;

use std::sync::{Arc, OnceLock};

use s3diode_types::{Error, Result};

use crate::condition::Condition;
use crate::pattern::{Pattern, Syntax, Template};
use crate::tree::Value;
use crate::wording::unknown_value;
use crate::{Context, Excerpt, Node, Origin, Truth, catalogue, hole};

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
    /// The statements that are only about other services are left out.
    pub statements: Vec<Statement>,
    /// Whether any statement allows, even one that is left out.
    pub(crate) has_allow: bool,
}

#[derive(Clone, Debug)]
pub struct Statement {
    /// `None` for a statement that stands for an assumption of the audit.
    pub origin: Option<Origin>,
    pub effect: Effect,
    /// The principals of the kind `AWS`. A policy that is attached to its principal has none.
    pub(crate) principals: Option<Choice<String>>,
    /// The actions of other services are left out.
    pub(crate) actions: Choice<String>,
    pub(crate) resources: Option<Choice<Template>>,
    pub(crate) conditions: Vec<Condition>,
    /// Why the statement may not be in force as it stands.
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

/// What a policy is attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Identity,
    Boundary,
    Scp,
    Rcp,
    Bucket,
    Endpoint,
    /// Not a policy, but the route or the setting that leads past the endpoint.
    Network,
}

/// An element, or its `Not` form.
#[derive(Clone, Debug)]
pub(crate) struct Choice<T> {
    pub listed: Vec<T>,
    pub is_negated: bool,
}

impl Policy {
    /// Reads a document, or a string that holds a document.
    pub fn read(document: &Node) -> Result<Self> {
        if let Some(text) = document.text() {
            return Self::read_string(document, text.trim());
        }
        only(document, &["Version", "Id", "Statement"])?;
        let mut has_variables = false;
        if let Some(version) = document.get("Version") {
            let text = version.text().unwrap_or_default();
            if let Some(reason) = hole::reason_in(text) {
                return Ok(Self::unknown(&document.origin, reason));
            }
            has_variables = match text {
                "2012-10-17" => true,
                "2008-10-17" => false,
                _ => return Err(version.error("this is no policy version", "write \"2012-10-17\"")),
            };
        }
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

    fn read_string(node: &Node, text: &str) -> Result<Self> {
        // IAM's API URL-encodes a document, whose opening brace is then `%7B`.
        if text
            .get(..3)
            .is_some_and(|start| start.eq_ignore_ascii_case("%7B"))
        {
            let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            return Self::read(&node.embedded(decoded.into_owned())?);
        }
        match (node.embedded(text.to_owned()), hole::name_in(text)) {
            (Ok(inner), _) if inner.text().is_none() => Self::read(&inner),
            (_, Some(name)) => Ok(Self::unknown(&node.origin, unknown_value(name))),
            (Ok(_), None) => Err(node.error("this is not a policy", "write one in { }")),
            (Err(error), None) => Err(error),
        }
    }

    pub(crate) fn allows(&self) -> impl Iterator<Item = &Statement> {
        self.statements
            .iter()
            .filter(|statement| statement.effect == Effect::Allow)
    }

    /// Checks that the policy has the form that its layer requires. AWS would not put a policy of
    /// another form in force.
    pub(crate) fn attached_as(mut self, layer: Layer) -> Result<Self> {
        let names_principals = matches!(layer, Layer::Bucket | Layer::Endpoint | Layer::Rcp);
        for statement in &mut self.statements {
            if statement.doubt.is_some() {
                continue;
            }
            let lacking = match (
                &statement.principals,
                &statement.resources,
                &statement.origin,
            ) {
                (Some(_), _, Some(origin)) if !names_principals => {
                    let help = "give it with --endpoint-policy, --bucket-policy or --rcp";
                    return Err(Error::invalid(format!(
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

    /// A policy that allows everything to everyone.
    pub(crate) fn open(origin: Option<&Origin>) -> Self {
        Self {
            statements: vec![Statement::open(origin)],
            has_allow: true,
        }
    }

    /// A policy that may allow everything.
    pub(crate) fn unknown(origin: &Origin, reason: String) -> Self {
        Self::open(Some(origin)).doubted(&reason)
    }

    /// The same policy, marked as perhaps not in force.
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
        let reason_if_unknown = |node: &Node| node.text().and_then(hole::reason_in);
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
        let action = |text: &str| {
            if catalogue::is_kept(text) {
                Some(unclear::action(text))
            } else {
                None
            }
        };
        statement.actions = choice(node, "Action", |list| texts(list, action))?
            .ok_or_else(|| node.error("the statement has no Action", "add Action or NotAction"))?;

        statement.principals = choice(node, "Principal", principals)?;
        let resource = |text: &str| Some(Template::new(unclear::resource(text), has_variables));
        statement.resources = choice(node, "Resource", |list| texts(list, resource))?;

        if let Some(block) = node.get("Condition") {
            statement.read_conditions(block, has_variables)?;
        }
        unclear::doubt_malformed_deny(&mut statement, node);
        Ok(statement)
    }

    fn read_conditions(&mut self, block: &Node, has_variables: bool) -> Result<()> {
        let value = |text: &str| Some(Template::new(hole::for_placeholders(text), has_variables));
        for (operator, keys) in self.members_or_doubt(block)? {
            let mut conditions = Vec::new();
            for (key, values) in self.members_or_doubt(keys)? {
                conditions.push(Condition::new(operator, key, texts(values, value)?));
            }
            unclear::doubt_repeated_keys(&mut conditions);
            self.conditions.append(&mut conditions);
        }
        Ok(())
    }

    /// The members of an object. If the whole object is unknown, it has none and the statement is
    /// in doubt.
    fn members_or_doubt<'n>(&mut self, node: &'n Node) -> Result<&'n [(String, Node)]> {
        if let Some(reason) = node.text().and_then(hole::reason_in) {
            self.doubt = Some(reason);
            return Ok(&[]);
        }
        node.members().ok_or_else(|| not_an_object(node))
    }

    /// False if the statement is only about other services.
    fn matters(&self) -> bool {
        self.actions.is_negated || !self.actions.listed.is_empty()
    }

    /// Whether the statement is about the lower-case action.
    pub(crate) fn covers(&self, action: &str) -> Truth {
        self.actions
            .test(|pattern| action_pattern(pattern).matches(Syntax::Wildcards, action))
    }

    /// What [`Self::covers`] says for each action of the catalogue.
    pub(crate) fn in_catalogue(&self) -> &[Truth] {
        self.in_catalogue.get_or_init(|| {
            let mut covered = vec![Truth::No; catalogue::all().len()];
            for text in &self.actions.listed {
                for (index, matches) in catalogued(text) {
                    if let Some(truth) = covered.get_mut(index) {
                        *truth = truth.or(matches);
                    }
                }
            }
            covered
                .into_iter()
                .map(|truth| truth.negated_if(self.actions.is_negated))
                .collect()
        })
    }

    /// The actions of S3 that the statement allows by name, and that the catalogue lacks.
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

    /// Whether the statement may be about an action on a plain bucket or on its objects.
    pub(crate) fn is_about_buckets(&self) -> bool {
        let mut actions = catalogue::all().iter().zip(self.in_catalogue());
        actions.any(|(action, covers)| *covers != Truth::No && action.names_bucket())
            || !self.unknown_actions().is_empty()
    }

    /// The statement's resources and the values of its conditions.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let values = self
            .conditions
            .iter()
            .flat_map(|condition| &condition.values);
        self.listed_resources().chain(values)
    }

    /// The items of `Resource` or of `NotResource`.
    pub(crate) fn listed_resources(&self) -> impl Iterator<Item = &Template> {
        self.resources
            .iter()
            .flat_map(|resources| &resources.listed)
    }

    /// The condition keys that the statement uses as variables, as they are spelled.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.templates().flat_map(Template::variables)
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

/// Whether every action of the statement is another service's. The rest of the statement is then
/// not read, so a mistake or a repeated key there does not matter.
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

/// The actions of the catalogue that a pattern may match, by their indexes in it.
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
    let mut principals = Vec::new();
    for kind in ["AWS", "CanonicalUser"] {
        if let Some(list) = node.get(kind) {
            principals.extend(texts(list, principal)?);
        }
    }
    Ok(principals)
}

/// Reads the element `name` or its `Not` form. `None` if the statement has neither.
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
        (Some(list), None) => Ok(Some(Choice {
            listed: read(list)?,
            is_negated: false,
        })),
        (None, Some(list)) => Ok(Some(Choice {
            listed: read(list)?,
            is_negated: true,
        })),
        (None, None) => Ok(None),
    }
}

/// Converts a string, or each string of a list. A string is left out if `convert` gives `None`.
fn texts<T>(list: &Node, convert: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let mut converted = Vec::new();
    for item in list.items() {
        let Some(text) = item.text() else {
            return Err(item.error("this is not a string", "write a string or a list of them"));
        };
        converted.extend(convert(text));
    }
    Ok(converted)
}

fn not_an_object(node: &Node) -> Error {
    node.error("this is not an object", "write it in { }")
}

/// Checks that the node is an object with no other keys than these, and with a value for each key
/// that it has.
fn only(node: &Node, keys: &[&str]) -> Result<()> {
    // A repeated key matters only once it is looked up.
    let members = node
        .members_as_written()
        .ok_or_else(|| not_an_object(node))?;
    for (key, value) in members {
        if !keys.contains(&key.as_str()) {
            let help = format!("use {}, in that letter case", keys.join(", "));
            return Err(value.error(format_args!("\"{key:.80}\" is unknown here"), help));
        }
        if matches!(value.value, Value::Null) {
            return Err(value.error(
                format_args!("{key} has no value"),
                "give it one, or leave it out",
            ));
        }
    }
    Ok(())
}
