//! The disk space that runs take, kept so that it can be read in one system call.
//!
//! ```text
//! footprints/RUN      one run's folder and its work files
//! footprints/total    the sum of the other files
//! ```
//!
//! A freeze needs the total, and cannot measure the runs itself: their code chose how many files they
//! have, and S3 would see how long the measuring took. So the process that has a run keeps that run's
//! footprint up to date.
//!
//! Each file is empty, and its length is a number of blocks. Changing a length needs no free space,
//! and a reader needs no flock. The footprints only steer eviction, so a failure to store one stops
//! no run. `s3diode gc` sets right what a crash or an earlier s3diode has left wrong.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use s3diode_types::RunId;
use walkdir::WalkDir;

use crate::files;
use crate::home::Home;

const BLOCK_BYTES: u64 = 4096;
/// The unit in which `stat` counts the blocks of a file.
const STAT_BLOCK_BYTES: u64 = 512;
/// Growth is stored in steps of this many blocks, so that few writes pay for that.
const STEP_BLOCKS: u64 = 64;

/// The footprints of all runs.
#[derive(Clone, Debug)]
pub struct Footprints {
    state: PathBuf,
}

/// The footprint of one run.
#[derive(Clone, Debug)]
pub struct Footprint {
    all: Footprints,
    run: RunId,
}

/// Follows the size of a run's files while they are written.
#[derive(Debug, Default)]
pub struct Growth {
    footprint: OnceLock<Footprint>,
    /// The change, in blocks, that the footprint does not have yet.
    unstored: Mutex<i64>,
}

/// Writes one new file, and adds the file to a footprint as it grows.
#[derive(Debug)]
pub struct Counted<'a, W> {
    out: &'a mut W,
    growth: &'a Growth,
    bytes: u64,
}

impl Footprints {
    pub fn of(home: &Home) -> Self {
        Self {
            state: home.state.clone(),
        }
    }

    pub fn get(&self, run: &RunId) -> Footprint {
        Footprint {
            all: self.clone(),
            run: run.clone(),
        }
    }

    /// What all runs take. The cost of this call does not depend on the runs.
    pub(crate) fn total_bytes(&self) -> u64 {
        length(&self.total_path()).saturating_mul(BLOCK_BYTES)
    }

    /// Measures every run afresh. `runs` are the runs that have a folder.
    pub fn recount(&self, runs: &[RunId]) -> io::Result<()> {
        for run in runs {
            self.get(run).measure();
        }
        for (run, _) in self.stored()? {
            if !self.run_folder(&run).exists() {
                self.get(&run).measure();
            }
        }
        let total = self.open_total()?;
        let blocks = self.stored()?.iter().map(|(_, path)| length(path)).sum();
        total.set_len(blocks)
    }

    /// Each run that has a stored footprint, with the path of that footprint.
    fn stored(&self) -> io::Result<Vec<(RunId, PathBuf)>> {
        let mut stored = Vec::new();
        for path in files::children(&self.folder())? {
            if path != self.total_path()
                && let Some(run) = files::parse_name(&path)
            {
                stored.push((run, path));
            }
        }
        Ok(stored)
    }

    /// The file comes with an exclusive flock, which every change to a footprint needs.
    fn open_total(&self) -> io::Result<File> {
        if !self.folder().exists() {
            files::create_dirs(&self.folder())?;
        }
        let total = open(&self.total_path())?;
        total.lock()?;
        Ok(total)
    }

    fn folder(&self) -> PathBuf {
        self.state.join("footprints")
    }

    fn total_path(&self) -> PathBuf {
        self.folder().join("total")
    }

    fn run_folder(&self, run: &RunId) -> PathBuf {
        self.state.join("runs").join(run.as_str())
    }
}

impl Footprint {
    /// Measures the run, and stores the result. This takes longer the more files the run has, so it
    /// must not come before a request that belongs to another run.
    pub fn measure(&self) {
        let work_files = self.all.state.join("work").join(self.run.as_str());
        let bytes = disk_bytes(&self.all.run_folder(&self.run)) + disk_bytes(&work_files);
        let blocks = bytes.div_ceil(BLOCK_BYTES);
        if blocks != length(&self.path()) {
            let _ = self.change(|_| blocks);
        }
    }

    fn change(&self, new_blocks: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let total = self.all.open_total()?;
        let old = length(&self.path());
        let new = new_blocks(old);
        if new == 0 {
            files::if_present(fs::remove_file(self.path()))?;
        } else {
            open(&self.path())?.set_len(new)?;
        }
        let of_other_runs = total.metadata()?.len().saturating_sub(old);
        total.set_len(of_other_runs.saturating_add(new))
    }

    fn path(&self) -> PathBuf {
        self.all.folder().join(self.run.as_str())
    }
}

impl Growth {
    pub fn of(footprint: Footprint) -> Self {
        let growth = Self::default();
        growth.report_to(footprint);
        growth
    }

    pub fn count<'a, W>(&'a self, out: &'a mut W) -> Counted<'a, W> {
        Counted {
            out,
            growth: self,
            bytes: 0,
        }
    }

    /// Names the footprint that gets the changes.
    pub fn report_to(&self, footprint: Footprint) {
        let _ = self.footprint.set(footprint);
    }

    /// Notes that the size of one file has changed. A file that is not there has the size 0.
    pub fn resize(&self, old_bytes: u64, new_bytes: u64) {
        let change = blocks_of(new_bytes) - blocks_of(old_bytes);
        if change == 0 {
            return;
        }
        self.add(change, STEP_BLOCKS);
    }

    /// Stores the change that is left, although it is less than a step.
    pub(crate) fn finish(self) {
        self.add(0, 1);
    }

    fn add(&self, change: i64, least_step: u64) {
        let Some(footprint) = self.footprint.get() else {
            return;
        };
        let mut unstored = self.unstored.lock().unwrap_or_else(PoisonError::into_inner);
        *unstored += change;
        if unstored.unsigned_abs() >= least_step {
            let step = std::mem::take(&mut *unstored);
            let _ = footprint.change(|blocks| blocks.saturating_add_signed(step));
        }
    }
}

impl<W> Counted<'_, W> {
    /// Notes that the file is about to be emptied or removed, and returns its writer.
    pub fn take_back(&mut self) -> &mut W {
        self.growth.resize(self.bytes, 0);
        self.bytes = 0;
        self.out
    }
}

impl<W: Write> Write for Counted<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        let size = self.bytes + written as u64;
        self.growth.resize(self.bytes, size);
        self.bytes = size;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn blocks_of(bytes: u64) -> i64 {
    // The quotient has at most 53 bits.
    bytes.div_ceil(BLOCK_BYTES) as i64
}

/// The disk space of a file, or of a folder and all in it. What is missing takes none.
fn disk_bytes(path: &Path) -> u64 {
    let mut bytes = 0;
    for entry in WalkDir::new(path).into_iter().flatten() {
        if let Ok(metadata) = entry.metadata() {
            bytes += metadata.blocks() * STAT_BLOCK_BYTES;
        }
    }
    bytes
}

pub(crate) fn length(path: &Path) -> u64 {
    match fs::metadata(path) {
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}

fn open(path: &Path) -> io::Result<File> {
    files::private().create(true).truncate(false).open(path)
}
