//! Finds the workloads: the resources that run code, each with its roles and its network.

mod agentcore;
mod ec2;
mod ecs;
mod lambda;
mod sagemaker;

use std::collections::HashMap;

use crate::inventory::{Declared, Type, fields};
use crate::report::SubjectKind;
use crate::{Origin, hole};

/// What every fix that moves code into a VPC has to add.
const CLOSED_SUBNETS: &str = "in subnets with no route to the internet";

/// A resource that runs code.
#[derive(Debug)]
pub struct Workload {
    pub name: String,
    /// What a template calls the workload.
    pub label: Option<String>,
    pub kind: SubjectKind,
    pub origin: Origin,
    /// The names or ARNs of the roles that the code may have. The list is empty for code without a
    /// role.
    pub roles: Vec<String>,
    /// The roles that AWS uses for the workload, and that the code does not get.
    pub service_roles: Vec<String>,
    pub placement: Placement,
    pub doubts: Vec<Doubt>,
    pub helper: Option<Helper>,
}

/// The network that a workload is on.
#[derive(Clone, Debug)]
pub enum Placement {
    /// A network of AWS's, where no endpoint policy binds the code.
    Open {
        way: String,
        doubt: Option<&'static str>,
        fix: String,
    },
    Subnets {
        ids: Vec<String>,
        has_public_address: bool,
    },
    /// The code has no network at all.
    Isolated,
    /// The network is not known, for this reason.
    Unknown(&'static str),
}

#[derive(Clone, Debug)]
pub struct Doubt {
    pub text: String,
    pub fix: String,
}

/// Why a function is taken for a deployment helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    /// The function only backs custom resources, which are subjects themselves.
    Provider,
    /// The function has the name or the description of one of the CDK's own.
    ByName,
}

/// The declared resources, by their types and the texts that name them.
struct Index<'a> {
    all: &'a [Declared],
    by_alias: HashMap<(Type, &'a str), Vec<&'a Declared>>,
}

pub fn all(declared: &[Declared]) -> Vec<Workload> {
    let index = Index::new(declared);
    let mut workloads = Vec::new();
    for resource in declared {
        workloads.extend(match resource.kind {
            Type::Interpreter => Some(agentcore::workload(resource, SubjectKind::Interpreter)),
            Type::Runtime => Some(agentcore::workload(resource, SubjectKind::Runtime)),
            Type::Browser => Some(agentcore::workload(resource, SubjectKind::Browser)),
            Type::Function => Some(lambda::function(resource)),
            Type::Project => Some(project(resource)),
            Type::Notebook => Some(sagemaker::notebook(resource)),
            Type::Domain => Some(sagemaker::domain(resource)),
            Type::UserProfile => sagemaker::user_profile(resource, &index),
            Type::Model => Some(sagemaker::model(resource)),
            Type::Job => Some(sagemaker::job(resource)),
            // These resources are read below, together with the others of their service.
            Type::TaskDefinition | Type::Service | Type::Task => None,
            Type::Instance | Type::ScalingGroup | Type::LaunchTemplate | Type::InstanceProfile => {
                None
            }
            Type::Interface | Type::InterfaceAttachment => None,
        });
    }
    workloads.extend(ecs::workloads(&index));
    workloads.extend(ec2::workloads(&index));
    workloads
}

fn project(project: &Declared) -> Workload {
    let placement = if fields::has(&project.values, &["Environment.Fleet"]) {
        Placement::Unknown("it builds on a fleet, whose network the audit does not read")
    } else {
        Placement::of_optional_vpc(project, "VpcConfig", "Subnets", "project")
    };
    let mut workload = Workload::new(project, SubjectKind::Build, &["ServiceRole"], placement);
    workload.service_roles = fields::texts(&project.values, &["BuildBatchConfig.ServiceRole"]);
    workload.doubt_mounts(project, &["FileSystemLocations"]);
    workload
}

impl<'a> Index<'a> {
    fn new(all: &'a [Declared]) -> Self {
        let mut by_alias = HashMap::<_, Vec<&Declared>>::new();
        for declared in all {
            for alias in &declared.aliases {
                let named = by_alias.entry((declared.kind, alias.as_str())).or_default();
                if !named
                    .last()
                    .is_some_and(|last| std::ptr::eq(*last, declared))
                {
                    named.push(declared);
                }
            }
        }
        Self { all, by_alias }
    }

    fn of_type(&self, kind: Type) -> impl Iterator<Item = &'a Declared> + use<'a> {
        self.all
            .iter()
            .filter(move |declared| declared.kind == kind)
    }

    /// A name may stand for several, such as the revisions of a family.
    fn named(&self, kind: Type, alias: &str) -> Vec<&'a Declared> {
        self.by_alias
            .get(&(kind, alias))
            .cloned()
            .unwrap_or_default()
    }
}

impl Workload {
    /// `role_paths` are the fields that hold the roles of its code.
    fn new(
        declared: &Declared,
        kind: SubjectKind,
        role_paths: &[&str],
        placement: Placement,
    ) -> Self {
        Self {
            name: declared.name.clone(),
            label: declared.label.clone(),
            kind,
            origin: declared.values.origin.clone(),
            roles: fields::texts(&declared.values, role_paths),
            service_roles: Vec::new(),
            placement,
            doubts: Vec::new(),
            helper: None,
        }
    }

    fn doubt(&mut self, text: &str, fix: &str) {
        self.doubts.push(Doubt {
            text: text.to_owned(),
            fix: fix.to_owned(),
        });
    }

    fn doubt_mounts(&mut self, declared: &Declared, paths: &[&str]) {
        if fields::has(&declared.values, paths) {
            self.doubt(
                "it mounts a file system, which others can read and write",
                &format!(
                    "remove the file system that is mounted at {}",
                    declared.values.origin
                ),
            );
        }
    }
}

impl Placement {
    fn in_subnets(ids: Vec<String>) -> Self {
        Self::Subnets {
            ids,
            has_public_address: false,
        }
    }

    /// For a type that runs on AWS's own network unless the field `block` names subnets in `list`.
    fn of_optional_vpc(declared: &Declared, block: &str, list: &str, noun: &str) -> Self {
        let subnets = fields::texts(&declared.values, &[&format!("{block}.{list}")]);
        let is_unknown = fields::text(&declared.values, &[block]).is_some_and(hole::is_in);
        if !subnets.is_empty() && !is_unknown {
            return Self::in_subnets(subnets);
        }
        Self::Open {
            way: "AWS's own network, outside any VPC, which has no endpoint policy".to_owned(),
            doubt: is_unknown.then_some("it is not known whether it is attached to a VPC"),
            fix: format!("attach the {noun} to a VPC, {CLOSED_SUBNETS}"),
        }
    }
}
