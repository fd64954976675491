//! Freezing: list every input, fetch what the cache lacks, and pin the result.

use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use s3diode_store::{Cached, Freezing, Manifest, ManifestBuilder, Pin};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Location, MAX_KEY_BYTES, Result};
use s3diode_upstream::{CancellationToken, Listed, Remote, Visitor, interrupted};

use crate::Engine;
use crate::observer::{During, Metered, Observer, Stage};
use crate::plan::Source;

const FETCHES_AT_ONCE: usize = 32;
const MAX_NOTICES: u64 = 5;
/// A manifest takes about 200 bytes of memory for each.
const MAX_OBJECTS: usize = 20_000_000;

/// One input after its listing.
struct Listing<'a> {
    source: &'a Source,
    remote: Remote,
    /// What its names follow in the manifest.
    root: String,
    indices: Range<usize>,
}

impl Engine {
    /// The inputs stay in the cache as long as the pin lives.
    pub(crate) async fn freeze(
        &self,
        sources: &[Source],
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<(Manifest, Pin)> {
        let (cache, mut builder, mut listings) =
            (self.cache.begin_freeze()?, ManifestBuilder::default(), Vec::new());
        let mut missing = Vec::new();
        let during = During::new(&**observer, Stage::Listing, 0, 0);
        for source in sources {
            let remote = self.upstream.open(&source.location).await;
            let start = listings.last().map_or(0, |last: &Listing<'_>| last.indices.end);
            let mut listing = Listing { source, remote, root: source.url.path(), indices: start..start };
            let listed = listing.list(&mut builder, &**observer, stop).await;
            listed.context(|| format!("cannot freeze {}", source.location))?;
            listings.push(listing);
        }
        for listing in &listings {
            for index in listing.indices.clone() {
                if stop.is_cancelled() {
                    return Err(interrupted());
                }
                let object = listing.object(&builder, index);
                match cache.recall(listing.remote.origin(&object), object.size) {
                    Some(cached) => builder.fill(index, cached)?,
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
                fetches.push(async move { (index, listing.fetch(object, cache, observer).await) });
            }
            let Some((index, cached)) =
                stop.run_until_cancelled(fetches.next()).await.ok_or_else(interrupted)?
            else {
                break;
            };
            builder.fill(index, cached?)?;
            observer.advance(1, 0);
        }
        drop(during);

        let manifest = builder.finish().context(|| "cannot freeze the inputs")?;
        let pin = cache.pin(&manifest)?;
        Ok((manifest, pin))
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

    async fn fetch(&self, object: Listed, cache: &Freezing, observer: &Arc<dyn Observer>) -> Result<Cached> {
        let (origin, name) = (self.remote.origin(&object), object.name.clone());
        let open = || Ok(Metered { inner: cache.incoming()?, observer: observer.clone() });
        let fetched = self.remote.fetch(object, open).await;
        let (sink, fetched) =
            fetched.context(|| format!("cannot freeze {}", self.source.location.describe(&name)))?;
        let cached =
            Cached { sha256: cache.keep(sink.inner)?, etag: fetched.etag, attributes: fetched.attributes };
        if fetched.version_is_reliable {
            cache.remember(origin, &cached)?;
        }
        Ok(cached)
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
