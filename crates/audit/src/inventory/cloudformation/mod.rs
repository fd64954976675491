//! CloudFormation templates, which are also what the CDK writes.

mod intrinsics;

use std::collections::BTreeMap;

use s3diode_types::Result;

use self::intrinsics::Template;
use super::network::id_or_unknown;
use super::{Attached, Endpoint, Interpreter, Inventory};
use crate::tree::Value;
use crate::{Layer, Node, Policy, Truth, hole};

type Reader = fn(&mut Inventory, &Resource<'_>) -> Result<()>;

const READERS: [(&str, Reader); 14] = [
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
    ("AWS::BedrockAgentCore::CodeInterpreterCustom", interpreter),
];

struct Resource<'a> {
    label: &'a str,
    kind: &'a str,
    /// What `Ref` gives.
    id: String,
    arn: String,
    /// Evaluated, and at the place of the whole resource.
    properties: Node,
    /// Why it may not exist.
    doubt: Option<String>,
}

pub fn read(inventory: &mut Inventory, document: &Node, parameters: &BTreeMap<String, String>) -> Result<()> {
    inventory.templates += 1;
    let template = Template::new(document, inventory, parameters);
    let (mut resources, mut unread) = (Vec::new(), Vec::from_iter(document.get("Transform")));
    let mut grants = Vec::new();
    for (label, node) in document.get("Resources").and_then(Node::members).unwrap_or_default() {
        node.origin.name_resource(label);
        let kind = if label.starts_with("Fn::") { "" } else { node.required_text("Type")? };
        let exists = node.get("Condition").map_or(Ok(Truth::Yes), |name| template.holds(name))?;
        let Some((_, reader)) = READERS.iter().find(|(known, _)| *known == kind && exists != Truth::No)
        else {
            let makes_more = ["", "AWS::CloudFormation::Stack"].contains(&kind) || kind.ends_with("::MODULE");
            unread.extend((makes_more && exists != Truth::No).then_some(node));
            let is_grant = kind.contains("Policy")
                || kind.ends_with("::AccessGrant")
                || node.at(&["Properties", "Policy"]).is_some();
            let is_relative = kind.starts_with("AWS::S3") && kind != "AWS::S3::AccessPoint";
            grants.extend((is_relative && is_grant && exists != Truth::No).then_some(node));
            continue;
        };
        let properties =
            node.get("Properties").map(|properties| template.evaluate(properties)).transpose()?;
        let properties = node.with(properties.map_or(Value::Map(Vec::new()), |evaluated| evaluated.value));
        if properties.members().is_none() {
            unread.push(node);
            continue;
        }
        let text = |path: &str| {
            template.reference(path, node).map(|value| value.text().unwrap_or_default().to_owned())
        };
        let doubt =
            (exists == Truth::Maybe).then(|| format!("{label} has a condition that cannot be decided"));
        let (id, arn) = (text(label)?, text(&format!("{label}.Arn"))?);
        resources.push((reader, Resource { label, kind, id, arn, properties, doubt }));
    }

    let defaults = Vec::from_iter(template.defaults.into_inner()).join(", ");
    if !defaults.is_empty() {
        let file = document.origin.file();
        inventory
            .notes
            .insert(format!("{file} was read with the defaults of {defaults}; --parameter sets others"));
    }
    grants.into_iter().for_each(|node| inventory.doubt_grant(&node.origin));
    for node in unread {
        let doubt = "a macro or a nested stack may add what the audit cannot see; audit the deployed account";
        inventory.doubts.insert(format!("{}: {doubt}", node.origin));
    }
    resources.iter().try_for_each(|(reader, resource)| reader(inventory, resource))
}

fn role(inventory: &mut Inventory, Resource { label, arn, properties, .. }: &Resource<'_>) -> Result<()> {
    let role = inventory.define_role(arn, properties, properties.get("AssumeRolePolicyDocument"))?;
    role.label = Some((*label).to_owned());
    for policy in properties.list("Policies") {
        let document = if policy.text().is_some() { policy } else { policy.required("PolicyDocument")? };
        role.attached.push(Attached::inline(document)?);
    }
    let managed = |arn: &Node| {
        let text = arn.text().ok_or_else(|| arn.error("this is not an ARN", "write one"));
        text.map(|text| Attached::managed(text, &arn.origin))
    };
    for arn in properties.list("ManagedPolicyArns") {
        role.attached.push(managed(arn)?);
    }
    role.boundary = properties.get("PermissionsBoundary").map(managed).transpose()?;
    Ok(())
}

