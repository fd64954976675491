//! Who is a sandbox, who is a declared peer, and who counts as one.

use std::net::IpAddr;

use foldhash::{HashMap, HashMapExt};

use crate::Question;
use crate::log::{Event, Log, Word};
use crate::select::{Caller, Pattern};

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
    pub has_endpoint: bool,
    pub is_sandbox: bool,
    is_declared: bool,
    /// It has the name of a declared peer, which anyone can take in an account of their own.
    is_namesake: bool,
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
}

impl Parties {
    pub fn of(log: &Log, question: &Question) -> Self {
        let mut has_data = vec![false; log.actors.len()];
        log.events
            .iter()
            .filter(|event| event.is_data)
            .for_each(|event| has_data[event.actor as usize] = true);
        let mut is_seen = vec![false; question.principals.len()];
        let mut numbers = HashMap::new();
        let mut number = |name: &str, address: &str| {
            let next = numbers.len() as u32;
            *numbers.entry(format!("{name} {address}")).or_insert(next)
        };
        let of_actors = Vec::from_iter(log.actors.iter().zip(has_data).map(|(actor, has_data)| {
            let [principal, address, endpoint] =
                [actor.principal, actor.address, actor.endpoint].map(|word| log.words.get(word));
            let role = role_of(principal);
            let issuer = log.issuers.get(&actor.principal).map_or("", |word| log.words.get(*word));
            let caller = Caller {
                arns: [principal, role.as_deref().unwrap_or_default(), issuer],
                address: address.parse::<IpAddr>().ok().map(|address| address.to_canonical()),
                endpoint,
            };
            let mut is_sandbox = question.principals.is_empty() && role.is_some();
            for (_, is_seen) in
                question.principals.iter().zip(&mut is_seen).filter(|(one, _)| one.matches(&caller))
            {
                is_sandbox = true;
                *is_seen |= has_data;
            }
            let account = principal.split(':').nth(4).unwrap_or_default();
            let is_own = account.is_empty() || question.accounts.iter().any(|own| own.0 == account);
            let mut declared = question.peers.iter().filter(|pattern| pattern.matches(&caller)).peekable();
            Party {
                id: number(principal, if principal == ANONYMOUS { address } else { "" }),
                group: number(role.as_deref().unwrap_or(principal), ""),
                seat: number(principal, &format!("{address} {endpoint}")),
                account: number("", account),
                is_sandbox,
                is_namesake: declared.peek().is_some(),
                is_declared: declared.any(|pattern| is_own || !pattern.is_a_name),
                address: caller.address.map(|_| actor.address),
                has_endpoint: !endpoint.is_empty(),
            }
        }));
        let unseen = question.principals.iter().zip(is_seen).filter(|(_, is_seen)| !is_seen);
        Self {
            of_actors,
            count: numbers.len(),
            unseen: unseen.map(|(one, _)| Pattern::to_string(one)).collect(),
        }
    }

    pub fn by(&self, event: &Event) -> Party {
        self.of_actors[event.actor as usize]
    }
}

/// The role of a session, without its path.
pub fn role_of(session: &str) -> Option<String> {
    let (start, rest) = session.split_once(":assumed-role/")?;
    Some(format!("{}:role/{}", start.replace(":sts:", ":iam:"), rest.split('/').next()?))
}
