//! All requests, small enough to keep tens of millions in memory.

use std::hash::BuildHasher;
use std::ops::Deref;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use string_interner::StringInterner;
use string_interner::backend::StringBackend;
use string_interner::symbol::{Symbol as _, SymbolU32};
use uuid::Uuid;

use crate::limits;
use crate::moment::Moment;
use crate::operation::{Operation, Outcome, Slot};

/// The most owners that are kept for one bucket.
const OWNERS_OF_A_BUCKET: usize = 16;

/// One request as a log has it. What the log does not say is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub origin: Origin,
    pub time: Moment,
    /// The id by which a person can find the record in the log.
    pub id: &'a str,
    /// CloudTrail's `sharedEventID`, which is equal in each account's copy of the record.
    pub shared_id: &'a str,
    /// S3's request id, which is equal in CloudTrail and in an access log.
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
    /// The bucket's owner: an account id, a canonical user id, or CloudTrail's word for a hidden
    /// account.
    pub owner: &'a str,
    /// A key, or a listing's prefix.
    pub key: &'a str,
    pub listing: Listing,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Whether this is the read of a copy's source. Its record is that of a write, and so does not
    /// show that reads are logged.
    pub is_implied: bool,
}

/// The kind of log that a record came from. Of several records of one request, the first in this
/// order is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    CloudTrail,
    AccessLog,
    NetworkActivity,
}

/// The parameters of a listing that decide which names it shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    /// Whether its delimiter is `/`, so that it shows a folder but not the names in the folder.
    pub by_folder: bool,
    pub is_later_page: bool,
    pub has_versions: bool,
    /// The `max-keys` of a listing that asks for only a few keys from the start of its prefix.
    pub first_keys: Option<u8>,
}

impl Listing {
    /// `parameter` gives a parameter of the request by its name, or empty text if there is none.
    pub fn of<T: Deref<Target = str>>(action: &str, parameter: impl Fn(&str) -> T) -> Self {
        let is_given = |name| !parameter(name).is_empty();
        let starts_later = ["continuation-token", "marker", "start-after", "key-marker"]
            .into_iter()
            .any(is_given);
        let mut first_keys = None;
        if !starts_later && action.starts_with("ListObjects") {
            first_keys = parameter("max-keys").parse().ok();
        }
        Self {
            by_folder: &*parameter("delimiter") == "/",
            is_later_page: is_given("continuation-token"),
            has_versions: action == "ListObjectVersions",
            first_keys,
        }
    }
}

/// The number of a string in an [`Interner`]. It depends on which thread read the string first, so
/// no result may depend on the order of symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(SymbolU32);

impl Symbol {
    pub fn index(self) -> usize {
        self.0.to_usize()
    }
}

/// Keeps each distinct string once.
#[derive(Debug)]
pub struct Interner(StringInterner<StringBackend, foldhash::fast::RandomState>);

impl Default for Interner {
    fn default() -> Self {
        Self(StringInterner::new())
    }
}

impl Interner {
    fn add(&mut self, text: &str) -> Symbol {
        let end = text.floor_char_boundary(limits::FIELD_BYTES);
        Symbol(self.0.get_or_intern(&text[..end]))
    }

    pub fn get(&self, symbol: Symbol) -> &str {
        self.0.resolve(symbol.0).unwrap_or_default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The string whose symbol has this [`Symbol::index`].
    pub fn at(&self, index: usize) -> &str {
        SymbolU32::try_from_usize(index).map_or("", |symbol| self.get(Symbol(symbol)))
    }
}

/// A principal, and where it called from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Actor {
    pub principal: Symbol,
    pub address: Symbol,
    pub endpoint: Symbol,
}

/// A record's id. Nearly every id is unique, so the usual forms are stored inline and not interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Id {
    Uuid(Uuid),
    /// Padded with zeros.
    Short([u8; 16]),
    Long(Symbol),
}

/// The position of an event in [`Log::events`]. Once the log is sorted, a higher index is never an
/// earlier time.
pub type EventIndex = u32;

