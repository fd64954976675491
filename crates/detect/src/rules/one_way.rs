//! `one-way`: someone outside the user's accounts read what a sandbox wrote. Data leaves without any answer.

use foldhash::{HashMap, HashSet};
use s3diode_types::is_account_id;

use super::{Hit, Trail, What};
use crate::Question;
use crate::log::{Event, Log, Word};
use crate::operation::{Operation, Outcome, Slot};
use crate::parties::{ANONYMOUS, Parties, Party, account_of};
use crate::report::Severity;

const HIGH_BYTES: u64 = 1 << 20;

/// A part of an object.
type Place = (Word, Word, Slot);

#[derive(Default)]
struct Total {
    trail: Trail,
    bytes: u64,
}

struct Search<'a> {
    log: &'a Log,
    parties: &'a Parties,
    /// Without `--account`, only the writer's own account is known to be the user's.
    knows_accounts: bool,
    /// The latest write by a sandbox to each place that an outsider reads, unless someone has replaced it.
    latest: HashMap<Place, Option<u32>>,
    /// Pairs of a write and a reader's group.
    counted: HashSet<(u32, u32)>,
    /// By the sandbox's id and the reader's group.
    totals: HashMap<(u32, u32), Total>,
}

pub fn find(log: &Log, parties: &Parties, question: &Question, loops: &[Hit]) -> Vec<Hit> {
    let mut search = Search {
        log,
        parties,
        knows_accounts: question
            .accounts
            .iter()
            .any(|account| is_account_id(&account.0)),
        latest: HashMap::default(),
        counted: HashSet::default(),
        totals: HashMap::default(),
    };
    search.watch_what_outsiders_read();
    if search.latest.is_empty() {
        return Vec::new();
    }
    let mut start = 0;
    for second in log.events.chunk_by(|one, other| one.time == other.time) {
        search.follow(start, second);
        start += second.len() as u32;
    }

    // A loop's finding already says that the peer read the sandbox's writes in the loop's buckets.
    for hit in loops.iter().filter(|hit| hit.severity == Severity::High) {
        let peer = parties.by(log.event(hit.trail.first[0]));
        let sandbox = parties.by(log.event(hit.sandbox));
        for pair in [(sandbox.id, peer.group), (peer.id, sandbox.group)] {
            let total = search.totals.get(&pair);
            if total.is_some_and(|total| total.trail.buckets.is_subset(&hit.trail.buckets)) {
                search.totals.remove(&pair);
            }
        }
    }
    let hit = |Total { trail, bytes }| Hit {
        what: What::OneWay { bytes },
        severity: if bytes >= HIGH_BYTES {
            Severity::High
        } else {
            Severity::Medium
        },
        sandbox: trail.first[0],
        trail,
    };
    search.totals.into_values().map(hit).collect()
}

impl Search<'_> {
    fn watch_what_outsiders_read(&mut self) {
        let sandboxes = self.parties.all().iter().filter(|party| party.is_sandbox);
        let accounts = HashSet::from_iter(sandboxes.map(|party| party.account));
        for event in self
            .log
            .events
            .iter()
            .filter(|event| event.outcome == Outcome::Done)
        {
            let reader = self.parties.by(event);
            let may_be_apart = accounts.len() > 1 || !accounts.contains(&reader.account);
            if let Operation::Read(slot) = event.operation
                && reader.is_outsider
                && may_be_apart
            {
                self.latest.insert((event.bucket, event.key, slot), None);
            }
        }
    }

    /// The order within a second is not logged, so its reads may have seen the sandbox's write before it or in it.
    fn follow(&mut self, start: u32, second: &[Event]) {
        let done = || {
            (start..)
                .zip(second)
                .filter(|(_, event)| event.outcome == Outcome::Done)
        };
        let parties = self.parties;
        for (at, event) in done().filter(|(_, event)| parties.by(event).is_sandbox) {
            self.write(event, Some(at));
        }
        for (at, event) in done() {
            self.read(at, event);
        }
        for (_, event) in done().filter(|(_, event)| !parties.by(event).is_sandbox) {
            self.write(event, None);
        }
    }

    fn write(&mut self, event: &Event, by_sandbox: Option<u32>) {
        let Operation::Write(written) = event.operation else {
            return;
        };
        // Parts and annotations add to those that are there.
        if by_sandbox.is_none() && matches!(written, Slot::Parts | Slot::Annotations) {
            return;
        }
        for slot in [Slot::Contents, Slot::Labels, Slot::Annotations, Slot::Parts] {
            if let Some(latest) = self.latest.get_mut(&(event.bucket, event.key, slot))
                && slot.shows(written)
                && (by_sandbox.is_some()
                    || latest.is_some_and(|at| self.log.event(at).time < event.time))
            {
                *latest = by_sandbox;
            }
        }
    }

    fn read(&mut self, at: u32, read: &Event) {
        let Operation::Read(slot) = read.operation else {
            return;
        };
        let Some(&Some(write_at)) = self.latest.get(&(read.bucket, read.key, slot)) else {
            return;
        };
        let write = self.log.event(write_at);
        let writer = self.parties.by(write);
        let reader = self.parties.by(read);
        if !self.is_outside(read, writer) || reader.is_declared_to(writer) {
            return;
        }
        let total = self.totals.entry((writer.id, reader.group)).or_default();
        if self.counted.insert((write_at, reader.group)) {
            total.trail.push(self.log, write_at);
            total.trail.push(self.log, at);
            // An upload in parts, a copy and some exports have no size on the write.
            total.bytes = total.bytes.saturating_add(if write.bytes > 0 {
                write.bytes
            } else {
                read.bytes
            });
        } else if write.bytes == 0 {
            total.bytes = total.bytes.saturating_add(read.bytes);
        }
    }

    fn is_outside(&self, read: &Event, writer: Party) -> bool {
        let reader = self.parties.by(read);
        // Keys that were brought in have one name at both ends, and only the endpoint tells the ends apart.
        let is_the_writer = reader.id == writer.id && reader.is_guest == writer.is_guest;
        if !reader.is_outsider || is_the_writer {
            return false;
        }
        let principal = self.log.words.get(self.log.actor(read).principal);
        let account = account_of(principal);
        if principal == ANONYMOUS {
            return true;
        }
        if writer.is_guest {
            return !self.parties.home.contains(account);
        }
        // A log that has this read is most likely the bucket owner's, and so the user's.
        let mut owners = self.log.owners.get(&read.bucket).into_iter().flatten();
        let is_owner = owners.any(|owner| self.log.words.get(*owner) == account);
        let may_be_the_user = is_owner && !(self.knows_accounts && is_account_id(account));
        reader.account != writer.account && !may_be_the_user
    }
}
