//! Finding the copies that a stage already has.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use s3diode_store::StagedCopy;
use s3diode_types::{Error, Location, Result};
use s3diode_upstream::{Listed, Stage};

use crate::freeze::work::Work;
use crate::stage::{Entry, Label, Names, REUSE_COPIES_FOR};

/// One object of the freeze, and its newest copy.
pub struct Sought {
    /// The object's index in the manifest.
    pub index: usize,
    pub stem: String,
    pub found: Option<Found>,
}

/// A copy that is still as it was made.
pub struct Found {
    pub copy: StagedCopy,
    pub label: Option<Label>,
    /// Seconds since the epoch.
    made: i64,
}

impl Found {
    /// Whether the copy could expire during a run.
    pub fn is_old(&self) -> bool {
        let age = Timestamp::now().as_second().saturating_sub(self.made);
        age > REUSE_COPIES_FOR.as_secs().cast_signed()
    }
}

/// The stem for one version of the object with this index.
pub fn stem_of(work: &Work<'_>, index: usize, object: &Listed, names: &Names) -> Result<String> {
    let listing = work.listing_of(index);
    let Location::S3(url) = &listing.source.location else {
        return Err(Error::bug("a local folder on a stage"));
    };
    let path = url.join(&object.name).path();
    Ok(names.stem(listing.remote.server_name()?, &path, object))
}

/// Lists the part of the stage in which copies of these objects can be. They are all of one input.
pub async fn find(
    work: &Work<'_>,
    indices: &[usize],
    stage: &Stage,
    names: &Names,
) -> Result<Vec<Sought>> {
    let mut all = Vec::new();
    for &index in indices {
        all.push(Sought {
            index,
            stem: stem_of(work, index, &work.object(index), names)?,
            found: None,
        });
    }
    let Some(start) = common_start(&all) else {
        return Ok(all);
    };

    let mut positions = HashMap::new();
    for (position, sought) in all.iter().enumerate() {
        positions.insert(sought.stem.as_str(), position);
    }
    let mut copies = Vec::new();
    let mut labels = Vec::new();
    let mut witnesses = HashSet::new();
    let visit = |object: Listed| match Entry::of(&object.name) {
        Some(Entry::Copy { stem, label }) => {
            if let Some(&position) = positions.get(stem) {
                copies.push((position, label, object));
            }
        }
        Some(Entry::Label { stem, label }) => {
            if let Some(&position) = positions.get(stem) {
                labels.push((position, label));
            }
        }
        Some(Entry::Witness { stem }) if positions.contains_key(stem) => {
            witnesses.insert(object.name);
        }
        _ => {}
    };
    stage.list(start, visit).await?;

    for (position, label, object) in copies {
        let sought = &mut all[position];
        let input = work.builder.listed(sought.index);
        // A copy that has been overwritten has neither its source's ETag nor a witness.
        let is_as_made = object.version == input.etag
            || witnesses.contains(&names.witness(&object.name, &object.version));
        let is_readable = object.size == input.size && object.expected_refusal.is_none();
        let is_newest = sought
            .found
            .as_ref()
            .is_none_or(|other| other.made < object.modified);
        if is_as_made && is_readable && is_newest {
            let copy = StagedCopy {
                name: object.name.into(),
                etag: object.version.into(),
            };
            sought.found = Some(Found {
                copy,
                label,
                made: object.modified,
            });
        }
    }
    for (position, label) in labels {
        let sought = &mut all[position];
        let revision = work.object(sought.index).revision;
        if let Some(found) = &mut sought.found
            && names.is_label_of(&label, &sought.stem, revision)
        {
            found.label = Some(label);
        }
    }
    Ok(all)
}

/// The longest text with which every stem starts. Stems are ASCII.
fn common_start(all: &[Sought]) -> Option<&str> {
    let mut start = all.first()?.stem.as_str();
    for sought in all {
        let pairs = start.bytes().zip(sought.stem.bytes());
        let length = pairs.take_while(|(one, other)| one == other).count();
        start = &start[..length];
    }
    Some(start)
}
