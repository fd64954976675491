//! A manifest in a binary form that loads without parsing.
//!
//! The form is three lengths, the distinct sets of attributes as JSON, each object's path and ETag,
//! and a row for each object. It has no checksum, since a reader compares the manifest's digests
//! with those that it expects.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use s3diode_types::{Attributes, Digest, Error, Result};

use super::{Entry, Manifest};

const LENGTHS_BYTES: u64 = 24;
const ROW_BYTES: usize = 56;
const ROWS_AT_ONCE: usize = 4096;

/// A manifest that is ready to be written.
pub(crate) struct Binary<'a> {
    manifest: &'a Manifest,
    attributes: Vec<u8>,
    text_bytes: u64,
}

impl Binary<'_> {
    pub fn file_bytes(&self) -> u64 {
        let rows = self.manifest.len() * ROW_BYTES;
        LENGTHS_BYTES + self.attributes.len() as u64 + self.text_bytes + rows as u64
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Manifest { text, entries, .. } = self.manifest;
        out.write_all(&(self.attributes.len() as u64).to_le_bytes())?;
        out.write_all(&self.text_bytes.to_le_bytes())?;
        out.write_all(&(entries.len() as u64).to_le_bytes())?;
        out.write_all(&self.attributes)?;
        for entry in entries {
            out.write_all(entry.path(text).as_bytes())?;
            out.write_all(entry.etag(text).as_bytes())?;
        }
        for entry in entries {
            out.write_all(&entry.sha256.0)?;
            out.write_all(&entry.size.to_le_bytes())?;
            out.write_all(&entry.modified.to_le_bytes())?;
            out.write_all(&entry.attributes.to_le_bytes())?;
            out.write_all(&entry.path_len.to_le_bytes())?;
            out.write_all(&entry.etag_len.to_le_bytes())?;
        }
        Ok(())
    }
}

impl Manifest {
    pub(crate) fn binary(&self) -> Result<Binary<'_>> {
        if self.has_staged() {
            return Err(Error::bug("the binary form has no staged inputs"));
        }
        let mut text_bytes = 0;
        for entry in &self.entries {
            text_bytes += u64::from(entry.path_len) + u64::from(entry.etag_len);
        }
        Ok(Binary {
            manifest: self,
            attributes: serde_json::to_vec(&self.attributes).map_err(Error::bug)?,
            text_bytes,
        })
    }

    /// Reads the form that fills the file from `start` on. Returns `None` if it is malformed.
    pub(crate) fn read_binary(file: &File, start: u64) -> Option<Self> {
        let lengths = read(file, start, LENGTHS_BYTES)?;
        let mut lengths = lengths.as_slice();
        let attribute_bytes = u64::from_le_bytes(take(&mut lengths)?);
        let text_bytes = u64::from_le_bytes(take(&mut lengths)?);
        let count = u64::from_le_bytes(take(&mut lengths)?);
        let attributes_start = start + LENGTHS_BYTES;
        let text_start = attributes_start.checked_add(attribute_bytes)?;
        let rows_start = text_start.checked_add(text_bytes)?;
        let end = rows_start.checked_add(count.checked_mul(ROW_BYTES as u64)?)?;
        if end != file.metadata().ok()?.len() {
            return None;
        }

        let json = read(file, attributes_start, attribute_bytes)?;
        let mut attributes: Vec<Attributes> = serde_json::from_slice(&json).ok()?;
        // The digests do not cover the order of the attributes, and a lock has them sorted.
        for set in &mut attributes {
            set.sort_unstable();
        }
        let (text, entries) = rayon::join(
            || String::from_utf8(read(file, text_start, text_bytes)?).ok(),
            || read_entries(file, rows_start, usize::try_from(count).ok()?),
        );
        let manifest = Self {
            text: text?,
            entries: entries?,
            attributes,
            ..Self::default()
        };
        if !manifest.entries.iter().all(|entry| manifest.fits(entry)) {
            return None;
        }
        Some(manifest)
    }

    /// Whether the entry's path, ETag and attributes all exist.
    fn fits(&self, entry: &Entry) -> bool {
        let path_end = entry.start + usize::from(entry.path_len);
        let etag_end = path_end + usize::from(entry.etag_len);
        self.text.is_char_boundary(path_end)
            && self.text.is_char_boundary(etag_end)
            && (entry.attributes as usize) < self.attributes.len()
    }
}

fn read_entries(file: &File, mut position: u64, count: usize) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    entries.try_reserve_exact(count).ok()?;
    let mut buffer = vec![0; ROWS_AT_ONCE * ROW_BYTES];
    let mut start = 0;
    while entries.len() < count {
        let length = ROWS_AT_ONCE.min(count - entries.len()) * ROW_BYTES;
        file.read_exact_at(&mut buffer[..length], position).ok()?;
        position += length as u64;
        let mut rows = &buffer[..length];
        while !rows.is_empty() {
            let entry = Entry {
                sha256: Digest(take(&mut rows)?),
                size: u64::from_le_bytes(take(&mut rows)?),
                modified: i64::from_le_bytes(take(&mut rows)?),
                attributes: u32::from_le_bytes(take(&mut rows)?),
                path_len: u16::from_le_bytes(take(&mut rows)?),
                etag_len: u16::from_le_bytes(take(&mut rows)?),
                start,
            };
            start += usize::from(entry.path_len) + usize::from(entry.etag_len);
            entries.push(entry);
        }
    }
    Some(entries)
}

/// Takes the first bytes off a slice.
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn read(file: &File, position: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).ok()?];
    file.read_exact_at(&mut bytes, position).ok()?;
    Some(bytes)
}
