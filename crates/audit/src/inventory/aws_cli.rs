//! What the AWS CLI prints.

use s3diode_types::Result;

use super::network::id_or_unknown;
use super::{Attached, Endpoint, Interpreter, Inventory, only_bucket_in};
use crate::{Layer, Node, Policy};

const KNOWN: &str = "give a policy, a CloudFormation template, `terraform show -json`, or the AWS CLI's \
    get-account-authorization-details, get-role-policy, get-policy-version, get-bucket-policy, \
    describe-vpc-endpoints, describe-route-tables, describe-subnets or get-code-interpreter";

pub fn read(inventory: &mut Inventory, output: &Node) -> Result<()> {
    let has = |key| output.get(key).is_some();
    if output.is_set("IsTruncated") || ["NextToken", "Marker"].iter().any(|key| output.text_of(key).is_some())
    {
        let doubt =
            format!("{}: this is one page of several; run the command without a limit", output.origin);
        inventory.doubts.insert(doubt);
    }
    if ["RoleDetailList", "UserDetailList", "Policies"].into_iter().any(has) {
        output.list("Policies").iter().try_for_each(|policy| managed_policy(inventory, policy))?;
        output.list("RoleDetailList").iter().try_for_each(|one| role(inventory, one))
    } else if has("RoleName") && has("PolicyDocument") {
        let role = inventory.role(output.required_text("RoleName")?, Some(&output.origin));
        role.attached.push(Attached::inline(output.required("PolicyDocument")?)?);
        role.is_whole = true;
        Ok(())
    } else if has("PolicyVersion") {
        inventory.loose.push(Attached::inline(policy_in(output)?)?);
        Ok(())
    } else if output.text_of("Policy").is_some() {
        let policy = Policy::read(policy_in(output)?)?.attached_as(Layer::Bucket)?;
        let bucket = output.text_of("Bucket").map(str::to_owned).or_else(|| only_bucket_in(&policy));
        let unnamed =
            || output.error("this policy names no single bucket", "give it as --bucket-policy BUCKET=FILE");
        inventory.add_bucket_policy(&bucket.ok_or_else(unnamed)?, &output.origin, policy)
    } else if has("Buckets") {
        output.list("Buckets").iter().try_for_each(|bucket| {
            inventory.buckets.entry(bucket.required_text("Name")?.to_owned()).or_default();
            Ok(())
        })
    } else if has("VpcEndpoints") {
        inventory.network.has_every_endpoint = true;
        output.list("VpcEndpoints").iter().try_for_each(|one| endpoint(inventory, one))
    } else if has("RouteTables") {
        output.list("RouteTables").iter().try_for_each(|one| route_table(inventory, one))
    } else if has("Subnets") {
        output.list("Subnets").iter().try_for_each(|subnet| {
            inventory
                .network
                .subnets
                .insert(subnet.required_text("SubnetId")?.into(), id_or_unknown(subnet, "VpcId"));
            Ok(())
        })
    } else if has("codeInterpreterId") || has("codeInterpreterArn") || has("networkConfiguration") {
        interpreter(inventory, output)
    } else if has("codeInterpreterSummaries") {
        Err(output.error(
            "this list does not say how each interpreter is set up",
            "run get-code-interpreter for each",
        ))
    } else if let Some(gaps) = output.get("NotCollected") {
        let gaps = gaps.items().iter().filter_map(Node::text);
        inventory.doubts.extend(gaps.map(|gap| format!("the collection is incomplete: {gap}")));
        Ok(())
    } else {
        Err(output.error("this is not an input that the audit knows", KNOWN))
    }
}

pub fn arn_in(output: &Node) -> Option<String> {
    let role = output.list("RoleDetailList").first().and_then(|role| role.text_of("Arn"));
    role.or(output.text_of("executionRoleArn")).or(output.text_of("codeInterpreterArn")).map(str::to_owned)
}

