//! Freezing: list every input, fetch what the cache lacks, and pin the result.

mod fetch;
mod list;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;
use s3diode_store::{Cached, Digests, Freezing, Manifest, ManifestBuilder, Pin};
use s3diode_types::{Context, Digest, Error, LabelledDigest, Result, RunId, Sha256};
use s3diode_upstream::{CancellationToken, Listed, Remote, interrupted};

use crate::lock::{LockedObject, NewLock};
use crate::observer::{During, Observer, Stage};
use crate::plan::{Plan, Source};
use crate::{Config, Engine, Inputs, guarded};

/// How many objects are looked for in the cache together, on all cores.
const LOOKUPS_AT_ONCE: usize = 16_384;

/// One input after its listing.
struct Listing<'a> {
    source: &'a Source,
    remote: Remote,
    /// What its names follow in the manifest.
    root: String,
    indices: Range<usize>,
}

/// A freeze under way. An object goes by its index in the builder.
#[derive(Default)]
struct Work<'a> {
    listings: Vec<Listing<'a>>,
    builder: ManifestBuilder,
    /// It ends with the last object that has one.
    version_ids: Vec<Option<Box<str>>>,
    /// The same for [`Listed::revision`].
    revisions: Vec<u64>,
    /// Each object of the lock is known to have come from the place that the lock names.
    is_lock_proven: bool,
    secrets: Vec<String>,
}

/// The inputs stay in the cache as long as the pin lives.
pub(crate) struct Frozen {
    pub manifest: Manifest,
    pub summary: Inputs,
    pub pin: Pin,
    pub lock: Option<NewLock>,
    /// The paths that were left out of local folders because they may hold secrets.
    pub secrets: Vec<String>,
}

