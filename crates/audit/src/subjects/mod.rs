//! Chooses what to judge: the workloads, the roles that no workload uses, and the endpoints.

mod roles;

use std::collections::{BTreeSet, HashMap};

use s3diode_types::Result;
use s3diode_types::text::count;

pub use self::roles::has_role;
use self::roles::key;
use crate::inputs::AccountModel;
use crate::inventory::{Attached, Holder, Inventory, Role, Unexamined};
use crate::report::SubjectKind;
use crate::request::name_of;
use crate::routes::{OpenWay, Ways};
use crate::wording::missing_role;
use crate::workloads::{Doubt, Helper, Placement, Workload};
use crate::{Origin, built_in, hole};

const AUDIT_THE_ACCOUNT: &str = "audit the deployed account with s3diode collect, or accept this with --baseline once you know what it does";

/// A subject that has not been judged yet.
#[derive(Debug)]
pub struct Candidate {
    pub name: String,
    /// What a template calls the subject.
    pub label: Option<String>,
    pub kind: SubjectKind,
    pub origin: Option<Origin>,
    pub role: Option<Role>,
    /// `None` if the audit cannot follow the subject, and reports it only as a doubt.
    pub ways: Option<Ways>,
    pub doubts: Vec<Doubt>,
    /// The subject is an endpoint that nothing else in the audit uses.
    pub is_alone: bool,
    /// The subject is a role that was not asked for, so it is reported only if it has some right on
    /// S3.
    pub is_incidental: bool,
}

/// A workload, with the keys of its roles in the inventory.
struct WithRoles {
    workload: Workload,
    keys: BTreeSet<String>,
}

/// The candidates of one account. `wanted` are the roles of `--role`.
pub fn choose(
    model: &mut AccountModel,
    wanted: &[String],
    all_roles: bool,
) -> Result<Vec<Candidate>> {
    let has_policies = !model.identity.is_empty() || !model.inventory.unattributed.is_empty();
    let inventory = &mut model.inventory;
    let has_roles = !inventory.roles.is_empty();
    let mut workloads = with_roles(std::mem::take(&mut model.workloads), inventory);
    let used = used_roles(&workloads);

    let mut asked = Vec::new();
    for name in wanted {
        asked.push(roles::find(inventory, name, has_roles && !has_policies)?);
    }
    if !wanted.is_empty() {
        for WithRoles { workload, keys } in &mut workloads {
            keys.retain(|key| asked.contains(key));
            workload.helper = None;
        }
        workloads.retain(|workload| !workload.keys.is_empty());
    }
    // If the inputs show the workloads, a role is audited as part of the workloads that use it.
    let shows_workloads = !workloads.is_empty() || !inventory.collected_regions.is_empty();
    let is_incidental = shows_workloads && wanted.is_empty() && !all_roles;
    let mut audited = BTreeSet::new();
    for workload in &workloads {
        audited.extend(workload.keys.iter().cloned());
    }
    // The roles that are audited by themselves.
    let mut bare = if all_roles {
        inventory.roles.keys().cloned().collect()
    } else if wanted.is_empty() {
        unused_roles(inventory, &used, is_incidental)
    } else {
        let mut seen = audited.clone();
        let mut others = asked.clone();
        others.retain(|key| seen.insert(key.clone()));
        others
    };
    if !is_incidental {
        audited.extend(bare.iter().cloned());
    }
    let adopted = if has_policies {
        roles::adopt_loose_policies(inventory, &audited)
    } else {
        None
    };
    if let Some(adopter) = &adopted
        && !audited.contains(&adopter.key)
    {
        bare.push(adopter.key.clone());
    }

    let inventory = &model.inventory;
    let holders = inventory
        .roles
        .iter()
        .filter(|(key, _)| wanted.is_empty() || asked.contains(key));
    for workload in built_in::usable(model, holders.map(|(_, role)| role), wanted.is_empty()) {
        workloads.push(WithRoles {
            workload,
            keys: BTreeSet::new(),
        });
    }

    let mut candidates = of_workloads(workloads, inventory);
    let anywhere = inventory.network.ways_from_anywhere();
    for key in &bare {
        let Some(role) = inventory.roles.get(key) else {
            continue;
        };
        let mut candidate = Candidate::of_role(role, &anywhere, all_roles || !wanted.is_empty());
        let adopted = adopted.as_ref().filter(|adopted| adopted.key == *key);
        candidate.is_incidental =
            is_incidental && adopted.is_none() && candidate.kind == SubjectKind::Role;
        if adopted.is_some_and(|adopted| adopted.is_guess) {
            candidate.doubts.push(Doubt {
                text: "the role was taken to be the one that the policies name; give --role"
                    .to_owned(),
                fix: "give the role's ARN with --role".to_owned(),
            });
        }
        candidates.push(candidate);
    }
    if wanted.is_empty() {
        add_endpoints(&mut candidates, inventory);
    }
    let unexamined = inventory
        .unexamined
        .iter()
        .filter(|resource| wanted.is_empty() || may_use(resource, &asked));
    candidates.extend(unexamined.map(Candidate::of_unexamined));
    Ok(candidates)
}

