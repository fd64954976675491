//! The resources of a plan or a state, with a hole for each value that is known only after the apply.

use std::collections::{BTreeSet, HashMap};

use s3diode_types::Result;

use super::awscc::{self, Renames};
use crate::tree::Value;
use crate::{Node, hole};

pub struct Resource<'a> {
    pub address: String,
    /// The steps of its module's address, such as `module` and `net["a"]`.
    pub module: Vec<String>,
    /// As the configuration calls it: `aws_subnet.private`, or `data.aws_region.here`.
    pub name: String,
    /// A type of the `awscc` provider is read as the same type of `aws`, and so are its attributes.
    pub kind: &'a str,
    renames: Renames,
    pub is_data: bool,
    /// At the place of the whole resource.
    pub values: Node,
    /// Its block in the configuration, which only a plan has.
    pub block: Option<&'a Node>,
    pub exists_already: bool,
}

pub struct Resources<'a> {
    document: &'a Node,
    pub all: Vec<Resource<'a>>,
    /// The types of which a plan destroys one.
    pub destroyed: BTreeSet<&'a str>,
    /// The blocks of each module that has come up, by their addresses. A module's steps have no indexes here.
    blocks: HashMap<Vec<String>, HashMap<&'a str, &'a Node>>,
}

impl<'a> Resources<'a> {
    pub fn of(document: &'a Node) -> Result<Self> {
        let mut resources = Self {
            document,
            all: Vec::new(),
            destroyed: BTreeSet::new(),
            blocks: HashMap::new(),
        };
        let mut changes = HashMap::new();
        // A deposed object has the address of the one that replaces it.
        for one in document
            .list("resource_changes")
            .iter()
            .filter(|one| one.get("deposed").is_none())
        {
            let change = one.required("change")?;
            changes.insert(one.required_text("address")?, change);
            resources.destroyed.extend(
                one.text_of("type")
                    .filter(|_| change.get("after").is_none()),
            );
        }
        if let Some(root) = ["planned_values", "values"]
            .iter()
            .find_map(|key| document.at(&[key, "root_module"]))
        {
            for one in in_module(root) {
                let address = one.required_text("address")?;
                resources.add(
                    address,
                    one,
                    one.required("values").unwrap_or(one),
                    changes.get(address).copied(),
                )?;
            }
            return Ok(resources);
        }
        for one in document.list("resource_changes") {
            if let Some(after) = one.at(&["change", "after"]) {
                resources.add(one.required_text("address")?, one, after, one.get("change"))?;
            }
        }
        // The state file itself.
        for one in document.list("resources") {
            let mode = one.text_of("mode").filter(|mode| *mode == "data");
            let steps = [
                one.text_of("module"),
                mode,
                one.text_of("type"),
                one.text_of("name"),
            ];
            let name = Vec::from_iter(steps.into_iter().flatten()).join(".");
            for instance in one
                .list("instances")
                .iter()
                .filter(|instance| instance.get("deposed").is_none())
            {
                let index = instance
                    .text_of("index_key")
                    .map(|key| format!("[{key}]"))
                    .unwrap_or_default();
                resources.add(
                    &format!("{name}{index}"),
                    one,
                    instance.required("attributes")?,
                    None,
                )?;
            }
        }
        Ok(resources)
    }

    fn add(
        &mut self,
        address: &str,
        entry: &'a Node,
        values: &Node,
        change: Option<&Node>,
    ) -> Result<()> {
        let (kind, renames) = awscc::translated(entry.required_text("type")?);
        let is_data = entry.text_of("mode") == Some("data");
        // In a state file, one entry holds all the instances of a resource.
        let entry_or_instance = if entry.get("instances").is_some() {
            values
        } else {
            entry
        };
        entry_or_instance.origin.name_resource(address);
        let mut module = steps(address);
        let own = module.split_off(module.len().saturating_sub(if is_data { 3 } else { 2 }));
        let name = Vec::from_iter(own.iter().map(|step| without_index(step))).join(".");
        let block = self.block(&module, &name);
        let expressions = block.and_then(|block| block.get("expressions"));

        let unknown = change.and_then(|change| change.get("after_unknown"));
        let mut members = match filled(Some(values), unknown, entry, address).value {
            Value::Map(members) => members,
            _ => {
                return Err(entry.error(
                    "this resource has no values",
                    "give the output of `terraform show -json`",
                ));
            }
        };
        // What the provider computes because the configuration is silent was not set.
        let is_unset =
            |key: &str| block.is_some() && expressions.is_none_or(|all| all.get(key).is_none());
        members.retain(|(key, _)| !(unknown.is_some_and(|all| all.is_set(key)) && is_unset(key)));
        for (key, _) in expressions.and_then(Node::members).unwrap_or_default() {
            if members.iter().all(|(known, _)| known != key) {
                members.push((
                    key.clone(),
                    entry.with(Value::Text(hole::new(&format!("{address}.{key}")))),
                ));
            }
        }
        for (key, _) in &mut members {
            if let Some((_, name)) = renames.iter().find(|(its, _)| its == key) {
                *key = (*name).to_owned();
            }
        }
        self.all.push(Resource {
            address: address.to_owned(),
            module,
            name,
            kind,
            renames,
            is_data,
            values: entry_or_instance.with(Value::Map(members)),
            block,
            exists_already: change.is_some_and(|change| change.get("before").is_some()),
        });
        Ok(())
    }

