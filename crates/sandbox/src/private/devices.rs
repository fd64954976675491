//! The device nodes that bubblewrap takes from the host. Whoever may write to a node may also set its times.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, UTIME_NOW};

use crate::sys;

const NAMES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];

/// Covers each with a new node in `scratch`, which takes root, or else makes it read-only. A device can still
/// be written to through a read-only mount.
pub(super) fn guard(scratch: &Path) -> io::Result<()> {
    for name in NAMES {
        let node = Path::new("/dev").join(name);
        if replace(&node, &scratch.join(name)).is_err() {
            rustix::mount::mount_bind(&node, &node)?;
            let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
            sys::make_read_only(rustix::fs::open(&node, flags, Mode::empty())?.as_fd())?;
        }
    }
    Ok(())
}

fn replace(node: &Path, new: &Path) -> io::Result<()> {
    rustix::fs::mknodat(
        CWD,
        new,
        FileType::CharacterDevice,
        Mode::empty(),
        fs::metadata(node)?.rdev(),
    )?;
    fs::set_permissions(new, Permissions::from_mode(0o666))?;
    // Without a controlling terminal, opening `tty` fails in another way.
    if File::open(new).is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(rustix::mount::mount_bind(new, node)?)
}

/// For a sandbox that shares the host's nodes: it erases the times that an earlier run may have set.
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
            // Then the code cannot set them either.
            Err(rustix::io::Errno::ROFS | rustix::io::Errno::ACCESS | rustix::io::Errno::PERM) => {}
            reset => reset?,
        }
    }
    Ok(())
}