/// Finds the roles of each workload, and adds to the inventory those that it lacks.
fn with_roles(workloads: Vec<Workload>, inventory: &mut Inventory) -> Vec<WithRoles> {
    let mut found = Vec::new();
    for workload in workloads {
        let mut keys = BTreeSet::new();
        for name in &workload.roles {
            keys.insert(key(&inventory.role(name, Some(&workload.origin)).arn));
        }
        if workload.helper == Some(Helper::Provider) {
            inventory.notes.insert(format!(
                "the function at {} is a deployment helper: only custom resources call it",
                workload.origin
            ));
        }
        found.push(WithRoles { workload, keys });
    }
    found
}

/// The keys of the roles that the workloads' code has, or that AWS uses for the workloads.
fn used_roles(workloads: &[WithRoles]) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    for WithRoles { workload, keys } in workloads {
        used.extend(keys.iter().cloned());
        used.extend(workload.service_roles.iter().map(|name| key(name)));
    }
    used
}

/// The keys of the roles that no workload uses. `only_of_code` leaves out the roles whose trust
/// policies show that they are not made for code.
fn unused_roles(
    inventory: &mut Inventory,
    used: &BTreeSet<String>,
    only_of_code: bool,
) -> Vec<String> {
    let mut keys = Vec::new();
    let mut left_out = 0;
    for (key, role) in &inventory.roles {
        if used.contains(key) {
            continue;
        }
        // An account has many roles for people. A template's role is there for the template's
        // purpose.
        let may_be_for_code = match role.holder {
            Holder::Code => !role.arn.contains(":role/aws-service-role/"),
            Holder::Principal => role.label.is_some(),
            Holder::Service => false,
        };
        if may_be_for_code || !only_of_code {
            keys.push(key.clone());
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        inventory.notes.insert(format!(
            "the audit left out {} that no service which runs code can assume; --all-roles includes them",
            count(left_out, "role")
        ));
    }
    keys
}

/// A candidate for each role of each workload.
fn of_workloads(workloads: Vec<WithRoles>, inventory: &Inventory) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut ways_from = HashMap::new();
    for WithRoles { workload, keys } in workloads {
        match workload.helper {
            Some(Helper::Provider) => continue,
            Some(Helper::ByName) => {
                let doubt =
                    "by its name, this is one of the CDK's own functions; --role audits it in full";
                candidates.push(Candidate::of_doubt(
                    &workload.name,
                    SubjectKind::Helper,
                    &workload.origin,
                    doubt,
                ));
                continue;
            }
            None => {}
        }
        let ways = ways_of(&workload, inventory, &mut ways_from);
        let mut roles = Vec::from_iter(keys.iter().map(|key| inventory.roles.get(key).cloned()));
        if roles.is_empty() {
            roles.push(None);
        }
        for mut role in roles {
            if let Some(role) = &mut role
                && !role.is_whole
            {
                let reason = missing_role(&role.arn);
                role.attached
                    .push(Attached::unknown(&workload.origin, reason));
                role.is_whole = true;
            }
            candidates.push(Candidate {
                label: workload.label.clone(),
                role,
                ways: Some(ways.clone()),
                doubts: workload.doubts.clone(),
                ..Candidate::new(&workload.name, workload.kind, Some(&workload.origin))
            });
        }
    }
    candidates
}

