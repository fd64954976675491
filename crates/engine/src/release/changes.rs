//! The changes of a sealed outbox, in the order in which they leave.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use s3diode_store::{Origin, Original, Originals, Question};
use s3diode_types::{Context, Result};
use s3diode_upstream::{Fingerprint, FrozenObject};

use super::review::Review;
use crate::receipt::{Change, Output};
use crate::seal::Checker;
use crate::storage::{HeldOutputs, Run};
use crate::table_formats::{LogFile, MAX_VACUUM_COMMIT_BYTES, Phase, SQLITE_MAGIC, records_vacuum};

/// A SQLite file consists of whole pages, and the size of a page is a multiple of this.
const SMALLEST_SQLITE_PAGE: u64 = 512;

/// Every upload and delete of a release comes from this list.
pub struct Changes {
    pub held: Arc<HeldOutputs>,
    /// What the updated places held at the freeze.
    pub originals: Originals,
    /// Every change of the run, by phase. Within a phase, commits are sorted by version and other
    /// items by name.
    items: Vec<Item>,
}

/// One upload or one delete.
pub struct Item {
    /// The item's index in the receipt, which counts the outputs and then the deletes.
    pub index: usize,
    /// The index of the item's destination in the run's record.
    pub destination: usize,
    /// The object's name below its destination.
    pub name: String,
    /// The object's `bucket/key`, as the code sees it.
    pub path: String,
    /// The object's real URL or local path at the destination.
    pub real: String,
    pub phase: Phase,
    /// What is to be uploaded. `None` for a delete.
    pub output: Option<Output>,
    /// What an updated place held under this name at the freeze.
    pub frozen: Option<FrozenObject>,
    /// Whether the code wrote the object by a request or as a file. A delete counts as a request.
    pub origin: Origin,
    /// The item is the commit of a vacuum, in a table of which only one snapshot was frozen.
    pub is_vacuum: bool,
    /// False for an item that `--only` leaves out of this release.
    is_chosen: bool,
}

impl Changes {
    pub fn of(run: &Run, review: &Review) -> Result<Self> {
        let receipt = &run.receipt;
        let destinations = &receipt.record.destinations;
        let checker = Checker::new(destinations)?;
        let held = HeldOutputs::open(run.dir(), &receipt.outputs)?;
        let originals = run.originals()?;
        let mut items = Vec::new();
        for (index, url) in receipt.urls().enumerate() {
            // A URL outside every destination is a violation, so the review cannot have chosen it.
            let Some(route) = checker.route(url) else {
                continue;
            };
            let path = url.path();
            let location = &destinations[route.destination].location;
            let real = location.describe(route.name);
            let output = receipt.outputs.get(index);
            let phase = match output {
                Some(output) => phase_of_upload(&held, index, output, &real)?,
                None => Phase::Deletes,
            };
            let is_table_commit = destinations[route.destination].table && phase == Phase::Commits;
            let is_vacuum = match output {
                Some(output) if is_table_commit => is_vacuum(&held, index, output)?,
                _ => false,
            };
            let frozen = originals.objects.get(&path).map(as_frozen);
            items.push(Item {
                index,
                destination: route.destination,
                name: route.name.to_owned(),
                path,
                real,
                phase,
                output: output.cloned(),
                frozen,
                origin: origin_of(&held, index),
                is_vacuum,
                is_chosen: review.chooses(index),
            });
        }
        // The receipt is sorted by name, and this sort is stable. Commits need their versions,
        // because by name `v10` would come before `v9`.
        items.sort_by_key(|item| (item.phase, item.commit().map(|commit| commit.version)));
        Ok(Self {
            held: Arc::new(held),
            originals,
            items,
        })
    }

