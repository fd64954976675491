//! Removing objects from the cache, those of the oldest freezes first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Digest, Result};
use serde::{Deserialize, Serialize};

use super::{BLOCK_BYTES, Cache, Cached};
use crate::files::{self, children};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    pub objects: u64,
    pub bytes: u64,
    pub kept_bytes: u64,
}

impl Cache {
    /// Keeps what live runs have pinned, then the latest freezes while all fits in `keep` bytes.
    ///
    /// It waits for freezes that are under way, and calls `on_wait` first if there are any.
    pub fn evict(&self, keep: u64, on_wait: impl FnOnce()) -> Result<Freed> {
        let evict = |lock: File| {
            if is_locked(&lock)? {
                on_wait();
                lock.lock()?;
            }
            self.evict_alone(keep, 0)
        };
        File::open(&self.root)
            .and_then(evict)
            .context(|| self.cannot("clean"))
    }

    /// The caller holds the cache's lock alone. With an overhead for each object, manifests count too.
    pub(super) fn evict_alone(&self, keep: u64, overhead: u64) -> io::Result<Freed> {
        self.sweep(&self.choose(keep, overhead)?)
    }

    /// Removes the manifests that do not stay, and returns the objects of those that do.
    fn choose(&self, keep: u64, overhead: u64) -> io::Result<HashSet<Digest>> {
        let mut freezes = Vec::new();
        for path in children(&self.root.join("manifests"))? {
            // A freeze that stops waiting for room takes its pins away.
            let Some(file) = files::if_present(File::open(&path))? else {
                continue;
            };
            let about = file.metadata()?;
            freezes.push((is_locked(&file)?, about.modified()?, about.len(), path));
        }
        freezes.sort_by_key(|(pinned, frozen, ..)| Reverse((*pinned, *frozen)));
        let (mut kept, mut bytes, mut full) = (HashSet::new(), 0, keep == 0);
        for (pinned, _, length, path) in freezes {
            if pinned || !full {
                let mut objects = objects_of(&path)?;
                objects.retain(|sha256, _| !kept.contains(sha256));
                bytes += objects.values().map(|size| size + overhead).sum::<u64>();
                bytes += if overhead > 0 {
                    length.next_multiple_of(BLOCK_BYTES)
                } else {
                    0
                };
                full |= bytes > keep;
                if pinned || !full {
                    kept.extend(objects.into_keys());
                    continue;
                }
            }
            files::if_present(fs::remove_file(path))?;
        }
        Ok(kept)
    }

    fn sweep(&self, kept: &HashSet<Digest>) -> io::Result<Freed> {
        let (mut freed, mut used) = (Freed::default(), 0);
        self.for_each_in_shards("objects", |path| {
            let size = fs::metadata(&path)?.len();
            if path
                .file_name()
                .and_then(|name| name.to_str()?.parse().ok())
                .is_some_and(|name| kept.contains(&name))
            {
                (freed.kept_bytes, used) = (
                    freed.kept_bytes + size,
                    used + size.next_multiple_of(BLOCK_BYTES),
                );
                return Ok(());
            }
            (freed.objects, freed.bytes) = (freed.objects + 1, freed.bytes + size);
            fs::remove_file(path)
        })?;
        self.for_each_in_shards("seen", |path| {
            match serde_json::from_slice::<Cached>(&fs::read(&path)?) {
                Ok(cached) if kept.contains(&cached.sha256) => {
                    used += BLOCK_BYTES;
                    Ok(())
                }
                _ => fs::remove_file(path),
            }
        })?;
        for shard in [
            children(&self.root.join("objects"))?,
            children(&self.root.join("seen"))?,
        ]
        .concat()
        {
            used += fs::remove_dir(&shard)
                .map_or_else(|_| fs::metadata(&shard).map(|left| left.len()), |()| Ok(0))?;
        }
        children(&self.root.join("incoming"))?
            .into_iter()
            .try_for_each(fs::remove_file)?;
        for tree in children(&self.root.join("trees"))? {
            // A live run may be removing its own just now.
            if File::open(&tree)
                .and_then(|folder| is_locked(&folder))
                .is_ok_and(|is_live| !is_live)
            {
                files::if_present(fs::remove_dir_all(tree))?;
            }
        }
        for manifest in children(&self.root.join("manifests"))? {
            used +=
                fs::metadata(manifest).map_or(0, |found| found.len().next_multiple_of(BLOCK_BYTES));
        }
        // On a full disk the count stays as it was, which is too high or not known.
        let _ = self.set_count(used);
        Ok(freed)
    }

    fn for_each_in_shards(
        &self,
        folder: &str,
        mut visit: impl FnMut(PathBuf) -> io::Result<()>,
    ) -> io::Result<()> {
        children(&self.root.join(folder))?
            .iter()
            .try_for_each(|shard| children(shard)?.into_iter().try_for_each(&mut visit))
    }
}

/// Takes the lock if it is free.
pub(super) fn is_locked(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// The size of each object in a manifest. Only one that nobody has pinned can have torn lines.
fn objects_of(manifest: &Path) -> io::Result<HashMap<Digest, u64>> {
    #[derive(Deserialize)]
    struct Line {
        sha256: Digest,
        size: u64,
    }
    let mut objects = HashMap::new();
    let Some(file) = files::if_present(File::open(manifest))? else {
        return Ok(objects);
    };
    for line in BufReader::new(file).split(b'\n') {
        objects.extend(
            serde_json::from_slice(&line?)
                .ok()
                .map(|line: Line| (line.sha256, line.size)),
        );
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::super::tests::{cache, freeze, has};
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
            cache.evict(0, || ()),
            Ok(Freed {
                objects: 1,
                bytes: 3,
                kept_bytes: 4
            })
        );
        assert!(has(&cache, "live") && !has(&cache, "old"));
        drop(pin);
        cache.evict(0, || ()).unwrap();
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
        cache.evict(4, || ()).unwrap();
        assert_eq!(
            ["aa", "bb", "cc"].map(|contents| has(&cache, contents)),
            [true, false, true]
        );
    }
}