/// `known` has the ways from each list of subnets, since many workloads share theirs.
fn ways_of(
    workload: &Workload,
    inventory: &Inventory,
    known: &mut HashMap<Vec<String>, Ways>,
) -> Ways {
    let network = &inventory.network;
    match &workload.placement {
        Placement::Open { way, doubt, fix } => Ways {
            open: Some(OpenWay {
                name: way.clone(),
                origin: workload.origin.clone(),
                doubt: *doubt,
            }),
            fixes: BTreeSet::from([fix.clone()]),
            ..Ways::default()
        },
        Placement::Subnets {
            ids,
            has_public_address,
        } => {
            let mut ways = known
                .entry(ids.clone())
                .or_insert_with(|| network.ways_from_subnets(ids))
                .clone();
            if *has_public_address {
                ways.give_public_address();
            }
            ways
        }
        Placement::Isolated => Ways {
            is_traced: true,
            ..Ways::default()
        },
        Placement::Unknown(why) => network.ways_from_nowhere_known(why),
    }
}

fn add_endpoints(candidates: &mut Vec<Candidate>, inventory: &Inventory) {
    let has_others = !candidates.is_empty();
    let asked = candidates
        .iter()
        .filter(|candidate| !candidate.is_incidental);
    let used = BTreeSet::from_iter(
        asked
            .flat_map(|candidate| &candidate.ways)
            .flat_map(|ways| ways.endpoints.iter().copied()),
    );
    for (index, endpoint) in inventory.network.s3_endpoints() {
        if !endpoint.is_bare() || !has_others {
            candidates.push(Candidate {
                ways: Some(inventory.network.ways_beside(index, endpoint)),
                is_alone: !used.contains(&index),
                ..Candidate::new(
                    &endpoint.name,
                    SubjectKind::Endpoint,
                    Some(&endpoint.origin),
                )
            });
        }
    }
}

/// False only if the resource is known to use other roles.
fn may_use(resource: &Unexamined, keys: &[String]) -> bool {
    let is_other =
        |role: &String| role.contains(":role/") && !hole::is_in(role) && !keys.contains(&key(role));
    resource.roles.is_empty() || !resource.roles.iter().all(is_other)
}

/// The roles that `cdk bootstrap` makes are called like `cdk-hnb659fds-deploy-role-ACCOUNT-REGION`.
fn is_of_cdk_bootstrap(role: &Role) -> bool {
    let jobs = [
        "-cfn-exec-role-",
        "-deploy-role-",
        "-file-publishing-role-",
        "-image-publishing-role-",
        "-lookup-role-",
    ];
    let name = name_of(&role.arn);
    name.starts_with("cdk-")
        && jobs.iter().any(|job| name.contains(job))
        && role.holder != Holder::Code
}

impl Candidate {
    fn new(name: &str, kind: SubjectKind, origin: Option<&Origin>) -> Self {
        Self {
            name: name.to_owned(),
            label: None,
            kind,
            origin: origin.cloned(),
            role: None,
            ways: None,
            doubts: Vec::new(),
            is_alone: false,
            is_incidental: false,
        }
    }

    fn of_role(role: &Role, ways: &Ways, is_asked_for: bool) -> Self {
        if let Some(origin) = &role.origin
            && !is_asked_for
            && is_of_cdk_bootstrap(role)
        {
            let doubt =
                "by its name, this is a role with which the CDK deploys; --role audits it in full";
            return Self::of_doubt(&role.arn, SubjectKind::Helper, origin, doubt);
        }
        Self {
            label: role.label.clone(),
            role: Some(role.clone()),
            ways: Some(ways.clone()),
            ..Self::new(&role.arn, SubjectKind::Role, role.origin.as_ref())
        }
    }

    fn of_doubt(name: &str, kind: SubjectKind, origin: &Origin, doubt: &str) -> Self {
        let fix =
            "accept this with --baseline, once you know that it runs only trusted code".to_owned();
        Self {
            doubts: vec![Doubt {
                text: doubt.to_owned(),
                fix,
            }],
            ..Self::new(name, kind, Some(origin))
        }
    }

    fn of_unexamined(resource: &Unexamined) -> Self {
        if !resource.is_helper {
            return Self::of_doubt(
                &resource.label,
                SubjectKind::Resource,
                &resource.origin,
                &resource.doubt,
            );
        }
        let doubt = Doubt {
            text: resource.doubt.clone(),
            fix: AUDIT_THE_ACCOUNT.to_owned(),
        };
        Self {
            doubts: vec![doubt],
            ..Self::new(&resource.label, SubjectKind::Helper, Some(&resource.origin))
        }
    }
}
