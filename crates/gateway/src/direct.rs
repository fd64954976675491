//! The host's direct access to a run's objects, under the same checks as the code's requests.

use std::io::{self, Read};
use std::ops::Range;

use s3diode_store::{Origin, Question, Refusal};
use s3diode_types::{MAX_KEY_BYTES, Md5, S3Url};
use s3diode_wire::{Code, Target, WriteConditions};

use crate::body::CHUNK_BYTES;
use crate::read::Found;
use crate::reader::Reader;
use crate::response::{Failure, Outcome};
use crate::write::Draft;
use crate::{Gateway, now};

/// Some bytes of an object as it was when it was opened.
#[derive(Debug)]
pub struct Opened {
    /// The size of the whole object, whatever range was opened.
    pub size: u64,
    pub etag: String,
    /// In seconds since the epoch.
    pub modified: i64,
    reader: Reader,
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
        self.reader.read(buffer)
    }
}

impl Gateway {
    /// Writes an object as PutObject would. Returns its ETag, or the reason for a refusal.
    pub fn import(
        &self,
        url: &S3Url,
        size: u64,
        source: impl Read,
        origin: Origin,
    ) -> Result<String, String> {
        self.write_object(url, size, source, origin)
            .map_err(Failure::into_reason)
    }

    fn write_object(
        &self,
        url: &S3Url,
        size: u64,
        source: impl Read,
        origin: Origin,
    ) -> Outcome<String> {
        let target = Target::new(url.bucket.as_str(), &url.key)?;
        let permit = self.scope.permit(&target)?;
        let mut new_blob = self.outbox.begin_blob(Some(size))?;
        let mut source = source.take(size);
        let mut md5 = Md5::default();
        let mut buffer = vec![0; size.min(CHUNK_BYTES as u64) as usize];
        loop {
            let length = source.read(&mut buffer)?;
            if length == 0 {
                break;
            }
            md5.update(&buffer[..length]);
            new_blob.write(&buffer[..length])?;
        }
        let blob = new_blob.finish(md5.finish());
        let etag = hex::encode(blob.md5());
        let draft = Draft {
            parts: vec![blob],
            etag: &etag,
            checksum: None,
            modified: now(),
            origin,
        };
        self.commit(&permit, draft, Vec::new(), &WriteConditions::default())?;
        Ok(etag)
    }

    /// Takes back a write, unless the object has been written again since it had this ETag. A
    /// frozen object of that name becomes visible again.
    pub fn take_back(&self, url: &S3Url, etag: &str) -> Result<(), String> {
        let path = url.path();
        let mut outbox = self.outbox.write();
        let written = outbox.changes().objects.get(&path);
        if written.is_none_or(|object| object.etag != etag) {
            return Ok(());
        }
        outbox.set(&path, None).map_err(reason_for)
    }

    /// Deletes an object of an output, frozen or written, unless it has been written again since it
    /// had this ETag.
    pub fn remove(&self, url: &S3Url, etag: &str) -> Result<(), String> {
        let path = url.path();
        let mut outbox = self.outbox.write();
        let current = self.current(&path, outbox.changes());
        if current.is_none_or(|found| found.summary().etag != etag) {
            return Ok(());
        }
        let removed = match self.manifest.get(&path) {
            Some(_) => outbox.delete_frozen(&path),
            None => outbox.set(&path, None),
        };
        removed.map_err(reason_for)
    }

    /// Records that the code has removed a file for which an output has no object, as a
    /// DeleteObject would.
    pub fn note_delete(&self, url: &S3Url) -> Result<(), String> {
        let asked = self.outbox.write().ask(Question::Delete(url.path()));
        asked.map_err(reason_for)
    }

    /// Whether the outbox holds an object at `url`.
    pub fn is_written(&self, url: &S3Url) -> bool {
        self.outbox
            .read(|changes| changes.objects.contains_key(&url.path()))
    }

    /// Records in the journal that a file did not become an object.
    pub fn deny_file(&self, url: &S3Url, reason: String) {
        let key = &url.key[..url.key.floor_char_boundary(MAX_KEY_BYTES)];
        let target = Target::new(url.bucket.as_str(), key).unwrap_or_default();
        self.journal
            .record("File", &target, &Code::InvalidArgument.because(reason));
    }

    /// Opens a range of an output's object as the code sees it now.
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
            reader: self.reader(&found, range),
        })
    }

    /// The frozen objects in one output that the code has neither replaced nor deleted, without
    /// directory markers.
    pub fn frozen_in(&self, output: &S3Url) -> Vec<Visible> {
        let mut frozen = Vec::new();
        self.outbox.read(|changes| {
            for input in self.manifest.within(output) {
                if let Some(Found::Input(_)) = self.current(input.path, changes)
                    && let Ok(url) = S3Url::from_path(input.path)
                    && !url.is_prefix()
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
                let url = match S3Url::from_path(path) {
                    Ok(url) if output.contains(&url) => url,
                    // The paths are sorted, so no later path is in the output either.
                    _ => break,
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

    /// Whether the object at `url` was made from a file that the code may not have finished
    /// writing.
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

    /// The frozen objects that the code has deleted, sorted and without directory markers.
    pub fn deleted(&self) -> Vec<S3Url> {
        self.outbox.read(|changes| {
            let files = changes.deleted.iter().filter(|path| !path.ends_with('/'));
            files
                .filter_map(|path| S3Url::from_path(path).ok())
                .collect()
        })
    }

    /// Each object that the code has written with its ETag, sorted and without directory markers.
    pub fn written_with_etags(&self) -> Vec<(Visible, String)> {
        let mut written = Vec::new();
        self.outbox.read(|changes| {
            for (path, object) in &changes.objects {
                if let Ok(url) = S3Url::from_path(path)
                    && !url.is_prefix()
                {
                    let size = object.size();
                    let origin = Some(object.origin.clone());
                    written.push((Visible { url, size, origin }, object.etag.clone()));
                }
            }
        });
        written
    }

    /// The URL and size of each object that the code has written, sorted and without directory
    /// markers.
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

fn reason_for(refusal: Refusal) -> String {
    Failure::from(refusal).into_reason()
}
