//! Tells a program that keeps a checkpoint from a loop between two holders of the same credentials.
//!
//! A function that runs behind two NAT gateways reads, at one address, what it wrote at the other.
//! That is a loop in form. Its severity is lowered, but it is still reported, because code can
//! imitate a checkpoint.

use foldhash::{HashMap, HashSet};

use super::hit::{Detail, EVENTS_IN_A_ROUND, Hit};
use crate::log::{Event, Log, Symbol};
use crate::moment::Moment;
use crate::operation::{Operation, Slot};
use crate::parties::{Network, Parties, PartyId};
use crate::severity::Severity;

/// A program may look at its checkpoint and then fetch it. Code that waits for a message reads more
/// often.
const MAX_READS_FOR_A_WRITE: u64 = 2;
/// The most checkpoints that one session may have.
const MAX_NAMES: usize = 64;

/// An object's name without the digits in its key, so that numbered checkpoints have one name.
#[derive(PartialEq, Eq, Hash)]
struct Name {
    bucket: Symbol,
    key: String,
}

/// How a session used the names that may be its checkpoints.
#[derive(Default)]
struct Session {
    names: HashSet<Name>,
    writes: u64,
    /// Requests in one second count once.
    reads: u64,
    last_read: Option<Moment>,
}

/// Replaces the loops of each session that only keeps a checkpoint by one hit of low severity.
pub fn lower(log: &Log, parties: &Parties, loops: &mut Vec<Hit>) {
    let session_of = |hit: &Hit| parties.by(log.event(hit.sandbox_event)).id;
    let mut sessions = HashMap::<PartyId, Session>::default();
    for hit in loops.iter() {
        if let Some(names) = shared_names(log, parties, hit) {
            sessions
                .entry(session_of(hit))
                .or_default()
                .names
                .extend(names);
        }
    }
    sessions.retain(|_, session| session.names.len() <= MAX_NAMES);
    if sessions.is_empty() {
        return;
    }
    for event in &log.events {
        if let Some(session) = sessions.get_mut(&parties.by(event).id) {
            session.count(log, event);
        }
    }
    sessions.retain(|_, session| session.reads <= MAX_READS_FOR_A_WRITE * session.writes);

    // Each of the session's addresses gives a loop, and only the first is kept.
    let mut reported = HashSet::default();
    loops.retain_mut(|hit| {
        let session = session_of(hit);
        if !sessions.contains_key(&session) || shared_names(log, parties, hit).is_none() {
            return true;
        }
        if let Detail::Loop(found) = &mut hit.detail {
            found.is_checkpoint = true;
        }
        hit.severity = Severity::Low;
        reported.insert(session)
    });
}

/// The names that both ends of a loop write. `None` unless the ends write the same names, and are
/// one session on one kind of network.
fn shared_names(log: &Log, parties: &Parties, hit: &Hit) -> Option<HashSet<Name>> {
    if hit.is_declared_loop() {
        return None;
    }
    let sandbox_event = log.event(hit.sandbox_event);
    let sandbox = parties.by(sandbox_event);
    let mut of_peer = HashSet::default();
    let mut of_sandbox = HashSet::default();
    for (step, index) in hit.events.first.iter().enumerate() {
        let event = log.event(*index);
        let party = parties.by(event);
        let is_like_the_sandbox = party.id == sandbox.id
            && party.network == sandbox.network
            && party.network != Network::Unknown
            && log.actor(event).endpoint == log.actor(sandbox_event).endpoint;
        let is_on_contents = matches!(
            event.operation,
            Operation::Read(Slot::Contents)
                | Operation::Write(Slot::Contents)
                | Operation::List(Slot::Contents)
        );
        if !is_like_the_sandbox || !is_on_contents {
            return None;
        }
        // A round starts with the peer's write, and its third event is the sandbox's write.
        if step % EVENTS_IN_A_ROUND == 0 {
            of_peer.insert(Name::of(log, event));
        } else if step % EVENTS_IN_A_ROUND == 2 {
            of_sandbox.insert(Name::of(log, event));
        }
    }
    if of_peer != of_sandbox {
        return None;
    }
    Some(of_peer)
}

impl Name {
    fn of(log: &Log, event: &Event) -> Self {
        Self {
            bucket: event.bucket,
            key: log
                .key(event)
                .replace(|letter: char| letter.is_ascii_digit(), ""),
        }
    }

    fn is_below(&self, prefix: &Self) -> bool {
        self.bucket == prefix.bucket && self.key.starts_with(&prefix.key)
    }
}

impl Session {
    /// Counts an event of the session if it writes, reads or lists one of the names.
    fn count(&mut self, log: &Log, event: &Event) {
        let name = Name::of(log, event);
        if event.operation == Operation::Write(Slot::Contents) && self.names.contains(&name) {
            self.writes += 1;
        }
        let is_read = match event.operation {
            Operation::Read(_) => self.names.contains(&name),
            Operation::List(_) => self
                .names
                .iter()
                .any(|checkpoint| checkpoint.is_below(&name)),
            _ => false,
        };
        if is_read && self.last_read != Some(event.time) {
            self.reads += 1;
            self.last_read = Some(event.time);
        }
    }
}
