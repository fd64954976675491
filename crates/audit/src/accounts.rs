//! Sorts the input documents by the account that they describe, since each account is audited by
//! itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use s3diode_types::{Error, Result, is_account_id};

use crate::Node;
use crate::inventory::{Answer, Inventory, answers_in, owner_in};
use crate::request::account_of;
use crate::wording::comma_separated;

/// The smallest piece of the inputs that belongs to a single account.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Document(&'a Node),
    /// The answer to one call in a collection.
    Answer(Answer<'a>),
}

/// The parts of the inputs that describe one account.
#[derive(Debug, Default)]
pub struct Account<'a> {
    /// `None` if nothing says which account this is.
    pub id: Option<String>,
    /// Any ARN of the account. It shows the partition.
    pub arn: Option<String>,
    pub parts: Vec<Part<'a>>,
    /// Why some parts of the account may be missing.
    pub doubts: BTreeSet<String>,
}

/// A part, with the account and the ARN that it names itself.
struct LabelledPart<'a> {
    part: Part<'a>,
    file: &'a str,
    account: Option<String>,
    arn: Option<String>,
}

/// Returns at least one account. `given` is the value of `--account`, and `role` is an ARN that
/// `--role` gave.
pub fn split<'a>(
    documents: &'a [Node],
    given: Option<&str>,
    role: Option<&str>,
) -> Result<Vec<Account<'a>>> {
    let parts = labelled_parts(documents)?;
    let found = accounts_named_by(&parts);
    let of_role = role
        .and_then(account_of)
        .filter(|account| is_account_id(account));
    let known = match of_role {
        Some(account) if found.len() <= 1 => BTreeSet::from([account.to_owned()]),
        _ => found,
    };
    if let Some(given) = given
        && !known.is_empty()
        && !known.contains(given)
    {
        let known = comma_separated(&known);
        let message = format!("--account is {given}, and the inputs are of {known}");
        return Err(Error::invalid(message).help("leave --account out"));
    }
    if known.len() > 1 {
        return Ok(split_among_several(parts, given));
    }
    let arn = match role {
        Some(role) => Some(role.to_owned()),
        None => parts.iter().find_map(|labelled| labelled.arn.clone()),
    };
    Ok(vec![Account {
        id: given.map(str::to_owned).or(known.first().cloned()),
        arn,
        parts: parts.iter().map(|labelled| labelled.part).collect(),
        doubts: BTreeSet::new(),
    }])
}

fn accounts_named_by(parts: &[LabelledPart<'_>]) -> BTreeSet<String> {
    parts
        .iter()
        .filter_map(|labelled| labelled.account.clone())
        .collect()
}

fn labelled_parts(documents: &[Node]) -> Result<Vec<LabelledPart<'_>>> {
    let mut parts = Vec::new();
    for document in documents {
        let file = document.origin.file();
        let Some(answers) = answers_in(document)? else {
            let arn = Inventory::arn_in(document);
            let account = arn.as_deref().and_then(account_of).map(str::to_owned);
            parts.push(LabelledPart {
                part: Part::Document(document),
                file,
                account,
                arn,
            });
            continue;
        };
        for answer in answers {
            let account = Some(answer.account.to_owned());
            let arn = answer.arn().filter(|arn| arn.starts_with("arn:"));
            parts.push(LabelledPart {
                part: Part::Answer(answer),
                file,
                account,
                arn,
            });
        }
    }

    // The owner of a VPC may only be sharing the VPC with the account that uses it. So an owner
    // counts as an account only if other parts name that account too, or if no part names any
    // account.
    let found = accounts_named_by(&parts);
    for labelled in &mut parts {
        if labelled.account.is_none()
            && let Part::Document(document) = labelled.part
            && let Some(owner) = owner_in(document)
            && is_account_id(owner)
            && (found.is_empty() || found.contains(owner))
        {
            labelled.account = Some(owner.to_owned());
        }
    }
    Ok(parts)
}

/// A part that names no account is assigned to the account of the rest of its file, or else of its
/// folder, or else to `given`.
fn split_among_several<'a>(parts: Vec<LabelledPart<'a>>, given: Option<&str>) -> Vec<Account<'a>> {
    let mut accounts_by_path = HashMap::<&Path, BTreeSet<String>>::new();
    for labelled in &parts {
        for path in file_and_folder(labelled.file) {
            accounts_by_path
                .entry(path)
                .or_default()
                .extend(labelled.account.clone());
        }
    }
    let only_account = |path: &Path| {
        accounts_by_path
            .get(path)
            .filter(|accounts| accounts.len() == 1)?
            .first()
            .cloned()
    };

    let mut accounts = BTreeMap::<Option<String>, Account<'a>>::new();
    let mut doubts = BTreeSet::new();
    for labelled in parts {
        let id = labelled
            .account
            .or_else(|| file_and_folder(labelled.file).find_map(only_account));
        let id = id.or(given.map(str::to_owned));
        if id.is_none() {
            doubts.insert(format!(
                "{} does not say which of the accounts it describes; give --account, or put it in a folder \
                 with that account's other files",
                labelled.file
            ));
        }
        let account = accounts.entry(id.clone()).or_insert_with(|| Account {
            id,
            ..Account::default()
        });
        account.arn = account.arn.take().or(labelled.arn);
        account.parts.push(labelled.part);
    }
    // A part of an unknown account may add a route or a grant to any of the accounts.
    for account in accounts.values_mut() {
        account.doubts = doubts.clone();
    }
    accounts.into_values().collect()
}

fn file_and_folder(file: &str) -> impl Iterator<Item = &Path> {
    Path::new(file).ancestors().take(2)
}
