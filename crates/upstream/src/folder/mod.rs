//! A local folder as an input or an output.
//!
//! Paths below the folder are opened one part at a time without following links, so neither a name
//! nor a link that appears meanwhile can lead out of it.

mod at_once;
mod list;
mod moves;
mod peek;
mod read;
mod write;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    /// Absolute, without links.
    root: PathBuf,
}

const DIRECTORY: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn address(&self, name: &str) -> String {
        format!("{:?}", self.root.join(name))
    }

    /// Opens the folder that holds `name`, and returns it with the last part of `name`. With `create`,
    /// it makes the folders that are missing.
    fn parent_of<'a>(&self, name: &'a Path, create: bool) -> io::Result<(OwnedFd, &'a Path)> {
        let leads_out = || {
            io::Error::new(
                io::ErrorKind::InvalidInput,
                "its name would lead out of the folder",
            )
        };
        let is_plain = name
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !is_plain {
            return Err(leads_out());
        }
        let parent = name.parent().ok_or_else(leads_out)?;
        let last = name.file_name().ok_or_else(leads_out)?;
        let mut folder = rustix::fs::open(&self.root, DIRECTORY, Mode::empty())?;
        for part in parent {
            if create {
                match rustix::fs::mkdirat(&folder, part, Mode::from(0o777)) {
                    Ok(()) => rustix::fs::fsync(&folder)?,
                    Err(Errno::EXIST) => {}
                    Err(cause) => return Err(cause.into()),
                }
            }
            folder = rustix::fs::openat(&folder, part, DIRECTORY, Mode::empty())?;
        }
        Ok((folder, Path::new(last)))
    }

    fn open(&self, name: &Path) -> io::Result<File> {
        let (folder, last) = self.parent_of(name, false)?;
        // Without NONBLOCK, a FIFO put in a file's place would hang the open.
        let flags =
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(folder, last, flags, Mode::empty())?.into())
    }
}

#[cfg(test)]
mod tests;
