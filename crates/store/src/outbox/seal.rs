//! An outbox that can no longer change, hashed and safe on disk.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use rayon::prelude::*;
use s3diode_types::{Attributes, Context, Digest, Error, ErrorKind, Md5, Result, S3Url};
use serde::{Deserialize, Serialize};

use super::blob::{self, BlobRef, Blobs};
use super::earlier;
use super::extent::ExtentReader;
use super::log::{self, Log, Logged};
use super::object::{Object, Origin};
use super::open::{Outbox, State};
use super::question::Question;
use super::quota::{OutboxLimits, Refusal};
use crate::files::{self, Durability};
use crate::format::Format;

/// Version 2 adds deletes and questions. A reader of version 1 would release without them.
const FORMAT: Format = Format {
    kind: "sealed-outbox",
    version: 2,
};
/// Beyond this many files, one sync of the whole file system is cheaper than a sync of each file.
#[cfg(target_os = "linux")]
const SYNC_EACH_UP_TO: usize = 32;

/// An outbox that can no longer change. Only [`Outbox::seal`] makes one, or reading back what that
/// wrote: it is not `Deserialize`, so no other JSON can pass for one.
#[derive(Debug)]
pub struct SealedOutbox {
    dir: PathBuf,
    index: Index,
}

/// The contents of `sealed.json`.
#[derive(Debug, Serialize, Deserialize)]
struct Index {
    objects: Vec<SealedObject>,
    #[serde(default)]
    deleted: BTreeSet<String>,
    #[serde(default)]
    asked: BTreeSet<Question>,
    /// Writes that a power cut damaged before the seal, and that are left out.
    damaged: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedObject {
    pub url: S3Url,
    pub size: u64,
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Attributes,
    #[serde(default)]
    pub origin: Origin,
    parts: Vec<BlobRef>,
}

impl SealedObject {
    /// Hashes the object that the log has at `path`.
    fn of_logged(dir: &Path, path: &str, logged: Logged) -> Result<Self> {
        let sha256 = Digest::of_reader(read(dir, &logged.parts))?;
        Ok(Self {
            url: S3Url::from_path(path).map_err(|error| error.with_kind(ErrorKind::Damaged))?,
            size: logged.parts.iter().map(|part| part.size).sum(),
            sha256,
            attributes: logged.attributes,
            origin: logged.origin,
            parts: logged.parts,
        })
    }

    /// Makes the object part of an open outbox again.
    fn adopt(self, blobs: &Arc<Blobs>, now: i64) -> Result<Object, Refusal> {
        let etag = match self.parts.as_slice() {
            [only] => hex::encode(only.md5),
            parts => {
                let md5s = Vec::from_iter(parts.iter().flat_map(|part| part.md5));
                format!("{}-{}", hex::encode(Md5::of(&md5s)), parts.len())
            }
        };
        let mut parts = Vec::new();
        for part in self.parts {
            parts.push(blobs.adopt(part)?);
        }
        Ok(Object {
            parts,
            etag,
            modified: now,
            charge: blobs.quota.names(&self.url.path(), &self.attributes)?,
            attributes: self.attributes,
            checksum: Vec::new(),
            origin: self.origin,
        })
    }
}

impl Index {
    /// The state of an open outbox with these contents, and as yet without a log. It changes no file.
    fn adopt(self, blobs: &Arc<Blobs>, now: i64) -> Result<State> {
        let too_much = || {
            Error::limit("the outbox holds more than the limits now allow").help("raise them again")
        };
        if self.objects.len().max(self.deleted.len()) as u64 > blobs.quota.limits.objects {
            return Err(too_much());
        }
        let mut state = State::default();
        for object in self.objects {
            let path = object.url.path();
            let object = object.adopt(blobs, now).map_err(|_| too_much())?;
            state.replace(&path, Some(Arc::new(object)));
        }
        state.changes.deleted = self.deleted;
        for question in self.asked {
            state.asked.insert(question);
        }
        Ok(state)
    }
}

/// What a seal checks before it trusts the log.
#[derive(Clone, Copy)]
enum Check {
    /// The process that wrote the blobs is still alive, so no power cut has damaged them.
    Nothing,
    /// An object is left out unless each of its blobs still has its logged MD5.
    Blobs,
}

impl Outbox {
    /// Closes the outbox and seals what was committed until then.
    pub fn seal(&self) -> Result<SealedOutbox> {
        self.close();
        SealedOutbox::from_log(&self.blobs.outbox, Check::Nothing)
    }

