//! The format of a pack, which is one file with many small objects and the notes on their origins.
//!
//! ```text
//! header     MAGIC, and for each section the number of its rows and the length of its values
//! objects    rows that are sorted by SHA-256, and then the objects' bytes
//! notes      rows that are sorted by origin, and then the notes
//! ```
//!
//! A pack is never changed in place. Nothing in a pack is trusted: every reader checks an object
//! against its hash, and a note against its checksum. So a pack needs no `fsync` when it is made.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use s3diode_types::Digest;

use crate::files;

/// The largest object that goes into a pack. A larger object is always a file of its own.
pub const MAX_PACKED_BYTES: u64 = 32 << 10;
/// A pack is written once it has this size.
const FULL_AT_BYTES: u64 = 8 << 20;
/// A longer file counts as damaged, so that a damaged header cannot ask for much memory.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAGIC: &[u8; 16] = b"s3diode pack 1\n\0";
const HEADER_BYTES: usize = 32;
/// A row is a key of 32 bytes, an offset and a length.
const ROW_BYTES: usize = 40;
/// Reading this much more in one call takes about as long as one more call.
const BYTES_WORTH_A_CALL: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) enum Section {
    Objects,
    Notes,
}

/// Where the value of one key is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub key: Digest,
    /// Counted from the start of the section's values.
    offset: u32,
    pub length: u32,
}

impl Row {
    fn parse(bytes: &[u8; ROW_BYTES]) -> Self {
        let mut key = Digest::default();
        key.0.copy_from_slice(&bytes[..32]);
        Self {
            key,
            offset: number_at(bytes, 32),
            length: number_at(bytes, 36),
        }
    }

    /// What the row and its value take in the file.
    pub fn file_bytes(&self) -> u64 {
        ROW_BYTES as u64 + u64::from(self.length)
    }
}

fn number_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// A pack that is open for reading.
#[derive(Debug)]
pub(super) struct Pack {
    file: File,
    objects: Layout,
    notes: Layout,
}

/// Where one section is in the file.
#[derive(Clone, Copy, Debug)]
struct Layout {
    start: u64,
    rows: u64,
    value_bytes: u64,
}

impl Layout {
    fn values_start(&self) -> u64 {
        self.start + self.rows * ROW_BYTES as u64
    }

    fn end(&self) -> u64 {
        self.values_start() + self.value_bytes
    }

    fn contains(&self, row: &Row) -> bool {
        u64::from(row.offset) + u64::from(row.length) <= self.value_bytes
    }
}

