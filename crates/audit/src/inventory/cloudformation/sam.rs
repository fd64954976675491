//! The AWS Serverless Application Model: the plain resources that its transform makes of a
//! function.

use s3diode_types::Result;

use super::super::{Attached, fields};
use crate::tree::Value;
use crate::wording::unknown_value;
use crate::{Node, hole};

pub const TRANSFORM: &str = "AWS::Serverless-2016-10-31";
/// The property of a generated role that holds its function's `Policies`. No real role can have it.
pub const POLICIES: &str = "Serverless::Policies";
const FUNCTION: &str = "AWS::Serverless::Function";

/// SAM's policy templates that grant on a bucket, each with its actions.
const OF_A_BUCKET: [(&str, &str); 4] = [
    (
        "S3ReadPolicy",
        "GetBucketLocation GetLifecycleConfiguration GetObject GetObjectVersion ListBucket",
    ),
    (
        "S3WritePolicy",
        "PutLifecycleConfiguration PutObject PutObjectAcl",
    ),
    (
        "S3CrudPolicy",
        "DeleteObject GetBucketLocation GetLifecycleConfiguration GetObject GetObjectVersion ListBucket \
         PutLifecycleConfiguration PutObject PutObjectAcl",
    ),
    (
        "S3FullAccessPolicy",
        "DeleteObject DeleteObjectTagging DeleteObjectVersionTagging GetBucketLocation \
         GetLifecycleConfiguration GetObject GetObjectAcl GetObjectTagging GetObjectVersion \
         GetObjectVersionTagging ListBucket PutLifecycleConfiguration PutObject PutObjectAcl PutObjectTagging \
         PutObjectVersionTagging",
    ),
];
/// How the names of its other policy templates start. None of them grants on S3 or STS.
const OF_OTHER_SERVICES: &str = "AMI AWSSecretsManager Acm Athena CloudFormation CloudWatch CodeCommit \
    CodePipeline Comprehend CostExplorer DynamoDB EC2 EFS EKS Ecs ElasticMapReduce Elasticsearch EventBridge \
    FilterLogEvents Firehose KMS Kinesis Lambda MobileAnalytics Organizations Pinpoint Polly Rekognition Route53 \
    SES SNS SQS SSM SageMaker ServerlessRepo StepFunctions Textract VPC";

/// The template with a Lambda function, and its role, for each function of SAM. `None` if it has
/// none.
pub fn expanded(document: &Node) -> Option<Node> {
    let resources = document.get("Resources")?;
    let members = resources.members()?;
    if !members
        .iter()
        .any(|(_, node)| node.text_of("Type") == Some(FUNCTION))
    {
        return None;
    }
    let globals = document.at(&["Globals", "Function"]);
    let mut plain = Vec::new();
    for (label, node) in members {
        if node.text_of("Type") != Some(FUNCTION) {
            plain.push((label.clone(), node.clone()));
            continue;
        }
        let mut properties = with_globals(node, globals);
        // SAM also makes a role for the case that a condition leaves the function without one.
        if properties
            .get("Role")
            .is_none_or(|role| role.get("Fn::If").is_some())
        {
            let mut role_label = format!("{label}Role");
            if resources.get(&role_label).is_some() {
                role_label += "OfSam";
            }
            plain.push((
                role_label.clone(),
                resource(node, "AWS::IAM::Role", role_properties(&properties)),
            ));
            let path = node.with(Value::Text(format!("{role_label}.Arn")));
            let arn = node.with(Value::Map(vec![("Fn::GetAtt".to_owned(), path)]));
            properties = with_member(&properties, "Serverless::Role", arn);
        }
        plain.push((
            label.clone(),
            resource(node, "AWS::Lambda::Function", properties),
        ));
    }
    Some(with_member(
        document,
        "Resources",
        resources.with(Value::Map(plain)),
    ))
}

fn with_globals(function: &Node, globals: Option<&Node>) -> Node {
    let nothing = function.with(Value::Map(Vec::new()));
    let own = function.get("Properties").unwrap_or(&nothing);
    let ignored = function.texts("IgnoreGlobals");
    let Some(globals) = globals else {
        return own.clone();
    };
    if ignored.iter().any(|key| key == "*") {
        return own.clone();
    }
    let mut kept = globals.members().unwrap_or_default().to_vec();
    kept.retain(|(key, _)| !ignored.contains(key));
    merged(&globals.with(Value::Map(kept)), own)
}

