//! Copies of inputs, named by their SHA-256 and shared by all of a user's runs.
//!
//! ```text
//! objects/ab/HASH    contents
//! seen/ab/HASH       what one version of one upstream object turned out to be
//! manifests/HASH     a freeze, by its places and contents: its age orders eviction, and a shared lock on it pins its objects
//! trees/RUN          a live run's inputs as files, where there is no FUSE
//! usage              how much all but the trees take, at most
//! ```
//!
//! Nothing here records a read, so no later fetch can show what any code has read.

mod evict;
mod incoming;
mod room;
mod tree;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use evict::Freed;
pub use incoming::Incoming;
pub use room::Room;
use s3diode_types::{Attributes, Context, Digest, Error, Result, Size};
use serde::{Deserialize, Serialize};
pub use tree::Tree;

use crate::files::{self, Temporary};
use crate::manifest::write_pins;
use crate::{Home, Manifest};

/// Names the cache's folder, so that a release with another layout has a folder of its own.
const LAYOUT_VERSION: u32 = 1;
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// The same until the machine restarts. A file that ends in it has not been through a power cut.
    stamp: u32,
    /// If the user has set one.
    cap: Option<u64>,
}

/// What fetching an object found out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached {
    pub sha256: Digest,
    pub etag: String,
    pub attributes: Attributes,
    pub version_id: Option<String>,
}

/// Keeps a manifest's objects in the cache while it exists.
#[derive(Debug)]
pub struct Pin {
    /// For [`Cache::pin_again`].
    pub name: Digest,
    _manifest: File,
}

impl Cache {
    pub fn open(home: &Home) -> Result<Self> {
        let root = home.cache.join(format!("v{LAYOUT_VERSION}"));
        files::own_dir(&home.cache)?;
        for folder in ["incoming", "manifests", "trees"] {
            files::own_dir(&root.join(folder))?;
        }
        // Without a boot id nothing outlives this process as trusted.
        let boot = fs::read("/proc/sys/kernel/random/boot_id")
            .unwrap_or(format!("{:?}", SystemTime::now()).into());
        let [a, b, c, d, ..] = Digest::of(&boot).0;
        Ok(Self {
            root,
            stamp: u32::from_be_bytes([a, b, c, d]),
            cap: home.cache_size,
        })
    }

    pub fn object_path(&self, sha256: Digest) -> PathBuf {
        self.sharded("objects", sha256)
    }

    /// Holds off eviction until the result is dropped. It waits for an eviction that is under way.
    pub fn begin_freeze(&self) -> Result<Freezing> {
        let lock = File::open(&self.root).and_then(|file| file.lock_shared().map(|()| file));
        Ok(Freezing {
            cache: self.clone(),
            lock: lock.context(|| self.cannot("lock"))?,
        })
    }

    /// `None` if that freeze has been evicted.
    pub fn pin_again(&self, name: Digest) -> Option<Pin> {
        let file = File::open(self.manifest_path(name)).ok()?;
        file.lock_shared().ok().map(|()| Pin {
            name,
            _manifest: file,
        })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.disk_bytes(|disk| disk.f_bavail)
    }

    fn disk_bytes(&self, blocks: impl FnOnce(&rustix::fs::StatVfs) -> u64) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).context(|| self.cannot("measure"))?;
        Ok(blocks(&disk).saturating_mul(disk.f_frsize))
    }

    fn manifest_path(&self, name: Digest) -> PathBuf {
        self.root.join("manifests").join(name.to_string())
    }

    fn sharded(&self, folder: &str, name: Digest) -> PathBuf {
        let (mut path, name) = (
            PathBuf::with_capacity(self.root.as_os_str().len() + 80),
            name.to_string(),
        );
        path.extend([
            &self.root,
            Path::new(folder),
            Path::new(&name[..2]),
            Path::new(&name),
        ]);
        path
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the cache in {}", self.root.display())
    }
}

/// The cache as a freeze uses it.
#[derive(Debug)]
pub struct Freezing {
    cache: Cache,
    lock: File,
}

impl Freezing {
    /// What an earlier freeze found for this `origin`, if its contents are still here and whole.
    pub fn recall(&self, origin: Digest, size: u64) -> Option<Cached> {
        let cached: Cached =
            serde_json::from_slice(&fs::read(self.cache.sharded("seen", origin)).ok()?).ok()?;
        self.holds(cached.sha256, size).then_some(cached)
    }

    /// Whether these contents are here and whole. It hashes them, since a file can change and keep its size
    /// and time. That is also why the cache needs no `fsync`.
    pub fn holds(&self, sha256: Digest, size: u64) -> bool {
        let Ok(file) = File::open(self.cache.object_path(sha256)) else {
            return false;
        };
        file.metadata().is_ok_and(|found| found.len() == size)
            && Digest::of_reader(&file).is_ok_and(|actual| actual == sha256)
    }

    /// Whether a freeze of this name has been completed here, and has not been evicted.
    pub fn has_freeze(&self, name: Digest) -> bool {
        self.cache.manifest_path(name).exists()
    }

    pub fn remember(&self, origin: Digest, cached: &Cached) -> Result<()> {
        let path = self.cache.sharded("seen", origin);
        let write = || {
            files::private()
                .create(true)
                .truncate(true)
                .open(&path)?
                .write_all(&serde_json::to_vec(cached)?)
        };
        in_shard(&path, write).context(|| self.cache.cannot("write to"))
    }

