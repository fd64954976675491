//! `released.bin`, which lets the progress of a release survive `kill -9`.
//!
//! After its header, the file has one byte, the *mark*, for each output and delete of the receipt.
//! Changing one byte is far cheaper than storing the whole receipt for each object that leaves.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use s3diode_store::files::{self, Durability};
use s3diode_store::{RunDir, spare};
use s3diode_types::{Context, Result};

use crate::receipt::{Progress, Receipt};

/// Starts the file, and carries the version of its format.
const HEADER: &[u8] = b"s3diode released 1\n";

/// The progress is still what the stored receipt says.
const UNMARKED: u8 = 0;
const RELEASED: u8 = 1;
const MAYBE: u8 = 2;
const WAITING: u8 = 3;

/// A receipt during its release. Each step is noted both in the receipt and in the file.
pub(crate) struct Marks<'a> {
    pub receipt: &'a mut Receipt,
    file: File,
    path: PathBuf,
}

impl<'a> Marks<'a> {
    pub fn create(dir: &RunDir, receipt: &'a mut Receipt) -> Result<Self> {
        let path = path(dir);
        let file = create_file(&path, receipt.changes()).context(|| cannot_write(&path))?;
        Ok(Self {
            receipt,
            file,
            path,
        })
    }

    /// Notes the progress of the change at this index of the receipt. The mark survives the death of
    /// this process at once, and a power cut only after [`Self::sync`].
    pub fn set(&mut self, index: usize, progress: Progress) -> Result<()> {
        self.receipt.set_progress(index, progress);
        let mark = match progress {
            Progress::Released => RELEASED,
            Progress::Maybe => MAYBE,
            Progress::Waiting => WAITING,
        };
        let offset = (HEADER.len() + index) as u64;
        let written = self.file.write_all_at(&[mark], offset);
        written.context(|| cannot_write(&self.path))
    }

    /// Waits until the marks are on the disk. Call it before a change that is marked
    /// [`Progress::Maybe`] can take effect.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().context(|| cannot_write(&self.path))
    }
}

/// Writes the file in full, so that no later mark needs room on the disk.
fn create_file(path: &Path, changes: usize) -> io::Result<File> {
    // An earlier release may have left marks that it could not store in the lists, and they still count.
    if let Some(earlier) = files::if_present(fs::read(path))?
        && earlier.starts_with(HEADER)
        && earlier.len() >= HEADER.len() + changes
    {
        return File::options().write(true).open(path);
    }
    // A run without changes has no progress to lose, and need not wait for the disk.
    let durability = if changes == 0 {
        Durability::Lazy
    } else {
        Durability::Synced
    };
    let mut contents = HEADER.to_vec();
    contents.resize(HEADER.len() + changes, UNMARKED);
    spare::replace(path, durability, 0, |out| out.write_all(&contents))?;
    File::options().write(true).open(path)
}

/// Adds to a stored receipt the progress of a release that is under way, or whose process has died.
pub(crate) fn apply(dir: &RunDir, receipt: &mut Receipt) -> Result<()> {
    let Some(contents) = files::if_present(fs::read(path(dir)))? else {
        return Ok(());
    };
    let Some(marks) = contents.strip_prefix(HEADER) else {
        return Ok(());
    };
    for (index, mark) in marks.iter().enumerate() {
        match *mark {
            RELEASED => receipt.set_progress(index, Progress::Released),
            MAYBE => receipt.set_progress(index, Progress::Maybe),
            WAITING => receipt.set_progress(index, Progress::Waiting),
            _ => {}
        }
    }
    Ok(())
}

/// Keeps disk space for the marks of this many changes.
pub(super) fn reserve(dir: &RunDir, changes: usize) -> io::Result<()> {
    spare::reserve(&path(dir), (HEADER.len() + changes) as u64)
}

/// Removes the marks, and keeps their disk space for the next release.
pub(crate) fn remove(dir: &RunDir) -> Result<()> {
    Ok(spare::recycle(&path(dir))?)
}

pub(super) fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("released.bin")
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
