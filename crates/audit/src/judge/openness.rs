//! Whether any outside account can be at the other end of a channel, or only certain accounts.
//!
//! The survey is run again, with a Deny for every account, organisation and bucket that the inputs
//! single out. Whatever is still allowed is open to an account that nobody has heard of.

use std::collections::BTreeSet;

use s3diode_types::is_account_id;
use serde_json::json;

use super::EVERY_OWNER;
use crate::reason::{Home, Survey, names_in};

use crate::{Node, Owner, Policies, Policy, Who};

/// Stands in for an organisation that was not given, so that conditions on others can be decided.
const NO_ORGANISATION: &str = "o-0000000000";

/// The other accounts, organisations and buckets that the inputs single out.
#[derive(Default)]
struct Named<'a> {
    accounts: BTreeSet<&'a str>,
    organisations: BTreeSet<&'a str>,
    /// ARNs of the buckets that the inputs show to be another account's, and of their objects.
    resources: BTreeSet<String>,
}

/// Whether any outside account can use what the survey found. When in doubt, the answer is yes.
/// `known_buckets` are those of all the accounts in the inputs.
pub fn is_anyone(survey: &Survey<'_>, known_buckets: &BTreeSet<&str>) -> bool {
    let named = Named::in_survey(survey, known_buckets);
    let names_nobody =
        named.accounts.is_empty() && named.organisations.is_empty() && named.resources.is_empty();
    // The caller asks about the role only after finding that the role reaches an outside bucket.
    if names_nobody && survey.who == Who::Role {
        return true;
    }
    let org = survey.home.org.as_deref().unwrap_or(NO_ORGANISATION);
    let Some(denies) = named.denies(org, survey.who) else {
        return true;
    };
    // The Denies go into the endpoint's policy, the only layer that binds every caller on every
    // bucket.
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
                .map(|layered| layered.policy)
                .collect();
        } else {
            policies.extend(survey.own_buckets.values().flatten());
        }
        let mut named = Self::default();
        for statement in policies.into_iter().flat_map(|policy| &policy.statements) {
            for name in names_in(statement) {
                let account = name.account();
                if is_account_id(account) && account != survey.home.account {
                    named.accounts.insert(account);
                }
            }
            for condition in &statement.conditions {
                if !condition.key.contains("org") {
                    continue;
                }
                for value in &condition.values {
                    // An organisation's path starts with its id.
                    let id = value.text.split('/').next().unwrap_or_default();
                    if is_organisation(id) {
                        named.organisations.insert(id);
                    }
                }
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

    /// A policy that denies everything to do with the named parties. `org` is the audited account's
    /// own organisation.
    fn denies(&self, org: &'a str, who: Who) -> Option<Policy> {
        // Another account's credentials carry messages by that account's CloudTrail, whoever owns
        // the bucket.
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
