//! `one-way`: someone outside the user's accounts read what a sandbox wrote. Data leaves without
//! any answer.

use foldhash::{HashMap, HashSet};
use s3diode_types::is_account_id;

use super::hit::{Detail, Hit, HitEvents};
use super::messages::bytes_carried;
use crate::log::{Event, EventIndex, Log, Symbol};
use crate::operation::{Operation, Slot};
use crate::parties::{Parties, Party, PartyId};
use crate::principal::{ANONYMOUS, account_of};
use crate::question::Question;
use crate::severity::Severity;

/// From this many bytes, the severity is high.
const HIGH_BYTES: u64 = 1 << 20;

/// One slot of one object.
#[derive(PartialEq, Eq, Hash)]
struct ObjectSlot {
    bucket: Symbol,
    key: Symbol,
    slot: Slot,
}

impl ObjectSlot {
    fn of(event: &Event, slot: Slot) -> Self {
        Self {
            bucket: event.bucket,
            key: event.key,
            slot,
        }
    }
}

/// A sandbox that writes, and a group that reads. Each flow gives one hit.
#[derive(PartialEq, Eq, Hash)]
struct Flow {
    writer: PartyId,
    reader_group: PartyId,
}

impl Flow {
    fn between(writer: Party, reader: Party) -> Self {
        Self {
            writer: writer.id,
            reader_group: reader.group,
        }
    }
}

#[derive(Default)]
struct Total {
    events: HitEvents,
    bytes: u64,
}

impl Total {
    fn into_hit(self) -> Hit {
        Hit {
            detail: Detail::OneWay { bytes: self.bytes },
            severity: if self.bytes >= HIGH_BYTES {
                Severity::High
            } else {
                Severity::Medium
            },
            sandbox_event: self.events.first[0],
            events: self.events,
        }
    }
}

struct Search<'a> {
    log: &'a Log,
    parties: &'a Parties,
    /// Whether the user gave account ids. If not, only the writer's own account is known to be the
    /// user's.
    knows_accounts: bool,
    /// Every slot that an outsider reads, with the latest write to it if a sandbox made that write.
    watched: HashMap<ObjectSlot, Option<EventIndex>>,
    /// The pairs of a write and a reader's group that have been counted.
    counted: HashSet<(EventIndex, PartyId)>,
    totals: HashMap<Flow, Total>,
}

/// `loops` are the hits of the loop rule. What they report is not reported again.
pub fn find(log: &Log, parties: &Parties, question: &Question, loops: &[Hit]) -> Vec<Hit> {
    let mut search = Search {
        log,
        parties,
        knows_accounts: question
            .accounts
            .iter()
            .any(|account| is_account_id(&account.0)),
        watched: HashMap::default(),
        counted: HashSet::default(),
        totals: HashMap::default(),
    };
    search.watch_what_outsiders_read();
    if search.watched.is_empty() {
        return Vec::new();
    }
    let mut start = 0;
    for second in log.events.chunk_by(|a, b| a.time == b.time) {
        search.follow_second(start, second);
        start += second.len() as EventIndex;
    }
    for hit in loops.iter().filter(|hit| hit.severity == Severity::High) {
        search.drop_flows_of_loop(hit);
    }
    search.totals.into_values().map(Total::into_hit).collect()
}

