//! Which resources a value that a plan lacks will come from.
//!
//! A plan gives an expression's references and not the expression. So a value that refers only to
//! resources of the right type is taken to be one of theirs, and any other is not known.

use std::collections::{BTreeSet, HashMap};

use super::resources::{Resource, Resources, steps, without_index};
use crate::Node;

/// Variables and outputs that one value may pass through.
const MAX_HOPS: usize = 1000;

pub struct References<'a> {
    resources: &'a Resources<'a>,
    by_name: HashMap<(&'a [String], &'a str), Vec<&'a Resource<'a>>>,
    modules: BTreeSet<&'a [String]>,
}

#[derive(Default)]
pub struct Targets<'a> {
    pub found: Vec<&'a Resource<'a>>,
    /// The expression also refers to a local value, or to something else that cannot be followed.
    pub has_others: bool,
    hops: usize,
}

impl<'a> References<'a> {
    pub fn new(resources: &'a Resources<'a>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let mut modules = BTreeSet::new();
        for resource in &resources.all {
            by_name
                .entry((resource.module.as_slice(), resource.name.as_str()))
                .or_default()
                .push(resource);
            // Each level of modules has two steps: `module` and a name.
            for length in (2..=resource.module.len()).step_by(2) {
                modules.extend(resource.module.get(..length));
            }
        }
        Self {
            resources,
            by_name,
            modules,
        }
    }

    pub fn targets(
        &self,
        of: &Resource<'_>,
        expression: Option<&Node>,
        kinds: &[&str],
    ) -> Targets<'a> {
        let mut targets = Targets::default();
        let each = of.block.and_then(|block| block.get("for_each_expression"));
        self.follow(&of.module, expression, each, &mut targets);
        let mut seen = BTreeSet::new();
        targets.has_others |= targets.found.is_empty()
            || targets
                .found
                .iter()
                .any(|target| !kinds.contains(&target.kind));
        targets
            .found
            .retain(|target| kinds.contains(&target.kind) && seen.insert(&target.address));
        targets
    }

    /// `each` is what `each.value` comes from.
    fn follow(
        &self,
        module: &[String],
        expression: Option<&Node>,
        each: Option<&Node>,
        targets: &mut Targets<'a>,
    ) {
        targets.hops += 1;
        let Some(expression) = expression else {
            targets.has_others = true;
            return;
        };
        if targets.hops >= MAX_HOPS {
            targets.has_others = true;
            return;
        }
        // Each reference is followed by the shorter ones that it starts with.
        let all = expression.texts("references");
        let is_start = |short: &str, long: &str| {
            long.strip_prefix(short)
                .is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        let mut previous = "";
        for reference in &all {
            let is_shortened = is_start(reference, previous);
            previous = reference;
            if is_shortened {
                continue;
            }
            match Vec::from_iter(steps(reference).iter().map(String::as_str)).as_slice() {
                ["count", ..] | ["each", "key", ..] => {}
                ["each", ..] => self.follow(module, each, None, targets),
                ["var", name, ..] => {
                    self.follow_variable(module, name, targets);
                }
                ["module", name, output, ..] => {
                    self.follow_output(module, name, output, targets);
                }
                ["data", kind, name, ..] => {
                    self.add(module, &format!("data.{kind}.{name}"), targets)
                }
                [kind, name, ..] => self.add(module, &format!("{kind}.{name}"), targets),
                _ => targets.has_others = true,
            }
        }
    }

    /// A variable has the value of the argument in its module's call.
    fn follow_variable(&self, module: &[String], name: &str, targets: &mut Targets<'a>) {
        let call = self.resources.call(module);
        let above = module
            .get(..module.len().saturating_sub(2))
            .unwrap_or_default();
        let argument = call.and_then(|call| call.at(&["expressions", without_index(name)]));
        let each = call.and_then(|call| call.get("for_each_expression"));
        self.follow(above, argument, each, targets);
    }

    /// Follows an output of each instance of the child module `name`.
    fn follow_output(
        &self,
        module: &[String],
        name: &str,
        output: &str,
        targets: &mut Targets<'a>,
    ) {
        let mut is_found = false;
        for child in &self.modules {
            let [above @ .., _, step] = *child else {
                continue;
            };
            if above != module || (step != name && without_index(step) != name) {
                continue;
            }
            is_found = true;
            let path = ["outputs", without_index(output), "expression"];
            let configuration = self.resources.configuration(child);
            let expression = configuration.and_then(|all| all.at(&path));
            self.follow(child, expression, None, targets);
        }
        targets.has_others |= !is_found;
    }

    /// Without an index, a name stands for all of its instances.
    fn add(&self, module: &[String], name: &str, targets: &mut Targets<'a>) {
        let plain = without_index(name);
        let Some(instances) = self.by_name.get(&(module, plain)) else {
            targets.has_others = true;
            return;
        };
        for instance in instances {
            if plain == name || instance.address.ends_with(name) {
                targets.found.push(instance);
            }
        }
    }
}
