//! What is to be audited: roles, interpreters and endpoints, each with its ways to S3.

use std::collections::BTreeSet;

use s3diode_types::{Error, Result, is_account_id};

use crate::inputs::World;
use crate::inventory::{ANY_ACCOUNT, Attached, Interpreter, Inventory, Role};
use crate::reason::names_in;
use crate::report::SubjectKind;
use crate::request::{account_of, name_of};
use crate::routes::{OpenWay, Ways};
use crate::{Origin, Policy, hole};

#[derive(Debug)]
pub struct Candidate {
    pub name: String,
    pub kind: SubjectKind,
    pub origin: Option<Origin>,
    pub role: Option<Role>,
    pub ways: Ways,
    pub doubts: Vec<String>,
    /// It is an endpoint that nothing else in the audit uses.
    pub is_alone: bool,
}

/// `wanted` are the roles of `--role`.
pub fn choose(world: &mut World, wanted: &[String], all_roles: bool) -> Result<Vec<Candidate>> {
    let has_policies = !world.identity.is_empty() || !world.inventory.loose.is_empty();
    let inventory = &mut world.inventory;
    let interpreters = std::mem::take(&mut inventory.network.interpreters);
    let mut keys = Vec::new();
    if all_roles || (wanted.is_empty() && interpreters.is_empty()) {
        keys.extend(inventory.roles.keys().cloned());
    }
    let has_roles = !inventory.roles.is_empty();
    let mut key_of = |interpreter: &Interpreter| {
        Some(key(&inventory.role(interpreter.role.as_ref()?, Some(&interpreter.origin)).arn))
    };
    let interpreters = Vec::from_iter(interpreters.into_iter().map(|one| (key_of(&one), one)));
    for name in wanted {
        keys.push(find(inventory, name, has_roles && !has_policies)?);
    }
    // The role of an interpreter is audited where it runs.
    let is_wanted =
        |role: &Option<String>| wanted.is_empty() || role.as_ref().is_some_and(|role| keys.contains(role));
    let interpreters = Vec::from_iter(interpreters.into_iter().filter(|(role, _)| is_wanted(role)));
    let mut seen =
        BTreeSet::from_iter(interpreters.iter().filter_map(|(role, _)| role.clone()).filter(|_| !all_roles));
    keys.retain(|key| seen.insert(key.clone()));
    seen.extend(interpreters.iter().filter_map(|(role, _)| role.clone()));

    // Policies that do not say whose they are belong to the only role, or else to one of their own.
    let (loose, mut guessed) = (std::mem::take(&mut inventory.loose), None);
    let owner = match seen.first() {
        Some(only) if seen.len() == 1 => Some(only.clone()),
        _ if !loose.is_empty() || (seen.is_empty() && has_policies) => {
            let name = guess_role(inventory).filter(|arn| !inventory.roles.contains_key(&key(arn)));
            guessed.clone_from(&name);
            keys.push(key(&inventory.role(&name.unwrap_or_else(|| hole::new("sandbox")), None).arn));
            keys.last().cloned()
        }
        _ => None,
    };
    if let Some(role) = owner.and_then(|key| inventory.roles.get_mut(&key)).filter(|_| has_policies) {
        // A template's role that is defined elsewhere stays incomplete.
        role.is_whole |= role.attached.is_empty();
        role.attached.extend(loose);
    }

    let (network, role_of) = (&inventory.network, |key: &String| inventory.roles.get(key).cloned());
    let mut candidates = Vec::from_iter(
        interpreters.iter().map(|(key, one)| interpreter(one, key.as_ref().and_then(role_of), inventory)),
    );
    let anywhere = network.ways_from_anywhere();
    candidates.extend(keys.iter().filter_map(role_of).map(|role| {
        let is_guessed = guessed.as_ref() == Some(&role.arn);
        let doubt = is_guessed
            .then(|| "the role was taken to be the one that the policies name; give --role".to_owned());
        let (name, origin, ways) = (role.arn.clone(), role.origin.clone(), anywhere.clone());
        Candidate {
            name,
            kind: SubjectKind::Role,
            origin,
            role: Some(role),
            ways,
            doubts: Vec::from_iter(doubt),
            is_alone: false,
        }
    }));
    let has_others = !candidates.is_empty();
    let used = BTreeSet::from_iter(candidates.iter().flat_map(|one| one.ways.endpoints.iter().copied()));
    for (index, endpoint) in
        network.s3_endpoints().filter(|(_, one)| wanted.is_empty() && (!one.is_bare() || !has_others))
    {
        candidates.push(Candidate {
            name: endpoint.name.clone(),
            kind: SubjectKind::Endpoint,
            origin: Some(endpoint.origin.clone()),
            role: None,
            ways: network.ways_beside(index, endpoint),
            doubts: Vec::new(),
            is_alone: !used.contains(&index),
        });
    }
    Ok(candidates)
}

