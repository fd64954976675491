//! Finds the role that a flag names, and the role for policies that do not say whose they are.

use std::collections::BTreeSet;

use s3diode_types::{Error, Result, is_account_id};

use crate::hole;
use crate::inventory::{ANY_ACCOUNT, Inventory};
use crate::reason::names_in;
use crate::request::{account_of, name_of};

/// The role that got the policies which named none.
pub struct Adopter {
    pub key: String,
    /// Its ARN was taken from other policies.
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

pub fn find(inventory: &mut Inventory, name: &str, has_to_exist: bool) -> Result<String> {
    let is_role_arn = name.contains(":role/") && account_of(name).is_some_and(is_account_id);
    if name.starts_with("arn:") && !is_role_arn {
        let help = "write arn:aws:iam::ACCOUNT:role/NAME, or the name alone";
        return Err(Error::new(format!("{name} is not the ARN of a role")).help(help));
    }
    let labelled = Vec::from_iter(
        inventory
            .roles
            .values()
            .filter(|role| role.label.as_deref() == Some(name)),
    );
    if let [first, second, ..] = labelled.as_slice() {
        return Err(
            Error::new(format!("several templates have a role {name}")).help(format!(
                "give one by its name, such as {} or {}",
                name_of(&first.arn),
                name_of(&second.arn)
            )),
        );
    }
    let by_label = labelled.first().copied();
    match by_label.or(inventory.roles.get(&key(name))) {
        Some(role) if is_role_arn && account_of(&role.arn) != account_of(name) => Err(Error::new(
            format!("the inputs have {}, and not {name}", role.arn),
        )
        .help("check the account")),
        Some(role) if by_label.is_some() => Ok(key(&role.arn)),
        None if has_to_exist => {
            let some = Vec::from_iter(
                inventory
                    .roles
                    .values()
                    .take(5)
                    .map(|role| name_of(&role.arn)),
            )
            .join(", ");
            Err(Error::new(format!("the inputs have no role {name}"))
                .help(format!("name one of theirs, such as {some}")))
        }
        _ => Ok(key(&inventory.role(name, None).arn)),
    }
}

/// Policies that do not say whose they are belong to the only audited role, or else to one of their own.
///
/// `None` if there are several roles and only the policies of `--identity`, which every one of them has.
pub fn adopt_loose_policies(
    inventory: &mut Inventory,
    audited: &BTreeSet<String>,
) -> Option<Adopter> {
    let loose = std::mem::take(&mut inventory.loose);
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

/// The first role that an endpoint's or a bucket's policy names, or else a role of the first account.
fn guess_role(inventory: &mut Inventory) -> Option<String> {
    let policies = inventory
        .network
        .endpoints
        .iter()
        .map(|one| &one.policy)
        .chain(inventory.buckets.values().flatten());
    let names = Vec::from_iter(
        policies
            .flat_map(|policy| &policy.statements)
            .flat_map(names_in)
            .map(|(text, _)| text),
    );
    let home = &inventory.home;
    let is_possible = |account: &str| {
        is_account_id(account) && [ANY_ACCOUNT, account].contains(&home.account.as_str())
    };
    let is_role =
        |text: &&&str| text.contains(":role/") && !text.contains(['*', '?']) && !hole::is_in(text);
    let arn = names
        .iter()
        .filter(is_role)
        .find(|arn| account_of(arn).is_some_and(is_possible))
        .map(|arn| (*arn).to_owned());
    let arn = arn.or_else(|| {
        let account = names
            .iter()
            .find(|text| is_possible(text) && home.account == ANY_ACCOUNT)?;
        Some(format!(
            "arn:{}:iam::{account}:role/sandbox",
            home.partition
        ))
    })?;
    if inventory.roles.is_empty() {
        inventory.home.account = account_of(&arn)?.to_owned();
    }
    Some(arn)
}
