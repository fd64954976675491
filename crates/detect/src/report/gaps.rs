//! Evidence that a pass needs and the logs lack, bucket by bucket and role by role.
//!
//! A bucket that nobody wrote to looks the same as a bucket whose writes are not logged. Only the
//! user can tell the two apart, so each gap has an id that a baseline can accept.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::id::{Acceptance, short_id};
use super::seen::{Seen, SeenBucket};
use crate::collection::{Collection, Direction, Logging};
use crate::log::Log;
use crate::operation::Operation;
use crate::parties::Parties;
use crate::question::Question;
use crate::rules::Results;

/// The most names that a sentence lists.
const EXAMPLES: usize = 5;

/// A doubt that a baseline can accept.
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
    results: &Results,
    seen: &Seen,
) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut used_buckets = Vec::new();
    for bucket in &seen.buckets {
        // A foreign bucket is a finding already, and only its owner can log the other side.
        let is_foreign = results.owners.is_foreign(bucket.symbol);
        if bucket.is_used_by_a_sandbox && !bucket.bucket.is_empty() && !is_foreign {
            used_buckets.push(bucket.bucket.as_str());
            gaps.extend(of_requests(bucket));
        }
    }
    gaps.extend(of_half_logged_buckets(log, parties, seen));
    gaps.extend(of_owners(log, question, results));
    let Some(collection) = &question.collection else {
        return gaps;
    };
    if collection.trails.were_listed {
        gaps.extend(of_trails(log, collection, &used_buckets));
    }
    gaps.extend(of_failures(
        &collection.failed_for_trails,
        "what the trails leave out",
    ));
    if question.principals.is_empty() {
        gaps.extend(of_failures(&collection.failed_for_sandboxes, "a sandbox"));
        gaps.extend(of_unseen_roles(collection, parties));
    }
    gaps
}

/// The gap for a bucket that a sandbox used, if the logs have none of its reads or none of its
/// writes.
fn of_requests(seen: &SeenBucket) -> Option<Gap> {
    let lacking = match (seen.requests.reads, seen.requests.writes) {
        (0, 0) => "reads or writes",
        (0, _) => "reads",
        (_, 0) => "writes",
        _ => return None,
    };
    let bucket = &seen.bucket;
    let summary = format!(
        "A sandbox used s3://{bucket}, but the logs have no {lacking} of its objects, so a channel \
         there would not show. Give logs with both reads and writes; `aws cloudtrail \
         get-event-selectors` shows what a trail keeps."
    );
    Some(Gap::new(&["no events", lacking, bucket], summary))
}

