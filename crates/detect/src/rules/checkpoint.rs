//! Tells a program that keeps a checkpoint from a loop between two holders of the same credentials.
//!
//! A function that runs behind two NAT gateways reads, at one address, what it wrote at the other. That is a loop in
//! form. It is lowered, never dropped, since code can imitate it.

use foldhash::{HashMap, HashSet};

use super::{Hit, What};
use crate::log::{Event, Log, Word};
use crate::moment::Moment;
use crate::operation::{Operation, Slot};
use crate::parties::{Parties, Place};
use crate::report::Severity;

/// A program may look at its checkpoint and then fetch it. An end that waits for a message asks more often.
const READS_FOR_A_WRITE: u64 = 2;
/// The most checkpoints of one session.
const NAMES: usize = 64;

/// A bucket and a key without its digits, so that numbered checkpoints are one.
type Name = (Word, String);

#[derive(Default)]
struct Session {
    names: HashSet<Name>,
    writes: u64,
    /// Requests in one second count once.
    reads: u64,
    last_read: Option<Moment>,
}

pub fn lower(log: &Log, parties: &Parties, loops: &mut Vec<Hit>) {
    let session_of = |hit: &Hit| parties.by(log.event(hit.sandbox)).id;
    let mut sessions = HashMap::<u32, Session>::default();
    for hit in loops.iter() {
        if let Some(names) = shared_names(log, parties, hit) {
            sessions
                .entry(session_of(hit))
                .or_default()
                .names
                .extend(names);
        }
    }
    sessions.retain(|_, session| session.names.len() <= NAMES);
    if sessions.is_empty() {
        return;
    }
    for event in &log.events {
        if let Some(session) = sessions.get_mut(&parties.by(event).id) {
            session.count(log, event);
        }
    }
    sessions.retain(|_, session| session.reads <= READS_FOR_A_WRITE * session.writes);

    // Each of the session's addresses gives a loop, and one finding says it all.
    let mut reported = HashSet::default();
    loops.retain_mut(|hit| {
        let session = session_of(hit);
        if !sessions.contains_key(&session) || shared_names(log, parties, hit).is_none() {
            return true;
        }
        if let What::Loop { is_checkpoint, .. } = &mut hit.what {
            *is_checkpoint = true;
        }
        hit.severity = Severity::Low;
        reported.insert(session)
    });
}

/// The names that a loop's ends write, if the ends are one session in like places and both write the same names.
fn shared_names(log: &Log, parties: &Parties, hit: &Hit) -> Option<HashSet<Name>> {
    if !matches!(
        hit.what,
        What::Loop {
            is_declared: false,
            ..
        }
    ) {
        return None;
    }
    let sandbox = log.event(hit.sandbox);
    let mut of_peer = HashSet::default();
    let mut of_sandbox = HashSet::default();
    for (step, at) in hit.trail.first.iter().enumerate() {
        let event = log.event(*at);
        let party = parties.by(event);
        let is_alike = party.id == parties.by(sandbox).id
            && party.place == parties.by(sandbox).place
            && party.place != Place::Unknown
            && log.actor(event).endpoint == log.actor(sandbox).endpoint;
        let is_on_contents = [Operation::Read, Operation::Write, Operation::List]
            .iter()
            .any(|kind| event.operation == kind(Slot::Contents));
        if !is_alike || !is_on_contents {
            return None;
        }
        match step % 4 {
            0 => _ = of_peer.insert(name(log, event)),
            2 => _ = of_sandbox.insert(name(log, event)),
            _ => {}
        }
    }
    (of_peer == of_sandbox).then_some(of_peer)
}

fn name(log: &Log, event: &Event) -> Name {
    (
        event.bucket,
        log.keys
            .get(event.key)
            .replace(|letter: char| letter.is_ascii_digit(), ""),
    )
}

impl Session {
    fn count(&mut self, log: &Log, event: &Event) {
        let name = name(log, event);
        let is_read = match event.operation {
            Operation::Write(Slot::Contents) => {
                self.writes += u64::from(self.names.contains(&name));
                false
            }
            Operation::Read(_) => self.names.contains(&name),
            Operation::List(_) => self
                .names
                .iter()
                .any(|(bucket, key)| *bucket == name.0 && key.starts_with(&name.1)),
            _ => false,
        };
        if is_read && self.last_read != Some(event.time) {
            self.reads += 1;
            self.last_read = Some(event.time);
        }
    }
}
