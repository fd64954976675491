//! Fetching what the cache lacks, on all cores.

use std::sync::Arc;

use s3diode_store::{Cached, Freezing};
use s3diode_types::{Context, Digest, Error, ErrorKind, Location, Result};
use s3diode_upstream::{CancellationToken, Fetched, Listed, Remote, Wanted, interrupted};
use tokio::task::JoinSet;

use super::work::Work;
use crate::observer::{During, Metered, Observer, Stage};

/// Each object counts by its size, within these bounds: 128 small ones are on their way at once, or 8 large.
/// Every file of a folder takes a thread, so it counts as large.
const BYTES_AT_ONCE: u64 = 64 << 20;
const LEAST_WEIGHT: u64 = 512 << 10;
const MOST_WEIGHT: u64 = 8 << 20;

struct Fetch {
    remote: Remote,
    object: Listed,
    cache: Arc<Freezing>,
    observer: Arc<dyn Observer>,
}

impl Work<'_> {
    pub(super) async fn fetch(
        &mut self,
        missing: &[usize],
        cache: &Arc<Freezing>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let bytes = self.sizes(missing).fold(0, u64::saturating_add);
        let _during = During::new(&**observer, Stage::Fetching, missing.len() as u64, bytes);
        let (mut waiting, mut fetches, mut load) = (missing.iter().copied(), JoinSet::new(), 0);
        let fetched = async {
            loop {
                while load < BYTES_AT_ONCE
                    && let Some(index) = waiting.next()
                {
                    let (listing, object) = (self.listing_of(index), self.object(index));
                    let pinned = listing
                        .source
                        .pinned
                        .as_ref()
                        .map(|_| (self.builder.listed(index).sha256, self.version_id(index)));
                    let weight = match listing.source.location {
                        Location::S3(_) => object.size.clamp(LEAST_WEIGHT, MOST_WEIGHT),
                        Location::Folder(_) => MOST_WEIGHT,
                    };
                    let fetch = Fetch {
                        remote: listing.remote.clone(),
                        object,
                        cache: cache.clone(),
                        observer: observer.clone(),
                    };
                    load += weight;
                    fetches.spawn(async move {
                        let cached = match pinned {
                            None => fetch.listed().await.map(Some),
                            Some((sha256, version_id)) => {
                                fetch.pinned(sha256, version_id).await.map(|()| None)
                            }
                        };
                        (index, weight, cached)
                    });
                }
                let Some(done) = stop
                    .run_until_cancelled(fetches.join_next())
                    .await
                    .ok_or_else(interrupted)?
                else {
                    return Ok(());
                };
                let (index, weight, cached) = done.map_err(Error::bug)?;
                let cannot = || {
                    format!(
                        "cannot freeze {}",
                        self.listing_of(index)
                            .source
                            .location
                            .describe(&self.object(index).name)
                    )
                };
                cached
                    .context(cannot)?
                    .map_or(Ok(()), |cached| self.fill(index, cached))?;
                load -= weight;
                observer.advance(1, 0);
            }
        };
        let fetched = fetched.await;
        // Each removes its unfinished file.
        fetches.shutdown().await;
        fetched
    }
}

impl Fetch {
    async fn download(&self, wanted: Wanted<'_>) -> Result<(Digest, Fetched)> {
        let open = || {
            Ok(Metered {
                inner: self.cache.incoming(),
                observer: self.observer.clone(),
            })
        };
        let (sink, fetched) = self.remote.fetch(self.object.clone(), wanted, open).await?;
        Ok((self.cache.keep(sink.inner)?, fetched))
    }

    async fn listed(&self) -> Result<Cached> {
        let (
            sha256,
            Fetched {
                etag,
                attributes,
                version_id,
                version_is_reliable,
            },
        ) = self.download(Wanted::Listed).await?;
        let cached = Cached {
            sha256,
            etag,
            attributes,
            version_id,
        };
        if version_is_reliable {
            self.cache
                .remember(self.remote.origin(&self.object), &cached)?;
        }
        Ok(cached)
    }

    /// The hash is what counts, so the current version will do if it has the same bytes.
    async fn pinned(&self, pinned: Digest, version_id: Option<String>) -> Result<()> {
        // The first failure that is not just another version in the place of the pinned one.
        let mut failure = None;
        let version = version_id.as_deref().map(Wanted::Version);
        for wanted in version.into_iter().chain([Wanted::Current]) {
            match self.download(wanted).await {
                Ok((sha256, _)) if sha256 == pinned => return Ok(()),
                Err(error) if error.kind != ErrorKind::Conflict && failure.is_none() => {
                    failure = Some(error);
                }
                Ok(_) | Err(_) => {}
            }
        }
        // An object from before its bucket had versions has no id to pin, and lives on under this one.
        if version_id.is_none()
            && self
                .download(Wanted::Version("null"))
                .await
                .is_ok_and(|(sha256, _)| sha256 == pinned)
        {
            return Ok(());
        }
        let gone = Error::conflict("it no longer has the bytes that the lock pins")
            .help("restore them, or run `s3diode freeze` again");
        Err(failure.unwrap_or(gone))
    }
}
