//! `loop`: a peer writes, the sandbox reads, the sandbox writes, the peer reads, and so on.

use std::cmp::Reverse;
use std::slice;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::hit::{Detail, EVENTS_IN_A_ROUND, Hit, HitEvents, Loop};
use super::listings;
use super::messages::{MIN_ROUNDS, Message, Messages};
use crate::log::{EventIndex, Log};
use crate::moment::Moment;
use crate::parties::{Parties, Party, PartyId};
use crate::severity::Severity;

/// What the rule found.
pub struct Found {
    pub hits: Vec<Hit>,
    /// Whether the search stopped at a limit, so that loops may be missing.
    pub is_incomplete: bool,
}

pub fn find(log: &Log, parties: &Parties) -> Found {
    let mut messages = Messages::in_objects(log, parties);
    listings::add_messages(&mut messages);
    messages.all.par_sort_unstable();

    let search = Search { log, parties };
    let mut hits = Vec::new();
    for of_pair in messages.all.chunk_by_mut(|a, b| a.pair == b.pair) {
        if of_pair.len() >= 2 * MIN_ROUNDS {
            search.add_loops_of_pair(of_pair, &mut hits);
        }
    }
    Found {
        hits: search.without_mirror_images(hits),
        is_incomplete: messages.is_incomplete,
    }
}

struct Search<'a> {
    log: &'a Log,
    parties: &'a Parties,
}

/// The two ends of a loop, in the roles that one hit gives them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ends {
    sandbox: PartyId,
    peer: PartyId,
    is_declared: bool,
}

impl Ends {
    fn mirrored(self) -> Self {
        Self {
            sandbox: self.peer,
            peer: self.sandbox,
            ..self
        }
    }
}

impl Search<'_> {
    fn party(&self, index: EventIndex) -> Party {
        self.parties.by(self.log.event(index))
    }

    fn time(&self, index: EventIndex) -> Moment {
        self.log.event(index).time
    }

    /// The principal, such as one session of a role, at the peer's end of a message.
    fn peer_session(&self, message: &Message) -> PartyId {
        let event = if message.is_outbound {
            message.read
        } else {
            message.write
        };
        self.party(event).id
    }

    fn add_loops_of_pair(&self, messages: &mut [Message], hits: &mut Vec<Hit>) {
        // Of the messages read in one second, the oldest comes first: a later round could not use
        // it.
        messages
            .sort_by_key(|message| (message.is_outbound, self.time(message.read), message.write));
        if !self.hands_out_jobs(messages) {
            hits.extend(longest_loop(self.log, messages));
            return;
        }
        // A principal that gives one job to each of many sandboxes is not steered by them, so their
        // sessions count one by one.
        messages.sort_by_key(|message| self.peer_session(message));
        for of_session in messages.chunk_by(|a, b| self.peer_session(a) == self.peer_session(b)) {
            hits.extend(longest_loop(self.log, of_session));
        }
    }

    /// Whether the pair's sandbox looks like an orchestrator: it writes first, to sandboxes of its
    /// own account that are no less confined, and most sessions that write to it have also read
    /// from it.
    fn hands_out_jobs(&self, messages: &[Message]) -> bool {
        let first = messages
            .iter()
            .min_by_key(|message| (self.time(message.write), message.is_outbound));
        let Some(first) = first else {
            return false;
        };
        let giver = self.party(first.write);
        let taker = self.party(first.read);
        let is_giver_more_confined = giver.has_endpoint && !taker.has_endpoint;
        let starts_with_a_job = first.is_outbound
            && taker.is_sandbox
            && taker.account == giver.account
            && !is_giver_more_confined;
        if !starts_with_a_job {
            return false;
        }
        let mut writers = HashSet::default();
        let mut readers = HashSet::default();
        for message in messages {
            if message.is_outbound {
                readers.insert(self.peer_session(message));
            } else {
                writers.insert(self.peer_session(message));
            }
        }
        2 * writers.intersection(&readers).count() > writers.len()
    }

    /// If both ends of a loop count as sandboxes, the loop is found twice. This keeps the hit whose
    /// sandbox is behind an endpoint, or else the one whose sandbox answers.
    fn without_mirror_images(&self, mut hits: Vec<Hit>) -> Vec<Hit> {
        hits.sort_by_key(|hit| {
            let start = hit.events.first[0];
            let has_endpoint = self.party(hit.sandbox_event).has_endpoint;
            (
                Reverse(has_endpoint),
                self.time(start),
                Reverse(hit.events.count),
                start,
            )
        });
        let mut reported: HashSet<Ends> = HashSet::default();
        let mut kept = Vec::new();
        for hit in hits {
            let rounds = self.ends_of_rounds(&hit);
            if rounds
                .iter()
                .any(|ends| !reported.contains(&ends.mirrored()))
            {
                reported.extend(rounds);
                kept.push(hit);
            }
        }
        kept
    }

    /// The ends of each round that the hit has kept. The peer may be another session in each.
    fn ends_of_rounds(&self, hit: &Hit) -> Vec<Ends> {
        let sandbox = self.party(hit.sandbox_event);
        let is_declared = hit.is_declared_loop();
        let mut rounds = Vec::new();
        for &peers_write in hit.events.first.iter().step_by(EVENTS_IN_A_ROUND) {
            let peer = self.party(peers_write);
            rounds.push(if sandbox.id == peer.id {
                Ends {
                    sandbox: sandbox.source,
                    peer: peer.source,
                    is_declared,
                }
            } else {
                Ends {
                    sandbox: sandbox.id,
                    peer: peer.id,
                    is_declared,
                }
            });
        }
        rounds
    }
}

