//! Which write did each read see? If the writer and the reader differ, that is a message.
//!
//! The order within a second is not logged, so a read may have seen any write of its own second.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::limits;
use crate::log::{Event, EventIndex, Log, Origin, Symbol};
use crate::moment::Moment;
use crate::operation::{Operation, Slot};
use crate::parties::{Parties, Party, PartyId};

/// The fewest rounds that make a loop.
pub const MIN_ROUNDS: usize = 3;
/// A read is matched with at most this many of the writes in its own second.
pub const WRITES_IN_A_SECOND: usize = 16;

/// A sandbox and its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    sandbox: PartyId,
    peer: PartyId,
    /// Whether `--peer` declares the peer.
    pub is_declared: bool,
}

impl Pair {
    /// As a peer, this stands for the sandbox's own principal at any other address.
    const ELSEWHERE: PartyId = PartyId::MAX;

    /// `None` if the two parties are not a sandbox and a peer.
    fn of(sandbox: Party, peer: Party) -> Option<Self> {
        if !sandbox.is_sandbox {
            return None;
        }
        let is_declared = peer.is_declared_to(sandbox);
        // If both count as sandboxes and only one is declared, the declared one is the peer.
        if peer.is_sandbox && sandbox.is_declared_to(peer) && !is_declared {
            return None;
        }
        if sandbox.id == peer.id {
            if !sandbox.is_apart_from(peer) {
                return None;
            }
            return Some(Self {
                sandbox: sandbox.source,
                peer: Self::ELSEWHERE,
                is_declared,
            });
        }
        // A peer may take a new session for each step, so the sessions of another role count as one
        // peer.
        let peer = if sandbox.group == peer.group {
            peer.id
        } else {
            peer.group
        };
        Some(Self {
            sandbox: sandbox.id,
            peer,
            is_declared,
        })
    }
}

/// A write by one end of a pair that the other end read or listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message {
    pub pair: Pair,
    /// Whether the sandbox is the writer.
    pub is_outbound: bool,
    pub read: EventIndex,
    pub write: EventIndex,
    pub bytes: u64,
}

/// The messages that have been found in a log so far.
#[derive(Debug)]
pub struct Messages<'a> {
    pub log: &'a Log,
    pub parties: &'a Parties,
    pub all: Vec<Message>,
    /// Whether a limit was reached, so that some messages are missing.
    pub is_incomplete: bool,
    /// For each principal and each group, whether it writes and reads often enough for a loop.
    is_active: Vec<bool>,
    /// For a write, the time at which its object was next deleted.
    deletions: HashMap<EventIndex, Moment>,
}

/// A successful request on one object. The order of the fields is the order of sorting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Access {
    bucket: Symbol,
    key: Symbol,
    event: EventIndex,
}

/// How far one actor has got through the writes to an object.
#[derive(Default)]
struct Reader {
    /// The second of its latest read.
    second: Moment,
    reads_in_second: usize,
    /// How many of the writes it had surely seen before that second.
    seen_before: usize,
    /// How many of the writes it has surely seen by the end of that second.
    seen_by_now: usize,
}

impl<'a> Messages<'a> {
    /// Finds the messages that reads of objects carried.
    pub fn in_objects(log: &'a Log, parties: &'a Parties) -> Self {
        let mut messages = Self {
            log,
            parties,
            all: Vec::new(),
            is_incomplete: false,
            is_active: find_active(log, parties),
            deletions: HashMap::default(),
        };
        let mut accesses = Vec::new();
        for (index, event) in log.indexed_events() {
            if accesses_an_object(log, event) {
                accesses.push(Access {
                    bucket: event.bucket,
                    key: event.key,
                    event: index,
                });
            }
        }
        accesses.par_sort_unstable();
        for of_object in accesses.chunk_by(|a, b| a.bucket == b.bucket && a.key == b.key) {
            if of_object.len() > 1 {
                messages.follow_object(of_object);
            }
        }
        messages
    }

    /// Whether the group that made an event writes and reads often enough for a loop.
    pub fn is_by_active_group(&self, event: &Event) -> bool {
        self.is_active[self.parties.by(event).group as usize]
    }

    /// When the object of a write was next deleted.
    pub fn deleted_at(&self, write: EventIndex) -> Option<Moment> {
        self.deletions.get(&write).copied()
    }

    /// Records that a read saw a write. If both ends count as sandboxes, that is a message for
    /// each.
    pub fn add(&mut self, write: EventIndex, read: EventIndex, bytes: u64) {
        let writer = self.parties.by(self.log.event(write));
        let reader = self.parties.by(self.log.event(read));
        if let Some(pair) = self.active_pair(reader, writer) {
            self.push(Message {
                pair,
                is_outbound: false,
                read,
                write,
                bytes,
            });
        }
        if let Some(pair) = self.active_pair(writer, reader) {
            self.push(Message {
                pair,
                is_outbound: true,
                read,
                write,
                bytes,
            });
        }
    }