/// A [`Request`] in compact form.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub time: Moment,
    /// An index into `Log::actors`.
    pub actor: u32,
    pub bucket: Symbol,
    /// A key or a listing's prefix. Unlike the other symbols, it belongs to `Log::keys`.
    pub key: Symbol,
    pub action: Symbol,
    pub error: Symbol,
    pub operation: Operation,
    pub outcome: Outcome,
    pub origin: Origin,
    pub listing: Listing,
    /// The bytes that a change sent, or that any other request received.
    pub bytes: u64,
    /// Whether this is a data event: a request on objects, which is logged only if the owner turned
    /// that on.
    pub is_data: bool,
    /// See [`Request::is_implied`].
    pub is_implied: bool,
    /// Whether the record names only the caller's account, and not the principal.
    names_only_account: bool,
    id: Id,
    /// Equal in the copies of one record. Zero if the record has no id of any kind.
    record_hash: u64,
    /// Equal in the records of one request. Zero if the record has no request id.
    request_hash: u64,
}

impl Event {
    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Done
    }
}

/// Every S3 request that was read, and what the records say about principals, buckets and
/// endpoints.
#[derive(Debug, Default)]
pub struct Log {
    pub events: Vec<Event>,
    pub actors: Vec<Actor>,
    /// Keys and prefixes.
    pub keys: Interner,
    /// All other text.
    texts: Interner,
    /// For each session, the ARN of its role with the path.
    pub issuers: HashMap<Symbol, Symbol>,
    /// For each bucket, every way in which the logs name its owner.
    owners: HashMap<Symbol, Vec<Symbol>>,
    /// For each VPC endpoint, the account that it belongs to.
    endpoint_owners: HashMap<Symbol, Symbol>,
    /// The buckets that have records in a server access log.
    pub with_access_log: HashSet<Symbol>,
    actor_indexes: HashMap<Actor, u32>,
}

impl Log {
    pub fn add(&mut self, request: &Request<'_>) {
        let actor = self.add_actor(request);
        let bucket = self.add_bucket(request);
        let operation = Operation::named(request.action);
        let ids = [request.shared_id, request.id, request.request_id];
        let record_id = ids
            .into_iter()
            .find(|id| !id.is_empty())
            .unwrap_or_default();
        let is_on_objects = !request.key.is_empty()
            || matches!(
                operation,
                Operation::List(Slot::Contents) | Operation::Delete
            );
        let bytes = if operation.changes() {
            request.bytes_in
        } else {
            request.bytes_out
        };
        let event = Event {
            time: request.time,
            actor,
            bucket,
            key: self.keys.add(request.key),
            action: self.texts.add(request.action),
            error: self.texts.add(request.error),
            operation,
            outcome: Outcome::of(request.error),
            origin: request.origin,
            listing: request.listing,
            bytes,
            is_data: is_on_objects && request.origin != Origin::NetworkActivity,
            is_implied: request.is_implied,
            names_only_account: !request.principal.contains('/'),
            id: self.compact_id(request.id),
            record_hash: hash_id(record_id, operation, request),
            request_hash: hash_id(request.request_id, operation, request),
        };
        self.events.push(event);
    }

    /// Notes what a request says about its caller, and returns the caller's index in `actors`.
    fn add_actor(&mut self, request: &Request<'_>) -> u32 {
        let actor = Actor {
            principal: self.texts.add(request.principal),
            address: self.texts.add(request.address),
            endpoint: self.texts.add(request.endpoint),
        };
        if !request.issuer.is_empty() {
            self.issuers
                .entry(actor.principal)
                .or_insert_with(|| self.texts.add(request.issuer));
        }
        if !request.endpoint_owner.is_empty() {
            self.endpoint_owners
                .entry(actor.endpoint)
                .or_insert_with(|| self.texts.add(request.endpoint_owner));
        }
        *self.actor_indexes.entry(actor).or_insert_with(|| {
            self.actors.push(actor);
            self.actors.len() as u32 - 1
        })
    }

    /// Notes what a request says about its bucket.
    fn add_bucket(&mut self, request: &Request<'_>) -> Symbol {
        let bucket = self.texts.add(request.bucket);
        if !request.owner.is_empty() {
            let owner = self.texts.add(request.owner);
            let owners = self.owners.entry(bucket).or_default();
            if owners.len() < OWNERS_OF_A_BUCKET && !owners.contains(&owner) {
                owners.push(owner);
            }
        }
        if request.origin == Origin::AccessLog {
            self.with_access_log.insert(bucket);
        }
        bucket
    }

