//! The resources of a plan or a state, with a hole for each value that is known only after the
//! apply.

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
    /// The attributes, with the origin of the whole resource.
    pub values: Node,
    /// Its block in the configuration, which only a plan has.
    pub block: Option<&'a Node>,
    pub exists_already: bool,
}

pub struct Resources<'a> {
    document: &'a Node,
    pub all: Vec<Resource<'a>>,
    /// The type of each resource that a plan destroys.
    pub destroyed: BTreeSet<&'a str>,
    /// The blocks of each module that has come up, by their addresses. A module's steps have no
    /// indexes here.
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
        for entry in document
            .list("resource_changes")
            .iter()
            .filter(|entry| entry.get("deposed").is_none())
        {
            let change = entry.required("change")?;
            changes.insert(entry.required_text("address")?, change);
            if change.get("after").is_none()
                && let Some(kind) = entry.text_of("type")
            {
                resources.destroyed.insert(kind);
            }
        }
        if let Some(root) = ["planned_values", "values"]
            .iter()
            .find_map(|key| document.at(&[key, "root_module"]))
        {
            for entry in in_module(root) {
                let address = entry.required_text("address")?;
                resources.add(
                    address,
                    entry,
                    entry.required("values").unwrap_or(entry),
                    changes.get(address).copied(),
                )?;
            }
            return Ok(resources);
        }
        for entry in document.list("resource_changes") {
            if let Some(after) = entry.at(&["change", "after"]) {
                resources.add(
                    entry.required_text("address")?,
                    entry,
                    after,
                    entry.get("change"),
                )?;
            }
        }
        // The state file itself.
        for entry in document.list("resources") {
            let mode = entry.text_of("mode").filter(|mode| *mode == "data");
            let steps = [
                entry.text_of("module"),
                mode,
                entry.text_of("type"),
                entry.text_of("name"),
            ];
            let name = Vec::from_iter(steps.into_iter().flatten()).join(".");
            for instance in entry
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
                    entry,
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
        let Value::Map(mut members) = filled(Some(values), unknown, entry, address).value else {
            let help = "give the output of `terraform show -json`";
            return Err(entry.error("this resource has no values", help));
        };
        // A value that the provider computes, because the configuration does not mention it, counts
        // as not set.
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
            if let Some((_, name)) = renames.iter().find(|(written, _)| written == key) {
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
            .map_or(key, |(written, _)| written);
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

/// The value with a hole for each part that is known only after the apply. `unknown` has the form
/// of `value`, with `true` at each such part.
fn filled(value: Option<&Node>, unknown: Option<&Node>, at: &Node, path: &str) -> Node {
    let at = value.unwrap_or(at);
    let known = value.map(|node| &node.value);
    let flags = unknown.map(|node| &node.value);
    let value = match (known, flags) {
        (_, Some(Value::Text(flag))) if flag == "true" => Value::Text(hole::new(path)),
        (Some(Value::List(items)), Some(Value::List(flags))) => {
            let mut list = Vec::new();
            for index in 0..items.len().max(flags.len()) {
                let path = format!("{path}[{index}]");
                list.push(filled(items.get(index), flags.get(index), at, &path));
            }
            Value::List(list)
        }
        (None | Some(Value::Null), Some(Value::List(flags))) if !flags.is_empty() => {
            Value::Text(hole::new(path))
        }
        (Some(Value::Map(members)), Some(Value::Map(flags))) => {
            let values: HashMap<_, _> = members.iter().map(|(key, value)| (key, value)).collect();
            let flags: HashMap<_, _> = flags.iter().map(|(key, flag)| (key, flag)).collect();
            let keys: BTreeSet<_> = values.keys().chain(flags.keys()).copied().collect();
            let mut map = Vec::new();
            for key in keys {
                let value = values.get(key).copied();
                let flag = flags.get(key).copied();
                map.push((
                    key.clone(),
                    filled(value, flag, at, &format!("{path}.{key}")),
                ));
            }
            Value::Map(map)
        }
        _ => known.cloned().unwrap_or(Value::Null),
    };
    at.with(value)
}

/// An address, split at the dots that are not inside an index.
pub fn steps(address: &str) -> Vec<String> {
    let mut is_quoted = false;
    let mut is_escaped = false;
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
