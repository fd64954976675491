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

/// The start of a range that systemd's list of id ranges leaves unused.
const FIRST_ID: u32 = 0x7000_0000;
/// No thread's id reaches this number, which is the kernel's `PID_MAX_LIMIT`.
const IDS_PER_BLOCK: u32 = 1 << 22;
/// The unused range has room for this many whole blocks.
const BLOCKS: u64 = 63;

/// Whether this process is the machine's root, whose sandboxes run as unused ids.
///
/// Root in a container's user namespace is an ordinary user to the kernel, and owns no device.
pub fn is_needed() -> bool {
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    !fs::metadata("/dev/null").is_ok_and(|null| null.uid() != 0)
}

/// The unused user and group id for the sandbox that the calling thread starts and waits for.
///
/// The id is made from the thread's own id. The kernel gives that to no other thread of any process
/// in this PID namespace while the thread lives, and the sandbox dies with the thread. Containers
/// have the same thread ids as each other, so the PID namespace picks the block.
pub fn for_this_thread() -> Option<u32> {
    if !is_needed() {
        return None;
    }
    let block = match fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) => (namespace.ino() % BLOCKS) as u32,
        Err(_) => 0,
    };
    let thread = rustix::thread::gettid().as_raw_pid().cast_unsigned();
    Some(FIRST_ID + block * IDS_PER_BLOCK + thread)
}

/// The user and group id that a sandbox's processes have on the host.
pub fn owner(unused_id: Option<u32>) -> (u32, u32) {
    match unused_id {
        Some(id) => (id, id),
        None => (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        ),
    }
}

/// One user namespace for each owner of a mount, which maps that owner to the unused id.
pub struct Mappings {
    /// `None` if the sandbox runs as this process's own user.
    unused_id: Option<u32>,
    /// The namespaces that have been made, by the user and group id that each maps.
    namespaces: HashMap<(u32, u32), File>,
}

impl Mappings {
    pub fn new((user, _): (u32, u32)) -> Self {
        let is_another = user != rustix::process::geteuid().as_raw();
        Self {
            unused_id: is_another.then_some(user),
            namespaces: HashMap::new(),
        }
    }

    /// Shows the files of `found`'s owner, in a detached mount tree, as those of the unused id.
    ///
    /// Not every file system can do this. A failure is ignored, because the sandbox then has fewer
    /// rights and never more.
    pub fn hand_over(&mut self, tree: &OwnedFd, found: &Metadata) {
        let Some(unused_id) = self.unused_id else {
            return;
        };
        let owner = (found.uid(), found.gid());
        let namespace = match self.namespaces.entry(owner) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => match mapping(owner, unused_id) {
                Ok(namespace) => vacant.insert(namespace),
                Err(_) => return,
            },
        };
        let _ = sys::map_owners(tree.as_fd(), namespace.as_fd());
    }
}

/// A new user namespace that maps this user and group to `unused_id`.
fn mapping((user, group): (u32, u32), unused_id: u32) -> io::Result<File> {
    sys::with_user_namespace(|pid| {
        fs::write(
            format!("/proc/{pid}/uid_map"),
            format!("{user} {unused_id} 1"),
        )?;
        fs::write(
            format!("/proc/{pid}/gid_map"),
            format!("{group} {unused_id} 1"),
        )?;
        File::open(format!("/proc/{pid}/ns/user"))
    })
}
