//! Mounts of the run's own, made in a new mount namespace in which bubblewrap then starts.
//!
//! A read-only bind mount still shares each file's inode, and with it locks, with every other run. So each host
//! folder is shown through an overlay, which has inodes of its own.
//!
//! Root makes the namespace in the calling thread. Anyone else needs a user namespace for it, which only a process
//! with one thread can make, so a helper process does the same work and hands both namespaces over.

mod devices;
mod helper;
mod mounts;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::devices::reset_times;
pub use self::helper::{HELPER, help};
use crate::sys;

/// The host paths that a sandbox is to show. They are not all UTF-8.
#[derive(Debug, Serialize, Deserialize)]
pub struct Wanted {
    pub sources: Vec<(OsString, Rights)>,
    /// The folder to show at `/in` if there is no FUSE.
    pub copies: Option<OsString>,
    /// A folder that the new namespace can do without.
    pub scratch: PathBuf,
    /// The user and group id of the sandbox's processes on the host.
    pub owner: (u32, u32),
}

/// What root's sandbox may read in a source. Any other user's sandbox has that user's rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rights {
    /// For the system's folders, which may hold files that are for root alone.
    OfEveryone,
    /// For what the operator has chosen to show.
    OfOwner,
}

/// Where the wanted paths are in the new namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mounted {
    pub sources: Vec<PathBuf>,
    pub inputs: Option<PathBuf>,
    /// No source shares an inode with the host.
    pub is_private: bool,
    /// The code cannot change the host's device nodes.
    pub guards_devices: bool,
}

#[derive(Debug)]
pub struct Namespace {
    pub mounted: Mounted,
    /// The connection of the FUSE mount that `mounted.inputs` is.
    pub fuse: Option<OwnedFd>,
    /// A user and a mount namespace. `None` if the calling thread is in the namespace already.
    pub to_join: Option<[OwnedFd; 2]>,
}

impl Namespace {
    /// `None` on a machine that lets only bubblewrap make namespaces.
    pub fn make(wanted: &Wanted) -> Result<Option<Self>> {
        match sys::unshare_mounts() {
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Ok(helper::ask(wanted).ok())
            }
            unshared => {
                unshared.context(|| "cannot make a mount namespace")?;
                let (mounted, fuse) = mounts::mount_all(wanted)?;
                Ok(Some(Self {
                    mounted,
                    fuse,
                    to_join: None,
                }))
            }
        }
    }
}

/// bubblewrap needs `/tmp` to exist anyway, but must not be hidden itself.
pub fn scratch_folder(bubblewrap: &Path) -> io::Result<PathBuf> {
    let is_in_tmp =
        bubblewrap.starts_with("/tmp") || bubblewrap.canonicalize()?.starts_with("/tmp");
    Ok(if is_in_tmp { "/dev/shm" } else { "/tmp" }.into())
}
