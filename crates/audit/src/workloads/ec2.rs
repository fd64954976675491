//! EC2 instances and Auto Scaling groups, with their profiles, launch templates and interfaces.

use std::collections::HashMap;

use super::{CLOSED_SUBNETS, Index, Placement, Workload};
use crate::inventory::{Declared, Type, fields};
use crate::report::SubjectKind;
use crate::{Node, hole};

const TEMPLATES: [&str; 7] = [
    "LaunchTemplate",
    "LaunchConfiguration",
    "LaunchConfigurationName",
    "MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification",
    "MixedInstancesPolicy.LaunchTemplate.Overrides.LaunchTemplateSpecification",
    "MixedInstancesPolicy.LaunchTemplate.Override.LaunchTemplateSpecification",
    "LaunchTemplateSpecification",
];
const INTERFACES: [&str; 2] = ["NetworkInterfaces", "NetworkInterface"];
const PUBLIC_ADDRESSES: [&str; 3] = ["PublicIpAddress", "Association.PublicIp", "PublicIp"];

/// What an instance gets from its own fields and from those of its launch templates.
#[derive(Default)]
struct Launch {
    roles: Vec<String>,
    subnets: Vec<String>,
    has_public_address: bool,
}

pub fn workloads(index: &Index<'_>) -> Vec<Workload> {
    let mut attachments = HashMap::<_, Vec<&Node>>::new();
    for attachment in index.of_type(Type::InterfaceAttachment) {
        for instance in fields::texts(&attachment.values, &["InstanceId"]) {
            attachments
                .entry(instance)
                .or_default()
                .push(&attachment.values);
        }
    }
    for interface in index.of_type(Type::Interface) {
        for instance in fields::texts(&interface.values, &["Attachment.Instance"]) {
            attachments
                .entry(instance)
                .or_default()
                .push(&interface.values);
        }
    }

    let mut workloads = Vec::new();
    for declared in index
        .of_type(Type::Instance)
        .chain(index.of_type(Type::ScalingGroup))
    {
        let mut launch = Launch::default();
        launch.add(&declared.values, index);
        for reference in fields::values(&declared.values, &TEMPLATES) {
            launch.add_template(reference, index);
        }
        if declared.kind == Type::ScalingGroup {
            // A group that is made from an instance has that instance's profile.
            for instance in fields::texts(&declared.values, &["InstanceId"]) {
                launch.roles.push(hole::new(&format!(
                    "the role of {}",
                    hole::shown(&instance)
                )));
            }
        }
        let is_in_default_vpc = launch.subnets.is_empty();
        for attachment in declared
            .aliases
            .iter()
            .filter_map(|alias| attachments.get(alias))
            .flatten()
        {
            launch.add_interface(attachment, index);
        }
        let placement = if is_in_default_vpc {
            Placement::Open {
                way: "the default VPC, whose subnets lead to the internet".to_owned(),
                doubt: Some("the default VPC may have been changed"),
                fix: format!("launch it in a VPC of your own, {CLOSED_SUBNETS}"),
            }
        } else {
            Placement::Subnets {
                ids: launch.subnets,
                has_public_address: launch.has_public_address,
            }
        };
        workloads.push(Workload {
            roles: launch.roles,
            ..Workload::new(declared, SubjectKind::Instance, &[], placement)
        });
    }
    workloads
}

impl Launch {
    fn add(&mut self, values: &Node, index: &Index<'_>) {
        for reference in fields::values(values, &["IamInstanceProfile"]) {
            let names = names_in(reference, &["Arn", "Name"]);
            let profiles = find(index, Type::InstanceProfile, &names);
            if let Some(name) = names.first()
                && profiles.is_empty()
            {
                self.roles
                    .push(hole::new(&format!("the role of {}", hole::shown(name))));
            }
            for profile in profiles {
                self.roles
                    .extend(fields::texts(&profile.values, &["Role", "Roles"]));
            }
        }
        self.subnets
            .extend(fields::texts(values, &["SubnetId", "VPCZoneIdentifier"]));
        self.add_address(values);
        // Terraform's state has this for every instance, beside the subnet that it is in.
        if !fields::has(values, &["SubnetId"]) {
            for interface in fields::values(values, &["PrimaryNetworkInterface"]) {
                self.add_interface(interface, index);
            }
        }
        for interface in fields::values(values, &INTERFACES) {
            self.add_interface(interface, index);
        }
    }

    fn add_template(&mut self, reference: &Node, index: &Index<'_>) {
        let names = names_in(
            reference,
            &["LaunchTemplateId", "LaunchTemplateName", "Id", "Name"],
        );
        let templates = find(index, Type::LaunchTemplate, &names);
        if let Some(name) = names.first()
            && templates.is_empty()
        {
            let name = hole::shown(name);
            self.roles.push(hole::new(&format!("the role of {name}")));
            self.subnets.push(hole::new(&format!(
                "the subnets of the launch template {name}"
            )));
        }
        for template in templates {
            // Terraform's `aws` provider has these fields at the top.
            let data = fields::values(&template.values, &["LaunchTemplateData"]);
            let data = data.first().copied().unwrap_or(&template.values);
            if let Some(unknown) = data.text() {
                self.roles.push(unknown.to_owned());
                self.subnets.push(unknown.to_owned());
            }
            self.add(data, index);
        }
    }

    /// An interface that names neither a subnet nor another resource is in the subnet of its
    /// instance.
    fn add_interface(&mut self, interface: &Node, index: &Index<'_>) {
        self.add_address(interface);
        self.subnets.extend(interface.text().map(str::to_owned));
        let subnets = fields::texts(interface, &["SubnetId"]);
        if !subnets.is_empty() {
            self.subnets.extend(subnets);
            return;
        }
        for id in fields::texts(interface, &["NetworkInterfaceId"]) {
            let declared = index.named(Type::Interface, &id);
            if declared.is_empty() {
                self.subnets
                    .push(hole::new(&format!("the subnet of {}", hole::shown(&id))));
            }
            for interface in declared {
                self.subnets
                    .extend(fields::texts(&interface.values, &["SubnetId"]));
            }
        }
    }

    fn add_address(&mut self, values: &Node) {
        self.has_public_address |= fields::is(values, &["AssociatePublicIpAddress"], "true")
            || fields::text(values, &PUBLIC_ADDRESSES).is_some_and(|address| !hole::is_in(address));
    }
}

/// A reference is a text, or a block with an id or a name.
fn names_in(reference: &Node, keys: &[&str]) -> Vec<String> {
    match reference.text() {
        Some(name) => vec![name.to_owned()],
        None => fields::texts(reference, keys),
    }
}

fn find<'a>(index: &Index<'a>, kind: Type, names: &[String]) -> Vec<&'a Declared> {
    names
        .iter()
        .flat_map(|name| index.named(kind, name))
        .collect()
}
