//! `poll`: a sandbox that waits for something, by asking again and again for a missing key or for a
//! listing.

use foldhash::HashSet;
use rayon::prelude::*;

use super::hit::{Detail, Hit, HitEvents};
use crate::log::{Event, EventIndex, Log, Symbol};
use crate::operation::{Operation, Outcome};
use crate::parties::{Parties, PartyId};
use crate::severity::Severity;

/// In how many different seconds a sandbox has to ask for one name. Clients look for a name several
/// times in one step, so requests in one second do not show waiting.
const MIN_SECONDS_FOR_A_NAME: usize = 3;
/// The fewest requests for such names that make a hit.
const MIN_REQUESTS: usize = 10;

/// A sandbox's request for a missing key or for a listing. The order of the fields is the order of
/// sorting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Query {
    sandbox: PartyId,
    bucket: Symbol,
    key: Symbol,
    event: EventIndex,
}

/// `loops` are the hits of the loop rule. Polling is more serious in a sandbox that has a loop.
pub fn find(log: &Log, parties: &Parties, loops: &[Hit]) -> Vec<Hit> {
    let looping: HashSet<PartyId> = loops
        .iter()
        .filter(|hit| hit.severity == Severity::High)
        .map(|hit| parties.by(log.event(hit.sandbox_event)).id)
        .collect();
    let mut queries = Vec::new();
    for (index, event) in log.indexed_events() {
        if event.is_data && parties.by(event).is_sandbox && is_query(event) {
            queries.push(Query {
                sandbox: parties.by(event).id,
                bucket: event.bucket,
                key: event.key,
                event: index,
            });
        }
    }
    queries.par_sort_unstable();
    let mut hits = Vec::new();
    for of_sandbox in queries.chunk_by(|a, b| a.sandbox == b.sandbox) {
        let has_loop = looping.contains(&of_sandbox[0].sandbox);
        hits.extend(judge_sandbox(log, of_sandbox, has_loop));
    }
    hits
}

fn is_query(event: &Event) -> bool {
    match event.operation {
        Operation::Read(_) => event.outcome == Outcome::Miss,
        Operation::List(_) => !event.listing.is_later_page,
        _ => false,
    }
}

/// `queries` are those of one sandbox, sorted.
fn judge_sandbox(log: &Log, queries: &[Query], has_loop: bool) -> Option<Hit> {
    let time = |query: &Query| log.event(query.event).time;
    let mut repeated = Vec::new();
    let mut names = 0;
    for of_name in queries.chunk_by(|a, b| a.bucket == b.bucket && a.key == b.key) {
        let seconds = of_name.chunk_by(|a, b| time(a) == time(b)).count();
        if seconds >= MIN_SECONDS_FOR_A_NAME {
            repeated.extend(of_name.iter().map(|query| query.event));
            names += 1;
        }
    }
    if repeated.len() < MIN_REQUESTS {
        return None;
    }
    repeated.sort_unstable();
    let mut events = HitEvents::default();
    for index in repeated {
        events.push(log, index);
    }
    Some(Hit {
        detail: Detail::Poll { names, has_loop },
        severity: if has_loop {
            Severity::Medium
        } else {
            Severity::Low
        },
        sandbox_event: events.last,
        events,
    })
}
