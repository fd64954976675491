//! A template's functions, evaluated as far as the template goes. The rest become holes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use s3diode_types::{ErrorKind, Result};

use super::super::{ANY_REGION, Inventory, is_real};
use crate::tree::Value;
use crate::{Node, Truth, hole};

/// What the functions of one template may produce, in bytes of memory.
const MAX_PRODUCED: usize = 256 << 20;
const MAX_NESTING: usize = 200;

pub struct Template<'a> {
    document: &'a Node,
    inventory: &'a Inventory,
    given: &'a BTreeMap<String, String>,
    /// The members of Parameters, Resources and Conditions, by section and name.
    sections: HashMap<(&'a str, &'a str), &'a Node>,
    /// The parameters that were taken at their defaults.
    pub defaults: RefCell<BTreeSet<String>>,
    produced: Cell<usize>,
    nesting: Cell<usize>,
}

impl<'a> Template<'a> {
    pub fn new(
        document: &'a Node,
        inventory: &'a Inventory,
        given: &'a BTreeMap<String, String>,
    ) -> Self {
        let mut sections = HashMap::new();
        for section in ["Parameters", "Resources", "Conditions"] {
            let members = document.get(section).and_then(Node::members);
            for (name, node) in members.unwrap_or_default() {
                sections.insert((section, name.as_str()), node);
            }
        }
        Self {
            document,
            inventory,
            given,
            sections,
            defaults: RefCell::default(),
            produced: Cell::new(0),
            nesting: Cell::new(0),
        }
    }

    /// The value with its functions evaluated.
    pub fn evaluate(&self, node: &Node) -> Result<Node> {
        let value = self.nested(node, || self.expand(node))?;
        let text = value.text().unwrap_or_default();
        self.spend(node, text.len())?;
        if text.contains("{{resolve:") {
            let name = format!("the dynamic reference at line {}", node.origin.line());
            return Ok(node.with(Value::Text(self.unique(&name))));
        }
        Ok(value)
    }

    fn expand(&self, node: &Node) -> Result<Node> {
        if let Some((function, argument)) = node.function() {
            if let Some(value) = self.call(function, argument)? {
                return Ok(value);
            }
            let name = format!("{function} at line {}", node.origin.line());
            return Ok(node.with(Value::Text(self.unique(&name))));
        }
        match &node.value {
            Value::Map(_) if node.get("Fn::Transform").is_some() => {
                Ok(node.with(Value::Text(self.unique("a macro"))))
            }
            Value::Map(_) => node.map_members(|value| self.evaluate(value)),
            Value::List(items) => {
                let mut evaluated = Vec::new();
                for item in items {
                    let item = self.evaluate(item)?;
                    if !matches!(item.value, Value::Null) {
                        evaluated.push(item);
                    }
                }
                Ok(node.with(Value::List(evaluated)))
            }
            Value::Null | Value::Text(_) => Ok(node.clone()),
        }
    }

    /// Whether the condition of that name holds.
    pub fn holds(&self, name: &Node) -> Result<Truth> {
        let found = name
            .text()
            .and_then(|name| self.sections.get(&("Conditions", name)));
        match found {
            Some(condition) => self.truth(condition),
            None => Ok(Truth::Maybe),
        }
    }

    fn truth(&self, node: &Node) -> Result<Truth> {
        self.nested(node, || {
            let Some([(name, argument)]) = node.members() else {
                return Ok(Truth::Maybe);
            };
            let each = || {
                argument
                    .items()
                    .iter()
                    .map(|operand| self.truth(operand))
                    .collect::<Result<Vec<_>>>()
            };
            Ok(match (name.as_str(), argument.items()) {
                ("Condition", _) => self.holds(argument)?,
                ("Fn::And", _) => Truth::all(each()?),
                ("Fn::Or", _) => Truth::any(each()?),
                ("Fn::Not", _) => !Truth::all(each()?),
                ("Fn::Equals", [left, right]) => {
                    match (self.real_text(left)?, self.real_text(right)?) {
                        (Some(left), Some(right)) => Truth::from(left == right),
                        _ => Truth::Maybe,
                    }
                }
                _ => Truth::Maybe,
            })
        })
    }

