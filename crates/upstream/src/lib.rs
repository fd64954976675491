//! Real S3 and local folders. This is the only crate with an S3 client or real credentials.
//!
//! Every request is built here from names and contents alone, so nothing else that the code chose
//! has a way to reach it.

#![forbid(unsafe_code)]

mod contents;
mod folder;
mod s3;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::sync::Arc;

use s3diode_types::{Access, Attributes, Digest, Error, Location, Result, RunId};
use tokio::sync::Mutex;
pub use tokio_util::sync::CancellationToken;

pub use crate::contents::Contents;
use crate::folder::Folder;
pub use crate::s3::{Canary, Leftover, Presigner};
use crate::s3::{Prefix, Settings};

/// Opens places. AWS settings are read when the first bucket is opened, and never for folders.
#[derive(Debug, Default)]
pub struct Upstream {
    settings: Mutex<HashMap<Access, Settings>>,
}

impl Upstream {
    /// Sends no request.
    pub async fn open(&self, location: &Location, access: &Access) -> Remote {
        Remote(Arc::new(match location {
            Location::S3(url) => Kind::S3(Prefix::new(&self.settings(access).await, url.clone())),
            Location::Folder(path) => Kind::Folder(Folder::new(path.clone())),
        }))
    }

    /// The server that stands in for AWS, if any.
    pub async fn endpoint(&self, access: &Access) -> Option<String> {
        self.settings(access).await.endpoint
    }

    async fn settings(&self, access: &Access) -> Settings {
        match self.settings.lock().await.entry(access.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Settings::load(access).await).clone(),
        }
    }
}

/// A prefix, a key or a folder. Objects in it go by their name below it, which is empty for a key.
#[derive(Clone, Debug)]
pub struct Remote(Arc<Kind>);

#[derive(Debug)]
enum Kind {
    S3(Prefix),
    Folder(Folder),
}

/// An object as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
    /// Changes whenever the object does.
    pub version: String,
    /// What the place tells of a change that keeps the version and the second, such as new metadata. Otherwise 0.
    pub revision: u64,
}

/// Receives a listing.
pub trait Visitor {
    /// Whether a name, or a folder's name with its `/`, is to be treated as absent.
    fn leaves_out(&self, name: &str) -> bool;
    fn object(&mut self, object: Listed) -> Result<()>;
    /// Something in a folder that cannot be an object.
    fn skipped(&mut self, name: &str, why: &'static str);
}

/// Which version of an object to fetch. For any but the listed one, the caller has to check the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted<'a> {
    Listed,
    Version(&'a str),
    Current,
}

#[derive(Debug)]
pub struct Fetched {
    pub etag: String,
    pub attributes: Attributes,
    /// In a bucket that has versions.
    pub version_id: Option<String>,
    /// False for an object so new that another write could leave its listing the same.
    pub version_is_reliable: bool,
}

/// What a destination holds under a name, compared with what is to go there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Absent,
    Same,
    Different,
    /// The host may not look.
    Unknown,
}

/// What identifies the contents of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub size: u64,
    pub sha256: Digest,
    /// A folder keeps none.
    pub content_encoding: Option<String>,
}

/// An object as it was frozen. A bucket knows it again by its ETag, and a folder by its contents.
#[derive(Clone, Debug)]
pub struct Frozen {
    pub etag: String,
    pub contents: Fingerprint,
}

