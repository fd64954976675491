//! Asking the kernel whether any process can still write to a file.
//!
//! The kernel grants a read lease only on a file that nobody has open for writing (fcntl(2)). A
//! shared writable mapping counts as open, even after its descriptor has been closed.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

const F_SETSIG: libc::c_int = 10;

/// Whether some process has the file open for writing, or mapped so that it can write to the file.
///
/// `file` must be open only for reading. This fails if the file system has no leases, or if the
/// caller neither owns the file nor has `CAP_LEASE`.
pub fn has_writer(file: &File) -> io::Result<bool> {
    // A process that opens the file during the lease makes the kernel signal this process. The
    // default signal would end s3diode, whereas SIGURG is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    match fcntl(file, libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => {
            fcntl(file, libc::F_SETLEASE, libc::F_UNLCK)?;
            Ok(false)
        }
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(cause) => Err(cause),
    }
}

fn fcntl(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and both commands of this file take an integer and no pointer.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
