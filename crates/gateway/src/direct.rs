//! The host's own way to the run's objects, under the same checks as the code's.

use std::io::{self, Read};
use std::ops::Range;

use s3diode_store::{Origin, Question};
use s3diode_types::{Md5, S3Url};
use s3diode_wire::{Code, Target, WriteConditions};

use crate::read::Found;
use crate::response::{CHUNK_BYTES, Contents, Failure, Outcome};
use crate::write::Draft;
use crate::{Gateway, now};

/// Some bytes of an object as it was when it was opened.
#[derive(Debug)]
pub struct Opened {
    /// Of the whole object.
    pub size: u64,
    pub etag: String,
    /// In seconds since the epoch.
    pub modified: i64,
    contents: Contents,
}

/// An object that the code can see.
#[derive(Debug)]
pub struct Visible {
    pub url: S3Url,
    pub size: u64,
    /// `None` for a frozen object.
    pub origin: Option<Origin>,
}

impl Read for Opened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.contents.reader.read(buffer)
    }
}

impl Gateway {
    /// Puts an object as PutObject would. It gives the ETag, or else why not.
    pub fn import(
        &self,
        url: &S3Url,
        size: u64,
        from: impl Read,
        origin: Origin,
    ) -> Result<String, String> {
        let import = || -> Outcome<String> {
            let target = Target::new(url.bucket.as_str(), &url.key)?;
            let (permit, mut staged) =
                (self.scope.permit(&target)?, self.outbox.stage(Some(size))?);
            let (mut from, mut md5) = (from.take(size), Md5::default());
            let mut buffer =
                vec![0; usize::try_from(size).map_or(CHUNK_BYTES, |size| size.min(CHUNK_BYTES))];
            while let length @ 1.. = from.read(&mut buffer)? {
                md5.update(&buffer[..length]);
                staged.write(&buffer[..length])?;
            }
            let blob = staged.finish(md5.finish());
            let etag = hex::encode(blob.md5());
            let draft = Draft {
                parts: vec![blob],
                etag: &etag,
                checksum: None,
                at: now(),
                origin,
            };
            self.commit(&permit, draft, Vec::new(), &WriteConditions::default())
                .map(|()| etag)
        };
        import().map_err(|failure: Failure| failure.error.message.into_owned())
    }

    /// Takes back a write, unless the object has been written again since it had this ETag. A frozen object
    /// of that name shows again.
    pub fn withdraw(&self, url: &S3Url, etag: &str) -> Result<(), String> {
        let path = url.path();
        let mut outbox = self.outbox.write();
        if outbox
            .changes()
            .objects
            .get(&path)
            .is_none_or(|object| object.etag != etag)
        {
            return Ok(());
        }
        outbox
            .set(&path, None)
            .map_err(|refusal| Failure::from(refusal).error.message.into_owned())
    }

    /// Deletes an object of an output, frozen or written, unless it has been written again since it had this ETag.
    pub fn remove(&self, url: &S3Url, etag: &str) -> Result<(), String> {
        let path = url.path();
        let mut outbox = self.outbox.write();
        if self
            .current(&path, outbox.changes())
            .is_none_or(|found| found.summary().etag != etag)
        {
            return Ok(());
        }
        let removed = match self.manifest.get(&path) {
            Some(_) => outbox.delete_frozen(&path),
            None => outbox.set(&path, None),
        };
        removed.map_err(|refusal| Failure::from(refusal).error.message.into_owned())
    }

    /// Records that the code has removed a file for which an output has no object, as a DeleteObject would.
    pub fn note_delete(&self, url: &S3Url) -> Result<(), String> {
        let asked = self.outbox.write().ask(Question::Delete(url.path()));
        asked.map_err(|refusal| Failure::from(refusal).error.message.into_owned())
    }

    pub fn is_written(&self, url: &S3Url) -> bool {
        self.outbox
            .read(|changes| changes.objects.contains_key(&url.path()))
    }

    /// Journals a file that did not become an object.
    pub fn deny_file(&self, url: &S3Url, why: String) {
        let key = url
            .key
            .split_at(url.key.floor_char_boundary(s3diode_types::MAX_KEY_BYTES))
            .0;
        let target = Target::new(url.bucket.as_str(), key).unwrap_or_default();
        self.journal
            .record("File", &target, &Code::InvalidArgument.because(why));
    }

    /// An object of an output as the code sees it now.
    pub fn open(&self, url: &S3Url, range: Range<u64>) -> Option<Opened> {
        let target = Target::new(url.bucket.as_str(), &url.key).ok()?;
        if !self.scope.has_in_output(&target) {
            return None;
        }
        let found = self
            .outbox
            .read(|changes| self.current(target.path(), changes))?;
        let summary = found.summary();
        Some(Opened {
            size: summary.size,
            etag: summary.etag.to_owned(),
            modified: summary.modified,
            contents: self.contents(&found, range),
        })
    }

    /// The frozen objects in one output that the code has neither replaced nor deleted, without directory markers.
    pub fn frozen_in(&self, output: &S3Url) -> Vec<Visible> {
        let mut frozen = Vec::new();
        self.outbox.read(|changes| {
            for input in self.manifest.within(output) {
                if let Some(Found::Input(_)) = self.current(input.path, changes)
                    && let Some(url) = S3Url::from_path(input.path)
                        .ok()
                        .filter(|url| !url.is_prefix())
                {
                    frozen.push(Visible {
                        url,
                        size: input.size,
                        origin: None,
                    });
                }
            }
        });
        frozen
    }

    /// The objects that the code has written in one output, without directory markers.
    pub fn written_in(&self, output: &S3Url) -> Vec<Visible> {
        let mut written = Vec::new();
        self.outbox.read(|changes| {
            for (path, object) in changes.objects.range(output.path()..) {
                let Some(url) = S3Url::from_path(path)
                    .ok()
                    .filter(|url| output.contains(url))
                else {
                    break;
                };
                if !url.is_prefix() {
                    written.push(Visible {
                        url,
                        size: object.size(),
                        origin: Some(object.origin.clone()),
                    });
                }
            }
        });
        written
    }

    pub fn is_cut_short(&self, url: &S3Url) -> bool {
        self.outbox.read(|changes| {
            let object = changes.objects.get(&url.path());
            object.is_some_and(|object| {
                matches!(
                    object.origin,
                    Origin::File {
                        is_cut_short: true,
                        ..
                    }
                )
            })
        })
    }

    /// The frozen objects that the code has deleted. Sorted, and without directory markers.
    pub fn deleted(&self) -> Vec<S3Url> {
        self.outbox.read(|changes| {
            let files = changes.deleted.iter().filter(|path| !path.ends_with('/'));
            files
                .filter_map(|path| S3Url::from_path(path).ok())
                .collect()
        })
    }

    /// Sorted, and without directory markers.
    pub fn written(&self) -> Vec<(S3Url, u64)> {
        self.outbox.read(|changes| {
            let files = changes
                .objects
                .iter()
                .filter(|(path, _)| !path.ends_with('/'));
            files
                .filter_map(|(path, object)| Some((S3Url::from_path(path).ok()?, object.size())))
                .collect()
        })
    }
}
