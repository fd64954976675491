//! Resources that may run code, and whose network the audit cannot follow. Each rules out a pass.

use super::fields;
use crate::{Node, Origin};

#[derive(Debug)]
pub struct Unexamined {
    pub label: String,
    pub origin: Origin,
    /// The resource runs only while a stack is deployed.
    pub is_helper: bool,
    pub doubt: String,
    /// The texts that name its roles. Without any, it may use every role.
    pub roles: Vec<String>,
}

/// These types name a role only to describe it, or so that AWS can deliver logs or scale with it.
/// Each is how a type starts, in CloudFormation or in Terraform, as [`stem`] spells it.
const RUN_NO_CODE: [&str; 16] = [
    "apigatewayaccount",
    "appautoscaling",
    "applicationautoscaling",
    "cloudtrail",
    "cloudwatchlog",
    "configconfig",
    "ec2flowlog",
    "ec2securitygroup",
    "flowlog",
    "iam",
    "kms",
    "lambdapermission",
    "logs",
    "s3bucketobject",
    "s3object",
    "ssmparameter",
];

/// These types run code even if they name no role.
const RUN_CODE: [&str; 31] = [
    "amplifyapp",
    "apprunnerservice",
    "appstreamfleet",
    "appstreamimagebuilder",
    "batchcomputeenvironment",
    "batchjobdefinition",
    "bedrockagentcoreharness",
    "cloud9environment",
    "codebuildfleet",
    "ec2ec2fleet",
    "ec2fleet",
    "ec2spotfleet",
    "ecsdaemon",
    "ecsexpress",
    "ekscluster",
    "eksfargateprofile",
    "eksnodegroup",
    "elasticbeanstalkenvironment",
    "emrcontainers",
    "emrserverlessapplication",
    "gameliftfleet",
    "lambdamicrovm",
    "lambdawebfunction",
    "lightsailcontainer",
    "lightsailinstance",
    "m2environment",
    "opsworksinstance",
    "pcscluster",
    "serverlessstatemachine",
    "spotfleetrequest",
    "workspacesworkspace",
];

/// The types of Terraform's other providers that run code.
const RUN_CODE_ELSEWHERE: [&str; 10] = [
    "helm_release",
    "kubectl_manifest",
    "kubernetes_cron_job",
    "kubernetes_daemon",
    "kubernetes_deployment",
    "kubernetes_job",
    "kubernetes_manifest",
    "kubernetes_pod",
    "kubernetes_replication_controller",
    "kubernetes_stateful_set",
];

impl Unexamined {
    /// For a resource of a type that the audit does not read. `None` if nothing shows that it runs
    /// code.
    pub fn of_type(kind: &str, label: &str, origin: &Origin, roles: Vec<String>) -> Option<Self> {
        let stem = stem(kind).unwrap_or_default();
        let starts_as = |starts: &[&str]| starts.iter().any(|start| stem.starts_with(start));
        let runs_code = starts_as(&RUN_CODE)
            || RUN_CODE_ELSEWHERE
                .iter()
                .any(|start| kind.starts_with(start));
        let does = if runs_code {
            "runs code"
        } else if !roles.is_empty() && !starts_as(&RUN_NO_CODE) {
            "uses a role"
        } else {
            return None;
        };
        Some(Self {
            label: label.to_owned(),
            origin: origin.clone(),
            is_helper: false,
            doubt: format!(
                "this {kind} {does}, and the audit does not know how that type reaches S3"
            ),
            roles,
        })
    }

    /// For code that runs at deployment. `what` is a noun such as "custom resource".
    pub fn of_deployment(what: &str, label: &str, origin: &Origin) -> Self {
        Self {
            label: label.to_owned(),
            origin: origin.clone(),
            is_helper: true,
            doubt: format!(
                "this {what} runs at deployment, and may create or change what the audit cannot see"
            ),
            roles: Vec::new(),
        }
    }
}

/// `AWS::EC2::FlowLog` and `awscc_ec2_flow_log` are both `ec2flowlog`. `None` for a type that is
/// not AWS's.
fn stem(kind: &str) -> Option<String> {
    let rest = ["AWS::", "aws_", "awscc_"]
        .iter()
        .find_map(|start| kind.strip_prefix(start))?;
    Some(fields::plain(&rest.replace("::", "")))
}

pub fn is_of_aws(kind: &str) -> bool {
    stem(kind).is_some()
}

/// `key` is as [`fields::plain`] gives it.
pub fn is_role_key(key: &str) -> bool {
    ["role", "roles", "rolearn", "rolearns", "rolename"]
        .iter()
        .any(|end| key.ends_with(end))
}

/// The values in a resource that give it a role: those of a field named so, and those that
/// `is_role` picks.
///
/// Policies, principals and tags are passed over, since a role in them is not one that the resource
/// uses.
pub fn role_values<'a>(
    node: &'a Node,
    by_key: bool,
    is_role: &impl Fn(&Node) -> bool,
) -> Vec<&'a Node> {
    let mut found = Vec::new();
    for item in node.items() {
        if is_role(item) || item.text().is_some_and(|text| text.contains(":role/")) {
            found.push(item);
            continue;
        }
        if !item.is_map() && !std::ptr::eq(item, node) {
            found.extend(role_values(item, by_key, is_role));
        }
        for (key, value) in item.entries() {
            let key = fields::plain(key);
            let is_policy = ["policy", "policies", "policydocument"]
                .iter()
                .any(|end| key.ends_with(end));
            if by_key && (is_role_key(&key) || key.contains("instanceprofile")) {
                let is_name = |text: &&str| !["", "true", "false"].contains(text);
                if fields::all_texts(value).iter().any(is_name) {
                    found.push(value);
                }
            } else if !is_policy
                && !["tags", "tagsall", "principal", "principals"].contains(&key.as_str())
            {
                found.extend(role_values(value, by_key, is_role));
            }
        }
    }
    found
}
