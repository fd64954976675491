//! Removing objects from the cache, starting with the objects of the oldest freezes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use s3diode_types::{Context, Digest, Result};
use serde::Serialize;

use super::flock::MOMENT;
use super::folder::{BLOCK_BYTES, BYTES_PER_OBJECT, Cache};
use super::pack::MAX_PACKED_BYTES;
use super::pins::{Pins, read_pins};
use super::repack::Staying;
use crate::files::{self, children};
use crate::manifest::Cached;

/// Anyone who reaches `serve` can ask whether it is ready. An eviction that this causes, and that
/// leaves only pinned objects, is not repeated within this time.
const PAUSE_AFTER_FUTILE: Duration = Duration::from_secs(2);
/// Each time an input is written anew with the same contents, its object gains a note. An eviction
/// keeps this many of the latest notes for each input that has those contents. More than one stay,
/// because the latest may be about another place.
const NOTES_PER_INPUT: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    pub objects: u64,
    pub bytes: u64,
    pub kept_bytes: u64,
}

/// Names the freezes that have to stay although no process pins them. An eviction calls it once it
/// has the cache to itself, so that the answer covers every freeze that the eviction waited for.
pub type KeptFreezes<'a> = &'a dyn Fn() -> Result<HashSet<Digest>>;

/// What an eviction has done, and what it has left.
pub(super) struct Evicted {
    pub freed: Freed,
    /// The cache's usage now.
    pub used: u64,
    /// Whether no eviction could free any more.
    pub is_all_pinned: bool,
    /// The growing pins of the freezes that have reserved room.
    pub reserving_freezes: Vec<PathBuf>,
}

/// What an eviction has chosen to keep.
#[derive(Default)]
struct Chosen {
    /// Each object, and how many of the notes that name it may stay.
    objects: HashMap<Digest, u32>,
    /// The names of the finished freezes.
    freezes: HashSet<Digest>,
    /// How much of the eviction's limit the chosen freezes leave.
    spare_bytes: u64,
    /// Whether a stricter eviction could free more.
    has_unpinned: bool,
    /// The pins of the freezes that are under way.
    growing_pins: Vec<PathBuf>,
    /// Those of them that have reserved room.
    reserving_freezes: Vec<PathBuf>,
    /// All the room that they have reserved, and the objects that this room covers.
    reserved: u64,
    fetched: HashSet<Digest>,
    /// The packs that this room covers.
    packs: HashSet<OsString>,
}

impl Chosen {
    fn add_objects(&mut self, pins: &Pins) {
        for sha256 in pins.objects.keys() {
            let repeats = pins.repeats.get(sha256).copied().unwrap_or(0);
            let more = repeats.saturating_add(1).saturating_mul(NOTES_PER_INPUT);
            let notes = self.objects.entry(*sha256).or_default();
            *notes = notes.saturating_add(more);
        }
    }

    /// Notes a freeze that is under way. Returns how much of its room is not filled with files of
    /// single objects.
    fn add_growing_pin(&mut self, path: &Path, pins: &Pins) -> u64 {
        let mut filled = 0;
        for (sha256, size) in &pins.objects {
            if pins.fetched.contains(sha256) {
                filled += size + BYTES_PER_OBJECT;
                self.fetched.insert(*sha256);
            }
        }
        self.packs.extend(pins.packs.keys().cloned());
        let packed: u64 = pins.packs.values().sum();
        // An object may have grown since its listing.
        let room = pins.reserved.max(filled + packed);
        self.reserved += room;
        self.growing_pins.push(path.to_owned());
        if pins.reserved > 0 && !pins.is_lasting {
            self.reserving_freezes.push(path.to_owned());
        }
        room - filled
    }
}

/// What each object counts as beyond its size.
#[derive(Default)]
struct Overhead {
    of_file: u64,
    /// It is `None` if nothing is packed.
    of_packed: Option<u64>,
    /// The objects that are files of their own. They are listed only if others are packed.
    files: HashSet<Digest>,
}

