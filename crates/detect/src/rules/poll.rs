//! `poll`: a sandbox that waits for something, by asking again and again for a missing key or for a listing.

use foldhash::HashSet;
use rayon::prelude::*;

use super::{Hit, Trail, What};
use crate::log::{Event, Log};
use crate::operation::{Operation, Outcome};
use crate::parties::Parties;
use crate::report::Severity;

/// Clients look for a name several times in one step, so only different seconds show waiting.
const SECONDS_FOR_A_NAME: usize = 3;
const REQUESTS: usize = 10;

pub fn find(log: &Log, parties: &Parties, looping: &HashSet<u32>) -> Vec<Hit> {
    let asks = |event: &Event| match event.operation {
        Operation::Read(_) => event.outcome == Outcome::Miss,
        Operation::List(_) => !event.listing.is_later_page,
        _ => false,
    };
    let all = (0..)
        .zip(&log.events)
        .filter(|(_, event)| event.is_data && parties.by(event).is_sandbox && asks(event));
    let mut all = Vec::from_iter(
        all.map(|(at, event)| (parties.by(event).id, (event.bucket, event.key), at)),
    );
    all.par_sort_unstable();
    let hit = |of_sandbox: &[(u32, _, u32)]| {
        let (mut events, mut names) = (Vec::new(), 0);
        for of_name in of_sandbox.chunk_by(|a, b| a.1 == b.1) {
            if of_name
                .chunk_by(|a, b| log.event(a.2).time == log.event(b.2).time)
                .count()
                >= SECONDS_FOR_A_NAME
            {
                events.extend(of_name.iter().map(|(.., at)| *at));
                names += 1;
            }
        }
        events.sort_unstable();
        let (mut trail, has_loop) = (Trail::default(), looping.contains(&of_sandbox[0].0));
        events.iter().for_each(|at| trail.push(log, *at));
        (events.len() >= REQUESTS).then_some(Hit {
            what: What::Poll { names, has_loop },
            severity: if has_loop {
                Severity::Medium
            } else {
                Severity::Low
            },
            sandbox: trail.last,
            trail,
        })
    };
    all.chunk_by(|a, b| a.0 == b.0).filter_map(hit).collect()
}
