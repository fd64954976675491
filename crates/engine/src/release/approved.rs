//! The part of a sealed outbox that the rules let leave, in the order in which it does.

use std::collections::BTreeSet;
use std::io::Read;

use s3diode_store::{Baseline, Origin, Original, Question};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::{Fingerprint, Frozen};

use super::formats::{LogFile, Phase, SQLITE_MAGIC};
use crate::check::Checker;
use crate::receipt::{Change, Output, Progress, Receipt, Violation};
use crate::run::{cut_short, damaged_input};
use crate::{Held, Run};

/// Only [`Approved::new`] makes one, and every upload and delete comes from one.
pub struct Approved {
    pub held: Held,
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

impl Approved {
    pub fn new(run: &Run, only: Option<&[usize]>) -> Result<Self> {
        let receipt = &run.receipt;
        let checker = Checker::new(&receipt.record.destinations)?;
        let violations = receipt.violations(&checker, only);
        if let Some(Violation { url, message }) = violations.first() {
            let refused = count(violations.len(), "object");
            return Err(Error::new(format!(
                "the rules refuse {refused}, so nothing was sent; the first is {url}: {message}"
            ))
            .help("release a part that keeps to the rules with --only GLOB, or discard the run"));
        }
        if let Some(error) = receipt.doubt().filter(|_| only.is_none()) {
            return Err(error);
        }

        let held = Held::open(run.lock.dir(), &receipt.outputs)?;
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
                is_chosen: is_chosen(only, index),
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

fn is_chosen(only: Option<&[usize]>, index: usize) -> bool {
    only.is_none_or(|only| only.binary_search(&index).is_ok())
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

fn phase(held: &Held, index: usize, output: &Output, real: &str) -> Result<Phase> {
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

impl Receipt {
    /// What has left before, or has been tried, counts against the rules too.
    fn violations(&self, checker: &Checker<'_>, only: Option<&[usize]>) -> Vec<Violation> {
        let counts = |index| self.progress(index) != Progress::Waiting || is_chosen(only, index);
        let mut outputs = Vec::new();
        for (index, output) in self.outputs.iter().enumerate() {
            if counts(index) || output.attempted {
                outputs.push(output);
            }
        }
        let mut deletes = Vec::new();
        for (index, delete) in self.deletes.iter().enumerate() {
            if counts(self.outputs.len() + index) || delete.attempted {
                deletes.push(delete);
            }
        }
        checker.violations(&outputs, &deletes)
    }

    /// Why the results may be wrong. They then leave only by name.
    fn doubt(&self) -> Option<Error> {
        damaged_input(&self.record).or_else(|| cut_short(&self.outputs))
    }

    /// Whether this part could leave, as far as the run itself decides that.
    pub fn is_allowed(&self, only: Option<&[usize]>) -> bool {
        let is_whole = only.is_some() || self.doubt().is_none();
        is_whole
            && Checker::new(&self.record.destinations)
                .is_ok_and(|checker| self.violations(&checker, only).is_empty())
    }

    /// The outputs and deletes whose name below their place, or whose URL, matches one of the globs.
    pub fn matching(&self, globs: &[String]) -> Result<Vec<usize>> {
        let checker = Checker::new(&self.record.destinations)?;
        let mut found = Vec::new();
        for pattern in globs {
            let glob = s3diode_rules::glob(pattern)?.compile_matcher();
            let before = found.len();
            for (index, url) in self.urls().enumerate() {
                let is_match = match pattern.starts_with("s3://") {
                    true => glob.is_match(url.to_string()),
                    false => checker
                        .route(url)
                        .is_some_and(|route| glob.is_match(route.rule_name)),
                };
                if is_match {
                    found.push(index);
                }
            }
            if found.len() == before {
                return Err(Error::new(format!(
                    "no output of run {} matches {pattern}",
                    self.record.run
                ))
                .help(
                    "a glob is matched against the name below the output, and only ** crosses a /",
                ));
            }
        }
        found.sort_unstable();
        Ok(found)
    }
}
