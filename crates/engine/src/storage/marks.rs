//! `released.bin`: a byte for each output and delete, which lets the progress of a release survive `kill -9`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use s3diode_store::RunDir;
use s3diode_store::files::{self, Durability};
use s3diode_types::{Context, Result};

use crate::receipt::{Progress, Receipt};

/// Starts the file, and carries its version.
const HEADER: &[u8] = b"s3diode released 1\n";
// A zero leaves standing what `outputs.json` says.
const RELEASED: u8 = 1;
const MAYBE: u8 = 2;
const WAITING: u8 = 3;

/// A receipt during its release. Each step is noted in both.
pub(crate) struct Marks<'a> {
    pub receipt: &'a mut Receipt,
    file: File,
    path: PathBuf,
}

impl<'a> Marks<'a> {
    pub fn create(dir: &RunDir, receipt: &'a mut Receipt) -> Result<Self> {
        let path = path(dir);
        let durability = if receipt.changes() == 0 {
            Durability::Lazy
        } else {
            Durability::Synced
        };
        let create = || {
            // Written in full, so that no later mark needs room on the disk.
            let marks = vec![0; receipt.changes()];
            files::replace(&path, durability, |out| {
                out.write_all(&[HEADER, &marks].concat())
            })?;
            File::options().write(true).open(&path)
        };
        let file = create().context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            receipt,
            file,
            path,
        })
    }

    pub fn set(&mut self, index: usize, progress: Progress) -> Result<()> {
        self.receipt.set_progress(index, progress);
        let mark = match progress {
            Progress::Released => RELEASED,
            Progress::Maybe => MAYBE,
            Progress::Waiting => WAITING,
        };
        let written = self
            .file
            .write_all_at(&[mark], (HEADER.len() + index) as u64);
        written.context(|| format!("cannot write {}", self.path.display()))
    }

    /// Call it before anything that is marked [`Progress::Maybe`] is sent.
    pub fn sync(&self) -> Result<()> {
        self.file
            .sync_data()
            .context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Adds what a release that is under way, or has died, has noted.
pub(crate) fn apply(dir: &RunDir, receipt: &mut Receipt) -> Result<()> {
    let marks = files::if_present(fs::read(path(dir)))?.unwrap_or_default();
    for (index, mark) in marks
        .strip_prefix(HEADER)
        .unwrap_or_default()
        .iter()
        .enumerate()
    {
        match *mark {
            RELEASED => receipt.set_progress(index, Progress::Released),
            MAYBE => receipt.set_progress(index, Progress::Maybe),
            WAITING => receipt.set_progress(index, Progress::Waiting),
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn remove(dir: &RunDir) -> Result<()> {
    files::if_present(fs::remove_file(path(dir)))?;
    Ok(())
}

fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("released.bin")
}
