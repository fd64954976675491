//! All requests, small enough to keep tens of millions in memory.

use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt, HashSet};
use rayon::prelude::*;
use string_interner::StringInterner;
use string_interner::backend::StringBackend;
use string_interner::symbol::{Symbol, SymbolU32};
use uuid::Uuid;

use crate::limits;
use crate::moment::Moment;
use crate::operation::{Operation, Outcome, Slot};

/// One request as a log has it. What the log does not say is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub origin: Origin,
    pub time: Moment,
    /// What a responder searches the log for.
    pub id: &'a str,
    /// The same in each account's copy.
    pub shared_id: &'a str,
    /// The same in both formats.
    pub request_id: &'a str,
    pub principal: &'a str,
    /// The role's ARN with its path, which a session's ARN lacks.
    pub issuer: &'a str,
    pub address: &'a str,
    pub endpoint: &'a str,
    /// The account that the VPC endpoint belongs to.
    pub endpoint_owner: &'a str,
    pub action: &'a str,
    pub error: &'a str,
    pub bucket: &'a str,
    /// An account id, a canonical user id, or CloudTrail's word for a hidden one.
    pub owner: &'a str,
    /// A key, or a listing's prefix.
    pub key: &'a str,
    pub listing: Listing,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The read of a copy's source. The record is of a write, so it does not show that reads are logged.
    pub is_implied: bool,
}

/// Of several records of one request, the first in this order is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    CloudTrail,
    AccessLog,
    NetworkActivity,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    /// It ends names at `/`.
    pub by_folder: bool,
    pub is_later_page: bool,
    pub has_versions: bool,
    /// It asks for only so many, from the start of its prefix.
    pub first_keys: Option<u8>,
}

impl Listing {
    /// From a request's parameters, each of which is empty if it was not given.
    pub fn of<T: Deref<Target = str>>(action: &str, parameter: impl Fn(&str) -> T) -> Self {
        let is_given = |name| !parameter(name).is_empty();
        let starts_later = ["continuation-token", "marker", "start-after", "key-marker"]
            .into_iter()
            .any(is_given);
        Self {
            by_folder: &*parameter("delimiter") == "/",
            is_later_page: is_given("continuation-token"),
            has_versions: action == "ListObjectVersions",
            first_keys: parameter("max-keys")
                .parse()
                .ok()
                .filter(|_| !starts_later && action.starts_with("ListObjects")),
        }
    }
}

/// A string that is kept once. Its number depends on which thread came first, so no result may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(SymbolU32);

impl Word {
    pub fn index(self) -> usize {
        self.0.to_usize()
    }
}

#[derive(Debug)]
pub struct Words(StringInterner<StringBackend, foldhash::fast::RandomState>);

impl Default for Words {
    fn default() -> Self {
        Self(StringInterner::new())
    }
}

impl Words {
    fn add(&mut self, text: &str) -> Word {
        Word(
            self.0
                .get_or_intern(&text[..text.floor_char_boundary(limits::FIELD_BYTES)]),
        )
    }

    pub fn get(&self, word: Word) -> &str {
        self.0.resolve(word.0).unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, index: usize) -> &str {
        SymbolU32::try_from_usize(index).map_or("", |symbol| self.get(Word(symbol)))
    }
}

/// A principal, and where it called from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Actor {
    pub principal: Word,
    pub address: Word,
    pub endpoint: Word,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Id {
    Uuid(Uuid),
    /// Padded with zeros.
    Short([u8; 16]),
    Long(Word),
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub time: Moment,
    /// An index into `Log::actors`.
    pub actor: u32,
    pub bucket: Word,
    /// In `Log::keys`.
    pub key: Word,
    pub action: Word,
    pub error: Word,
    pub operation: Operation,
    pub outcome: Outcome,
    pub origin: Origin,
    pub listing: Listing,
    /// Sent by a write, or received by anything else.
    pub bytes: u64,
    /// A request on objects, in a log that has to be turned on for them.
    pub is_data: bool,
    /// As in [`Request`].
    pub is_implied: bool,
    /// The record names only the caller's account.
    is_vague: bool,
    id: Id,
    /// Equal in the copies of one record. Zero without any id.
    record: u64,
    /// Equal in the records of one request. Zero without a request id.
    request: u64,
}

#[derive(Debug, Default)]
pub struct Log {
    pub events: Vec<Event>,
    pub actors: Vec<Actor>,
    pub keys: Words,
    /// All text but keys.
    pub words: Words,
    pub issuers: HashMap<Word, Word>,
    /// Each way in which the logs name a bucket's owner.
    pub owners: HashMap<Word, Vec<Word>>,
    pub endpoint_owners: HashMap<Word, Word>,
    /// The buckets that have records in a server access log.
    pub with_access_log: HashSet<Word>,
    actor_numbers: HashMap<Actor, u32>,
}

