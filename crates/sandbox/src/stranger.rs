//! Running root's sandbox as a user who owns nothing.
//!
//! Dropping capabilities is not enough for root: the sandbox would still own the host's device
//! nodes and `/proc` entries, and the kernel exempts root from the limit on processes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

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

/// The user and group id that the sandbox's processes have on the host.
pub fn owner() -> (u32, u32) {
    match id() {
        Some(id) => (id, id),
        None => (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        ),
    }
}

/// One user namespace for each owner of a mount, in which that owner is the stranger.
pub struct Mappings {
    /// `None` if the sandbox runs as this process's own user.
    stranger: Option<u32>,
    namespaces: HashMap<(u32, u32), File>,
}

impl Mappings {
    pub fn new((user, _): (u32, u32)) -> Self {
        let is_another = user != rustix::process::geteuid().as_raw();
        Self {
            stranger: is_another.then_some(user),
            namespaces: HashMap::new(),
        }
    }

    /// Makes the stranger own, in a detached mount tree, what the owner of `found` does.
    ///
    /// Not every file system can do this. The stranger then has fewer rights, never more.
    pub fn hand_over(&mut self, tree: &OwnedFd, found: &Metadata) {
        let Some(stranger) = self.stranger else {
            return;
        };
        let namespace = match self.namespaces.entry((found.uid(), found.gid())) {
            Entry::Occupied(known) => Ok(&*known.into_mut()),
            Entry::Vacant(new) => {
                mapping(*new.key(), stranger).map(|namespace| &*new.insert(namespace))
            }
        };
        let _ = namespace.and_then(|namespace| sys::map_owners(tree.as_fd(), namespace.as_fd()));
    }
}

fn mapping((user, group): (u32, u32), stranger: u32) -> io::Result<File> {
    sys::with_user_namespace(|pid| {
        fs::write(
            format!("/proc/{pid}/uid_map"),
            format!("{user} {stranger} 1"),
        )?;
        fs::write(
            format!("/proc/{pid}/gid_map"),
            format!("{group} {stranger} 1"),
        )?;
        File::open(format!("/proc/{pid}/ns/user"))
    })
}
