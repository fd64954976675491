//! Who is a sandbox, who is a declared peer, where each called from, and who counts as one caller.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use s3diode_types::is_account_id;

use crate::log::{Actor, Event, Log, Origin, Symbol};
use crate::principal::{ANONYMOUS, HIDDEN_ACCOUNT, account_of, role_key, role_of};
use crate::question::Question;
use crate::select::Caller;

/// Stands for a principal, a group, a source or an account. All four draw on one series of numbers,
/// so a principal that is a group by itself has one number for both.
pub type PartyId = u32;

/// What is known of one [`Actor`].
#[derive(Clone, Copy, Debug)]
pub struct Party {
    /// The principal: a session, a user, or the unsigned requests from one address.
    pub id: PartyId,
    /// All sessions of a role are one group, and so are all unsigned requests.
    pub group: PartyId,
    /// The principal at one address and one endpoint.
    pub source: PartyId,
    pub account: PartyId,
    /// `None` for a service that calls on the principal's behalf.
    address: Option<Symbol>,
    pub network: Network,
    pub has_endpoint: bool,
    pub is_sandbox: bool,
    /// A guest came through the user's VPC endpoint with another account's keys, or with none. Code
    /// in a sandbox can bring any keys, so a guest counts as a sandbox too.
    pub is_guest: bool,
    /// An outsider is unsigned, or is of an account that is not known to be the user's. AWS's
    /// services are not outsiders.
    pub is_outsider: bool,
    /// Whether this is one of AWS's services, acting as itself.
    pub is_service: bool,
    /// Whether `--peer` declares this party as a peer of every sandbox.
    pub is_declared: bool,
    /// Whether any `--peer` matches. That alone is not enough, because anyone can take a declared
    /// peer's name in an account of their own.
    matches_a_peer: bool,
}

/// The network that a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// Through a VPC endpoint. A private address shows that too, since it reaches S3 in no other
    /// way.
    Vpc,
    /// Through a VPC endpoint that belongs to someone else.
    ForeignVpc,
    Internet,
    /// A service made the request for the principal, or the log does not say.
    Unknown,
}

impl Party {
    /// Whether this party is a declared peer of `other`. A peer that was declared by name alone
    /// also counts in `other`'s account.
    pub fn is_declared_to(self, other: Self) -> bool {
        self.is_declared || (self.matches_a_peer && self.account == other.account)
    }

    /// Whether two parties of one principal are known to call from different addresses or
    /// endpoints. An access log names no endpoints, so a missing endpoint is no difference.
    pub fn is_apart_from(self, other: Self) -> bool {
        if self.address.is_none() || other.address.is_none() {
            return false;
        }
        let both_have_endpoints = self.has_endpoint && other.has_endpoint;
        self.address != other.address || (both_have_endpoints && self.source != other.source)
    }
}

/// The party of every actor in a log.
#[derive(Debug)]
pub struct Parties {
    /// In the order of `Log::actors`.
    of_actors: Vec<Party>,
    /// Every [`PartyId`] is below this number.
    pub id_count: usize,
    /// The `--principal` patterns that no data event matches.
    pub unseen_patterns: Vec<String>,
    /// The roles of the collection that have data events, by [`role_key`].
    pub seen_roles: HashSet<String>,
    /// The user's account ids: those that were given, or else those of the sandboxes.
    pub home_accounts: HashSet<String>,
}

impl Parties {
    pub fn of(log: &Log, question: &Question) -> Self {
        let mut has_data = vec![false; log.actors.len()];
        for event in log.data_events() {
            has_data[event.actor as usize] = true;
        }
        let mut classifier = Classifier::new(log, question);
        let mut of_actors = Vec::new();
        for (actor, has_data) in log.actors.iter().zip(has_data) {
            of_actors.push(classifier.classify(*actor, has_data));
        }
        let mut unseen_patterns = Vec::new();
        for (pattern, is_seen) in question.principals.iter().zip(classifier.is_pattern_seen) {
            if !is_seen {
                unseen_patterns.push(pattern.to_string());
            }
        }
        let home_accounts = classifier
            .given_accounts
            .into_iter()
            .filter(|account| is_account_id(account))
            .map(str::to_owned)
            .collect();
        let mut parties = Self {
            of_actors,
            id_count: classifier.ids.len(),
            unseen_patterns,
            seen_roles: classifier.seen_roles,
            home_accounts,
        };
        if parties.home_accounts.is_empty() {
            parties.take_sandboxes_accounts_as_home(log);
        }
        parties.mark_guests(log, question);
        parties
    }

