//! One folder for each run, and the flock that says a process is working on it.
//!
//! A reader takes that flock too, to find out whether the run's process has died, and to recover
//! the run. It holds a second flock, the *reader's flock*, all that time. That tells whoever finds
//! the run taken that trying again is worthwhile. Nothing here waits, since a recovery can take
//! minutes and a reader can be suspended.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Result, RunId};

use crate::footprint::{Footprint, Footprints};
use crate::home::Home;
use crate::{files, outbox};

#[derive(Clone, Debug)]
pub struct RunFolders {
    root: PathBuf,
    footprints: Footprints,
}

impl RunFolders {
    pub fn open(home: &Home) -> Result<Self> {
        let root = home.state.join("runs");
        files::own_dir(&home.state)?;
        files::own_dir(&root)?;
        Ok(Self {
            root,
            footprints: Footprints::of(home),
        })
    }

    pub fn create(&self, id: &RunId) -> Result<RunFlock> {
        let dir = self.get(id);
        let create = || -> io::Result<File> {
            fs::DirBuilder::new().mode(0o700).create(&dir.path)?;
            let file = File::open(&dir.path)?;
            file.lock()?;
            Ok(file)
        };
        let file = create().context(|| format!("cannot create {}", dir.path.display()))?;
        Ok(RunFlock {
            dir,
            _own: Flock(file),
            _readers: None,
        })
    }

    /// The run's folder, which exists only if the run does.
    pub fn get(&self, id: &RunId) -> RunDir {
        RunDir {
            path: self.root.join(id.as_str()),
            footprint: self.footprints.get(id),
        }
    }

    /// Every run, in the order of their ids.
    pub fn ids(&self) -> Result<Vec<RunId>> {
        let paths = files::children(&self.root)
            .context(|| format!("cannot list {}", self.root.display()))?;
        let mut ids: Vec<RunId> = paths
            .iter()
            .filter_map(|path| files::parse_name(path))
            .collect();
        ids.sort();
        Ok(ids)
    }
}

/// The result of one attempt to take a run.
#[derive(Debug)]
#[must_use]
pub enum Claim<T> {
    Taken(T),
    /// A process that executes, releases or discards the run has it.
    InUse,
    /// A reader has the run, and will let go of it once the run is recovered.
    BeingRead,
}

#[derive(Clone, Debug)]
pub struct RunDir {
    path: PathBuf,
    footprint: Footprint,
}

impl RunDir {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn footprint(&self) -> Footprint {
        self.footprint.clone()
    }

    pub fn record(&self) -> PathBuf {
        self.path.join("run.json")
    }

    /// Holds everything that the code wrote, and is gone once the run is released or discarded.
    pub fn outbox(&self) -> PathBuf {
        self.path.join("outbox")
    }

    /// Holds the frozen project of a named conversation, and goes with the outbox.
    pub fn project(&self) -> PathBuf {
        self.path.join("project")
    }

    /// Takes the run unless another process has it. The kernel frees the flock when the process dies.
    pub fn try_flock(&self) -> Result<Claim<RunFlock>> {
        if let Some(flock) = self.try_flock_now()? {
            return Ok(Claim::Taken(flock));
        }
        let Some(_no_reader) = self.try_readers_flock()? else {
            return Ok(Claim::BeingRead);
        };
        // A reader may have let go of the run since the first attempt.
        match self.try_flock_now()? {
            Some(flock) => Ok(Claim::Taken(flock)),
            None => Ok(Claim::InUse),
        }
    }

    /// Like [`RunDir::try_flock`], for a reader. Others wait for the returned flock, so it must be
    /// dropped as soon as the run has been recovered.
    pub fn try_flock_as_reader(&self) -> Result<Claim<RunFlock>> {
        let Some(readers) = self.try_readers_flock()? else {
            return Ok(Claim::BeingRead);
        };
        let Some(mut flock) = self.try_flock_now()? else {
            return Ok(Claim::InUse);
        };
        flock._readers = Some(readers);
        Ok(Claim::Taken(flock))
    }

    fn try_flock_now(&self) -> Result<Option<RunFlock>> {
        let file = File::open(&self.path).context(|| self.cannot_lock())?;
        if !files::try_flock(&file).context(|| self.cannot_lock())? {
            return Ok(None);
        }
        Ok(Some(RunFlock {
            dir: self.clone(),
            _own: Flock(file),
            _readers: None,
        }))
    }

    /// The reader's flock is on the outbox's folder, since a full disk has no room for a
    /// new file. A run without an outbox is recovered at once, and uses the folder of all runs.
    fn try_readers_flock(&self) -> Result<Option<Flock>> {
        let flock = || -> io::Result<Option<Flock>> {
            let folder = match files::if_present(File::open(self.outbox()))? {
                Some(outbox) => outbox,
                None => File::open(self.path.join(".."))?,
            };
            if !files::try_flock(&folder)? {
                return Ok(None);
            }
            Ok(Some(Flock(folder)))
        };
        flock().context(|| self.cannot_lock())
    }

    fn cannot_lock(&self) -> String {
        format!("cannot lock {}", self.path.display())
    }
}

/// A flock that ends when it is dropped. Closing the file alone would not end it while a child
/// process that another thread is just starting has a copy of the descriptor.
#[derive(Debug)]
struct Flock(File);

impl Drop for Flock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The sole right to change a run.
#[derive(Debug)]
pub struct RunFlock {
    dir: RunDir,
    // Fields are dropped in this order, so the run is free by the time that the reader's flock is.
    _own: Flock,
    _readers: Option<Flock>,
}

impl RunFlock {
    pub fn dir(&self) -> &RunDir {
        &self.dir
    }

    /// Makes the folder itself survive a power cut.
    pub fn sync(&self) -> Result<()> {
        let Some(parent) = self.dir.path.parent() else {
            return Ok(());
        };
        files::sync_path(parent).context(|| format!("cannot sync {}", self.dir.path.display()))
    }

    pub fn remove_outbox(&self) -> Result<()> {
        remove(&self.dir.project())?;
        files::remove_many(&outbox::blobs_folder(&self.dir.outbox()));
        remove(&self.dir.outbox())
    }

    /// The outbox goes first, since an outbox without a record counts as a damaged run.
    pub fn remove_run(self) -> Result<()> {
        self.remove_outbox()?;
        remove(&self.dir.path)
    }
}

impl Drop for RunFlock {
    /// Only the holder of the flock changes a run, so this measurement stays true until the next holder.
    fn drop(&mut self) {
        self.dir.footprint.measure();
    }
}

fn remove(path: &Path) -> Result<()> {
    files::if_present(fs::remove_dir_all(path))
        .context(|| format!("cannot remove {}", path.display()))?;
    Ok(())
}