    /// Refuses a fetch that the disk cannot hold.
    pub fn check_room(&self, objects: u64, bytes: u64) -> Result<()> {
        let needed = bytes.saturating_add(objects.saturating_mul(room::BYTES_PER_OBJECT));
        let free = self.cache.free_bytes()?;
        if needed <= free {
            return Ok(());
        }
        let (needed, free, root) = (Size(needed), Size(free), self.cache.root.display());
        Err(Error::new(format!("the inputs need {needed} of disk space, and {root} has {free} free"))
            .help("narrow the inputs with --include, run `s3diode gc`, or set S3DIODE_HOME to a larger disk"))
    }

    /// A file without a name.
    pub fn scratch(&self) -> Result<File> {
        let named = Temporary::create(&self.cache.root.join("incoming"));
        named
            .and_then(|named| named.file.try_clone())
            .context(|| self.cache.cannot("write to"))
    }

    /// Records the manifest as the latest freeze, and pins its objects.
    pub fn pin(&self, name: Digest, manifest: &Manifest) -> Result<Pin> {
        let pin = || -> io::Result<Pin> {
            let path = self.cache.manifest_path(name);
            // A file that was finished since the machine started is whole.
            let end = format!("{{\"stamp\":{:>10}}}\n", self.cache.stamp);
            if !ends_with(&path, &end) {
                // Another freeze may have pinned the file at this path, so it is filled and never replaced.
                let file = files::private().create(true).truncate(false).open(&path)?;
                let mut out = BufWriter::with_capacity(64 << 10, &file);
                write_pins(&mut out, manifest.from(""))?;
                out.write_all(end.as_bytes()).and_then(|()| out.flush())?;
                self.cache.count(
                    file.metadata()?.len().next_multiple_of(BLOCK_BYTES),
                    u64::MAX,
                )?;
            }
            let file = File::open(&path)?;
            file.lock_shared()?;
            file.set_modified(SystemTime::now())?;
            Ok(Pin {
                name,
                _manifest: file,
            })
        };
        pin().context(|| self.cache.cannot("write to"))
    }
}

fn ends_with(path: &Path, end: &str) -> bool {
    let mut found = vec![0; end.len()];
    let read = |file: File| {
        file.read_exact_at(
            &mut found,
            file.metadata()?.len().saturating_sub(end.len() as u64),
        )
    };
    File::open(path).and_then(read).is_ok() && found == end.as_bytes()
}

fn in_shard(path: &Path, create: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match (files::if_present(create())?, path.parent()) {
        (None, Some(shard)) => files::create_dirs(shard).and_then(|()| create()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManifestBuilder;

    pub fn cache() -> (tempfile::TempDir, Cache) {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(&Home {
            state: dir.path().join("state"),
            cache: dir.path().join("cache"),
            cache_size: None,
        })
        .unwrap();
        (dir, cache)
    }

    /// Freezes one object whose origin is the digest of its contents.
    pub fn freeze(cache: &Cache, contents: &str) -> Pin {
        let freezing = cache.begin_freeze().unwrap();
        let mut incoming = freezing.incoming();
        incoming.write_all(contents.as_bytes()).unwrap();
        let cached = Cached {
            sha256: freezing.keep(incoming).unwrap(),
            etag: "e".into(),
            attributes: vec![],
            version_id: None,
        };
        freezing.remember(cached.sha256, &cached).unwrap();
        let mut builder = ManifestBuilder::default();
        builder
            .list("b/k", contents.len() as u64, 0, "e")
            .and_then(|index| builder.fill(index, cached))
            .unwrap();
        freezing
            .pin(builder.digests().contents, &builder.finish().unwrap())
            .unwrap()
    }

    pub fn has(cache: &Cache, contents: &str) -> bool {
        cache
            .begin_freeze()
            .unwrap()
            .recall(Digest::of(contents.as_bytes()), contents.len() as u64)
            .is_some()
    }

    #[test]
    fn an_object_that_was_written_to_is_not_trusted() {
        let (_dir, cache) = cache();
        freeze(&cache, "abc");
        assert!(has(&cache, "abc"));
        fs::write(cache.object_path(Digest::of(b"abc")), "abd").unwrap();
        assert!(!has(&cache, "abc"));
        freeze(&cache, "abc");
        assert_eq!(
            fs::read(cache.object_path(Digest::of(b"abc"))).unwrap(),
            b"abc"
        );
    }

    #[test]
    fn a_change_that_keeps_the_size_and_the_time_is_noticed() {
        let (_dir, cache) = cache();
        freeze(&cache, "whole");
        freeze(&cache, "torn");
        let path = cache.object_path(Digest::of(b"torn"));
        let time = path.metadata().unwrap().modified().unwrap();
        let torn = File::create(path).unwrap();
        torn.set_len(4)
            .and_then(|()| torn.set_modified(time))
            .unwrap();
        assert!(has(&cache, "whole"));
        assert!(!has(&cache, "torn"));
    }

    #[test]
    fn refuses_more_than_the_disk_holds() {
        let (_dir, cache) = cache();
        let freezing = cache.begin_freeze().unwrap();
        assert_eq!(freezing.check_room(1, 1), Ok(()));
        assert!(
            freezing
                .check_room(1, u64::MAX)
                .unwrap_err()
                .message
                .contains("disk space")
        );
    }
}
