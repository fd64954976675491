//! Reading a folder of the sandbox from the host.
//!
//! The code may have made everything in the folder, and may be changing it during the read.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use s3diode_types::MAX_KEY_BYTES;
use serde::{Deserialize, Serialize};

/// A folder of the sandbox. It holds its mount open, so it can be read after the sandbox has ended.
#[derive(Clone, Debug)]
pub struct Folder {
    mount: Arc<OwnedFd>,
    /// The folder's path below the mount. Unless the path is empty, it ends with a slash.
    base: String,
}

/// What a listing finds under one name.
#[derive(Debug)]
pub enum Entry {
    File(Stamp),
    /// A link, a FIFO or a socket, which holds no data.
    Special,
    /// Something that may hold data but cannot be read, with the reason.
    Unreadable(String),
}

/// The metadata that shows whether a file has changed. It misses a change within one tick of the
/// clock, and a write through a memory mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The length in bytes, holes included.
    pub size: u64,
    /// When the contents or the metadata last changed, in nanoseconds since the epoch.
    pub changed: i128,
    /// When the contents last changed. A move or a new mode leaves this time as it is.
    pub modified: i128,
    pub is_executable: bool,
    pub file: FileId,
}

/// What identifies a file under any of its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev,
            inode: stat.st_ino,
        }
    }

    pub(crate) fn shares_device(&self, other: &Self) -> bool {
        self.device == other.device
    }
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::from_stat(&rustix::fs::fstat(file)?))
    }

    fn from_stat(stat: &Stat) -> Self {
        Self {
            size: stat.st_size.cast_unsigned(),
            changed: i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec),
            modified: i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec),
            is_executable: Mode::from_raw_mode(stat.st_mode).contains(Mode::XUSR),
            file: FileId::of(stat),
        }
    }
}

/// The state of one call of [`Folder::list`].
struct Walk {
    entries: Vec<(String, Entry)>,
    /// The folders that are still to be read. Each name is empty or ends with a slash.
    pending: Vec<String>,
    /// How many entries have been met, folders included. It never passes `most`.
    seen: u64,
    most: u64,
}

impl Folder {
    pub(crate) fn new(mount: OwnedFd) -> Self {
        Self {
            mount: Arc::new(mount),
            base: String::new(),
        }
    }

    /// A subfolder. It is looked up by its path at each use, so the code can remove it and make it
    /// again.
    #[must_use]
    pub fn below(&self, name: &str) -> Self {
        Self {
            mount: self.mount.clone(),
            base: format!("{}{name}/", self.base),
        }
    }

    pub fn is_full(&self) -> bool {
        crate::space::has_no_space(&self.mount)
    }

    /// Lists everything but the folders, at any depth and sorted by name. After `most` entries,
    /// folders included, it adds an [`Entry::Unreadable`] that says so, and stops.
    ///
    /// It does not enter a folder for whose name `skips` is true.
    pub fn list(&self, most: u64, skips: impl Fn(&str) -> bool) -> Vec<(String, Entry)> {
        let mut walk = Walk {
            entries: Vec::new(),
            pending: vec![String::new()],
            seen: 0,
            most,
        };
        while let Some(folder) = walk.pending.pop() {
            if let Err(cause) = self.list_one_folder(&folder, &skips, &mut walk) {
                walk.entries
                    .push((folder, Entry::Unreadable(cause.to_string())));
                if walk.seen == most {
                    break;
                }
            }
        }
        walk.entries
            .sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        walk.entries
    }

    /// Adds what is directly in `folder` to the walk.
    fn list_one_folder(
        &self,
        folder: &str,
        skips: impl Fn(&str) -> bool,
        walk: &mut Walk,
    ) -> io::Result<()> {
        let mut listing = match self.beneath(folder) {
            Ok(opened) => Dir::new(opened)?,
            // The code may have removed the top folder, which then counts as empty.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && folder.is_empty() => {
                return Ok(());
            }
            Err(cause) => return Err(cause),
        };
        while let Some(found) = listing.read() {
            let found = found?;
            let bytes = found.file_name().to_bytes();
            if bytes == b"." || bytes == b".." {
                continue;
            }
            if walk.seen == walk.most {
                let message = format!("the folder has over {} entries", walk.most);
                return Err(io::Error::other(message));
            }
            walk.seen += 1;

            let name = folder.to_owned() + &String::from_utf8_lossy(bytes);
            let examined =
                rustix::fs::statat(listing.fd()?, found.file_name(), AtFlags::SYMLINK_NOFOLLOW);
            let Ok(stat) = examined else {
                walk.entries
                    .push((name, Entry::Unreadable("it cannot be examined".into())));
                continue;
            };
            let kind = FileType::from_raw_mode(stat.st_mode);
            let entry = if kind != FileType::Directory && kind != FileType::RegularFile {
                Entry::Special
            } else if str::from_utf8(bytes).is_err() {
                Entry::Unreadable("its name is not UTF-8".into())
            } else if name.len() > MAX_KEY_BYTES {
                Entry::Unreadable(format!("its name has over {MAX_KEY_BYTES} bytes"))
            } else if kind == FileType::RegularFile {
                Entry::File(Stamp::from_stat(&stat))
            } else {
                if !skips(&name) {
                    walk.pending.push(name + "/");
                }
                continue;
            };
            walk.entries.push((name, entry));
        }
        Ok(())
    }

    /// Whether anything has this name, also something that cannot be opened.
    pub fn has(&self, name: &str) -> bool {
        match self.beneath(name) {
            Ok(_) => true,
            Err(cause) => cause.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Whether this name is a folder, with no link on the way. The folder may be unreadable.
    pub fn has_folder(&self, name: &str) -> bool {
        match self.beneath(&format!("{name}/")) {
            Ok(_) => true,
            Err(cause) => cause.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let file = File::from(self.beneath(name)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("it is no longer a regular file"))
        }
    }

    /// Opens a subfolder, or with an empty name the folder itself.
    pub fn open_folder(&self, name: &str) -> io::Result<OwnedFd> {
        self.beneath(name)
    }

    /// The text of the symbolic link at `name`, which is never followed.
    pub fn link_target(&self, name: &str) -> io::Result<String> {
        let (above, last) = name.rsplit_once('/').unwrap_or(("", name));
        let target = rustix::fs::readlinkat(self.beneath(above)?, last, Vec::new())?;
        target.into_string().map_err(io::Error::other)
    }

    /// Opens a path in the folder. It follows no link, which could lead to the host's files, and it
    /// does not block, because a FIFO or a lease would make the host wait.
    fn beneath(&self, name: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let path = [&self.base, name].concat();
        let opened = if path.is_empty() {
            // Most runs leave `/out` empty, and then work on a kernel without `openat2`.
            rustix::fs::openat(&self.mount, ".", flags, Mode::empty())?
        } else {
            rustix::fs::openat2(&self.mount, &path, flags, Mode::empty(), inside)?
        };
        Ok(opened)
    }
}
