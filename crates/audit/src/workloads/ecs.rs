//! ECS tasks. A task definition has the role, and a service or a running task has the subnets.

use std::collections::{BTreeSet, HashSet};

use super::{Index, Placement, Workload};
use crate::hole;
use crate::inventory::{Declared, Type, fields};
use crate::report::SubjectKind;

/// Terraform's `aws` provider leaves out the middle level. A service has older deployments while it
/// changes.
const SERVICE_NETWORKS: [&str; 4] = [
    "NetworkConfiguration",
    "NetworkConfiguration.AwsvpcConfiguration",
    "Deployments.NetworkConfiguration.AwsvpcConfiguration",
    "TaskSets.NetworkConfiguration.AwsvpcConfiguration",
];
const SERVICE_DEFINITIONS: [&str; 3] = [
    "TaskDefinition",
    "Deployments.TaskDefinition",
    "TaskSets.TaskDefinition",
];
const SHARED_VOLUMES: [&str; 3] = [
    "EFSVolumeConfiguration",
    "S3FilesVolumeConfiguration",
    "FSxWindowsFileServerVolumeConfiguration",
];

pub fn workloads(index: &Index<'_>) -> Vec<Workload> {
    let mut workloads = Vec::new();
    let mut placed = HashSet::new();
    // The combinations of a definition, a subnet and a role that some workload already covers.
    let mut covered = HashSet::new();
    let runners = index
        .of_type(Type::Service)
        .chain(index.of_type(Type::Task));
    for runner in runners {
        let is_task = runner.kind == Type::Task;
        let paths: &[&str] = if is_task {
            &["TaskDefinitionArn"]
        } else {
            &SERVICE_DEFINITIONS
        };
        let names = BTreeSet::from_iter(fields::texts(&runner.values, paths));
        let mut workload = if is_task {
            task(runner)
        } else {
            service(runner)
        };
        let has_own_role = !workload.roles.is_empty();
        for name in &names {
            let definitions = index.named(Type::TaskDefinition, name);
            if definitions.is_empty() {
                workload.roles.push(hole::new(&format!(
                    "the task role of {}",
                    hole::shown(name)
                )));
                workload.doubt(
                    &format!(
                        "its task definition, {}, is not in the inputs",
                        hole::shown(name)
                    ),
                    "add its task definition to the inputs",
                );
            }
            for definition in definitions {
                placed.insert(std::ptr::from_ref(definition));
                add_definition(&mut workload, definition, has_own_role);
            }
        }
        let is_new = cover(&mut covered, &names, &workload);
        // A service with an external controller has no definition. Its task sets do, and they are
        // subjects.
        if !names.is_empty() && (is_new || !is_task) {
            workloads.push(workload);
        }
    }

    for definition in index.of_type(Type::TaskDefinition) {
        let is_retired =
            fields::text(&definition.values, &["status"]).is_some_and(|status| status != "ACTIVE");
        if !is_retired && !placed.contains(&std::ptr::from_ref(definition)) {
            let placement = Placement::Unknown(
                "no service or task in the inputs says in which subnets it runs",
            );
            let mut workload = Workload::new(definition, SubjectKind::Task, &[], placement);
            add_definition(&mut workload, definition, false);
            workloads.push(workload);
        }
    }
    workloads
}

/// Whether the workload adds anything to those before it. A thousand tasks of one service add
/// nothing.
fn cover(
    covered: &mut HashSet<[String; 3]>,
    definitions: &BTreeSet<String>,
    workload: &Workload,
) -> bool {
    let nothing = [String::new()];
    let subnets = match &workload.placement {
        Placement::Subnets { ids, .. } if !ids.is_empty() => ids.as_slice(),
        _ => &nothing,
    };
    let roles = if workload.roles.is_empty() {
        &nothing
    } else {
        workload.roles.as_slice()
    };
    let mut is_new = false;
    for definition in definitions {
        for subnet in subnets {
            for role in roles {
                is_new |= covered.insert([definition.clone(), subnet.clone(), role.clone()]);
            }
        }
    }
    is_new
}

fn service(service: &Declared) -> Workload {
    let mut ids = BTreeSet::new();
    let mut has_public_address = false;
    for network in fields::values(&service.values, &SERVICE_NETWORKS) {
        ids.extend(network.text().map(str::to_owned));
        ids.extend(fields::texts(network, &["Subnets"]));
        has_public_address |= ["ENABLED", "true"]
            .iter()
            .any(|yes| fields::is(network, &["AssignPublicIp"], yes));
    }
    let placement = Placement::Subnets {
        ids: Vec::from_iter(ids),
        has_public_address,
    };
    let mut workload = Workload::new(service, SubjectKind::Task, &[], placement);
    workload.service_roles = fields::texts(&service.values, &["Role", "RoleArn", "IamRole"]);
    workload
}

/// A running task is named after its definition, since the task's own ARN is gone when it stops.
fn task(task: &Declared) -> Workload {
    let mut subnets = Vec::new();
    for detail in fields::values(&task.values, &["attachments.details"]) {
        if fields::is(detail, &["name"], "subnetId") {
            subnets.extend(fields::texts(detail, &["value"]));
        }
    }
    let placement = Placement::in_subnets(subnets);
    let mut workload = Workload::new(
        task,
        SubjectKind::Task,
        &["overrides.taskRoleArn"],
        placement,
    );
    if let Some(definition) = fields::text(&task.values, &["taskDefinitionArn"]) {
        definition.clone_into(&mut workload.name);
    }
    workload
}

fn add_definition(workload: &mut Workload, definition: &Declared, has_own_role: bool) {
    let values = &definition.values;
    if !has_own_role {
        workload
            .roles
            .extend(fields::texts(values, &["TaskRoleArn"]));
    }
    workload
        .service_roles
        .extend(fields::texts(values, &["ExecutionRoleArn"]));
    for kind in SHARED_VOLUMES {
        workload.doubt_mounts(
            definition,
            &[&format!("Volumes.{kind}"), &format!("Volume.{kind}")],
        );
    }
    let has_subnets =
        matches!(&workload.placement, Placement::Subnets { ids, .. } if !ids.is_empty());
    let mode = fields::text(values, &["NetworkMode"]).unwrap_or("bridge");
    if ["bridge", "host"].contains(&mode) && !has_subnets {
        workload.placement =
            Placement::Unknown("it shares the network of whichever host it is put on");
        workload.doubt(
            "it may be able to read the credentials of its host",
            "change the task definition's network mode to awsvpc",
        );
    } else if mode == "none" && !has_subnets {
        workload.placement = Placement::Isolated;
    }
}
