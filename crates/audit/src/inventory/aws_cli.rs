//! Reads what the AWS CLI prints.

use s3diode_types::{Error, Result};

use super::network::id_or_unknown;
use super::roles::Definition;
use super::{ANY_ACCOUNT, Attached, Declared, Endpoint, Inventory, Repeats, Type};
use super::{fields, only_bucket_in};
use crate::tree::Value;
use crate::{Layer, Node, Policy};

const KNOWN: &str = "give a policy, a CloudFormation template, `terraform show -json`, the file from \
    `s3diode collect`, or the AWS CLI's description of roles, buckets, VPCs or workloads";

/// What a collection records about the call that gave an output. For an output by itself, nothing
/// is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call<'a> {
    pub region: Option<&'a str>,
    pub parameters: Option<&'a Node>,
}

impl<'a> Call<'a> {
    fn parameter(self, name: &str) -> Option<&'a str> {
        self.parameters?.text_of(name)
    }
}

#[derive(Clone, Copy)]
enum Format {
    AuthorizationDetails,
    RolePolicy,
    PolicyVersion,
    BucketPolicy,
    Buckets,
    Endpoints,
    RouteTables,
    Subnets,
    /// Resources of one type, at a path. The empty path is the whole output.
    Declares(Type, &'static str),
    CallerIdentity,
    /// A list of the calls that failed.
    NotCollected,
}

/// The first of these keys that an output has tells its format.
const FORMATS: [(&str, Format); 35] = [
    ("RoleDetailList", Format::AuthorizationDetails),
    ("UserDetailList", Format::AuthorizationDetails),
    ("Policies", Format::AuthorizationDetails),
    ("RoleName", Format::RolePolicy),
    ("PolicyVersion", Format::PolicyVersion),
    ("Policy", Format::BucketPolicy),
    ("Buckets", Format::Buckets),
    ("VpcEndpoints", Format::Endpoints),
    ("RouteTables", Format::RouteTables),
    ("Subnets", Format::Subnets),
    ("agentRuntimeArn", Format::Declares(Type::Runtime, "")),
    ("agentRuntimeId", Format::Declares(Type::Runtime, "")),
    ("browserArn", Format::Declares(Type::Browser, "")),
    ("browserId", Format::Declares(Type::Browser, "")),
    (
        "codeInterpreterArn",
        Format::Declares(Type::Interpreter, ""),
    ),
    ("codeInterpreterId", Format::Declares(Type::Interpreter, "")),
    (
        "networkConfiguration",
        Format::Declares(Type::Interpreter, ""),
    ),
    ("Functions", Format::Declares(Type::Function, "Functions")),
    (
        "Configuration",
        Format::Declares(Type::Function, "Configuration"),
    ),
    ("FunctionArn", Format::Declares(Type::Function, "")),
    ("FunctionName", Format::Declares(Type::Function, "")),
    (
        "taskDefinition",
        Format::Declares(Type::TaskDefinition, "taskDefinition"),
    ),
    ("services", Format::Declares(Type::Service, "services")),
    ("tasks", Format::Declares(Type::Task, "tasks")),
    ("NotebookInstanceArn", Format::Declares(Type::Notebook, "")),
    ("NotebookInstanceName", Format::Declares(Type::Notebook, "")),
    ("UserProfileArn", Format::Declares(Type::UserProfile, "")),
    ("DomainArn", Format::Declares(Type::Domain, "")),
    ("ModelArn", Format::Declares(Type::Model, "")),
    ("ProcessingJobArn", Format::Declares(Type::Job, "")),
    ("TrainingJobArn", Format::Declares(Type::Job, "")),
    ("projects", Format::Declares(Type::Project, "projects")),
    (
        "Reservations",
        Format::Declares(Type::Instance, "Reservations.Instances"),
    ),
    ("UserId", Format::CallerIdentity),
    ("NotCollected", Format::NotCollected),
];

/// Lists that leave out the network, each with the command that has it.
const SUMMARIES: [(&str, &str); 12] = [
    ("codeInterpreterSummaries", "get-code-interpreter"),
    ("agentRuntimes", "get-agent-runtime"),
    ("browserSummaries", "get-browser"),
    ("taskDefinitionArns", "describe-task-definition"),
    ("serviceArns", "describe-services"),
    ("taskArns", "describe-tasks"),
    ("NotebookInstances", "describe-notebook-instance"),
    ("Domains", "describe-domain"),
    ("Models", "describe-model"),
    ("TrainingJobSummaries", "describe-training-job"),
    ("ProcessingJobSummaries", "describe-processing-job"),
    ("projects", "batch-get-projects"),
];

fn format_of(output: &Node) -> Option<Format> {
    let (key, format) = FORMATS
        .into_iter()
        .find(|(key, _)| output.get(key).is_some())?;
    // Other programs' files have keys such as `services` too.
    let is_whole = match (key, format) {
        (_, Format::RolePolicy) => output.get("PolicyDocument").is_some(),
        (_, Format::BucketPolicy) => output.text_of("Policy").is_some(),
        (_, Format::CallerIdentity) => output.text_of("Arn").is_some(),
        ("Configuration", _) => fields::has(output, &["Configuration.FunctionName"]),
        ("services", _) => all_have(output, key, &["serviceArn", "serviceName"]),
        ("tasks", _) => all_have(output, key, &["taskDefinitionArn"]),
        ("projects", _) => all_have(output, key, &["arn", "serviceRole"]),
        _ => true,
    };
    if is_whole { Some(format) } else { None }
}

fn all_have(output: &Node, list: &str, any_of: &[&str]) -> bool {
    output
        .list(list)
        .iter()
        .all(|item| fields::has(item, any_of))
}

pub fn recognises(output: &Node) -> bool {
    format_of(output).is_some()
}

/// Adds one output to the inventory.
pub fn read<'a>(
    inventory: &mut Inventory,
    output: &'a Node,
    call: Call<'_>,
    repeats: &mut Repeats<'a>,
) -> Result<()> {
    let Some(format) = format_of(output) else {
        return Err(refusal(output));
    };
    let tokens = ["NextToken", "nextToken", "Marker", "NextMarker"];
    if output.is_set("IsTruncated") || tokens.iter().any(|key| output.text_of(key).is_some()) {
        let doubt = format!(
            "{}: this is one page of several; run the command without a limit",
            output.origin
        );
        inventory.doubts.insert(doubt);
    }
    let region = call.region;
    match format {
        Format::AuthorizationDetails => authorization_details(inventory, output, repeats)?,
        Format::RolePolicy => {
            let role = inventory.role(output.required_text("RoleName")?, Some(&output.origin));
            role.attached
                .push(Attached::inline(output.required("PolicyDocument")?)?);
            role.is_whole = true;
        }
        Format::PolicyVersion => inventory
            .unattributed
            .push(Attached::inline(policy_in(output)?)?),
        Format::BucketPolicy => {
            let bucket = call.parameter("Bucket").or(output.text_of("Bucket"));
            bucket_policy(inventory, output, bucket, repeats)?;
        }
        Format::Buckets => {
            for bucket in output.list("Buckets") {
                inventory
                    .buckets
                    .entry(bucket.required_text("Name")?.to_owned())
                    .or_default();
            }
        }
        Format::Endpoints => {
            inventory.network.listings.add(region);
            for node in output.list("VpcEndpoints") {
                endpoint(inventory, node, repeats)?;
            }
        }
        Format::RouteTables => {
            for table in output.list("RouteTables") {
                locate_vpc(inventory, table, region);
                if repeats.is_new(table.required_text("RouteTableId")?, table) {
                    route_table(inventory, table)?;
                }
            }
        }
        Format::Subnets => {
            for subnet in output.list("Subnets") {
                locate_vpc(inventory, subnet, region);
                let id = subnet.required_text("SubnetId")?;
                inventory
                    .network
                    .subnets
                    .insert(id.to_owned(), id_or_unknown(subnet, "VpcId"));
            }
        }
        Format::Declares(kind, path) => {
            let version = call.parameter("agentRuntimeVersion");
            for item in items_at(output, path) {
                declare(inventory, kind, item, version, repeats)?;
            }
        }
        Format::CallerIdentity => {}
        Format::NotCollected => {
            for gap in output.texts("NotCollected") {
                inventory
                    .doubts
                    .insert(format!("the collection is incomplete: {gap}"));
            }
        }
    }
    Ok(())
}