impl Search<'_> {
    fn watch_what_outsiders_read(&mut self) {
        let sandboxes = self.parties.all().iter().filter(|party| party.is_sandbox);
        let sandbox_accounts: HashSet<PartyId> = sandboxes.map(|party| party.account).collect();
        for event in self.log.events.iter().filter(|event| event.succeeded()) {
            let reader = self.parties.by(event);
            let may_be_of_another_account =
                sandbox_accounts.len() > 1 || !sandbox_accounts.contains(&reader.account);
            if let Operation::Read(slot) = event.operation
                && reader.is_outsider
                && may_be_of_another_account
            {
                self.watched.insert(ObjectSlot::of(event, slot), None);
            }
        }
    }

    /// Takes the events of one second, the first of which has the index `start`. Their order is not
    /// logged, so the worst is assumed: the sandboxes write, then everyone reads, and then the
    /// others write.
    fn follow_second(&mut self, start: EventIndex, events: &[Event]) {
        let successes = (start..).zip(events).filter(|(_, event)| event.succeeded());
        for (index, event) in successes.clone() {
            if self.parties.by(event).is_sandbox {
                self.note_sandbox_write(index, event);
            }
        }
        for (index, event) in successes.clone() {
            self.note_read(index, event);
        }
        for (_, event) in successes {
            if !self.parties.by(event).is_sandbox {
                self.note_other_write(event);
            }
        }
    }

    fn note_sandbox_write(&mut self, index: EventIndex, event: &Event) {
        let Operation::Write(written) = event.operation else {
            return;
        };
        for slot in slots_showing(written) {
            if let Some(latest) = self.watched.get_mut(&ObjectSlot::of(event, slot)) {
                *latest = Some(index);
            }
        }
    }

    /// Someone else's write replaces a sandbox's write of an earlier second.
    fn note_other_write(&mut self, event: &Event) {
        // Parts and annotations add to those that are there, and so replace nothing.
        let Operation::Write(written @ (Slot::Contents | Slot::Labels)) = event.operation else {
            return;
        };
        for slot in slots_showing(written) {
            if let Some(latest) = self.watched.get_mut(&ObjectSlot::of(event, slot))
                && latest.is_some_and(|write| self.log.event(write).time < event.time)
            {
                *latest = None;
            }
        }
    }

    fn note_read(&mut self, read_index: EventIndex, read: &Event) {
        let Operation::Read(slot) = read.operation else {
            return;
        };
        let Some(&Some(write_index)) = self.watched.get(&ObjectSlot::of(read, slot)) else {
            return;
        };
        let write = self.log.event(write_index);
        let writer = self.parties.by(write);
        let reader = self.parties.by(read);
        if !self.is_from_outside(read, writer) || reader.is_declared_to(writer) {
            return;
        }
        let total = self
            .totals
            .entry(Flow::between(writer, reader))
            .or_default();
        let is_first_read = self.counted.insert((write_index, reader.group));
        if is_first_read {
            total.events.push(self.log, write_index);
            total.events.push(self.log, read_index);
        }
        // If the write has no size, every read counts, since each may be of another range.
        if is_first_read || write.bytes == 0 {
            total.bytes = total.bytes.saturating_add(bytes_carried(write, read));
        }
    }

    /// Whether a read of what `writer` wrote comes from outside the user's accounts.
    fn is_from_outside(&self, read: &Event, writer: Party) -> bool {
        let reader = self.parties.by(read);
        // Keys that the code brought in have one name at both ends, and only the endpoint tells the
        // ends apart.
        let is_the_writer = reader.id == writer.id && reader.is_guest == writer.is_guest;
        if !reader.is_outsider || is_the_writer {
            return false;
        }
        let principal = self.log.principal(read);
        if principal == ANONYMOUS {
            return true;
        }
        let account = account_of(principal);
        if writer.is_guest {
            return !self.parties.home_accounts.contains(account);
        }
        // A log that has this read is most likely the bucket owner's, so the owner may be the user.
        let owners = self.log.owners_of(read.bucket);
        let is_owner = owners.iter().any(|owner| self.log.text(*owner) == account);
        let is_known_to_be_foreign = self.knows_accounts && is_account_id(account);
        let may_be_the_user = is_owner && !is_known_to_be_foreign;
        reader.account != writer.account && !may_be_the_user
    }

    /// A loop's finding already says that each end read the other's writes in the loop's buckets.
    fn drop_flows_of_loop(&mut self, hit: &Hit) {
        let peer = self.parties.by(self.log.event(hit.events.first[0]));
        let sandbox = self.parties.by(self.log.event(hit.sandbox_event));
        for flow in [Flow::between(sandbox, peer), Flow::between(peer, sandbox)] {
            if let Some(total) = self.totals.get(&flow)
                && total.events.buckets.is_subset(&hit.events.buckets)
            {
                self.totals.remove(&flow);
            }
        }
    }
}

/// The slots in which a reader sees a write to the `written` slot.
fn slots_showing(written: Slot) -> impl Iterator<Item = Slot> {
    let all = [Slot::Contents, Slot::Labels, Slot::Annotations, Slot::Parts];
    all.into_iter().filter(move |slot| slot.shows(written))
}
