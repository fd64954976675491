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
    /// False for a file so new that another write could leave its version the same.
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

#[derive(Debug)]
pub struct Upload {
    pub run: RunId,
    pub name: String,
    pub contents: Contents,
    pub overwrite: bool,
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

    /// Identifies this version of this object on this server, whichever place it was listed through.
    pub fn origin(&self, object: &Listed) -> Digest {
        let address = match &*self.0 {
            Kind::S3(prefix) => prefix.address(&object.name),
            Kind::Folder(folder) => folder.address(&object.name),
        };
        Digest::of(format!("{} {} {:?} {address:?}", object.size, object.modified, object.version).as_bytes())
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
                let object = if wanted == Wanted::Listed { object } else { folder.current(object)? };
                let (folder, mut sink) = (folder.clone(), open()?);
                blocking(move || folder.fetch(&object, &mut sink).map(|fetched| (sink, fetched))).await
            }
        }
    }

    pub async fn compare(&self, name: &str, size: u64, sha256: Digest) -> Result<Existing> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.compare(name, size, sha256)).await,
            Kind::Folder(folder) => {
                let (folder, name) = (folder.clone(), name.to_owned());
                blocking(move || folder.compare(&name, size, sha256)).await
            }
        }
    }

    /// True if one request shows that all of these names are free. Otherwise each has to be compared.
    pub async fn is_free_of(&self, names: &[&str]) -> bool {
        let (Kind::S3(prefix), Some(mut folder)) = (&*self.0, names.first().copied()) else { return false };
        loop {
            folder = &folder[..folder.rfind('/').map_or(0, |at| at + 1)];
            if names.iter().all(|name| name.starts_with(folder)) {
                return Box::pin(prefix.has_nothing_below(folder)).await;
            }
            folder = &folder[..folder.len() - 1];
        }
    }

    /// Succeeds once the destination holds these contents, also if it did already.
    pub async fn upload(&self, upload: Upload, cancel: &CancellationToken) -> Result<()> {
        let (name, size, sha256) = (upload.name.clone(), upload.contents.size(), upload.contents.sha256());
        let written = match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.upload(upload, cancel)).await?,
            Kind::Folder(folder) => {
                cancel.run_until_cancelled(upload.turn.cancelled()).await.ok_or_else(interrupted)?;
                let (folder, cancel) = (folder.clone(), cancel.clone());
                blocking(move || folder.upload(upload, &cancel)).await?
            }
        };
        if written == Written::Done {
            return Ok(());
        }
        // Another writer was first, or our own earlier attempt whose answer was lost.
        match self.compare(&name, size, sha256).await? {
            Existing::Same => Ok(()),
            Existing::Different => Err(occupied()),
            Existing::Absent => {
                Err(Error::new("another writer is changing it").help("release the run again"))
            }
            Existing::Unknown => {
                Err(Error::new("it exists already, and the host may not read it to compare")
                    .help("grant s3:GetObject on it, or replace it with --overwrite"))
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Written {
    Done,
    NameTaken,
}

/// The error for [`Existing::Different`].
pub fn occupied() -> Error {
    Error::new("it exists already with other contents")
        .help("replace it with --overwrite, or put {run} in the output to give each run its own place")
}

pub fn interrupted() -> Error {
    Error::new("it was interrupted")
}

pub fn changed() -> Error {
    Error::new("it changed or vanished while it was being read")
        .help("try again once nothing is writing to it")
}

fn content_type(name: &str) -> &'static str {
    mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream")
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::bug)?
}
