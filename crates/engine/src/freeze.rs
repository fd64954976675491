//! Freezing: list every input, fetch what the cache lacks, and pin the result.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use s3diode_store::{Cached, Freezing, Manifest, ManifestBuilder, Pin};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Location, MAX_KEY_BYTES, Result, RunId};
use s3diode_upstream::{CancellationToken, Fetched, Listed, Remote, Visitor, Wanted, changed, interrupted};

use crate::lock::LockedObject;
use crate::observer::{During, Metered, Observer, Stage};
use crate::plan::{Plan, Source};
use crate::{Config, Engine, Inputs, Lock, guarded};

const FETCHES_AT_ONCE: usize = 32;
const MAX_NOTICES: u64 = 5;
/// A manifest takes about 200 bytes of memory for each.
const MAX_OBJECTS: usize = 20_000_000;

/// The objects of each source, for a lock.
pub(crate) type Notes = Vec<Vec<LockedObject>>;

/// One input after its listing.
struct Listing<'a> {
    source: &'a Source,
    /// Its place among the sources.
    number: usize,
    remote: Remote,
    /// What its names follow in the manifest.
    root: String,
    indices: Range<usize>,
}

/// The inputs stay in the cache as long as the pin lives.
pub(crate) struct Frozen {
    pub manifest: Manifest,
    pub summary: Inputs,
    pub pin: Pin,
}

