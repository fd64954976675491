//! Downloading the objects that the cache lacks, many at a time and on all cores.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use s3diode_store::Freezing;
use s3diode_types::{Error, Location, Result};
use s3diode_upstream::{CancellationToken, Unfetched, interrupted};
use tokio::task::{JoinSet, spawn_blocking};

use super::download::{Download, Downloaded, Locked};
use super::unreadable::Findings;
use super::work::Work;
use crate::observer::{Activity, During, Observer};

/// Downloads are started until their weights add up to this. An object's weight is its size, kept
/// within the two bounds below, so that 128 small objects are under way together, or 8 large objects.
const WEIGHT_AT_ONCE: u64 = 64 << 20;
const LEAST_WEIGHT: u64 = 512 << 10;
const MOST_WEIGHT: u64 = 8 << 20;
/// One thread copies up to this many small local files in a row. A task for each file would cost
/// more than the copy.
const FILES_AT_ONCE: usize = 128;
/// Of the files whose plain copy has failed, each task tries this many again at a time.
const RETRIES_AT_ONCE: usize = 8;

/// The downloads of one task, each with its object's index in the manifest.
type Batch = Vec<(usize, Download)>;
type Results = Vec<(usize, Result<Downloaded, Unfetched>)>;

/// A task that has ended.
struct Finished {
    weight: u64,
    results: Result<Results>,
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
        let _during = During::new(&**observer, Activity::Fetching, missing.len() as u64, bytes);
        cache.begin_downloads(self.sizes(missing));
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
        // Even a freeze that fails leaves its downloads to the next try.
        let stored = cache.end_downloads();
        fetched.ok_or_else(interrupted)??;
        if !findings.has_refusals() {
            return stored;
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
        let mut unstarted = order.iter().copied().peekable();
        let mut weight_under_way = 0;
        while !findings.has_refusals() {
            while weight_under_way < WEIGHT_AT_ONCE
                && let Some(index) = unstarted.next()
            {
                let weight = self.weight(index);
                weight_under_way += weight;
                let mut batch = vec![(index, self.prepare(index, cache, observer))];
                let is_copied = self.is_copied_in_batches(index, cache);
                while is_copied
                    && batch.len() < FILES_AT_ONCE
                    && let Some(next) =
                        unstarted.next_if(|next| self.is_copied_in_batches(*next, cache))
                {
                    batch.push((next, self.prepare(next, cache, observer)));
                }
                tasks.spawn(async move {
                    let results = run_batch(batch, is_copied).await;
                    Finished { weight, results }
                });
            }
            let Some(joined) = tasks.join_next().await else {
                break;
            };
            let finished = joined.map_err(Error::bug)?;
            weight_under_way -= finished.weight;
            for (index, result) in finished.results? {
                match result {
                    Ok(downloaded) => {
                        findings.note_readable(index);
                        self.complete(index, downloaded)?;
                        observer.advance(1, 0);
                    }
                    Err(failure) => findings.note_failure(self, index, failure)?,
                }
            }
        }
        Ok(())
    }

    fn is_copied_in_batches(&self, index: usize, cache: &Freezing) -> bool {
        let is_local = matches!(self.listing_of(index).source.location, Location::Folder(_));
        is_local && cache.is_packed(self.builder.listed(index).size)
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

/// With `is_copied`, the downloads are local files, and are first tried in a row on one thread.
async fn run_batch(mut batch: Batch, is_copied: bool) -> Result<Results> {
    let mut results = Vec::new();
    if is_copied {
        let copying = spawn_blocking(move || copy_files(batch));
        (results, batch) = copying.await.map_err(Error::bug)?;
    }
    // A file that has changed is watched for a while, so the rest must not wait for each other.
    let mut downloads = Vec::new();
    for (index, download) in batch {
        downloads.push(async move { (index, download.run().await) });
    }
    let mut rest = stream::iter(downloads).buffer_unordered(RETRIES_AT_ONCE);
    while let Some(result) = rest.next().await {
        results.push(result);
    }
    Ok(results)
}

/// Returns the results of the plain copies, and the downloads that need more than that.
fn copy_files(batch: Batch) -> (Results, Batch) {
    let mut results = Vec::with_capacity(batch.len());
    let mut rest = Vec::new();
    for (index, download) in batch {
        match download.copy_file() {
            Some(result) => results.push((index, result.map_err(Unfetched::from))),
            None => rest.push((index, download)),
        }
    }
    (results, rest)
}
