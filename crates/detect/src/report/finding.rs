//! One hit, with its evidence and its id.

use std::collections::BTreeSet;

use s3diode_types::Digest;
use serde::Serialize;

use crate::log::Log;
use crate::moment::Moment;
use crate::parties::{Parties, group_of};
use crate::rules::{Hit, What};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Low,
    Medium,
    High,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        ["low", "medium", "high"][self as usize]
    }
}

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
        match hit.what {
            What::Loop { .. } => Self::Loop,
            What::Credentials { .. } => Self::CredentialsOutside,
            What::OneWay { .. } => Self::OneWay,
            What::Names { .. } => Self::Names,
            What::Foreign { .. } => Self::ForeignBucket,
            What::Poll { .. } => Self::Poll,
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

    /// Whether this step of a hit's trail is the peer's.
    fn is_by_peer(self, step: usize) -> bool {
        match self {
            Self::Loop => matches!(step % 4, 0 | 3),
            Self::CredentialsOutside => step > 0,
            Self::OneWay => step % 2 == 1,
            Self::Names | Self::ForeignBucket | Self::Poll => false,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// What a baseline accepts. See [`id_of`].
    pub id: String,
    /// Tells apart the findings that share an id. It is the same whenever the same evidence starts the finding.
    pub occurrence: String,
    pub kind: Kind,
    pub severity: Severity,
    pub accepted: Option<Acceptance>,
    pub principal: String,
    /// For a foreign bucket, its owner.
    pub peer: Option<String>,
    pub summary: String,
    pub first: Moment,
    pub last: Moment,
    pub rounds: Option<u64>,
    /// To the sandbox.
    pub bytes_in: Option<u64>,
    pub bytes_out: Option<u64>,
    pub buckets: BTreeSet<String>,
    pub evidence: Vec<Evidence>,
    pub evidence_left_out: u64,
    pub next_steps: Vec<String>,
}

/// The terms on which a baseline accepts a finding or a gap.
#[derive(Clone, Debug, Serialize)]
pub struct Acceptance {
    pub reason: Option<String>,
    pub until: Option<String>,
    /// Both, for a person.
    #[serde(skip)]
    pub mark: String,
}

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

/// Sixteen hex digits that differ whenever a part does.
pub(super) fn short_id(parts: &[&str]) -> String {
    let text = String::from_iter(parts.iter().map(|part| format!("{}:{part}", part.len())));
    Digest::of(text.as_bytes())
        .to_string()
        .trim_start_matches("sha256:")
        .chars()
        .take(16)
        .collect()
}

/// Covers the kind, the severity, the sandbox's role, the other party and the buckets. Sessions, times and keys are left
/// out, so that the same risk has the same id in tomorrow's logs.
pub(super) fn id_of(log: &Log, hit: &Hit) -> String {
    let kind = Kind::of(hit);
    let actor = |at: u32| log.actor(log.event(at));
    let role = |at: u32| group_of(log.words.get(actor(at).principal));
    let mut others = BTreeSet::new();
    match &hit.what {
        What::Loop { is_checkpoint, .. } => {
            let peer = hit.trail.first[0];
            others.insert(role(peer));
            // One who has the sandbox's own credentials is known only by its address.
            if actor(peer).principal == actor(hit.sandbox).principal && !is_checkpoint {
                others.insert(log.words.get(actor(peer).address).to_owned());
            }
        }
        What::Credentials { addresses, .. } => {
            others.extend(
                addresses
                    .iter()
                    .map(|address| log.words.get(*address).to_owned()),
            );
        }
        What::OneWay { .. } => others.extend(hit.trail.first.get(1).map(|read| role(*read))),
        What::Foreign { owner, .. } => {
            others.extend(owner.map(|owner| log.words.get(owner).to_owned()))
        }
        What::Names { .. } | What::Poll { .. } => {}
    }
    let sandbox = role(hit.sandbox);
    let mut parts = vec![kind.as_str(), hit.severity.as_str(), &sandbox];
    parts.extend(others.iter().map(String::as_str));
    parts.push("in");
    parts.extend(BTreeSet::from_iter(
        hit.trail
            .buckets
            .iter()
            .map(|bucket| log.words.get(*bucket)),
    ));
    short_id(&parts)
}

impl Finding {
    pub(crate) fn of(log: &Log, parties: &Parties, hit: &Hit) -> Self {
        let kind = Kind::of(hit);
        let steps = hit.trail.first.iter().enumerate();
        let evidence = Vec::from_iter(steps.map(|(step, at)| Evidence::of(log, *at, kind, step)));
        let principal = log.words.get(log.actor(log.event(hit.sandbox)).principal);
        let id = id_of(log, hit);
        // The second event tells apart two readers of one write, and two sessions beside one request from inside.
        let mut start = vec![id.as_str(), principal];
        let times = Vec::from_iter(evidence.iter().take(2).map(|event| event.time.to_string()));
        for (event, time) in evidence.iter().zip(&times) {
            start.extend([time.as_str(), &event.event_id, &event.url]);
        }
        let mut finding = Self {
            occurrence: short_id(&start),
            id,
            kind,
            severity: hit.severity,
            accepted: None,
            principal: principal.to_owned(),
            peer: None,
            summary: String::new(),
            first: evidence
                .iter()
                .map(|event| event.time)
                .min()
                .unwrap_or_default(),
            last: log.event(hit.trail.last).time,
            rounds: None,
            bytes_in: None,
            bytes_out: None,
            buckets: hit
                .trail
                .buckets
                .iter()
                .map(|bucket| log.words.get(*bucket).to_owned())
                .collect(),
            evidence_left_out: hit.trail.count - evidence.len() as u64,
            evidence,
            next_steps: Vec::new(),
        };
        finding.buckets.remove("");
        finding.explain(log, parties, hit);
        finding
    }
}

impl Evidence {
    fn of(log: &Log, at: u32, kind: Kind, step: usize) -> Self {
        let event = log.event(at);
        let text = |word| log.words.get(word).to_owned();
        let given = |word| Some(text(word)).filter(|text| !text.is_empty());
        Self {
            time: event.time,
            event_id: log.id(event),
            round: (kind == Kind::Loop).then_some(step / 4 + 1),
            by: if kind.is_by_peer(step) {
                "peer"
            } else {
                "sandbox"
            },
            principal: text(log.actor(event).principal),
            address: given(log.actor(event).address),
            vpc_endpoint: given(log.actor(event).endpoint),
            operation: text(event.action),
            url: format!("s3://{}/{}", text(event.bucket), log.keys.get(event.key)),
            bytes: event.bytes,
            error: given(event.error),
        }
    }
}
