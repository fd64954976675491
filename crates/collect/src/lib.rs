//! A read-only record of AWS accounts: where code runs, with which rights, and what is logged.
//!
//! Every call goes through the user's own AWS CLI, and so through their profiles, single sign-on
//! and proxies. A call that fails stays in the record as an error, so a part cannot pass for the
//! whole.

#![forbid(unsafe_code)]

mod account;
mod aws_cli;
mod options;
mod organization;
mod record;
mod redact;
mod regional;
mod trails;

use futures_util::future::{join, join_all};
use s3diode_types::{Error, Result};
use serde::Serialize;

use crate::account::Account;
pub use crate::account::Covered;
use crate::aws_cli::AwsCli;
pub use crate::options::Options;
pub use crate::record::{Answer, Outcome};

/// The document that `collect` writes. All of it is public interface.
#[derive(Debug, Serialize)]
pub struct Collection {
    pub collected_at: jiff::Timestamp,
    pub accounts: Vec<Covered>,
    pub answers: Vec<Answer>,
}

impl Collection {
    /// The calls that failed, each with its error.
    pub fn gaps(&self) -> Vec<(&Answer, &str)> {
        let mut gaps = Vec::new();
        for answer in &self.answers {
            if let Outcome::Error(error) = &answer.outcome {
                gaps.push((answer, error.as_str()));
            }
        }
        gaps
    }
}

/// Calls `on_call` after each call. Dropping the future ends the calls that are running.
pub async fn collect(options: &Options, on_call: &dyn Fn()) -> Result<Collection> {
    options.check()?;
    let collected_at = jiff::Timestamp::now();
    let cli = AwsCli::new(options.jobs, on_call);
    let mut accounts = sign_in(&cli, options).await?;
    if let Some(profile) = &options.organization_profile {
        account::identify(&cli, Some(profile)).await?;
    }

    let choices = accounts
        .iter_mut()
        .map(|account| account.choose_regions(options));
    join_all(choices).await;
    for region in &options.regions {
        let is_enabled = accounts
            .iter()
            .any(|account| account.regions.contains(region));
        if !is_enabled {
            let error = Error::invalid(format!("no account has the region {region} enabled"));
            return Err(error.help("check its spelling against `aws ec2 describe-regions`"));
        }
    }

    let resources = join_all(accounts.iter().map(Account::collect));
    let policies = organization::collect(&accounts, options.organization_profile.as_deref());
    join(resources, policies).await;

    let mut collection = Collection {
        collected_at,
        accounts: Vec::new(),
        answers: Vec::new(),
    };
    for account in accounts {
        let (covered, answers) = account.finish();
        collection.accounts.push(covered);
        collection.answers.extend(answers);
    }
    Ok(collection)
}

/// Signs in with one profile at a time, since the AWS CLI may ask on the terminal for an MFA code.
async fn sign_in<'a>(cli: &'a AwsCli<'a>, options: &'a Options) -> Result<Vec<Account<'a>>> {
    if options.profiles.is_empty() {
        return Ok(vec![Account::sign_in(cli, None).await?]);
    }
    let mut accounts: Vec<Account<'_>> = Vec::new();
    for profile in &options.profiles {
        let account = Account::sign_in(cli, Some(profile)).await?;
        match accounts.iter_mut().find(|known| known.id == account.id) {
            Some(known) => known.other_profiles.push(profile.clone()),
            None => accounts.push(account),
        }
    }
    Ok(accounts)
}