    /// Fails if [`Outbox::reopen`] would refuse the sealed outbox in `dir` for these limits. It
    /// leaves the outbox sealed.
    pub fn check_limits(dir: &Path, limits: OutboxLimits) -> Result<()> {
        let Some(sealed) = SealedOutbox::open(dir)? else {
            return Ok(());
        };
        let blobs = Arc::new(Blobs::new(dir, limits));
        sealed.index.adopt(&blobs, 0)?;
        Ok(())
    }

    /// Opens an outbox for writing again, with all that it had. If the process dies at any step,
    /// the outbox is either still sealed or has its whole log.
    pub fn reopen(dir: &Path, limits: OutboxLimits, now: i64) -> Result<Self> {
        let blobs = Arc::new(Blobs::new(dir, limits));
        let mut state = SealedOutbox::recover(dir)?.index.adopt(&blobs, now)?;
        let cannot = || format!("cannot open the outbox in {}", dir.display());
        // The seal stands in for the new log until `remove_seal` has synced that log.
        let log =
            Log::create(dir, &state.changes, &state.asked, Durability::Lazy).context(cannot)?;
        remove_seal(dir).context(cannot)?;
        state.log = Some(log);
        Ok(Self {
            blobs,
            state: RwLock::new(state),
        })
    }
}

impl SealedOutbox {
    /// The sealed outbox in `dir`. The caller must hold the run's flock. An outbox that is not sealed
    /// has therefore lost its process, and is sealed now from the writes that were acknowledged.
    pub fn recover(dir: &Path) -> Result<Self> {
        match Self::open(dir)? {
            Some(sealed) => Ok(sealed),
            None => Self::from_log(dir, Check::Blobs),
        }
    }

