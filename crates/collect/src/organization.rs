//! The service control policies and resource control policies that bind each account.
//!
//! Only an organization's management account and its delegated administrators may read them, so
//! they are read for a member account with whichever profile can.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::Value;

use crate::account::Account;
use crate::aws_cli::Call;
use crate::record::Recorder;

const SERVICE: &str = "organizations";
const POLICY_TYPES: [&str; 2] = ["SERVICE_CONTROL_POLICY", "RESOURCE_CONTROL_POLICY"];
/// AWS allows five units between the root and an account.
const MAX_LEVELS: usize = 16;

struct Member<'a> {
    account: &'a Account<'a>,
    /// The id of the organization's management account.
    manager: String,
}

pub async fn collect(accounts: &[Account<'_>], organization_profile: Option<&str>) {
    let managers = join_all(accounts.iter().map(manager_of)).await;
    let mut members = Vec::new();
    for (account, manager) in accounts.iter().zip(managers) {
        if let Some(manager) = manager {
            members.push(Member { account, manager });
        }
    }
    // The accounts are read one after another, because Organizations allows only a few calls a
    // second.
    let mut last_reader = None;
    for member in &members {
        // The likeliest profiles come first: the user's choice, the last that worked, and then the
        // management account's. `None` stands for the usual credentials.
        let mut profiles = Vec::new();
        if let Some(profile) = organization_profile {
            profiles.push(Some(profile));
        }
        if let Some(profile) = last_reader {
            profiles.push(profile);
        }
        let mut peers: Vec<_> = members
            .iter()
            .filter(|peer| peer.manager == member.manager)
            .collect();
        peers.sort_by_key(|peer| peer.account.id != peer.manager);
        profiles.extend(peers.iter().map(|peer| peer.account.profile));
        if let Some(reader) = read_with_any(member.account, profiles).await {
            last_reader = Some(reader.profile);
        }
    }
}

/// The id of the management account. `None` if the account is in no organization, or if the call
/// failed, which is then on record.
async fn manager_of(account: &Account<'_>) -> Option<String> {
    let recorder = account.recorder();
    let call = Call::new(SERVICE, "describe-organization");
    match recorder.attempt(&call).await {
        Ok(output) => {
            let manager = output["Organization"]["MasterAccountId"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            recorder.keep(&call, output);
            Some(manager)
        }
        Err(failure) if failure.has_code("AWSOrganizationsNotInUseException") => None,
        Err(failure) => {
            recorder.gap(&call, failure.text());
            None
        }
    }
}

/// Reads the account's policies with the first of the profiles that may list its parents, and
/// returns that profile's recorder.
async fn read_with_any<'a>(
    account: &'a Account<'a>,
    profiles: Vec<Option<&'a str>>,
) -> Option<Recorder<'a>> {
    let call = parents_of(&account.id);
    let mut tried = BTreeSet::new();
    let mut first_error = None;
    for profile in profiles {
        if !tried.insert(profile) {
            continue;
        }
        let reader = Recorder {
            profile,
            ..account.recorder()
        };
        match reader.attempt(&call).await {
            Ok(parents) => {
                if let Some(levels) = levels(reader, parents).await {
                    policies(reader, &levels).await;
                }
                return Some(reader);
            }
            Err(failure) => {
                first_error.get_or_insert(failure);
            }
        }
    }
    let first_error = first_error?;
    let error = format!(
        "no profile can read the organization's policies; name one of its management account or of \
         a delegated administrator with --organization-profile ({})",
        first_error.text()
    );
    account.recorder().gap(&call, &error);
    None
}

fn parents_of(child: &str) -> Call {
    Call::new(SERVICE, "list-parents").with("ChildId", child)
}

/// The ids from the root down to the account, given the output of `list-parents` for the account.
async fn levels(reader: Recorder<'_>, mut parents: Value) -> Option<Vec<String>> {
    let mut levels = vec![reader.account.to_owned()];
    while levels.len() < MAX_LEVELS {
        let parent = &parents["Parents"][0];
        let Some(id) = parent["Id"].as_str() else {
            break;
        };
        levels.insert(0, id.to_owned());
        if parent["Type"] == "ROOT" {
            return Some(levels);
        }
        parents = reader.look_up(&parents_of(id)).await?;
    }
    reader.gap(
        &parents_of(reader.account),
        "the account's parents do not lead to a root",
    );
    None
}

async fn policies(reader: Recorder<'_>, levels: &[String]) {
    let roots = reader
        .list(&Call::new(SERVICE, "list-roots"), "Roots")
        .await;
    let mut ids = BTreeSet::new();
    for kind in POLICY_TYPES {
        // With a type turned off, every level lists no policy, which would read as "nothing is
        // allowed".
        if !roots.iter().any(|root| is_enabled(root, kind)) {
            continue;
        }
        for level in levels {
            let call = Call::new(SERVICE, "list-policies-for-target")
                .with("TargetId", level.as_str())
                .with("Filter", kind);
            if let Some(output) = reader.record(call.clone()).await {
                let items = reader.items(&call, &output, "Policies");
                ids.extend(reader.names(&call, items, Some("Id")));
            }
        }
    }
    for id in ids {
        let call = Call::new(SERVICE, "describe-policy").with("PolicyId", id);
        reader.record(call).await;
    }
}

fn is_enabled(root: &Value, kind: &str) -> bool {
    let Some(types) = root["PolicyTypes"].as_array() else {
        return false;
    };
    types
        .iter()
        .any(|policy_type| policy_type["Type"] == kind && policy_type["Status"] == "ENABLED")
}
