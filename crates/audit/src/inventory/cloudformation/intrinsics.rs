//! A template's functions, evaluated as far as the template goes. The rest become holes.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};

use s3diode_types::Result;

use super::super::{ANY_ACCOUNT, ANY_REGION, GENERATED, Inventory};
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
        let sections = ["Parameters", "Resources", "Conditions"]
            .into_iter()
            .flat_map(|section| {
                let members = document
                    .get(section)
                    .and_then(Node::members)
                    .unwrap_or_default();
                members
                    .iter()
                    .map(move |(name, node)| ((section, name.as_str()), node))
            });
        let (defaults, produced, nesting) = Default::default();
        Self {
            document,
            inventory,
            given,
            sections: sections.collect(),
            defaults,
            produced,
            nesting,
        }
    }

    pub fn evaluate(&self, node: &Node) -> Result<Node> {
        let value = self.nested(node, || match (&node.value, node.function()) {
            (_, Some((name, argument))) => {
                let unknown = || self.unique(&format!("{name} at line {}", node.origin.line()));
                Ok(self
                    .call(name, argument)?
                    .unwrap_or_else(|| node.with(Value::Text(unknown()))))
            }
            (Value::Map(_), _) if node.get("Fn::Transform").is_none() => {
                node.map_members(|value| self.evaluate(value))
            }
            (Value::Map(_), _) => Ok(node.with(Value::Text(self.unique("a macro")))),
            (Value::List(items), _) => {
                let items = items.iter().map(|item| self.evaluate(item));
                let items = items.filter(|one| {
                    !matches!(
                        one,
                        Ok(Node {
                            value: Value::Null,
                            ..
                        })
                    )
                });
                Ok(node.with(Value::List(items.collect::<Result<_>>()?)))
            }
            _ => Ok(node.clone()),
        })?;
        self.spend(node, value.text().map_or(0, str::len))?;
        Ok(
            match value.text().filter(|text| text.contains("{{resolve:")) {
                Some(_) => node.with(Value::Text(self.unique(&format!(
                    "the dynamic reference at line {}",
                    node.origin.line()
                )))),
                None => value,
            },
        )
    }

    /// Whether the condition of that name holds.
    pub fn holds(&self, name: &Node) -> Result<Truth> {
        let found = name
            .text()
            .and_then(|name| self.sections.get(&("Conditions", name)));
        found.map_or(Ok(Truth::Maybe), |condition| self.truth(condition))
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
                    .map(|one| self.truth(one))
                    .collect::<Result<Vec<_>>>()
            };
            Ok(match (name.as_str(), argument.items()) {
                ("Condition", _) => self.holds(argument)?,
                ("Fn::And", _) => Truth::all(each()?),
                ("Fn::Or", _) => Truth::any(each()?),
                ("Fn::Not", _) => !Truth::all(each()?),
                ("Fn::Equals", [a, b]) => self
                    .real_text(a)?
                    .zip(self.real_text(b)?)
                    .map(|(a, b)| a == b)
                    .into(),
                _ => Truth::Maybe,
            })
        })
    }

    /// `None` for a value that is not known.
    fn call(&self, function: &str, argument: &Node) -> Result<Option<Node>> {
        let text = |text: String| argument.with(Value::Text(text));
        Ok(match (function, argument.items()) {
            ("Ref", _) => argument
                .text()
                .map(|name| self.reference(name, argument))
                .transpose()?,
            ("Fn::GetAtt", parts) => {
                let path = parts.iter().map(Node::text).collect::<Option<Vec<_>>>();
                path.map(|path| self.reference(&path.join("."), argument))
                    .transpose()?
            }
            ("Fn::Sub", [format, rest @ ..]) => format
                .text()
                .map(|format| self.substitute(format, rest.first(), argument))
                .transpose()?
                .map(text),
            ("Fn::Join", [separator, list]) => {
                let list = self.evaluate(list)?;
                let parts = list
                    .items()
                    .iter()
                    .map(Node::text)
                    .collect::<Option<Vec<_>>>();
                self.spend(
                    argument,
                    list.items().len() * separator.text().map_or(0, str::len),
                )?;
                parts
                    .zip(separator.text())
                    .map(|(parts, separator)| text(parts.join(separator)))
            }
            ("Fn::Split", [separator, whole]) => {
                let whole = self.evaluate(whole)?;
                let whole = whole
                    .text()
                    .filter(|whole| !hole::is_in(whole))
                    .zip(separator.text());
                self.spend(
                    argument,
                    whole.map_or(0, |(whole, at)| whole.matches(at).count()) * size_of::<Node>(),
                )?;
                whole.map(|(whole, at)| {
                    argument.with(Value::List(
                        whole.split(at).map(|one| text(one.into())).collect(),
                    ))
                })
            }
            ("Fn::Select", [index, list]) => {
                match (self.real_text(index)?, self.evaluate(list)?.value) {
                    (Some(index), Value::List(items)) => {
                        index.parse().ok().and_then(|at| items.into_iter().nth(at))
                    }
                    _ => None,
                }
            }
            ("Fn::If", [condition, yes, no]) => match self.holds(condition)? {
                Truth::Yes => Some(self.evaluate(yes)?),
                Truth::No => Some(self.evaluate(no)?),
                Truth::Maybe => Some(text(self.unique(&format!(
                    "the choice by {} at line {}",
                    condition.text().unwrap_or_default(),
                    argument.origin.line()
                )))),
            },
            ("Fn::FindInMap", keys @ [_, _, _]) => {
                let keys = keys
                    .iter()
                    .map(|key| self.real_text(key))
                    .collect::<Result<Option<Vec<_>>>>()?;
                let mappings = self.document.get("Mappings").zip(keys);
                let found = mappings
                    .and_then(|(all, keys)| keys.iter().try_fold(all, |node, key| node.get(key)));
                found.map(|found| self.evaluate(found)).transpose()?
            }
            ("Fn::ImportValue", _) => {
                self.evaluate(argument)?
                    .text()
                    .map(|name| match self.inventory.exports.get(name) {
                        Some(Some(value)) => text(value.clone()),
                        _ => text(self.hole(&format!("the export {name}"))),
                    })
            }
            _ => None,
        })
    }

    fn substitute(&self, format: &str, variables: Option<&Node>, at: &Node) -> Result<String> {
        let (mut done, mut rest) = (String::new(), format);
        while let Some((before, (name, after))) = rest
            .split_once("${")
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            let value = match (
                name.strip_prefix('!'),
                variables.and_then(|all| all.get(name)),
            ) {
                (Some(literal), _) => at.with(Value::Text(format!("${{{literal}}}"))),
                (None, Some(value)) => self.evaluate(value)?,
                (None, None) => self.reference(name, at)?,
            };
            let value = value
                .text()
                .map_or_else(|| self.unique(name), str::to_owned);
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
        // The default of one from Parameter Store is only where to look.
        let default = declared
            .and_then(|one| one.get("Default")?.text())
            .filter(|_| !kind.starts_with("AWS::SSM::"));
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
            value.split(',').map(|one| text(one.trim())).collect(),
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
        let is_real = |text: &&str| {
            !hole::is_in(text)
                && ![ANY_ACCOUNT, ANY_REGION, GENERATED]
                    .iter()
                    .any(|one| text.contains(one))
        };
        Ok(self
            .evaluate(node)?
            .text()
            .filter(is_real)
            .map(str::to_owned))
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
        self.produced.set(
            self.produced
                .get()
                .saturating_add(bytes)
                .saturating_add(size_of::<Node>()),
        );
        if self.produced.get() > MAX_PRODUCED {
            return Err(at.error(
                "the template's functions expand to over 256 MiB",
                "simplify them",
            ));
        }
        Ok(())
    }
}