/// The error for an output whose format is not known.
fn refusal(output: &Node) -> Error {
    for (key, command) in SUMMARIES {
        if output.get(key).is_some() {
            let help = format!("run {command} for each, or run `s3diode collect`");
            return output.error("this list does not say how each item is set up", help);
        }
    }
    output.error("this is not an input that the audit knows", KNOWN)
}

fn items_at<'a>(output: &'a Node, path: &str) -> Vec<&'a Node> {
    if path.is_empty() {
        vec![output]
    } else {
        fields::values(output, &[path])
    }
}

/// An ARN of the account that the output describes.
pub fn arn_in(output: &Node) -> Option<String> {
    let arn = match format_of(output)? {
        Format::AuthorizationDetails => output.list("RoleDetailList").first()?.text_of("Arn")?,
        Format::CallerIdentity => output.text_of("Arn")?,
        Format::Declares(_, path) => {
            let paths = [
                "ExecutionRoleArn",
                "RoleArn",
                "Role",
                "ServiceRole",
                "CodeInterpreterArn",
                "BrowserArn",
                "TaskDefinitionArn",
                "ServiceArn",
                "DomainArn",
                "UserProfileArn",
                "IamInstanceProfile.Arn",
            ];
            fields::text(items_at(output, path).first()?, &paths)?
        }
        _ => return None,
    };
    Some(arn.to_owned())
}

