//! Which of the documents describe which account. Each account is audited by itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use s3diode_types::{Error, Result, is_account_id};

use crate::Node;
use crate::inventory::{Answer, Inventory, answers_in, owner_in};
use crate::request::account_of;

#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Document(&'a Node),
    /// Of a collection.
    Answer(Answer<'a>),
}

#[derive(Debug, Default)]
pub struct Account<'a> {
    /// `None` if nothing says which it is.
    pub id: Option<String>,
    /// One that shows the partition.
    pub arn: Option<String>,
    pub parts: Vec<Part<'a>>,
    pub doubts: BTreeSet<String>,
}

/// A part, with what it says about itself.
struct Clue<'a> {
    part: Part<'a>,
    file: &'a str,
    account: Option<String>,
    arn: Option<String>,
}

/// There is at least one. `given` is that of `--account`, and `role` an ARN of `--role`.
pub fn split<'a>(
    documents: &'a [Node],
    given: Option<&str>,
    role: Option<&str>,
) -> Result<Vec<Account<'a>>> {
    let clues = clues_in(documents)?;
    let found = BTreeSet::from_iter(clues.iter().filter_map(|clue| clue.account.clone()));
    let of_role = role
        .and_then(account_of)
        .filter(|account| is_account_id(account));
    let known = match of_role {
        Some(account) if found.len() <= 1 => BTreeSet::from([account.to_owned()]),
        _ => found,
    };
    if let Some(given) = given.filter(|given| !known.is_empty() && !known.contains(*given)) {
        let known = Vec::from_iter(known).join(", ");
        return Err(Error::new(format!(
            "--account is {given}, and the inputs are of {known}"
        ))
        .help("leave --account out"));
    }
    if known.len() > 1 {
        return Ok(several(clues, given));
    }
    Ok(vec![Account {
        id: given.map(str::to_owned).or(known.first().cloned()),
        arn: role
            .map(str::to_owned)
            .or_else(|| clues.iter().find_map(|clue| clue.arn.clone())),
        parts: clues.iter().map(|clue| clue.part).collect(),
        doubts: BTreeSet::new(),
    }])
}

fn clues_in(documents: &[Node]) -> Result<Vec<Clue<'_>>> {
    let mut clues = Vec::new();
    for document in documents {
        let file = document.origin.file();
        let Some(answers) = answers_in(document)? else {
            let arn = Inventory::arn_in(document);
            let account = arn.as_deref().and_then(account_of).map(str::to_owned);
            clues.push(Clue {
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
            clues.push(Clue {
                part: Part::Answer(answer),
                file,
                account,
                arn,
            });
        }
    }

    // The owner of a VPC may only share it with the account that uses it. So an owner counts as an account
    // only if the inputs show more of it, or if they show no account in any other way.
    let found = BTreeSet::from_iter(clues.iter().filter_map(|clue| clue.account.clone()));
    for clue in clues.iter_mut().filter(|clue| clue.account.is_none()) {
        if let Part::Document(document) = clue.part {
            let owner = owner_in(document).filter(|owner| is_account_id(owner));
            clue.account = owner
                .filter(|owner| found.is_empty() || found.contains(*owner))
                .map(str::to_owned);
        }
    }
    Ok(clues)
}

/// A part that names no account goes with the rest of its file, or else of its folder, or else to `given`.
fn several<'a>(clues: Vec<Clue<'a>>, given: Option<&str>) -> Vec<Account<'a>> {
    let mut neighbours = HashMap::<&Path, BTreeSet<String>>::new();
    for clue in &clues {
        for place in file_and_folder(clue.file) {
            neighbours
                .entry(place)
                .or_default()
                .extend(clue.account.clone());
        }
    }
    let only_account = |place: &Path| {
        neighbours
            .get(place)
            .filter(|all| all.len() == 1)?
            .first()
            .cloned()
    };

    let mut accounts = BTreeMap::<Option<String>, Account<'a>>::new();
    let mut doubts = BTreeSet::new();
    for clue in clues {
        let id = clue
            .account
            .or_else(|| file_and_folder(clue.file).find_map(only_account));
        let id = id.or(given.map(str::to_owned));
        if id.is_none() {
            doubts.insert(format!(
                "{} does not say which of the accounts it describes; give --account, or put it in a folder \
                 with that account's other files",
                clue.file
            ));
        }
        let account = accounts.entry(id.clone()).or_insert_with(|| Account {
            id,
            ..Account::default()
        });
        account.arn = account.arn.take().or(clue.arn);
        account.parts.push(clue.part);
    }
    // Such a part may add a route or a grant to any of the accounts.
    accounts
        .into_values()
        .map(|account| Account {
            doubts: doubts.clone(),
            ..account
        })
        .collect()
}

fn file_and_folder(file: &str) -> impl Iterator<Item = &Path> {
    Path::new(file).ancestors().take(2)
}
