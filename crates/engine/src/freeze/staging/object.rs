//! Obtaining a copy of one object: by taking the copy that the stage has, or by making one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use s3diode_store::StagedCopy;
use s3diode_types::{Attributes, Error, ErrorKind, Result};
use s3diode_upstream::{
    CancellationToken, CopyFrom, Listed, Newest, Remote, Route, Stage, Unfetched, Version,
    interrupted,
};

use super::find::Found;
use crate::observer::Observer;
use crate::stage::{KEY, Label, Names, Notes};

/// What all the tasks of one freeze have in common.
pub struct Shared {
    pub stage: Stage,
    pub names: Names,
    pub notes: Notes,
    pub needs_version_ids: bool,
    pub observer: Arc<dyn Observer>,
    pub has_told_of_relaying: AtomicBool,
}

/// The work for one object. It owns all that it needs, so that it can run on any thread.
pub struct Task {
    pub object: Listed,
    /// The object's real `bucket/key`.
    pub path: String,
    pub stem: String,
    pub found: Option<Found>,
    /// Set if a lock pins the object.
    pub pin: Option<Pinned>,
    pub remote: Remote,
    pub shared: Arc<Shared>,
    pub cancel: CancellationToken,
}

/// What a lock says about an object, beyond what a listing would.
pub struct Pinned {
    pub attributes: Attributes,
    pub version_id: Option<String>,
}

pub struct Obtained {
    /// The version that the copy has. It is a later one if the object has changed since its listing.
    pub object: Listed,
    pub attributes: Attributes,
    pub version_id: Option<String>,
    pub copy: StagedCopy,
    /// Whether this freeze has made the copy.
    pub is_new: bool,
}

/// What is known about the version to be staged.
struct Description {
    attributes: Attributes,
    version_id: Option<String>,
    /// Set if later freezes may take the metadata from the stage.
    label: Option<Label>,
}

impl Task {
    /// Returns `None` if only a new listing can say what has the object's name now.
    pub async fn run(mut self) -> Result<Option<Obtained>, Unfetched> {
        let cancel = self.cancel.clone();
        let described = cancel.run_until_cancelled(self.describe()).await;
        let Some(description) = described.ok_or_else(interrupted)?? else {
            return Ok(None);
        };
        let (copy, is_new) = match self.found.take() {
            Some(found) if !found.is_old() => (found.copy, false),
            old => match self.make_copy(old, &description).await {
                Ok(copy) => (copy, true),
                Err(failure) if failure.error.kind != ErrorKind::Conflict => return Err(failure),
                Err(_) if self.pin.is_some() => return Err(pinned_version_is_gone().into()),
                Err(_) => return Ok(None),
            },
        };
        Ok(Some(Obtained {
            object: self.object,
            attributes: description.attributes,
            version_id: description.version_id,
            copy,
            is_new,
        }))
    }

    /// Takes the metadata from the lock, from the stage, or else from the source.
    async fn describe(&mut self) -> Result<Option<Description>, Unfetched> {
        let found_label = self.found.as_ref().and_then(|found| found.label.clone());
        if let Some(pin) = &self.pin {
            // Anyone may have edited the lock, so its metadata never becomes a note.
            return Ok(Some(Description {
                attributes: pin.attributes.clone(),
                version_id: pin.version_id.clone(),
                label: found_label,
            }));
        }
        let shared = &self.shared;
        if let Some(label) = found_label
            && !shared.needs_version_ids
            && shared
                .names
                .is_label_of(&label, &self.stem, self.object.revision)
            && let Some(attributes) = shared.notes.read(&label.note).await?
        {
            // The old copy is about to be renewed, and its note would expire long before the new copy.
            if self.found.as_ref().is_some_and(Found::is_old) {
                shared.notes.write(Notes::text_of(&attributes)?).await?;
            }
            return Ok(Some(Description {
                attributes,
                version_id: None,
                label: Some(label),
            }));
        }
        self.ask_source().await
    }

    async fn ask_source(&mut self) -> Result<Option<Description>, Unfetched> {
        let Some(now) = self.remote.describe(&self.object.name, None).await? else {
            return Ok(None);
        };
        let names = &self.shared.names;
        let is_as_listed = self.is_sought(&now);
        if !is_as_listed {
            self.object.version = now.fetched.etag;
            self.object.size = now.size;
            self.object.modified = now.modified;
            self.stem = names.stem(self.remote.server_name()?, &self.path, &self.object);
            self.found = None;
        }
        let mut label = None;
        // A later freeze may take this metadata only if its listing would show a change to it.
        if is_as_listed && now.fetched.version_is_reliable {
            let note = Notes::text_of(&now.fetched.attributes)?;
            label = Some(names.label(&self.stem, self.object.revision, &note));
            self.shared.notes.write(note).await?;
        }
        // A copy's name never changes. If the copy that stays lacks this label, as one that was made
        // from a lock does, an object of its own saves later freezes from asking the source again.
        if let Some(label) = &label
            && let Some(found) = &self.found
            && !found.is_old()
            && found.label.as_ref() != Some(label)
        {
            let name = Names::of_label(&self.stem, label);
            self.shared
                .stage
                .write_document(&name, Bytes::new())
                .await?;
        }
        Ok(Some(Description {
            attributes: now.fetched.attributes,
            version_id: now.fetched.version_id,
            label,
        }))
    }

