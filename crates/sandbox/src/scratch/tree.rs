//! Opening the folders of a tree that the code has made, one name at a time and through no link.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const LISTING: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::CLOEXEC);

/// Opens the folder that the operator has named.
pub fn open_top(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, HANDLE, Mode::empty())?)
}

/// An `O_PATH` handle on a subfolder, whatever its mode is. Links and mount points are errors.
pub fn find(parent: BorrowedFd<'_>, name: impl Arg) -> Result<OwnedFd> {
    let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    rustix::fs::openat2(parent, name, HANDLE, Mode::empty(), inside)
}

/// Whether an error of [`find`] says that the name is gone, or names something else than a folder.
pub fn is_no_folder(cause: Errno) -> bool {
    matches!(cause, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

/// Opens the folder behind a handle so that it can be listed.
pub fn listing_of(handle: BorrowedFd<'_>) -> Result<OwnedFd> {
    rustix::fs::openat(handle, ".", LISTING, Mode::empty())
}

/// Opens a subfolder for measuring. If the folder's mode keeps this process out, its owner gets back
/// the permission to list and enter it, or else the code could hide files there.
pub fn open_for_measuring(parent: BorrowedFd<'_>, name: impl Arg) -> Result<OwnedFd> {
    let handle = find(parent, name)?;
    match listing_of(handle.as_fd()) {
        Err(Errno::ACCESS) => {
            let mode = Mode::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
            set_mode(handle.as_fd(), mode | Mode::RUSR | Mode::XUSR)?;
            listing_of(handle.as_fd())
        }
        opened => opened,
    }
}

/// Opens a subfolder, and gives its owner every permission on it.
pub fn open_for_removal(parent: BorrowedFd<'_>, name: impl Arg) -> Result<OwnedFd> {
    let handle = find(parent, name)?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        // Root may lack CAP_FOWNER, and needs no permission. Anyone else fails at the next step.
        let _ = set_mode(handle.as_fd(), Mode::RWXU);
    }
    listing_of(handle.as_fd())
}

/// `fchmod` refuses an `O_PATH` handle. The handle's link in `/proc` leads to the very same folder.
pub fn set_mode(handle: BorrowedFd<'_>, mode: Mode) -> Result<()> {
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
}