impl Pack {
    /// Returns `None` if the file is gone, or if its header does not describe it.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(file) = files::if_present(File::open(path))? else {
            return Ok(None);
        };
        let file_bytes = file.metadata()?.len();
        if file_bytes < HEADER_BYTES as u64 || file_bytes > MAX_FILE_BYTES {
            return Ok(None);
        }
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, 0)?;
        let objects = Layout {
            start: HEADER_BYTES as u64,
            rows: number_at(&header, 16).into(),
            value_bytes: number_at(&header, 20).into(),
        };
        let notes = Layout {
            start: objects.end(),
            rows: number_at(&header, 24).into(),
            value_bytes: number_at(&header, 28).into(),
        };
        if !header.starts_with(MAGIC) || notes.end() != file_bytes {
            return Ok(None);
        }
        Ok(Some(Self {
            file,
            objects,
            notes,
        }))
    }

    fn layout(&self, section: Section) -> Layout {
        match section {
            Section::Objects => self.objects,
            Section::Notes => self.notes,
        }
    }

    pub fn count(&self, section: Section) -> u64 {
        self.layout(section).rows
    }

    pub fn file_bytes(&self) -> u64 {
        self.notes.end()
    }

    /// The sum of the objects' sizes.
    pub fn object_bytes(&self) -> u64 {
        self.objects.value_bytes
    }

    /// False once an eviction has removed or rewritten the pack that was opened at `path`.
    pub fn is_still_at(&self, path: &Path) -> bool {
        match (self.file.metadata(), fs::metadata(path)) {
            (Ok(opened), Ok(current)) => opened.ino() == current.ino(),
            _ => false,
        }
    }

    /// All rows but the damaged ones that point out of their section.
    pub fn rows(&self, section: Section) -> io::Result<Vec<Row>> {
        let layout = self.layout(section);
        let bytes = self.read(layout.start, layout.rows * ROW_BYTES as u64)?;
        let (whole_rows, _) = bytes.as_chunks();
        let mut rows: Vec<Row> = whole_rows.iter().map(Row::parse).collect();
        rows.retain(|row| layout.contains(row));
        Ok(rows)
    }

    /// Finds one row by a binary search in the file.
    pub fn search(&self, section: Section, key: Digest) -> io::Result<Option<Row>> {
        let layout = self.layout(section);
        let mut low = 0;
        let mut high = layout.rows;
        let mut bytes = [0; ROW_BYTES];
        while low < high {
            let middle = low.midpoint(high);
            let position = layout.start + middle * ROW_BYTES as u64;
            self.file.read_exact_at(&mut bytes, position)?;
            let row = Row::parse(&bytes);
            if row.key == key && layout.contains(&row) {
                return Ok(Some(row));
            }
            if row.key < key {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(None)
    }

    /// Where the row's value starts in the file.
    pub fn position(&self, section: Section, row: &Row) -> u64 {
        self.layout(section).values_start() + u64::from(row.offset)
    }

    pub fn value(&self, section: Section, row: &Row) -> io::Result<Vec<u8>> {
        self.read(self.position(section, row), row.length.into())
    }

    /// Gives `visit` the position of each row in `rows`, and that row's value.
    pub fn for_each_value(
        &self,
        section: Section,
        rows: &[Row],
        mut visit: impl FnMut(usize, &[u8]),
    ) -> io::Result<()> {
        let layout = self.layout(section);
        if rows.len() as u64 * BYTES_WORTH_A_CALL < layout.value_bytes {
            for (position, row) in rows.iter().enumerate() {
                visit(position, &self.value(section, row)?);
            }
            return Ok(());
        }
        let values = self.read(layout.values_start(), layout.value_bytes)?;
        for (position, row) in rows.iter().enumerate() {
            let value = &values[row.offset as usize..][..row.length as usize];
            visit(position, value);
        }
        Ok(())
    }

    fn read(&self, position: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, position)?;
        Ok(bytes)
    }
}

/// A pack that is being put together in memory.
#[derive(Debug, Default)]
pub(super) struct NewPack {
    objects: NewSection,
    notes: NewSection,
}

#[derive(Debug, Default)]
struct NewSection {
    /// The offset and the length of each key's value.
    rows: BTreeMap<Digest, (u32, u32)>,
    values: Vec<u8>,
}

impl NewPack {
    /// A key that the section already has keeps its first value.
    pub fn add(&mut self, section: Section, key: Digest, value: &[u8]) {
        let section = match section {
            Section::Objects => &mut self.objects,
            Section::Notes => &mut self.notes,
        };
        if let Entry::Vacant(row) = section.rows.entry(key) {
            row.insert((section.values.len() as u32, value.len() as u32));
            section.values.extend_from_slice(value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.rows.is_empty() && self.notes.rows.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.file_bytes() >= FULL_AT_BYTES
    }

    pub fn file_bytes(&self) -> u64 {
        let mut bytes = HEADER_BYTES;
        for section in [&self.objects, &self.notes] {
            bytes += section.rows.len() * ROW_BYTES + section.values.len();
        }
        bytes as u64
    }

    pub fn write(&self, mut out: &File) -> io::Result<()> {
        let mut header = MAGIC.to_vec();
        for section in [&self.objects, &self.notes] {
            header.extend((section.rows.len() as u32).to_le_bytes());
            header.extend((section.values.len() as u32).to_le_bytes());
        }
        out.write_all(&header)?;
        for section in [&self.objects, &self.notes] {
            let mut rows = Vec::with_capacity(section.rows.len() * ROW_BYTES);
            for (key, (offset, length)) in &section.rows {
                rows.extend_from_slice(&key.0);
                rows.extend_from_slice(&offset.to_le_bytes());
                rows.extend_from_slice(&length.to_le_bytes());
            }
            out.write_all(&rows)?;
            out.write_all(&section.values)?;
        }
        Ok(())
    }
}

/// The first eight bytes of a key, which sort as the keys do.
pub(super) fn key_start(key: &Digest) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = key.0;
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