/// The account that owns the first thing in an output of EC2. A shared VPC's owner is not the
/// caller.
pub fn owner_in(output: &Node) -> Option<&str> {
    let lists = ["VpcEndpoints", "RouteTables", "Subnets", "Reservations"];
    lists
        .iter()
        .find_map(|key| output.list(key).first()?.text_of("OwnerId"))
}

/// The policy in a file that holds just one: bare, or as a command prints it.
pub fn policy_in(output: &Node) -> Result<&Node> {
    if let Some(flag) = output.at(&["PolicyVersion", "IsDefaultVersion"])
        && flag.text() == Some("false")
    {
        return Err(flag.error(
            "this version is not in force",
            "get the one that get-policy names as the default",
        ));
    }
    let paths: [&[&str]; 4] = [
        &["PolicyVersion", "Document"],
        &["PolicyDocument"],
        &["Policy", "Content"],
        &["Policy"],
    ];
    Ok(paths
        .into_iter()
        .find_map(|path| output.at(path))
        .unwrap_or(output))
}

fn authorization_details<'a>(
    inventory: &mut Inventory,
    output: &'a Node,
    repeats: &mut Repeats<'a>,
) -> Result<()> {
    for policy in output.list("Policies") {
        let versions = policy.list("PolicyVersionList");
        // A policy without its document stays unknown, and may allow anything.
        let Some(version) = versions
            .iter()
            .find(|version| version.is_set("IsDefaultVersion"))
        else {
            continue;
        };
        let arn = policy.required_text("Arn")?;
        let document = version.required("Document")?;
        if repeats.is_new(arn, document) {
            inventory.define_policy(arn, &document.origin, Policy::read(document)?)?;
        }
    }
    for detail in output.list("RoleDetailList") {
        let arn = detail.required_text("Arn")?;
        if repeats.is_new(arn, detail) {
            role(inventory, arn, detail)?;
        }
    }
    for person in output
        .list("UserDetailList")
        .iter()
        .chain(output.list("GroupDetailList"))
    {
        inventory.add_policies_of_person(person);
    }
    Ok(())
}

fn role(inventory: &mut Inventory, arn: &str, detail: &Node) -> Result<()> {
    let mut definition = Definition {
        trust: detail.get("AssumeRolePolicyDocument"),
        ..Definition::default()
    };
    for inline in detail.list("RolePolicyList") {
        definition
            .attached
            .push(Attached::inline(inline.required("PolicyDocument")?)?);
    }
    for managed in detail.list("AttachedManagedPolicies") {
        definition.attached.push(Attached::managed(
            managed.required_text("PolicyArn")?,
            &managed.origin,
        ));
    }
    if let Some(boundary) = detail.get("PermissionsBoundary") {
        let arn = boundary.required_text("PermissionsBoundaryArn")?;
        definition.boundary = Some(Attached::managed(arn, &boundary.origin));
    }
    for profile in detail.list("InstanceProfileList") {
        let mut members = vec![("Role".to_owned(), profile.with(Value::Text(arn.to_owned())))];
        for key in ["Arn", "InstanceProfileName"] {
            if let Some(value) = profile.get(key) {
                members.push((key.to_owned(), value.clone()));
            }
        }
        inventory.declared.push(Declared::in_output(
            Type::InstanceProfile,
            profile.with(Value::Map(members)),
        ));
    }
    inventory.define_role(arn, &detail.origin, definition)
}

