//! Evidence that a pass needs and the logs lack, bucket by bucket and role by role.
//!
//! A bucket that nobody wrote to looks the same as one whose writes are not logged. Only the user can tell which it is,
//! so each gap has an id that a baseline can accept.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::finding::{Acceptance, short_id};
use super::seen::{Seen, SeenBucket};
use crate::Question;
use crate::collection::{Collection, Direction, Logging};
use crate::log::Log;
use crate::operation::Operation;
use crate::parties::Parties;
use crate::rules::Outcome;

/// Of a list in a sentence.
const EXAMPLES: usize = 5;

#[derive(Debug, Serialize)]
pub struct Gap {
    pub id: String,
    pub summary: String,
    pub accepted: Option<Acceptance>,
}

impl Gap {
    fn new(id_parts: &[&str], summary: String) -> Self {
        Self {
            id: short_id(id_parts),
            summary,
            accepted: None,
        }
    }
}

pub fn find(
    log: &Log,
    parties: &Parties,
    question: &Question,
    outcome: &Outcome,
    seen: &Seen,
) -> Vec<Gap> {
    // A foreign bucket is a finding already, and only its owner can log the other side.
    let is_in_question = |one: &&SeenBucket| {
        one.is_used_by_a_sandbox
            && !one.bucket.is_empty()
            && outcome.owners.foreign(one.word).is_none()
    };
    let used = Vec::from_iter(seen.buckets.iter().filter(is_in_question));
    let mut gaps = Vec::new();
    for bucket in &used {
        gaps.extend(of_requests(bucket));
    }
    gaps.extend(of_half_logged_buckets(log, parties, seen));
    gaps.extend(of_owners(log, question, outcome));
    let Some(collection) = &question.collection else {
        return gaps;
    };
    if collection.trails.were_listed {
        // An access log has every request, whatever the trails select.
        let with_access_log = HashSet::from_iter(
            log.with_access_log
                .iter()
                .map(|bucket| log.words.get(*bucket)),
        );
        for bucket in used
            .iter()
            .filter(|one| !with_access_log.contains(one.bucket.as_str()))
        {
            gaps.extend(of_selectors(collection, &bucket.bucket));
        }
        let mut settled = with_access_log;
        settled.extend(used.iter().map(|one| one.bucket.as_str()));
        gaps.extend(of_other_buckets(collection, &settled));
    }
    gaps.extend(of_failures(
        &collection.failed_for_trails,
        "what the trails leave out",
    ));
    if question.principals.is_empty() {
        gaps.extend(of_failures(&collection.failed_for_sandboxes, "a sandbox"));
        for (key, (arn, service)) in collection
            .roles
            .iter()
            .filter(|(key, _)| !parties.seen_roles.contains(*key))
        {
            let summary = format!(
                "The logs have no S3 data events for {arn}, which runs code in {service}. Either it \
                 did not use S3, or \
                 its buckets are not logged."
            );
            gaps.push(Gap::new(&["unseen role", key], summary));
        }
    }
    gaps
}

fn of_requests(seen: &SeenBucket) -> Option<Gap> {
    let lacking = match (seen.requests.reads, seen.requests.writes) {
        (0, 0) => "reads or writes",
        (0, _) => "reads",
        (_, 0) => "writes",
        _ => return None,
    };
    let bucket = &seen.bucket;
    let summary = format!(
        "A sandbox used s3://{bucket}, but the logs have no {lacking} of its objects, so a channel there would not show. \
         Give logs with both reads and writes; `aws cloudtrail get-event-selectors` shows what a trail keeps."
    );
    Some(Gap::new(&["no events", lacking, bucket], summary))
}

