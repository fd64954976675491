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

pub fn arn_in(document: &Node) -> Option<String> {
    let states = [
        document.at(&["prior_state", "values", "root_module"]),
        document.at(&["values", "root_module"]),
    ];
    let shown = states
        .into_iter()
        .flatten()
        .flat_map(in_module)
        .filter_map(|one| Some((one, one.get("values")?)));
    let stored = document
        .list("resources")
        .iter()
        .filter_map(|one| Some((one, one.list("instances").first()?.get("attributes")?)));
    let is_of_account = |one: &Node| match one.text_of("mode") {
        Some("data") => one.text_of("type") == Some("aws_caller_identity"),
        _ => one.text_of("type").is_some_and(|kind| {
            [
                "aws_iam_role",
                "awscc_iam_role",
                "aws_lambda_function",
                "aws_vpc_endpoint",
            ]
            .contains(&kind)
        }),
    };
    shown
        .chain(stored)
        .filter(|(one, _)| is_of_account(one))
        .find_map(|(_, values)| values.text_of("arn"))
        .map(str::to_owned)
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
    resources
        .all
        .iter()
        .filter(|resource| !resource.is_data)
        .try_for_each(|resource| {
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
            reader.read_network(resource)
        })
}

impl<'a> Reader<'a> {
    /// How other resources name it.
    fn id(&self, resource: &Resource<'_>) -> String {
        let name = |key| {
            resource
                .known(key)
                .map_or_else(|| self.inventory.made_up(&resource.address), str::to_owned)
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

    /// What an attribute names, or may name, as [`Self::id`] gives it. A hole stands for what cannot be followed.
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
            ids.extend(targets.has_others.then_some(unknown));
        }
        ids
    }

    /// The same for an attribute that names one thing. If that is not clear, it is a hole.
    fn one_id(&self, resource: &Resource<'_>, key: &str, kinds: &[&str]) -> String {
        let unclear = |_| [hole::new(&format!("{}.{key}", resource.address))];
        let [id] = <[String; 1]>::try_from(self.ids(resource, key, kinds)).unwrap_or_else(unclear);
        id
    }

    /// The policy in an attribute, as far as it is known.
    fn document(&self, resource: &Resource<'_>, key: &str) -> Option<Node> {
        let value = resource
            .values
            .get(key)
            .filter(|value| value.text() != Some(""))?;
        let from_blocks = value.text().filter(|text| hole::is_in(text)).and_then(|_| {
            let targets = self.references.targets(
                resource,
                resource.expression(key),
                &["aws_iam_policy_document"],
            );
            match targets.found.as_slice() {
                [source] if !targets.has_others => document::policy(&source.values),
                _ => None,
            }
        });
        Some(from_blocks.unwrap_or_else(|| value.clone()))
    }

    fn of_kind(&self, kind: &'a str) -> impl Iterator<Item = &'a Resource<'a>> + use<'a> {
        self.resources
            .all
            .iter()
            .filter(move |resource| resource.kind == kind && !resource.is_data)
    }

    /// An attribute that only mirrors other resources still shows one that the plan destroys.
    fn may_be_stale(&self, resource: &Resource<'_>, key: &str, mirrored: &[&str]) -> bool {
        let is_destroyed = mirrored
            .iter()
            .any(|kind| self.resources.destroyed.contains(kind));
        is_destroyed && resource.exists_already && resource.expression(key).is_none()
    }
}