    /// `None` if nothing is sealed in `dir`.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let Some(index) = FORMAT.load(&Self::index_path(dir))? else {
            return Ok(None);
        };
        Ok(Some(Self {
            dir: dir.to_owned(),
            index,
        }))
    }

    /// The file in which the seal lists the outbox in `dir`.
    pub fn index_path(dir: &Path) -> PathBuf {
        dir.join("sealed.json")
    }

    /// Sorted by name, without directory markers.
    pub fn objects(&self) -> &[SealedObject] {
        &self.index.objects
    }

    /// The frozen objects that the code deleted, as `bucket/key`.
    pub fn deleted(&self) -> &BTreeSet<String> {
        &self.index.deleted
    }

    pub fn asked(&self) -> &BTreeSet<Question> {
        &self.index.asked
    }

    pub fn damaged(&self) -> u64 {
        self.index.damaged
    }

    pub fn read(&self, object: &SealedObject) -> ExtentReader {
        read(&self.dir, &object.parts)
    }

    fn from_log(dir: &Path, check: Check) -> Result<Self> {
        Self::seal_log(dir, check)
            .context(|| format!("cannot seal the outbox in {}", dir.display()))
    }

    fn seal_log(dir: &Path, check: Check) -> Result<Self> {
        let mut replayed = log::replay(dir)?;
        if matches!(check, Check::Blobs) {
            earlier::stand_in(dir, FORMAT, &mut replayed, |part| is_damaged(dir, part))?;
        }
        let logged_count = replayed.objects.len();
        let objects = hash_objects(dir, replayed.objects, check)?;
        let left_out = (logged_count - objects.len()) as u64;
        let sealed = Self {
            dir: dir.to_owned(),
            index: Index {
                objects,
                deleted: replayed.deleted,
                asked: replayed.asked,
                damaged: replayed.damaged + left_out,
            },
        };
        earlier::supersede(dir, || sealed.sync_blobs())?;
        sealed.remove_unused_blobs()?;
        if logged_count == 0 && sealed.deleted().is_empty() && sealed.asked().is_empty() {
            // The log already says that the outbox is empty, and a power cut has nothing to lose.
            earlier::remove(dir)?;
            return Ok(sealed);
        }
        // The blobs must be on disk before the index that names them, and the index before the log goes.
        sealed.sync_blobs()?;
        FORMAT.save_with_spare(&Self::index_path(dir), &sealed.index, Durability::Synced, 0)?;
        earlier::remove(dir)?;
        fs::remove_file(log::path(dir))?;
        Ok(sealed)
    }

    fn blob_files(&self) -> impl Iterator<Item = PathBuf> {
        let parts = self.index.objects.iter().flat_map(|object| &object.parts);
        parts
            .filter(|part| part.size > 0)
            .map(|part| part.extent(&self.dir).path)
    }

    fn remove_unused_blobs(&self) -> io::Result<()> {
        let used: HashSet<_> = self.blob_files().collect();
        for path in files::children(&blob::folder(&self.dir))? {
            if !used.contains(&path) {
                files::if_present(fs::remove_file(path))?;
            }
        }
        Ok(())
    }

    fn sync_blobs(&self) -> io::Result<()> {
        // Only Linux can sync one file system and wait until that is done.
        #[cfg(target_os = "linux")]
        if self.blob_files().nth(SYNC_EACH_UP_TO).is_some() {
            return Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        }
        for path in self.blob_files() {
            files::sync_path(&path)?;
        }
        files::sync_path(&blob::folder(&self.dir))
    }
}

/// Hashes the logged objects that pass the check, on all cores. They keep their order.
fn hash_objects(
    dir: &Path,
    logged: BTreeMap<String, Logged>,
    check: Check,
) -> Result<Vec<SealedObject>> {
    // An empty outbox does not start the threads.
    if logged.is_empty() {
        return Ok(Vec::new());
    }
    let passes = |object: &Logged| match check {
        Check::Nothing => true,
        Check::Blobs => !object.parts.iter().any(|part| is_damaged(dir, part)),
    };
    logged
        .into_par_iter()
        .filter(|(_, object)| passes(object))
        .map(|(path, object)| SealedObject::of_logged(dir, &path, object))
        .collect()
}

/// Whether the blob's file is missing, too short, or has other bytes than were logged.
fn is_damaged(dir: &Path, part: &BlobRef) -> bool {
    let mut md5 = Md5::default();
    let mut reader = ExtentReader::new([part.extent(dir)], 0..part.size);
    match io::copy(&mut reader, &mut md5) {
        Ok(_) => md5.finish() != part.md5,
        // Any other failure says nothing about the blob, and stops the seal when the blob is hashed.
        Err(cause) => matches!(
            cause.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
        ),
    }
}

/// Makes `sealed.json` the earlier seal, but only once the new log would survive a power cut.
fn remove_seal(dir: &Path) -> io::Result<()> {
    let seal = SealedOutbox::index_path(dir);
    if files::if_present(File::open(&seal))?.is_none() {
        return Ok(());
    }
    files::sync_path(&log::path(dir))?;
    files::sync_path(dir)?;
    fs::rename(seal, earlier::path(dir))?;
    files::sync_path(dir)
}

fn read(dir: &Path, parts: &[BlobRef]) -> ExtentReader {
    ExtentReader::new(parts.iter().map(|part| part.extent(dir)), 0..u64::MAX)
}
