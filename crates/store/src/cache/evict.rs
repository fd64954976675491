//! Removing objects from the cache, starting with the objects of the oldest freezes.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use s3diode_types::{Context, Digest, Result};
use serde::Serialize;

use super::folder::{BLOCK_BYTES, BYTES_PER_OBJECT, Cache};
use super::pins::read_pins;
use crate::files::{self, children};
use crate::manifest::Cached;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    pub objects: u64,
    pub bytes: u64,
    pub kept_bytes: u64,
}

/// Names the freezes that have to stay although no process pins them. An eviction calls it once it
/// has the cache to itself, so that the answer covers every freeze that the eviction waited for.
pub type KeptFreezes<'a> = &'a dyn Fn() -> Result<HashSet<Digest>>;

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
    /// It waits for freezes that are under way, and calls `on_wait` first if there are any.
    pub fn evict(&self, keep: u64, kept: KeptFreezes<'_>, on_wait: impl FnOnce()) -> Result<Freed> {
        let cannot = || self.cannot("clean");
        let flock = File::open(&self.root).context(cannot)?;
        if !files::try_flock(&flock).context(cannot)? {
            on_wait();
            flock.lock().context(cannot)?;
        }
        self.evict_alone(keep, 0, kept).context(cannot)
    }

    /// Frees space if the disk is all but full, and no freeze is under way. It never waits.
    pub fn evict_if_disk_is_full(&self, kept: KeptFreezes<'_>) -> Result<()> {
        if !self.is_disk_full()? {
            return Ok(());
        }
        let cannot = || self.cannot("clean");
        let flock = File::open(&self.root).context(cannot)?;
        if !files::try_flock(&flock).context(cannot)? {
            return Ok(());
        }
        self.evict_for(0, kept).context(cannot)
    }

    /// Evicts until `needed` more bytes fit within the cap, and leave enough of the disk free. The
    /// caller must hold the cache's exclusive flock.
    pub(super) fn evict_for(&self, needed: u64, kept: KeptFreezes<'_>) -> Result<()> {
        // A tenth of each limit stays free, so that not every freeze has to evict.
        let keep_within = |limit: u64| (limit / 10 * 9).saturating_sub(needed);
        self.evict_alone(keep_within(self.cap()?), BYTES_PER_OBJECT, kept)?;
        // The cache's share depends on its usage, which is exact only after that first eviction.
        if self.would_crowd_disk(needed)? {
            self.evict_alone(keep_within(self.share_of_disk()?), BYTES_PER_OBJECT, kept)?;
        }
        Ok(())
    }

    /// The caller must hold the cache's exclusive flock. Each object counts as its size plus
    /// `overhead`. Unless that is 0, the files in `manifests` count too.
    pub(super) fn evict_alone(
        &self,
        keep: u64,
        overhead: u64,
        kept: KeptFreezes<'_>,
    ) -> Result<Freed> {
        let freezes = self.freezes_by_priority(kept)?;
        let objects = Self::choose(freezes, keep, overhead)?;
        Ok(self.sweep(&objects)?)
    }

    /// Removes the manifests of the freezes that have to go, and returns the objects of the others.
    fn choose(freezes: Vec<Freeze>, keep: u64, overhead: u64) -> io::Result<HashSet<Digest>> {
        let mut kept = HashSet::new();
        let mut bytes = 0;
        let mut is_full = keep == 0;
        for freeze in freezes {
            if freeze.is_pinned || !is_full {
                let mut objects = read_pins(&freeze.path)?;
                objects.retain(|sha256, _| !kept.contains(sha256));
                for size in objects.values() {
                    bytes += size + overhead;
                }
                if overhead > 0 {
                    bytes += freeze.file_bytes.next_multiple_of(BLOCK_BYTES);
                }
                if bytes > keep {
                    is_full = true;
                }
                if freeze.is_pinned || !is_full {
                    kept.extend(objects.into_keys());
                    continue;
                }
            }
            files::if_present(fs::remove_file(freeze.path))?;
        }
        Ok(kept)
    }

    /// The pinned freezes come first, and then the latest.
    fn freezes_by_priority(&self, kept: KeptFreezes<'_>) -> Result<Vec<Freeze>> {
        let mut freezes = Vec::new();
        for path in children(&self.root.join("manifests"))? {
            // A freeze that stops waiting for room removes its file, which may be just now.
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

    /// Removes everything that does not belong to the `kept` objects, and counts what is left.
    fn sweep(&self, kept: &HashSet<Digest>) -> io::Result<Freed> {
        let mut freed = Freed::default();
        let mut used = self.sweep_objects(kept, &mut freed)?;
        used += self.sweep_notes(kept)?;
        used += self.sweep_shards("objects")?;
        used += self.sweep_shards("seen")?;
        for unfinished in children(&self.root.join("incoming"))? {
            fs::remove_file(unfinished)?;
        }
        self.sweep_trees()?;
        for manifest in children(&self.root.join("manifests"))? {
            if let Ok(metadata) = fs::metadata(manifest) {
                used += metadata.len().next_multiple_of(BLOCK_BYTES);
            }
        }
        // On a full disk the count stays as it was, which is too high or not known.
        let _ = self.set_usage(used);
        Ok(freed)
    }

    /// Returns the disk space that the remaining objects take.
    fn sweep_objects(&self, kept: &HashSet<Digest>, freed: &mut Freed) -> io::Result<u64> {
        let mut used = 0;
        for shard in children(&self.root.join("objects"))? {
            for path in children(&shard)? {
                let size = fs::metadata(&path)?.len();
                let is_kept =
                    files::parse_name(&path).is_some_and(|sha256: Digest| kept.contains(&sha256));
                if is_kept {
                    freed.kept_bytes += size;
                    used += size.next_multiple_of(BLOCK_BYTES);
                } else {
                    fs::remove_file(path)?;
                    freed.objects += 1;
                    freed.bytes += size;
                }
            }
        }
        Ok(used)
    }

    /// Returns the disk space that the remaining notes in `seen` take.
    fn sweep_notes(&self, kept: &HashSet<Digest>) -> io::Result<u64> {
        let mut used = 0;
        for shard in children(&self.root.join("seen"))? {
            for path in children(&shard)? {
                match serde_json::from_slice::<Cached>(&fs::read(&path)?) {
                    Ok(cached) if kept.contains(&cached.sha256) => used += BLOCK_BYTES,
                    _ => fs::remove_file(path)?,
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
    use std::time::Duration;

    use super::super::tests::{cache, freeze, has};
    use super::*;

    fn none_kept() -> Result<HashSet<Digest>> {
        Ok(HashSet::new())
    }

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
