//! Lambda functions, and which of them only help to deploy a stack.

use super::{Helper, Placement, Workload};
use crate::inventory::{Declared, fields};
use crate::report::SubjectKind;

/// Parts of the names that the CDK gives its own functions. CloudFormation shortens the rest.
const NAMES_OF_THE_CDK: [&str; 9] = [
    "AWS679f53fac002430",
    "AWSCDKCfnUtilsProvider",
    "BucketNotificationsHandler",
    "CustomCDKBucketDeployment",
    "CustomCrossRegionExport",
    "CustomECRAutoDeleteImages",
    "CustomS3AutoDeleteObjects",
    "CustomVpcRestrictDefaultSG",
    "LogRetentionaae0aa3c",
];
const DESCRIPTIONS_OF_THE_CDK: [&str; 5] = [
    "AWS CDK resource provider framework",
    "AWS CloudFormation handler for \"Custom::",
    "Lambda function for auto-deleting images in",
    "Lambda function for auto-deleting objects in",
    "Lambda function for removing all inbound/outbound rules",
];

pub fn function(function: &Declared) -> Workload {
    let placement = if fields::has(&function.values, &["CapacityProviderConfig"]) {
        Placement::Unknown("it runs on a capacity provider, whose network the audit does not read")
    } else {
        Placement::of_optional_vpc(function, "VpcConfig", "SubnetIds", "function")
    };
    let mut workload = Workload::new(function, SubjectKind::Function, &["Role"], placement);
    if workload.roles.is_empty() {
        workload.roles = fields::texts(&function.values, &["Serverless::Role"]);
    }
    workload.doubt_mounts(function, &["FileSystemConfigs", "FileSystemConfig"]);
    workload.helper = helper(function);
    workload
}

fn helper(function: &Declared) -> Option<Helper> {
    if function.is_provider {
        return Some(Helper::Provider);
    }
    // A template shows what calls a function. The AWS CLI's output shows only its name.
    if function.label.is_some() {
        return None;
    }
    let description = fields::text(&function.values, &["Description"]).unwrap_or_default();
    let is_of_the_cdk = NAMES_OF_THE_CDK
        .iter()
        .any(|part| function.name.contains(part))
        || DESCRIPTIONS_OF_THE_CDK
            .iter()
            .any(|start| description.starts_with(start));
    if is_of_the_cdk {
        Some(Helper::ByName)
    } else {
        None
    }
}