fn attach(inventory: &mut Inventory, Resource { properties, doubt, .. }: &Resource<'_>, policy: &Attached) {
    for role in [properties.texts("Roles"), properties.texts("RoleName")].concat() {
        inventory.attach(&role, &properties.origin, policy.clone().doubted(doubt.as_deref()));
    }
}

fn inline_policy(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    attach(inventory, resource, &Attached::inline(resource.properties.required("PolicyDocument")?)?);
    Ok(())
}

fn managed_policy(inventory: &mut Inventory, resource: &Resource<'_>) -> Result<()> {
    let Resource { id, properties, .. } = resource;
    attach(inventory, resource, &Attached::managed(id, &properties.origin));
    inventory.define_policy(id, &properties.origin, Policy::read(properties.required("PolicyDocument")?)?)
}

fn bucket(inventory: &mut Inventory, Resource { id, doubt, .. }: &Resource<'_>) -> Result<()> {
    // The name of one that is not created can be anyone's.
    if doubt.is_none() {
        inventory.buckets.entry(id.clone()).or_default();
    }
    Ok(())
}

fn bucket_policy(inventory: &mut Inventory, Resource { properties, doubt, .. }: &Resource<'_>) -> Result<()> {
    let policy = Policy::read(properties.required("PolicyDocument")?)?.attached_as(Layer::Bucket)?;
    if let Some(doubt) = doubt {
        inventory
            .doubts
            .insert(format!("{}: {doubt}; --parameter sets what it depends on", properties.origin));
        return Ok(());
    }
    inventory.add_bucket_policy(properties.required_text("Bucket")?, &properties.origin, policy)
}

fn endpoint(inventory: &mut Inventory, Resource { label, id, properties, .. }: &Resource<'_>) -> Result<()> {
    inventory.network.endpoints.push(Endpoint::of_ec2(label, id, properties)?);
    Ok(())
}

fn network(
    inventory: &mut Inventory,
    Resource { kind, id, properties, doubt, .. }: &Resource<'_>,
) -> Result<()> {
    let (network, of) = (&mut inventory.network, |key| id_or_unknown(properties, key));
    match kind.rsplit("::").next().unwrap_or_default() {
        "VPC" => _ = network.new_vpcs.insert(id.clone()),
        "Subnet" => _ = network.subnets.insert(id.clone(), of("VpcId")),
        "RouteTable" => _ = network.tables.insert(id.clone(), of("VpcId")),
        "Route" => {
            let known = network.routes.len();
            network.add_route(&of("RouteTableId"), properties);
            // One that may not exist is no certain way out.
            network.routes.iter_mut().skip(known).for_each(|route| route.is_default &= doubt.is_none());
        }
        "SubnetRouteTableAssociation" => {
            network.associate(&of("SubnetId"), &of("RouteTableId"), doubt.is_none())
        }
        _ => properties
            .texts("RouteTableIds")
            .iter()
            .for_each(|id| network.add_unknown_route(id, &properties.origin)),
    }
    Ok(())
}

fn interpreter(inventory: &mut Inventory, Resource { label, properties, .. }: &Resource<'_>) -> Result<()> {
    let network = properties.required("NetworkConfiguration")?;
    inventory.network.interpreters.push(Interpreter {
        name: properties.text_of("Name").filter(|name| !hole::is_in(name)).unwrap_or(label).to_owned(),
        origin: properties.origin.clone(),
        role: properties.text_of("ExecutionRoleArn").map(str::to_owned),
        mode: id_or_unknown(network, "NetworkMode"),
        subnets: network.get("VpcConfig").map(|vpc| vpc.texts("Subnets")).unwrap_or_default(),
        has_file_systems: !properties.list("FilesystemConfigurations").is_empty(),
    });
    Ok(())
}
