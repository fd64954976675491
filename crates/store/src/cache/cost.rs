//! How much the objects that a freeze has to fetch can add to the cache.

use super::folder::{BLOCK_BYTES, BYTES_PER_OBJECT};
use super::pack::MAX_PACKED_BYTES;

/// How many folders `objects` and `seen` can each have.
const SHARDS: u64 = 256;
/// A freeze that fetches fewer small objects stores each as a file. Every freeze has to open every
/// pack, so there must not be a pack for each small freeze.
const PACK_FROM_OBJECTS: u64 = 256;
/// The room for a packed object's note, which has the object's metadata. Most notes take far less,
/// and the next eviction finds that out.
const BYTES_PER_PACKED_OBJECT: u64 = BLOCK_BYTES;

/// The objects that a freeze has to fetch.
#[derive(Clone, Copy, Default)]
pub(super) struct Missing {
    objects: u64,
    small_objects: u64,
    bytes: u64,
}

impl Missing {
    pub fn of(sizes: impl Iterator<Item = u64>) -> Self {
        let mut missing = Self::default();
        for size in sizes {
            missing.objects += 1;
            if size <= MAX_PACKED_BYTES {
                missing.small_objects += 1;
            }
            missing.bytes = missing.bytes.saturating_add(size);
        }
        missing
    }

    /// Whether the small objects go into packs.
    pub fn are_packed(self) -> bool {
        self.small_objects >= PACK_FROM_OBJECTS
    }

    /// How many of the objects become files of their own.
    fn files(self) -> u64 {
        if self.are_packed() {
            return self.objects - self.small_objects;
        }
        self.objects
    }

    /// The most that the objects and their notes can take.
    pub fn file_bytes(self) -> u64 {
        let packed = self.objects - self.files();
        let overhead = self.files() * BYTES_PER_OBJECT + packed * BYTES_PER_PACKED_OBJECT;
        self.bytes.saturating_add(overhead)
    }

    /// The most that the objects can add to the cache.
    pub fn cost(self) -> u64 {
        // An object and its note may each be the first file in their folder.
        let folders = self.files().min(SHARDS) * 2 * BLOCK_BYTES;
        self.file_bytes().saturating_add(folders)
    }
}