    fn active_pair(&self, sandbox: Party, peer: Party) -> Option<Pair> {
        if !self.is_active[sandbox.id as usize] || !self.is_active[peer.group as usize] {
            return None;
        }
        Pair::of(sandbox, peer)
    }

    fn push(&mut self, message: Message) {
        if self.all.len() < limits::messages(self.log.events.len()) {
            self.all.push(message);
        } else {
            self.is_incomplete = true;
        }
    }

    /// Notes the deletions of one object, and adds its messages. The accesses are in order.
    fn follow_object(&mut self, accesses: &[Access]) {
        let mut undeleted = Vec::new();
        let mut read_slots = Vec::new();
        for access in accesses {
            let event = self.log.event(access.event);
            match event.operation {
                Operation::Write(Slot::Contents) => undeleted.push(access.event),
                Operation::Delete => {
                    for write in undeleted.drain(..) {
                        self.deletions.insert(write, event.time);
                    }
                }
                Operation::Read(slot) if !read_slots.contains(&slot) => read_slots.push(slot),
                _ => {}
            }
        }
        for slot in read_slots {
            self.match_reads(slot, accesses);
        }
    }

    /// Matches each read of one slot of an object with the writes that may have been new to the
    /// reader.
    fn match_reads(&mut self, slot: Slot, accesses: &[Access]) {
        let log = self.log;
        let mut writes = Vec::new();
        for access in accesses {
            if let Operation::Write(written) = log.event(access.event).operation
                && slot.shows(written)
            {
                writes.push(access.event);
            }
        }
        if writes.is_empty() {
            return;
        }
        let count_before = |time| writes.partition_point(|write| log.event(*write).time < time);
        let mut readers: HashMap<u32, Reader> = HashMap::default();
        for access in accesses {
            let read = log.event(access.event);
            if read.operation != Operation::Read(slot) {
                continue;
            }
            let earlier = count_before(read.time);
            // The writes of the last second that had any have replaced those before them. But an
            // object has many annotations, so a later one does not hide an earlier one.
            let replaced = match writes[..earlier].last() {
                Some(&last) if slot != Slot::Annotations => count_before(log.event(last).time),
                _ => 0,
            };
            let reader = readers.entry(read.actor).or_default();
            if reader.second != read.time {
                reader.second = read.time;
                reader.reads_in_second = 0;
                reader.seen_before = reader.seen_by_now;
                reader.seen_by_now = earlier;
            }
            reader.reads_in_second += 1;

            let end = writes.partition_point(|write| log.event(*write).time <= read.time);
            let start = replaced
                .max(reader.seen_before)
                .max(end.saturating_sub(WRITES_IN_A_SECOND));
            let new_writes = &writes[start..end];
            // Once there are more reads in a second than new writes, further reads only repeat
            // them.
            if reader.reads_in_second <= new_writes.len() {
                for &write in new_writes {
                    self.add(write, access.event, bytes_carried(log.event(write), read));
                }
            }
        }
    }
}

/// The size of a message. An upload in parts, a copy and some exports have no size on the write.
pub fn bytes_carried(write: &Event, read: &Event) -> u64 {
    if write.bytes > 0 {
        write.bytes
    } else {
        read.bytes
    }
}

/// The successful requests of a principal or a group.
#[derive(Clone, Copy, Default)]
struct Activity {
    writes: usize,
    reads: usize,
}

impl Activity {
    fn count(&mut self, operation: Operation) {
        match operation {
            Operation::Write(_) => self.writes += 1,
            Operation::Read(_) | Operation::List(_) => self.reads += 1,
            _ => {}
        }
    }
}

/// For each [`PartyId`], whether it has enough writes and reads for a loop.
fn find_active(log: &Log, parties: &Parties) -> Vec<bool> {
    let mut activities = vec![Activity::default(); parties.id_count];
    for event in log.events.iter().filter(|event| event.succeeded()) {
        let party = parties.by(event);
        activities[party.id as usize].count(event.operation);
        if party.group != party.id {
            activities[party.group as usize].count(event.operation);
        }
    }
    activities
        .into_iter()
        .map(|activity| activity.writes >= MIN_ROUNDS && activity.reads >= MIN_ROUNDS)
        .collect()
}

fn accesses_an_object(log: &Log, event: &Event) -> bool {
    if !event.succeeded() {
        return false;
    }
    match event.operation {
        // A bucket's own tags have no key. But an endpoint's record may lack the key of an object
        // too.
        Operation::Read(Slot::Labels) | Operation::Write(Slot::Labels) => {
            event.origin != Origin::NetworkActivity || !log.key(event).is_empty()
        }
        Operation::Read(_) | Operation::Write(_) | Operation::Delete => !log.key(event).is_empty(),
        _ => false,
    }
}
