//! Adding an object to the cache.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use s3diode_types::{Context, Digest, Result, Sha256};

use super::folder::{create_download, in_shard};
use super::freezing::{Freezing, Postponed};
use super::pack::Section;
use crate::files::{self, Temporary};

/// An object up to this size waits in memory until its name is known. The kernel renames between folders
/// one file at a time, which would otherwise set the pace of a freeze.
const IN_MEMORY_BYTES: usize = 64 << 10;

/// An object on its way into the cache. Dropping it leaves nothing behind.
#[derive(Debug)]
pub struct Incoming {
    /// Where the file is, once there is one.
    path: PathBuf,
    /// The bytes so far. It is empty once there is a file.
    in_memory: Vec<u8>,
    file: Option<Temporary>,
    size: u64,
    hash: Sha256,
}

impl Incoming {
    /// Returns a file with all the bytes so far.
    fn take_file(&mut self) -> io::Result<Temporary> {
        let mut temporary = match self.file.take() {
            Some(temporary) => temporary,
            None => create_download(self.path.clone())?,
        };
        let in_memory = std::mem::take(&mut self.in_memory);
        temporary.file.write_all(&in_memory)?;
        Ok(temporary)
    }
}

impl Write for Incoming {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.in_memory.len() + bytes.len() <= IN_MEMORY_BYTES {
            self.in_memory.extend_from_slice(bytes);
        } else {
            let temporary = self.take_file()?;
            let temporary = self.file.insert(temporary);
            temporary.file.write_all(bytes)?;
        }
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Freezing {
    pub fn incoming(&self) -> Incoming {
        Incoming {
            path: self.growing.download_path(),
            in_memory: Vec::new(),
            file: None,
            size: 0,
            hash: Sha256::default(),
        }
    }

    /// Stores the object under its hash, and returns that hash.
    ///
    /// It never waits for an eviction, because in `serve` its threads also answer the open runs.
    pub fn keep(&self, mut incoming: Incoming) -> Result<Digest> {
        let sha256 = std::mem::take(&mut incoming.hash).finish();
        self.store(incoming, sha256)
            .context(|| self.cache.cannot("write to"))?;
        Ok(sha256)
    }

    fn store(&self, mut incoming: Incoming, sha256: Digest) -> io::Result<()> {
        if incoming.file.is_none() && self.is_packed(incoming.size) {
            return self.add_to_pack(Section::Objects, sha256, &incoming.in_memory);
        }
        self.growing.add_fetched(sha256, incoming.size)?;
        if self.growing.is_eviction_under_way()? {
            return self.postpone(incoming, sha256);
        }
        let path = self.cache.object_path(sha256);
        if incoming.file.is_none() {
            let is_created = create_if_absent(&path, &incoming.in_memory)?;
            if is_created {
                return Ok(());
            }
        }
        // Replacing a whole copy would make every live run hash it again.
        if self.is_whole(sha256, incoming.size) {
            return Ok(());
        }
        let temporary = incoming.take_file()?;
        in_shard(&path, || fs::rename(&temporary.path, &path))?;
        temporary.renamed();
        Ok(())
    }

    /// The eviction may not have seen the object's pin, and would then remove the object.
    fn postpone(&self, mut incoming: Incoming, sha256: Digest) -> io::Result<()> {
        let temporary = incoming.take_file()?;
        let object = Postponed {
            path: temporary.path.clone(),
            sha256,
            size: incoming.size,
        };
        // The file is closed, since a long eviction may postpone thousands of objects.
        temporary.renamed();
        let mut postponed = self
            .postponed
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        postponed.push(object);
        Ok(())
    }
}

/// Returns false if the name is taken. Writing in place is safe, because an unfinished file is too
/// short for any freeze to trust it.
fn create_if_absent(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let create = || {
        let mut file = files::private().create_new(true).open(path)?;
        file.write_all(bytes)
    };
    match in_shard(path, create) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{cache, freeze, has};
    use super::*;

    #[test]
    fn an_unfinished_object_is_missing_and_is_replaced() {
        for contents in ["small".to_owned(), "large".repeat(IN_MEMORY_BYTES)] {
            let (_dir, cache) = cache();
            freeze(&cache, &contents);
            let path = cache.object_path(Digest::of(contents.as_bytes()));
            fs::write(&path, &contents[..3]).unwrap();
            assert!(!has(&cache, &contents));
            freeze(&cache, &contents);
            assert_eq!(fs::read_to_string(path).unwrap(), contents);
        }
    }

    #[test]
    fn a_download_that_ends_during_an_eviction_joins_the_cache_with_the_pin() {
        let (_dir, cache) = cache();
        let freezing = cache.begin_freeze().unwrap();
        let eviction = fs::File::open(&cache.root).unwrap();
        eviction.lock().unwrap();
        let mut incoming = freezing.incoming();
        incoming.write_all(b"late").unwrap();
        let path = cache.object_path(freezing.keep(incoming).unwrap());
        assert!(!path.exists());
        drop(eviction);

        cache.evict(0, &|| Ok(Default::default()), || ()).unwrap();
        let manifest = crate::ManifestBuilder::default().finish().unwrap();
        freezing.pin(Digest::of(b"name"), &manifest).unwrap();
        assert_eq!(fs::read(path).unwrap(), b"late");
    }

    #[test]
    fn bytes_keep_their_order_as_they_outgrow_memory() {
        let (_dir, cache) = cache();
        let freezing = cache.begin_freeze().unwrap();
        let bytes = Vec::from_iter((0..=250).cycle().take(200_000));
        let mut incoming = freezing.incoming();
        for chunk in bytes.chunks(30_000) {
            incoming.write_all(chunk).unwrap();
        }
        assert_eq!(
            fs::read(cache.object_path(freezing.keep(incoming).unwrap())).unwrap(),
            bytes
        );
    }
}
