//! `inputs.json`: the places that a run could read, stored for its reviewer.
//!
//! The receipt has only the totals and the digest of the inputs. No decision rests on this list.

use std::path::PathBuf;

use s3diode_config::Source;
use s3diode_store::files::Durability;
use s3diode_store::{Format, Manifest, RunDir};
use s3diode_types::{Result, RunId};
use serde::{Deserialize, Serialize};

use crate::engine::Engine;

const FORMAT: Format = Format {
    kind: "input-list",
    version: 1,
};
const MAX_PLACES: usize = 100;
const MAX_OBJECTS_PER_PLACE: usize = 20;

/// The first inputs and updated places of a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct InputList {
    pub places: Vec<InputPlace>,
    pub unlisted_places: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InputPlace {
    /// The real URL or path.
    pub location: String,
    /// Where the code saw the place.
    pub url: String,
    pub is_update: bool,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// The URL and the size of each of the first frozen objects. The names are hostile text.
    pub first_objects: Vec<(String, u64)>,
    pub has_more_objects: bool,
}

/// Stores the list of a new run. A reviewer is told if the list is missing, so a failure stops no run.
pub fn save(dir: &RunDir, sources: &[Source], manifest: &Manifest) {
    if sources.is_empty() {
        return;
    }
    let mut places = Vec::new();
    for source in sources.iter().take(MAX_PLACES) {
        places.push(describe(source, manifest));
    }
    let list = InputList {
        unlisted_places: sources.len() - places.len(),
        places,
    };
    let _ = FORMAT.save(&path(dir), list, Durability::Lazy);
}

fn describe(source: &Source, manifest: &Manifest) -> InputPlace {
    let mut objects = manifest.within(&source.url);
    let mut first_objects = Vec::new();
    for object in objects.by_ref().take(MAX_OBJECTS_PER_PLACE) {
        first_objects.push((format!("s3://{}", object.path), object.size));
    }
    InputPlace {
        location: source.location.to_string(),
        url: source.url.to_string(),
        is_update: source.is_update,
        include: source.include.clone(),
        exclude: source.exclude.clone(),
        first_objects,
        has_more_objects: objects.next().is_some(),
    }
}

impl Engine {
    /// The places that a run could read, if it has any and their list was stored.
    pub fn input_list(&self, id: &RunId) -> Result<Option<InputList>> {
        FORMAT.load(&path(&self.folders.get(id)))
    }
}

fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("inputs.json")
}