    /// The party that made an event's request.
    pub fn by(&self, event: &Event) -> Party {
        self.of_actors[event.actor as usize]
    }

    /// The parties, in the order of `Log::actors`.
    pub fn all(&self) -> &[Party] {
        &self.of_actors
    }

    /// Whether any record names a VPC endpoint.
    pub fn any_has_endpoint(&self) -> bool {
        self.of_actors.iter().any(|party| party.has_endpoint)
    }

    /// Whether a principal is unsigned, or of an account outside [`Self::home_accounts`].
    pub fn is_foreign(&self, principal: &str) -> bool {
        let account = account_of(principal);
        principal == ANONYMOUS || (is_account_id(account) && !self.home_accounts.contains(account))
    }

    /// A pattern for an endpoint or an address also matches an IAM user's keys that the code
    /// brought in. So the accounts of IAM users count only if no role is a sandbox.
    fn take_sandboxes_accounts_as_home(&mut self, log: &Log) {
        for kind in [":assumed-role/", ":user/"] {
            for (actor, party) in log.actors.iter().zip(&self.of_actors) {
                let principal = log.text(actor.principal);
                let account = account_of(principal);
                if party.is_sandbox && principal.contains(kind) && is_account_id(account) {
                    self.home_accounts.insert(account.to_owned());
                }
            }
            if !self.home_accounts.is_empty() {
                return;
            }
        }
    }

    fn mark_guests(&mut self, log: &Log, question: &Question) {
        let endpoints = self.watched_endpoints(log, question);
        for (index, actor) in log.actors.iter().enumerate() {
            let is_foreign = self.is_foreign(log.text(actor.principal));
            let party = &mut self.of_actors[index];
            if is_foreign && !party.is_declared && endpoints.contains(log.text(actor.endpoint)) {
                party.is_guest = true;
                party.is_sandbox = true;
            }
        }
    }

    /// The endpoints at which to look for guests: those that the sandboxes use, and, unless
    /// `--principal` narrows the question, the user's other endpoints.
    fn watched_endpoints<'a>(&self, log: &'a Log, question: &'a Question) -> HashSet<&'a str> {
        let mut endpoints = HashSet::default();
        if self.home_accounts.is_empty() {
            return endpoints;
        }
        let watches_all = question.principals.is_empty();
        for (actor, party) in log.actors.iter().zip(&self.of_actors) {
            let is_own_principal = self
                .home_accounts
                .contains(account_of(log.text(actor.principal)));
            let is_own_endpoint = self
                .home_accounts
                .contains(log.endpoint_owner(actor.endpoint));
            let is_used_by_own_sandbox = party.is_sandbox && (is_own_principal || is_own_endpoint);
            if is_used_by_own_sandbox || (watches_all && is_own_endpoint) {
                endpoints.insert(log.text(actor.endpoint));
            }
        }
        if watches_all {
            // Only an endpoint's owner gets its network activity events.
            for event in &log.events {
                if event.origin == Origin::NetworkActivity {
                    endpoints.insert(log.text(log.actor(event).endpoint));
                }
            }
            if let Some(collection) = &question.collection {
                endpoints.extend(collection.endpoints.iter().map(String::as_str));
            }
        }
        // For a service's own calls, CloudTrail writes "AWS Internal" as the endpoint.
        endpoints.retain(|endpoint| endpoint.starts_with("vpce-"));
        endpoints
    }
}

/// Matches one actor after another against the question.
struct Classifier<'a> {
    log: &'a Log,
    question: &'a Question,
    /// From `--account` and the collection.
    given_accounts: HashSet<&'a str>,
    /// For each `--principal` pattern, whether it has matched an actor with data events.
    is_pattern_seen: Vec<bool>,
    seen_roles: HashSet<String>,
    ids: HashMap<String, PartyId>,
}

