//! An outbox that can no longer change: only names and contents, hashed and safe on disk.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use rayon::prelude::*;
use s3diode_types::{Context, Digest, Error, Md5, Result, S3Url};
use serde::{Deserialize, Serialize};

use super::blob::{self, BlobRef, Blobs};
use super::log::{self, Log};
use super::{ExtentReader, Object, Objects, Outbox, OutboxLimits, Refusal, State};
use crate::files::{self, Document, Durability};

const KIND: &str = "sealed-outbox";
/// Beyond this many files, one sync of the file system is cheaper than one of each.
const SYNC_EACH_UP_TO: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed {
    #[serde(skip)]
    dir: PathBuf,
    objects: Vec<SealedObject>,
    /// Writes that a power cut damaged before the seal, and that are left out.
    damaged: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedObject {
    pub url: S3Url,
    pub size: u64,
    pub sha256: Digest,
    parts: Vec<BlobRef>,
}

impl Outbox {
    /// Closes the outbox and seals what was committed until then.
    pub fn seal(&self) -> Result<Sealed> {
        self.close();
        Sealed::from_log(&self.blobs.outbox, |_| true)
    }

    /// Opens an outbox for writing again, with the names and contents that it had. At each step it is either
    /// still sealed or has its whole log.
    pub fn reopen(dir: &Path, limits: OutboxLimits, now: i64) -> Result<Self> {
        let (sealed, blobs) = (Sealed::recover(dir)?, Arc::new(Blobs::new(dir, limits)));
        let object = |SealedObject { url, parts, .. }: SealedObject| {
            let etag = match parts.as_slice() {
                [only] => hex::encode(only.md5),
                _ => format!(
                    "{}-{}",
                    hex::encode(Md5::of(&Vec::from_iter(parts.iter().flat_map(|part| part.md5)))),
                    parts.len()
                ),
            };
            let parts = parts.into_iter().map(|part| blobs.adopt(part)).collect::<Result<_, _>>()?;
            let (charge, attributes, checksum) =
                (blobs.quota.memory(url.path().len())?, Vec::new(), Vec::new());
            Ok((url.path(), Arc::new(Object { parts, etag, modified: now, attributes, checksum, charge })))
        };
        let objects = sealed.objects.into_iter().map(object).collect::<Result<Objects, Refusal>>().ok();
        let objects = objects.filter(|all| all.len() as u64 <= limits.objects).ok_or_else(|| {
            Error::new("the outbox holds more than the limits now allow").help("raise them again")
        })?;
        let unseal = || {
            let log = Log::create(dir, &objects)?;
            if files::if_present(File::open(dir.join("sealed.json")))?.is_some() {
                [&log::path(dir), dir].into_iter().try_for_each(files::sync_path)?;
                fs::remove_file(dir.join("sealed.json"))?;
                files::sync_path(dir)?;
            }
            Ok::<_, io::Error>(log)
        };
        let log = Some(unseal().context(|| format!("cannot open the outbox in {}", dir.display()))?);
        Ok(Self { blobs, state: RwLock::new(State { files: objects.len() as u64, objects, log }) })
    }
}

impl Sealed {
    /// The sealed outbox in `dir`. The caller holds the run's lock, so one that is not sealed has
    /// lost its process, and is sealed now from what that process had acknowledged.
    pub fn recover(dir: &Path) -> Result<Self> {
        let is_whole = |part: &BlobRef| {
            let mut md5 = Md5::default();
            let read = io::copy(&mut ExtentReader::new([part.extent(dir)], 0..part.size), &mut md5);
            // Any other failure says nothing about the blob, and will stop the seal.
            let gone = |cause: io::Error| {
                matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
            };
            read.map_or_else(|cause| !gone(cause), |_| md5.finish() == part.md5)
        };
        Self::open(dir)?.map_or_else(|| Self::from_log(dir, is_whole), Ok)
    }

    /// `None` if nothing is sealed in `dir`.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        Ok(files::load(&dir.join("sealed.json"), KIND)?.map(|sealed| Self { dir: dir.to_owned(), ..sealed }))
    }

    /// Sorted by name, without directory markers.
    pub fn objects(&self) -> &[SealedObject] {
        &self.objects
    }

    pub fn damaged(&self) -> u64 {
        self.damaged
    }

    pub fn read(&self, object: &SealedObject) -> ExtentReader {
        read(&self.dir, &object.parts)
    }

    fn from_log(dir: &Path, is_whole: impl Fn(&BlobRef) -> bool + Sync) -> Result<Self> {
        let seal = || -> Result<Self> {
            let log::Replayed { objects: logged, damaged } = log::replay(dir)?;
            let mut sealed = Self { dir: dir.to_owned(), objects: Vec::new(), damaged };
            if logged.is_empty() {
                // The log says as much, and there is nothing that a power cut could lose.
                return sealed.remove_unused_blobs().map(|()| sealed).map_err(Into::into);
            }
            let count = logged.len();
            let whole = logged.into_par_iter().filter(|(_, parts)| parts.iter().all(&is_whole));
            let hashed = whole.map(|(path, parts)| {
                let (size, sha256) =
                    (parts.iter().map(|part| part.size).sum(), Digest::of_reader(read(dir, &parts))?);
                Ok(SealedObject { url: S3Url::from_path(&path)?, size, sha256, parts })
            });
            sealed.objects = hashed.collect::<Result<_>>()?;
            sealed.damaged += (count - sealed.objects.len()) as u64;
            sealed.remove_unused_blobs()?;
            sealed.sync_blobs()?;
            Document::new(KIND, &sealed).save(&dir.join("sealed.json"), Durability::Synced)?;
            fs::remove_file(log::path(dir))?;
            Ok(sealed)
        };
        seal().context(|| format!("cannot seal the outbox in {}", dir.display()))
    }

    fn blob_files(&self) -> impl Iterator<Item = PathBuf> {
        let parts = self.objects.iter().flat_map(|object| &object.parts);
        parts.filter(|part| part.size > 0).map(|part| part.extent(&self.dir).path)
    }

    fn remove_unused_blobs(&self) -> io::Result<()> {
        let used: HashSet<_> = self.blob_files().collect();
        let mut unused =
            files::children(&blob::folder(&self.dir))?.into_iter().filter(|path| !used.contains(path));
        unused.try_for_each(|path| files::if_present(fs::remove_file(path)).map(drop))
    }

    fn sync_blobs(&self) -> io::Result<()> {
        if self.blob_files().nth(SYNC_EACH_UP_TO).is_some() {
            return Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        }
        self.blob_files().chain([blob::folder(&self.dir)]).try_for_each(|path| files::sync_path(&path))
    }
}

fn read(dir: &Path, parts: &[BlobRef]) -> ExtentReader {
    ExtentReader::new(parts.iter().map(|part| part.extent(dir)), 0..u64::MAX)
}
