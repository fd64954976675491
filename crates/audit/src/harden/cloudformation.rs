//! The same policies as a CloudFormation template.

use std::collections::HashSet;

use super::directory::is_directory_bucket;
use super::stage::{NONCURRENT_DAYS, RULE_ID, Stage};
use super::{Policies, Sandbox};
use crate::request::name_of;

/// CloudFormation takes a larger template only from S3.
pub const MAX_DIRECT_BYTES: usize = 51_200;

const ENDPOINT_PARAMETERS: [&str; 2] = [
    r#""VpcId": {
  "Type": "AWS::EC2::VPC::Id",
  "Description": "The VPC of the sandbox."
}"#,
    r#""RouteTableIds": {
  "Type": "CommaDelimitedList",
  "Description": "The route tables of the sandbox alone. None may have an S3 endpoint already."
}"#,
];

const BUCKET_PARAMETER: &str = r#""CreateBucketPolicies": {
  "Type": "String",
  "AllowedValues": ["true", "false"],
  "Default": "true",
  "Description": "Choose false if a bucket already has a policy, and add the statements of bucket-NAME.json to that policy."
}"#;

const BUCKET_CONDITION: &str =
    r#""HasBucketPolicies": {"Fn::Equals": [{"Ref": "CreateBucketPolicies"}, "true"]}"#;

const STAGE_PARAMETER: &str = r#""CreateStageBucket": {
  "Type": "String",
  "AllowedValues": ["true", "false"],
  "Default": "false",
  "Description": "Choose true to create the stage's bucket with its lifecycle rule. Otherwise give the bucket lifecycle-NAME.json yourself."
}"#;

const STAGE_CONDITION: &str =
    r#""HasStageBucket": {"Fn::Equals": [{"Ref": "CreateStageBucket"}, "true"]}"#;

