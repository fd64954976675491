//! Downloading the objects that the cache lacks, many at a time and on all cores.

use std::sync::Arc;

use s3diode_store::{Cached, Freezing};
use s3diode_types::{Context, Digest, Error, ErrorKind, Location, Result};
use s3diode_upstream::{CancellationToken, Fetched, Listed, Remote, Wanted, interrupted};
use tokio::task::JoinSet;

use super::work::Work;
use crate::observer::{During, Metered, Observer, Stage};

/// Downloads are started until their weights add up to this. An object's weight is its size, kept
/// within the two bounds below, so that 128 small objects are under way together, or 8 large objects.
const WEIGHT_AT_ONCE: u64 = 64 << 20;
const LEAST_WEIGHT: u64 = 512 << 10;
const MOST_WEIGHT: u64 = 8 << 20;

/// The download of one object. It owns all that it needs, so that it can be a task of its own.
struct Fetch {
    /// The object's index in the manifest.
    index: usize,
    weight: u64,
    object: Listed,
    /// Set if a lock pins the object.
    pin: Option<Locked>,
    remote: Remote,
    cache: Arc<Freezing>,
    observer: Arc<dyn Observer>,
}

/// What a lock says about an object.
struct Locked {
    sha256: Digest,
    version_id: Option<String>,
}

/// A download that has ended.
struct Finished {
    index: usize,
    weight: u64,
    /// What the manifest still lacks of the object. For a pinned object, the lock has supplied that.
    cached: Result<Option<Cached>>,
}

impl Work<'_> {
    /// Brings the objects with these indices into the cache, and completes them in the manifest.
    pub(super) async fn fetch(
        &mut self,
        missing: &[usize],
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let bytes = self.total_size(missing);
        let _during = During::new(&**observer, Stage::Fetching, missing.len() as u64, bytes);
        let mut tasks = JoinSet::new();
        let fetched = self
            .run_downloads(&mut tasks, missing, cache, observer, stop)
            .await;
        // After a failure, this waits until each remaining task has removed its unfinished file.
        tasks.shutdown().await;
        fetched
    }

    /// Returns at the first failure, which leaves the other downloads in `tasks`.
    async fn run_downloads(
        &mut self,
        tasks: &mut JoinSet<Finished>,
        missing: &[usize],
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut unstarted = missing.iter().copied();
        let mut weight_under_way = 0;
        loop {
            while weight_under_way < WEIGHT_AT_ONCE
                && let Some(index) = unstarted.next()
            {
                let fetch = self.prepare(index, cache, observer);
                weight_under_way += fetch.weight;
                tasks.spawn(fetch.run());
            }
            let next = stop.run_until_cancelled(tasks.join_next()).await;
            let Some(joined) = next.ok_or_else(interrupted)? else {
                return Ok(());
            };
            let finished = joined.map_err(Error::bug)?;
            let index = finished.index;
            if let Some(cached) = finished.cached.context(|| self.cannot_freeze(index))? {
                self.fill(index, cached)?;
            }
            weight_under_way -= finished.weight;
            observer.advance(1, 0);
        }
    }

    fn prepare(&self, index: usize, cache: &Arc<Freezing>, observer: &Arc<dyn Observer>) -> Fetch {
        let listing = self.listing_of(index);
        let object = self.object(index);
        let mut pin = None;
        if listing.source.pinned.is_some() {
            pin = Some(Locked {
                sha256: self.builder.listed(index).sha256,
                version_id: self.version_id(index),
            });
        }
        let weight = match listing.source.location {
            Location::S3(_) => object.size.clamp(LEAST_WEIGHT, MOST_WEIGHT),
            // Copying a local file takes a thread, however small the file is.
            Location::Folder(_) => MOST_WEIGHT,
        };
        Fetch {
            index,
            weight,
            object,
            pin,
            remote: listing.remote.clone(),
            cache: cache.clone(),
            observer: observer.clone(),
        }
    }

    fn cannot_freeze(&self, index: usize) -> String {
        let location = &self.listing_of(index).source.location;
        let real = location.describe(&self.object(index).name);
        format!("cannot freeze {real}")
    }
}

impl Fetch {
    async fn run(self) -> Finished {
        let cached = match &self.pin {
            None => self.fetch_listed().await.map(Some),
            Some(pin) => self.fetch_pinned(pin).await.map(|()| None),
        };
        Finished {
            index: self.index,
            weight: self.weight,
            cached,
        }
    }

    /// Fetches the version that the listing showed, and fails if the object has changed since.
    async fn fetch_listed(&self) -> Result<Cached> {
        let (sha256, fetched) = self.download(Wanted::Listed).await?;
        let cached = Cached {
            sha256,
            etag: fetched.etag,
            attributes: fetched.attributes,
            version_id: fetched.version_id,
        };
        // A later freeze may reuse these bytes only if its listing would show a change to the object.
        if fetched.version_is_reliable {
            let origin = self.remote.origin(&self.object);
            self.cache.remember(origin, &cached)?;
        }
        Ok(cached)
    }

    /// Fetches the bytes that a lock pins. Only their hash counts, so the current version serves if
    /// the pinned version cannot be had.
    async fn fetch_pinned(&self, pin: &Locked) -> Result<()> {
        let pinned_version = pin.version_id.as_deref().map(Wanted::Version);
        // A conflict only says that a version is not the pinned one. Any other error is worth reporting.
        let mut first_failure = None;
        for wanted in [pinned_version, Some(Wanted::Current)]
            .into_iter()
            .flatten()
        {
            match self.download(wanted).await {
                Ok((sha256, _)) if sha256 == pin.sha256 => return Ok(()),
                Err(error) if error.kind != ErrorKind::Conflict && first_failure.is_none() => {
                    first_failure = Some(error);
                }
                Ok(_) | Err(_) => {}
            }
        }
        // An object that was locked before its bucket had versions has no version id in the lock.
        // If the object has been replaced since, S3 keeps the old bytes under the id "null".
        if pin.version_id.is_none()
            && let Ok((sha256, _)) = self.download(Wanted::Version("null")).await
            && sha256 == pin.sha256
        {
            return Ok(());
        }
        if let Some(error) = first_failure {
            return Err(error);
        }
        let error = Error::conflict("it no longer has the bytes that the lock pins");
        Err(error.help("restore them, or run `s3diode freeze` again"))
    }

    /// Downloads one version into the cache, and returns the hash of its bytes.
    async fn download(&self, wanted: Wanted<'_>) -> Result<(Digest, Fetched)> {
        let open_sink = || {
            Ok(Metered {
                inner: self.cache.incoming(),
                observer: self.observer.clone(),
            })
        };
        let object = self.object.clone();
        let (sink, fetched) = self.remote.fetch(object, wanted, open_sink).await?;
        let sha256 = self.cache.keep(sink.inner)?;
        Ok((sha256, fetched))
    }
}