/// SAM merges maps and joins lists. Otherwise the function's own value wins.
fn merged(global: &Node, own: &Node) -> Node {
    if let (Value::List(first), Value::List(second)) = (&global.value, &own.value) {
        return own.with(Value::List([first.as_slice(), second].concat()));
    }
    let is_plain_map = |node: &Node| node.is_map() && node.function().is_none();
    if !is_plain_map(global) || !is_plain_map(own) {
        return own.clone();
    }
    let globals = global.members().unwrap_or_default();
    let mut members = Vec::new();
    for (key, value) in own.entries() {
        let value = match global.get(key) {
            Some(global) => merged(global, value),
            None => value.clone(),
        };
        members.push((key.clone(), value));
    }
    for (key, value) in globals {
        if own.entries().iter().all(|(name, _)| name != key) {
            members.push((key.clone(), value.clone()));
        }
    }
    own.with(Value::Map(members))
}

fn role_properties(function: &Node) -> Node {
    let keys = [
        ("Policies", POLICIES),
        ("PermissionsBoundary", "PermissionsBoundary"),
        ("RolePath", "Path"),
        ("AssumeRolePolicyDocument", "AssumeRolePolicyDocument"),
    ];
    let mut members = Vec::new();
    for (of_function, of_role) in keys {
        if let Some(value) = function.get(of_function) {
            members.push((of_role.to_owned(), value.clone()));
        }
    }
    function.with(Value::Map(members))
}

/// A resource of another type, with the function's origin and condition.
fn resource(function: &Node, kind: &str, properties: Node) -> Node {
    let retyped = with_member(
        function,
        "Type",
        function.with(Value::Text(kind.to_owned())),
    );
    with_member(&retyped, "Properties", properties)
}

fn with_member(map: &Node, key: &str, value: Node) -> Node {
    let mut members = Vec::from_iter(
        map.entries()
            .iter()
            .filter(|(name, _)| name != key)
            .cloned(),
    );
    members.push((key.to_owned(), value));
    map.with(Value::Map(members))
}

/// Reads one evaluated item of a function's `Policies`. `None` for an item that is not about S3.
pub fn policy(item: &Node, partition: &str) -> Result<Option<Attached>> {
    if let Some(name) = item.text() {
        let is_arn = name.starts_with("arn:") || hole::is_in(name);
        let arn = if is_arn {
            name.to_owned()
        } else {
            format!("arn:{partition}:iam::aws:policy/{name}")
        };
        return Ok(Some(Attached::managed(&arn, &item.origin)));
    }
    if item.get("Statement").is_some() {
        return Attached::inline(item).map(Some);
    }
    let Some([(name, arguments)]) = item.members() else {
        return Ok(Some(Attached::unknown(
            &item.origin,
            "this is no policy that SAM knows".to_owned(),
        )));
    };
    let actions = OF_A_BUCKET
        .iter()
        .find(|(known, _)| known == name)
        .map(|(_, actions)| *actions);
    if let (Some(actions), Some(bucket)) = (actions, arguments.text_of("BucketName")) {
        return Attached::inline(&grant(
            item,
            actions,
            &format!("arn:{partition}:s3:::{bucket}"),
        ))
        .map(Some);
    }
    if OF_OTHER_SERVICES
        .split(' ')
        .any(|start| name.starts_with(start))
    {
        return Ok(None);
    }
    Ok(Some(Attached::unknown(
        &item.origin,
        unknown_value(&format!("SAM's policy template {name}")),
    )))
}

fn grant(at: &Node, actions: &str, bucket: &str) -> Node {
    let text = |text: String| at.with(Value::Text(text));
    let actions = actions
        .split(' ')
        .map(|name| text(format!("s3:{name}")))
        .collect();
    let resources = vec![text(bucket.to_owned()), text(format!("{bucket}/*"))];
    let statement = at.with(Value::Map(vec![
        ("Effect".to_owned(), text("Allow".to_owned())),
        ("Action".to_owned(), at.with(Value::List(actions))),
        ("Resource".to_owned(), at.with(Value::List(resources))),
    ]));
    at.with(Value::Map(vec![("Statement".to_owned(), statement)]))
}

/// Whether SAM will add a grant on a bucket for this resource: for a connector, or for a function's
/// destination.
pub fn grants_on_a_bucket(resource: &Node, is_bucket: impl Fn(&str) -> bool) -> bool {
    let mut connectors = Vec::new();
    if resource.text_of("Type") == Some("AWS::Serverless::Connector") {
        connectors.push(resource);
    }
    if let Some(embedded) = resource.get("Connectors") {
        connectors.extend(embedded.entries().iter().map(|(_, connector)| connector));
    }
    let mut destinations = fields::values(resource, &["Properties.EventInvokeConfig"]);
    for connector in connectors {
        destinations.extend(fields::values(connector, &["Properties.Destination"]));
    }
    let names_bucket =
        |text: &str| text == "S3Bucket" || text == "AWS::S3::Bucket" || is_bucket(text);
    destinations
        .into_iter()
        .flat_map(fields::all_texts)
        .any(names_bucket)
}
