//! CloudFormation templates, which are also what the CDK writes.

mod exports;
mod intrinsics;
mod providers;
mod sam;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use s3diode_types::Result;

use self::intrinsics::Template;
use super::network::id_or_unknown;
use super::roles::Definition;
use super::{Attached, Declared, Endpoint, Inventory, Type, Unexamined, fields, unexamined};
use crate::tree::Value;
use crate::wording::comma_separated;
use crate::{Layer, Node, Origin, Policy, Truth};

type Reader = fn(&mut Inventory, &Resource<'_>) -> Result<()>;

/// The attributes by which one resource names another, beside `Ref`.
const NAMING_ATTRIBUTES: [&str; 6] = [
    "Arn",
    "Id",
    "DomainId",
    "InstanceId",
    "LaunchTemplateId",
    "TaskDefinitionArn",
];
/// These types bring resources of their own, which are not in the template.
const NESTING: [&str; 4] = [
    "AWS::CloudFormation::Stack",
    "AWS::CloudFormation::StackSet",
    "AWS::Serverless::Application",
    "AWS::ServiceCatalog::CloudFormationProvisionedProduct",
];

const READERS: [(&str, Reader); 18] = [
    ("AWS::IAM::User", person),
    ("AWS::IAM::UserPolicy", person),
    ("AWS::IAM::Group", person),
    ("AWS::IAM::GroupPolicy", person),
    ("AWS::IAM::Role", role),
    ("AWS::IAM::Policy", inline_policy),
    ("AWS::IAM::RolePolicy", inline_policy),
    ("AWS::IAM::ManagedPolicy", managed_policy),
    ("AWS::S3::Bucket", bucket),
    ("AWS::S3::BucketPolicy", bucket_policy),
    ("AWS::EC2::VPCEndpoint", endpoint),
    ("AWS::EC2::VPC", network),
    ("AWS::EC2::Subnet", network),
    ("AWS::EC2::RouteTable", network),
    ("AWS::EC2::Route", network),
    ("AWS::EC2::SubnetRouteTableAssociation", network),
    ("AWS::EC2::VPNGatewayRoutePropagation", network),
    ("AWS::EC2::RouteServerPropagation", network),
];

struct Resource<'a> {
    label: &'a str,
    kind: &'a str,
    /// What `Ref` gives.
    id: String,
    arn: String,
    /// The evaluated properties, with the origin of the whole resource.
    properties: Node,
    /// Why the resource may not exist.
    doubt: Option<String>,
}

/// What a template holds, before the inventory takes it.
#[derive(Default)]
struct Contents<'a> {
    resources: Vec<(Reader, Resource<'a>)>,
    declared: Vec<Declared>,
    unexamined: Vec<Unexamined>,
    /// Macros and nested stacks.
    unread: Vec<&'a Origin>,
    /// Grants on the relatives of S3.
    grants: Vec<&'a Origin>,
    /// Grants that SAM will add.
    connectors: Vec<&'a Origin>,
}

pub fn recognises(document: &Node) -> bool {
    document.get("Resources").is_some_and(Node::is_map)
}

pub fn read(
    inventory: &mut Inventory,
    document: &Node,
    parameters: &BTreeMap<String, String>,
) -> Result<()> {
    inventory.templates += 1;
    let expanded = sam::expanded(document);
    let document = expanded.as_ref().unwrap_or(document);
    let template = Template::new(document, inventory, parameters);
    let contents = Contents::of(document, &template)?;

    let defaults = template.defaults.into_inner();
    note_defaults(inventory, document, defaults);
    for origin in contents.grants {
        inventory.doubt_grant(origin);
    }
    for origin in contents.unread {
        let doubt = "a macro or a nested stack may add what the audit cannot see; audit the deployed account";
        inventory.doubts.insert(format!("{origin}: {doubt}"));
    }
    for origin in contents.connectors {
        let doubt = "SAM will add a grant on a bucket for this; write it in Policies, or audit the deployed account";
        inventory.doubts.insert(format!("{origin}: {doubt}"));
    }
    inventory.declared.extend(contents.declared);
    inventory.unexamined.extend(contents.unexamined);
    for (reader, resource) in &contents.resources {
        reader(inventory, resource)?;
    }
    Ok(())
}

fn note_defaults(inventory: &mut Inventory, document: &Node, names: BTreeSet<String>) {
    if !names.is_empty() {
        let file = document.origin.file();
        let names = comma_separated(names);
        inventory.notes.insert(format!(
            "{file} was read with the defaults of {names}; --parameter sets others"
        ));
    }
}