impl<'a> Classifier<'a> {
    fn new(log: &'a Log, question: &'a Question) -> Self {
        Self {
            log,
            question,
            given_accounts: question
                .accounts
                .iter()
                .map(|account| account.0.as_str())
                .collect(),
            is_pattern_seen: vec![false; question.principals.len()],
            seen_roles: HashSet::default(),
            ids: HashMap::default(),
        }
    }

    /// `has_data` says whether the actor has data events.
    fn classify(&mut self, actor: Actor, has_data: bool) -> Party {
        let log = self.log;
        let principal = log.text(actor.principal);
        let address = log.text(actor.address);
        let endpoint = log.text(actor.endpoint);
        let account = account_of(principal);
        let role = role_of(principal);
        let role = role.as_deref();
        let issuer = log
            .issuers
            .get(&actor.principal)
            .map_or("", |arn| log.text(*arn));
        let ip_address = address
            .parse::<IpAddr>()
            .ok()
            .map(|parsed| parsed.to_canonical());
        let caller = Caller {
            arns: [principal, role.unwrap_or_default(), issuer],
            address: ip_address,
            endpoint,
        };

        let is_anonymous = principal == ANONYMOUS;
        let is_own = account.is_empty() || self.given_accounts.contains(account);
        let mut matches_a_peer = false;
        let mut is_declared = false;
        for pattern in &self.question.peers {
            if pattern.matches(&caller) {
                matches_a_peer = true;
                is_declared |= is_own || !pattern.is_name_without_account;
            }
        }
        Party {
            id: self.id_for(principal, if is_anonymous { address } else { "" }),
            group: self.id_for(role.unwrap_or(principal), ""),
            source: self.id_for(principal, &format!("{address} {endpoint}")),
            account: self.id_for("", account),
            address: if ip_address.is_some() {
                Some(actor.address)
            } else {
                None
            },
            network: self.network_of(actor, ip_address),
            has_endpoint: !endpoint.is_empty(),
            is_sandbox: self.match_sandboxes(&caller, role, has_data),
            is_guest: false,
            is_outsider: !is_own || is_anonymous,
            is_service: account.is_empty() && !is_anonymous,
            is_declared,
            matches_a_peer,
        }
    }

    /// Says whether the caller is a sandbox, and notes which patterns and roles have data events.
    fn match_sandboxes(&mut self, caller: &Caller<'_>, role: Option<&str>, has_data: bool) -> bool {
        if !self.question.names_sandboxes() {
            return role.is_some();
        }
        if let Some(collection) = self.question.collected_sandboxes() {
            let Some(key) = role.map(role_key) else {
                return false;
            };
            let is_sandbox = collection.roles.contains_key(&key);
            if is_sandbox && has_data {
                self.seen_roles.insert(key);
            }
            return is_sandbox;
        }
        let mut is_sandbox = false;
        for (pattern, is_seen) in self
            .question
            .principals
            .iter()
            .zip(&mut self.is_pattern_seen)
        {
            if pattern.matches(caller) {
                is_sandbox = true;
                *is_seen |= has_data;
            }
        }
        is_sandbox
    }

    /// Gives each pair of a name and a qualifier a number of its own.
    fn id_for(&mut self, name: &str, qualifier: &str) -> PartyId {
        let next = self.ids.len() as PartyId;
        *self
            .ids
            .entry(format!("{name} {qualifier}"))
            .or_insert(next)
    }

    fn network_of(&self, actor: Actor, address: Option<IpAddr>) -> Network {
        let Some(address) = address else {
            return Network::Unknown;
        };
        if !self.log.text(actor.endpoint).starts_with("vpce-") {
            return if is_private(address) {
                Network::Vpc
            } else {
                Network::Internet
            };
        }
        let owner = self.log.endpoint_owner(actor.endpoint);
        let callers_account = account_of(self.log.text(actor.principal));
        let is_own = self.given_accounts.contains(owner) || owner == callers_account;
        if owner == HIDDEN_ACCOUNT || (is_account_id(owner) && !is_own) {
            Network::ForeignVpc
        } else {
            Network::Vpc
        }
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
