//! A read-only record of AWS accounts: where code runs, with which rights, and what is logged.
//!
//! Every call goes through the user's own AWS CLI, and so through their profiles, single sign-on and
//! proxies. A call that fails stays in the record as an error, so a part cannot pass for the whole.

#![forbid(unsafe_code)]

mod account;
mod aws_cli;
mod organization;
mod record;
mod redact;
mod regional;
mod trails;

use futures_util::future::{join, join_all};
use s3diode_types::{Error, Result};
use serde::Serialize;

use crate::account::Account;
use crate::aws_cli::AwsCli;
pub use crate::record::{Answer, Outcome};

const MAX_PROFILES: usize = 1000;
const MAX_JOBS: usize = 64;

#[derive(Debug)]
pub struct Options {
    /// Empty for the AWS CLI's usual credentials.
    pub profiles: Vec<String>,
    /// Reads the organization's policies, which a member account may not.
    pub organization_profile: Option<String>,
    /// Empty for every region that an account has enabled.
    pub regions: Vec<String>,
    /// The user knows that no code runs outside `regions`, so leaving the others out is no gap.
    pub no_other_regions: bool,
    /// How many calls run at once.
    pub jobs: usize,
}

/// All of it is public interface.
#[derive(Debug, Serialize)]
pub struct Collection {
    pub collected_at: jiff::Timestamp,
    pub accounts: Vec<Covered>,
    pub answers: Vec<Answer>,
}

/// How far the collection of one account goes.
#[derive(Debug, Serialize)]
pub struct Covered {
    pub account: String,
    /// Every profile that leads to the account. Only the first was used.
    pub profiles: Vec<String>,
    pub regions: Vec<String>,
    pub regions_left_out: Vec<String>,
    /// Each as `SERVICE in REGION`.
    pub not_offered: Vec<String>,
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
    check(options)?;
    let collected_at = jiff::Timestamp::now();
    let cli = AwsCli::new(options.jobs, on_call);
    let mut accounts = sign_in(&cli, options).await?;
    if let Some(profile) = &options.organization_profile {
        account::identify(&cli, Some(profile)).await?;
    }

    join_all(
        accounts
            .iter_mut()
            .map(|account| account.choose_regions(options)),
    )
    .await;
    for region in &options.regions {
        if !accounts
            .iter()
            .any(|account| account.regions.contains(region))
        {
            return Err(
                Error::new(format!("no account has the region {region} enabled"))
                    .help("check its spelling against `aws ec2 describe-regions`"),
            );
        }
    }

    let resources = join_all(accounts.iter().map(Account::collect));
    join(
        resources,
        organization::collect(&accounts, options.organization_profile.as_deref()),
    )
    .await;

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

fn check(options: &Options) -> Result<()> {
    if !(1..=MAX_JOBS).contains(&options.jobs) {
        return Err(
            Error::new(format!("--jobs is {}", options.jobs)).help(format!("give 1 to {MAX_JOBS}"))
        );
    }
    if options.profiles.len() > MAX_PROFILES {
        return Err(
            Error::new(format!("there are {} profiles", options.profiles.len())).help(format!(
                "give at most {MAX_PROFILES}, and pass several collections to audit"
            )),
        );
    }
    // The AWS CLI would take an empty name for its default profile, which may be another account.
    if options
        .profiles
        .iter()
        .chain(&options.organization_profile)
        .any(String::is_empty)
    {
        return Err(
            Error::new("a profile's name is empty").help("check the variable that it came from")
        );
    }
    for region in &options.regions {
        if !account::is_region(region) {
            return Err(Error::new(format!("\"{region}\" is not a region"))
                .help("write it as in eu-west-1"));
        }
    }
    Ok(())
}

/// One profile at a time, since the AWS CLI may ask on the terminal for an MFA code.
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