impl<'a> Contents<'a> {
    fn of(document: &'a Node, template: &Template<'_>) -> Result<Self> {
        let mut contents = Self::default();
        for transform in document.list("Transform") {
            if transform.text() != Some(sam::TRANSFORM) {
                contents.unread.push(&transform.origin);
            }
        }
        let mut possible = Vec::new();
        let mut kinds = HashMap::new();
        for (label, node) in document
            .get("Resources")
            .and_then(Node::members)
            .unwrap_or_default()
        {
            node.origin.name_resource(label);
            let has_macro = node.get("Fn::Transform").is_some()
                || node.at(&["Properties", "Fn::Transform"]).is_some();
            if label.starts_with("Fn::") || has_macro {
                contents.unread.push(&node.origin);
                continue;
            }
            kinds.insert(label.as_str(), node.required_text("Type")?);
            if exists(node, template)? != Truth::No {
                possible.push((label.as_str(), node));
            }
        }
        let providers = providers::among(&possible);
        for (label, node) in possible {
            if sam::grants_on_a_bucket(node, |name| kinds.get(name) == Some(&"AWS::S3::Bucket")) {
                contents.connectors.push(&node.origin);
            }
            let kind = node.required_text("Type")?;
            let reader = READERS
                .iter()
                .find(|(known, _)| *known == kind)
                .map(|(_, reader)| *reader);
            let declares = Type::in_cloudformation(kind);
            if reader.is_none() && declares.is_none() {
                contents.add_other(label, node, template, &kinds)?;
                continue;
            }
            let Some(resource) = Resource::of(label, node, template)? else {
                contents.unread.push(&node.origin);
                continue;
            };
            if let Some(reader) = reader {
                contents.resources.push((reader, resource));
            } else if let Some(kind) = declares {
                let mut references = vec![resource.id];
                for attribute in NAMING_ATTRIBUTES {
                    references.push(template.text_of(&format!("{label}.{attribute}"), node)?);
                }
                let declared = Declared::in_template(kind, label, references, resource.properties);
                contents.declared.push(Declared {
                    is_provider: providers.contains(label),
                    ..declared
                });
            }
        }
        Ok(contents)
    }

    /// A resource of a type that the audit does not read. `kinds` has each resource's type, by its
    /// label.
    fn add_other(
        &mut self,
        label: &str,
        node: &'a Node,
        template: &Template<'_>,
        kinds: &HashMap<&str, &str>,
    ) -> Result<()> {
        let kind = node.required_text("Type")?;
        let is_grant = kind.contains("Policy")
            || kind.ends_with("::AccessGrant")
            || node.at(&["Properties", "Policy"]).is_some();
        if NESTING.contains(&kind) || kind.ends_with("::MODULE") {
            self.unread.push(&node.origin);
        } else if providers::is_custom(kind) {
            self.unexamined.push(Unexamined::of_deployment(
                &format!("custom resource ({kind})"),
                label,
                &node.origin,
            ));
        } else if is_grant && kind.starts_with("AWS::S3") && kind != "AWS::S3::AccessPoint" {
            self.grants.push(&node.origin);
        } else {
            let refers_to_role = |value: &Node| {
                let is_role = |name| {
                    matches!(
                        kinds.get(name),
                        Some(&"AWS::IAM::Role" | &"AWS::IAM::InstanceProfile")
                    )
                };
                providers::own_references(value).into_iter().any(is_role)
            };
            let mut roles = Vec::new();
            for value in unexamined::role_values(
                node.get("Properties").unwrap_or(node),
                true,
                &refers_to_role,
            ) {
                roles.extend(
                    fields::all_texts(&template.evaluate(value)?)
                        .into_iter()
                        .map(str::to_owned),
                );
            }
            self.unexamined
                .extend(Unexamined::of_type(kind, label, &node.origin, roles));
        }
        Ok(())
    }
}

impl<'a> Resource<'a> {
    /// `None` if its properties as a whole are not known.
    fn of(label: &'a str, node: &'a Node, template: &Template<'_>) -> Result<Option<Self>> {
        let properties = match node.get("Properties") {
            Some(properties) => node.with(template.evaluate(properties)?.value),
            None => node.with(Value::Map(Vec::new())),
        };
        if !properties.is_map() {
            return Ok(None);
        }
        let mut doubt = None;
        if exists(node, template)? == Truth::Maybe {
            doubt = Some(format!("{label} has a condition that cannot be decided"));
        }
        Ok(Some(Self {
            label,
            kind: node.required_text("Type")?,
            id: template.text_of(label, node)?,
            arn: template.text_of(&format!("{label}.Arn"), node)?,
            properties,
            doubt,
        }))
    }
}

