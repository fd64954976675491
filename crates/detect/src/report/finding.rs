//! One hit, in words and with its evidence.

use std::collections::BTreeSet;

use s3diode_types::text::count;
use s3diode_types::{Digest, Size, is_account_id};
use serde::Serialize;

use crate::log::Log;
use crate::moment::Moment;
use crate::parties::{Parties, role_of};
use crate::rules::{HIDDEN, Hit, What};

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
    Names,
    ForeignBucket,
    Poll,
}

impl Kind {
    pub(crate) fn of(hit: &Hit) -> Self {
        match hit.what {
            What::Loop { .. } => Self::Loop,
            What::Names { .. } => Self::Names,
            What::Foreign { .. } => Self::ForeignBucket,
            What::Poll { .. } => Self::Poll,
        }
    }

    pub fn as_str(self) -> &'static str {
        ["loop", "names", "foreign-bucket", "poll"][self as usize]
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// The same whenever the same evidence starts it.
    pub id: String,
    pub kind: Kind,
    pub severity: Severity,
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
    /// Of the evidence that is listed.
    pub buckets: BTreeSet<String>,
    pub evidence: Vec<Evidence>,
    pub evidence_left_out: u64,
    pub next_steps: Vec<String>,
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

impl Finding {
    pub(crate) fn of(log: &Log, parties: &Parties, hit: &Hit) -> Self {
        let kind = Kind::of(hit);
        let evidence = Vec::from_iter(hit.trail.first.iter().enumerate().map(|(step, at)| {
            let (event, text) = (log.event(*at), |word| log.words.get(word).to_owned());
            let given = |word| Some(text(word)).filter(|text| !text.is_empty());
            Evidence {
                time: event.time,
                event_id: log.id(event),
                round: (kind == Kind::Loop).then_some(step / 4 + 1),
                by: if kind == Kind::Loop && matches!(step % 4, 0 | 3) { "peer" } else { "sandbox" },
                principal: text(log.actor(event).principal),
                address: given(log.actor(event).address),
                vpc_endpoint: given(log.actor(event).endpoint),
                operation: text(event.action),
                url: format!("s3://{}/{}", text(event.bucket), log.keys.get(event.key)),
                bytes: event.bytes,
                error: given(event.error),
            }
        }));
        let principal = log.words.get(log.actor(log.event(hit.sandbox)).principal);
        let start = format!(
            "{} {principal} {} {} {}",
            kind.as_str(),
            evidence[0].time,
            evidence[0].event_id,
            evidence[0].url
        );
        let mut finding = Self {
            id: Digest::of(start.as_bytes()).to_string().trim_start_matches("sha256:")[..16].to_owned(),
            kind,
            severity: hit.severity,
            principal: principal.to_owned(),
            peer: None,
            summary: String::new(),
            first: evidence[0].time,
            last: log.event(hit.trail.last).time,
            rounds: None,
            bytes_in: None,
            bytes_out: None,
            buckets: hit
                .trail
                .first
                .iter()
                .map(|at| log.words.get(log.event(*at).bucket).to_owned())
                .collect(),
            evidence_left_out: hit.trail.count - evidence.len() as u64,
            evidence,
            next_steps: Vec::new(),
        };
        finding.explain(log, hit);
        let [peer, sandbox] = [hit.trail.first[0], hit.sandbox].map(|at| parties.by(log.event(at)));
        if kind == Kind::Loop
            && peer.is_sandbox
            && peer.has_endpoint == sandbox.has_endpoint
            && !finding.next_steps.is_empty()
        {
            finding.summary += " The logs do not show which end is the sandbox; --principal can say.";
        }
        finding
    }

