//! The steps of one freeze, from the listing to the pin.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use s3diode_config::{NewLock, Plan};
use s3diode_store::{Digests, Freezing, Manifest, Pin};
use s3diode_types::{Context, LabelledDigest, Result};
use s3diode_upstream::{CancellationToken, interrupted};

use super::work::Work;
use crate::engine::Engine;
use crate::observer::{During, Observer, Stage};
use crate::receipt::Inputs;
use crate::runs::Runs;

/// The frozen inputs. Their bytes stay in the cache as long as this lives.
#[derive(Debug)]
pub struct Snapshot {
    pub summary: Inputs,
    pub manifest: Arc<Manifest>,
    /// When the cache was known to hold the manifest's bytes.
    pub checked_at: SystemTime,
    pub pin: Pin,
}

/// A snapshot, and what else its freeze has found.
pub struct Taken {
    pub snapshot: Snapshot,
    pub lock: Option<NewLock>,
    /// The paths that were left out of local folders because they may hold secrets.
    pub secrets: Vec<String>,
}

/// The digests of inputs that come from a lock, and that agree with what the lock claims.
struct Locked {
    digests: Digests,
    /// The digest that the lock states. A run has it even if it names the inputs in another order.
    stated: LabelledDigest,
}

/// Freezes the inputs of a plan. With `lock_path`, it also makes a lock that is to be written there.
pub fn take(
    engine: &Engine,
    plan: &Plan,
    lock_path: Option<&Path>,
    observer: &Arc<dyn Observer>,
    stop: &CancellationToken,
) -> Result<Taken> {
    Runs::of(engine).evict_if_disk_is_full();
    let cache = Arc::new(engine.cache.begin_freeze()?);
    let mut work = Work::default();

    let listing = During::new(&**observer, Stage::Listing, 0, 0);
    for source in &plan.sources {
        let remote = engine.remote(&source.location, &source.access);
        engine
            .block_on(work.add(source, remote, &**observer, stop))
            .context(|| format!("cannot freeze {}", source.location))?;
    }
    work.check_globs(plan)?;
    // A lock needs no listing. It is checked before any request, so that an edited lock causes none.
    let locked = check_lock(plan, &mut work, &cache)?;
    let mut missing = work.look_up(&cache, 0..work.builder.count(), stop)?;
    if !cache.reserve(work.sizes(&missing))? {
        missing = make_room(engine, &cache, &mut work, missing, &**observer, stop)?;
    }
    drop(listing);

    cache.check_room(missing.len() as u64, work.total_size(&missing))?;
    engine.block_on(work.fetch(&missing, &cache, observer, stop))?;
    drop(missing);

    finish(plan, work, &cache, locked, lock_path)
}

fn check_lock(plan: &Plan, work: &mut Work<'_>, cache: &Freezing) -> Result<Option<Locked>> {
    let Some(claim) = &plan.claim else {
        return Ok(None);
    };
    let digests = work.builder.digests();
    let stated = claim.check(&digests)?;
    // A cache of format version 1 named its freezes by their contents alone.
    work.is_lock_proven =
        claim.is_own || cache.has_freeze(work.name(&digests)) || cache.has_freeze(digests.contents);
    Ok(Some(Locked { digests, stated }))
}

/// Evicts older freezes, and reserves room for this one. Returns the objects that are still missing.
fn make_room(
    engine: &Engine,
    cache: &Freezing,
    work: &mut Work<'_>,
    missing: Vec<usize>,
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Result<Vec<usize>> {
    let kept = || Runs::of(engine).freezes_of_conversations();
    let mut has_told = false;
    let while_waiting = || {
        if !has_told {
            observer.notice("waiting for other freezes, to clean the cache");
            has_told = true;
        }
        if stop.is_cancelled() {
            return Err(interrupted());
        }
        Ok(())
    };
    let cached = except(0..work.builder.count(), &missing);
    let cached = cached.map(|index| work.builder.listed(index));
    let room = cache.make_room(cached, work.sizes(&missing), &kept, while_waiting)?;

    // The freezes that this one has waited for may have fetched some of the same objects.
    let still_missing = work.look_up(cache, missing.iter().copied(), stop)?;
    let arrived = except(missing.into_iter(), &still_missing);
    let arrived = arrived.map(|index| work.builder.listed(index));
    room.reserve(arrived, work.sizes(&still_missing), &kept)?;
    Ok(still_missing)
}

/// The indices that are not in `sorted`.
fn except(indices: impl Iterator<Item = usize>, sorted: &[usize]) -> impl Iterator<Item = usize> {
    indices.filter(|index| sorted.binary_search(index).is_err())
}

/// Makes the manifest of inputs that are all in the cache, and pins them there.
fn finish(
    plan: &Plan,
    work: Work<'_>,
    cache: &Freezing,
    locked: Option<Locked>,
    lock_path: Option<&Path>,
) -> Result<Taken> {
    let digests = match &locked {
        Some(locked) => locked.digests,
        None => work.builder.digests(),
    };
    let urls = plan.sources.iter().map(|source| &source.url);
    let digest = LabelledDigest(digests.of_view(urls));
    let mut lock = None;
    if let Some(path) = lock_path {
        let mut new_lock = work.lock(cache, path)?;
        new_lock.digest = digest.to_string();
        lock = Some(new_lock);
    }

    let name = work.name(&digests);
    let manifest = work
        .builder
        .finish()
        .context(|| "cannot freeze the inputs")?;
    let shown_digest = match locked {
        Some(locked) => locked.stated,
        None => digest,
    };
    let summary = Inputs {
        digest: Some(shown_digest.to_string()),
        objects: manifest.len() as u64,
        bytes: manifest.bytes(),
    };
    let pin = cache.pin(name, &manifest)?;
    let snapshot = Snapshot {
        summary,
        manifest: Arc::new(manifest),
        checked_at: SystemTime::now(),
        pin,
    };
    Ok(Taken {
        snapshot,
        lock,
        secrets: work.secrets,
    })
}
