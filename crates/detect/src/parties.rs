//! Who is a sandbox, who is a declared peer, where each called from, and who counts as one.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use s3diode_types::is_account_id;

use crate::Question;
use crate::collection::role_key;
use crate::log::{Actor, Event, Log, Origin, Word};
use crate::rules::HIDDEN;
use crate::select::{Caller, is_canonical_id};

pub const ANONYMOUS: &str = "anonymous";

/// What is known of one actor.
#[derive(Clone, Copy, Debug)]
pub struct Party {
    /// The same for one principal: a session, a user, or the unsigned requests from one address.
    pub id: u32,
    /// The same for all sessions of a role, and for all unsigned requests.
    pub group: u32,
    /// The same for one principal at one address and endpoint.
    pub seat: u32,
    pub account: u32,
    /// None for a service that calls on the principal's behalf.
    address: Option<Word>,
    pub place: Place,
    pub has_endpoint: bool,
    pub is_sandbox: bool,
    /// It came through the user's VPC endpoint with another account's keys, or with none. Code in a sandbox can bring
    /// any keys, so a guest is a sandbox too.
    pub is_guest: bool,
    /// It is unsigned, or of an account that is not known to be the user's. AWS's services are neither.
    pub is_outsider: bool,
    /// One of AWS's services, acting as itself.
    pub is_service: bool,
    pub is_declared: bool,
    /// It has the name of a declared peer, which anyone can take in an account of their own.
    is_namesake: bool,
}

/// Where a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Through a VPC endpoint. A private address shows that too, since it reaches S3 in no other way.
    Vpc,
    /// Through an endpoint that belongs to someone else.
    ForeignVpc,
    Internet,
    /// A service made the request for the principal, or the log does not say.
    Unknown,
}

impl Party {
    pub fn is_declared_to(self, other: Self) -> bool {
        self.is_declared || self.is_namesake && self.account == other.account
    }

    /// An access log has no endpoints, so a missing one is no difference.
    pub fn is_apart_from(self, other: Self) -> bool {
        let has_both_endpoints = self.has_endpoint && other.has_endpoint;
        self.address
            .zip(other.address)
            .is_some_and(|(one, two)| one != two || has_both_endpoints && self.seat != other.seat)
    }
}

#[derive(Debug)]
pub struct Parties {
    of_actors: Vec<Party>,
    /// Above every `id`, `group` and `seat`.
    pub count: usize,
    /// The `--principal` patterns that no data event matches.
    pub unseen: Vec<String>,
    /// The roles of the collection that have data events, by [`role_key`].
    pub seen_roles: HashSet<String>,
    /// The user's accounts: those that were given, or else those of the sandboxes.
    pub home: HashSet<String>,
}

/// Gives each pair of texts a number of its own.
#[derive(Default)]
struct Numbers(HashMap<String, u32>);

impl Numbers {
    fn of(&mut self, name: &str, place: &str) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(format!("{name} {place}")).or_insert(next)
    }
}

impl Parties {
    pub fn of(log: &Log, question: &Question) -> Self {
        let mut has_data = vec![false; log.actors.len()];
        for event in log.events.iter().filter(|event| event.is_data) {
            has_data[event.actor as usize] = true;
        }
        let own = HashSet::from_iter(question.accounts.iter().map(|account| account.0.as_str()));
        let mut is_seen = vec![false; question.principals.len()];
        let mut seen_roles = HashSet::default();
        let mut numbers = Numbers::default();
        let mut of_actors = Vec::new();
        for (actor, has_data) in log.actors.iter().zip(has_data) {
            let principal = log.words.get(actor.principal);
            let address = log.words.get(actor.address);
            let endpoint = log.words.get(actor.endpoint);
            let account = account_of(principal);
            let role = role_of(principal);
            let issuer = log
                .issuers
                .get(&actor.principal)
                .map_or("", |word| log.words.get(*word));
            let caller = Caller {
                arns: [principal, role.as_deref().unwrap_or_default(), issuer],
                address: address
                    .parse::<IpAddr>()
                    .ok()
                    .map(|address| address.to_canonical()),
                endpoint,
            };

            let mut is_sandbox = !question.names_sandboxes() && role.is_some();
            for (pattern, is_seen) in question.principals.iter().zip(&mut is_seen) {
                if pattern.matches(&caller) {
                    is_sandbox = true;
                    *is_seen |= has_data;
                }
            }
            if let Some((collection, role)) = question.collected_sandboxes().zip(role.as_deref()) {
                is_sandbox = collection.roles.contains_key(&role_key(role));
                if is_sandbox && has_data {
                    seen_roles.insert(role_key(role));
                }
            }

            let is_own = account.is_empty() || own.contains(account);
            let mut declared = question
                .peers
                .iter()
                .filter(|pattern| pattern.matches(&caller))
                .peekable();
            of_actors.push(Party {
                id: numbers.of(principal, if principal == ANONYMOUS { address } else { "" }),
                group: numbers.of(role.as_deref().unwrap_or(principal), ""),
                seat: numbers.of(principal, &format!("{address} {endpoint}")),
                account: numbers.of("", account),
                is_sandbox,
                is_guest: false,
                is_outsider: !is_own || principal == ANONYMOUS,
                is_service: account.is_empty() && principal != ANONYMOUS,
                is_namesake: declared.peek().is_some(),
                is_declared: declared.any(|pattern| is_own || !pattern.is_a_name),
                address: caller.address.map(|_| actor.address),
                place: place_of(log, *actor, caller.address, &own),
                has_endpoint: !endpoint.is_empty(),
            });
        }
        let unseen = question
            .principals
            .iter()
            .zip(is_seen)
            .filter(|(_, is_seen)| !is_seen);
        let mut parties = Self {
            of_actors,
            count: numbers.0.len(),
            unseen: unseen.map(|(pattern, _)| pattern.to_string()).collect(),
            seen_roles,
            home: own
                .into_iter()
                .filter(|account| is_account_id(account))
                .map(str::to_owned)
                .collect(),
        };
        if parties.home.is_empty() {
            parties.take_sandboxes_accounts_as_home(log);
        }
        parties.find_guests(log, question);
        parties
    }

