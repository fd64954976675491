//! Terraform's and OpenTofu's plans and states, as JSON.

mod access;
mod awscc;
mod code;
mod document;
mod network;
mod references;
mod resources;

use s3diode_types::Result;

use self::access::Separate;
use self::references::References;
use self::resources::{Resource, Resources, in_module};
use super::Inventory;
use crate::{Node, hole};

/// How the types start that can define anything, or the same things in a form that is not read.
const UNREAD: [&str; 7] = [
    "aws_cloudformation_stack",
    "aws_cloudcontrolapi",
    "aws_serverlessapplicationrepository",
    "aws_servicecatalog_provisioned_product",
    "awscc_cloudformation_stack",
    "awscc_ec2_vpn_gateway_route",
    "awscc_servicecatalog_cloudformation_provisioned_product",
];
const RELATIVES: [&str; 6] = [
    "aws_s3control_access_grant",
    "aws_s3control_bucket",
    "aws_s3files",
    "aws_s3tables",
    "aws_s3vectors",
    "awscc_s3",
];

struct Reader<'a> {
    inventory: &'a mut Inventory,
    resources: &'a Resources<'a>,
    references: References<'a>,
    separate: Separate,
}

pub fn recognises(document: &Node) -> bool {
    let keys = [
        "terraform_version",
        "format_version",
        "planned_values",
        "resource_changes",
    ];
    keys.iter().any(|key| document.get(key).is_some())
}

/// An ARN of the account that the plan or the state is for.
pub fn arn_in(document: &Node) -> Option<String> {
    let prior = document.at(&["prior_state", "values", "root_module"]);
    let current = document.at(&["values", "root_module"]);
    for root in [prior, current].into_iter().flatten() {
        for resource in in_module(root) {
            if is_of_account(resource)
                && let Some(values) = resource.get("values")
                && let Some(arn) = values.text_of("arn")
            {
                return Some(arn.to_owned());
            }
        }
    }
    // A state file has another form than `terraform show` prints.
    for resource in document.list("resources") {
        if is_of_account(resource)
            && let Some(instance) = resource.list("instances").first()
            && let Some(values) = instance.get("attributes")
            && let Some(arn) = values.text_of("arn")
        {
            return Some(arn.to_owned());
        }
    }
    None
}

/// Whether the resource's ARN names the account that Terraform works in.
fn is_of_account(resource: &Node) -> bool {
    let kind = resource.text_of("type").unwrap_or_default();
    if resource.text_of("mode") == Some("data") {
        return kind == "aws_caller_identity";
    }
    [
        "aws_iam_role",
        "awscc_iam_role",
        "aws_lambda_function",
        "aws_vpc_endpoint",
    ]
    .contains(&kind)
}

pub fn read(inventory: &mut Inventory, document: &Node) -> Result<()> {
    inventory.templates += 1;
    if document.is_set("errored") || document.text_of("complete") == Some("false") {
        inventory.doubts.insert(format!(
            "{} is a partial plan; make a whole one",
            document.origin.file()
        ));
    }
    if document.get("planned_values").is_some() {
        inventory.notes.insert(format!(
            "{} is a plan, which lacks the values that are known only after the apply; the state has them",
            document.origin.file()
        ));
    }
    let resources = Resources::of(document)?;
    let references = References::new(&resources);
    let mut reader = Reader {
        inventory,
        resources: &resources,
        references,
        separate: Separate::default(),
    };
    reader.separate = reader.separate_policies();
    for resource in &resources.all {
        if resource.is_data {
            continue;
        }
        let is_any_of =
            |starts: &[&str]| starts.iter().any(|start| resource.kind.starts_with(start));
        if is_any_of(&RELATIVES)
            && (resource.kind.ends_with("_policy") || resource.kind.ends_with("_grant"))
        {
            reader.inventory.doubt_grant(&resource.values.origin);
        }
        if is_any_of(&UNREAD) {
            reader.inventory.doubts.insert(format!(
                "{} may add what the audit cannot see",
                resource.address
            ));
        }
        reader.read_code(resource);
        reader.read_access(resource)?;
        reader.read_network(resource)?;
    }
    Ok(())
}

impl<'a> Reader<'a> {
    /// The text by which other resources name this resource.
    fn id(&self, resource: &Resource<'_>) -> String {
        let name = |key| match resource.known(key) {
            Some(name) => name.to_owned(),
            None => self.inventory.made_up(&resource.address),
        };
        let known = |key, otherwise| resource.known(key).map_or(otherwise, str::to_owned);
        match resource.kind {
            "aws_iam_role" => known(
                "arn",
                self.inventory
                    .role_arn(resource.values.text_of("path"), &name("name")),
            ),
            "aws_iam_policy" => known("arn", self.inventory.policy_arn(&name("name"))),
            "aws_s3_bucket" => name("bucket").to_lowercase(),
            _ => known(
                "id",
                hole::new(&format!(
                    "{} in {}",
                    resource.address,
                    resource.values.origin.file()
                )),
            ),
        }
    }

    /// What an attribute names, or may name, as [`Self::id`] gives it. A hole stands for what
    /// cannot be followed.
    fn ids(&self, resource: &Resource<'_>, key: &str, kinds: &[&str]) -> Vec<String> {
        let values = resource.values.list(key);
        let expression = resource.expression(key);
        let texts = values
            .iter()
            .filter_map(Node::text)
            .filter(|text| !text.is_empty())
            .map(str::to_owned);
        let (unknown, mut ids): (Vec<_>, Vec<_>) = texts.partition(|text| hole::is_in(text));
        if let Some(unknown) = unknown.into_iter().next() {
            let targets = self.references.targets(resource, expression, kinds);
            ids.extend(targets.found.iter().map(|target| self.id(target)));
            if targets.has_others {
                ids.push(unknown);
            }
        }
        ids
    }

    /// As [`Self::ids`], for an attribute that names one thing. The result is a hole if that thing
    /// is not clear.
    fn one_id(&self, resource: &Resource<'_>, key: &str, kinds: &[&str]) -> String {
        match self.ids(resource, key, kinds).as_slice() {
            [id] => id.clone(),
            _ => hole::new(&format!("{}.{key}", resource.address)),
        }
    }

    /// The policy in an attribute, as far as it is known.
    fn document(&self, resource: &Resource<'_>, key: &str) -> Option<Node> {
        let value = resource
            .values
            .get(key)
            .filter(|value| value.text() != Some(""))?;
        // A plan lacks a policy that depends on new resources, but has the blocks that will make
        // it.
        if value.text().is_some_and(hole::is_in) {
            let expression = resource.expression(key);
            let targets =
                self.references
                    .targets(resource, expression, &["aws_iam_policy_document"]);
            if let [source] = targets.found.as_slice()
                && !targets.has_others
                && let Some(policy) = document::policy(&source.values)
            {
                return Some(policy);
            }
        }
        Some(value.clone())
    }

    fn of_kind(&self, kind: &'a str) -> impl Iterator<Item = &'a Resource<'a>> + use<'a> {
        self.resources
            .all
            .iter()
            .filter(move |resource| resource.kind == kind && !resource.is_data)
    }

    /// Whether the attribute may show a policy that the plan destroys. An attribute that only
    /// mirrors other resources keeps its old value in a plan.
    fn may_be_stale(&self, resource: &Resource<'_>, key: &str, mirrored: &[&str]) -> bool {
        let is_destroyed = mirrored
            .iter()
            .any(|kind| self.resources.destroyed.contains(kind));
        is_destroyed && resource.exists_already && resource.expression(key).is_none()
    }
}
