//! Adding an object to the cache.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Digest, Result, Sha256};

use super::{Freezing, in_shard};
use crate::files::{self, Temporary};

/// An object up to this size waits in memory until its name is known. The kernel renames between folders
/// one file at a time, which would otherwise set the pace of a freeze.
const IN_MEMORY_BYTES: usize = 64 << 10;

/// An object on its way into the cache. Dropping it leaves nothing behind.
#[derive(Debug)]
pub struct Incoming {
    folder: PathBuf,
    /// Empty once there is a file.
    start: Vec<u8>,
    file: Option<Temporary>,
    size: u64,
    hash: Sha256,
}

impl Incoming {
    fn take_file(&mut self) -> io::Result<Temporary> {
        let mut file = self
            .file
            .take()
            .map_or_else(|| Temporary::create(&self.folder), Ok)?;
        file.file
            .write_all(&std::mem::take(&mut self.start))
            .map(|()| file)
    }
}

impl Write for Incoming {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.is_none() && self.start.len() + bytes.len() <= IN_MEMORY_BYTES {
            self.start.extend_from_slice(bytes);
        } else {
            let file = self.take_file()?;
            self.file.insert(file).file.write_all(bytes)?;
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
        let folder = self.cache.root.join("incoming");
        Incoming {
            folder,
            start: Vec::new(),
            file: None,
            size: 0,
            hash: Sha256::default(),
        }
    }

    pub fn keep(&self, mut incoming: Incoming) -> Result<Digest> {
        let sha256 = std::mem::take(&mut incoming.hash).finish();
        let path = self.cache.object_path(sha256);
        let mut keep = || {
            let is_kept = incoming.file.is_none() && self.create(&path, &incoming.start)?;
            // Replacing the copy that is there would make every live run hash it again.
            if is_kept || self.holds(sha256, incoming.size) {
                return Ok(());
            }
            let file = incoming.take_file()?;
            in_shard(&path, || fs::rename(&file.path, &path)).map(|()| file.renamed())
        };
        keep()
            .context(|| self.cache.cannot("write to"))
            .map(|()| sha256)
    }

    /// False if the name is taken. A file that is not finished is too short, so no freeze takes it for whole.
    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<bool> {
        let create = || {
            files::private()
                .create_new(true)
                .open(path)?
                .write_all(bytes)
        };
        match in_shard(path, create) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true),
        }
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
    fn bytes_keep_their_order_as_they_outgrow_memory() {
        let (_dir, cache) = cache();
        let (freezing, bytes) = (
            cache.begin_freeze().unwrap(),
            Vec::from_iter((0..=250).cycle().take(200_000)),
        );
        let mut incoming = freezing.incoming();
        bytes
            .chunks(30_000)
            .for_each(|chunk| incoming.write_all(chunk).unwrap());
        assert_eq!(
            fs::read(cache.object_path(freezing.keep(incoming).unwrap())).unwrap(),
            bytes
        );
    }
}
