//! Bedrock AgentCore's interpreters, runtimes and browsers.

use super::{CLOSED_SUBNETS, Placement, Workload};
use crate::inventory::{Declared, fields};
use crate::report::SubjectKind;
use crate::{Node, hole};

const SUBNETS: [&str; 2] = [
    "NetworkConfiguration.VpcConfig.Subnets",
    "NetworkConfiguration.NetworkModeConfig.Subnets",
];

pub fn workload(declared: &Declared, kind: SubjectKind) -> Workload {
    let values = &declared.values;
    let mut workload = Workload::new(
        declared,
        kind,
        &["ExecutionRoleArn", "RoleArn"],
        placement(values),
    );

    // A runtime's session storage belongs to one session, so nothing outside can read or write it.
    let mounts = ["FilesystemConfiguration", "FilesystemConfigurations"];
    let is_private = |mount: &&Node| {
        let is_set = |(key, _): &&(String, Node)| fields::has(mount, &[key]);
        fields::has(mount, &["SessionStorage"])
            && mount.entries().iter().filter(is_set).count() == 1
    };
    if !fields::values(values, &mounts).iter().all(is_private) {
        workload.doubt_mounts(declared, &mounts);
    }
    let recording = fields::text(values, &["RecordingConfig.Enabled", "Recording.Enabled"]);
    if recording.is_some_and(|is_enabled| !is_enabled.eq_ignore_ascii_case("false")) {
        workload.doubt(
            "AWS writes recordings of its sessions to S3, past any endpoint",
            "turn recording off",
        );
    }
    let is_in_vpc = matches!(workload.placement, Placement::Subnets { .. });
    if kind == SubjectKind::Runtime && is_in_vpc && may_have_gateway_of_aws(values) {
        workload.doubt(
            "it may have an S3 gateway that AWS manages, which no policy of yours binds",
            "set requireServiceS3Endpoint to false with update-agent-runtime, and read it with a current AWS CLI",
        );
    }
    workload
}

/// Runtimes from before mid-2026 keep such a gateway until they opt out. One that a template
/// creates has none.
fn may_have_gateway_of_aws(runtime: &Node) -> bool {
    let flag = ["NetworkConfiguration.NetworkModeConfig.RequireServiceS3Endpoint"];
    if fields::is(runtime, &flag, "true") {
        return true;
    }
    // An older AWS CLI drops the field from its description of a deployed runtime.
    runtime.get("createdAt").is_some() && !fields::has(runtime, &flag)
}

fn placement(values: &Node) -> Placement {
    let fix = format!("change the network mode to VPC, {CLOSED_SUBNETS}");
    let mode = fields::text(values, &["NetworkConfiguration.NetworkMode"]);
    let Some(mode) = mode else {
        if fields::has(values, &["CapacityProviderConfiguration"]) {
            return Placement::Unknown(
                "it runs on a capacity provider, whose network the audit does not read",
            );
        }
        let way = "a network mode that the inputs do not give".to_owned();
        return Placement::Open {
            way,
            doubt: Some("the network mode is not known"),
            fix,
        };
    };
    let doubt = match mode.to_uppercase().as_str() {
        "VPC" => return Placement::in_subnets(fields::texts(values, &SUBNETS)),
        "SANDBOX" | "PUBLIC" => None,
        _ => Some("the network mode is not known"),
    };
    Placement::Open {
        way: format!(
            "network mode {}, which has no endpoint policy",
            hole::shown(mode)
        ),
        doubt,
        fix,
    }
}