impl Log {
    pub fn add(&mut self, request: &Request<'_>) {
        let Request {
            time,
            origin,
            listing,
            ..
        } = *request;
        let [principal, address, endpoint, bucket, action, error] = [
            request.principal,
            request.address,
            request.endpoint,
            request.bucket,
            request.action,
            request.error,
        ]
        .map(|text| self.words.add(text));
        let actor = Actor {
            principal,
            address,
            endpoint,
        };
        let actor = *self.actor_numbers.entry(actor).or_insert_with(|| {
            self.actors.push(actor);
            self.actors.len() as u32 - 1
        });
        if !request.issuer.is_empty() {
            self.issuers
                .entry(principal)
                .or_insert_with(|| self.words.add(request.issuer));
        }
        if !request.owner.is_empty() {
            let (owner, owners) = (
                self.words.add(request.owner),
                self.owners.entry(bucket).or_default(),
            );
            if owners.len() < 16 && !owners.contains(&owner) {
                owners.push(owner);
            }
        }
        if !request.endpoint_owner.is_empty() {
            self.endpoint_owners
                .entry(endpoint)
                .or_insert_with(|| self.words.add(request.endpoint_owner));
        }
        if origin == Origin::AccessLog {
            self.with_access_log.insert(bucket);
        }
        let operation = Operation::named(request.action);
        // A batch delete and a copy are several requests under one id.
        let hash = |id: &str| {
            FixedState::with_seed(0).hash_one((id, operation, request.bucket, request.key))
        };
        let record = [request.shared_id, request.id, request.request_id]
            .into_iter()
            .find(|id| !id.is_empty());
        let is_on_objects = !request.key.is_empty()
            || matches!(
                operation,
                Operation::List(Slot::Contents) | Operation::Delete
            );
        let event = Event {
            time,
            actor,
            bucket,
            key: self.keys.add(request.key),
            action,
            error,
            operation,
            outcome: Outcome::of(request.error),
            origin,
            listing,
            bytes: if operation.changes() {
                request.bytes_in
            } else {
                request.bytes_out
            },
            is_data: is_on_objects && origin != Origin::NetworkActivity,
            is_implied: request.is_implied,
            is_vague: !request.principal.contains('/'),
            id: self.pack(request.id),
            record: record.map_or(0, hash),
            request: if request.request_id.is_empty() {
                0
            } else {
                hash(request.request_id)
            },
        };
        self.events.push(event);
    }

    fn pack(&mut self, id: &str) -> Id {
        let is_canonical = id.len() == 36 && !id.bytes().any(|byte| byte.is_ascii_uppercase());
        match Uuid::try_parse(id) {
            Ok(uuid) if is_canonical => Id::Uuid(uuid),
            _ if id.len() <= 16 => Id::Short(std::array::from_fn(|at| {
                id.as_bytes().get(at).copied().unwrap_or(0)
            })),
            _ => Id::Long(self.words.add(id)),
        }
    }

    pub fn id(&self, event: &Event) -> String {
        match event.id {
            Id::Uuid(uuid) => uuid.to_string(),
            Id::Short(bytes) => String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .to_owned(),
            Id::Long(word) => self.words.get(word).to_owned(),
        }
    }

    pub fn event(&self, at: u32) -> &Event {
        &self.events[at as usize]
    }

    pub fn actor(&self, event: &Event) -> Actor {
        self.actors[event.actor as usize]
    }

    /// The places of the events that pass, in order.
    pub fn find(&self, passes: impl Fn(&Event) -> bool) -> Vec<u32> {
        (0..)
            .zip(&self.events)
            .filter(|(_, event)| passes(event))
            .map(|(at, _)| at)
            .collect()
    }

    /// Sorts by time, and keeps one event for each request. Returns how many were dropped.
    pub fn put_in_order(&mut self) -> u64 {
        let before = self.events.len();
        self.events.par_sort_unstable_by_key(|event| {
            (event.time, event.record, event.origin, event.is_vague)
        });
        self.events
            .dedup_by(|a, b| (a.time, a.record) == (b.time, b.record) && a.record != 0);
        self.merge_origins();
        (before - self.events.len()) as u64
    }

    /// The formats can differ on the second of a request, so they are matched by its id alone.
    fn merge_origins(&mut self) {
        for lesser in [Origin::AccessLog, Origin::NetworkActivity] {
            if self.events.iter().all(|event| event.origin >= lesser) {
                continue;
            }
            let mut copies = HashMap::new();
            for at in self.find(|event| event.origin == lesser && event.request != 0) {
                copies.insert(self.event(at).request, at);
            }
            let mut is_copy = vec![false; self.events.len()];
            for at in 0..self.events.len() {
                let event = self.events[at];
                if let Some(&copy) = copies.get(&event.request).filter(|_| event.origin < lesser) {
                    is_copy[copy as usize] = true;
                    if event.is_vague && !self.event(copy).is_vague {
                        self.events[at].actor = self.event(copy).actor;
                    }
                }
            }
            let mut is_copy = is_copy.into_iter();
            self.events.retain(|_| is_copy.next() != Some(true));
        }
    }
}