fn exists(resource: &Node, template: &Template<'_>) -> Result<Truth> {
    match resource.get("Condition") {
        Some(name) => template.holds(name),
        None => Ok(Truth::Yes),
    }
}

fn person(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    inventory.add_policies_of_person(&resource.properties);
    Ok(())
}

fn role(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let Resource {
        label,
        arn,
        properties,
        ..
    } = resource;
    let mut role = Definition {
        label: Some((*label).to_owned()),
        trust: properties.get("AssumeRolePolicyDocument"),
        ..Definition::default()
    };
    for policy in properties.list("Policies") {
        let document = if policy.text().is_some() {
            policy
        } else {
            policy.required("PolicyDocument")?
        };
        role.attached.push(Attached::inline(document)?);
    }
    for item in properties.list(sam::POLICIES) {
        role.attached
            .extend(sam::policy(item, &inventory.home.partition)?);
    }
    let managed = |arn: &Node| {
        let text = arn
            .text()
            .ok_or_else(|| arn.error("this is not an ARN", "write one"));
        text.map(|text| Attached::managed(text, &arn.origin))
    };
    for arn in properties.list("ManagedPolicyArns") {
        role.attached.push(managed(arn)?);
    }
    role.boundary = properties
        .get("PermissionsBoundary")
        .map(managed)
        .transpose()?;
    inventory.define_role(arn, &properties.origin, role)
}

fn attach(inventory: &mut Inventory, resource: &Resource<'_>, policy: &Attached) {
    let Resource {
        properties, doubt, ..
    } = resource;
    let roles = [properties.texts("Roles"), properties.texts("RoleName")].concat();
    // A managed policy that is attached to nothing here is made to be attached elsewhere.
    if roles.is_empty() || fields::has(properties, &["Users", "Groups"]) {
        inventory.of_people.push(policy.clone());
    }
    for role in roles {
        inventory.attach(
            &role,
            &properties.origin,
            policy.clone().doubted(doubt.as_deref()),
        );
    }
}

fn inline_policy(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    attach(
        inventory,
        resource,
        &Attached::inline(resource.properties.required("PolicyDocument")?)?,
    );
    Ok(())
}

fn managed_policy(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let Resource { id, properties, .. } = resource;
    attach(
        inventory,
        resource,
        &Attached::managed(id, &properties.origin),
    );
    inventory.define_policy(
        id,
        &properties.origin,
        Policy::read(properties.required("PolicyDocument")?)?,
    )
}

fn bucket(inventory: &mut Inventory, Resource { id, doubt, .. }: &Resource<'_>) -> Result<()> {
    // If the bucket is not created, anyone can take its name.
    if doubt.is_none() {
        inventory.buckets.entry(id.clone()).or_default();
    }
    Ok(())
}

fn bucket_policy(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let Resource {
        properties, doubt, ..
    } = resource;
    let policy =
        Policy::read(properties.required("PolicyDocument")?)?.attached_as(Layer::Bucket)?;
    if let Some(doubt) = doubt {
        inventory.doubts.insert(format!(
            "{}: {doubt}; --parameter sets what it depends on",
            properties.origin
        ));
        return Ok(());
    }
    inventory.add_bucket_policy(
        properties.required_text("Bucket")?,
        &properties.origin,
        policy,
    )
}

fn endpoint(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let endpoint = Endpoint::of_ec2(resource.label, &resource.id, &resource.properties)?;
    inventory.network.endpoints.push(endpoint);
    Ok(())
}

fn network(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let Resource {
        kind,
        id,
        properties,
        doubt,
        ..
    } = resource;
    let network = &mut inventory.network;
    let of = |key| id_or_unknown(properties, key);
    match kind.rsplit("::").next().unwrap_or_default() {
        "VPC" => {
            network.new_vpcs.insert(id.clone());
        }
        "Subnet" => {
            network.subnets.insert(id.clone(), of("VpcId"));
        }
        "RouteTable" => {
            network.tables.insert(id.clone(), of("VpcId"));
        }
        "Route" => {
            let known = network.routes.len();
            network.add_route(&of("RouteTableId"), properties);
            // A route that may not exist is not a certain way out.
            if doubt.is_some()
                && let Some(added) = network.routes.get_mut(known)
            {
                added.is_default = false;
            }
        }
        "SubnetRouteTableAssociation" => {
            network.associate(&of("SubnetId"), &of("RouteTableId"), doubt.is_none())
        }
        _ => {
            for id in fields::texts(properties, &["RouteTableIds", "RouteTableId"]) {
                network.add_unknown_route(&id, &properties.origin);
            }
        }
    }
    Ok(())
}
