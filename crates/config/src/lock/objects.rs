//! The objects of a lock.
//!
//! Objects that are on lines of their own stay in the file until they are needed, so that a million
//! of them are never in memory twice.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;
use s3diode_store::{Cached, ManifestBuilder, staged_identity};
use s3diode_types::{Digest, Error, Result, Sha256};
use serde::{Deserialize, Serialize};

/// How a freeze starts the line of an object.
const OBJECT_START: &str = "      {\"name\":";
/// How a freeze ends the line before an input's first object.
pub const LIST_START: &str = ",\"objects\":[";
/// How a freeze starts the line after an input's last object.
const LIST_END: &str = "    ]}";
/// About this much of the file is parsed at once.
const BLOCK_BYTES: u64 = 2 << 20;
/// This much is hashed at once, which fits in the processor's cache.
const HASH_BYTES: usize = 64 << 10;
/// A longer line is not read to its end. An object's line is far shorter, since S3 limits its key
/// and its metadata to a few KiB.
const MAX_LINE_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockedObject<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub size: u64,
    /// A staged object has no hash, since the host has not read it. Its ETag pins it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_id: Option<String>,
    #[serde(borrow)]
    pub etag: Cow<'a, str>,
    pub modified: Timestamp,
    pub attributes: BTreeMap<String, String>,
}

impl LockedObject<'_> {
    /// Adds the object to a manifest under `path`. Returns the object's index there, and what
    /// [`ManifestBuilder::fill`] needs for that index.
    pub fn list_as(self, path: &str, builder: &mut ManifestBuilder) -> Result<(usize, Cached)> {
        let index = builder.list(path, self.size, self.modified.as_second(), &self.etag)?;
        let sha256 = match self.sha256 {
            Some(sha256) => sha256,
            None => staged_identity(path, self.size, &self.etag),
        };
        let cached = Cached {
            sha256,
            etag: self.etag.into_owned(),
            attributes: self.attributes.into_iter().collect(),
            version_id: self.version_id,
        };
        Ok((index, cached))
    }

    fn into_owned(self) -> LockedObject<'static> {
        LockedObject {
            name: self.name.into_owned().into(),
            etag: self.etag.into_owned().into(),
            ..self
        }
    }
}

#[derive(Clone, Debug)]
pub enum Objects {
    InMemory(Arc<[LockedObject<'static>]>),
    /// Each block is a range of the file that holds whole lines.
    InFile {
        file: Arc<File>,
        blocks: Vec<Range<u64>>,
        count: usize,
    },
}

impl Default for Objects {
    fn default() -> Self {
        Self::InMemory(Arc::default())
    }
}

impl<'de> Deserialize<'de> for Objects {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let borrowed = Vec::<LockedObject<'de>>::deserialize(from)?;
        let owned = borrowed.into_iter().map(LockedObject::into_owned).collect();
        Ok(Self::InMemory(owned))
    }
}

/// Where the lines of one input's objects are in the file.
#[derive(Default)]
struct ObjectLines {
    blocks: Vec<Range<u64>>,
    count: usize,
}

impl ObjectLines {
    /// `line` must start where the line before it ended.
    fn push(&mut self, line: Range<u64>) {
        match self.blocks.last_mut() {
            Some(block) if block.end - block.start < BLOCK_BYTES => block.end = line.end,
            _ => self.blocks.push(line),
        }
        self.count += 1;
    }
}

impl Objects {
    /// Splits a lock into its outline, which is the text without the objects' lines, and the objects
    /// of each input. Returns `None` if the file is not laid out as a freeze writes it.
    pub fn split(file: File) -> Option<(String, Vec<Self>)> {
        let file = Arc::new(file);
        let mut reader = BufReader::with_capacity(256 << 10, &*file);
        let mut outline = String::new();
        let mut lists: Vec<ObjectLines> = Vec::new();
        let mut is_in_list = false;
        let mut line = Vec::new();
        let mut end = 0;
        loop {
            line.clear();
            let mut limited = reader.by_ref().take(MAX_LINE_BYTES + 1);
            let length = limited.read_until(b'\n', &mut line).ok()?;
            if length == 0 {
                break;
            }
            if length as u64 > MAX_LINE_BYTES {
                return None;
            }
            let start = end;
            end += length as u64;
            if is_in_list && line.starts_with(OBJECT_START.as_bytes()) {
                lists.last_mut()?.push(start..end);
                continue;
            }
            let text = str::from_utf8(&line).ok()?;
            if is_in_list && !text.starts_with(LIST_END) {
                return None;
            }
            if outline.len() as u64 > BLOCK_BYTES {
                return None;
            }
            is_in_list = text.trim_end().ends_with(LIST_START);
            if is_in_list {
                lists.push(ObjectLines::default());
            }
            outline += text;
        }
        let objects = lists.into_iter().map(|list| Self::InFile {
            file: file.clone(),
            blocks: list.blocks,
            count: list.count,
        });
        Some((outline, objects.collect()))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::InMemory(objects) => objects.len(),
            Self::InFile { count, .. } => *count,
        }
    }

