//! Telling whether a file system is full.

use std::os::fd::AsFd;

/// A file system on disk keeps a little space back, so writes fail before its free space is zero.
const LAST_BYTES_OF_A_DISK: u64 = 4 << 20;

/// Whether the file system of `folder`, in memory or on disk, has no space left.
pub fn has_no_space(folder: impl AsFd) -> bool {
    let Ok(found) = rustix::fs::fstatfs(folder) else {
        return false;
    };
    if found.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord {
        return found.f_bavail == 0;
    }
    let has_no_inodes = found.f_files > 0 && found.f_ffree == 0;
    let free_bytes = found.f_bavail.saturating_mul(found.f_bsize as u64);
    has_no_inodes || free_bytes < LAST_BYTES_OF_A_DISK
}