    /// The items that this release may send.
    pub fn chosen(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.is_chosen)
    }

    /// Every item, chosen or not. An item that is not chosen may be judged, but must never cause a
    /// request, since the rules have not approved its name.
    pub fn all(&self) -> &[Item] {
        &self.items
    }

    /// Every item of one destination, chosen or not. The warning on [`Self::all`] applies.
    pub fn at(&self, destination: usize) -> impl Iterator<Item = &Item> {
        let items = self.items.iter();
        items.filter(move |item| item.destination == destination)
    }

    /// The questions that the code has asked the gateway about its destinations.
    pub fn asked(&self) -> impl Iterator<Item = &Question> {
        self.held.sealed.iter().flat_map(|sealed| sealed.asked())
    }

    /// The paths that the code has written at one destination.
    pub fn written(&self, destination: usize) -> BTreeSet<&str> {
        let uploads = self.at(destination).filter(|item| !item.is_delete());
        uploads.map(|item| item.path.as_str()).collect()
    }
}

impl Item {
    pub fn is_delete(&self) -> bool {
        self.output.is_none()
    }

    /// The number of bytes to upload. `None` for a delete.
    pub fn size(&self) -> Option<u64> {
        self.output.as_ref().map(|output| output.bytes)
    }

    /// What identifies the contents to upload. `None` for a delete.
    pub fn contents(&self) -> Option<Fingerprint> {
        let output = self.output.as_ref()?;
        Some(Fingerprint {
            size: output.bytes,
            sha256: output.sha256,
            content_encoding: output.content_encoding.clone(),
        })
    }

    /// The commit file of a table that this item uploads, if it uploads one.
    pub fn commit(&self) -> Option<LogFile<'_>> {
        if self.phase != Phase::Commits {
            return None;
        }
        LogFile::of(&self.real)
    }

    /// Whether this item uploads the first commit of a table.
    pub fn starts_table(&self) -> bool {
        self.commit().is_some_and(|commit| commit.starts_table)
    }

    /// The words with which an error about this item begins.
    pub fn cannot(&self) -> String {
        let verb = if self.is_delete() {
            "delete"
        } else {
            "release"
        };
        format!("cannot {verb} {}", self.real)
    }
}

pub fn as_frozen(original: &Original) -> FrozenObject {
    FrozenObject {
        etag: original.etag.clone(),
        contents: Fingerprint {
            size: original.size,
            sha256: original.sha256,
            content_encoding: original.content_encoding.clone(),
        },
    }
}

fn origin_of(held: &HeldOutputs, index: usize) -> Origin {
    if let Some(sealed) = &held.sealed
        && let Some(object) = sealed.objects().get(index)
    {
        return object.origin.clone();
    }
    Origin::Request
}

fn phase_of_upload(held: &HeldOutputs, index: usize, output: &Output, real: &str) -> Result<Phase> {
    // Only an object in an updated place has a `change`.
    let Some(change) = output.change else {
        return Ok(Phase::of(real, false));
    };
    if change == Change::Unchanged {
        return Ok(Phase::Unchanged);
    }
    let phase = Phase::of(real, change == Change::Replaced);
    // A SQLite file in an updated place may be the catalog of the tables there, whatever its name.
    // It then has to follow the files that it names.
    let is_data = matches!(phase, Phase::Data | Phase::ReplacedData);
    if is_data && is_sqlite(held, index, output)? {
        return Ok(Phase::Pointers);
    }
    Ok(phase)
}

fn is_vacuum(held: &HeldOutputs, index: usize, output: &Output) -> Result<bool> {
    if output.bytes > MAX_VACUUM_COMMIT_BYTES {
        return Ok(false);
    }
    let mut commit = Vec::new();
    held.read_unverified(index, output)?
        .take(MAX_VACUUM_COMMIT_BYTES)
        .read_to_end(&mut commit)
        .context(|| format!("cannot read {}", output.url))?;
    Ok(records_vacuum(&commit))
}

fn is_sqlite(held: &HeldOutputs, index: usize, output: &Output) -> Result<bool> {
    // The size rules out most objects without a read.
    if output.bytes == 0 || !output.bytes.is_multiple_of(SMALLEST_SQLITE_PAGE) {
        return Ok(false);
    }
    let mut magic = [0; SQLITE_MAGIC.len()];
    held.read_unverified(index, output)?
        .read_exact(&mut magic)
        .context(|| format!("cannot read {}", output.url))?;
    Ok(magic == *SQLITE_MAGIC)
}