/// Builds a chain of messages in which each was written after the one before it was read.
#[derive(Default)]
struct Chain {
    last_read: Moment,
    /// No event counts twice.
    used: HashSet<EventIndex>,
}

impl Chain {
    /// Extends the chain by the first of the candidates that fits, and uses up those before it.
    fn extend<'m>(
        &mut self,
        log: &Log,
        candidates: &mut slice::Iter<'m, Message>,
    ) -> Option<&'m Message> {
        let message = candidates.find(|message| {
            log.event(message.write).time >= self.last_read
                && !self.used.contains(&message.write)
                && !self.used.contains(&message.read)
        })?;
        self.used.insert(message.write);
        self.used.insert(message.read);
        self.last_read = log.event(message.read).time;
        Some(message)
    }
}

/// The hit for the messages of one pair, if they make enough rounds. The inbound messages come
/// first, and each direction is sorted by the time of the read.
///
/// Always taking the message that is read soonest gives the longest chain.
fn longest_loop(log: &Log, messages: &[Message]) -> Option<Hit> {
    let first_outbound = messages.partition_point(|message| !message.is_outbound);
    let (inbound, outbound) = messages.split_at(first_outbound);
    let mut unused_inbound = inbound.iter();
    let mut unused_outbound = outbound.iter();
    let mut chain = Chain::default();
    let mut events = HitEvents::default();
    let mut rounds = 0;
    while let Some(request) = chain.extend(log, &mut unused_inbound)
        && let Some(reply) = chain.extend(log, &mut unused_outbound)
    {
        for index in [request.write, request.read, reply.write, reply.read] {
            events.push(log, index);
        }
        rounds += 1;
    }
    if rounds < MIN_ROUNDS {
        return None;
    }
    let is_declared = messages[0].pair.is_declared;
    Some(Hit {
        detail: Detail::Loop(Loop {
            bytes_in: total_bytes(inbound),
            bytes_out: total_bytes(outbound),
            is_declared,
            is_checkpoint: false,
        }),
        severity: if is_declared {
            Severity::Low
        } else {
            Severity::High
        },
        // The second event of a round is the sandbox's read.
        sandbox_event: events.first[1],
        events,
    })
}

/// The bytes that messages carried. A write that was listed and then read counts once, by its
/// larger size.
fn total_bytes(messages: &[Message]) -> u64 {
    let mut by_write: HashMap<EventIndex, u64> = HashMap::default();
    for message in messages {
        let bytes = by_write.entry(message.write).or_default();
        *bytes = message.bytes.max(*bytes);
    }
    by_write.into_values().fold(0, u64::saturating_add)
}
