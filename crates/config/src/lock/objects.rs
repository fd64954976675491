//! The objects of a lock. Those on lines of their own stay in the file until they are needed, so that a
//! million of them are never in memory twice.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;
use s3diode_store::{Cached, ManifestBuilder};
use s3diode_types::{Digest, Error, Result};
use serde::{Deserialize, Serialize};

/// How a freeze starts an object's line, and ends the line before an input's first.
pub const OBJECT_START: &str = "      {\"name\":";
pub const LIST_START: &str = ",\"objects\":[";
const BLOCK_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockedObject<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    pub size: u64,
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_id: Option<String>,
    #[serde(borrow)]
    pub etag: Cow<'a, str>,
    pub modified: Timestamp,
    pub attributes: BTreeMap<String, String>,
}

impl LockedObject<'_> {
    /// Adds it to a manifest. Gives its index there, and what to fill that with.
    pub fn list_as(self, path: &str, builder: &mut ManifestBuilder) -> Result<(usize, Cached)> {
        let Self {
            size,
            sha256,
            version_id,
            etag,
            modified,
            attributes,
            ..
        } = self;
        let index = builder.list(path, size, modified.as_second(), &etag)?;
        let attributes = attributes.into_iter().collect();
        Ok((
            index,
            Cached {
                sha256,
                etag: etag.into_owned(),
                attributes,
                version_id,
            },
        ))
    }
}

#[derive(Clone, Debug)]
pub enum Objects {
    InMemory(Arc<[LockedObject<'static>]>),
    /// Each block is of whole lines.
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
        let owned = |one: LockedObject<'_>| LockedObject {
            name: one.name.into_owned().into(),
            etag: one.etag.into_owned().into(),
            ..one
        };
        Ok(Self::InMemory(
            Vec::deserialize(from)?.into_iter().map(owned).collect(),
        ))
    }
}

impl Objects {
    /// The file without its objects' lines, and the objects of each input. `None` if it is laid out in
    /// another way than a freeze does it.
    pub fn split(file: File) -> Option<(String, Vec<Self>)> {
        let file = Arc::new(file);
        let (mut reader, mut line) = (BufReader::with_capacity(256 << 10, &*file), Vec::new());
        let (mut rest, mut lists, mut end) =
            (String::new(), Vec::<(Vec<Range<u64>>, usize)>::new(), 0);
        let mut is_in_list = false;
        while let length @ 1.. = reader.read_until(b'\n', &mut line).ok()? {
            let start = end;
            end += length as u64;
            if is_in_list && line.starts_with(OBJECT_START.as_bytes()) {
                let (blocks, count) = lists.last_mut()?;
                match blocks
                    .last_mut()
                    .filter(|block| block.end - block.start < BLOCK_BYTES)
                {
                    Some(block) => block.end = end,
                    None => blocks.push(start..end),
                }
                *count += 1;
            } else {
                let text = str::from_utf8(&line).ok()?;
                if is_in_list && !text.starts_with("    ]}") || rest.len() as u64 > BLOCK_BYTES {
                    return None;
                }
                is_in_list = text.trim_end().ends_with(LIST_START);
                lists.extend(is_in_list.then(Default::default));
                rest += text;
            }
            line.clear();
        }
        let objects = lists.into_iter().map(|(blocks, count)| Self::InFile {
            file: file.clone(),
            blocks,
            count,
        });
        Some((rest, objects.collect()))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::InMemory(objects) => objects.len(),
            Self::InFile { count, .. } => *count,
        }
    }

    pub fn try_for_each(
        &self,
        mut visit: impl FnMut(LockedObject<'_>) -> Result<()>,
    ) -> Result<()> {
        let (file, blocks) = match self {
            Self::InMemory(objects) => return objects.iter().cloned().try_for_each(visit),
            Self::InFile { file, blocks, .. } => (file, blocks),
        };
        // Each block is parsed on the other cores while the one before it is visited.
        let (mut even, mut odd) = (Vec::new(), Vec::new());
        let (mut blocks, mut ready) = (blocks.iter(), Vec::new());
        while blocks.len() > 0 || !ready.is_empty() {
            let between = overlap(ready, &mut visit, || parse(file, blocks.next(), &mut even))?;
            ready = overlap(between, &mut visit, || parse(file, blocks.next(), &mut odd))?;
        }
        Ok(())
    }
}

type Parsed<'a> = Vec<LockedObject<'a>>;

fn overlap<'a>(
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
    bytes.resize(
        usize::try_from(block.end - block.start).map_err(Error::bug)?,
        0,
    );
    file.read_exact_at(bytes, block.start).map_err(damaged)?;
    let lines = Vec::from_iter(str::from_utf8(bytes).map_err(damaged)?.lines());
    let parse = |line| {
        serde_json::from_str(str::trim_end(line).trim_end_matches(','))
            .map_err(|cause| (line, cause))
    };
    let objects: Result<Parsed<'a>, _> = lines.into_par_iter().map(parse).collect();
    objects.map_err(|(line, cause)| damaged(format_args!("{cause}, of {:.100}", line.trim())))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the lock is damaged ({cause})")).help("make it again with `s3diode freeze`")
}
