//! Downloading the objects that the cache lacks, many at a time and on all cores.

use std::sync::Arc;

use s3diode_store::Freezing;
use s3diode_types::{Error, Location, Result};
use s3diode_upstream::{CancellationToken, Unfetched, interrupted};
use tokio::task::JoinSet;

use super::download::{Download, Downloaded, Locked};
use super::unreadable::Findings;
use super::work::Work;
use crate::observer::{During, Observer, Stage};

/// Downloads are started until their weights add up to this. An object's weight is its size, kept
/// within the two bounds below, so that 128 small objects are under way together, or 8 large objects.
const WEIGHT_AT_ONCE: u64 = 64 << 20;
const LEAST_WEIGHT: u64 = 512 << 10;
const MOST_WEIGHT: u64 = 8 << 20;

/// A download that has ended.
struct Finished {
    /// The object's index in the manifest.
    index: usize,
    weight: u64,
    result: Result<Downloaded, Unfetched>,
}

impl Work<'_> {
    /// Brings the objects with these indices into the cache, and completes them in the manifest.
    /// If an object has changed, [`Work::list_again`] has to settle that afterwards.
    ///
    /// If a place refuses an object, the error also names the other objects that are refused.
    pub(super) async fn fetch(
        &mut self,
        missing: &[usize],
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let bytes = self.total_size(missing);
        let _during = During::new(&**observer, Stage::Fetching, missing.len() as u64, bytes);
        let order = self.widest_first(missing);
        let mut findings = Findings::new(self);
        let mut tasks = JoinSet::new();
        let steps = async {
            self.probe_before_download(&order, &mut findings).await?;
            self.run_downloads(&mut tasks, &order, &mut findings, cache, observer)
                .await
        };
        let fetched = stop.run_until_cancelled(steps).await;
        // After a failure, this waits until each remaining task has removed its unfinished file.
        tasks.shutdown().await;
        fetched.ok_or_else(interrupted)??;
        if !findings.has_refusals() {
            return Ok(());
        }
        let probes = self.probe_after_refusal(&order, &mut findings);
        let probed = stop.run_until_cancelled(probes).await;
        probed.ok_or_else(interrupted)?;
        Err(findings.report(self, missing))
    }

    /// Returns at the first failure or refusal, which leaves the other downloads in `tasks`.
    async fn run_downloads(
        &mut self,
        tasks: &mut JoinSet<Finished>,
        order: &[usize],
        findings: &mut Findings,
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
    ) -> Result<()> {
        let mut unstarted = order.iter().copied();
        let mut weight_under_way = 0;
        while !findings.has_refusals() {
            while weight_under_way < WEIGHT_AT_ONCE
                && let Some(index) = unstarted.next()
            {
                let weight = self.weight(index);
                let download = self.prepare(index, cache, observer);
                weight_under_way += weight;
                tasks.spawn(async move {
                    let result = download.run().await;
                    Finished {
                        index,
                        weight,
                        result,
                    }
                });
            }
            let Some(joined) = tasks.join_next().await else {
                break;
            };
            let finished = joined.map_err(Error::bug)?;
            weight_under_way -= finished.weight;
            match finished.result {
                Ok(downloaded) => {
                    findings.note_readable(finished.index);
                    self.complete(finished.index, downloaded)?;
                    observer.advance(1, 0);
                }
                Err(failure) => findings.note_failure(self, finished.index, failure)?,
            }
        }
        Ok(())
    }

    fn weight(&self, index: usize) -> u64 {
        let size = self.builder.listed(index).size;
        match self.listing_of(index).source.location {
            Location::S3(_) => size.clamp(LEAST_WEIGHT, MOST_WEIGHT),
            // Copying a local file takes a thread, however small the file is.
            Location::Folder(_) => MOST_WEIGHT,
        }
    }

    fn prepare(
        &self,
        index: usize,
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
    ) -> Download {
        let listing = self.listing_of(index);
        let mut pin = None;
        if listing.source.pinned.is_some() {
            pin = Some(Locked {
                sha256: self.builder.listed(index).sha256,
                version_id: self.version_id(index),
            });
        }
        Download {
            object: self.object(index),
            room: self.room(index),
            pin,
            remote: listing.remote.clone(),
            cache: cache.clone(),
            observer: observer.clone(),
        }
    }

    fn complete(&mut self, index: usize, downloaded: Downloaded) -> Result<()> {
        match downloaded {
            Downloaded::Pinned => {}
            Downloaded::AsListed(cached) => self.fill(index, cached)?,
            Downloaded::Later {
                size,
                modified,
                cached,
            } => {
                self.builder.restate(index, size, modified);
                self.fill(index, cached)?;
                self.changes.note_later(index, self.describe(index));
            }
            Downloaded::Nothing => self.changes.note_unfetched(index),
        }
        Ok(())
    }
}
