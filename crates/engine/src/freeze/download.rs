//! Bringing one object into the cache.

use std::iter;
use std::sync::Arc;

use s3diode_store::{Cached, Freezing, Incoming};
use s3diode_types::{Digest, Error, ErrorKind, Result};
use s3diode_upstream::{Fetched, Listed, Remote, Unfetched, Wanted};
use tokio::task::block_in_place;

use crate::observer::{Metered, Observer};

/// The download of one object. It owns all that it needs, so that it can be a task of its own.
pub struct Download {
    pub object: Listed,
    /// How many bytes are reserved for the object in the cache.
    pub room: u64,
    /// Set if a lock pins the object.
    pub pin: Option<Locked>,
    pub remote: Remote,
    pub cache: Arc<Freezing>,
    pub observer: Arc<dyn Observer>,
}

/// What a lock says about an object.
pub struct Locked {
    pub sha256: Digest,
    pub version_id: Option<String>,
}

/// What a download has brought.
pub enum Downloaded {
    /// The bytes that a lock pins. The lock has already supplied the rest.
    Pinned,
    AsListed(Cached),
    /// The object has changed since the listing. Every field is of the one version that was read.
    Later {
        size: u64,
        modified: i64,
        cached: Cached,
    },
    /// The object has vanished, or has outgrown its room. A new listing has to settle that.
    Nothing,
}

impl Download {
    /// Copies a local file on the calling thread. After a `None`, [`Self::run`] deals with whatever
    /// was in the way.
    pub fn copy_file(&self) -> Option<Result<Downloaded>> {
        let wanted = match self.pin {
            Some(_) => Wanted::Current,
            None => Wanted::Listed,
        };
        let mut sink = self.sink();
        let fetched = self.remote.copy_file(&self.object, wanted, &mut sink)?;
        let sha256 = match self.cache.keep(sink.inner) {
            Ok(sha256) => sha256,
            Err(error) => return Some(Err(error)),
        };
        match &self.pin {
            Some(pin) if pin.sha256 == sha256 => Some(Ok(Downloaded::Pinned)),
            Some(_) => None,
            None => Some(self.remember(sha256, fetched).map(Downloaded::AsListed)),
        }
    }

    pub async fn run(self) -> Result<Downloaded, Unfetched> {
        if let Some(pin) = &self.pin {
            self.fetch_pinned(pin).await?;
            return Ok(Downloaded::Pinned);
        }
        match self.fetch_listed().await {
            Ok(cached) => Ok(Downloaded::AsListed(cached)),
            Err(failure) if failure.error.kind == ErrorKind::Conflict => self.fetch_later().await,
            Err(failure) => Err(failure),
        }
    }

    /// Fetches the version that the object has now. No listing has shown that version, so the cache
    /// does not remember it for later freezes.
    async fn fetch_later(&self) -> Result<Downloaded, Unfetched> {
        let open_sink = |size| {
            self.reserve_growth(size)?;
            Ok(self.sink())
        };
        let newest = match self.remote.fetch_newest(&self.object, open_sink).await {
            Ok(Some(newest)) => newest,
            Ok(None) => return Ok(Downloaded::Nothing),
            // After the next listing the freeze can evict for the new size, or refuse it.
            Err(failure) if failure.error.kind == ErrorKind::Limit => {
                return Ok(Downloaded::Nothing);
            }
            Err(failure) => return Err(failure),
        };
        let cached = Cached {
            sha256: self.cache.keep(newest.sink.inner)?,
            etag: newest.fetched.etag,
            attributes: newest.fetched.attributes,
            version_id: newest.fetched.version_id,
        };
        Ok(Downloaded::Later {
            size: newest.size,
            modified: newest.modified,
            cached,
        })
    }

    /// Fails with the kind `Limit` if the cache cannot take an object of this size without an eviction.
    fn reserve_growth(&self, size: u64) -> Result<()> {
        let growth = size.saturating_sub(self.room);
        if growth == 0 {
            return Ok(());
        }
        // Reserving can wait for the disk or for a flock, and in `serve` this thread also answers open runs.
        let is_reserved = block_in_place(|| self.cache.reserve(iter::once(growth)))?;
        if !is_reserved {
            return Err(Error::limit("it has outgrown its room in the cache"));
        }
        Ok(())
    }

    fn sink(&self) -> Metered<Incoming> {
        Metered {
            inner: self.cache.incoming(),
            observer: self.observer.clone(),
        }
    }

    /// Fetches the version that the listing showed, and fails if the object has changed since.
    async fn fetch_listed(&self) -> Result<Cached, Unfetched> {
        let (sha256, fetched) = self.download(Wanted::Listed).await?;
        Ok(self.remember(sha256, fetched)?)
    }

    /// Tells later freezes what the listed version holds.
    fn remember(&self, sha256: Digest, fetched: Fetched) -> Result<Cached> {
        let cached = Cached {
            sha256,
            etag: fetched.etag,
            attributes: fetched.attributes,
            version_id: fetched.version_id,
        };
        // A later freeze may reuse these bytes only if its listing would show a change to the object.
        if fetched.version_is_reliable {
            let origin = self.remote.origin(&self.object);
            self.cache.remember(origin, self.object.size, &cached)?;
        }
        Ok(cached)
    }

    /// Fetches the bytes that a lock pins. Only their hash counts, so the current version serves if
    /// the pinned version cannot be had.
    async fn fetch_pinned(&self, pin: &Locked) -> Result<(), Unfetched> {
        let pinned_version = pin.version_id.as_deref().map(Wanted::Version);
        // A conflict only says that a version is not the pinned one. Any other error is worth reporting.
        let mut first_failure = None;
        for wanted in [pinned_version, Some(Wanted::Current)]
            .into_iter()
            .flatten()
        {
            match self.download(wanted).await {
                Ok((sha256, _)) if sha256 == pin.sha256 => return Ok(()),
                Err(failure)
                    if failure.error.kind != ErrorKind::Conflict && first_failure.is_none() =>
                {
                    first_failure = Some(failure);
                }
                Ok(_) | Err(_) => {}
            }
        }
        // An object that was locked before its bucket had versions has no version id in the lock.
        // If the object has been replaced since, S3 keeps the old bytes under the id "null".
        if pin.version_id.is_none()
            && let Ok((sha256, _)) = self.download(Wanted::Version("null")).await
            && sha256 == pin.sha256
        {
            return Ok(());
        }
        if let Some(failure) = first_failure {
            return Err(failure);
        }
        let error = Error::conflict("it no longer has the bytes that the lock pins");
        Err(error
            .help("restore them, or run `s3diode freeze` again")
            .into())
    }

    /// Downloads one version into the cache, and returns the hash of its bytes.
    async fn download(&self, wanted: Wanted<'_>) -> Result<(Digest, Fetched), Unfetched> {
        let open_sink = || Ok(self.sink());
        let object = self.object.clone();
        let (sink, fetched) = self.remote.fetch(object, wanted, open_sink).await?;
        let sha256 = self.cache.keep(sink.inner)?;
        Ok((sha256, fetched))
    }
}