/// If a sandbox only reads a bucket, and reads are not logged there, the logs do not show that it
/// used the bucket. They still show the peer's half: its writes there, and its reads of a bucket
/// that the sandbox is known to use.
fn of_half_logged_buckets(log: &Log, parties: &Parties, seen: &Seen) -> Vec<Gap> {
    let mut used = HashSet::default();
    let mut half_logged = HashMap::default();
    for bucket in &seen.buckets {
        if bucket.is_used_by_a_sandbox {
            used.insert(bucket.symbol);
        } else if (bucket.requests.reads == 0) != (bucket.requests.writes == 0) {
            half_logged.insert(bucket.symbol, bucket);
        }
    }
    if half_logged.is_empty() {
        return Vec::new();
    }

    // The groups that used one of the sandboxes' buckets, each with the direction of its requests.
    let mut beside_a_sandbox = HashSet::default();
    // The actors that used a half-logged bucket, each with the bucket and the direction.
    let mut elsewhere = HashSet::default();
    for event in log.data_events() {
        let peer = parties.by(event);
        if peer.is_sandbox || peer.is_declared || peer.is_service {
            continue;
        }
        let direction = match event.operation {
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
        let principal = log.text(log.actors[actor as usize].principal);
        let may_be_one_way = direction == Direction::Reads && parties.is_foreign(principal);
        if direction != lacking && (may_be_a_loop || may_be_one_way) {
            doubted.insert((bucket.bucket.as_str(), lacking.as_str()));
        }
    }
    let mut gaps = Vec::new();
    for (bucket, lacking) in doubted {
        let summary = format!(
            "An outsider, or a principal that shares a bucket with a sandbox, used s3://{bucket}, \
             but the logs have no {lacking} of its objects, so a sandbox's side of a channel there \
             would not show. Give logs with both reads and writes."
        );
        gaps.push(Gap::new(&["half logged", lacking, bucket], summary));
    }
    gaps
}

/// If the user asked for foreign buckets, any bucket of unknown owner could be foreign.
fn of_owners(log: &Log, question: &Question, results: &Results) -> Vec<Gap> {
    if question.accounts.is_empty() {
        return Vec::new();
    }
    let mut doubted = BTreeSet::new();
    for symbol in &results.buckets_of_unknown_owner {
        let bucket = log.text(*symbol);
        // Only a bucket's owner gets its access logs, or has the bucket in a collection.
        let has_access_log = log.with_access_log.contains(symbol);
        let is_collected = match &question.collection {
            Some(collection) => collection.buckets.contains_key(bucket),
            None => false,
        };
        if !bucket.is_empty() && !has_access_log && !is_collected {
            doubted.insert(bucket);
        }
    }
    let mut gaps = Vec::new();
    for bucket in doubted {
        let summary = format!(
            "A sandbox used s3://{bucket}, but the logs do not say whether it is yours. Export the \
             field resources too, and give --account your account's id."
        );
        gaps.push(Gap::new(&["no owner", bucket], summary));
    }
    gaps
}

/// The gaps in what the collection's trails select: one for each bucket that a sandbox used, and
/// one for all the other buckets.
fn of_trails(log: &Log, collection: &Collection, used_buckets: &[&str]) -> Vec<Gap> {
    // An access log has every request, whatever the trails select.
    let mut settled: HashSet<&str> = log
        .with_access_log
        .iter()
        .map(|bucket| log.text(*bucket))
        .collect();
    let mut gaps = Vec::new();
    for &bucket in used_buckets {
        if !settled.contains(bucket) {
            gaps.extend(of_selectors(collection, bucket));
            settled.insert(bucket);
        }
    }
    gaps.extend(of_other_buckets(collection, &settled));
    gaps
}

/// What the trails log of a bucket, such as `no reads and only some writes`. `None` if they log
/// every request.
fn shortfall(collection: &Collection, bucket: &str) -> Option<String> {
    let listed = collection.buckets.get(bucket);
    let mut parts = Vec::new();
    for direction in Direction::BOTH {
        match collection.trails.logging(bucket, listed, direction) {
            Logging::None => parts.push(format!("no {}", direction.as_str())),
            Logging::Some => parts.push(format!("only some {}", direction.as_str())),
            Logging::All => {}
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(parts.join(" and "))
}

fn of_selectors(collection: &Collection, bucket: &str) -> Option<Gap> {
    let shortfall = shortfall(collection, bucket)?;
    let summary = format!(
        "A sandbox used s3://{bucket}, but the collection's trails log {shortfall} of it. Widen a \
         trail's selectors, or give the bucket's access logs."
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
         used them unseen. Log them, or check with `s3diode audit` that no sandbox reaches them.",
        examples(&unlogged)
    );
    let mut id_parts = vec!["unlogged buckets"];
    id_parts.extend(unlogged);
    Some(Gap::new(&id_parts, summary))
}

/// `hidden` says what the failed calls may hide.
fn of_failures(calls: &BTreeSet<String>, hidden: &str) -> Option<Gap> {
    if calls.is_empty() {
        return None;
    }
    let calls: Vec<&str> = calls.iter().map(String::as_str).collect();
    let summary = format!(
        "The collection lacks {}, which may hide {hidden}. Its errors say why; collect it again.",
        examples(&calls)
    );
    let mut id_parts = vec!["failed calls"];
    id_parts.extend(calls);
    Some(Gap::new(&id_parts, summary))
}

fn of_unseen_roles(collection: &Collection, parties: &Parties) -> Vec<Gap> {
    let mut gaps = Vec::new();
    for (key, role) in &collection.roles {
        if parties.seen_roles.contains(key) {
            continue;
        }
        let summary = format!(
            "The logs have no S3 data events for {}, which runs code in {}. Either it did not use \
             S3, or its buckets are not logged.",
            role.arn, role.service
        );
        gaps.push(Gap::new(&["unseen role", key], summary));
    }
    gaps
}

/// The first few names, and how many more there are.
fn examples(names: &[&str]) -> String {
    if names.len() <= EXAMPLES {
        return names.join(", ");
    }
    format!(
        "{} and {} more",
        names[..EXAMPLES].join(", "),
        names.len() - EXAMPLES
    )
}