fn key(arn: &str) -> String {
    name_of(arn).to_lowercase()
}

fn find(inventory: &mut Inventory, name: &str, has_to_exist: bool) -> Result<String> {
    let is_role_arn = name.contains(":role/") && account_of(name).is_some_and(is_account_id);
    if name.starts_with("arn:") && !is_role_arn {
        let help = "write arn:aws:iam::ACCOUNT:role/NAME, or the name alone";
        return Err(Error::new(format!("{name} is not the ARN of a role")).help(help));
    }
    let by_label = inventory.roles.values().find(|role| role.label.as_deref() == Some(name));
    match by_label.or(inventory.roles.get(&key(name))) {
        Some(role) if is_role_arn && account_of(&role.arn) != account_of(name) => {
            Err(Error::new(format!("the inputs have {}, and not {name}", role.arn)).help("check the account"))
        }
        Some(role) if by_label.is_some() => Ok(key(&role.arn)),
        None if has_to_exist => {
            let some =
                Vec::from_iter(inventory.roles.values().take(5).map(|role| name_of(&role.arn))).join(", ");
            Err(Error::new(format!("the inputs have no role {name}"))
                .help(format!("name one of theirs, such as {some}")))
        }
        _ => Ok(key(&inventory.role(name, None).arn)),
    }
}

/// The first role that an endpoint's or a bucket's policy names, or else a role of the first account.
fn guess_role(inventory: &mut Inventory) -> Option<String> {
    let policies =
        inventory.network.endpoints.iter().map(|one| &one.policy).chain(inventory.buckets.values().flatten());
    let names = Vec::from_iter(
        policies.flat_map(|policy| &policy.statements).flat_map(names_in).map(|(text, _)| text),
    );
    let home = &inventory.home;
    let is_possible =
        |account: &str| is_account_id(account) && [ANY_ACCOUNT, account].contains(&home.account.as_str());
    let is_role = |text: &&&str| text.contains(":role/") && !text.contains(['*', '?']) && !hole::is_in(text);
    let arn = names
        .iter()
        .filter(is_role)
        .find(|arn| account_of(arn).is_some_and(is_possible))
        .map(|arn| (*arn).to_owned());
    let arn = arn.or_else(|| {
        let account = names.iter().find(|text| is_possible(text) && home.account == ANY_ACCOUNT)?;
        Some(format!("arn:{}:iam::{account}:role/sandbox", home.partition))
    })?;
    if inventory.roles.is_empty() {
        inventory.home.account = account_of(&arn)?.to_owned();
    }
    Some(arn)
}

fn interpreter(interpreter: &Interpreter, mut role: Option<Role>, inventory: &Inventory) -> Candidate {
    let Interpreter { name, origin, mode, .. } = interpreter;
    let open = |doubt| {
        let name = format!("network mode {}, which has no endpoint policy", hole::shown(mode));
        Ways { open: Some(OpenWay { name, origin: origin.clone(), doubt }), ..Ways::default() }
    };
    let ways = match mode.to_uppercase().as_str() {
        "VPC" => inventory.network.ways_from_subnets(&interpreter.subnets),
        "SANDBOX" | "PUBLIC" => open(None),
        _ => open(Some("the network mode is not known")),
    };
    if let Some(role) = role.as_mut().filter(|role| !role.is_whole) {
        let reason = format!("the policies of {} are not in the inputs", role.arn);
        role.attached.push(Attached::Inline(Policy::unknown(origin, reason).into()));
        role.is_whole = true;
    }
    let mounts = interpreter
        .has_file_systems
        .then(|| "it mounts a file system, which others can read and write".to_owned());
    Candidate {
        name: name.clone(),
        kind: SubjectKind::Interpreter,
        origin: Some(origin.clone()),
        role,
        ways,
        doubts: Vec::from_iter(mounts),
        is_alone: false,
    }
}
