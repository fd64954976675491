//! Init's side of putting a file into the work folder whole.
//!
//! The file has no name while the host writes it, so the code cannot see or change a part of it, and
//! the kernel frees the file if the host gives up. No step follows a link that the code has left.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::view::WORK;

/// Makes the folders above `path`, and a file without a name in the innermost folder.
pub(crate) fn create(path: &str) -> io::Result<File> {
    let (folder, name) = make_folders_above(path)?;
    match rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(found) if FileType::from_raw_mode(found.st_mode) == FileType::Directory => {
            return Err(Errno::ISDIR.into());
        }
        Ok(_) | Err(Errno::NOENT) => {}
        Err(cause) => return Err(cause.into()),
    }
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(&folder, ".", flags, Mode::from_raw_mode(0o644))?;
    Ok(file.into())
}

/// Puts a file from [`create`] at `path`, in place of any file, link or FIFO that is there.
pub(crate) fn name(file: &OwnedFd, path: &str) -> io::Result<()> {
    let (folder, name) = make_folders_above(path)?;
    // Only a rename can replace a file in one step, and a rename needs a name to start from.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let temporary = format!(".s3diode-upload-{}", now.as_nanos());
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    rustix::fs::linkat(CWD, &source, &folder, &temporary, AtFlags::SYMLINK_FOLLOW)?;
    if let Err(cause) = rustix::fs::renameat(&folder, &temporary, &folder, name) {
        let _ = rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty());
        return Err(cause.into());
    }
    Ok(())
}

/// Returns the folder that is to hold `path`, and the last part of `path`. The walk starts at the
/// root, because the code can remove the work folder itself or replace it with a link.
fn make_folders_above(path: &str) -> io::Result<(OwnedFd, &str)> {
    let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = rustix::fs::open("/", flags, Mode::empty())?;
    for part in WORK.split('/').chain(above.split('/')) {
        if part.is_empty() {
            continue;
        }
        match rustix::fs::mkdirat(&folder, part, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(cause) => return Err(cause.into()),
        }
        folder = rustix::fs::openat(&folder, part, flags, Mode::empty())?;
    }
    Ok((folder, name))
}
