//! The changes of a sealed outbox, in the order in which they leave.

use std::collections::BTreeSet;
use std::io::Read;

use s3diode_store::{Baseline, Origin, Original, Question};
use s3diode_types::{Context, Result};
use s3diode_upstream::{Fingerprint, Frozen};

use super::review::Review;
use crate::receipt::{Change, Output};
use crate::seal::Checker;
use crate::storage::{HeldOutputs, Run};
use crate::table_formats::{LogFile, Phase, SQLITE_MAGIC};

/// Every upload and delete of a release comes from this list.
pub struct Changes {
    pub held: HeldOutputs,
    pub baseline: Baseline,
    /// Every change of the run, by phase and then by name.
    items: Vec<Item>,
}

pub struct Item {
    /// In the receipt.
    pub index: usize,
    pub destination: usize,
    /// Below its destination.
    pub name: String,
    /// `bucket/key`, as the code sees it.
    pub path: String,
    /// Its URL or path at the destination.
    pub real: String,
    pub phase: Phase,
    /// `None` for a delete.
    pub output: Option<Output>,
    /// What an updated place had under this name.
    pub frozen: Option<Frozen>,
    pub origin: Origin,
    is_chosen: bool,
}

impl Changes {
    pub fn of(run: &Run, review: &Review) -> Result<Self> {
        let receipt = &run.receipt;
        let checker = Checker::new(&receipt.record.destinations)?;
        let held = HeldOutputs::open(run.dir(), &receipt.outputs)?;
        let baseline = run.baseline()?;
        let mut items = Vec::new();
        for (index, url) in receipt.urls().enumerate() {
            // Without a route it is a violation, and so it is not chosen.
            let Some(route) = checker.route(url) else {
                continue;
            };
            let real = receipt.record.destinations[route.destination]
                .location
                .describe(route.name);
            let output = receipt.outputs.get(index);
            let object = held
                .sealed
                .as_ref()
                .and_then(|sealed| sealed.objects().get(index));
            items.push(Item {
                index,
                destination: route.destination,
                name: route.name.to_owned(),
                path: url.path(),
                phase: output.map_or(Ok(Phase::Deletes), |output| {
                    phase(&held, index, output, &real)
                })?,
                real,
                output: output.cloned(),
                frozen: baseline.objects.get(&url.path()).map(frozen),
                origin: object.map_or(Origin::Request, |object| object.origin.clone()),
                is_chosen: review.chooses(index),
            });
        }
        // By name, `v10` would come before `v9`.
        items.sort_by_key(|item| (item.phase, item.commit().map(|commit| commit.version)));
        Ok(Self {
            held,
            baseline,
            items,
        })
    }

    /// What this release may send.
    pub fn chosen(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.is_chosen)
    }

    /// Also the changes that this release leaves out. They are for judging, and never for a request.
    pub fn all(&self) -> &[Item] {
        &self.items
    }

    pub fn asked(&self) -> impl Iterator<Item = &Question> {
        self.held.sealed.iter().flat_map(|sealed| sealed.asked())
    }

    /// The paths that the code has written at one destination.
    pub fn written(&self, destination: usize) -> BTreeSet<&str> {
        let writes = self
            .items
            .iter()
            .filter(|item| item.destination == destination && item.output.is_some());
        writes.map(|item| item.path.as_str()).collect()
    }
}

impl Item {
    /// `None` for a delete.
    pub fn contents(&self) -> Option<Fingerprint> {
        let output = self.output.as_ref()?;
        Some(Fingerprint {
            size: output.bytes,
            sha256: output.sha256,
            content_encoding: output.content_encoding.clone(),
        })
    }

    pub fn commit(&self) -> Option<LogFile<'_>> {
        LogFile::of(&self.real).filter(|_| self.phase == Phase::Commits)
    }

    pub fn cannot(&self) -> String {
        format!(
            "cannot {} {}",
            if self.output.is_some() {
                "release"
            } else {
                "delete"
            },
            self.real
        )
    }
}

fn frozen(original: &Original) -> Frozen {
    let Original {
        size,
        sha256,
        etag,
        content_encoding,
    } = original.clone();
    Frozen {
        etag,
        contents: Fingerprint {
            size,
            sha256,
            content_encoding,
        },
    }
}

fn phase(held: &HeldOutputs, index: usize, output: &Output, real: &str) -> Result<Phase> {
    let phase = match output.change {
        None => return Ok(Phase::of(real, false)),
        Some(Change::Unchanged) => return Ok(Phase::Unchanged),
        Some(change) => Phase::of(real, change == Change::Replaced),
    };
    // A SQLite file in an updated place may be the catalog of its tables. Its pages have 512 bytes or a multiple.
    if phase <= Phase::ReplacedData && output.bytes > 0 && output.bytes.is_multiple_of(512) {
        let mut magic = [0; SQLITE_MAGIC.len()];
        held.read_unverified(index, output)?
            .read_exact(&mut magic)
            .context(|| format!("cannot read {}", output.url))?;
        if magic == *SQLITE_MAGIC {
            return Ok(Phase::Pointers);
        }
    }
    Ok(phase)
}
