//! SageMaker's notebooks, Studio domains, models and jobs.

use super::{CLOSED_SUBNETS, Index, Placement, Workload};
use crate::hole;
use crate::inventory::{Declared, Type, fields};
use crate::report::SubjectKind;

const DOMAIN_ROLES: [&str; 2] = [
    "DefaultUserSettings.ExecutionRole",
    "DefaultSpaceSettings.ExecutionRole",
];
const DOMAIN_MOUNTS: [&str; 4] = [
    "DefaultUserSettings.CustomFileSystemConfig",
    "DefaultUserSettings.CustomFileSystemConfigs",
    "DefaultSpaceSettings.CustomFileSystemConfig",
    "DefaultSpaceSettings.CustomFileSystemConfigs",
];
const USER_MOUNTS: [&str; 4] = [
    "UserSettings.CustomFileSystemConfig",
    "UserSettings.CustomFileSystemConfigs",
    "SpaceSettings.CustomFileSystem",
    "SpaceSettings.CustomFileSystems",
];

pub fn notebook(notebook: &Declared) -> Workload {
    let placement = in_vpc_if(notebook, "DirectInternetAccess", "Disabled", "SubnetId");
    Workload::new(notebook, SubjectKind::Notebook, &["RoleArn"], placement)
}

pub fn domain(domain: &Declared) -> Workload {
    let mut workload = Workload::new(
        domain,
        SubjectKind::Domain,
        &DOMAIN_ROLES,
        domain_placement(domain),
    );
    workload.doubt_mounts(domain, &DOMAIN_MOUNTS);
    workload
}

/// The workload of a user profile, a space or an app. `None` if it has only what its domain gives
/// it, and the domain is a subject itself.
pub fn user_profile(profile: &Declared, index: &Index<'_>) -> Option<Workload> {
    let id = fields::text(&profile.values, &["DomainId"]).unwrap_or_default();
    let domains = index.named(Type::Domain, id);
    let placement = match domains.as_slice() {
        [domain] => domain_placement(domain),
        _ => Placement::Unknown("its domain is not in the inputs"),
    };
    let mut workload = Workload::new(
        profile,
        SubjectKind::Domain,
        &["UserSettings.ExecutionRole"],
        placement,
    );
    workload.doubt_mounts(profile, &USER_MOUNTS);
    if workload.roles.is_empty() {
        if !domains.is_empty() && workload.doubts.is_empty() {
            return None;
        }
        for domain in &domains {
            workload
                .roles
                .extend(fields::texts(&domain.values, &DOMAIN_ROLES));
        }
        if domains.is_empty() {
            workload
                .roles
                .push(hole::new(&format!("the role of {}", profile.name)));
        }
    }
    Some(workload)
}

pub fn model(model: &Declared) -> Workload {
    let placement = if fields::is(&model.values, &["EnableNetworkIsolation"], "true") {
        Placement::Isolated
    } else {
        Placement::of_optional_vpc(model, "VpcConfig", "Subnets", "model")
    };
    let mut workload = Workload::new(model, SubjectKind::Model, &["ExecutionRoleArn"], placement);
    let modes = fields::texts(
        &model.values,
        &["PrimaryContainer.Mode", "Containers.Mode", "Container.Mode"],
    );
    if modes
        .iter()
        .any(|mode| !mode.eq_ignore_ascii_case("SingleModel"))
    {
        workload.doubt(
            "SageMaker may load more models from S3 into it while it runs",
            "serve a single model",
        );
    }
    workload
}

/// A training job or a processing job.
pub fn job(job: &Declared) -> Workload {
    let flags = [
        "EnableNetworkIsolation",
        "NetworkConfig.EnableNetworkIsolation",
    ];
    let is_isolated = fields::is(&job.values, &flags, "true");
    let block = if fields::has(&job.values, &["NetworkConfig"]) {
        "NetworkConfig.VpcConfig"
    } else {
        "VpcConfig"
    };
    let placement = match Placement::of_optional_vpc(job, block, "Subnets", "job") {
        // In a VPC, SageMaker's own copies for an isolated job take the VPC's routes, with the
        // job's role.
        Placement::Open { .. } if is_isolated => Placement::Isolated,
        placement => placement,
    };
    let mut workload = Workload::new(job, SubjectKind::Job, &["RoleArn"], placement);
    if matches!(workload.placement, Placement::Isolated) {
        workload.doubt(
            "its code has no network, but SageMaker copies its inputs, checkpoints and outputs to and from S3",
            &format!("attach the job to a VPC, {CLOSED_SUBNETS}, so that those copies take a route that can be audited"),
        );
    }
    workload.doubt_mounts(job, &["InputDataConfig.DataSource.FileSystemDataSource"]);
    workload
}

fn domain_placement(domain: &Declared) -> Placement {
    in_vpc_if(domain, "AppNetworkAccessType", "VpcOnly", "SubnetIds")
}

/// Unless `setting` is `closed`, SageMaker gives the resource a second interface that leads to the
/// internet.
fn in_vpc_if(declared: &Declared, setting: &str, closed: &str, subnets: &str) -> Placement {
    if fields::is(&declared.values, &[setting], closed) {
        return Placement::in_subnets(fields::texts(&declared.values, &[subnets]));
    }
    let is_unknown = fields::text(&declared.values, &[setting]).is_some_and(hole::is_in);
    Placement::Open {
        way: "SageMaker's own internet access, which has no endpoint policy".to_owned(),
        doubt: is_unknown.then_some("it is not known whether SageMaker gives it internet access"),
        fix: format!("set {setting} to {closed}, and put it in a VPC, {CLOSED_SUBNETS}"),
    }
}
