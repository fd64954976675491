//! The host's own way to the run's objects, under the same checks as the code's.

use std::io::{self, Read};
use std::ops::Range;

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
    contents: Contents,
}

impl Read for Opened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.contents.reader.read(buffer)
    }
}

impl Gateway {
    /// Puts an object as PutObject would. It gives the ETag, or else why not.
    pub fn import(&self, url: &S3Url, size: u64, from: impl Read) -> Result<String, String> {
        let import = || -> Outcome<String> {
            let target = Target::new(url.bucket.as_str(), &url.key)?;
            let (permit, mut staged) = (self.scope.permit(&target)?, self.outbox.stage(Some(size))?);
            let (mut from, mut md5) = (from.take(size), Md5::default());
            let mut buffer = vec![0; usize::try_from(size).map_or(CHUNK_BYTES, |size| size.min(CHUNK_BYTES))];
            while let length @ 1.. = from.read(&mut buffer)? {
                md5.update(&buffer[..length]);
                staged.write(&buffer[..length])?;
            }
            let blob = staged.finish(md5.finish());
            let etag = hex::encode(blob.md5());
            let draft = Draft { parts: vec![blob], etag: &etag, checksum: None, at: now() };
            self.commit(&permit, draft, Vec::new(), &WriteConditions::default()).map(|()| etag)
        };
        import().map_err(|failure: Failure| failure.error.message.into_owned())
    }

    /// Deletes an object, unless it has been written again since it had this ETag.
    pub fn withdraw(&self, url: &S3Url, etag: &str) -> io::Result<()> {
        let (path, mut outbox) = (url.path(), self.outbox.write());
        match outbox.objects().get(&path).filter(|object| object.etag == etag) {
            Some(_) => outbox
                .set(&path, None)
                .map_err(|refusal| io::Error::other(Failure::from(refusal).error.message)),
            None => Ok(()),
        }
    }

    /// Journals a file that did not become an object.
    pub fn deny_file(&self, url: &S3Url, why: String) {
        let key = url.key.split_at(url.key.floor_char_boundary(s3diode_types::MAX_KEY_BYTES)).0;
        let target = Target::new(url.bucket.as_str(), key).unwrap_or_default();
        self.journal.record("File", &target, &Code::InvalidArgument.because(why));
    }

    /// An object that the code has written.
    pub fn open(&self, url: &S3Url, range: Range<u64>) -> Option<Opened> {
        let found = Found::Written(self.outbox.read(|objects| objects.get(&url.path()).cloned())?);
        let (size, etag) = (found.summary().size, found.summary().etag.to_owned());
        Some(Opened { size, etag, contents: self.contents(&found, range) })
    }

    /// Sorted, and without directory markers.
    pub fn written(&self) -> Vec<(S3Url, u64)> {
        self.outbox.read(|objects| {
            let files = objects.iter().filter(|(path, _)| !path.ends_with('/'));
            files.filter_map(|(path, object)| Some((S3Url::from_path(path).ok()?, object.size()))).collect()
        })
    }
}