    /// A hash of the objects' lines as they are in the file, which is far quicker than parsing them.
    /// Returns `None` if the lock is not laid out as a freeze writes it, or cannot be read.
    pub fn fingerprint(&self) -> Option<Digest> {
        let Self::InFile { file, blocks, .. } = self else {
            return None;
        };
        let hashes = blocks.par_iter().map(|block| hash_block(file, block));
        let mut fingerprint = Sha256::default();
        for hash in hashes.collect::<Vec<_>>() {
            fingerprint.update(&hash?.0);
        }
        Some(fingerprint.finish())
    }

    pub fn try_for_each(
        &self,
        mut visit: impl FnMut(LockedObject<'_>) -> Result<()>,
    ) -> Result<()> {
        let (file, blocks) = match self {
            Self::InMemory(objects) => return objects.iter().cloned().try_for_each(visit),
            Self::InFile { file, blocks, .. } => (file, blocks),
        };
        // Each block is parsed on the other cores while the block before it is visited. The parsed
        // objects borrow their text, so two buffers take turns.
        let mut first_buffer = Vec::new();
        let mut second_buffer = Vec::new();
        let mut blocks = blocks.iter();
        let mut in_second = Vec::new();
        while blocks.len() > 0 || !in_second.is_empty() {
            let in_first = visit_while_parsing(in_second, &mut visit, || {
                parse(file, blocks.next(), &mut first_buffer)
            })?;
            in_second = visit_while_parsing(in_first, &mut visit, || {
                parse(file, blocks.next(), &mut second_buffer)
            })?;
        }
        Ok(())
    }
}

fn hash_block(file: &File, block: &Range<u64>) -> Option<Digest> {
    let mut hash = Sha256::default();
    let mut buffer = vec![0; HASH_BYTES];
    for start in block.clone().step_by(HASH_BYTES) {
        let length = (block.end - start).min(HASH_BYTES as u64) as usize;
        file.read_exact_at(&mut buffer[..length], start).ok()?;
        hash.update(&buffer[..length]);
    }
    Some(hash.finish())
}

type Parsed<'a> = Vec<LockedObject<'a>>;

/// Visits the `ready` objects on this thread, and returns what `parse` made meanwhile on another.
fn visit_while_parsing<'a>(
    ready: Parsed<'_>,
    visit: impl FnMut(LockedObject<'_>) -> Result<()>,
    parse: impl FnOnce() -> Result<Parsed<'a>> + Send,
) -> Result<Parsed<'a>> {
    let mut next = Ok(Vec::new());
    rayon::in_place_scope(|scope| {
        scope.spawn(|_| next = parse());
        ready.into_iter().try_for_each(visit)
    })?;
    next
}

fn parse<'a>(
    file: &File,
    block: Option<&Range<u64>>,
    bytes: &'a mut Vec<u8>,
) -> Result<Parsed<'a>> {
    let Some(block) = block else {
        return Ok(Vec::new());
    };
    let length = usize::try_from(block.end - block.start).map_err(Error::bug)?;
    bytes.resize(length, 0);
    file.read_exact_at(bytes, block.start).map_err(damaged)?;
    let text = str::from_utf8(bytes).map_err(damaged)?;
    let lines: Vec<&str> = text.lines().collect();
    lines.into_par_iter().map(parse_line).collect()
}

fn parse_line(line: &str) -> Result<LockedObject<'_>> {
    let json = line.trim_end().trim_end_matches(',');
    serde_json::from_str(json)
        .map_err(|cause| damaged(format_args!("{cause}, of {:.100}", line.trim())))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::damaged(format!("the lock is damaged ({cause})"))
        .help("make it again with `s3diode freeze`")
}
