//! Finds the role that a flag names, and the role for policies that do not say whose they are.

use std::collections::BTreeSet;

use s3diode_types::{Error, Result, is_account_id};

use crate::hole;
use crate::inventory::{ANY_ACCOUNT, Inventory};
use crate::reason::names_in;
use crate::request::{account_of, name_of};
use crate::wording::comma_separated;

/// The role that got the policies which named none.
pub struct Adopter {
    pub key: String,
    /// The role's ARN was guessed from other policies.
    pub is_guess: bool,
}

/// A role's key in the inventory.
pub fn key(arn: &str) -> String {
    name_of(arn).to_lowercase()
}

/// Whether a name of `--role` can mean a role of this account, where there are several accounts.
pub fn has_role(inventory: &Inventory, name: &str) -> bool {
    if name.starts_with("arn:") {
        return account_of(name) == Some(&inventory.home.account);
    }
    inventory.roles.contains_key(&key(name))
        || inventory
            .roles
            .values()
            .any(|role| role.label.as_deref() == Some(name))
}

/// The key of the role that `--role` names. Unless it `has_to_exist`, a missing role is added.
pub fn find(inventory: &mut Inventory, name: &str, has_to_exist: bool) -> Result<String> {
    let is_role_arn = name.contains(":role/") && account_of(name).is_some_and(is_account_id);
    if name.starts_with("arn:") && !is_role_arn {
        let help = "write arn:aws:iam::ACCOUNT:role/NAME, or the name alone";
        return Err(Error::invalid(format!("{name} is not the ARN of a role")).help(help));
    }
    let labelled = Vec::from_iter(
        inventory
            .roles
            .values()
            .filter(|role| role.label.as_deref() == Some(name)),
    );
    if let [first, second, ..] = labelled.as_slice() {
        let message = format!("several templates have a role {name}");
        let first = name_of(&first.arn);
        let second = name_of(&second.arn);
        let help = format!("give one by its name, such as {first} or {second}");
        return Err(Error::invalid(message).help(help));
    }
    let by_label = labelled.first().copied();
    match by_label.or(inventory.roles.get(&key(name))) {
        Some(role) if is_role_arn && account_of(&role.arn) != account_of(name) => Err(
            Error::invalid(format!("the inputs have {}, and not {name}", role.arn))
                .help("check the account"),
        ),
        Some(role) if by_label.is_some() => Ok(key(&role.arn)),
        None if has_to_exist => {
            let names = inventory.roles.values().map(|role| name_of(&role.arn));
            let some = comma_separated(names.take(5));
            Err(Error::invalid(format!("the inputs have no role {name}"))
                .help(format!("name one of theirs, such as {some}")))
        }
        _ => Ok(key(&inventory.role(name, None).arn)),
    }
}

/// Finds a role for the policies that do not say whose they are: the only audited role, or else a
/// new role.
///
/// `None` if there are several roles and only the policies of `--identity`, which every one of them
/// has.
pub fn adopt_loose_policies(
    inventory: &mut Inventory,
    audited: &BTreeSet<String>,
) -> Option<Adopter> {
    let loose = std::mem::take(&mut inventory.unattributed);
    let adopter = match audited.first() {
        Some(only) if audited.len() == 1 => Adopter {
            key: only.clone(),
            is_guess: false,
        },
        Some(_) if loose.is_empty() => return None,
        _ => {
            let guess =
                guess_role(inventory).filter(|arn| !inventory.roles.contains_key(&key(arn)));
            let is_guess = guess.is_some();
            let role = inventory.role(&guess.unwrap_or_else(|| hole::new("sandbox")), None);
            Adopter {
                key: key(&role.arn),
                is_guess,
            }
        }
    };
    let role = inventory.roles.get_mut(&adopter.key)?;
    // A template's role that is defined elsewhere stays incomplete.
    role.is_whole |= role.attached.is_empty();
    role.attached.extend(loose);
    Some(adopter)
}

/// The first role that an endpoint's or a bucket's policy names, or else a role of the first
/// account.
fn guess_role(inventory: &mut Inventory) -> Option<String> {
    let of_endpoints = inventory
        .network
        .endpoints
        .iter()
        .map(|endpoint| &endpoint.policy);
    let of_buckets = inventory.buckets.values().flatten();
    let mut names = Vec::new();
    for policy in of_endpoints.chain(of_buckets) {
        for statement in &policy.statements {
            names.extend(names_in(statement).iter().map(|name| name.text));
        }
    }
    let home = &inventory.home;
    let may_be_home = |account: &str| {
        is_account_id(account) && [ANY_ACCOUNT, account].contains(&home.account.as_str())
    };
    let is_role_of_home = |text: &str| {
        text.contains(":role/")
            && !text.contains(['*', '?'])
            && !hole::is_in(text)
            && account_of(text).is_some_and(may_be_home)
    };
    let arn = if let Some(arn) = names.iter().find(|text| is_role_of_home(text)) {
        (*arn).to_owned()
    } else if home.account == ANY_ACCOUNT {
        let account = names.iter().find(|text| is_account_id(text))?;
        format!("arn:{}:iam::{account}:role/sandbox", home.partition)
    } else {
        return None;
    };
    if inventory.roles.is_empty() {
        inventory.home.account = account_of(&arn)?.to_owned();
    }
    Some(arn)
}
