//! The resources in Terraform that run code, with the references in them resolved.

use super::super::{Declared, Type, Unexamined, fields, unexamined};
use super::{Reader, Resource};
use crate::tree::Value;
use crate::{Node, hole};

/// The types of resource that an attribute refers to. `key` is as [`fields::plain`] gives it.
fn kinds_named_by(key: &str) -> Option<&'static [&'static str]> {
    Some(match key {
        "subnets" | "subnetid" | "subnetids" | "vpczoneidentifier" => &["aws_subnet"],
        "taskdefinition" => &["aws_ecs_task_definition"],
        "domainid" => &["aws_sagemaker_domain"],
        "instance" | "instanceid" => &["aws_instance"],
        "networkinterfaceid" => &["aws_network_interface"],
        "iaminstanceprofile" => &["aws_iam_instance_profile"],
        "launchtemplate" => &["aws_launch_template"],
        "launchconfiguration" | "launchconfigurationname" => &["aws_launch_configuration"],
        _ if unexamined::is_role_key(key) => &["aws_iam_role"],
        _ => return None,
    })
}

/// What the configuration has for one value.
#[derive(Clone, Default)]
struct Written<'a> {
    /// Expressions, or the blocks that hold them. There are several for a block that is repeated.
    nodes: Vec<&'a Node>,
    /// The value is only a part of these expressions, which are whole objects.
    is_part: bool,
    kinds: Option<&'static [&'static str]>,
}

impl Reader<'_> {
    pub(super) fn read_code(&mut self, resource: &Resource<'_>) {
        let origin = &resource.values.origin;
        let has_provisioner = resource
            .block
            .is_some_and(|block| !block.list("provisioners").is_empty());
        if has_provisioner || resource.kind == "aws_lambda_invocation" {
            let what = if has_provisioner {
                "resource's provisioner"
            } else {
                "invocation of a function"
            };
            self.inventory.unexamined.push(Unexamined::of_deployment(
                what,
                &resource.address,
                origin,
            ));
        }

        let nodes = Vec::from_iter(resource.block.and_then(|block| block.get("expressions")));
        let values = self.resolved(
            resource,
            &resource.values,
            &Written {
                nodes,
                ..Written::default()
            },
        );
        if let Some(kind) = Type::in_terraform(resource.kind) {
            let declared =
                Declared::in_template(kind, &resource.address, vec![self.id(resource)], values);
            self.inventory.declared.push(declared);
            return;
        }
        let mut roles = Vec::new();
        for value in
            unexamined::role_values(&values, unexamined::is_of_aws(resource.kind), &|_| false)
        {
            roles.extend(fields::all_texts(value).into_iter().map(str::to_owned));
        }
        self.inventory.unexamined.extend(Unexamined::of_type(
            resource.kind,
            &resource.address,
            origin,
            roles,
        ));
    }

    /// The value, with the ids of other resources in the place of the holes that will be those ids.
    fn resolved(&self, resource: &Resource<'_>, value: &Node, written: &Written<'_>) -> Node {
        let has_hole = value.items().iter().filter_map(Node::text).any(hole::is_in);
        if let Some(kinds) = written.kinds
            && has_hole
            && !written.nodes.is_empty()
        {
            let mut ids = Vec::new();
            for expression in &written.nodes {
                ids.extend(self.ids_of(resource, value, expression, kinds, written.is_part));
            }
            return value.with(Value::List(
                ids.into_iter()
                    .map(|id| value.with(Value::Text(id)))
                    .collect(),
            ));
        }
        if let Value::List(items) = &value.value {
            return value.with(Value::List(
                items
                    .iter()
                    .map(|item| self.resolved(resource, item, written))
                    .collect(),
            ));
        }
        if !value.is_map() {
            return value.clone();
        }
        let mut members = Vec::new();
        for (key, member) in value.entries() {
            let inner = written.member(key);
            // A value that the provider computes, because the block does not mention it, counts as
            // not set.
            let is_computed = member.text().is_some_and(hole::is_in) && inner.nodes.is_empty();
            if !is_computed || written.nodes.is_empty() {
                members.push((key.clone(), self.resolved(resource, member, &inner)));
            }
        }
        value.with(Value::Map(members))
    }

    fn ids_of(
        &self,
        resource: &Resource<'_>,
        value: &Node,
        expression: &Node,
        kinds: &[&str],
        is_part: bool,
    ) -> Vec<String> {
        // An object that names subnets names its security groups beside them.
        let beside: &[&str] = if is_part {
            &["aws_security_group", "awscc_ec2_security_group"]
        } else {
            &[]
        };
        let targets =
            self.references
                .targets(resource, Some(expression), &[kinds, beside].concat());
        let wanted = targets
            .found
            .iter()
            .filter(|target| kinds.contains(&target.kind));
        let mut ids = Vec::from_iter(wanted.map(|target| self.id(target)));
        let is_unclear = targets.has_others || ids.is_empty();
        for text in value.items().iter().filter_map(Node::text) {
            if is_unclear || !hole::is_in(text) {
                ids.push(text.to_owned());
            }
        }
        ids
    }
}

impl Written<'_> {
    fn member(&self, key: &str) -> Self {
        let mut inner = Self {
            kinds: kinds_named_by(&fields::plain(key)).or(self.kinds),
            ..Self::default()
        };
        inner.is_part = self.is_part;
        for node in &self.nodes {
            // An expression has these keys, or none if it only calls functions.
            let is_expression = node.entries().is_empty()
                || ["references", "constant_value"]
                    .iter()
                    .any(|key| node.get(key).is_some());
            if is_expression {
                inner.nodes.push(node);
                inner.is_part = true;
            } else {
                inner.nodes.extend(node.list(key));
            }
        }
        inner
    }
}
