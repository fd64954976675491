//! Files that only their owner can read, that are never seen half written, and that say their version.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use s3diode_types::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version in which a kind of document is written. Every earlier version of it is read too.
pub fn version_of(kind: &str) -> u32 {
    match kind {
        // Version 2 adds updates, deletes and questions. A reader of version 1 would release without them.
        "run" | "outbox-log" | "sealed-outbox" => 2,
        // The digest of version 2 also covers ETags, times and metadata.
        "lock" => 2,
        _ => 1,
    }
}

/// Whether a write has to survive a power cut before it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Lazy,
}

/// A JSON document: its version and kind, then the fields of `body`.
#[derive(Debug, Serialize)]
pub struct Document<'a, T> {
    version: u32,
    kind: &'a str,
    #[serde(flatten)]
    body: T,
}

impl<'a, T: Serialize> Document<'a, T> {
    pub fn new(kind: &'a str, body: T) -> Self {
        Self {
            version: version_of(kind),
            kind,
            body,
        }
    }

    /// A document of the public interface, whose version does not follow that of any stored format.
    pub fn public(kind: &'a str, body: T) -> Self {
        Self {
            version: 1,
            kind,
            body,
        }
    }

    pub fn save(&self, path: &Path, durability: Durability) -> Result<()> {
        replace(path, durability, |out| write_line(out, self))
            .context(|| format!("cannot write {}", path.display()))
    }
}

/// Reads what [`Document::save`] wrote, if the file exists.
pub fn load<T: DeserializeOwned>(path: &Path, kind: &str) -> Result<Option<T>> {
    // Streamed, since escapes can make a file several times the size of what it holds.
    let parse = |mut file: File| {
        check_version(BufReader::new(&file), kind)?;
        file.rewind()?;
        serde_json::from_reader(BufReader::new(file)).map_err(damaged)
    };
    let loaded = if_present(File::open(path))
        .map_err(Error::from)
        .and_then(|file| file.map(parse).transpose());
    loaded.context(|| format!("cannot read {}", path.display()))
}

/// Reads a document that the user keeps. `remedy` is the next step if it is damaged.
pub fn parse<T: DeserializeOwned>(json: &str, kind: &str, remedy: &str) -> Result<T> {
    let parsed = check_version(json.as_bytes(), kind)
        .and_then(|()| serde_json::from_str(json).map_err(damaged));
    parsed.map_err(|error| {
        if error.help == damaged("").help {
            error.help(remedy)
        } else {
            error
        }
    })
}

pub(crate) fn check_version(json: impl Read, kind: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
        kind: String,
    }
    let header: Header = serde_json::from_reader(json).map_err(damaged)?;
    if header.version > version_of(&header.kind) {
        return Err(
            Error::new(format!("its format has version {}", header.version))
                .help("a newer s3diode wrote it; upgrade this one"),
        );
    }
    if header.kind != kind {
        return Err(damaged(format_args!("its kind is not {kind}")));
    }
    Ok(())
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("it is damaged ({cause})"))
        .help("restore it from a backup, or remove its folder")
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
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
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
        sync_path(folder)
    } else {
        Ok(())
    }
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
            let name = format!(
                ".s3diode-{}-{}.tmp",
                std::process::id(),
                NEXT.fetch_add(1, Ordering::Relaxed)
            );
            let path = folder.join(name);
            match private().create_new(true).open(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                opened => return opened.map(|file| Self { file, path }),
            }
        }
    }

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
            return Err(Error::new("it belongs to another user")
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

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The paths in a folder; none if the folder is missing.
pub(crate) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if_present(fs::read_dir(folder))?
        .into_iter()
        .flatten()
        .map(|entry| Ok(entry?.path()))
        .collect()
}

/// A head start on removing a folder, whose own removal reports what goes wrong. Each file can mean a wait for the disk.
pub(crate) fn remove_many(folder: &Path) {
    if let Some(files) = children(folder).ok().filter(|files| files.len() > 100)
        && let Ok(threads) = rayon::ThreadPoolBuilder::new().num_threads(32).build()
    {
        threads.install(|| {
            files
                .into_par_iter()
                .for_each(|file| drop(fs::remove_file(file)))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Body {
        n: u8,
    }

    #[test]
    fn a_document_comes_back_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("d.json");
        assert_eq!(load::<Body>(&path, "thing"), Ok(None));
        Document::new("thing", Body { n: 7 })
            .save(&path, Durability::Synced)
            .unwrap();
        assert_eq!(load(&path, "thing"), Ok(Some(Body { n: 7 })));
        assert!(
            load::<Body>(&path, "other")
                .unwrap_err()
                .message
                .contains("damaged")
        );
        fs::write(&path, r#"{"version": 2, "kind": "thing", "n": 7}"#).unwrap();
        assert!(
            load::<Body>(&path, "thing")
                .unwrap_err()
                .to_string()
                .contains("upgrade")
        );
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        fs::write(&path, "old").unwrap();
        replace(&path, Durability::Lazy, |_| {
            Err(io::ErrorKind::StorageFull.into())
        })
        .unwrap_err();
        assert_eq!(
            (fs::read(&path).unwrap(), children(dir.path()).unwrap()),
            (b"old".to_vec(), vec![path])
        );
    }
}
