//! One hit, with its evidence and its id.

use std::collections::BTreeSet;

use serde::Serialize;

use super::id::{Acceptance, short_id};
use crate::log::{EventIndex, Log, Symbol};
use crate::moment::Moment;
use crate::principal::group_of;
use crate::rules::{Detail, EVENTS_IN_A_ROUND, Hit};
use crate::severity::Severity;

/// The rule that matched. Findings of one severity are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Loop,
    CredentialsOutside,
    OneWay,
    Names,
    ForeignBucket,
    Poll,
}

impl Kind {
    pub(crate) fn of(hit: &Hit) -> Self {
        match hit.detail {
            Detail::Loop(_) => Self::Loop,
            Detail::Credentials(_) => Self::CredentialsOutside,
            Detail::OneWay { .. } => Self::OneWay,
            Detail::Names(_) => Self::Names,
            Detail::Foreign(_) => Self::ForeignBucket,
            Detail::Poll { .. } => Self::Poll,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Loop => "loop",
            Self::CredentialsOutside => "credentials-outside",
            Self::OneWay => "one-way",
            Self::Names => "names",
            Self::ForeignBucket => "foreign-bucket",
            Self::Poll => "poll",
        }
    }

    /// Whether the peer made the event at this index of a hit's events.
    fn is_by_peer(self, step: usize) -> bool {
        match self {
            Self::Loop => matches!(step % EVENTS_IN_A_ROUND, 0 | 3),
            Self::CredentialsOutside => step > 0,
            Self::OneWay => step % 2 == 1,
            Self::Names | Self::ForeignBucket | Self::Poll => false,
        }
    }
}

/// One entry of the report. The fields are public interface.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// What a baseline accepts. See [`id_of`].
    pub id: String,
    /// Tells apart the findings that share an id. It is the same whenever the same evidence starts
    /// the finding.
    pub occurrence: String,
    pub kind: Kind,
    pub severity: Severity,
    pub accepted: Option<Acceptance>,
    pub principal: String,
    /// The other end of the channel. For a foreign bucket, that is the bucket's owner.
    pub peer: Option<String>,
    pub summary: String,
    pub first: Moment,
    pub last: Moment,
    pub rounds: Option<u64>,
    /// The bytes that went to the sandbox.
    pub bytes_in: Option<u64>,
    pub bytes_out: Option<u64>,
    pub buckets: BTreeSet<String>,
    pub evidence: Vec<Evidence>,
    pub evidence_left_out: u64,
    pub next_steps: Vec<String>,
}

/// One of the requests behind a finding.
#[derive(Debug, Serialize)]
pub struct Evidence {
    pub time: Moment,
    /// CloudTrail's `eventID`, or an access log's request id.
    pub event_id: String,
    pub round: Option<usize>,
    /// `sandbox` or `peer`.
    pub by: &'static str,
    pub principal: String,
    pub address: Option<String>,
    pub vpc_endpoint: Option<String>,
    pub operation: String,
    pub url: String,
    pub bytes: u64,
    pub error: Option<String>,
}

/// A hit's id covers the kind, the severity, the sandbox's role, the other party and the buckets.
/// Sessions, times and keys are left out, so that the same risk has the same id in tomorrow's logs.
pub(super) fn id_of(log: &Log, hit: &Hit) -> String {
    let sandbox = group_at(log, hit.sandbox_event);
    let others = other_parties(log, hit);
    let mut parts = vec![Kind::of(hit).as_str(), hit.severity.as_str(), &sandbox];
    parts.extend(others.iter().map(String::as_str));
    parts.push("in");
    parts.extend(bucket_names(log, hit));
    short_id(&parts)
}

/// The role of the session that made an event, or else its principal.
fn group_at(log: &Log, index: EventIndex) -> String {
    group_of(log.principal(log.event(index)))
}

