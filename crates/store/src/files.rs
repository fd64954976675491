//! Files that only their owner can read, and that are never seen half written.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use s3diode_types::{Context, Error, Result};
use serde::Serialize;

/// Whether a write has to survive a power cut before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Lazy,
}

pub(crate) fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// Writes a new file beside `path` and renames it into place.
pub fn replace(
    path: &Path,
    durability: Durability,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    let temporary = Temporary::create(folder)?;
    let mut out = BufWriter::with_capacity(64 << 10, &temporary.file);
    write(&mut out)?;
    out.into_inner()?;
    if durability == Durability::Synced {
        temporary.file.sync_all()?;
    }
    fs::rename(&temporary.path, path)?;
    temporary.renamed();
    if durability == Durability::Synced {
        sync_path(folder)?;
    }
    Ok(())
}

/// A new file that is removed again unless it was renamed.
#[derive(Debug)]
pub(crate) struct Temporary {
    pub file: File,
    pub path: PathBuf,
}

impl Temporary {
    pub fn create(folder: &Path) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        loop {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            let path = folder.join(format!(".s3diode-{}-{number}.tmp", std::process::id()));
            match private().create_new(true).open(&path) {
                Ok(file) => return Ok(Self { file, path }),
                // A dead process with the same id left this name behind, so try the next.
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Says that the file has another name now, so that there is nothing to remove.
    pub fn renamed(mut self) {
        self.path.clear();
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.path.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Options that create a file for its owner alone.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

pub fn create_dirs(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes sure that `path` is a folder which no one else can look into.
pub(crate) fn own_dir(path: &Path) -> Result<()> {
    let claim = || {
        create_dirs(path)?;
        let found = fs::metadata(path)?;
        if found.uid() != rustix::process::geteuid().as_raw() {
            return Err(Error::invalid("it belongs to another user")
                .help("set S3DIODE_HOME to a folder of your own"));
        }
        if found.mode() & 0o077 != 0 {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        Ok(())
    };
    claim().context(|| format!("cannot use {}", path.display()))
}

pub(crate) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Takes an exclusive flock if it is free, and returns whether it was.
pub(crate) fn try_flock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// The paths in a folder. A missing folder has none.
pub(crate) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    if let Some(entries) = if_present(fs::read_dir(folder))? {
        for entry in entries {
            paths.push(entry?.path());
        }
    }
    Ok(paths)
}

/// The last part of a path as a value, such as a run's id or a digest.
pub(crate) fn parse_name<T: FromStr>(path: &Path) -> Option<T> {
    path.file_name()?.to_str()?.parse().ok()
}

/// Removes the files of a large folder on many threads, since each can mean a wait for the disk.
///
/// It ignores failures. The caller removes the folder afterwards, and that reports them.
pub(crate) fn remove_many(folder: &Path) {
    let Ok(files) = children(folder) else {
        return;
    };
    if files.len() <= 100 {
        return;
    }
    let Ok(threads) = rayon::ThreadPoolBuilder::new().num_threads(32).build() else {
        return;
    };
    threads.install(|| {
        files.into_par_iter().for_each(|file| {
            let _ = fs::remove_file(file);
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        fs::write(&path, "old").unwrap();
        replace(&path, Durability::Lazy, |_| {
            Err(io::ErrorKind::StorageFull.into())
        })
        .unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(children(dir.path()).unwrap(), [path]);
    }
}
