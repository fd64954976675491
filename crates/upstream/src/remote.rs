//! A place of either kind. Each call is passed on to a bucket or to a folder.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::sync::Arc;

use s3diode_types::{Access, Digest, Error, Location, Result, S3Url};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;
use crate::errors::interrupted;
use crate::folder::Folder;
use crate::object::{
    Existing, Fetched, Fingerprint, FrozenObject, Listed, Newest, Unfetched, Upload, Visitor,
    Wanted, Written,
};
use crate::s3::{Prefix, Settings, Stage, UploadMemory};

/// Opens places. AWS settings are read when the first bucket is opened, and never for folders.
#[derive(Debug, Default)]
pub struct Upstream {
    settings: Mutex<HashMap<Access, Settings>>,
    /// Stages have credentials and connections of their own. The code chooses when a stage is read,
    /// and so when those are renewed, which a destination's log would show if a release used them.
    stage_settings: Mutex<HashMap<Access, Settings>>,
}

impl Upstream {
    /// Sends no request to S3. If no region is set, it may ask the EC2 instance for its region.
    pub async fn open(&self, location: &Location, access: &Access) -> Remote {
        let kind = match location {
            Location::S3(url) => {
                let settings = self.settings(access).await;
                Kind::S3(Prefix::new(&settings, url.clone()))
            }
            Location::Folder(path) => Kind::Folder(Folder::new(path.clone())),
        };
        Remote(Arc::new(kind))
    }

    /// Sends no request to S3. A stage can be written to, so Clippy allows this call only where the
    /// place is known to be the operator's stage.
    pub async fn open_stage(&self, url: &S3Url, access: &Access) -> Stage {
        let settings = load_once(&self.stage_settings, access).await;
        Stage::new(Prefix::new(&settings, url.clone()))
    }

    /// The server that stands in for AWS, if any. It sends no request.
    pub async fn endpoint(&self, access: &Access) -> Option<String> {
        if let Some(known) = self.settings.lock().await.get(access) {
            return known.endpoint.clone();
        }
        Settings::find_endpoint(access).await
    }

    /// Checks that the host has credentials for a place, and sends no request to the place. So it cannot
    /// tell whether S3 accepts the credentials, or what they allow.
    pub async fn check_credentials(&self, location: &Location, access: &Access) -> Result<()> {
        match location {
            Location::S3(_) => self.settings(access).await.check_credentials().await,
            Location::Folder(_) => Ok(()),
        }
    }

    async fn settings(&self, access: &Access) -> Settings {
        load_once(&self.settings, access).await
    }
}

async fn load_once(loaded: &Mutex<HashMap<Access, Settings>>, access: &Access) -> Settings {
    match loaded.lock().await.entry(access.clone()) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(Settings::load(access).await).clone(),
    }
}

/// A prefix, a key or a folder. An object goes by its name below the place. If the place is one key,
/// that name is empty.
#[derive(Clone, Debug)]
pub struct Remote(Arc<Kind>);

#[derive(Debug)]
enum Kind {
    S3(Prefix),
    Folder(Folder),
}

// The SDK's futures are boxed, since they nest deeper than the compiler will lay out.
impl Remote {
    pub async fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.list(visitor)).await,
            Kind::Folder(folder) => folder.list(visitor),
        }
    }

    /// The place as a source of copies. It has to be in a bucket.
    pub(crate) fn prefix(&self) -> Result<&Prefix> {
        match &*self.0 {
            Kind::S3(prefix) => Ok(prefix),
            Kind::Folder(_) => Err(Error::bug("a local folder in place of a bucket")),
        }
    }

    /// The server of a place in a bucket: its endpoint, or else the partition of AWS.
    pub fn server_name(&self) -> Result<&str> {
        Ok(self.prefix()?.server_name())
    }

    /// All that a fetch would find out about an object in a bucket, without its bytes. Returns `None`
    /// if there is no such object. Without `version_id`, it describes the current version.
    pub async fn describe(
        &self,
        name: &str,
        version_id: Option<&str>,
    ) -> Result<Option<Newest<()>>, Unfetched> {
        Box::pin(self.prefix()?.describe(name, version_id)).await
    }

    /// About the first `most` names directly in a prefix or folder. Returns `None` if the host is
    /// denied the listing, and an error for every other failure.
    pub async fn peek(&self, most: usize) -> Result<Option<Vec<String>>> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.peek(most)).await,
            Kind::Folder(folder) => folder.peek(most),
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
    ) -> Result<(W, Fetched), Unfetched> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.fetch(&object, wanted, open)).await,
            Kind::Folder(folder) => {
                let object = if wanted == Wanted::Listed {
                    object
                } else {
                    folder.current(object)?
                };
                let folder = folder.clone();
                let mut sink = open()?;
                let copy = move || match folder.fetch(&object, &mut sink) {
                    Ok(fetched) => Ok((sink, fetched)),
                    Err(error) => {
                        // The error does not say whether the file or the sink was at fault.
                        folder.probe(&object)?;
                        Err(error.into())
                    }
                };
                blocking(move || Ok(copy())).await?
            }
        }
    }

    /// Like [`Self::fetch`], but on the calling thread and only from a folder. It blocks. After a
    /// `None`, `fetch` can say what is wrong.
    pub fn copy_file(
        &self,
        object: &Listed,
        wanted: Wanted<'_>,
        sink: &mut impl Write,
    ) -> Option<Fetched> {
        let Kind::Folder(folder) = &*self.0 else {
            return None;
        };
        if wanted == Wanted::Listed {
            return folder.fetch(object, sink).ok();
        }
        folder
            .fetch(&folder.current(object.clone()).ok()?, sink)
            .ok()
    }

    /// Streams one whole version of an object that has changed since it was listed. `open` is given
    /// that version's size. Returns `None` if only a new listing can say what has the name now.
    pub async fn fetch_newest<W: Write + Send + 'static>(
        &self,
        object: &Listed,
        open: impl Fn(u64) -> Result<W> + Send,
    ) -> Result<Option<Newest<W>>, Unfetched> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.fetch_newest(object, open)).await,
            Kind::Folder(folder) => folder.fetch_newest(&object.name, open).await,
        }
    }

    /// Finds out whether an object can be read, and reads one byte at most. It does not check which
    /// version answers, unless `wanted` has a version's id.
    pub async fn probe(&self, object: Listed, wanted: Wanted<'_>) -> Result<(), Unfetched> {
        match &*self.0 {
            Kind::S3(prefix) => Box::pin(prefix.probe(&object, wanted)).await,
            Kind::Folder(folder) => {
                let folder = folder.clone();
                blocking(move || Ok(folder.probe(&object))).await?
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

    /// Whether a listed object is still as it was frozen.
    pub async fn is_unchanged(&self, object: &Listed, frozen: &FrozenObject) -> Result<bool> {
        match &*self.0 {
            Kind::S3(_) => Ok(object.version == frozen.etag),
            Kind::Folder(_) => {
                Ok(self.compare(&object.name, &frozen.contents).await? == Existing::Same)
            }
        }
    }

    /// The only way to change a place. Clippy refuses this call everywhere but in the approval of a
    /// release.
    pub fn open_writer(&self, memory: &UploadMemory) -> Writer {
        match &*self.0 {
            Kind::S3(prefix) => Writer(Arc::new(Kind::S3(prefix.with_upload_memory(memory)))),
            Kind::Folder(_) => Writer(self.0.clone()),
        }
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

    /// Deletes an object if it is still as it was frozen. An object that is already gone counts as
    /// deleted.
    pub async fn delete(&self, name: &str, frozen: &FrozenObject) -> Result<Written> {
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