fn bucket_policy<'a>(
    inventory: &mut Inventory,
    output: &'a Node,
    bucket: Option<&str>,
    repeats: &mut Repeats<'a>,
) -> Result<()> {
    let document = policy_in(output)?;
    let policy = Policy::read(document)?.attached_as(Layer::Bucket)?;
    let Some(bucket) = bucket
        .map(str::to_owned)
        .or_else(|| only_bucket_in(&policy))
    else {
        return Err(output.error(
            "this policy names no single bucket",
            "give it as --bucket-policy BUCKET=FILE",
        ));
    };
    if repeats.is_new(&format!("s3://{bucket}"), document) {
        inventory.add_bucket_policy(&bucket, &output.origin, policy)?;
    }
    Ok(())
}

fn endpoint<'a>(
    inventory: &mut Inventory,
    node: &'a Node,
    repeats: &mut Repeats<'a>,
) -> Result<()> {
    let state = node.text_of("State").unwrap_or_default().to_lowercase();
    if ["deleted", "rejected", "failed", "expired"].contains(&state.as_str()) {
        return Ok(());
    }
    let id = node.required_text("VpcEndpointId")?;
    inventory.network.listings.add_endpoint(node);
    if repeats.is_new(id, node) {
        inventory
            .network
            .endpoints
            .push(Endpoint::of_ec2(id, id, node)?);
    }
    Ok(())
}

/// Records what a subnet or a route table shows about its VPC.
fn locate_vpc(inventory: &mut Inventory, node: &Node, region: Option<&str>) {
    let account = inventory.home.account.as_str();
    let is_shared = account != ANY_ACCOUNT
        && node
            .text_of("OwnerId")
            .is_some_and(|owner| owner != account);
    if let Some(vpc) = node.text_of("VpcId") {
        inventory.network.listings.add_vpc(vpc, region, is_shared);
    }
    if let Some(arn) = node.text_of("SubnetArn") {
        inventory.network.listings.add_region_of(arn);
    }
}

fn route_table(inventory: &mut Inventory, table: &Node) -> Result<()> {
    let network = &mut inventory.network;
    let id = table.required_text("RouteTableId")?;
    let vpc = id_or_unknown(table, "VpcId");
    for route in table.required("Routes")?.items() {
        network.add_route(id, route);
    }
    for gateway in table.list("PropagatingVgws") {
        network.add_unknown_route(id, &gateway.origin);
    }
    for association in table.list("Associations") {
        if let Some(subnet) = association.text_of("SubnetId") {
            let state = association
                .at(&["AssociationState", "State"])
                .and_then(Node::text);
            network.associate(subnet, id, state.is_none_or(|state| state == "associated"));
        } else if association.is_set("Main") {
            network.set_main_table(&vpc, id);
        }
    }
    network.tables.insert(id.to_owned(), vpc);
    Ok(())
}

/// `version` is for an older version of a runtime, which has the ARN of the latest.
fn declare<'a>(
    inventory: &mut Inventory,
    kind: Type,
    item: &'a Node,
    version: Option<&str>,
    repeats: &mut Repeats<'a>,
) -> Result<()> {
    if !item.is_map() {
        return Err(item.error(
            "this is not a description",
            "give the command's whole output, without --query",
        ));
    }
    let is_gone = match kind {
        Type::Interpreter | Type::Browser => fields::is(item, &["status"], "DELETED"),
        Type::Service => fields::is(item, &["status"], "INACTIVE"),
        Type::Task => fields::is(item, &["lastStatus"], "STOPPED"),
        Type::Instance => fields::is(item, &["State.Name"], "terminated"),
        _ => false,
    };
    let mut declared = Declared::in_output(kind, item.clone());
    inventory.network.listings.add_region_of(&declared.name);
    if let Some(version) = version {
        declared.name += &format!(":{version}");
    }
    if !is_gone && repeats.is_new(&declared.name, item) {
        inventory.declared.push(declared);
    }
    Ok(())
}
