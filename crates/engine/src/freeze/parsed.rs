//! Starting from a large lock without parsing it, if the cache has its manifest and all its objects.
//!
//! This makes every check that the ordinary freeze makes. If any check fails, the ordinary freeze
//! follows, and either mends the cache or says what is wrong.

use std::iter;

use s3diode_config::{Claim, Objects, Plan, Source};
use s3diode_store::{Freezing, Manifest, Pin};
use s3diode_types::{Digest, LabelledDigest, Location, Sha256};
use s3diode_upstream::CancellationToken;

use super::work::{PlaceOfInput, freeze_name};
use crate::engine::Engine;

/// A lock with fewer objects is parsed in a few milliseconds.
pub const LEAST_OBJECTS: usize = 1000;

/// A lock whose manifest is worth keeping in the cache.
pub struct LargeLock<'a> {
    /// The name of the manifest in the cache.
    pub key: Digest,
    claim: &'a Claim,
    sources: &'a [Source],
    places: Vec<PlaceOfInput>,
}

/// The inputs of a lock, which are pinned and whole.
pub struct Found {
    pub manifest: Manifest,
    pub digest: LabelledDigest,
    pub pin: Pin,
}

impl<'a> LargeLock<'a> {
    /// Sends no request.
    pub fn of(engine: &Engine, plan: &'a Plan) -> Option<Self> {
        let claim = plan.claim.as_ref()?;
        if plan.stage.is_some() || !claim.covers_everything() {
            return None;
        }
        // Only the ordinary freeze checks that no other input holds what one input excludes.
        let has_excludes = plan.sources.iter().any(|source| !source.exclude.is_empty());
        if has_excludes && plan.sources.len() > 1 {
            return None;
        }
        let mut lists = Vec::new();
        for source in &plan.sources {
            lists.push(source.pinned.clone()?);
        }
        if lists.iter().map(Objects::count).sum::<usize>() < LEAST_OBJECTS {
            return None;
        }
        let mut places = Vec::new();
        for source in &plan.sources {
            let remote = engine.remote(&source.location, &source.access);
            places.push(PlaceOfInput::new(source, &remote));
        }
        Some(Self {
            key: key(&places, &lists)?,
            claim,
            sources: &plan.sources,
            places,
        })
    }

    pub fn find(&self, cache: &Freezing, stop: &CancellationToken) -> Option<Found> {
        // A cache that is over its cap needs an eviction, which only the ordinary freeze makes.
        let is_within_cap = cache.reserve(iter::empty()).ok()?;
        if !is_within_cap {
            return None;
        }
        let manifest = cache.load_parsed(self.key)?;
        let (digests, is_plain) = rayon::join(
            || manifest.digests(),
            || {
                self.sources
                    .iter()
                    .all(|source| is_plain(source, &manifest))
            },
        );
        // The lock's digest vouches for the stored manifest, so a damaged manifest ends here.
        let digest = self.claim.check(&digests).ok()?;
        // Only a finished freeze of this name proves that these contents came from these places.
        let name = freeze_name(&digests, self.places.clone());
        if !is_plain || !cache.has_freeze(name) {
            return None;
        }
        let pin = cache.pin(name, &manifest).ok()?;
        if !cache.holds_all(&manifest, &|| stop.is_cancelled()) {
            return None;
        }
        Some(Found {
            manifest,
            digest,
            pin,
        })
    }
}

/// Changes with every byte of the objects' lines, so an edited lock is parsed, and then refused.
pub fn key(places: &[PlaceOfInput], lists: &[Objects]) -> Option<Digest> {
    if places.len() != lists.len() {
        return None;
    }
    let mut key = Sha256::default();
    for (place, objects) in places.iter().zip(lists) {
        key.field(&place.root);
        key.field(&place.address);
        key.field(objects.fingerprint()?.0);
    }
    Some(key.finish())
}

/// False if the input has an object that this run must refuse, or a file of secrets to tell of.
fn is_plain(source: &Source, manifest: &Manifest) -> bool {
    let root = source.url.path();
    for input in manifest.from(&root) {
        let Some(name) = input.path.strip_prefix(&root) else {
            break;
        };
        if source.filter.leaves_out(name) || source.filter.excludes(name) {
            return false;
        }
        if let Location::Folder(folder) = &source.location
            && source.filter.secret(folder, name).is_some()
        {
            return false;
        }
    }
    true
}
