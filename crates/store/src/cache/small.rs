//! Reading a pinned small object, which is in a pack or is a file of its own.
//!
//! A pin keeps an object in the cache, but an eviction may move the object within the packs. So
//! every read is checked against the hash, and a read that fails the check looks for the object anew.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use s3diode_types::Digest;

use super::folder::Cache;
use super::pack::{Pack, Section, key_start};
use crate::files;
use crate::manifest::Input;

/// Once more positions than this are known, all are forgotten. They then take about 35 MB.
const MAX_KNOWN: usize = 1_500_000;

/// How a search looks for an object's row in a pack.
#[derive(Clone, Copy)]
enum Method {
    Binary,
    /// One damaged row can lead a binary search past many whole objects. A freeze goes through every
    /// row, finds those objects, and so does not fetch them again.
    EveryRow,
}

/// Remembers, in memory and for one run, where the objects of the packs that it has used are.
#[derive(Debug, Default)]
pub struct SmallReader(RwLock<Known>);

#[derive(Debug, Default)]
struct Known {
    packs: Vec<PathBuf>,
    /// By the first bytes of each object's hash.
    positions: HashMap<u64, Position>,
}

#[derive(Clone, Copy, Debug)]
struct Position {
    /// An index into `Known::packs`.
    pack: u32,
    offset: u32,
}

impl SmallReader {
    /// The bytes of an input of at most [`super::MAX_PACKED_BYTES`]. Returns `None` if the cache
    /// has no whole copy.
    pub fn read(&self, cache: &Cache, input: &Input<'_>) -> io::Result<Option<Vec<u8>>> {
        if let Some((path, offset)) = self.known_position(input)
            && let Some(bytes) = read_checked(&path, offset, input)?
        {
            return Ok(Some(bytes));
        }
        if let Some(bytes) = read_checked(&cache.object_path(input.sha256), 0, input)? {
            return Ok(Some(bytes));
        }
        // A search can miss an object whose only copy is in a pack that appeared during that search. So
        // the thorough search runs twice, and only the last search reports a miss or an error.
        for method in [Method::Binary, Method::EveryRow] {
            if let Ok(Some(bytes)) = self.search(cache, input, method) {
                return Ok(Some(bytes));
            }
        }
        self.search(cache, input, Method::EveryRow)
    }

    fn known_position(&self, input: &Input<'_>) -> Option<(PathBuf, u64)> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let position = known.positions.get(&key_start(&input.sha256))?;
        let path = known.packs.get(position.pack as usize)?;
        Some((path.clone(), position.offset.into()))
    }

    /// A pack that cannot be read is an error only if no other pack has the object.
    fn search(
        &self,
        cache: &Cache,
        input: &Input<'_>,
        method: Method,
    ) -> io::Result<Option<Vec<u8>>> {
        let mut outcome = Ok(None);
        for path in cache.packs()? {
            match self.search_pack(path, input, method) {
                Ok(Some(bytes)) => return Ok(Some(bytes)),
                Ok(None) => {}
                Err(cause) => outcome = Err(cause),
            }
        }
        outcome
    }

    fn search_pack(
        &self,
        path: PathBuf,
        input: &Input<'_>,
        method: Method,
    ) -> io::Result<Option<Vec<u8>>> {
        let Some(pack) = Pack::open(&path)? else {
            return Ok(None);
        };
        let mut rows = match method {
            Method::Binary => Vec::from_iter(pack.search(Section::Objects, input.sha256)?),
            Method::EveryRow => pack.rows(Section::Objects)?,
        };
        rows.retain(|row| row.key == input.sha256 && u64::from(row.length) == input.size);
        for row in rows {
            let bytes = pack.value(Section::Objects, &row)?;
            if Digest::of(&bytes) == input.sha256 {
                self.learn(&pack, path)?;
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Code that reads one object of a pack mostly goes on to read the others.
    fn learn(&self, pack: &Pack, path: PathBuf) -> io::Result<()> {
        let rows = pack.rows(Section::Objects)?;
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.positions.len() > MAX_KNOWN {
            *known = Known::default();
        }
        let index = match known.packs.iter().position(|other| *other == path) {
            Some(index) => index,
            None => {
                known.packs.push(path);
                known.packs.len() - 1
            }
        };
        for row in rows {
            let position = Position {
                pack: index as u32,
                offset: pack.position(Section::Objects, &row) as u32,
            };
            known.positions.insert(key_start(&row.key), position);
        }
        Ok(())
    }
}

/// Returns `None` unless the file has the input's bytes at this offset.
fn read_checked(path: &Path, offset: u64, input: &Input<'_>) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = files::if_present(File::open(path))? else {
        return Ok(None);
    };
    let mut bytes = vec![0; input.size as usize];
    match file.read_exact_at(&mut bytes, offset) {
        Ok(()) if Digest::of(&bytes) == input.sha256 => Ok(Some(bytes)),
        Ok(()) => Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(cause) => Err(cause),
    }
}
