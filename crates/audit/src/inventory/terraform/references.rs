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
    /// It also refers to a local value, or to something else that cannot be followed.
    pub has_others: bool,
    hops: usize,
}

impl<'a> References<'a> {
    pub fn new(resources: &'a Resources<'a>) -> Self {
        let (mut by_name, mut modules) = (HashMap::<_, Vec<_>>::new(), BTreeSet::new());
        for resource in &resources.all {
            by_name
                .entry((resource.module.as_slice(), resource.name.as_str()))
                .or_default()
                .push(resource);
            modules.extend(
                (2..=resource.module.len())
                    .step_by(2)
                    .filter_map(|length| resource.module.get(..length)),
            );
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
        targets.has_others |=
            targets.found.is_empty() || targets.found.iter().any(|one| !kinds.contains(&one.kind));
        targets
            .found
            .retain(|one| kinds.contains(&one.kind) && seen.insert(&one.address));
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
        let Some(expression) = expression.filter(|_| targets.hops < MAX_HOPS) else {
            targets.has_others = true;
            return;
        };
        // Each reference is followed by the shorter ones that it starts with.
        let all = expression.texts("references");
        let is_start = |short: &str, long: &str| {
            long.strip_prefix(short)
                .is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        let before = [None].into_iter().chain(all.iter().map(Some));
        for (reference, _) in all
            .iter()
            .zip(before)
            .filter(|(one, before)| !before.is_some_and(|long| is_start(one, long)))
        {
            match Vec::from_iter(steps(reference).iter().map(String::as_str)).as_slice() {
                ["count", ..] | ["each", "key", ..] => {}
                ["each", ..] => self.follow(module, each, None, targets),
                ["var", name, ..] => {
                    let call = self.resources.call(module);
                    let above = module
                        .get(..module.len().saturating_sub(2))
                        .unwrap_or_default();
                    let argument =
                        call.and_then(|call| call.at(&["expressions", without_index(name)]));
                    self.follow(
                        above,
                        argument,
                        call.and_then(|call| call.get("for_each_expression")),
                        targets,
                    );
                }
                ["module", name, output, ..] => {
                    let is_called = |child: &&&[String]| match child {
                        [above @ .., _, step] => {
                            above == module && (step == name || without_index(step) == *name)
                        }
                        _ => false,
                    };
                    let mut children = self.modules.iter().filter(is_called).peekable();
                    targets.has_others |= children.peek().is_none();
                    for child in children {
                        let path = ["outputs", without_index(output), "expression"];
                        self.follow(
                            child,
                            self.resources
                                .configuration(child)
                                .and_then(|all| all.at(&path)),
                            None,
                            targets,
                        );
                    }
                }
                ["data", kind, name, ..] => {
                    self.add(module, &format!("data.{kind}.{name}"), targets)
                }
                [kind, name, ..] => self.add(module, &format!("{kind}.{name}"), targets),
                _ => targets.has_others = true,
            }
        }
    }

    /// Without an index, a name stands for all of its instances.
    fn add(&self, module: &[String], name: &str, targets: &mut Targets<'a>) {
        let plain = without_index(name);
        let instances = self.by_name.get(&(module, plain));
        targets.has_others |= instances.is_none();
        targets.found.extend(
            instances
                .into_iter()
                .flatten()
                .filter(|one| plain == name || one.address.ends_with(name)),
        );
    }
}