impl Overhead {
    fn of(&self, sha256: &Digest, size: u64) -> u64 {
        match self.of_packed {
            Some(packed) if size <= MAX_PACKED_BYTES && !self.files.contains(sha256) => packed,
            _ => self.of_file,
        }
    }
}

/// A file in `seen`.
struct SeenNote {
    sha256: Digest,
    written: SystemTime,
    origin: Digest,
}

/// A file in `manifests`.
struct Freeze {
    path: PathBuf,
    is_pinned: bool,
    last_frozen: SystemTime,
    file_bytes: u64,
}

impl Cache {
    /// Keeps what live runs have pinned and what `kept` names, and then the latest freezes as long as
    /// everything fits in `keep` bytes.
    ///
    /// It calls `on_wait` if another process keeps the cache's flock for more than a moment.
    pub fn evict(&self, keep: u64, kept: KeptFreezes<'_>, on_wait: impl FnOnce()) -> Result<Freed> {
        let cannot = || self.cannot("clean");
        let mut flock = self.flock_alone(MOMENT, &mut || Ok(()))?;
        if flock.is_none() {
            on_wait();
            flock = self.flock_alone(Duration::MAX, &mut || Ok(()))?;
        }
        let evicted = self.evict_alone(keep, 0, kept).context(cannot)?;
        drop(flock);
        Ok(evicted.freed)
    }

    /// Frees space if the disk is all but full. It waits only a moment for the cache's flock.
    pub fn evict_if_disk_is_full(&self, kept: KeptFreezes<'_>) -> Result<()> {
        if !self.is_disk_full()? {
            return Ok(());
        }
        if let Some(_flock) = self.flock_alone(MOMENT, &mut || Ok(()))? {
            self.evict_for(0, kept).context(|| self.cannot("clean"))?;
        }
        Ok(())
    }

    /// Evicts the oldest freezes until the disk of the runs has `wanted` bytes free. It evicts none if
    /// even an empty cache would leave less, and it waits only a moment for the cache's flock.
    pub fn evict_for_runs(&self, wanted: u64, kept: KeptFreezes<'_>) -> Result<()> {
        if !self.shares_disk_with_runs()? || self.was_all_pinned_within(PAUSE_AFTER_FUTILE) {
            return Ok(());
        }
        let lacking = wanted.saturating_sub(self.free_bytes()?);
        if self.usage().is_some_and(|used| used < lacking) {
            return Ok(());
        }
        let Some(_flock) = self.flock_alone(MOMENT, &mut || Ok(()))? else {
            return Ok(());
        };
        let cannot = || self.cannot("clean");
        // This keeps every freeze. It removes what dead processes have left, and makes the usage exact.
        let counted = self.evict_alone(u64::MAX, 0, kept).context(cannot)?;
        let lacking = wanted.saturating_sub(self.free_bytes()?);
        if lacking == 0 || counted.is_all_pinned || counted.used < lacking {
            return Ok(());
        }
        // A tenth more goes, so that the next small write does not call for another eviction.
        let keep = (counted.used - lacking) / 10 * 9;
        self.evict_alone(keep, BYTES_PER_OBJECT, kept)
            .context(cannot)?;
        Ok(())
    }

    /// Evicts until `needed` more bytes fit within the cap, and leave enough of the disk free. The
    /// caller must hold the cache's exclusive flock.
    pub(super) fn evict_for(&self, needed: u64, kept: KeptFreezes<'_>) -> Result<Evicted> {
        // A tenth of each limit stays free, so that not every freeze has to evict.
        let keep_within = |limit: u64| (limit / 10 * 9).saturating_sub(needed);
        let evicted = self.evict_alone(keep_within(self.cap()?), BYTES_PER_OBJECT, kept)?;
        // The cache's share depends on its usage, which is exact only after that first eviction.
        if evicted.is_all_pinned || !self.would_crowd_disk(needed)? {
            return Ok(evicted);
        }
        self.evict_alone(keep_within(self.share_of_disk()?), BYTES_PER_OBJECT, kept)
    }

