//! The cache's folder: its paths, and the disk that it is on.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::StatVfs;
use s3diode_types::{Context, Digest, Result};

use crate::files::{self, Temporary};
use crate::footprint::Footprints;
use crate::home::Home;

/// Names the cache's folder, so that an s3diode with another layout has a folder of its own.
const LAYOUT_VERSION: u32 = 1;
pub(super) const BLOCK_BYTES: u64 = 4096;
/// What an object takes beyond its size: its last block is partly empty, and its note in `seen`
/// takes another block.
pub(super) const BYTES_PER_OBJECT: u64 = 2 * BLOCK_BYTES;
/// An eviction removes empty folders, and may remove a folder that a freeze has just made.
const MAX_TRIES_TO_CREATE: usize = 5;

#[derive(Clone, Debug)]
pub struct Cache {
    pub(super) root: PathBuf,
    /// The state folder, whose runs may be on the same disk.
    pub(super) state: PathBuf,
    pub(super) footprints: Footprints,
    /// Stays the same until the machine restarts, so a file that holds this stamp has not been
    /// through a power cut.
    pub(super) stamp: u32,
    /// The cap in bytes, if the user has set one.
    pub(super) user_cap: Option<u64>,
}

impl Cache {
    pub fn open(home: &Home) -> Result<Self> {
        let root = home.cache.join(format!("v{LAYOUT_VERSION}"));
        files::own_dir(&home.cache)?;
        for folder in ["manifests", "trees"] {
            files::own_dir(&root.join(folder))?;
        }
        Ok(Self {
            root,
            state: home.state.clone(),
            footprints: Footprints::of(home),
            stamp: boot_stamp(),
            user_cap: home.cache_size,
        })
    }

    /// Where an object is if it is a file of its own. A small object may be in a pack instead, and is
    /// read through a [`super::SmallReader`].
    pub fn object_path(&self, sha256: Digest) -> PathBuf {
        self.sharded("objects", sha256)
    }

    pub(super) fn seen_path(&self, origin: Digest) -> PathBuf {
        self.sharded("seen", origin)
    }

    pub(super) fn manifest_path(&self, name: Digest) -> PathBuf {
        self.root.join("manifests").join(name.to_string())
    }

    /// An earlier s3diode empties `incoming` whenever it evicts, so downloads have another folder.
    pub(super) fn downloads_folder(&self) -> PathBuf {
        self.root.join("downloads")
    }

    pub(super) fn parsed_folder(&self) -> PathBuf {
        self.root.join("parsed")
    }

    pub(super) fn packs_folder(&self) -> PathBuf {
        self.root.join("packs")
    }

    /// The paths of the packs, with the latest first.
    pub(super) fn packs(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = files::children(&self.packs_folder())?;
        paths.sort_unstable_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
        Ok(paths)
    }

    pub(super) fn create_packs_folder(&self) -> io::Result<()> {
        if self.packs_folder().exists() {
            return Ok(());
        }
        self.mark_packs_counted()?;
        files::create_dirs(&self.packs_folder())
    }

    /// An eviction by an earlier s3diode leaves the packs out of the usage. That eviction also empties
    /// `incoming`, so the usage is right only while this file is there.
    pub(super) fn packs_counted_path(&self) -> PathBuf {
        self.root.join("incoming/packs-counted")
    }

    pub(super) fn mark_packs_counted(&self) -> io::Result<()> {
        let path = self.packs_counted_path();
        in_shard(&path, || {
            files::private().create(true).truncate(false).open(&path)
        })?;
        Ok(())
    }

    fn sharded(&self, folder: &str, name: Digest) -> PathBuf {
        let name = name.to_string();
        // Every read of an input comes here, so the path is allocated only once.
        let mut path = PathBuf::with_capacity(self.root.as_os_str().len() + 80);
        path.push(&self.root);
        path.push(folder);
        path.push(&name[..2]);
        path.push(&name);
        path
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = self.disk()?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// The bytes that anything, in the cache or not, takes on the cache's disk.
    pub(super) fn disk_in_use(&self) -> Result<u64> {
        let disk = self.disk()?;
        let blocks = disk.f_blocks.saturating_sub(disk.f_bfree);
        Ok(blocks.saturating_mul(disk.f_frsize))
    }

    /// The user's cap, or else a quarter of the disk.
    pub fn cap(&self) -> Result<u64> {
        if let Some(cap) = self.user_cap {
            return Ok(cap);
        }
        Ok(self.disk_bytes()? / 4)
    }

    pub(super) fn disk_bytes(&self) -> Result<u64> {
        let disk = self.disk()?;
        Ok(disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    fn disk(&self) -> Result<StatVfs> {
        rustix::fs::statvfs(&self.root).context(|| self.cannot("measure"))
    }

    /// The start of an error's message.
    pub(super) fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the cache in {}", self.root.display())
    }
}

/// Only Linux has this boot id. Without one the stamp is new in each process, which then trusts no
/// stamped file that another process wrote.
fn boot_stamp() -> u32 {
    let boot_id = match fs::read("/proc/sys/kernel/random/boot_id") {
        Ok(boot_id) => boot_id,
        Err(_) => format!("{:?}", SystemTime::now()).into_bytes(),
    };
    let [a, b, c, d, ..] = Digest::of(&boot_id).0;
    u32::from_be_bytes([a, b, c, d])
}

/// Calls `create`, which makes the file at `path`. If the file's folder is missing, it makes that
/// folder and calls `create` again.
pub(super) fn in_shard<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..MAX_TRIES_TO_CREATE {
        if let Some(created) = files::if_present(create())? {
            return Ok(created);
        }
        if let Some(shard) = path.parent() {
            files::create_dirs(shard)?;
        }
    }
    create()
}

/// Creates the file of a download. A file at `path` can only be left from a freeze that has died.
pub(super) fn create_download(path: PathBuf) -> io::Result<Temporary> {
    let create = || files::private().create(true).truncate(true).open(&path);
    let file = in_shard(&path, create)?;
    Ok(Temporary { file, path })
}