    fn compact_id(&mut self, id: &str) -> Id {
        // A UUID in any other spelling would not be printed back as it was written.
        let is_canonical = id.len() == 36 && !id.bytes().any(|byte| byte.is_ascii_uppercase());
        if is_canonical && let Ok(uuid) = Uuid::try_parse(id) {
            return Id::Uuid(uuid);
        }
        let mut short = [0; 16];
        if id.len() <= short.len() {
            short[..id.len()].copy_from_slice(id.as_bytes());
            return Id::Short(short);
        }
        Id::Long(self.texts.add(id))
    }

    /// The id of an event's record, as the log wrote it.
    pub fn id(&self, event: &Event) -> String {
        match event.id {
            Id::Uuid(uuid) => uuid.to_string(),
            Id::Short(bytes) => String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .to_owned(),
            Id::Long(symbol) => self.text(symbol).to_owned(),
        }
    }

    /// The text of any symbol but a key's.
    pub fn text(&self, symbol: Symbol) -> &str {
        self.texts.get(symbol)
    }

    pub fn key(&self, event: &Event) -> &str {
        self.keys.get(event.key)
    }

    pub fn principal(&self, event: &Event) -> &str {
        self.text(self.actor(event).principal)
    }

    pub fn event(&self, index: EventIndex) -> &Event {
        &self.events[index as usize]
    }

    pub fn actor(&self, event: &Event) -> Actor {
        self.actors[event.actor as usize]
    }

    /// Every way in which the logs name a bucket's owner.
    pub fn owners_of(&self, bucket: Symbol) -> &[Symbol] {
        self.owners.get(&bucket).map_or(&[], Vec::as_slice)
    }

    /// The buckets for which the logs name an owner.
    pub fn buckets_with_owners(&self) -> impl Iterator<Item = Symbol> {
        self.owners.keys().copied()
    }

    /// The account that a VPC endpoint belongs to, or empty text if the logs do not say.
    pub fn endpoint_owner(&self, endpoint: Symbol) -> &str {
        self.endpoint_owners
            .get(&endpoint)
            .map_or("", |owner| self.text(*owner))
    }

    /// Every event with its index.
    pub fn indexed_events(&self) -> impl Iterator<Item = (EventIndex, &Event)> {
        (0..).zip(&self.events)
    }

    pub fn data_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.is_data)
    }

    /// The indexes of the events that pass a test, in order.
    pub fn find(&self, passes: impl Fn(&Event) -> bool) -> Vec<EventIndex> {
        self.indexed_events()
            .filter(|(_, event)| passes(event))
            .map(|(index, _)| index)
            .collect()
    }

    /// Sorts by time, and keeps one event for each request. Returns how many were dropped.
    pub fn sort_and_deduplicate(&mut self) -> u64 {
        let before = self.events.len();
        // Among the copies of one record, the most informative comes first and is kept.
        self.events.par_sort_unstable_by_key(|event| {
            (
                event.time,
                event.record_hash,
                event.origin,
                event.names_only_account,
            )
        });
        self.events.dedup_by(|a, b| {
            a.time == b.time && a.record_hash == b.record_hash && a.record_hash != 0
        });
        self.drop_copies_from(Origin::AccessLog);
        self.drop_copies_from(Origin::NetworkActivity);
        (before - self.events.len()) as u64
    }

    /// Drops the events of the `lesser` origin that a preferred origin has too. Two kinds of log
    /// can differ on the second of a request, so events are matched by the request's id alone.
    fn drop_copies_from(&mut self, lesser: Origin) {
        if self.events.iter().all(|event| event.origin >= lesser) {
            return;
        }
        let mut lesser_events = HashMap::default();
        for (index, event) in self.indexed_events() {
            if event.origin == lesser && event.request_hash != 0 {
                lesser_events.insert(event.request_hash, index);
            }
        }
        let mut is_copy = vec![false; self.events.len()];
        for index in 0..self.events.len() {
            let event = self.events[index];
            if event.origin < lesser
                && let Some(&copy) = lesser_events.get(&event.request_hash)
            {
                is_copy[copy as usize] = true;
                if event.names_only_account && !self.event(copy).names_only_account {
                    self.events[index].actor = self.event(copy).actor;
                }
            }
        }
        let mut is_copy = is_copy.into_iter();
        self.events.retain(|_| is_copy.next() != Some(true));
    }
}

/// Zero for an empty id. A batch delete and a copy are several requests under one id, so the hash
/// also covers the operation and the object.
fn hash_id(id: &str, operation: Operation, request: &Request<'_>) -> u64 {
    if id.is_empty() {
        return 0;
    }
    FixedState::with_seed(0).hash_one((id, operation, request.bucket, request.key))
}