    /// The caller must hold the cache's exclusive flock. Each file of an object counts as its size plus
    /// `overhead`. Unless that is 0, the rest of the packs, the files in `manifests` and reserved room
    /// count too.
    pub(super) fn evict_alone(
        &self,
        keep: u64,
        overhead: u64,
        kept: KeptFreezes<'_>,
    ) -> Result<Evicted> {
        let freezes = self.freezes_by_priority(kept)?;
        let mut chosen = Self::choose(freezes, keep, &self.overhead(overhead)?)?;
        let mut freed = Freed::default();
        let used = self.sweep(&mut chosen, &mut freed)?;
        // On a full disk the count stays as it was, which is too high or not known.
        if self.set_usage(used).is_ok() && self.packs_folder().exists() {
            let _ = self.mark_packs_counted();
        }
        if chosen.has_unpinned {
            self.forget_all_pinned();
        } else {
            self.note_all_pinned(used);
        }
        Ok(Evicted {
            freed,
            used,
            is_all_pinned: !chosen.has_unpinned,
            reserving_freezes: chosen.reserving_freezes,
        })
    }

    fn overhead(&self, of_file: u64) -> io::Result<Overhead> {
        let mut overhead = Overhead::default();
        if of_file == 0 {
            return Ok(overhead);
        }
        overhead.of_file = of_file;
        overhead.of_packed = self.packed_overhead()?;
        if overhead.of_packed.is_some() {
            for shard in children(&self.root.join("objects"))? {
                for path in children(&shard)? {
                    overhead.files.extend(files::parse_name::<Digest>(&path));
                }
            }
        }
        Ok(overhead)
    }

    /// Removes the manifests of the freezes that have to go, and returns what the others use.
    fn choose(freezes: Vec<Freeze>, keep: u64, overhead: &Overhead) -> io::Result<Chosen> {
        let mut chosen = Chosen::default();
        let mut bytes = 0;
        let mut kept_bytes = 0;
        let mut is_full = keep == 0;
        for freeze in freezes {
            if freeze.is_pinned || !is_full {
                let pins = read_pins(&freeze.path)?;
                let mut unfilled = 0;
                let name = files::parse_name::<Digest>(&freeze.path);
                if freeze.is_pinned && name.is_none() {
                    unfilled = chosen.add_growing_pin(&freeze.path, &pins);
                }
                for (sha256, size) in &pins.objects {
                    if !chosen.objects.contains_key(sha256) {
                        bytes += size + overhead.of(sha256, *size);
                    }
                }
                if overhead.of_file > 0 {
                    bytes += freeze.file_bytes.next_multiple_of(BLOCK_BYTES) + unfilled;
                }
                if bytes > keep {
                    is_full = true;
                }
                if freeze.is_pinned || !is_full {
                    chosen.add_objects(&pins);
                    chosen.freezes.extend(name);
                    kept_bytes = bytes;
                    chosen.has_unpinned |= !freeze.is_pinned;
                    continue;
                }
            }
            files::if_present(fs::remove_file(freeze.path))?;
        }
        chosen.spare_bytes = keep.saturating_sub(kept_bytes);
        Ok(chosen)
    }

    /// The pinned freezes come first, and then the latest.
    fn freezes_by_priority(&self, kept: KeptFreezes<'_>) -> Result<Vec<Freeze>> {
        let mut freezes = Vec::new();
        for path in children(&self.root.join("manifests"))? {
            // A freeze removes its growing pin when it ends, which may be just now.
            let Some(file) = files::if_present(File::open(&path))? else {
                continue;
            };
            let metadata = file.metadata()?;
            freezes.push(Freeze {
                path,
                is_pinned: !files::try_flock(&file)?,
                last_frozen: metadata.modified()?,
                file_bytes: metadata.len(),
            });
        }
        // A process has its freeze named in `kept` before it gives up its flock. Asking after the look
        // at the flocks therefore misses no freeze that passes from the one to the other.
        let kept = kept()?;
        for freeze in &mut freezes {
            if files::parse_name(&freeze.path).is_some_and(|name: Digest| kept.contains(&name)) {
                freeze.is_pinned = true;
            }
        }
        freezes.sort_by_key(|freeze| Reverse((freeze.is_pinned, freeze.last_frozen)));
        Ok(freezes)
    }