    /// An `old` copy serves as the source if it can, since the real source may have changed.
    async fn make_copy(
        &self,
        old: Option<Found>,
        description: &Description,
    ) -> Result<StagedCopy, Unfetched> {
        let label = description.label.as_ref();
        if let Some(old) = old {
            let version = Version {
                name: old.copy.name.into(),
                size: self.object.size,
                etag: old.copy.etag.into(),
                id: None,
                is_encoded: false,
            };
            match self.copy(CopyFrom::Stage, &version, label).await {
                Err(failure) if failure.error.kind == ErrorKind::Conflict => {}
                other => return other,
            }
        }
        let copy = self.copy_from_source(description).await?;
        self.shared.observer.advance(1, self.object.size);
        Ok(copy)
    }

    async fn copy_from_source(&self, description: &Description) -> Result<StagedCopy, Unfetched> {
        let attributes = &description.attributes;
        let mut version = Version {
            name: self.object.name.clone(),
            size: self.object.size,
            etag: self.object.version.clone(),
            id: None,
            is_encoded: attributes
                .iter()
                .any(|(name, _)| name == "content-encoding"),
        };
        if let Some(pin) = &self.pin {
            let finding = self.find_pinned_version(pin);
            let found = self.cancel.run_until_cancelled(finding).await;
            version.id = found.ok_or_else(interrupted)??;
        }
        let from = CopyFrom::Source(&self.remote);
        self.copy(from, &version, description.label.as_ref()).await
    }

    /// The id under which the source has the pinned version, or `None` if that is the current one.
    ///
    /// A copy's condition covers neither the size nor an empty object. Without this check, an edited
    /// lock could give the code an object that the source never had.
    async fn find_pinned_version(&self, pin: &Pinned) -> Result<Option<String>, Unfetched> {
        // If the bucket has got versions since the lock was made, the old bytes have the id "null".
        let pinned_id = pin.version_id.as_deref().unwrap_or("null");
        let mut first_failure = None;
        // The current version comes first, because a request for a version's id needs a further right.
        for id in [None, Some(pinned_id)] {
            match self.remote.describe(&self.object.name, id).await {
                Ok(Some(now)) if self.is_sought(&now) => return Ok(id.map(str::to_owned)),
                Ok(_) => {}
                // The id "null" is only a guess, which a server or a policy may refuse.
                Err(_) if id.is_some() && pin.version_id.is_none() => {}
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| pinned_version_is_gone().into()))
    }

    fn is_sought(&self, now: &Newest<()>) -> bool {
        now.fetched.etag == self.object.version && now.size == self.object.size
    }

    async fn copy(
        &self,
        from: CopyFrom<'_>,
        version: &Version,
        label: Option<&Label>,
    ) -> Result<StagedCopy, Unfetched> {
        let Shared { stage, names, .. } = &*self.shared;
        let route = self.cancel.run_until_cancelled(self.route(from)).await;
        let route = route.ok_or_else(interrupted)??;
        let name = Names::new_copy(&self.stem, label)?;
        let etag = stage
            .copy(from, version, &name, route, &self.cancel)
            .await?;
        // The source's own ETag needs no witness.
        if etag != self.object.version {
            let witness = names.witness(&name, &etag);
            let write = stage.write_document(&witness, Bytes::new());
            let written = self.cancel.run_until_cancelled(write).await;
            written.ok_or_else(interrupted)??;
        }
        Ok(StagedCopy {
            name: name.into(),
            etag: etag.into(),
        })
    }

    async fn route(&self, from: CopyFrom<'_>) -> Result<Route> {
        let shared = &self.shared;
        if let CopyFrom::Source(remote) = from
            && !shared.stage.is_on_server_of(remote)?
        {
            self.tell_of_relaying("it is on another server than an input");
            return Ok(Route::BetweenServers);
        }
        let unused = Names::new_copy(&self.stem, None)?;
        let route = shared.stage.route_within(KEY, &unused).await?;
        if route == Route::AroundServersCopy {
            self.tell_of_relaying("its server cannot make a copy conditional on an ETag");
        }
        Ok(route)
    }

    fn tell_of_relaying(&self, reason: &str) {
        let shared = &self.shared;
        if !shared.has_told_of_relaying.swap(true, Ordering::Relaxed) {
            let url = shared.stage.url();
            let notice =
                format!("copies to the stage {url} pass through this host, since {reason}");
            shared.observer.notice(&notice);
        }
    }
}

fn pinned_version_is_gone() -> Error {
    Error::conflict("neither it nor the stage has the version that the lock pins")
        .help("restore that version, or run `s3diode freeze` again")
}
