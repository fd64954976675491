//! An outbox that can no longer change, hashed and safe on disk.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use rayon::prelude::*;
use s3diode_types::{Attributes, Context, Digest, Error, Md5, Result, S3Url};
use serde::{Deserialize, Serialize};

use super::blob::{self, BlobRef, Blobs};
use super::log::{self, Log};
use super::{ExtentReader, Object, Origin, Outbox, OutboxLimits, Question, Refusal, State};
use crate::Format;
use crate::files::{self, Durability};

/// Version 2 adds deletes and questions. A reader of version 1 would release without them.
const FORMAT: Format = Format {
    kind: "sealed-outbox",
    version: 2,
};
/// Beyond this many files, one sync of the file system is cheaper than one of each.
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
    fn adopt(self, blobs: &Arc<Blobs>, now: i64) -> Result<Object, Refusal> {
        let etag = match self.parts.as_slice() {
            [only] => hex::encode(only.md5),
            parts => {
                let md5s = Vec::from_iter(parts.iter().flat_map(|part| part.md5));
                format!("{}-{}", hex::encode(Md5::of(&md5s)), parts.len())
            }
        };
        Ok(Object {
            parts: self
                .parts
                .into_iter()
                .map(|part| blobs.adopt(part))
                .collect::<Result<_, _>>()?,
            etag,
            modified: now,
            charge: blobs.quota.names(&self.url.path(), &self.attributes)?,
            attributes: self.attributes,
            checksum: Vec::new(),
            origin: self.origin,
        })
    }
}

impl Outbox {
    /// Closes the outbox and seals what was committed until then.
    pub fn seal(&self) -> Result<SealedOutbox> {
        self.close();
        SealedOutbox::from_log(&self.blobs.outbox, |_| true)
    }

    /// Opens an outbox for writing again, with all that it had. At each step it is either still sealed or
    /// has its whole log.
    pub fn reopen(dir: &Path, limits: OutboxLimits, now: i64) -> Result<Self> {
        let sealed = SealedOutbox::recover(dir)?.index;
        let blobs = Arc::new(Blobs::new(dir, limits));
        let too_much = || {
            Error::new("the outbox holds more than the limits now allow").help("raise them again")
        };
        if sealed.objects.len().max(sealed.deleted.len()) as u64 > limits.objects {
            return Err(too_much());
        }
        let mut state = State::default();
        for object in sealed.objects {
            let path = object.url.path();
            let object = object.adopt(&blobs, now).map_err(|_| too_much())?;
            state.replace(&path, Some(Arc::new(object)));
        }
        state.changes.deleted = sealed.deleted;
        for question in sealed.asked {
            state.asked.insert(question);
        }
        let unseal = || {
            let log = Log::create(dir, &state)?;
            if files::if_present(File::open(dir.join("sealed.json")))?.is_some() {
                [&log::path(dir), dir]
                    .into_iter()
                    .try_for_each(files::sync_path)?;
                fs::remove_file(dir.join("sealed.json"))?;
                files::sync_path(dir)?;
            }
            Ok::<_, io::Error>(log)
        };
        state.log =
            Some(unseal().context(|| format!("cannot open the outbox in {}", dir.display()))?);
        Ok(Self {
            blobs,
            state: RwLock::new(state),
        })
    }
}

impl SealedOutbox {
    /// The sealed outbox in `dir`. The caller holds the run's lock, so one that is not sealed has
    /// lost its process, and is sealed now from what that process had acknowledged.
    pub fn recover(dir: &Path) -> Result<Self> {
        let is_whole = |part: &BlobRef| {
            let mut md5 = Md5::default();
            let read = io::copy(
                &mut ExtentReader::new([part.extent(dir)], 0..part.size),
                &mut md5,
            );
            // Any other failure says nothing about the blob, and will stop the seal.
            let gone = |cause: io::Error| {
                matches!(
                    cause.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                )
            };
            read.map_or_else(|cause| !gone(cause), |_| md5.finish() == part.md5)
        };
        Self::open(dir)?.map_or_else(|| Self::from_log(dir, is_whole), Ok)
    }

    /// `None` if nothing is sealed in `dir`.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let Some(index) = FORMAT.load(&dir.join("sealed.json"))? else {
            return Ok(None);
        };
        Ok(Some(Self {
            dir: dir.to_owned(),
            index,
        }))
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

    fn from_log(dir: &Path, is_whole: impl Fn(&BlobRef) -> bool + Sync) -> Result<Self> {
        let seal = || -> Result<Self> {
            let log::Replayed {
                objects: logged,
                deleted,
                asked,
                damaged,
            } = log::replay(dir)?;
            let mut sealed = Self {
                dir: dir.to_owned(),
                index: Index {
                    objects: Vec::new(),
                    deleted,
                    asked,
                    damaged,
                },
            };
            if logged.is_empty() && sealed.deleted().is_empty() && sealed.asked().is_empty() {
                // The log says as much, and there is nothing that a power cut could lose.
                return sealed
                    .remove_unused_blobs()
                    .map(|()| sealed)
                    .map_err(Into::into);
            }
            let count = logged.len();
            let whole = logged
                .into_par_iter()
                .filter(|(_, object)| object.parts.iter().all(&is_whole));
            let hashed = whole.map(
                |(
                    path,
                    log::Logged {
                        parts,
                        attributes,
                        origin,
                    },
                )| {
                    let size = parts.iter().map(|part| part.size).sum();
                    let sha256 = Digest::of_reader(read(dir, &parts))?;
                    Ok(SealedObject {
                        url: S3Url::from_path(&path)?,
                        size,
                        sha256,
                        attributes,
                        origin,
                        parts,
                    })
                },
            );
            sealed.index.objects = hashed.collect::<Result<_>>()?;
            sealed.index.damaged += (count - sealed.objects().len()) as u64;
            sealed.remove_unused_blobs()?;
            sealed.sync_blobs()?;
            FORMAT.save(&dir.join("sealed.json"), &sealed.index, Durability::Synced)?;
            fs::remove_file(log::path(dir))?;
            Ok(sealed)
        };
        seal().context(|| format!("cannot seal the outbox in {}", dir.display()))
    }

    fn blob_files(&self) -> impl Iterator<Item = PathBuf> {
        let parts = self.index.objects.iter().flat_map(|object| &object.parts);
        parts
            .filter(|part| part.size > 0)
            .map(|part| part.extent(&self.dir).path)
    }

    fn remove_unused_blobs(&self) -> io::Result<()> {
        let used: HashSet<_> = self.blob_files().collect();
        let mut unused = files::children(&blob::folder(&self.dir))?
            .into_iter()
            .filter(|path| !used.contains(path));
        unused.try_for_each(|path| files::if_present(fs::remove_file(path)).map(drop))
    }

    fn sync_blobs(&self) -> io::Result<()> {
        if self.blob_files().nth(SYNC_EACH_UP_TO).is_some() {
            return Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        }
        self.blob_files()
            .chain([blob::folder(&self.dir)])
            .try_for_each(|path| files::sync_path(&path))
    }
}

fn read(dir: &Path, parts: &[BlobRef]) -> ExtentReader {
    ExtentReader::new(parts.iter().map(|part| part.extent(dir)), 0..u64::MAX)
}