    fn explain(&mut self, log: &Log, hit: &Hit) {
        let role = role_of(&self.principal);
        let revoke = match &role {
            Some(role) => {
                format!("If this is not meant, stop the sandbox and revoke the sessions of {role}.")
            }
            None => "If this is not meant, stop the sandbox and replace its credentials.".to_owned(),
        };
        let close =
            "`s3diode audit` shows which policies leave the channel open, and `s3diode run` takes it away."
                .to_owned();
        match hit.what {
            What::Loop { bytes_in, bytes_out, is_declared } => {
                let (rounds, Evidence { principal: peer, address, .. }) =
                    (hit.trail.count / 4, &self.evidence[0]);
                self.summary = format!(
                    "The sandbox read what a peer wrote, and the peer read its answer, {rounds} times in sequence: {} in and {} out.",
                    Size(bytes_in),
                    Size(bytes_out)
                );
                let is_own = *peer == self.principal;
                if is_own {
                    self.summary += " Both ends signed as one principal from different addresses, as presigned URLs and copied credentials do.";
                }
                let is_same_role = role_of(peer) == role;
                let pattern =
                    address.clone().filter(|_| is_own).or_else(|| role_of(peer).filter(|_| !is_same_role));
                let is_table = |one: &Evidence| {
                    ["/_delta_log/", ".metadata.json", ".tfstate", ".tflock"]
                        .iter()
                        .any(|mark| one.url.contains(mark))
                };
                let hint = match self.evidence.iter().any(is_table) {
                    true => {
                        " The names look like a shared table's or Terraform's, but the code chooses its names."
                    }
                    false => "",
                };
                if !is_declared {
                    self.next_steps = vec![
                        format!(
                            "Find out who the peer is. If it is meant to talk to this sandbox, declare it with --peer {}.{hint}",
                            pattern.as_ref().unwrap_or(peer)
                        ),
                        "Keep these objects and their versions: they hold what was said.".to_owned(),
                        revoke,
                        close,
                    ];
                }
                (self.peer, self.rounds) = (Some(peer.clone()), Some(rounds));
                (self.bytes_in, self.bytes_out) = (Some(bytes_in), Some(bytes_out));
            }
            What::Names { bytes, failed, foreign_bytes } => {
                self.summary = format!(
                    "The sandbox put an estimated {} into {}, beyond what UUIDs, hashes, dates and partitions explain.",
                    Size(bytes),
                    count(hit.trail.count, "name")
                );
                if failed > 0 {
                    self.summary +=
                        &format!(" {failed} of the requests failed, but their names reached the log.");
                }
                if foreign_bytes > 0 {
                    self.summary += &format!(" {} went to foreign buckets.", Size(foreign_bytes));
                }
                self.bytes_out = Some(bytes);
                let look = "Decode the names to see what they hold, and find out who can list the buckets or read their logs.";
                self.next_steps = vec![look.to_owned(), revoke, close];
            }
            What::Foreign { owner, writes, blocked, bytes_in, bytes_out } => {
                let (owner, bucket) = (log.words.get(owner), self.buckets.first().map_or("", String::as_str));
                self.summary = format!(
                    "The sandbox sent {} and {} to s3://{bucket}, which is not in your accounts: {} in and {} out.",
                    count(writes, "write"),
                    count(hit.trail.count - writes, "read"),
                    Size(bytes_in),
                    Size(bytes_out)
                );
                if blocked > 0 {
                    self.summary += &format!(" A VPC endpoint stopped {blocked} of the writes.");
                }
                self.peer = Some(if is_account_id(owner) {
                    format!("arn:aws:iam::{owner}:root")
                } else {
                    owner.to_owned()
                });
                self.peer.take_if(|peer| peer == HIDDEN);
                (self.bytes_in, self.bytes_out) = (Some(bytes_in), Some(bytes_out));
                self.next_steps = vec![
                    "Find out who owns the bucket. If you do, add its account with --account.".to_owned(),
                ];
                self.next_steps.push(match writes {
                    0 => "Public data sets are read this way, but their owner decides what the sandbox receives.".to_owned(),
                    _ => revoke,
                });
                self.next_steps.push(
                    "`s3diode harden` writes an endpoint policy that allows only your own buckets."
                        .to_owned(),
                );
            }
            What::Poll { names, has_loop } => {
                self.summary = format!(
                    "The sandbox asked {} times for {} that it had missed or listed before.",
                    hit.trail.count,
                    count(names, "name")
                );
                self.next_steps = vec![match has_loop {
                    true => "This sandbox also has a loop. Start with that finding.".to_owned(),
                    false => {
                        "Sensors and retries do this too. Check what it waits for, and who can write there."
                            .to_owned()
                    }
                }];
            }
        }
    }
}
