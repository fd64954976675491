//! Shares the release lane among buckets, so that a bucket that stalls holds up only its own releases.
//!
//! A plain limit for each bucket would not do that. Releases that write to both a healthy and a
//! stalled bucket would use up the healthy bucket's limit as well.

use std::collections::{BTreeMap, BTreeSet};

use s3diode_types::{Error, Result};
use tokio::sync::watch;

/// How many releases may write to a bucket that could be what they are all waiting for.
const USUAL_RELEASES: usize = 8;
/// This is less than the release lane has, so no bucket ever takes all the permits.
const MOST_RELEASES: usize = 11;

/// The names of the buckets that one release writes to.
pub type BucketSet = BTreeSet<String>;

/// The queue in which releases wait, without a thread, for room at all their buckets at once.
#[derive(Debug, Default)]
pub struct Buckets {
    releases: watch::Sender<Releases>,
}

/// Each release has a ticket, and tickets are numbered in the order of arrival.
#[derive(Debug, Default)]
struct Releases {
    next_ticket: u64,
    waiting: BTreeMap<u64, BucketSet>,
    begun: BTreeMap<u64, BucketSet>,
}

/// A release's part in the queue, which lasts until this is dropped.
#[derive(Debug)]
pub struct BucketTurn<'a> {
    buckets: &'a Buckets,
    ticket: u64,
}

impl Buckets {
    /// Waits until a release to these buckets may begin.
    pub async fn take(&self, wanted: BucketSet) -> Result<BucketTurn<'_>> {
        let mut ticket = 0;
        self.releases
            .send_modify(|releases| ticket = releases.join(wanted));
        // If the caller goes away during the wait, dropping this gives up the ticket.
        let turn = BucketTurn {
            buckets: self,
            ticket,
        };
        let has_begun = |releases: &Releases| releases.begun.contains_key(&ticket);
        let mut changes = self.releases.subscribe();
        changes.wait_for(has_begun).await.map_err(Error::bug)?;
        Ok(turn)
    }
}

impl Drop for BucketTurn<'_> {
    fn drop(&mut self) {
        let releases = &self.buckets.releases;
        releases.send_modify(|releases| releases.leave(self.ticket));
    }
}

impl Releases {
    fn join(&mut self, wanted: BucketSet) -> u64 {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.waiting.insert(ticket, wanted);
        self.begin_all_that_may();
        ticket
    }

    fn leave(&mut self, ticket: u64) {
        self.waiting.remove(&ticket);
        self.begun.remove(&ticket);
        self.begin_all_that_may();
    }

    fn begin_all_that_may(&mut self) {
        for (ticket, wanted) in std::mem::take(&mut self.waiting) {
            if wanted.iter().all(|bucket| self.has_room(bucket, &wanted)) {
                self.begun.insert(ticket, wanted);
            } else {
                self.waiting.insert(ticket, wanted);
            }
        }
    }

    /// Whether `bucket` can take one more release, which writes to the buckets in `wanted`.
    fn has_room(&self, bucket: &str, wanted: &BucketSet) -> bool {
        let begun = self.begun.values();
        let there: Vec<&BucketSet> = begun.filter(|set| set.contains(bucket)).collect();
        if there.len() < USUAL_RELEASES {
            return true;
        }
        if there.len() >= MOST_RELEASES {
            return false;
        }
        // The releases there may all be waiting for another bucket, which this release does not need.
        let mut others = there.iter().flat_map(|set| set.difference(wanted));
        others.any(|other| there.iter().all(|set| set.contains(other)))
    }
}
