//! The files in `parsed`. Each has the manifest of one large lock in binary form, so that a start
//! from that lock need not parse it.
//!
//! A file is only a shortcut. Its reader checks the manifest against the lock's digest, and an
//! eviction may remove the file at any time.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::iter;

use s3diode_types::{Digest, Result};

use super::folder::{BLOCK_BYTES, Cache, create_download, in_shard};
use super::freezing::Freezing;
use crate::files;
use crate::manifest::Manifest;

/// A file starts with this, and then has the name of its freeze.
const MAGIC: &[u8; 16] = b"s3diode parsed 1";
const HEADER_BYTES: u64 = 48;

impl Freezing {
    /// The manifest that was stored under `key`. The caller has to check its digest.
    pub fn load_parsed(&self, key: Digest) -> Option<Manifest> {
        let file = File::open(self.cache.parsed_folder().join(key.to_string())).ok()?;
        read_header(&file)?;
        Manifest::read_binary(&file, HEADER_BYTES)
    }

    /// Stores the manifest of the pinned freeze `name`, unless that would call for an eviction.
    pub fn store_parsed(&self, key: Digest, name: Digest, manifest: &Manifest) -> Result<()> {
        let binary = manifest.binary()?;
        if !self.reserve(iter::once(HEADER_BYTES + binary.file_bytes()))? {
            return Ok(());
        }
        let temporary = create_download(self.growing.download_path())?;
        let mut out = BufWriter::with_capacity(256 << 10, &temporary.file);
        out.write_all(MAGIC)?;
        out.write_all(&name.0)?;
        binary.write(&mut out)?;
        out.flush()?;
        drop(out);
        let path = self.cache.parsed_folder().join(key.to_string());
        in_shard(&path, || fs::rename(&temporary.path, &path))?;
        temporary.renamed();
        Ok(())
    }
}

impl Cache {
    /// Keeps the latest file of each of these freezes, as far as the files fit in `room` bytes.
    /// Returns the disk space that they take.
    pub(super) fn sweep_parsed(&self, freezes: &HashSet<Digest>, room: u64) -> io::Result<u64> {
        let mut found = Vec::new();
        for path in files::children(&self.parsed_folder())? {
            let metadata = fs::metadata(&path)?;
            found.push((metadata.modified()?, metadata.len(), path));
        }
        found.sort_by_key(|(modified, ..)| Reverse(*modified));
        let mut used = 0;
        let mut served = HashSet::new();
        for (_, length, path) in found {
            let bytes = length.next_multiple_of(BLOCK_BYTES);
            if used + bytes <= room
                && let Some(name) = read_header(&File::open(&path)?)
                && freezes.contains(&name)
                && served.insert(name)
            {
                used += bytes;
            } else {
                fs::remove_file(path)?;
            }
        }
        Ok(used)
    }
}

/// Returns the name of the file's freeze.
fn read_header(mut file: &File) -> Option<Digest> {
    let mut header = [0; HEADER_BYTES as usize];
    file.read_exact(&mut header).ok()?;
    let name = header.strip_prefix(MAGIC)?;
    Some(Digest(name.try_into().ok()?))
}