impl Engine {
    /// Freezes the inputs of `config`, for a lock that will be at `path`.
    pub async fn lock(
        &self,
        config: &Config,
        path: &Path,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(NewLock, Inputs)> {
        if config.inputs.is_empty() && config.updates.is_empty() {
            return Err(
                Error::new("there is no input to freeze").help("add --in PLACE or --config FILE")
            );
        }
        let plan = Plan::new(
            config,
            None,
            &RunId::generate()?,
            &guarded::on_this_host(&self.home),
        )?;
        plan.notices
            .iter()
            .for_each(|notice| observer.notice(notice));
        let Frozen { summary, lock, .. } = self.freeze(&plan, Some(path), observer, stop).await?;
        Ok((
            lock.ok_or_else(|| Error::bug("a freeze without its lock"))?,
            summary,
        ))
    }

    /// With a path, it also makes a lock that is to be there.
    pub(crate) async fn freeze(
        &self,
        plan: &Plan,
        lock_path: Option<&Path>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<Frozen> {
        let (cache, mut work) = (Arc::new(self.cache.begin_freeze()?), Work::default());
        let during = During::new(&**observer, Stage::Listing, 0, 0);
        for source in &plan.sources {
            let remote = self.upstream.open(&source.location, &source.access).await;
            work.add(source, remote, &**observer, stop)
                .await
                .context(|| format!("cannot freeze {}", source.location))?;
        }
        // Before any request, so that an edited lock causes none.
        let mut locked = None;
        if let Some(claim) = &plan.claim {
            let digests = work.builder.digests();
            locked = Some((digests, claim.check(&digests)?));
            // A cache of format version 1 named its freezes by their contents alone.
            work.is_lock_proven = claim.is_own
                || cache.has_freeze(work.name(&digests))
                || cache.has_freeze(digests.contents);
        }
        let mut missing = work.look_up(&cache, 0..work.builder.count(), stop)?;
        if !cache.reserve(work.sizes(&missing))? {
            let _of_conversations = self.pin_conversations()?;
            let found =
                (0..work.builder.count()).filter(|index| missing.binary_search(index).is_err());
            let mut notice = Some("waiting for other freezes, to clean the cache");
            let wait = || {
                notice
                    .take()
                    .into_iter()
                    .for_each(|notice| observer.notice(notice));
                if stop.is_cancelled() {
                    Err(interrupted())
                } else {
                    Ok(())
                }
            };
            let room = cache.make_room(
                found.map(|index| work.builder.listed(index)),
                work.sizes(&missing),
                wait,
            )?;
            // Those may have fetched the same objects.
            let before = missing;
            missing = work.look_up(&cache, before.iter().copied(), stop)?;
            let found = before
                .into_iter()
                .filter(|index| missing.binary_search(index).is_err());
            room.reserve(
                found.map(|index| work.builder.listed(index)),
                work.sizes(&missing),
            )?;
        }
        drop(during);
        cache.check_room(
            missing.len() as u64,
            work.sizes(&missing).fold(0, u64::saturating_add),
        )?;
        work.fetch(&missing, &cache, observer, stop).await?;
        drop(missing);

        let digests = locked.map_or_else(|| work.builder.digests(), |(digests, _)| digests);
        let digest = LabelledDigest(digests.of_view(plan.sources.iter().map(|source| &source.url)));
        let mut lock = lock_path.map(|path| work.lock(&cache, path)).transpose()?;
        if let Some(lock) = &mut lock {
            lock.digest = digest.to_string();
        }
        let name = work.name(&digests);
        let manifest = work
            .builder
            .finish()
            .context(|| "cannot freeze the inputs")?;
        // A run may name a lock's inputs in another order, and has the lock's digest all the same.
        let digest = locked.map_or(digest, |(_, of_lock)| of_lock).to_string();
        let summary = Inputs {
            digest: Some(digest),
            objects: manifest.len() as u64,
            bytes: manifest.bytes(),
        };
        Ok(Frozen {
            pin: cache.pin(name, &manifest)?,
            manifest,
            summary,
            lock,
            secrets: work.secrets,
        })
    }
}

impl<'a> Work<'a> {
    /// The freeze's name in the cache. That the cache has it shows that these contents came from these places.
    fn name(&self, digests: &Digests) -> Digest {
        let mut places = Vec::from_iter(
            self.listings
                .iter()
                .map(|one| (&one.root, one.remote.address(""))),
        );
        places.sort();
        let mut name = Sha256::default();
        name.field(digests.contents.0);
        for (root, address) in places {
            name.field(root);
            name.field(address);
        }
        name.finish()
    }

    fn listing_of(&self, index: usize) -> &Listing<'a> {
        &self.listings[self
            .listings
            .partition_point(|listing| listing.indices.end <= index)]
    }

    /// The object as it was listed. It is kept in the manifest alone, to save memory.
    fn object(&self, index: usize) -> Listed {
        let input = self.builder.listed(index);
        let name = input.path[self.listing_of(index).root.len()..].to_owned();
        let revision = self.revisions.get(index).copied().unwrap_or(0);
        Listed {
            name,
            size: input.size,
            modified: input.modified,
            version: input.etag.to_owned(),
            revision,
        }
    }

    fn version_id(&self, index: usize) -> Option<String> {
        self.version_ids.get(index)?.as_deref().map(str::to_owned)
    }

    fn sizes(&self, indices: &[usize]) -> impl Iterator<Item = u64> {
        indices.iter().map(|index| self.builder.listed(*index).size)
    }

    fn fill(&mut self, index: usize, mut cached: Cached) -> Result<()> {
        if let Some(id) = cached.version_id.take() {
            self.version_ids
                .resize(self.version_ids.len().max(index + 1), None);
            self.version_ids[index] = Some(id.into());
        }
        self.builder.fill(index, cached)
    }

    /// Fills in what the cache has, and gives the rest.
    fn look_up(
        &mut self,
        cache: &Freezing,
        mut indices: impl Iterator<Item = usize>,
        stop: &CancellationToken,
    ) -> Result<Vec<usize>> {
        let mut missing = Vec::new();
        loop {
            let some = Vec::from_iter(indices.by_ref().take(LOOKUPS_AT_ONCE));
            // What a lock pins is filled in already.
            let find = |index: &usize| match (self.listing_of(*index), self.builder.listed(*index))
            {
                _ if stop.is_cancelled() => None,
                (_, input) if self.is_lock_proven => {
                    cache.holds(input.sha256, input.size).then_some(None)
                }
                // A hash alone would let a lock read what the cache has from any other place.
                (listing, input) if listing.source.pinned.is_some() => {
                    let cached =
                        cache.recall(listing.remote.origin(&self.object(*index)), input.size)?;
                    (cached.sha256 == input.sha256).then_some(None)
                }
                (listing, input) => {
                    let object = self.object(*index);
                    let cached = cache.recall(listing.remote.origin(&object), input.size)?;
                    listing
                        .remote
                        .still_has(&object, cached.sha256)
                        .then_some(Some(cached))
                }
            };
            let found: Vec<_> = match some.as_slice() {
                [] => return Ok(missing),
                [only] => vec![find(only)],
                _ => some.par_iter().map(find).collect(),
            };
            if stop.is_cancelled() {
                return Err(interrupted());
            }
            for (index, found) in some.into_iter().zip(found) {
                missing.extend(found.is_none().then_some(index));
                found
                    .flatten()
                    .map_or(Ok(()), |cached| self.fill(index, cached))?;
            }
        }
    }

    fn lock(&self, cache: &Freezing, path: &Path) -> Result<NewLock> {
        let inputs = self.listings.iter().map(|listing| {
            let mut indices = Vec::from_iter(listing.indices.clone());
            indices.sort_unstable_by_key(|index| self.builder.listed(*index).path);
            let objects = indices.into_iter().map(|index| {
                let input = self.builder.listed(index);
                LockedObject {
                    name: input.path[listing.root.len()..].into(),
                    size: input.size,
                    sha256: input.sha256,
                    version_id: self.version_id(index),
                    etag: input.etag.into(),
                    modified: Timestamp::from_second(input.modified).unwrap_or_default(),
                    attributes: input.attributes.iter().cloned().collect(),
                }
            });
            (listing.source, objects)
        });
        NewLock::new(cache.scratch()?, path, inputs).context(|| "cannot write the lock")
    }
}
