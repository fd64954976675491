//! The flock that gives a run's folder to one process: the run, or whoever removes the folder.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::tree;

pub const LOCK_FILE: &str = "lock";
/// The mode of a run's folder. Its owner can use a name in the folder, and cannot list the names.
pub const UNLISTED: Mode = Mode::WUSR.union(Mode::XUSR);

#[derive(Debug)]
pub struct Claim {
    /// The run's folder, opened with `O_PATH`.
    pub folder: OwnedFd,
    _flock: OwnedFd,
}

impl Claim {
    /// `None` if `name` is gone, is no folder of this user's runs, or is claimed by another process.
    pub fn take(parent: BorrowedFd<'_>, name: &str) -> io::Result<Option<Self>> {
        let folder = match tree::find(parent, name) {
            Ok(folder) => folder,
            Err(cause) if tree::is_no_folder(cause) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        };
        let found = rustix::fs::fstat(&folder)?;
        if found.st_uid != rustix::process::geteuid().as_raw() {
            return Ok(None);
        }
        // A name proves nothing, since another user may be able to rename this user's folders. The
        // unusual modes of the folder and of its file tell a run's folder from other data.
        let mut flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if !is_readable(&found) {
            flags |= OFlags::CREATE;
        }
        let file = match rustix::fs::openat(&folder, LOCK_FILE, flags, Mode::WUSR) {
            Ok(file) => file,
            Err(Errno::NOENT) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        };
        if is_readable(&rustix::fs::fstat(&file)?) {
            return Ok(None);
        }
        match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => {}
            Err(Errno::WOULDBLOCK) => return Ok(None),
            Err(cause) => return Err(cause.into()),
        }
        // The process that had the flock before may have removed the folder meanwhile.
        if rustix::fs::fstat(&file)?.st_nlink == 0 {
            return Ok(None);
        }
        Ok(Some(Self {
            folder,
            _flock: file,
        }))
    }
}

fn is_readable(found: &Stat) -> bool {
    Mode::from_raw_mode(found.st_mode).contains(Mode::RUSR)
}
