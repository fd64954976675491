//! Reading a folder of the sandbox from the host. The code may have made all that is in it, and may be changing it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat};
use s3diode_types::MAX_KEY_BYTES;

/// It can still be read once the sandbox has ended.
#[derive(Clone, Debug)]
pub struct Folder {
    mount: Arc<OwnedFd>,
    /// Its path below the mount. Unless it is empty, it ends with a slash.
    base: String,
}

#[derive(Debug)]
pub enum Entry {
    File(Stamp),
    /// A link, a FIFO or a socket, which holds no data.
    Special,
    /// It may hold data, which cannot be had.
    Unreadable(String),
}

/// What changes when a file does, unless it does so within one tick of the clock, or through a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// With its holes.
    pub size: u64,
    /// In nanoseconds since the epoch.
    pub changed: i128,
    /// The same for its contents alone, which a move or a new mode leaves as it is.
    pub modified: i128,
    pub is_executable: bool,
    pub file: FileId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

impl Folder {
    pub(crate) fn new(mount: OwnedFd) -> Self {
        Self {
            mount: Arc::new(mount),
            base: String::new(),
        }
    }

    /// It goes by its path, so the code can remove it and make it again.
    #[must_use]
    pub fn below(&self, name: &str) -> Self {
        Self {
            mount: self.mount.clone(),
            base: format!("{}{name}/", self.base),
        }
    }

    pub fn is_full(&self) -> bool {
        rustix::fs::fstatvfs(&self.mount).is_ok_and(|disk| disk.f_bavail == 0)
    }

    /// All but the folders, sorted by name. It stops after `most` entries, folders included, and says so.
    ///
    /// It does not enter the folders that `skips` picks by their names.
    pub fn list(&self, most: u64, skips: impl Fn(&str) -> bool) -> Vec<(String, Entry)> {
        let mut entries = Vec::new();
        let mut folders = vec![String::new()];
        let mut left = most;
        while let Some(folder) = folders.pop() {
            let mut read = || {
                let mut listing = match self.beneath(&folder) {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound && folder.is_empty() => {
                        return Ok(());
                    }
                    opened => Dir::new(opened?)?,
                };
                while let Some(found) = listing.read().transpose()? {
                    let bytes = found.file_name().to_bytes();
                    if bytes == b"." || bytes == b".." {
                        continue;
                    }
                    left = left.checked_sub(1).ok_or_else(|| {
                        io::Error::other(format!("the folder has over {most} entries"))
                    })?;
                    let name = folder.clone() + &String::from_utf8_lossy(bytes);
                    let Ok(stat) = rustix::fs::statat(
                        listing.fd()?,
                        found.file_name(),
                        AtFlags::SYMLINK_NOFOLLOW,
                    ) else {
                        entries.push((name, Entry::Unreadable("it cannot be examined".into())));
                        continue;
                    };
                    let entry = match FileType::from_raw_mode(stat.st_mode) {
                        kind if kind != FileType::Directory && kind != FileType::RegularFile => {
                            Entry::Special
                        }
                        _ if str::from_utf8(bytes).is_err() => {
                            Entry::Unreadable("its name is not UTF-8".into())
                        }
                        _ if name.len() > MAX_KEY_BYTES => {
                            Entry::Unreadable(format!("its name has over {MAX_KEY_BYTES} bytes"))
                        }
                        FileType::Directory if skips(&name) => continue,
                        FileType::Directory => {
                            folders.push(name + "/");
                            continue;
                        }
                        _ => Entry::File(Stamp::from_stat(&stat)),
                    };
                    entries.push((name, entry));
                }
                Ok::<_, io::Error>(())
            };
            if let Err(cause) = read() {
                entries.push((folder, Entry::Unreadable(cause.to_string())));
                folders.retain(|_| left > 0);
            }
        }
        entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        entries
    }

    pub fn has(&self, name: &str) -> bool {
        !self
            .beneath(name)
            .is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound)
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let file = File::from(self.beneath(name)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("it is no longer a regular file"))
        }
    }

    /// A link would lead to the host's files, and a FIFO or a lease would make it wait.
    fn beneath(&self, name: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        Ok(match [&self.base, name].concat().as_str() {
            // An empty `/out`, as most are, then needs no recent kernel.
            "" => rustix::fs::openat(&self.mount, ".", flags, Mode::empty()),
            path => rustix::fs::openat2(&self.mount, path, flags, Mode::empty(), inside),
        }?)
    }
}