    /// The result of a function, or `None` if it is not known.
    fn call(&self, function: &str, argument: &Node) -> Result<Option<Node>> {
        match (function, argument.items()) {
            ("Ref", _) => match argument.text() {
                Some(name) => self.reference(name, argument).map(Some),
                None => Ok(None),
            },
            ("Fn::GetAtt", parts) => match all_texts(parts) {
                Some(path) => self.reference(&path.join("."), argument).map(Some),
                None => Ok(None),
            },
            ("Fn::Sub", [format, rest @ ..]) => {
                let Some(format) = format.text() else {
                    return Ok(None);
                };
                let text = self.substitute(format, rest.first(), argument)?;
                Ok(Some(argument.with(Value::Text(text))))
            }
            ("Fn::Join", [separator, list]) => self.join(separator, list, argument),
            ("Fn::Split", [separator, whole]) => self.split(separator, whole, argument),
            ("Fn::Select", [index, list]) => self.select(index, list),
            ("Fn::If", [condition, yes, no]) => match self.holds(condition)? {
                Truth::Yes => self.evaluate(yes).map(Some),
                Truth::No => self.evaluate(no).map(Some),
                Truth::Maybe => {
                    let condition = condition.text().unwrap_or_default();
                    let line = argument.origin.line();
                    let unknown = self.unique(&format!("the choice by {condition} at line {line}"));
                    Ok(Some(argument.with(Value::Text(unknown))))
                }
            },
            ("Fn::FindInMap", keys @ [_, _, _]) => self.find_in_map(keys),
            ("Fn::ImportValue", _) => self.import(argument),
            _ => Ok(None),
        }
    }

    fn join(&self, separator: &Node, list: &Node, at: &Node) -> Result<Option<Node>> {
        let list = self.evaluate(list)?;
        self.spend(
            at,
            list.items().len() * separator.text().map_or(0, str::len),
        )?;
        match (all_texts(list.items()), separator.text()) {
            (Some(parts), Some(separator)) => Ok(Some(at.with(Value::Text(parts.join(separator))))),
            _ => Ok(None),
        }
    }

    fn split(&self, separator: &Node, whole: &Node, at: &Node) -> Result<Option<Node>> {
        let whole = self.evaluate(whole)?;
        let (Some(whole), Some(separator)) = (whole.text(), separator.text()) else {
            return Ok(None);
        };
        // A hole may contain the separator.
        if hole::is_in(whole) {
            return Ok(None);
        }
        self.spend(at, whole.matches(separator).count() * size_of::<Node>())?;
        let parts = whole
            .split(separator)
            .map(|part| at.with(Value::Text(part.to_owned())));
        Ok(Some(at.with(Value::List(parts.collect()))))
    }

    fn select(&self, index: &Node, list: &Node) -> Result<Option<Node>> {
        let index = self.real_text(index)?;
        let list = self.evaluate(list)?;
        if let Some(index) = index
            && let Ok(index) = index.parse()
            && let Value::List(items) = list.value
        {
            return Ok(items.into_iter().nth(index));
        }
        Ok(None)
    }

    fn find_in_map(&self, keys: &[Node]) -> Result<Option<Node>> {
        let mut path = Vec::new();
        for key in keys {
            let Some(key) = self.real_text(key)? else {
                return Ok(None);
            };
            path.push(key);
        }
        let mut found = self.document.get("Mappings");
        for key in &path {
            found = found.and_then(|map| map.get(key));
        }
        found.map(|value| self.evaluate(value)).transpose()
    }

    fn import(&self, argument: &Node) -> Result<Option<Node>> {
        let name = self.evaluate(argument)?;
        let Some(name) = name.text() else {
            return Ok(None);
        };
        let value = match self.inventory.exports.get(name) {
            Some(Some(value)) => value.clone(),
            _ => self.hole(&format!("the export {name}")),
        };
        Ok(Some(argument.with(Value::Text(value))))
    }

    fn substitute(&self, format: &str, variables: Option<&Node>, at: &Node) -> Result<String> {
        let mut done = String::new();
        let mut rest = format;
        while let Some((before, inside)) = rest.split_once("${")
            && let Some((name, after)) = inside.split_once('}')
        {
            let value = match (
                name.strip_prefix('!'),
                variables.and_then(|all| all.get(name)),
            ) {
                (Some(literal), _) => at.with(Value::Text(format!("${{{literal}}}"))),
                (None, Some(value)) => self.evaluate(value)?,
                (None, None) => self.reference(name, at)?,
            };
            let value = match value.text() {
                Some(text) => text.to_owned(),
                None => self.unique(name),
            };
            self.spend(at, value.len())?;
            done.extend([before, &value]);
            rest = after;
        }
        Ok(done + rest)
    }

    /// What a reference to a resource, or to an attribute of it, evaluates to.
    pub fn text_of(&self, path: &str, at: &Node) -> Result<String> {
        Ok(self
            .reference(path, at)?
            .text()
            .unwrap_or_default()
            .to_owned())
    }

