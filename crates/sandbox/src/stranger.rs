//! Running root's sandbox as a user who owns nothing.
//!
//! Dropping capabilities is not enough for root: the sandbox would still own the host's device
//! nodes and `/proc` entries, and the kernel exempts root from the limit on processes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use s3diode_types::{Context, Result};

use crate::sys;

/// The start of a range that systemd's list of id ranges leaves unused. A pid fits above it.
const FIRST_ID: u32 = 0x7000_0000;

/// The user and group id to run as, if this process is the machine's root.
///
/// Root in a container's user namespace is an ordinary user to the kernel, and owns no device.
pub fn id() -> Option<u32> {
    let is_root = rustix::process::geteuid().is_root()
        && fs::metadata("/dev/null").map_or(true, |null| null.uid() == 0);
    is_root.then(|| FIRST_ID + std::process::id())
}

/// Makes each source reachable for the stranger, and changes its path to where that is.
///
/// This thread gets a mount namespace of its own for that. Without the capability for one, the
/// sources stay as they are and have to be readable by everyone, and the answer is false.
pub fn stage(sources: Vec<&mut PathBuf>, stranger: u32, bubblewrap: &Path) -> Result<bool> {
    match sys::unshare_mounts() {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Ok(false),
        other => other.context(|| "cannot make a mount namespace")?,
    }
    // Nothing mounted below may show on the host, and nothing mounted there later may show here.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).context(|| "cannot make mounts private")?;

    let mut namespaces = HashMap::new();
    let mut trees = Vec::new();
    for source in sources {
        let tree = detach(source, stranger, &mut namespaces)
            .context(|| format!("cannot mount {}", source.display()))?;
        trees.push((tree, source));
    }
    // Covered in this thread's own mount namespace only. bubblewrap needs /tmp to exist anyway.
    let is_in_tmp = bubblewrap.starts_with("/tmp") || bubblewrap.canonicalize()?.starts_with("/tmp");
    let stage = if is_in_tmp { "/dev/shm" } else { "/tmp" };
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("tmpfs", stage, "tmpfs", flags, c"mode=755").context(|| "cannot mount a tmpfs")?;
    for (index, ((tree, is_folder), source)) in trees.into_iter().enumerate() {
        let staged = Path::new(stage).join(index.to_string());
        let attach = || -> io::Result<()> {
            if is_folder { fs::create_dir(&staged) } else { File::create(&staged).map(drop) }?;
            Ok(rustix::mount::move_mount(tree, "", CWD, &staged, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
        };
        attach().context(|| format!("cannot mount {}", source.display()))?;
        *source = staged;
    }
    Ok(true)
}

/// A copy of the mounts at `source` in which the stranger owns what the source's owner does.
fn detach(
    source: &Path,
    stranger: u32,
    namespaces: &mut HashMap<(u32, u32), File>,
) -> io::Result<(OwnedFd, bool)> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let (tree, found) = (rustix::mount::open_tree(CWD, source, flags)?, fs::metadata(source)?);
    let others_lack_a_right = (found.permissions().mode() >> 6) & !found.permissions().mode() & 0o5 != 0;
    if found.is_dir() || others_lack_a_right {
        let namespace = match namespaces.entry((found.uid(), found.gid())) {
            Entry::Occupied(known) => Ok(&*known.into_mut()),
            Entry::Vacant(new) => mapping(*new.key(), stranger).map(|namespace| &*new.insert(namespace)),
        };
        // Not every file system can do this. The stranger then has fewer rights, never more.
        let _ = namespace.and_then(|namespace| sys::map_owners(tree.as_fd(), namespace.as_fd()));
    }
    Ok((tree, found.is_dir()))
}

fn mapping((user, group): (u32, u32), stranger: u32) -> io::Result<File> {
    sys::with_user_namespace(|pid| {
        fs::write(format!("/proc/{pid}/uid_map"), format!("{user} {stranger} 1"))?;
        fs::write(format!("/proc/{pid}/gid_map"), format!("{group} {stranger} 1"))?;
        File::open(format!("/proc/{pid}/ns/user"))
    })
}