    /// Removes everything that is not chosen. Returns the cache's usage.
    fn sweep(&self, chosen: &mut Chosen, freed: &mut Freed) -> io::Result<u64> {
        let mut used = chosen.reserved;
        used += self.sweep_objects(chosen, freed)?;
        used += self.sweep_notes(&chosen.objects)?;
        used += self.sweep_shards("objects")?;
        used += self.sweep_shards("seen")?;
        self.sweep_downloads(&chosen.growing_pins)?;
        self.sweep_trees()?;
        let parsed = self.sweep_parsed(&chosen.freezes, chosen.spare_bytes)?;
        chosen.has_unpinned |= parsed > 0;
        used += parsed;
        // The packs come last, since rewriting a pack needs some of the space that has been freed.
        used += self.sweep_packs(chosen, freed)?;
        for manifest in children(&self.root.join("manifests"))? {
            if let Ok(metadata) = fs::metadata(manifest) {
                used += metadata.len().next_multiple_of(BLOCK_BYTES);
            }
        }
        Ok(used)
    }

    /// Returns the disk space that the remaining packs take outside of reserved room.
    fn sweep_packs(&self, chosen: &mut Chosen, freed: &mut Freed) -> io::Result<u64> {
        let repacked = self.repack(&Staying {
            objects: &chosen.objects,
            whole_packs: &chosen.packs,
            is_space_short: chosen.spare_bytes == 0,
        })?;
        freed.objects += repacked.removed_objects;
        freed.bytes += repacked.removed_bytes;
        freed.kept_bytes += repacked.kept_bytes;
        chosen.has_unpinned |= repacked.has_spared_dead;
        Ok(repacked.used)
    }

    /// Removes the downloads of freezes that have died.
    fn sweep_downloads(&self, growing_pins: &[PathBuf]) -> io::Result<()> {
        for download in children(&self.root.join("incoming"))? {
            if download != self.packs_counted_path() {
                fs::remove_file(download)?;
            }
        }
        for download in children(&self.downloads_folder())? {
            let is_live = growing_pins
                .iter()
                .any(|pin| Self::is_download_of(&download, pin));
            if !is_live {
                files::if_present(fs::remove_file(download))?;
            }
        }
        Ok(())
    }

    /// Returns the disk space that the remaining objects take outside of reserved room.
    fn sweep_objects(&self, chosen: &Chosen, freed: &mut Freed) -> io::Result<u64> {
        let mut used = 0;
        for shard in children(&self.root.join("objects"))? {
            for path in children(&shard)? {
                let size = fs::metadata(&path)?.len();
                match files::parse_name(&path) {
                    Some(sha256) if chosen.objects.contains_key(&sha256) => {
                        freed.kept_bytes += size;
                        if !chosen.fetched.contains(&sha256) {
                            used += size.next_multiple_of(BLOCK_BYTES);
                        }
                    }
                    _ => {
                        fs::remove_file(path)?;
                        freed.objects += 1;
                        freed.bytes += size;
                    }
                }
            }
        }
        Ok(used)
    }

