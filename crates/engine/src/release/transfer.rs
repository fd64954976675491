//! What all the steps of one release share. `steps.rs` runs those steps in their order.

use std::sync::Arc;

use s3diode_types::{Context, Error, Result, RunId};
use s3diode_upstream::{CancellationToken, Existing, Upstream, interrupted};

use super::changes::{Changes, Item};
use super::target::Target;
use crate::observer::Observer;

/// How many objects are compared or sent together, if there are too many to go one by one.
pub const REQUESTS_AT_ONCE: usize = 128;
/// Up to this many objects are compared, or appear at the destination, one after another.
pub const ONE_BY_ONE_UP_TO: usize = 16;

/// One attempt to bring the approved changes to their destinations.
pub struct Transfer<'a> {
    pub run: RunId,
    pub changes: Changes,
    /// The run's destinations, in the order of its record.
    pub targets: Vec<Target>,
    /// The times of the requests must not depend on the code. See `pace.rs`.
    pub is_paced: bool,
    pub upstream: &'a Upstream,
    pub observer: &'a Arc<dyn Observer>,
    pub stop: &'a CancellationToken,
}

impl Transfer<'_> {
    pub fn target_of(&self, item: &Item) -> &Target {
        &self.targets[item.destination]
    }

    /// Asks the destination whether it holds the item's contents under the item's name. This may
    /// download the object.
    pub async fn compare(&self, item: &Item) -> Result<Existing> {
        let Some(contents) = item.contents() else {
            return Err(Error::bug("a delete has no contents to compare"));
        };
        let remote = &self.target_of(item).remote;
        // S3 may throttle this request for minutes.
        let comparison = remote.compare(&item.name, &contents);
        let existing = self.unless_interrupted(comparison).await?;
        existing.context(|| item.cannot())
    }

    /// Waits for `work`, and fails as soon as the release is interrupted.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let finished = self.stop.run_until_cancelled(work).await;
        finished.ok_or_else(interrupted)
    }
}