    /// A pattern for an endpoint or an address also matches keys that were brought in, so a user's account counts only
    /// if no role is a sandbox.
    fn take_sandboxes_accounts_as_home(&mut self, log: &Log) {
        for kind in [":assumed-role/", ":user/"] {
            for (actor, party) in log.actors.iter().zip(&self.of_actors) {
                let principal = log.words.get(actor.principal);
                if party.is_sandbox
                    && principal.contains(kind)
                    && is_account_id(account_of(principal))
                {
                    self.home.insert(account_of(principal).to_owned());
                }
            }
            if !self.home.is_empty() {
                return;
            }
        }
    }

    fn find_guests(&mut self, log: &Log, question: &Question) {
        let endpoints = self.watched_endpoints(log, question);
        for (index, actor) in log.actors.iter().enumerate() {
            let is_foreign = self.is_foreign(log.words.get(actor.principal));
            let party = &mut self.of_actors[index];
            if is_foreign && !party.is_declared && endpoints.contains(log.words.get(actor.endpoint))
            {
                party.is_guest = true;
                party.is_sandbox = true;
            }
        }
    }

    /// Whether a principal is unsigned, or of an account outside [`Self::home`].
    pub fn is_foreign(&self, principal: &str) -> bool {
        let account = account_of(principal);
        principal == ANONYMOUS || is_account_id(account) && !self.home.contains(account)
    }

    /// The endpoints that the sandboxes use. Unless `--principal` narrows the question, also the user's others.
    fn watched_endpoints<'a>(&self, log: &'a Log, question: &'a Question) -> HashSet<&'a str> {
        let mut endpoints = HashSet::default();
        if self.home.is_empty() {
            return endpoints;
        }
        let watches_all = question.principals.is_empty();
        for (actor, party) in log.actors.iter().zip(&self.of_actors) {
            let is_at_home = self
                .home
                .contains(account_of(log.words.get(actor.principal)));
            let owner = log
                .endpoint_owners
                .get(&actor.endpoint)
                .map(|owner| log.words.get(*owner));
            let is_owned = owner.is_some_and(|owner| self.home.contains(owner));
            if party.is_sandbox && (is_at_home || is_owned) || watches_all && is_owned {
                endpoints.insert(log.words.get(actor.endpoint));
            }
        }
        if watches_all {
            // Only an endpoint's owner gets its network activity events.
            for event in log
                .events
                .iter()
                .filter(|event| event.origin == Origin::NetworkActivity)
            {
                endpoints.insert(log.words.get(log.actor(event).endpoint));
            }
            if let Some(collection) = &question.collection {
                endpoints.extend(collection.endpoints.iter().map(String::as_str));
            }
        }
        // CloudTrail has "AWS Internal" there for a service's own calls.
        endpoints.retain(|endpoint| endpoint.starts_with("vpce-"));
        endpoints
    }

    pub fn by(&self, event: &Event) -> Party {
        self.of_actors[event.actor as usize]
    }

    pub fn all(&self) -> &[Party] {
        &self.of_actors
    }
}

fn place_of(log: &Log, actor: Actor, address: Option<IpAddr>, own: &HashSet<&str>) -> Place {
    let Some(address) = address else {
        return Place::Unknown;
    };
    if !log.words.get(actor.endpoint).starts_with("vpce-") {
        return if is_private(address) {
            Place::Vpc
        } else {
            Place::Internet
        };
    }
    let owner = log
        .endpoint_owners
        .get(&actor.endpoint)
        .map_or("", |owner| log.words.get(*owner));
    let is_own = own.contains(owner) || owner == account_of(log.words.get(actor.principal));
    let is_someone_elses = owner == HIDDEN || is_account_id(owner) && !is_own;
    if is_someone_elses {
        Place::ForeignVpc
    } else {
        Place::Vpc
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            // VPCs also use 100.64.0.0/10 and 198.18.0.0/15.
            let is_shared = matches!(address.octets(), [100, 64..=127, ..] | [198, 18 | 19, ..]);
            address.is_private() || is_shared || address.is_link_local() || address.is_loopback()
        }
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_unicast_link_local() || address.is_loopback()
        }
    }
}

/// Empty for a service and for unsigned requests. An access log may name a caller by its account's canonical id.
pub fn account_of(principal: &str) -> &str {
    if is_canonical_id(principal) {
        principal
    } else {
        principal.split(':').nth(4).unwrap_or_default()
    }
}

/// The role of a session, without its path.
pub fn role_of(session: &str) -> Option<String> {
    let (start, rest) = session.split_once(":assumed-role/")?;
    Some(format!(
        "{}:role/{}",
        start.replace(":sts:", ":iam:"),
        rest.split('/').next()?
    ))
}

/// A session's role, or else the principal itself.
pub fn group_of(principal: &str) -> String {
    role_of(principal).unwrap_or_else(|| principal.to_owned())
}