    /// The value of `Name`, or of `Name.Attribute`.
    fn reference(&self, path: &str, at: &Node) -> Result<Node> {
        let text = |text: &str| at.with(Value::Text(text.to_owned()));
        let (name, attribute) = path.split_once('.').unwrap_or((path, ""));
        if let Some(resource) = self.sections.get(&("Resources", name)) {
            return self.nested(at, || Ok(text(&self.attribute(name, resource, attribute)?)));
        }
        let declared = self.sections.get(&("Parameters", name));
        let kind = declared
            .and_then(|parameter| parameter.text_of("Type"))
            .unwrap_or_default();
        let mut default = declared.and_then(|parameter| parameter.get("Default")?.text());
        // For a parameter from Parameter Store, the default only says where to look the value up.
        if kind.starts_with("AWS::SSM::") {
            default = None;
        }
        let value = match (self.given.get(name), default, name) {
            (Some(given), ..) => given,
            (_, Some(default), _) => {
                self.defaults.borrow_mut().insert(name.to_owned());
                default
            }
            (.., "AWS::NoValue") => return Ok(at.with(Value::Null)),
            (.., "AWS::AccountId") => &self.inventory.home.account,
            (.., "AWS::Partition") => &self.inventory.home.partition,
            (.., "AWS::Region") => ANY_REGION,
            (.., "AWS::URLSuffix") => "amazonaws.com",
            _ => return Ok(text(&self.hole(&format!("the parameter {name}")))),
        };
        if kind != "CommaDelimitedList" && !kind.starts_with("List<") {
            return Ok(text(value));
        }
        self.spend(at, value.len() * size_of::<Node>())?;
        Ok(at.with(Value::List(
            value.split(',').map(|item| text(item.trim())).collect(),
        )))
    }

    fn attribute(&self, label: &str, resource: &Node, attribute: &str) -> Result<String> {
        let property = |key| {
            let value = resource
                .at(&["Properties", key])
                .map(|value| self.evaluate(value))
                .transpose()?;
            Ok::<_, s3diode_types::Error>(value.as_ref().and_then(Node::text).map(str::to_owned))
        };
        let name = |key| {
            let known = property(key)?.filter(|name| !name.is_empty() && !hole::is_in(name));
            Ok::<_, s3diode_types::Error>(
                known.unwrap_or_else(|| self.inventory.made_up(&label.to_lowercase())),
            )
        };
        let kind = resource.text_of("Type").unwrap_or_default();
        Ok(match (kind, attribute) {
            ("AWS::IAM::Role", "") => name("RoleName")?,
            ("AWS::IAM::Role", "Arn") => self
                .inventory
                .role_arn(property("Path")?.as_deref(), &name("RoleName")?),
            ("AWS::IAM::ManagedPolicy", "" | "PolicyArn") => {
                self.inventory.policy_arn(&name("ManagedPolicyName")?)
            }
            ("AWS::S3::Bucket", "") => name("BucketName")?,
            ("AWS::S3::Bucket", "Arn") => {
                format!(
                    "arn:{}:s3:::{}",
                    self.inventory.home.partition,
                    name("BucketName")?
                )
            }
            (_, "")
            | ("AWS::EC2::VPCEndpoint", "Id")
            | ("AWS::EC2::VPC", "VpcId")
            | ("AWS::EC2::Subnet", "SubnetId")
            | ("AWS::EC2::RouteTable", "RouteTableId") => self.hole(label),
            _ => self.hole(&format!("{label}.{attribute}")),
        })
    }

    /// A text with nothing made up in it, as a comparison needs.
    fn real_text(&self, node: &Node) -> Result<Option<String>> {
        let value = self.evaluate(node)?;
        Ok(value.text().filter(|text| is_real(text)).map(str::to_owned))
    }

    fn hole(&self, name: &str) -> String {
        hole::new(&format!("{name} in {}", self.document.origin.file()))
    }

    fn unique(&self, name: &str) -> String {
        hole::unique(&format!("{name} in {}", self.document.origin.file()))
    }

    fn nested<T>(&self, at: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.spend(at, 0)?;
        if self.nesting.replace(self.nesting.get() + 1) > MAX_NESTING {
            return Err(at.error(
                "this refers to itself, or nests over 200 deep",
                "break the circle",
            ));
        }
        let done = work();
        self.nesting.set(self.nesting.get() - 1);
        done
    }

    fn spend(&self, at: &Node, bytes: usize) -> Result<()> {
        let cost = bytes.saturating_add(size_of::<Node>());
        self.produced.set(self.produced.get().saturating_add(cost));
        if self.produced.get() > MAX_PRODUCED {
            let error = at.error(
                "the template's functions expand to over 256 MiB",
                "simplify them",
            );
            return Err(error.with_kind(ErrorKind::Limit));
        }
        Ok(())
    }
}

/// The texts of the nodes, or `None` if any node is not a text.
fn all_texts(nodes: &[Node]) -> Option<Vec<&str>> {
    nodes.iter().map(Node::text).collect()
}