/// The names of roles and buckets have no character that JSON would have to escape.
pub fn template(sandbox: &Sandbox<'_>, policies: &Policies) -> String {
    let mut parameters = Vec::new();
    let mut conditions = Vec::new();
    let mut resources = Vec::new();
    let mut outputs = Vec::new();

    for (document, number) in policies.role.iter().zip(1..) {
        let properties = [
            format!(r#""Roles": ["{}"]"#, name_of(sandbox.role)),
            policy_property(document),
        ];
        resources.push(resource(
            &format!("RolePolicy{number}"),
            "AWS::IAM::ManagedPolicy",
            None,
            &properties,
        ));
    }

    for (document, number) in policies.host.iter().zip(1..) {
        let id = format!("HostPolicy{number}");
        let description = r#""Description": "For the host of s3diode run. Never attach it to the sandbox's role.""#;
        let properties = [description.to_owned(), policy_property(document)];
        resources.push(resource(&id, "AWS::IAM::ManagedPolicy", None, &properties));
        outputs.push(format!(r#""{id}Arn": {{"Value": {{"Ref": "{id}"}}}}"#));
    }

    // CloudFormation can set the policy only of an endpoint that it has made.
    if sandbox.endpoint.is_none() {
        parameters.extend(ENDPOINT_PARAMETERS.map(str::to_owned));
        let properties = [
            r#""VpcId": {"Ref": "VpcId"}"#.to_owned(),
            r#""VpcEndpointType": "Gateway""#.to_owned(),
            r#""ServiceName": {"Fn::Sub": "com.amazonaws.${AWS::Region}.s3"}"#.to_owned(),
            r#""RouteTableIds": {"Ref": "RouteTableIds"}"#.to_owned(),
            policy_property(&policies.endpoint),
        ];
        resources.push(resource(
            "Endpoint",
            "AWS::EC2::VPCEndpoint",
            None,
            &properties,
        ));
        outputs.push(r#""EndpointId": {"Value": {"Ref": "Endpoint"}}"#.to_owned());
    }

    let mut ids = HashSet::new();
    for bucket in policies.buckets.iter().filter(|bucket| bucket.is_own) {
        let mut id = format!("BucketPolicy{}", camel_case(&bucket.name));
        while !ids.insert(id.clone()) {
            id.push('X');
        }
        let mut name = format!(r#""{}""#, bucket.name);
        if let Some(stage) = sandbox.own_stage()
            && stage.url.bucket.as_str() == bucket.name
        {
            parameters.push(STAGE_PARAMETER.to_owned());
            conditions.push(STAGE_CONDITION.to_owned());
            resources.push(stage_bucket(stage));
            // The reference makes the policy wait for a bucket that the stack creates.
            name = format!(r#"{{"Fn::If": ["HasStageBucket", {{"Ref": "StageBucket"}}, {name}]}}"#);
        }
        let properties = [
            format!(r#""Bucket": {name}"#),
            policy_property(&bucket.document),
        ];
        let kind = if is_directory_bucket(&bucket.name) {
            "AWS::S3Express::BucketPolicy"
        } else {
            "AWS::S3::BucketPolicy"
        };
        resources.push(resource(&id, kind, Some("HasBucketPolicies"), &properties));
    }
    if !ids.is_empty() {
        parameters.push(BUCKET_PARAMETER.to_owned());
        conditions.push(BUCKET_CONDITION.to_owned());
    }

    let mut sections = vec![
        r#""AWSTemplateFormatVersion": "2010-09-09""#.to_owned(),
        r#""Description": "Written by s3diode harden, which replaces this file.""#.to_owned(),
    ];
    for (name, members) in [
        ("Parameters", parameters),
        ("Conditions", conditions),
        ("Resources", resources),
        ("Outputs", outputs),
    ] {
        if !members.is_empty() {
            sections.push(format!(r#""{name}": {}"#, object(&members)));
        }
    }
    let indented = object(&sections) + "\n";
    if indented.len() <= MAX_DIRECT_BYTES {
        indented
    } else {
        on_one_line(&indented) + "\n"
    }
}

/// CloudFormation can set the lifecycle rules only of a bucket that it has made.
fn stage_bucket(stage: &Stage) -> String {
    let rules = serde_json::json!({"Rules": [{
        "Id": RULE_ID,
        "Status": "Enabled",
        "Prefix": stage.copies.key,
        "ExpirationInDays": stage.expire_after_days,
        "NoncurrentVersionExpiration": {"NoncurrentDays": NONCURRENT_DAYS},
        "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": stage.abort_after_days},
    }]});
    let properties = [
        format!(r#""BucketName": "{}""#, stage.url.bucket),
        format!(r#""LifecycleConfiguration": {rules:#}"#),
    ];
    resource(
        "StageBucket",
        "AWS::S3::Bucket",
        Some("HasStageBucket"),
        &properties,
    )
}

fn resource(id: &str, kind: &str, condition: Option<&str>, properties: &[String]) -> String {
    let mut members = vec![format!(r#""Type": "{kind}""#)];
    if let Some(condition) = condition {
        members.push(format!(r#""Condition": "{condition}""#));
    }
    members.push(format!(r#""Properties": {}"#, object(properties)));
    format!(r#""{id}": {}"#, object(&members))
}

/// CloudFormation would fill in a key such as `{{resolve:secretsmanager:name}}`, and may not keep
/// characters beyond ASCII. So a policy with either goes in as a string of JSON, whose escapes only
/// IAM or S3 reads.
fn policy_property(document: &str) -> String {
    if !document.contains("{{") && !document.contains("\\u") {
        return format!(r#""PolicyDocument": {}"#, document.trim_end());
    }
    // Two braces meet only inside a string.
    let escaped = on_one_line(document).replace("{{", "\\u007b\\u007b");
    format!(r#""PolicyDocument": {}"#, serde_json::Value::from(escaped))
}

fn object(members: &[String]) -> String {
    format!("{{\n  {}\n}}", members.join(",\n").replace('\n', "\n  "))
}

/// No string of JSON spans lines.
fn on_one_line(json: &str) -> String {
    json.lines().map(str::trim_start).collect()
}

/// A logical id has only letters and digits.
fn camel_case(name: &str) -> String {
    let mut id = String::new();
    for word in name.split(|character: char| !character.is_ascii_alphanumeric()) {
        let mut characters = word.chars();
        if let Some(first) = characters.next() {
            id.push(first.to_ascii_uppercase());
        }
        id.extend(characters);
    }
    id
}