/// If a sandbox only reads a bucket, and reads are not logged there, the logs do not show that it used the bucket.
/// They still show the peer's half: its writes there, and its reads of a bucket that the sandbox is known to use.
fn of_half_logged_buckets(log: &Log, parties: &Parties, seen: &Seen) -> Vec<Gap> {
    let mut used = HashSet::default();
    let mut half_logged = HashMap::default();
    for bucket in &seen.buckets {
        if bucket.is_used_by_a_sandbox {
            used.insert(bucket.word);
        } else if (bucket.requests.reads == 0) != (bucket.requests.writes == 0) {
            half_logged.insert(bucket.word, bucket);
        }
    }
    if half_logged.is_empty() {
        return Vec::new();
    }

    // Each is a peer's group, and the direction of a request.
    let mut beside_a_sandbox = HashSet::default();
    let mut elsewhere = HashSet::default();
    for event in log.events.iter().filter(|event| event.is_data) {
        let peer = parties.by(event);
        let direction = match event.operation {
            _ if peer.is_sandbox || peer.is_declared || peer.is_service => continue,
            Operation::Read(_) | Operation::List(_) => Direction::Reads,
            Operation::Write(_) => Direction::Writes,
            _ => continue,
        };
        if used.contains(&event.bucket) {
            beside_a_sandbox.insert((peer.group, direction));
        } else if half_logged.contains_key(&event.bucket) {
            elsewhere.insert((event.actor, event.bucket, direction));
        }
    }

    let mut doubted = BTreeSet::new();
    for (actor, bucket, direction) in elsewhere {
        let bucket = half_logged[&bucket];
        let lacking = if bucket.requests.reads == 0 {
            Direction::Reads
        } else {
            Direction::Writes
        };
        let peer = parties.all()[actor as usize];
        let may_be_a_loop = beside_a_sandbox.contains(&(peer.group, lacking));
        let principal = log.words.get(log.actors[actor as usize].principal);
        let may_be_one_way = direction == Direction::Reads && parties.is_foreign(principal);
        if direction != lacking && (may_be_a_loop || may_be_one_way) {
            doubted.insert((bucket.bucket.as_str(), lacking.as_str()));
        }
    }
    let mut gaps = Vec::new();
    for (bucket, lacking) in doubted {
        let summary = format!(
            "An outsider, or a principal that shares a bucket with a sandbox, used s3://{bucket}, but the logs have \
             no {lacking} of its objects, so a sandbox's side of a channel there would not show. Give logs with both \
             reads and writes."
        );
        gaps.push(Gap::new(&["half logged", lacking, bucket], summary));
    }
    gaps
}

/// The user asked for foreign buckets, and any of these could be one. Only a bucket's owner gets its access logs.
fn of_owners(log: &Log, question: &Question, outcome: &Outcome) -> Vec<Gap> {
    let mut gaps = Vec::new();
    if question.accounts.is_empty() {
        return gaps;
    }
    let unowned = outcome
        .unowned
        .iter()
        .filter(|bucket| !log.with_access_log.contains(*bucket));
    for bucket in BTreeSet::from_iter(unowned.map(|bucket| log.words.get(*bucket))) {
        let is_collected = question
            .collection
            .as_ref()
            .is_some_and(|all| all.buckets.contains_key(bucket));
        if bucket.is_empty() || is_collected {
            continue;
        }
        let summary = format!(
            "A sandbox used s3://{bucket}, but the logs do not say whether it is yours. Export the field resources \
             too, and give --account your account's id."
        );
        gaps.push(Gap::new(&["no owner", bucket], summary));
    }
    gaps
}

/// Such as `no reads and only some writes`. None if all requests are logged.
fn shortfall(collection: &Collection, bucket: &str) -> Option<String> {
    let mut parts = Vec::new();
    for direction in Direction::BOTH {
        match collection
            .trails
            .logging(bucket, collection.buckets.get(bucket), direction)
        {
            Logging::None => parts.push(format!("no {}", direction.as_str())),
            Logging::Some => parts.push(format!("only some {}", direction.as_str())),
            Logging::All => {}
        }
    }
    (!parts.is_empty()).then(|| parts.join(" and "))
}

fn of_selectors(collection: &Collection, bucket: &str) -> Option<Gap> {
    let shortfall = shortfall(collection, bucket)?;
    let summary = format!(
        "A sandbox used s3://{bucket}, but the collection's trails log {shortfall} of it. Widen a trail's selectors, or \
         give the bucket's access logs."
    );
    Some(Gap::new(&["selectors", &shortfall, bucket], summary))
}

/// A sandbox that uses a bucket which is not logged leaves no sign of that in the logs.
fn of_other_buckets(collection: &Collection, settled: &HashSet<&str>) -> Option<Gap> {
    let mut unlogged = Vec::new();
    for bucket in collection.buckets.keys() {
        if !settled.contains(bucket.as_str()) && shortfall(collection, bucket).is_some() {
            unlogged.push(bucket.as_str());
        }
    }
    if unlogged.is_empty() {
        return None;
    }
    let summary = format!(
        "The collection's trails do not log all reads and writes of {}, so a sandbox could have \
         used them unseen. Log \
         them, or check with `s3diode audit` that no sandbox reaches them.",
        listed(&unlogged)
    );
    Some(Gap::new(
        &[&["unlogged buckets"], &unlogged[..]].concat(),
        summary,
    ))
}

fn of_failures(calls: &BTreeSet<String>, hidden: &str) -> Option<Gap> {
    if calls.is_empty() {
        return None;
    }
    let calls = Vec::from_iter(calls.iter().map(String::as_str));
    let summary = format!(
        "The collection lacks {}, which may hide {hidden}. Its errors say why; collect it again.",
        listed(&calls)
    );
    Some(Gap::new(&[&["failed calls"], &calls[..]].concat(), summary))
}

fn listed(names: &[&str]) -> String {
    let mut text = names[..names.len().min(EXAMPLES)].join(", ");
    if names.len() > EXAMPLES {
        text += &format!(" and {} more", names.len() - EXAMPLES);
    }
    text
}