/// The policy in a file that holds just one: bare, or as a command prints it.
pub fn policy_in(output: &Node) -> Result<&Node> {
    if let Some(flag) =
        output.at(&["PolicyVersion", "IsDefaultVersion"]).filter(|flag| flag.text() == Some("false"))
    {
        return Err(
            flag.error("this version is not in force", "get the one that get-policy names as the default")
        );
    }
    let places: [&[&str]; 4] =
        [&["PolicyVersion", "Document"], &["PolicyDocument"], &["Policy", "Content"], &["Policy"]];
    Ok(places.into_iter().find_map(|path| output.at(path)).unwrap_or(output))
}

fn managed_policy(inventory: &mut Inventory, policy: &Node) -> Result<()> {
    let default = policy.list("PolicyVersionList").iter().find(|version| version.is_set("IsDefaultVersion"));
    // Without its document it stays unknown to the roles that have it.
    default.map_or(Ok(()), |version| {
        let document = version.required("Document")?;
        inventory.define_policy(policy.required_text("Arn")?, &document.origin, Policy::read(document)?)
    })
}

fn role(inventory: &mut Inventory, detail: &Node) -> Result<()> {
    let role = inventory.define_role(
        detail.required_text("Arn")?,
        detail,
        detail.get("AssumeRolePolicyDocument"),
    )?;
    for inline in detail.list("RolePolicyList") {
        role.attached.push(Attached::inline(inline.required("PolicyDocument")?)?);
    }
    for managed in detail.list("AttachedManagedPolicies") {
        role.attached.push(Attached::managed(managed.required_text("PolicyArn")?, &managed.origin));
    }
    if let Some(boundary) = detail.get("PermissionsBoundary") {
        role.boundary =
            Some(Attached::managed(boundary.required_text("PermissionsBoundaryArn")?, &boundary.origin));
    }
    Ok(())
}

fn endpoint(inventory: &mut Inventory, node: &Node) -> Result<()> {
    let state = node.text_of("State").unwrap_or_default().to_lowercase();
    if ["deleted", "rejected", "failed", "expired"].contains(&state.as_str()) {
        return Ok(());
    }
    let id = node.required_text("VpcEndpointId")?;
    inventory.network.endpoints.push(Endpoint::of_ec2(id, id, node)?);
    Ok(())
}

fn route_table(inventory: &mut Inventory, table: &Node) -> Result<()> {
    let (network, id, vpc) =
        (&mut inventory.network, table.required_text("RouteTableId")?, id_or_unknown(table, "VpcId"));
    table.required("Routes")?.items().iter().for_each(|route| network.add_route(id, route));
    table.list("PropagatingVgws").iter().for_each(|gateway| network.add_unknown_route(id, &gateway.origin));
    for association in table.list("Associations") {
        if let Some(subnet) = association.text_of("SubnetId") {
            let state = association.at(&["AssociationState", "State"]).and_then(Node::text);
            network.associate(subnet, id, state.is_none_or(|state| state == "associated"));
        } else if association.is_set("Main") {
            network.main_tables.push((vpc.clone(), id.to_owned()));
        }
    }
    network.tables.insert(id.to_owned(), vpc);
    Ok(())
}

fn interpreter(inventory: &mut Inventory, output: &Node) -> Result<()> {
    let name =
        ["codeInterpreterArn", "name", "codeInterpreterId"].into_iter().find_map(|key| output.text_of(key));
    let network = output.get("networkConfiguration").unwrap_or(output);
    inventory.network.interpreters.push(Interpreter {
        name: name.unwrap_or(output.origin.file()).to_owned(),
        origin: output.origin.clone(),
        role: output.text_of("executionRoleArn").map(str::to_owned),
        mode: id_or_unknown(network, "networkMode"),
        subnets: network.get("vpcConfig").map(|vpc| vpc.texts("subnets")).unwrap_or_default(),
        has_file_systems: !output.list("filesystemConfigurations").is_empty(),
    });
    Ok(())
}
