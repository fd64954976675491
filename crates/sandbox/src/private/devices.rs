//! The device nodes that bubblewrap takes from the host.
//!
//! Whoever may write to a node may also set its times, in which one run could leave a message for
//! the next.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};

use crate::sys;

const NAMES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];

/// Covers each node with a new one in `scratch`. Only root can do that, so for other users the node
/// is mounted read-only. A device can still be written to through a read-only mount.
pub(super) fn guard(scratch: &Path) -> io::Result<()> {
    for name in NAMES {
        let node = Path::new("/dev").join(name);
        if replace(&node, &scratch.join(name)).is_err() {
            rustix::mount::mount_bind(&node, &node)?;
            let mount = rustix::fs::open(&node, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            sys::make_read_only(mount.as_fd())?;
        }
    }
    Ok(())
}

fn replace(node: &Path, new: &Path) -> io::Result<()> {
    let device = fs::metadata(node)?.rdev();
    rustix::fs::mknodat(CWD, new, FileType::CharacterDevice, Mode::empty(), device)?;
    fs::set_permissions(new, Permissions::from_mode(0o666))?;
    // Only a denial shows that the new node is unusable. Opening `tty` also fails, with another
    // error, when there is no controlling terminal.
    if File::open(new).is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(rustix::mount::mount_bind(new, node)?)
}

/// Erases the times that an earlier run may have set, for a sandbox that shares the host's nodes.
pub fn reset_times() -> io::Result<()> {
    let now = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_NOW,
    };
    let times = Timestamps {
        last_access: now,
        last_modification: now,
    };
    for name in NAMES {
        match rustix::fs::utimensat(CWD, Path::new("/dev").join(name), &times, AtFlags::empty()) {
            // If s3diode cannot set the times, the code cannot set them either.
            Err(rustix::io::Errno::ROFS | rustix::io::Errno::ACCESS | rustix::io::Errno::PERM) => {}
            reset => reset?,
        }
    }
    Ok(())
}