/// The names and addresses that identify the other end of a hit.
fn other_parties(log: &Log, hit: &Hit) -> BTreeSet<String> {
    let mut others = BTreeSet::new();
    match &hit.detail {
        Detail::Loop(found) => {
            let peers_write = hit.events.first[0];
            others.insert(group_at(log, peers_write));
            // A peer that has the sandbox's own credentials is known only by its address.
            let peer = log.actor(log.event(peers_write));
            let sandbox = log.actor(log.event(hit.sandbox_event));
            if peer.principal == sandbox.principal && !found.is_checkpoint {
                others.insert(log.text(peer.address).to_owned());
            }
        }
        Detail::Credentials(usage) => {
            for address in &usage.addresses {
                others.insert(log.text(*address).to_owned());
            }
        }
        Detail::OneWay { .. } => {
            if let Some(&read) = hit.events.first.get(1) {
                others.insert(group_at(log, read));
            }
        }
        Detail::Foreign(usage) => {
            if let Some(owner) = usage.owner {
                others.insert(log.text(owner).to_owned());
            }
        }
        Detail::Names(_) | Detail::Poll { .. } => {}
    }
    others
}

/// A bucket that the logs do not name has the empty name.
fn bucket_names<'a>(log: &'a Log, hit: &Hit) -> BTreeSet<&'a str> {
    hit.events
        .buckets
        .iter()
        .map(|bucket| log.text(*bucket))
        .collect()
}

/// An occurrence covers the first two events. The second tells apart two readers of one write, and
/// two sessions beside one request from inside.
fn occurrence_of(id: &str, principal: &str, evidence: &[Evidence]) -> String {
    let times: Vec<String> = evidence
        .iter()
        .take(2)
        .map(|event| event.time.to_string())
        .collect();
    let mut parts = vec![id, principal];
    for (event, time) in evidence.iter().zip(&times) {
        parts.extend([time.as_str(), &event.event_id, &event.url]);
    }
    short_id(&parts)
}

impl Finding {
    /// Fills in the fields that all kinds of finding have in common. The summary, the figures, the
    /// peer and the next steps are left empty.
    pub(super) fn unexplained(log: &Log, hit: &Hit) -> Self {
        let kind = Kind::of(hit);
        let mut evidence = Vec::new();
        for (step, &index) in hit.events.first.iter().enumerate() {
            evidence.push(Evidence::of(log, index, kind, step));
        }
        let principal = log.principal(log.event(hit.sandbox_event));
        let id = id_of(log, hit);
        let first = evidence.iter().map(|event| event.time).min();
        let mut buckets = bucket_names(log, hit);
        buckets.remove("");
        Self {
            occurrence: occurrence_of(&id, principal, &evidence),
            id,
            kind,
            severity: hit.severity,
            accepted: None,
            principal: principal.to_owned(),
            peer: None,
            summary: String::new(),
            first: first.unwrap_or_default(),
            last: log.event(hit.events.last).time,
            rounds: None,
            bytes_in: None,
            bytes_out: None,
            buckets: buckets.into_iter().map(str::to_owned).collect(),
            evidence_left_out: hit.events.count - evidence.len() as u64,
            evidence,
            next_steps: Vec::new(),
        }
    }
}

impl Evidence {
    /// `step` is the index of the event among the hit's events.
    fn of(log: &Log, index: EventIndex, kind: Kind, step: usize) -> Self {
        let event = log.event(index);
        let actor = log.actor(event);
        let round = match kind {
            Kind::Loop => Some(step / EVENTS_IN_A_ROUND + 1),
            _ => None,
        };
        Self {
            time: event.time,
            event_id: log.id(event),
            round,
            by: if kind.is_by_peer(step) {
                "peer"
            } else {
                "sandbox"
            },
            principal: log.principal(event).to_owned(),
            address: unless_empty(log, actor.address),
            vpc_endpoint: unless_empty(log, actor.endpoint),
            operation: log.text(event.action).to_owned(),
            url: format!("s3://{}/{}", log.text(event.bucket), log.key(event)),
            bytes: event.bytes,
            error: unless_empty(log, event.error),
        }
    }
}

fn unless_empty(log: &Log, symbol: Symbol) -> Option<String> {
    match log.text(symbol) {
        "" => None,
        text => Some(text.to_owned()),
    }
}