    fn block(&mut self, module: &[String], name: &str) -> Option<&'a Node> {
        let key = Vec::from_iter(module.iter().map(|step| without_index(step).to_owned()));
        if !self.blocks.contains_key(&key) {
            let mut blocks = HashMap::new();
            for block in self.configuration(module)?.list("resources") {
                blocks.extend(block.text_of("address").map(|address| (address, block)));
            }
            self.blocks.insert(key.clone(), blocks);
        }
        self.blocks.get(&key)?.get(name).copied()
    }

    /// The call of the module at these steps, in the module above it.
    pub fn call(&self, module: &[String]) -> Option<&'a Node> {
        let [above @ .., _, name] = module else {
            return None;
        };
        self.configuration(above)?
            .at(&["module_calls", without_index(name)])
    }

    pub fn configuration(&self, module: &[String]) -> Option<&'a Node> {
        let root = self.document.at(&["configuration", "root_module"]);
        module
            .iter()
            .skip(1)
            .step_by(2)
            .try_fold(root?, |above, name| {
                above.at(&["module_calls", without_index(name), "module"])
            })
    }
}

impl Resource<'_> {
    pub fn expression(&self, key: &str) -> Option<&Node> {
        let written = self
            .renames
            .iter()
            .find(|(_, name)| *name == key)
            .map_or(key, |(its, _)| its);
        self.block?.at(&["expressions", written])
    }

    pub fn known(&self, key: &str) -> Option<&str> {
        self.values.text_of(key).filter(|text| !hole::is_in(text))
    }
}

pub fn in_module(module: &Node) -> Vec<&Node> {
    module
        .list("resources")
        .iter()
        .chain(module.list("child_modules").iter().flat_map(in_module))
        .collect()
}

/// `unknown` has the form of `value`, with `true` where that lacks something.
fn filled(value: Option<&Node>, unknown: Option<&Node>, at: &Node, path: &str) -> Node {
    let at = value.unwrap_or(at);
    at.with(
        match (
            value.map(|node| &node.value),
            unknown.map(|node| &node.value),
        ) {
            (_, Some(Value::Text(flag))) if flag == "true" => Value::Text(hole::new(path)),
            (Some(Value::List(items)), Some(Value::List(flags))) => {
                let item = |index| {
                    filled(
                        items.get(index),
                        flags.get(index),
                        at,
                        &format!("{path}[{index}]"),
                    )
                };
                Value::List((0..items.len().max(flags.len())).map(item).collect())
            }
            (None | Some(Value::Null), Some(Value::List(flags))) if !flags.is_empty() => {
                Value::Text(hole::new(path))
            }
            (Some(Value::Map(members)), Some(Value::Map(flags))) => {
                let values =
                    HashMap::<_, _>::from_iter(members.iter().map(|(key, value)| (key, value)));
                let flags = HashMap::<_, _>::from_iter(flags.iter().map(|(key, flag)| (key, flag)));
                let member = |key: &&String| {
                    let (value, flag) = (values.get(key).copied(), flags.get(key).copied());
                    (
                        (*key).clone(),
                        filled(value, flag, at, &format!("{path}.{key}")),
                    )
                };
                Value::Map(
                    BTreeSet::from_iter(values.keys().chain(flags.keys()))
                        .into_iter()
                        .map(member)
                        .collect(),
                )
            }
            (value, _) => value.cloned().unwrap_or(Value::Null),
        },
    )
}

/// An address, split at the dots that are not inside an index.
pub fn steps(address: &str) -> Vec<String> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_end = |character| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        character == '.' && !is_quoted
    };
    address.split(is_end).map(str::to_owned).collect()
}

pub fn without_index(step: &str) -> &str {
    step.split('[').next().unwrap_or(step)
}