/// What a name has to hold for an upload to go through.
#[derive(Clone, Debug)]
pub enum Expected {
    Nothing,
    Anything,
    Frozen(Frozen),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Written {
    Done,
    /// The name did not hold what was expected. After a retry, the first attempt may be the reason.
    Unexpected {
        was_retried: bool,
    },
}

#[derive(Debug)]
pub struct Upload {
    pub run: RunId,
    pub name: String,
    pub contents: Contents,
    pub content_encoding: Option<String>,
    pub expected: Expected,
    /// The object does not appear before this is cancelled. The parts of a large one may go earlier.
    pub turn: CancellationToken,
}

// The SDK's futures are boxed, since they nest deeper than the compiler will lay out.
impl Remote {
    pub async fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.list(visitor)).await,
            Kind::Folder(folder) => folder.list(visitor),
        }
    }

    /// Identifies a name in this place on this server. The empty name stands for the place.
    pub fn address(&self, name: &str) -> String {
        match &*self.0 {
            Kind::S3(prefix) => prefix.address(name),
            Kind::Folder(folder) => folder.address(name),
        }
    }

    /// Identifies this version of this object on this server, whichever place it was listed through.
    pub fn origin(&self, object: &Listed) -> Digest {
        let address = self.address(&object.name);
        let Listed {
            size,
            modified,
            version,
            revision,
            ..
        } = object;
        Digest::of(format!("{size} {modified} {version:?} {revision} {address:?}").as_bytes())
    }

    /// Whether an object whose listing is as before still has the contents that it had. It blocks.
    ///
    /// A file has to be read, since a write through a mapping need not change its times.
    pub fn still_has(&self, object: &Listed, sha256: Digest) -> bool {
        match &*self.0 {
            Kind::S3(_) => true,
            Kind::Folder(folder) => folder.hash(object).is_ok_and(|actual| actual == sha256),
        }
    }

    /// Streams an object of the listed size into a sink, and opens a new sink for each attempt.
    pub async fn fetch<W: Write + Send + 'static>(
        &self,
        object: Listed,
        wanted: Wanted<'_>,
        open: impl Fn() -> Result<W> + Send,
    ) -> Result<(W, Fetched)> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.fetch(&object, wanted, open)).await,
            Kind::Folder(folder) => {
                let object = if wanted == Wanted::Listed {
                    object
                } else {
                    folder.current(object)?
                };
                let (folder, mut sink) = (folder.clone(), open()?);
                blocking(move || {
                    folder
                        .fetch(&object, &mut sink)
                        .map(|fetched| (sink, fetched))
                })
                .await
            }
        }
    }

    pub async fn compare(&self, name: &str, contents: &Fingerprint) -> Result<Existing> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.compare(name, contents)).await,
            Kind::Folder(folder) => {
                let folder = folder.clone();
                let name = name.to_owned();
                let contents = contents.clone();
                blocking(move || folder.compare(&name, &contents)).await
            }
        }
    }

    /// Whether a listed object is still the frozen one.
    pub async fn is_unchanged(&self, object: &Listed, frozen: &Frozen) -> Result<bool> {
        match &*self.0 {
            Kind::S3(_) => Ok(object.version == frozen.etag),
            Kind::Folder(_) => {
                Ok(self.compare(&object.name, &frozen.contents).await? == Existing::Same)
            }
        }
    }

    /// The only way to change a place. Clippy refuses this call everywhere but in the approval of a
    /// release.
    pub fn open_writer(&self) -> Writer {
        Writer(self.0.clone())
    }
}

/// Changes the objects of one place.
#[derive(Debug)]
pub struct Writer(Arc<Kind>);

impl Writer {
    pub async fn upload(&self, upload: Upload, cancel: &CancellationToken) -> Result<Written> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.upload(upload, cancel)).await,
            Kind::Folder(folder) => {
                cancel
                    .run_until_cancelled(upload.turn.cancelled())
                    .await
                    .ok_or_else(interrupted)?;
                let folder = folder.clone();
                let cancel = cancel.clone();
                blocking(move || folder.upload(upload, &cancel)).await
            }
        }
    }

    /// Deletes an object if it is still this one. It is also done if the object is gone.
    pub async fn delete(&self, name: &str, frozen: &Frozen) -> Result<Written> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.delete(name, &frozen.etag)).await,
            Kind::Folder(folder) => {
                let folder = folder.clone();
                let name = name.to_owned();
                let contents = frozen.contents.clone();
                blocking(move || folder.delete(&name, &contents)).await
            }
        }
    }
}

pub fn interrupted() -> Error {
    Error::interrupted("it was interrupted")
}

pub fn changed() -> Error {
    Error::new("it changed or vanished while it was being read")
        .help("try again once nothing is writing to it")
}

/// The type that a release gives an object.
pub fn content_type(name: &str) -> &'static str {
    mime_guess::from_path(name)
        .first_raw()
        .unwrap_or("application/octet-stream")
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::bug)?
}
