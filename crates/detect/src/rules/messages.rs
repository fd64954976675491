//! Which write did each read see? Where two principals did them, that is a message.
//!
//! The order within a second is not logged, so a read may have seen any write of its own second.

use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;

use crate::limits;
use crate::log::{Event, Log, Origin};
use crate::moment::Moment;
use crate::operation::{Operation, Outcome, Slot};
use crate::parties::{Parties, Party};

/// The fewest that make a loop.
pub const ROUNDS: usize = 3;
/// Of the writes in its own second, a read is matched with so many.
pub const IN_A_SECOND: usize = 16;

/// A sandbox and its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    sandbox: u32,
    peer: u32,
    pub is_declared: bool,
}

impl Pair {
    /// Stands for the sandbox's own principal at any other address.
    const ELSEWHERE: u32 = u32::MAX;

    fn of(sandbox: Party, peer: Party) -> Option<Self> {
        // A declared peer's loop with a sandbox is judged from the sandbox's side.
        let is_declared = peer.is_declared_to(sandbox);
        if !sandbox.is_sandbox || sandbox.is_declared_to(peer) && peer.is_sandbox && !is_declared {
            return None;
        }
        if sandbox.id == peer.id {
            return sandbox.is_apart_from(peer).then_some(Self {
                sandbox: sandbox.seat,
                peer: Self::ELSEWHERE,
                is_declared,
            });
        }
        // A peer may take a new session for each step.
        Some(Self {
            sandbox: sandbox.id,
            peer: if sandbox.group == peer.group {
                peer.id
            } else {
                peer.group
            },
            is_declared,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message {
    pub pair: Pair,
    pub is_outbound: bool,
    pub read: u32,
    pub write: u32,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Messages<'a> {
    pub log: &'a Log,
    pub parties: &'a Parties,
    pub all: Vec<Message>,
    /// A limit was reached, so some are missing.
    pub is_incomplete: bool,
    /// By party: it writes and reads often enough for a loop.
    talks: Vec<bool>,
    /// By event: when the object that it wrote was next deleted.
    deleted: HashMap<u32, Moment>,
}

impl<'a> Messages<'a> {
    pub fn of(log: &'a Log, parties: &'a Parties) -> Self {
        let mut counts = vec![(0, 0); parties.count];
        for event in log
            .events
            .iter()
            .filter(|event| event.outcome == Outcome::Done)
        {
            let party = parties.by(event);
            for number in [party.id, party.group]
                .into_iter()
                .skip(usize::from(party.id == party.group))
            {
                let (writes, reads) = &mut counts[number as usize];
                *writes += usize::from(matches!(event.operation, Operation::Write(_)));
                *reads += usize::from(matches!(
                    event.operation,
                    Operation::Read(_) | Operation::List(_)
                ));
            }
        }
        let talks = counts
            .into_iter()
            .map(|(writes, reads)| writes.min(reads) >= ROUNDS)
            .collect();
        let mut messages = Self {
            log,
            parties,
            all: Vec::new(),
            is_incomplete: false,
            talks,
            deleted: HashMap::new(),
        };

        let mut touches = Vec::from_iter(
            (0..)
                .zip(&log.events)
                .filter(|(_, event)| touches_an_object(log, event))
                .map(|(at, event)| (event.bucket, event.key, at)),
        );
        touches.par_sort_unstable();
        for object in touches
            .chunk_by(|a, b| (a.0, a.1) == (b.0, b.1))
            .filter(|object| object.len() > 1)
        {
            messages.follow(object.iter().map(|(.., at)| (*at, log.event(*at))));
        }
        drop(touches);
        super::listings::follow(&mut messages);
        messages
    }

    pub fn talks(&self, event: &Event) -> bool {
        self.talks[self.parties.by(event).group as usize]
    }

    pub fn deleted(&self, write: u32) -> Option<Moment> {
        self.deleted.get(&write).copied()
    }

    pub fn add(&mut self, write: u32, read: u32, bytes: u64) {
        let [writer, reader] = [write, read].map(|at| self.parties.by(self.log.event(at)));
        for (sandbox, peer, is_outbound) in [(reader, writer, false), (writer, reader, true)] {
            if let Some(pair) = Pair::of(sandbox, peer)
                .filter(|_| self.talks[sandbox.id as usize] && self.talks[peer.group as usize])
            {
                match self.all.len()
                    < limits::MESSAGES
                        .0
                        .max(limits::MESSAGES.1 * self.log.events.len())
                {
                    true => self.all.push(Message {
                        pair,
                        is_outbound,
                        read,
                        write,
                        bytes,
                    }),
                    false => self.is_incomplete = true,
                }
            }
        }
    }

    /// The events of one object, in order.
    fn follow(&mut self, events: impl Iterator<Item = (u32, &'a Event)> + Clone) {
        let (mut live, mut slots) = (Vec::new(), Vec::new());
        for (at, event) in events.clone() {
            match event.operation {
                Operation::Write(Slot::Contents) => live.push(at),
                Operation::Delete => self
                    .deleted
                    .extend(live.drain(..).map(|write| (write, event.time))),
                Operation::Read(slot) if !slots.contains(&slot) => slots.push(slot),
                _ => {}
            }
        }
        for slot in slots {
            let shown = |(_, event): &(u32, &Event)| matches!(event.operation, Operation::Write(written) if slot.shows(written));
            let writes = Vec::from_iter(events.clone().filter(shown));
            if !writes.is_empty() {
                self.deliver(
                    slot,
                    &writes,
                    events
                        .clone()
                        .filter(|(_, event)| event.operation == Operation::Read(slot)),
                );
            }
        }
    }

    fn deliver(
        &mut self,
        slot: Slot,
        writes: &[(u32, &Event)],
        reads: impl Iterator<Item = (u32, &'a Event)>,
    ) {
        #[derive(Default)]
        struct Reader {
            /// How many of the writes it had surely seen before this second, and has by now.
            before: usize,
            by_now: usize,
            second: Moment,
            reads: usize,
        }
        let mut readers = HashMap::<u32, Reader>::new();
        for (at, read) in reads {
            let first_at = |time: Moment| writes.partition_point(|(_, write)| write.time < time);
            // An object has many annotations, so a later one does not hide an earlier one.
            let last_before = match first_at(read.time).checked_sub(1) {
                Some(last) if slot != Slot::Annotations => first_at(writes[last].1.time),
                _ => 0,
            };
            let end = writes.partition_point(|(_, write)| write.time <= read.time);
            let reader = readers.entry(read.actor).or_default();
            if reader.second != read.time {
                *reader = Reader {
                    before: reader.by_now,
                    by_now: first_at(read.time),
                    second: read.time,
                    reads: 0,
                };
            }
            let new = &writes[last_before
                .max(reader.before)
                .max(end.saturating_sub(IN_A_SECOND))..end];
            reader.reads += 1;
            if reader.reads <= new.len() {
                for (write_at, write) in new {
                    self.add(
                        *write_at,
                        at,
                        if write.bytes > 0 {
                            write.bytes
                        } else {
                            read.bytes
                        },
                    );
                }
            }
        }
    }
}

fn touches_an_object(log: &Log, event: &Event) -> bool {
    event.outcome == Outcome::Done
        && match event.operation {
            Operation::Read(Slot::Labels) | Operation::Write(Slot::Labels)
                if event.origin != Origin::NetworkActivity =>
            {
                true
            }
            Operation::Read(_) | Operation::Write(_) | Operation::Delete => {
                !log.keys.get(event.key).is_empty()
            }
            _ => false,
        }
}