    /// Returns the disk space that the remaining notes in `seen` take.
    fn sweep_notes(&self, kept: &HashMap<Digest, u32>) -> io::Result<u64> {
        let mut notes = Vec::new();
        for shard in children(&self.root.join("seen"))? {
            for path in children(&shard)? {
                let origin = files::parse_name::<Digest>(&path);
                match (origin, serde_json::from_slice::<Cached>(&fs::read(&path)?)) {
                    (Some(origin), Ok(cached)) if kept.contains_key(&cached.sha256) => {
                        notes.push(SeenNote {
                            sha256: cached.sha256,
                            written: fs::metadata(&path)?.modified()?,
                            origin,
                        });
                    }
                    _ => fs::remove_file(path)?,
                }
            }
        }
        notes.sort_unstable_by_key(|note| (note.sha256, Reverse(note.written)));
        let mut used = 0;
        for of_one_object in notes.chunk_by(|a, b| a.sha256 == b.sha256) {
            for (later_notes, note) in (0..).zip(of_one_object) {
                if kept
                    .get(&note.sha256)
                    .is_some_and(|most| later_notes < *most)
                {
                    used += BLOCK_BYTES;
                } else {
                    files::if_present(fs::remove_file(self.seen_path(note.origin)))?;
                }
            }
        }
        Ok(used)
    }

    /// Removes the empty folders in `folder`, and returns the disk space that the others take.
    fn sweep_shards(&self, folder: &str) -> io::Result<u64> {
        let mut used = 0;
        for shard in children(&self.root.join(folder))? {
            if fs::remove_dir(&shard).is_err() {
                used += fs::metadata(&shard)?.len();
            }
        }
        Ok(used)
    }

    /// Removes the trees of runs whose process has died.
    fn sweep_trees(&self) -> io::Result<()> {
        for tree in children(&self.root.join("trees"))? {
            // A live run may be removing its own tree just now.
            let Ok(folder) = File::open(&tree) else {
                continue;
            };
            let is_abandoned = files::try_flock(&folder).unwrap_or(false);
            if is_abandoned {
                files::if_present(fs::remove_dir_all(tree))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{cache, freeze, has, none_kept};
    use super::*;

    fn age_every_freeze(cache: &Cache) {
        for path in children(&cache.root.join("manifests")).unwrap() {
            let file = File::open(path).unwrap();
            let frozen: SystemTime = file.metadata().unwrap().modified().unwrap();
            file.set_modified(frozen - Duration::from_secs(10)).unwrap();
        }
    }

    #[test]
    fn spares_what_is_pinned_for_as_long_as_it_is() {
        let (_dir, cache) = cache();
        let pin = freeze(&cache, "live");
        freeze(&cache, "old");
        assert_eq!(
            cache.evict(0, &none_kept, || ()),
            Ok(Freed {
                objects: 1,
                bytes: 3,
                kept_bytes: 4
            })
        );
        assert!(has(&cache, "live") && !has(&cache, "old"));
        drop(pin);
        cache.evict(0, &none_kept, || ()).unwrap();
        assert!(!has(&cache, "live"));
    }

    #[test]
    fn spares_what_a_freeze_under_way_has_found_and_keeps_its_room() {
        let (_dir, cache) = cache();
        freeze(&cache, "found");
        freeze(&cache, "old");
        cache.evict(u64::MAX, &none_kept, || ()).unwrap();
        let freezing = cache.begin_freeze().unwrap();
        assert!(freezing.holds(Digest::of(b"found"), 5));
        assert!(freezing.reserve([1 << 20].into_iter()).unwrap());
        cache.evict(0, &none_kept, || ()).unwrap();
        assert!(has(&cache, "found") && !has(&cache, "old"));
        assert!(cache.usage().unwrap() > 1 << 20);
        drop(freezing);
        cache.evict(0, &none_kept, || ()).unwrap();
        assert_eq!(cache.usage(), Some(0));
    }

    #[test]
    fn goes_by_the_last_freeze_and_not_the_last_read() {
        let (_dir, cache) = cache();
        for contents in ["aa", "bb", "cc", "aa"] {
            age_every_freeze(&cache);
            freeze(&cache, contents);
        }
        fs::read(cache.object_path(Digest::of(b"bb"))).unwrap();
        cache.evict(4, &none_kept, || ()).unwrap();
        assert_eq!(
            ["aa", "bb", "cc"].map(|contents| has(&cache, contents)),
            [true, false, true]
        );
    }
}
