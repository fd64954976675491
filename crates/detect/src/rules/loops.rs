//! `loop`: a peer writes, the sandbox reads, the sandbox writes, the peer reads, and so on.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use rayon::prelude::*;

use super::messages::{Message, Messages, ROUNDS};
use super::{Hit, Trail, What};
use crate::log::Log;
use crate::moment::Moment;
use crate::parties::{Parties, Party};
use crate::report::Severity;

/// Also says whether it had to give up.
pub fn find(log: &Log, parties: &Parties) -> (Vec<Hit>, bool) {
    let Messages {
        mut all,
        is_incomplete,
        ..
    } = Messages::of(log, parties);
    all.par_sort_unstable();
    let by = |at: u32| parties.by(log.event(at));
    let peer = |message: &Message| {
        by(if message.is_outbound {
            message.read
        } else {
            message.write
        })
    };
    let mut hits = Vec::new();
    for messages in all
        .chunk_by_mut(|a, b| a.pair == b.pair)
        .filter(|messages| messages.len() >= 2 * ROUNDS)
    {
        // Of the messages read in one second, the oldest comes first: a later round could not use it.
        messages.sort_by_key(|message| {
            (
                message.is_outbound,
                log.event(message.read).time,
                message.write,
            )
        });
        // One who gives a job to each of many sandboxes is not steered by them, so those count one by one.
        let speaks_first = messages
            .iter()
            .min_by_key(|message| (log.event(message.write).time, message.is_outbound));
        let sessions = |is_outbound| {
            HashSet::from_iter(
                messages
                    .iter()
                    .filter(|one| one.is_outbound == is_outbound)
                    .map(|one| peer(one).id),
            )
        };
        let (writers, readers) = (sessions(false), sessions(true));
        let mostly_answer = 2 * writers.intersection(&readers).count() > writers.len();
        let gives_jobs = |first: &Message| {
            let (giver, taker) = (by(first.write), by(first.read));
            let is_more_confined = giver.has_endpoint && !taker.has_endpoint;
            first.is_outbound
                && taker.is_sandbox
                && taker.account == giver.account
                && !is_more_confined
        };
        if mostly_answer && speaks_first.is_some_and(gives_jobs) {
            messages.sort_by_key(|message| peer(message).id);
            hits.extend(
                messages
                    .chunk_by(|a, b| peer(a).id == peer(b).id)
                    .filter_map(|messages| hit(log, messages)),
            );
        } else {
            hits.extend(hit(log, messages));
        }
    }

    // Where each end could be the sandbox, it is the one behind an endpoint, or else the one that answers.
    hits.sort_by_key(|hit| {
        let start = hit.trail.first[0];
        (
            Reverse(by(hit.sandbox).has_endpoint),
            log.event(start).time,
            Reverse(hit.trail.count),
            start,
        )
    });
    let mut reported = HashSet::new();
    hits.retain(|hit| {
        let (sandbox, is_declared) = (
            by(hit.sandbox),
            matches!(
                hit.what,
                What::Loop {
                    is_declared: true,
                    ..
                }
            ),
        );
        let ends = |peer: Party| match sandbox.id == peer.id {
            true => (sandbox.seat, peer.seat),
            false => (sandbox.id, peer.id),
        };
        let pairs = Vec::from_iter(hit.trail.first.iter().step_by(4).map(|at| ends(by(*at))));
        let is_new = pairs
            .iter()
            .any(|&(sandbox, peer)| !reported.contains(&(peer, sandbox, is_declared)));
        reported.extend(
            pairs
                .into_iter()
                .filter(|_| is_new)
                .map(|(sandbox, peer)| (sandbox, peer, is_declared)),
        );
        is_new
    });
    (hits, is_incomplete)
}

/// The messages are of one pair: the inbound ones and then the outbound, each by the time of the read.
///
/// Always taking the message that is read soonest gives the longest chain. No event counts twice.
fn hit(log: &Log, messages: &[Message]) -> Option<Hit> {
    let (inbound, outbound) =
        messages.split_at(messages.partition_point(|message| !message.is_outbound));
    let (mut now, mut used) = (Moment::default(), HashSet::new());
    let mut next = |rest: &mut std::slice::Iter<'_, Message>| {
        let is_next = |one: &&Message| {
            log.event(one.write).time >= now
                && !used.contains(&one.write)
                && !used.contains(&one.read)
        };
        let message = rest.find(is_next)?;
        used.extend([message.write, message.read]);
        now = log.event(message.read).time;
        Some([message.write, message.read])
    };
    let (mut trail, mut rests) = (Trail::default(), (inbound.iter(), outbound.iter()));
    while let Some(round) = next(&mut rests.0).and_then(|there| Some([there, next(&mut rests.1)?]))
    {
        round
            .as_flattened()
            .iter()
            .for_each(|at| trail.push(log, *at));
    }
    (trail.count >= 4 * ROUNDS as u64).then(|| Hit {
        what: What::Loop {
            bytes_in: bytes(inbound),
            bytes_out: bytes(outbound),
            is_declared: messages[0].pair.is_declared,
            is_checkpoint: false,
        },
        severity: if messages[0].pair.is_declared {
            Severity::Low
        } else {
            Severity::High
        },
        sandbox: trail.first[1],
        trail,
    })
}

/// A write that was listed and then read counts once.
fn bytes(messages: &[Message]) -> u64 {
    let mut most = HashMap::<u32, u64>::new();
    for message in messages {
        let bytes = most.entry(message.write).or_default();
        *bytes = message.bytes.max(*bytes);
    }
    most.into_values().fold(0, u64::saturating_add)
}