impl Engine {
    /// Freezes the inputs of `config`, for a lock that will be at `path`.
    pub async fn lock(
        &self,
        config: &Config,
        path: &Path,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(Lock, Inputs)> {
        if config.inputs.is_empty() {
            return Err(Error::new("there is no input to freeze").help("add --in PLACE or --config FILE"));
        }
        let plan = Plan::new(config, None, &RunId::generate()?, &guarded::on_this_host(&self.home))?;
        plan.notices.iter().for_each(|notice| observer.notice(notice));
        let mut objects = Notes::new();
        let Frozen { summary, .. } = self.freeze(&plan, Some(&mut objects), observer, stop).await?;
        Ok((Lock::new(summary.digest.clone().unwrap_or_default(), &plan.sources, objects, path)?, summary))
    }

    pub(crate) async fn freeze(
        &self,
        plan: &Plan,
        mut notes: Option<&mut Notes>,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<Frozen> {
        let (cache, mut builder, mut listings) =
            (self.cache.begin_freeze()?, ManifestBuilder::default(), Vec::new());
        let mut missing = Vec::new();
        notes.iter_mut().for_each(|notes| notes.resize_with(plan.sources.len(), Vec::new));
        let during = During::new(&**observer, Stage::Listing, 0, 0);
        for (number, source) in plan.sources.iter().enumerate() {
            let remote = self.upstream.open(&source.location, &source.access).await;
            let start = listings.last().map_or(0, |last: &Listing<'_>| last.indices.end);
            let mut listing =
                Listing { source, number, remote, root: source.url.path(), indices: start..start };
            let listed = match &source.pinned {
                Some(objects) => listing.take(objects, &mut builder),
                None => listing.list(&mut builder, &**observer, stop).await,
            };
            listed.context(|| format!("cannot freeze {}", source.location))?;
            listings.push(listing);
        }
        let mut fill = |builder: &mut ManifestBuilder, listing: &Listing<'_>, index, cached: Cached| {
            if let Some(objects) = notes.as_mut().and_then(|notes| notes.get_mut(listing.number)) {
                objects.push(locked(listing.object(builder, index), &cached));
            }
            builder.fill(index, cached)
        };
        for listing in &listings {
            for index in listing.indices.clone() {
                if stop.is_cancelled() {
                    return Err(interrupted());
                }
                let object = listing.object(&builder, index);
                let known = match listing.pinned(index) {
                    Some(pinned) => cache.holds(pinned.sha256, pinned.size).then(|| served(pinned)),
                    None => cache.recall(listing.remote.origin(&object), object.size),
                };
                match known {
                    Some(cached) => fill(&mut builder, listing, index, cached)?,
                    None => missing.push((listing, index)),
                }
            }
        }
        drop(during);

        let bytes = missing.iter().map(|(_, index)| builder.listed(*index).size).fold(0, u64::saturating_add);
        cache.check_room(missing.len() as u64, bytes)?;
        let during = During::new(&**observer, Stage::Fetching, missing.len() as u64, bytes);
        let (mut waiting, mut fetches) = (missing.into_iter(), FuturesUnordered::new());
        loop {
            for (listing, index) in waiting.by_ref().take(FETCHES_AT_ONCE - fetches.len()) {
                let (object, cache) = (listing.object(&builder, index), &cache);
                fetches.push(
                    async move { (listing, index, listing.fetch(index, object, cache, observer).await) },
                );
            }
            let Some((listing, index, cached)) =
                stop.run_until_cancelled(fetches.next()).await.ok_or_else(interrupted)?
            else {
                break;
            };
            fill(&mut builder, listing, index, cached?)?;
            observer.advance(1, 0);
        }
        drop(during);

        let manifest = builder.finish().context(|| "cannot freeze the inputs")?;
        let digest = Some(format!("sha256:{}", manifest.digest()));
        if plan.locked_digest.is_some() && plan.locked_digest != digest {
            return Err(Error::new(
                "the lock's objects do not add up to its digest, so it has been edited or merged",
            )
            .help("make it again with `s3diode freeze`"));
        }
        let summary = Inputs { digest, objects: manifest.len() as u64, bytes: manifest.bytes() };
        Ok(Frozen { pin: cache.pin(&manifest)?, manifest, summary })
    }
}

fn locked(Listed { name, size, modified, .. }: Listed, cached: &Cached) -> LockedObject {
    let Cached { sha256, etag, attributes, version_id } = cached.clone();
    let (modified, attributes) =
        (Timestamp::from_second(modified).unwrap_or_default(), attributes.into_iter().collect());
    LockedObject { name, size, sha256, version_id, etag, modified, attributes }
}

fn served(pinned: &LockedObject) -> Cached {
    let attributes = pinned.attributes.clone().into_iter().collect();
    Cached {
        sha256: pinned.sha256,
        etag: pinned.etag.clone(),
        attributes,
        version_id: pinned.version_id.clone(),
    }
}

impl Listing<'_> {
    async fn list(
        &mut self,
        builder: &mut ManifestBuilder,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<()> {
        let remote = self.remote.clone();
        let mut seen =
            Collector { listing: self, builder, observer, stop, files: 0, passed_over: 0, skipped: 0 };
        stop.run_until_cancelled(remote.list(&mut seen)).await.ok_or_else(interrupted)??;
        let Collector { files, passed_over, skipped, .. } = seen;
        let location = &self.source.location;
        if skipped > MAX_NOTICES {
            observer.notice(&format!("{} more in {location} are left out", skipped - MAX_NOTICES));
        }
        if files > 0 {
            return Ok(());
        }
        Err(match location {
            _ if passed_over > 0 => {
                Error::new(format!("--include matches none of its {}", count(passed_over, "object"))).help(
                    "a glob is matched against the whole name below the input, and only ** crosses a /, as in '**/*.csv'",
                )
            }
            Location::S3(url) if url.key.contains('*') => {
                Error::new("a place is not a glob").help("name a prefix, and pick from it with --include")
            }
            Location::S3(url) if !url.is_prefix() => Error::new("there is no such object, or no such bucket")
                .help(format!("for everything below a prefix, end it with a slash: {url}/")),
            Location::S3(_) => Error::new("it holds no objects").help("check the prefix, letter case included"),
            Location::Folder(_) => Error::new("it holds no regular files").help("check the path"),
        })
    }

    /// The object as it was listed. It is kept in the manifest alone, to save memory.
    fn object(&self, builder: &ManifestBuilder, index: usize) -> Listed {
        let input = builder.listed(index);
        let name = input.path[self.root.len()..].to_owned();
        Listed { name, size: input.size, modified: input.modified, version: input.etag.to_owned() }
    }

    fn take(&mut self, objects: &[LockedObject], builder: &mut ManifestBuilder) -> Result<()> {
        for LockedObject { name, size, modified, etag, .. } in objects {
            self.indices.end =
                builder.list(&[&self.root, name.as_str()].concat(), *size, modified.as_second(), etag)? + 1;
        }
        Ok(())
    }

    fn pinned(&self, index: usize) -> Option<&LockedObject> {
        self.source.pinned.as_ref()?.get(index - self.indices.start)
    }

    async fn fetch(
        &self,
        index: usize,
        object: Listed,
        cache: &Freezing,
        observer: &Arc<dyn Observer>,
    ) -> Result<Cached> {
        let download = async |wanted| {
            let open = || Ok(Metered { inner: cache.incoming()?, observer: observer.clone() });
            let (sink, fetched) = self.remote.fetch(object.clone(), wanted, open).await?;
            Ok::<_, Error>((cache.keep(sink.inner)?, fetched))
        };
        let cannot = || format!("cannot freeze {}", self.source.location.describe(&object.name));
        let Some(pinned) = self.pinned(index) else {
            let (sha256, Fetched { etag, attributes, version_id, version_is_reliable }) =
                download(Wanted::Listed).await.context(cannot)?;
            let cached = Cached { sha256, etag, attributes, version_id };
            if version_is_reliable {
                cache.remember(self.remote.origin(&object), &cached)?;
            }
            return Ok(cached);
        };
        // The hash is what counts, so the current version will do if it has the same bytes.
        let mut cause = changed();
        for wanted in pinned.version_id.as_deref().map(Wanted::Version).into_iter().chain([Wanted::Current]) {
            match download(wanted).await {
                Ok((sha256, _)) if sha256 == pinned.sha256 => return Ok(served(pinned)),
                Err(error) if cause == changed() => cause = error,
                _ => {}
            }
        }
        // An object from before its bucket had versions has no id to pin, and lives on under this one.
        if pinned.version_id.is_none()
            && download(Wanted::Version("null")).await.is_ok_and(|(sha256, _)| sha256 == pinned.sha256)
        {
            return Ok(served(pinned));
        }
        let gone = Error::new("it no longer has the bytes that the lock pins")
            .help("restore them, or run `s3diode freeze` again");
        Err(if cause == changed() { gone } else { cause }.within(cannot()))
    }
}

struct Collector<'a, 'b> {
    listing: &'a mut Listing<'b>,
    builder: &'a mut ManifestBuilder,
    observer: &'a dyn Observer,
    stop: &'a CancellationToken,
    /// Objects that are not directory markers.
    files: u64,
    /// By `--include`.
    passed_over: u64,
    skipped: u64,
}

impl Visitor for Collector<'_, '_> {
    fn leaves_out(&self, name: &str) -> bool {
        self.listing.source.filter.leaves_out(name)
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        let Listing { source, root, indices, .. } = &mut *self.listing;
        let path = [root, object.name.as_str()].concat();
        let is_marker = path.ends_with('/') && object.size == 0;
        if self.stop.is_cancelled() {
            return Err(interrupted());
        } else if !source.filter.includes(&object.name) || (is_marker && source.filter.has_globs()) {
            self.passed_over += u64::from(!is_marker);
            return Ok(());
        } else if source.url.key.len() + object.name.len() > MAX_KEY_BYTES {
            return Err(Error::new(format!(
                "the key of {} would be over {MAX_KEY_BYTES} bytes",
                object.name
            ))
            .help("shorten it, leave it out with --include, or give the input a shorter URL"));
        } else if indices.end == MAX_OBJECTS {
            return Err(Error::new(format!("the inputs hold more than {MAX_OBJECTS} objects"))
                .help("narrow them with a longer prefix or --include"));
        }
        // A marker for the prefix itself would have no key under an alias such as `s3://name/`.
        if !(object.name.is_empty() && source.url.key.is_empty()) {
            indices.end = self.builder.list(&path, object.size, object.modified, &object.version)? + 1;
            self.files += u64::from(!is_marker);
            self.observer.advance(1, 0);
        }
        Ok(())
    }

    fn skipped(&mut self, name: &str, why: &'static str) {
        let Source { location, filter, .. } = self.listing.source;
        if filter.includes(name) {
            self.skipped += 1;
            if self.skipped <= MAX_NOTICES {
                self.observer.notice(&format!("{} is left out: {why}", location.describe(name)));
            }
        }
    }
}
