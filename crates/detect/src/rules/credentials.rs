//! `credentials-outside`: the credentials of a sandbox that sits in a VPC, used from somewhere
//! else.

use foldhash::{HashMap, HashSet};

use super::hit::{CredentialUse, Detail, Hit, HitEvents};
use crate::log::{EventIndex, Log, Symbol};
use crate::parties::{Network, Parties, Party, PartyId};
use crate::question::Question;
use crate::severity::Severity;

/// The sandboxes that were seen in a VPC, each with the first request that shows it.
#[derive(Default)]
struct Inside {
    /// By `Party::id`.
    sessions: HashMap<PartyId, EventIndex>,
    /// Like `sessions`, but only for requests that name an endpoint of the user's.
    sessions_at_own_endpoint: HashMap<PartyId, EventIndex>,
    /// By `Party::group`.
    roles: HashMap<PartyId, EventIndex>,
    /// Every address that was seen in a VPC. A VPC can have public addresses, which would look like
    /// the internet in an access log, since that names no endpoint.
    addresses: HashSet<Symbol>,
}

impl Inside {
    fn of(log: &Log, parties: &Parties) -> Self {
        let mut inside = Self::default();
        let mut is_actor_seen = vec![false; log.actors.len()];
        for (index, event) in log.indexed_events() {
            if is_actor_seen[event.actor as usize] {
                continue;
            }
            is_actor_seen[event.actor as usize] = true;
            let party = parties.by(event);
            if !matches!(party.network, Network::Vpc | Network::ForeignVpc) {
                continue;
            }
            inside.addresses.insert(log.actor(event).address);
            // Without a name, a principal stands for a whole account or for all unsigned requests.
            let has_a_name = log.principal(event).contains('/');
            if party.is_sandbox && !party.is_guest && has_a_name {
                inside.sessions.entry(party.id).or_insert(index);
                inside.roles.entry(party.group).or_insert(index);
                if party.network == Network::Vpc && party.has_endpoint {
                    inside
                        .sessions_at_own_endpoint
                        .entry(party.id)
                        .or_insert(index);
                }
            }
        }
        inside
    }

    /// If a party is outside but its credentials belong inside, a request from inside that shows
    /// this.
    fn request_with_credentials_of(&self, party: Party, address: Symbol) -> Option<EventIndex> {
        match party.network {
            Network::Internet if !self.addresses.contains(&address) => {
                if let Some(&of_session) = self.sessions.get(&party.id) {
                    Some(of_session)
                } else if party.is_sandbox {
                    self.roles.get(&party.group).copied()
                } else {
                    None
                }
            }
            Network::ForeignVpc => self.sessions_at_own_endpoint.get(&party.id).copied(),
            _ => None,
        }
    }
}

pub fn find(log: &Log, parties: &Parties, question: &Question) -> Vec<Hit> {
    let may_be_outside =
        |party: &Party| matches!(party.network, Network::Internet | Network::ForeignVpc);
    if !parties.all().iter().any(may_be_outside) {
        return Vec::new();
    }
    let inside = Inside::of(log, parties);
    let mut totals: HashMap<PartyId, Total> = HashMap::default();
    for (index, event) in log.indexed_events() {
        let party = parties.by(event);
        let Some(from_inside) = inside.request_with_credentials_of(party, log.actor(event).address)
        else {
            continue;
        };
        let sandbox = parties.by(log.event(from_inside));
        if party.is_declared_to(sandbox) {
            continue;
        }
        let total = totals.entry(party.id).or_default();
        if total.events.count == 0 {
            total.events.push(log, from_inside);
            // The finding is about the buckets that were reached from outside.
            total.events.buckets.clear();
            total.usage.is_same_session = sandbox.id == party.id;
        }
        total.add(log, index);
    }
    totals
        .into_values()
        .map(|total| total.into_hit(question))
        .collect()
}

/// One request from inside, followed by the requests of one principal from outside.
#[derive(Default)]
struct Total {
    events: HitEvents,
    usage: CredentialUse,
}

impl Total {
    fn add(&mut self, log: &Log, index: EventIndex) {
        let event = log.event(index);
        self.events.push(log, index);
        let usage = &mut self.usage;
        usage.addresses.insert(log.actor(event).address);
        if !event.succeeded() {
            usage.failed += 1;
        } else if event.operation.changes() {
            usage.bytes_written = usage.bytes_written.saturating_add(event.bytes);
        } else {
            usage.bytes_read = usage.bytes_read.saturating_add(event.bytes);
        }
    }

    fn into_hit(self, question: &Question) -> Hit {
        let requests_from_outside = self.events.count - 1;
        let any_succeeded = self.usage.failed < requests_from_outside;
        let severity = if self.usage.is_same_session && any_succeeded {
            Severity::High
        } else if self.usage.is_same_session || question.names_sandboxes() {
            Severity::Medium
        } else {
            // Many ordinary roles are used both in a VPC and outside one.
            Severity::Low
        };
        Hit {
            detail: Detail::Credentials(self.usage),
            severity,
            sandbox_event: self.events.first[0],
            events: self.events,
        }
    }
}
