//! Whether any stranger can be at the other end of a channel, or only certain accounts.
//!
//! It asks the survey again, with a Deny for every account, organisation and bucket that the inputs single out.
//! What is still allowed then is open to an account that nobody has heard of.

use std::collections::BTreeSet;

use s3diode_types::is_account_id;
use serde_json::json;

use super::EVERY_OWNER;
use crate::reason::{Home, Survey, names_in};
use crate::request::account_of;
use crate::{Node, Owner, Policies, Policy, Who};

/// Stands in for an organisation that was not given, so that conditions on others can be decided.
const NO_ORGANISATION: &str = "o-0000000000";

#[derive(Default)]
struct Named<'a> {
    accounts: BTreeSet<&'a str>,
    organisations: BTreeSet<&'a str>,
    /// ARNs of the buckets that the inputs show to be another account's, and of their objects.
    resources: BTreeSet<String>,
}

/// `known_buckets` are those of all the accounts in the inputs. It errs towards yes.
pub fn is_anyone(survey: &Survey<'_>, known_buckets: &BTreeSet<&str>) -> bool {
    let named = Named::in_survey(survey, known_buckets);
    let names_nobody =
        named.accounts.is_empty() && named.organisations.is_empty() && named.resources.is_empty();
    // The role's survey is only asked about once it has reached a bucket outside.
    if names_nobody && survey.who == Who::Role {
        return true;
    }
    let org = survey.home.org.as_deref().unwrap_or(NO_ORGANISATION);
    let Some(denies) = named.denies(org, survey.who) else {
        return true;
    };
    // The endpoint's is the only layer that binds every caller on every bucket.
    let mut endpoint = survey
        .policies
        .endpoint
        .cloned()
        .unwrap_or_else(|| Policy::open(None));
    endpoint.statements.extend(denies.statements);
    let narrowed = Survey {
        home: &Home {
            org: Some(org.to_owned()),
            ..survey.home.clone()
        },
        policies: Policies {
            endpoint: Some(&endpoint),
            ..survey.policies.clone()
        },
        ..survey.clone()
    };
    let owners: &[Owner] = if survey.who == Who::Foreign {
        &EVERY_OWNER
    } else {
        &[Owner::Outside]
    };
    let found = narrowed.anything(owners);
    found.first_witness().is_some() || !found.doubts.is_empty()
}

impl<'a> Named<'a> {
    fn in_survey(survey: &Survey<'a>, known_buckets: &BTreeSet<&str>) -> Self {
        let mut policies = Vec::from_iter(survey.policies.endpoint);
        if survey.who == Who::Role {
            policies = survey
                .policies
                .layers()
                .map(|(.., policy)| policy)
                .collect();
        } else {
            policies.extend(survey.own_buckets.values().flatten());
        }
        let mut named = Self::default();
        for statement in policies.into_iter().flat_map(|policy| &policy.statements) {
            for (text, is_arn) in names_in(statement) {
                let account = if is_arn {
                    account_of(text).unwrap_or(text)
                } else {
                    text
                };
                if is_account_id(account) && account != survey.home.account {
                    named.accounts.insert(account);
                }
            }
            for condition in statement
                .conditions
                .iter()
                .filter(|one| one.key.contains("org"))
            {
                let ids = condition
                    .values
                    .iter()
                    .filter_map(|value| value.text.split('/').next());
                named
                    .organisations
                    .extend(ids.filter(|id| is_organisation(id)));
            }
            for resource in statement.resources.iter().flat_map(|all| &all.listed) {
                let arn = resource.text.split('/').next().unwrap_or_default();
                let bucket = arn.rsplit(':').next().unwrap_or_default();
                if known_buckets.contains(bucket) && !survey.own_buckets.contains_key(bucket) {
                    named.resources.extend([arn.to_owned(), format!("{arn}/*")]);
                }
            }
        }
        named
    }

    /// `org` is the audited account's own.
    fn denies(&self, org: &'a str, who: Who) -> Option<Policy> {
        // Another account's credentials carry messages by that account's CloudTrail, whoever owns the bucket.
        let is_by_credentials = who == Who::Foreign;
        let side = if is_by_credentials {
            "Principal"
        } else {
            "Resource"
        };
        let mut organisations = self.organisations.clone();
        organisations.insert(org);
        let mut conditions = vec![json!({format!("aws:{side}OrgID"): organisations})];
        if !self.accounts.is_empty() {
            conditions.push(json!({format!("aws:{side}Account"): self.accounts}));
        }
        let mut statements = Vec::new();
        for condition in conditions {
            statements.push(
                json!({"Effect": "Deny", "Action": "*", "Resource": "*", "Condition": {"StringEquals": condition}}),
            );
        }
        if !self.resources.is_empty() && !is_by_credentials {
            statements.push(json!({"Effect": "Deny", "Action": "*", "Resource": self.resources}));
        }
        let document =
            Node::from_json("the audit", json!({"Statement": statements}).to_string()).ok()?;
        Policy::read(&document).ok()
    }
}

fn is_organisation(text: &str) -> bool {
    text.strip_prefix("o-").is_some_and(|rest| {
        !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}
