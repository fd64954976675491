//! Which functions of a template only back its custom resources, and so are no sandboxes.
//!
//! Every custom resource is a doubt, so taking a function for such a provider never gives a pass.

use std::collections::{BTreeSet, HashMap};

use super::super::fields;
use crate::Node;

/// The CDK's provider framework passes each event on to the functions in these variables.
const HANDLERS: [&str; 2] = [
    "Properties.Environment.Variables.USER_ON_EVENT_FUNCTION_ARN",
    "Properties.Environment.Variables.USER_IS_COMPLETE_FUNCTION_ARN",
];
const FRAMEWORK: &str = "AWS CDK resource provider framework";
/// How the types start whose mention of a function does not make anything call it.
const DO_NOT_CALL: [&str; 4] = [
    "AWS::IAM::",
    "AWS::Logs::LogGroup",
    "AWS::CloudWatch::",
    "AWS::Lambda::Function",
];

/// A resource type of the registry's third parties also runs its own code at deployment.
pub fn is_custom(kind: &str) -> bool {
    kind == "AWS::CloudFormation::CustomResource" || !kind.starts_with("AWS::")
}

/// The labels of the providers, among the resources that may exist.
pub fn among<'a>(resources: &[(&'a str, &'a Node)]) -> BTreeSet<&'a str> {
    let kind_of = |node: &'a Node| node.text_of("Type").unwrap_or_default();
    let mut functions = HashMap::new();
    let mut pending = Vec::new();
    let mut called_otherwise = BTreeSet::new();
    for &(label, node) in resources {
        let kind = kind_of(node);
        if kind == "AWS::Lambda::Function" {
            functions.insert(label, node);
            if fields::has(node, &["Properties.Events", "Properties.FunctionUrlConfig"]) {
                called_otherwise.insert(label);
            }
        }
        if is_custom(kind) {
            if let Some(token) = node.at(&["Properties", "ServiceToken"]) {
                pending.extend(references(token));
            }
        } else if !DO_NOT_CALL.iter().any(|start| kind.starts_with(start))
            && !label.contains("waiterstatemachine")
        {
            called_otherwise.extend(node.get("Properties").map(references).unwrap_or_default());
        }
    }
    if !pending.is_empty() {
        for (label, node) in &functions {
            if fields::text(node, &["Properties.Description"])
                .is_some_and(|text| text.starts_with(FRAMEWORK))
            {
                pending.push(label);
            }
        }
    }

    let mut providers = BTreeSet::new();
    while let Some(label) = pending.pop() {
        if let Some(function) = functions.get(label)
            && !called_otherwise.contains(label)
            && providers.insert(label)
        {
            pending.extend(
                fields::values(function, &HANDLERS)
                    .into_iter()
                    .flat_map(references),
            );
        }
    }
    providers
}

/// The names that a value refers to, at any depth.
fn references(node: &Node) -> Vec<&str> {
    let mut found = own_references(node);
    for item in node.items() {
        if !std::ptr::eq(item, node) {
            found.extend(references(item));
        }
    }
    for (_, value) in node.entries() {
        found.extend(references(value));
    }
    found
}

/// The names that a value refers to, if it is itself a `Ref`, a `GetAtt` or a `Sub`.
pub fn own_references(node: &Node) -> Vec<&str> {
    let Some((function, argument)) = node.function() else {
        return Vec::new();
    };
    let text = argument
        .items()
        .first()
        .and_then(Node::text)
        .unwrap_or_default();
    let paths = match function {
        "Ref" | "Fn::GetAtt" => vec![text],
        "Fn::Sub" => text.split("${").skip(1).collect(),
        _ => Vec::new(),
    };
    paths
        .into_iter()
        .filter_map(|path| path.split(['.', '}']).next())
        .collect()
}
