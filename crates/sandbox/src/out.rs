//! Reading `/out` from the host. The code made all that is in it, and may be changing it meanwhile.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags};
use s3diode_types::MAX_KEY_BYTES;

#[derive(Debug)]
pub struct OutFolder(pub(crate) OwnedFd);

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
    inode: u64,
}

impl OutFolder {
    /// All but the folders, sorted by name. It stops after `most` entries, folders included, and says so.
    pub fn list(&self, most: u64) -> Vec<(String, Entry)> {
        let (mut entries, mut folders, mut left) = (Vec::new(), vec![String::new()], most);
        while let Some(folder) = folders.pop() {
            let mut read = || {
                let mut listing = Dir::new(self.beneath(if folder.is_empty() { "." } else { &folder })?)?;
                while let Some(found) = listing.read().transpose()? {
                    let bytes = found.file_name().to_bytes();
                    if bytes == b"." || bytes == b".." {
                        continue;
                    }
                    left = left
                        .checked_sub(1)
                        .ok_or_else(|| io::Error::other(format!("/out has over {most} entries")))?;
                    let name = folder.clone() + &String::from_utf8_lossy(bytes);
                    let Ok(stat) =
                        rustix::fs::statat(listing.fd()?, found.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                    else {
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
                        FileType::Directory => {
                            folders.push(name + "/");
                            continue;
                        }
                        _ => Entry::File(Stamp {
                            size: stat.st_size.cast_unsigned(),
                            changed: i128::from(stat.st_ctime) * 1_000_000_000
                                + i128::from(stat.st_ctime_nsec),
                            inode: stat.st_ino,
                        }),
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
        Ok(match name {
            // An empty folder, as most are, then needs no recent kernel.
            "." => rustix::fs::openat(&self.0, name, flags, Mode::empty()),
            _ => rustix::fs::openat2(&self.0, name, flags, Mode::empty(), inside),
        }?)
    }
}
